"""Rows that end early or late: each cell is under its own name, or its row is reported."""

import csv
import io
import re
import warnings
from dataclasses import dataclass
from random import Random

import pytest

from hmlgsn_fast.data import load_classes, open_column
from hmlgsn_fast.data.rows import MAX_COLUMNS, SAMPLE_ROWS

WORDS = [
    *("red", "hat", "Where is it?", "NA", "café", "it's", "'@home'", "=1+1", "3,5", "a/", "C:\\"),
    *('"so"', 'a 5"', ",", ";", "|", "\t", "x\ny", "~", "`"),
]
NAMES = ["id", "body", "team", "Note", "Due date"]


@dataclass
class Table:
    content: str
    names: list[str]
    rows: list[list[str]]  # as they were written, closing delimiters aside
    lines: list[int]
    column: int
    options: dict


def random_table(random):
    names = random.sample(NAMES, random.randint(2, 5))
    column, delimiter = random.randrange(len(names)), random.choice(",;\t|")
    words = random.sample(WORDS, random.randint(1, 8))

    def cell(name, number):
        if name == "id":
            return str(number)
        return " ".join(["a", *random.choices(words, k=random.randint(1, 3))])

    rows = [[cell(name, n) for name in names] for n in range(1, random.randint(4, 15))]
    closed_header, closed_rows = random.choice([(0, 0), (0, 0), (0, 1), (1, 1), (1, 0), (0, 0.5)])
    for row in random.sample(rows, random.choice([0, 0, 1, 2])):
        if closed_header or random.random() < 0.8:
            del row[random.randint(1, len(row)) :]
        else:
            row.append("extra")
    quoting = random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])

    def written(row, is_closed):
        csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        return line.getvalue().removesuffix("\r\n") + delimiter * is_closed + "\n"

    content = random.choice(["", "", f"sep={delimiter}\n"]) + written(names, closed_header)
    lines = []
    for row in rows:
        lines.append(content.count("\n") + 1)
        content += written(row, len(row) == len(names) and random.random() < closed_rows)
    options = random.choice([{}, {"delimiter": delimiter}])
    by_position = {"column": str(column + 1), "header": True}
    options |= random.choice([{"column": names[column]}, by_position])
    return Table(content, names, rows, lines, column, options)


def read_cells(path, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with open_column(path, **options) as table:
            rows = [text.cells for text in table.texts]
    return rows, [str(warning.message) for warning in caught]


def is_settled(table, path):
    """Check the cells, or the line that is reported. False: an option is asked for instead."""
    width = len(table.names)
    lengths = dict(zip(table.lines, map(len, table.rows), strict=True))
    misfits = [line for line, length in lengths.items() if not table.column < length <= width]
    short = [line for line, length in lengths.items() if length < width]
    try:
        rows, messages = read_cells(path, **table.options)
    except ValueError as error:
        if re.search("could be .*--delimiter|a quote joins .*--quoting", str(error)):
            return False
        if misfits and f"line {misfits[0]}: expected {width} cells" in str(error):
            return True
        raise
    assert not misfits
    padded = [row + [""] * (width - len(row)) for row in table.rows]
    assert rows == [dict(zip(table.names, row, strict=True)) for row in padded]
    assert len(messages) == bool(short)
    assert not short or re.search(f": {len(short)} rows? .* first on line {short[0]};", messages[0])
    return True


def test_every_cell_is_under_its_name_or_reported(saved):
    tables = map(random_table, map(Random, range(1500)))
    assert sum(not is_settled(table, saved(table.content)) for table in tables) < 15


TICKETS = [{"id": "1", "text": "red hat", "team": "a"}, {"id": "2", "text": "old dog", "team": "b"}]


@pytest.mark.parametrize("options", [{"column": "text"}, {"column": "2", "header": True}])
@pytest.mark.parametrize(
    "content",
    [
        "id,text,team\n1,red hat,a,\n2,old dog,b,\n",
        "id,text,team,,\n1,red hat,a\n2,old dog,b,,,,\n",
        '"id";"text";"team"\n"1";"red hat";"a";\n"2";"old dog";"b";\n',
        '"id"\t"text"\t"team"\n"1"\t"red hat"\t"a"\t""\n"2"\t"old dog"\t"b"\t""\n',
        'id\ttext\tteam\n1\t"red hat"\ta\n2\t"old dog"\tb\n',
        "sep=^\r\nid^text^team\r\n1^red hat^a\r\n2^old dog^b\r\n",
        '"SEP=,",,\nid,text,team\n1,red hat,a\n2,old dog,b\n',
        "id,text,team" + "," * 16_381 + "\n1,red hat,a\n2,old dog,b\n",
    ],
    ids=range(8),
)
def test_usual_forms(saved, content, options):
    assert read_cells(saved(content), **options) == (TICKETS, [])


def test_a_title_may_be_the_name_of_the_column(saved):
    content = "Text\nid,text,team\n1,red hat,a\n2,old dog,b\n"
    assert read_cells(saved(content), column="text") == (TICKETS, [])


def test_a_given_delimiter_comes_before_a_sep_line_and_before_the_content(saved):
    rows, _ = read_cells(saved("sep=,\na,b;c\nd,e;f\n"), column="1", delimiter=";", header=True)
    assert rows == [{"a,b": "d,e", "c": "f"}]
    rows, _ = read_cells(saved("a, b\nc, d\n"), column="1", delimiter="tab")
    assert rows == [{"column1": "a, b"}, {"column1": "c, d"}]


def test_short_rows_draw_one_warning_unless_they_lack_a_column_that_is_read(saved):
    path = saved("id,text,team\n1,red hat,a\n2,I was charged\ntwice,billing\n")
    rows, [message] = read_cells(path, column="2", header=True)
    assert [row["text"] for row in rows] == ["red hat", "I was charged", "billing"]
    assert "input: 2 rows have fewer than 3 cells, first on line 3" in message
    with pytest.raises(ValueError, match=r"input: line 3: .* the cell of 'team' is missing"):
        read_cells(path, column=["text", "team"])
    with pytest.raises(ValueError, match=r"input: line 3: .* the cell of 'team' is missing"):
        load_classes(path, ["text", "team"])


def test_unquoted_commas_are_not_taken_for_the_row_numbers_of_r(saved):
    with pytest.raises(ValueError, match="line 2: expected 2 cells and found 3"):
        read_cells(saved("id,text\n1,Hello, Bo\n2,Thanks, Al\n"), column="text")


def test_an_unnamed_column_may_be_filled_only_far_down(saved):
    content = "id,text,\n" + "1,red hat,\n" * 2 * SAMPLE_ROWS + "2,old dog,ask Bo\n"
    rows, messages = read_cells(saved(content), column="text")
    assert (rows[-1], messages) == ({"id": "2", "text": "old dog", "column3": "ask Bo"}, [])


@pytest.mark.parametrize("options", [{"column": "c7"}, {"column": "1"}])
def test_the_limit_on_columns_is_named(saved, options):
    line = ",".join(f"c{n}" for n in range(MAX_COLUMNS + 1)) + "\n"
    with pytest.raises(ValueError, match="to 4,096 columns and found 4,097"):
        read_cells(saved(line * 2), **options)


def test_a_first_row_that_cannot_be_split_is_named(saved):
    with pytest.raises(ValueError, match="line 1: a quote is never closed"):
        read_cells(saved('"text\nred hat\n'), column="1")

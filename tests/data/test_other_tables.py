"""Yes-or-no labels, triplets, single columns, classes, Parquet and xlsx."""

import datetime
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hmlgsn_fast._support.decoding import MAX_ROW_CHARACTERS
from hmlgsn_fast.data import Pair, Triplet, binary_tables, load_classes, load_pairs, open_column
from hmlgsn_fast.data.options import Options
from hmlgsn_fast.data.records import read_records

ROWS = [["007", "NA", "billing"], ["8", 'Où, "ça"?\nIci', "login"], ["9", "", "login"]]
FRAME = pd.DataFrame(ROWS, columns=["id", "text", "label"])


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def edited(book, *replacements):
    with (
        zipfile.ZipFile(io.BytesIO(book)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            content = old.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            for before, after in replacements:
                content = content.replace(before, after)
            new.writestr(name, content)
    return file.getvalue()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def cells(path, column):
    with open_column(path, column) as table:
        return [(text, list(text.cells.values())) for text in table.texts]


@pytest.mark.parametrize("header", ["a,b,same\n", "question1,question2,label\n", ""])
@pytest.mark.parametrize(("yes", "no"), [("True", "False"), ("TRUE", "FALSE"), ("yes", " No")])
def test_yes_or_no_in_a_file(saved, header, yes, no):
    pairs = load_pairs(saved(f'{header}a cat,a dog,{no}\n"it, rains",yes,{yes}\n'))
    assert list(pairs) == [Pair("a cat", "a dog", 0), Pair("it, rains", "yes", 1)]
    assert pairs.score_range == (0, 1)


def test_numpy_booleans_are_labels_but_a_flag_does_not_displace_a_score(saved):
    assert [p.score for p in load_pairs(zip("ab", "cd", np.array([True, False]), strict=True))] == [
        1,
        0,
    ]
    assert load_pairs(saved("text1,text2,mean,checked\na b,c d,3.5,yes\n"))[0].score == 3.5


def test_triplets_by_name_or_by_position_but_not_from_labels_in_words(saved):
    wanted = [Triplet("a b", "c d", negative="e f")]
    assert list(load_pairs(saved("Negative;Anchor;Positive\ne f;a b;c d\n"))) == wanted
    assert list(load_pairs(saved("a b,c d,e f\n"), columns="1,2,3")) == wanted
    assert list(load_pairs([("a b", "c d", "e f")])) == list(load_pairs(wanted)) == wanted
    with pytest.raises(ValueError, match="the score is 'not alike'"):
        load_pairs([("a b", "c d", "not alike")] * 3)


@pytest.mark.parametrize(
    "content",
    [
        lambda: FRAME.to_csv(index=False),
        lambda: "Tickets;;\n\n" + FRAME.to_csv(index=False, sep=";") + ";;\nid;text;label\n",
        lambda: FRAME.to_json(orient="records", lines=True),
        lambda: FRAME.to_parquet(),
        lambda: gzip.compress(FRAME.to_parquet()),
        lambda: workbook([["Tickets"], [], ["id", "text", "label"], *ROWS, [None, " "]]),
    ],
    ids=["csv", "title", "jsonl", "parquet", "gzip", "xlsx"],
)
def test_a_column_and_its_classes_are_the_same_in_every_format(saved, content):
    path = saved(content())
    assert cells(path, "TEXT") == [(row[1], row) for row in ROWS]
    with pytest.warns(UserWarning, match="skipped 1 of 3 rows"):
        classes = load_classes(path, ["text", "Label"])
    assert (classes.texts, classes.labels) == (["NA", ROWS[1][1]], ["billing", "login"])
    with pytest.raises(ValueError, match="no column 'txt'; choose from 'id', 'text', 'label'"):
        cells(path, "txt")


@pytest.mark.parametrize("second", ['"b, c"', "b, c"])
def test_a_table_of_one_column(saved, second):
    assert [text for text, _ in cells(saved(f"text\na; a\n{second}\n"), "text")] == ["a; a", "b, c"]


@pytest.mark.parametrize(
    "content",
    [
        lambda: 'text\n""\na cat\n""\n""\na dog\n',
        lambda: "text\r\n\r\na cat\r\n\r\n\r\na dog\r\n\r\n",
        lambda: 'text\r\r\n""\r\r\na cat\r\r\n\r\r\n""\r\r\na dog\r\r\n',
        lambda: parquet({"text": [None, "a cat", "", None, "a dog"]}),
        lambda: workbook([["text"], [], ["a cat"], [""], [], ["a dog"]]),
    ],
    ids=["pandas", "spreadsheet", "doubled line ends", "parquet", "xlsx"],
)
def test_an_empty_text_in_a_table_of_one_column_keeps_its_row(saved, content):
    assert [text for text, _ in cells(saved(content()), "text")] == ["", "a cat", "", "", "a dog"]


@pytest.mark.filterwarnings("ignore:.*(as a title|of 2 sheets)")
def test_a_lone_column_under_a_title_or_a_cover_sheet_or_with_no_name(saved):
    for content, column in [
        ("Export\n\ntext\na b\nc d\n", "text"),
        (workbook([["Export"]], [["text"], ["a b"], ["c d"]]), "text"),
        ("a b\nc d\n", "1"),
    ]:
        assert [text for text, _ in cells(saved(content), column)] == ["a b", "c d"]


def test_labels_of_any_case_and_spacing_are_one_class(saved):
    classes = load_classes(saved("q,c\na,Lost card\nb, lost  CARD. \nc,007\n"), ["q", "c"])
    assert classes.labels == ["lost card", "lost card", "007"]


@pytest.mark.parametrize(
    "content",
    [
        "q,c\na,1\nb,1.0\nc, 1.00\nd,10\ne,1.1\nf,1.10\n",
        '[["q", "c"], ["a", 1], ["b", 1.0], ["c", "1"], ["d", 10.0], ["e", 1.1], ["f", "1.10"]]',
    ],
)
def test_a_whole_number_is_one_class_however_it_is_written(saved, content):
    assert load_classes(saved(content), ["q", "c"]).labels == ["1", "1", "1", "10", "1.1", "1.10"]


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_several_columns_are_joined_in_the_order_given(saved, write):
    rows = [["Anna", "Leeds", "UK", 1], ["Bob", None, "UK", 2], [None, None, None, 3]]
    path = saved(write(pd.DataFrame(rows, columns=["name", "city", "land", "n"]), index=False))
    with open_column(path, ["city", "Name", "3", "n", "name"]) as table:
        texts = list(table.texts)
        assert texts == ["Leeds Anna UK 1", "Bob UK 2", "3"]
        assert texts[1].parts == ["", "Bob", "UK", "2"]
        assert table.others == ["name", "city", "land", "n"]
    with pytest.raises(ValueError, match="no column 'town'"):
        cells(path, ["name", "town"])


def test_pairs_from_parquet_and_from_a_workbook(saved):
    rows = [["a b", "1984", True], ["c d", "e f", False]]
    wanted = [Pair("a b", "1984", 1), Pair("c d", "e f", 0)]
    frame = pd.DataFrame(rows, columns=["q1", "q2", "same"], index=[7, 3])
    assert list(load_pairs(saved(frame.iloc[[0, 1, 0]].to_parquet())))[:2] == wanted
    with pytest.warns(UserWarning, match="of 2 sheets"):
        assert list(load_pairs(saved(workbook([["a b", 1984, True], rows[1]], rows)))) == wanted


def test_a_workbooks_cells_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "id", "day", "note"])
    book.active.append([1984, 7, datetime.date(2024, 2, 1), "a_x000D_\nb"])
    book.active["B2"].number_format = "000"
    book.save(tmp_path / "book")
    assert cells(tmp_path / "book", "text") == [("1984", ["1984", "007", "2024-02-01", "a\r\nb"])]


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ([], ["=) thanks", "=1-1"]),
        ([(b"<v></v>", b"<v>0</v>")], ["=) thanks", "=1-1"]),  # as XlsxWriter saves them
        ([(b"<v></v>", b"<v>0</v>"), (b'fullCalcOnLoad="1"', b"")], ["0", "0"]),
        ([(b"1-1</f><v>", b"1-1</f><v>7")], ["=) thanks", "7"]),
        ([(b'"A4"', b'"A4" t="str"')], ["=) thanks"]),  # the value is an empty text
    ],
)
def test_a_formula_is_its_stored_value_or_else_its_text(saved, replacements, expected):
    book = edited(workbook([["text"], ["=) thanks"], ["plain"], ["=1-1"]]), *replacements)
    assert [text for text, _ in cells(saved(book), "text")] == [expected[0], "plain", *expected[1:]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("column", ["body", "title"])
def test_a_quoted_line_break_needs_no_warning(saved, column):
    export = 'id,title,body\n1,Crash,"Steps:\nopen, click, wait"\n'
    assert cells(saved(export), column)[0][1] == ["1", "Crash", "Steps:\nopen, click, wait"]
    assert cells(saved(f'{column}\n"a\nb"\n'), column) == [("a\nb", ["a\nb"])]


END_OF_TIME = pa.array([datetime.datetime(9999, 12, 31, 23)], pa.timestamp("us", "UTC"))
NANOSECONDS = pa.timestamp("ns")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (END_OF_TIME.cast(pa.timestamp("us", "+01:00")), "10000-01-01 00:00:00.000000+0100"),
        (pa.array([3_000_000], pa.date32()), "10183-09-21"),
        (pa.array([5], NANOSECONDS), "1970-01-01 00:00:00.000000005"),
        (
            pa.array([{"at": [5]}], pa.struct({"at": pa.list_(pa.time64("ns"))})),
            {"at": ["00:00:00.000000005"]},
        ),
        (pa.array([[(b"k", 0)]], pa.map_(pa.binary(), pa.date32())), [["k", "1970-01-01"]]),
        (pa.array([["é".encode(), b"\xff"]]), ["é", "\\xff"]),
        (pa.array(["a"]).dictionary_encode(), "a"),
        (pa.array([float("nan")]), None),
        (pa.array([7]), 7),
    ],
)
def test_parquet_cells_keep_their_values(saved, column, expected):
    path = saved(parquet({"text": ["café".encode()], "other": column}))
    assert cells(path, "text") == [("café", ["café", expected])]


def test_a_far_date_in_int96(saved):
    old = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    path = saved(parquet({"until": END_OF_TIME}, **old))
    assert cells(path, "until")[0][0] == "9999-12-31 23:00:00.000000"


def test_the_limit_on_a_row_holds_in_parquet_and_in_a_workbook(saved, monkeypatch):
    texts = ["a"] * 20 + ["a" * (MAX_ROW_CHARACTERS + 1)]
    with pytest.raises(ValueError, match="input: row 21 is over 16,777,216 bytes"):
        cells(saved(parquet({"text": texts})), "text")
    monkeypatch.setattr(binary_tables, "MAX_ROW_CHARACTERS", 50)
    assert len(cells(saved(parquet({"text": ["a" * 30] * 20})), "text")) == 20
    with pytest.raises(ValueError, match="input: line 2 is over 50 characters"):
        cells(saved(workbook([["text", "more"], ["a" * 30] * 2])), "text")


def test_the_sample_of_huge_rows_is_small():
    def rows():
        yield from [("a" * (MAX_ROW_CHARACTERS // 2), "b")] * 2
        pytest.fail("read too far")

    layout, _ = read_records(enumerate(rows()), Options(), "row {}")
    assert (layout.left, layout.right) == (0, 1)


def test_damaged_foreign_and_oversized_files_are_refused(saved, monkeypatch):
    book, archive = workbook(ROWS), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("pairs.csv", "a,b")
    strict = b"schemas.openxmlformats.org/spreadsheetml/2006", b"purl.oclc.org/ooxml/spreadsheetml"
    for content, message in [
        (FRAME.to_parquet()[:-9], "Parquet file is damaged"),
        (book[:-99], "workbook is damaged"),
        (archive.getvalue(), "unpack it"),
        (edited(book, strict), "Strict Open XML; save it"),
        (workbook([]), "it is empty"),
        (workbook([["a"] * 4097]), "over 4,096 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_pairs(saved(content))
    monkeypatch.setattr(binary_tables, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacks to over 1,000 bytes"):
        load_pairs(saved(book))

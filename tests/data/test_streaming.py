import json
import subprocess
import sys
import tracemalloc

import pytest

from hmlgsn_fast.data import Pair, open_pairs, open_texts


def test_rows_keep_every_cell_and_their_line(saved):
    with open_pairs(saved('id,text1,text2,,id,score\n\n007,"a\nb",c,x,y,\n8,d,e,,,70\n')) as rows:
        first, second = rows
    assert rows.header == ["id", "text1", "text2", "column4", "id_5", "score"]
    assert list(first.cells.values()) == ["007", "a\nb", "c", "x", "y", ""]
    assert (first.line, second.line, second.pair) == (3, 5, Pair("d", "e", 70))


def test_an_error_of_the_caller_is_not_blamed_on_the_file(saved):
    with pytest.raises(ValueError, match=r"^mine$"), open_pairs(saved("a,b\n")):
        raise ValueError("mine")


@pytest.mark.filterwarnings("ignore:.*is not UTF-8")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_texts_line_up_with_the_lines_of_the_file(saved, encoding):
    with open_texts(saved('café, "a"\r\n\n b\x0cc\rNA'.encode(encoding))) as texts:
        assert list(texts) == ['café, "a"', "", " b\x0cc", "NA"]


@pytest.mark.parametrize(
    "render",
    [
        lambda rows: "".join(f'"{left}",{right},{score}\n' for left, right, score in rows),
        lambda rows: "\n".join(map(json.dumps, rows)),
        lambda rows: json.dumps(rows, indent=0),
    ],
    ids=["csv", "jsonl", "json"],
)
def test_memory_does_not_grow_with_the_file(saved, render):
    def peak(count):
        path = saved(render([(f"word {n:06}" * 32, "b c", 1) for n in range(count)]))
        tracemalloc.start()
        try:
            with open_pairs(path) as rows:
                assert sum(1 for _ in rows) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Both files are longer than the head that decides the encoding.
    assert peak(12_000) < 1.25 * peak(3_000)


def test_importing_the_readers_leaves_the_csv_limit_alone():
    code = (
        "import csv; limit = csv.field_size_limit(); import hmlgsn_fast.data;"
        "assert csv.field_size_limit() == limit"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_readers_import_nothing_heavy():
    code = (
        "import sys, hmlgsn_fast.data; assert 'numpy' not in sys.modules;"
        "from hmlgsn_fast.text.lexicon import Lexicon; Lexicon.default().tokenize(['a']);"
        "assert not {'torch', 'wordllama', 'nltk', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

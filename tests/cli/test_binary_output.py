import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

from hmlgsn_fast._support import chunks
from hmlgsn_fast.cli import binary_tables

TEXTS = ["=1+1", "#N/A", "007", "-5%", " two\nlines\t", "bell\a\r", "_x0041_", "'a", "北京 👍"]
COPY = ("dedupe", "in.jsonl", "--column", "=text", "--drop")

pytestmark = pytest.mark.usefixtures("model")


def write(**columns):
    columns["=text"] = columns.pop("text")
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))


def test_in_a_workbook_text_stays_text_and_numbers_are_numbers(hmlgsn):
    others = [1, 0.5, True, None, 10**17 + 1, "1", [1, "a"], -3, "x"]
    write(text=TEXTS, other=others)
    assert hmlgsn(*COPY, "-o", "out.xlsx").status == 0
    other, text = openpyxl.load_workbook("out.xlsx").active.columns
    assert [(cell.data_type, unescape(cell.value)) for cell in text] == [
        ("s", each) for each in ["=text", *TEXTS]
    ]
    wanted = [1, 0.5, True, None, str(10**17 + 1), "1", '[1, "a"]', -3, "x"]
    assert [cell.value for cell in other[1:]] == wanted


def test_a_parquet_columns_type_holds_all_of_its_cells(hmlgsn, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_ITEMS", 2)
    columns = {
        "late": [None] * 8 + [2**60 + 1],
        "number": [1] * 8 + [0.5],
        "flag": [True] * 8 + [None],
        "empty": [None] * 9,
    }
    write(text=TEXTS, mixed=[7] * 8 + ["007"], exact=[0.5] * 8 + [2**60 + 1], **columns)
    assert hmlgsn(*COPY, "-o", "out.parquet").status == 0
    table = pq.read_table("out.parquet")
    as_text = {"mixed": ["7"] * 8 + ["007"], "exact": ["0.5"] * 8 + [str(2**60 + 1)]}
    assert table.to_pydict() == {"=text": TEXTS, **columns, **as_text}


@pytest.mark.parametrize(("kind", "read"), [("xlsx", pd.read_excel), ("parquet", pd.read_parquet)])
def test_a_pipe_and_gzip_take_them_too(hmlgsn, kind, read):
    write(text=TEXTS[:1])
    assert hmlgsn(*COPY, "-o", f"out.{kind}.gz").status == 0
    command = [sys.executable, "-m", "hmlgsn_fast", *COPY, "--format", kind]
    piped = subprocess.run(command, capture_output=True, check=True).stdout
    for data in (piped, gzip.decompress(Path(f"out.{kind}.gz").read_bytes())):
        assert read(io.BytesIO(data))["=text"].tolist() == TEXTS[:1]


@pytest.mark.parametrize("name", ["hits.xlsx", "hits.parquet"])
@pytest.mark.parametrize("queries", ["", "\na dog\n"])
def test_results_can_be_read_back(hmlgsn, name, queries):
    search = ("search", "-i", "-", "--corpus", "corpus.txt", "-k", 1, "--model", "model")
    assert hmlgsn(*search, "-o", name, stdin=queries).status == 0
    if name.endswith("xlsx"):
        ranks = [cell.value for cell in openpyxl.load_workbook(name).active["B"][1:]]
    else:
        ranks = pq.read_table(name)["rank"].to_pylist()
    assert ranks == ([None, 1] if queries else [])


@pytest.mark.parametrize(
    ("flags", "texts", "message"),
    [
        (("-o", "old.xlsx"), ["a" * 32_768], "32,767 characters"),
        (("-o", "old.xlsx"), ["a", "b", "c"], "over 2 rows"),
        (("-o", "old.xlsx", "--format", "csv"), ["a"], "named as xlsx"),
        (("-o", "old.xls"), ["a"], "cannot be written"),
    ],
)
def test_what_a_file_cannot_hold_leaves_the_old_one(hmlgsn, monkeypatch, flags, texts, message):
    monkeypatch.setattr(binary_tables, "SHEET_ROWS", 3)
    write(text=texts)
    Path(flags[1]).write_text("old")
    status, _, err = hmlgsn(*COPY, *flags)
    assert (status, message in err, Path(flags[1]).read_text()) == (2, True, "old")

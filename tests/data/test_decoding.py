"""Encodings, and files that are not text."""

import bz2
import io
import itertools
import lzma
import os
import pickle
import tarfile
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from hmlgsn_fast._support.decoding import DETECTION_BYTES
from hmlgsn_fast.data import open_texts

UNUSUAL = [
    *("a", "é", "ß", "Ã©", "👩‍🔬", "✅✅"),
    *("猫", "卉熬葛画", "エゲォス", "죠좝둥", "слово", "مرحبا"),
    *("℃ ㎡ №", "$$$#", "\x1b[32m", "\x01\x02", "\x7f", "\x85", "\u200b", "charset=cp1252 "),
]
ASCII_HEAD = (b"a" * 63 + b"\n") * (DETECTION_BYTES // 64)
GUESS = "is not UTF-8; reading it as .*--encoding"

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{GUESS}")


@pytest.fixture
def texts(saved):
    def read_texts(content, **options):
        with open_texts(saved(content), **options) as lines:
            return list(lines)

    return read_texts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_never_refused_or_misread(texts, encoding):
    for text in [*UNUSUAL, *map("".join, itertools.product(UNUSUAL, repeat=2))]:
        assert texts(text.encode(encoding)) == [text]
        assert texts(f"{text}\n".encode(encoding) * 3) == [text] * 3


def test_an_empty_file_holds_no_texts(texts):
    assert texts(b"") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("shift", range(4))
def test_the_head_may_end_inside_a_character(texts, encoding, shift):
    lines = ["It rains. " * 60 + "a" * shift, "😀" * (DETECTION_BYTES // 4)]
    assert texts("\n".join(lines).encode(encoding)) == lines


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("head", [ASCII_HEAD, b"a" * DETECTION_BYTES], ids=["lines", "one line"])
@pytest.mark.parametrize(("letter", "inside"), [("é", 1), ("猫", 1), ("猫", 2), ("😀", 3)])
def test_the_first_accent_may_straddle_the_end_of_the_head(texts, head, letter, inside):
    assert texts(head[:-inside] + f"{letter} au lait".encode())[-1].endswith(f"a{letter} au lait")


@pytest.mark.parametrize("text", ["José\u2019s café", "Человек играет", "一个人在弹吉他", "5 €"])
@pytest.mark.parametrize("plain_rows", [0, 480])
@pytest.mark.parametrize("line", [1, 250, 501])
def test_a_stray_byte_in_utf_8_is_refused_with_its_line(texts, text, plain_rows, line):
    rows = [b"plain words"] * plain_rows + [text.encode()] * (500 - plain_rows)
    rows.insert(line - 1, b"\xa35")
    with pytest.raises(ValueError, match=f"line {line} is not valid utf-8.*--encoding"):
        texts(b"\n".join(rows))


def test_utf_8_may_follow_an_ascii_head(texts):
    assert texts(ASCII_HEAD + "café 猫\n".encode())[-1] == "café 猫"


def test_another_encoding_after_an_ascii_head_is_refused_with_its_line(texts):
    content = ASCII_HEAD + b"caf\xe9\n"
    with pytest.raises(ValueError, match=r"input: line 16385 is not valid utf-8.*--encoding"):
        texts(content)
    assert texts(content, encoding="cp1252")[-1] == "café"


@pytest.mark.parametrize(
    "text",
    ["é", "café", "Où est l\u2019hôtel ?", "Größe: 5 €", "¿Qué pasó, señor?", "Hyvää huomenta"],
)
def test_short_windows_1252_is_read_with_a_warning(texts, text):
    with pytest.warns(UserWarning, match=GUESS):
        assert texts(text.encode("cp1252")) == [text]


@pytest.mark.parametrize(
    "lines",
    [
        ["Un élève a été arrêté près de l'hôtel.", "Un homme joue de la guitare."],
        ["O avião está a descolar.", "As crianças estão à mesa."],
        ["Mies soittää kitaraa.", "Tyttö syö jäätelöä.", "Kissa nukkuu sängyssä."],
    ],
    ids=["French", "Portuguese", "Finnish"],
)
def test_western_languages_are_read_as_windows_1252(texts, lines):
    assert texts("\n".join(lines * 100).encode("cp1252")) == lines * 100


@pytest.mark.parametrize("repeats", [1, 1000])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Человек играет на гитаре.", "cp1251"),
        ("A man plays the guitar.\tЧеловек играет на гитаре.", "cp1251"),  # noqa: RUF001
        ("Человек играет на гитаре.", "koi8-r"),
        ("Человек играет на гитаре.", "cp866"),
        ("Ένας άνδρας παίζει κιθάρα.", "cp1253"),
        ("一个人在弹吉他", "gbk"),
        ("男がギターを弾いている", "shift-jis"),
        ("男がギターを弾いている", "euc-jp"),
        ("男がギターを弾いている", "iso-2022-jp"),
        ("一個人在彈吉他", "big5"),
        ("남자가 기타를 치고 있다", "iso-2022-kr"),
        ("남자가 기타를 치고 있다", "cp949"),
        ("Mężczyzna gra na gitarze, a dziewczyna śpiewa.", "cp1250"),
        ("رجل يعزف على الجيتار", "cp1256"),
    ],
)
def test_other_code_pages_are_read_with_a_warning(texts, text, encoding, repeats):
    content = f"{text}\n".encode(encoding) * repeats
    with pytest.warns(UserWarning, match=GUESS):
        assert texts(content) == [text] * repeats
    with warnings.catch_warnings(action="error"):
        assert texts(content, encoding=encoding) == [text] * repeats


@pytest.mark.parametrize("last", ["costs £5", "Sony® TV™", "don\u2019t", "5 €", "½ cup", "naïve"])
def test_one_symbol_among_english_lines_is_windows_1252(texts, last):
    lines = (Path(__file__).parents[2] / "examples/corpus.txt").read_text().splitlines()
    assert texts("\n".join([*lines, last]).encode("cp1252")) == [*lines, last]


def test_a_pipe_is_read_before_it_ends():
    source, sink = os.pipe()
    with open(source, "rb"), open(sink, "wb") as writer, ThreadPoolExecutor(2) as pool:

        def first_and_rest():
            with open_texts(f"/dev/fd/{source}") as lines:
                yield next(lines)
                yield sum(1 for _ in lines)

        results = first_and_rest()
        pool.submit(writer.write, ASCII_HEAD * 2)
        try:
            assert pool.submit(next, results).result(timeout=60) == "a" * 63
        finally:
            rest = pool.submit(next, results)
            writer.close()
        assert rest.result() == 2 * DETECTION_BYTES // 64 - 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    "start", ["BM", "MZ", "ID3", "GIF89a", "(", "PK", "BZh", "PAR1", "%PDF", "<h1>", "<html>"]
)
def test_a_text_may_start_like_a_file_signature(texts, start, encoding):
    text = f"{start} is the name of a café."
    if (start, encoding) == ("GIF89a", "cp1252"):  # chardet takes it for a picture
        with pytest.raises(ValueError, match=r"line 1 is not valid utf-8.*--encoding"):
            texts(text.encode(encoding))
        return
    assert texts(text.encode(encoding)) == [text]


def test_a_text_may_hold_the_signature_of_tar(texts):
    text = "a" * 255 + " mustard \x1b[0m"
    assert texts(text) == [text]


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("pairs.csv", "a,b\n")


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("pairs.csv"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (written(write_zip), "zip archive"),
        (written(write_tar), "tar archive"),
        (written(pd.DataFrame({"a": ["b"]}).to_parquet), "Parquet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "Excel workbook"),
        (bz2.compress(b"a,b\n"), "compressed"),
        (lzma.compress(b"a,b\n"), "compressed"),
        (b"\x28\xb5\x2f\xfd\x04\x58\x21\x00\x00a,b\n", "compressed"),
        *((pickle.dumps([("a", "b")], protocol), "pickle") for protocol in range(2, 6)),
        (b"%PDF-1.7\n1 0 obj\n", "PDF"),
        (b'\n<html lang="en">\n<head>', "web page"),
        (b'<?xml version="1.0"?>\n<Error>', "web page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_an_unsupported_format_is_named(texts, content, cause, encoding):
    with pytest.raises(ValueError, match=f"input: this is .*{cause}"):
        texts(content, encoding=encoding)

import gzip
import pickle
import struct
import tracemalloc
import warnings
from pathlib import Path
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmlgsn_fast.text.vectors import binary_formats, load_vectors, text_format
from tests.data.damage import damaged
from tests.text.writers import as_fasttext, as_text, as_word2vec, ngram_rows, random_rows

WORDS = ["the", "café", "слово", "1984", "3.5", ",", '"', "#", "nan", "</s>", "<html>", "\xa0"]
ABC = [b"a", b"b", b"c"]
ROWS = random_rows(3, 4)
FASTTEXT = as_fasttext(ABC, random_rows(8, 4))

pytestmark = pytest.mark.filterwarnings("error")


def random_file(random):
    words = random.sample(WORDS, random.randint(1, len(WORDS)))
    rows = random_rows(len(words), random.choice([1, 2, 3, 7, 50]), random.getrandbits(32))
    spelt = [word.encode() for word in words]
    form = random.choice(["text", "text", "word2vec", "fasttext"])
    if form == "word2vec":
        data = as_word2vec(spelt, rows, end=random.choice([b"", b"\n"]))
    elif form == "fasttext":
        data = as_fasttext(spelt, rows, ngrams=(0, 0), labels=random.choice([(), [b"__label__a"]]))
    else:
        gap = random.choice([b" ", b" ", b"\t", b"  "])
        end = random.choice([b"\n", b" \n", b"\r\n", b"\r", b"\n\n"])
        text = as_text(spelt, rows, header=random.random() < 0.5, gap=gap, end=end).decode()
        data = text.encode(random.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    return words, rows, gzip.compress(data, mtime=0) if random.random() < 0.2 else data


@pytest.mark.parametrize("block_bytes", [200, text_format.BLOCK_BYTES])
def test_random_dialects_read_back_equal(read, monkeypatch, block_bytes):
    for module in (text_format, binary_formats):
        monkeypatch.setattr(module, "BLOCK_BYTES", block_bytes)
    for seed in range(400):
        words, rows, data = random_file(Random(seed))
        vectors = read(data)
        assert (list(vectors), vectors.dim) == (words, rows.shape[1]), f"seed {seed}"
        assert_array_equal([vectors[word] for word in words], rows)


def test_damage_is_a_value_error_on_one_line_or_goes_unnoticed(read):
    warnings.simplefilter("ignore", UserWarning)  # pytest restores the filters
    messages = []
    for seed in range(1500):
        random = Random(seed)
        try:
            vectors = read(damaged(random_file(random)[2], random))
        except ValueError as error:
            messages.append(str(error))
        else:
            assert all(np.isfinite(vectors[word]).all() for word in vectors)
    assert len(messages) > 750
    assert all("vectors" in message and message.isprintable() for message in messages)


@pytest.mark.parametrize(
    "data", [as_word2vec(ABC, ROWS, end=b""), FASTTEXT, gzip.compress(FASTTEXT)]
)
def test_a_binary_file_cut_anywhere_is_refused(read, data):
    for length in range(len(data)):
        with pytest.raises(ValueError, match="vectors"):
            read(data[:length])


def test_the_interface(read):
    vectors = read(as_text(ABC, ROWS))
    assert (len(vectors), "a" in vectors, "z" in vectors, 0 in vectors) == (3, True, False, False)
    vectors["a"][:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(vectors))["a"], ROWS[0], strict=True)
    with pytest.raises(KeyError, match="z"):
        vectors["z"]


def test_words_whose_checksums_collide_keep_their_own_rows(read):
    vectors = read(b"plumless 1 2\nbuckeroo 3 4\n")
    assert (vectors["plumless"][0], vectors["buckeroo"][0]) == (1, 3)
    assert "buckeroo" not in read(b"plumless 1 2\n")


@pytest.mark.parametrize("header", [True, False])
def test_odd_words_keep_the_rows_aligned_with_one_warning(read, header):
    words = [b"route 66", b". . .", "a\xa0b".encode(), b"caf\xe9", b"caf\xe8", b"x", b"x", b"end"]
    rows = random_rows(len(words), 3)
    with pytest.warns(UserWarning, match="space.*: 3.*UTF-8.*: 2.*repeated.*: 1") as caught:
        vectors = read(as_text(words, rows, header=header))
    assert len(caught) == 1
    assert list(vectors) == ["route 66", ". . .", "a\xa0b", "caf\\xe9", "caf\\xe8", "x", "end"]
    assert_array_equal([vectors[word] for word in vectors], rows[[0, 1, 2, 3, 4, 5, 7]])


@pytest.mark.parametrize("word", ["BM", "MZ", "ID3", "BZh", "PAR1", "%PDF"])
@pytest.mark.parametrize("write", [as_text, as_word2vec])
def test_a_first_word_may_look_like_a_file_signature(read, word, write):
    options = {"header": False} if write is as_text else {}
    assert list(read(write([word.encode(), b"b", b"c"], ROWS, **options))) == [word, "b", "c"]


def test_decimal_commas(read):
    assert_array_equal(read(b"a 0,5 -1,25\n")["a"], [0.5, -1.25])


@pytest.mark.parametrize("ngrams", [(1, 1), (2, 3), (3, 6)])
def test_fasttext_averages_a_word_with_its_ngrams(read, ngrams):
    matrix = random_rows(2 + 97, 4)
    vectors = read(as_fasttext(["été".encode(), b"</s>"], matrix, ngrams=ngrams))
    known = [matrix[0], *ngram_rows("été", matrix[2:], ngrams)]
    assert_allclose(vectors["été"], np.mean(known, axis=0), atol=1e-6)
    assert_array_equal(vectors["</s>"], matrix[1])
    for word in ("слово", "long" * 100):
        assert word not in vectors
        expected = np.mean(ngram_rows(word, matrix[2:], ngrams), axis=0, dtype=np.float64)
        assert_allclose(vectors[word], expected, atol=1e-6)


def test_a_real_fasttext_model_equals_the_text_that_fasttext_wrote(public_data):
    binary, text = (
        load_vectors(public_data("vectors") / f"vectors/crime-and-punishment.{suffix}")
        for suffix in ("bin", "vec")
    )
    assert list(binary) == list(text)
    # The text has five significant digits.
    assert_allclose([binary[w] for w in text], [text[w] for w in text], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("suffix", ["txt", "nodims"])
def test_real_word2vec_files_agree(public_data, suffix):
    binary = load_vectors(public_data("vectors") / "vectors/similarity.bin")
    text = load_vectors(public_data("vectors") / f"vectors/similarity.{suffix}")
    assert (len(binary), list(binary)) == (41, list(text))
    assert_allclose([binary[w] for w in text], [text[w] for w in text], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [("web-page.vec", "HTML.*not vectors"), ("cut-short.vec", "3 rows promised, 2 found")],
)
def test_sample_refusals(name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        load_vectors(Path(__file__).parent / "cases" / name)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no vectors"),
        (b"Not Found\n", "not a word and its numbers"),
        (b"a 1 2\nb 3 4\nc 5\n", "line 3 has 1 numbers; expected 2"),
        (b"2 2\na 1 2\nb 0.5 3 4\n", "line 3 has 3 numbers; expected 2"),
        (b"2 2\na 1 2\nb 3 x\n", "line 3 has 'x'"),
        (b"1 2\na 1 2\nb 3 4\n", "1 rows promised, 2 found"),
        (b"a 1 2\nb 3 nan\n", "row 2, for 'b', holds a NaN"),
        (b"a 1 2\nb 3 1e60\n", "row 2, for 'b', holds a NaN or an infinity"),
        (as_word2vec(ABC, ROWS * np.inf), "row 1, for 'a', holds a NaN"),
        (as_word2vec(ABC, ROWS).replace(b"3", b"2", 1), "2 rows promised, and more found"),
        (as_fasttext(ABC, ROWS * np.nan), "NaN"),
        (as_fasttext(ABC, ROWS, quantised=True), r"quantised.*\.ftz"),
        (pickle.dumps({"a": [1.0]}), "pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(read, data, message):
    with pytest.raises(ValueError, match=message):
        read(data)


@pytest.mark.parametrize(
    "data",
    [
        b"2000000000 2\na 1 2\n",
        b"1 2000000000\na 1 2\n",
        b"-1 2\na 1 2\n",
        b"2000000000 60000\na " + bytes(16),
        FASTTEXT[:40] + struct.pack("<i", 2**31 - 1) + FASTTEXT[44:],
        FASTTEXT[:64] + struct.pack("<2i", 2**31 - 1, 2**31 - 1) + FASTTEXT[72:],
        FASTTEXT[:84] + struct.pack("<q", 2**62) + FASTTEXT[92:],
    ],
    ids=range(7),
)
def test_a_claimed_size_allocates_nothing(read, data):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"promised|claims|damaged|cut short"):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 2 * binary_formats.BLOCK_BYTES
    finally:
        tracemalloc.stop()

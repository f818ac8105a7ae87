import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nltk.tokenize import NLTKWordTokenizer
from tokenizers import Tokenizer

from hmlgsn_fast.text.cuts import MAX_TEXT_CHARACTERS, MAX_TEXT_TOKENS
from hmlgsn_fast.text.default_source import TOKENIZER_FILE, checked_file, default_source
from hmlgsn_fast.text.lexicon import Lexicon
from hmlgsn_fast.text.normalize import MAX_MARKS, normalize_words
from hmlgsn_fast.text.scripts import has_lacking_script
from hmlgsn_fast.text.token_cache import TokenCache
from hmlgsn_fast.text.word_source import treebank_tokens
from tests.text.writers import as_text, random_rows

FRAGMENTS = [
    *("the", "Dog", "can", "not", "gonna", "wanna", "n't", "'s", "'tis", "3", "é", "Σ", "語", "😀"),
    *" \t\n\xa0\u2009\u200b\u0301\u2581\u2019\u201c\u00a8\ud800,:;?!'\"`()-$",
    *(" ", " ", "<s>", "<unk>", "<0x41>"),
]
PROSE = st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join)
TEXTS = st.lists(PROSE | st.text(max_size=20), max_size=6)


def per_text(tokens):
    ends = tokens.lengths.cumsum()
    return [tokens.ids[end - n : end].tolist() for end, n in zip(ends, tokens.lengths, strict=True)]


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon.default()


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = Tokenizer.from_file(str(checked_file(TOKENIZER_FILE)))
    if hasattr(tokenizer, "compile"):  # from 1.0 on
        return partial(tokenizer.compile().encode, encode_special_tokens=True)
    tokenizer.encode_special_tokens = True  # "<s>" in a user's text is text
    return tokenizer.encode


@settings(max_examples=300)
@given(TEXTS)
def test_cached_tokens_are_those_of_the_tokeniser_on_whole_texts(lexicon, tokenizer, texts):
    texts = [text for text in texts if not has_lacking_script(text)]
    whole = [tokenizer(" ".join(normalize_words(t)), add_special_tokens=False) for t in texts]
    for _ in ("cold", "warm"):
        assert per_text(lexicon.tokenize(texts)) == [encoding.ids for encoding in whole]
    spelt = [[default_source()._model.id_to_token(i) for i in encoding.ids] for encoding in whole]
    assert list(map(lexicon.pieces, texts)) == spelt


@settings(max_examples=300)
@given(PROSE, st.sampled_from(["", ".", '."', ".)", "..."]), st.booleans())
@example("cannot g\u0131mme gimme gonna gotta lemme wanna d'ye more'n", "", False)
@example("CanNot G\u0130MME Gonna WANNA D'ye", "", True)
def test_word_by_word_gives_the_tokens_of_nltk_on_a_whole_sentence(text, stop, cased):
    words = normalize_words(text + stop, cased)
    whole = NLTKWordTokenizer().tokenize(f" {' '.join(words)} ")
    assert [token for word in words for token in treebank_tokens(word)] == whole


def letters(word):
    """A tokeniser of 128 ids, to which a word that is not ASCII is unseen."""
    return list(map(ord, word)) if word.isascii() else [word]


def tokenize(cache, texts):
    generation = cache.generation()
    return generation.with_unseen(generation.run(texts, 0)[0])


def check(cache, texts):
    tokens = tokenize(cache, texts)
    spelt = [
        [chr(i) if i < 128 else tokens.unseen[i - 128] for i in ids] for ids in per_text(tokens)
    ]
    expected = [
        [p for word in normalize_words(text) for p in (word if word.isascii() else [word])]
        for text in texts
    ]
    assert spelt == expected
    assert tokens.unseen == [*dict.fromkeys(w for t in expected for w in t if not w.isascii())]


@given(st.lists(TEXTS, max_size=5), st.sampled_from([0, 1000, 10**6]))
def test_results_do_not_depend_on_what_the_cache_has_held(batches, capacity):
    cache = TokenCache(letters, 128, capacity)
    for texts in batches:
        check(cache, texts)


def test_texts_are_split_where_python_splits_them():
    words, generation = [], TokenCache(letters, 128).generation()
    codes = [*range(0x3100), 0xD800, 0xDFFF, 0xFFFF, 0x10000, 0x10FFFF]
    texts = [f"{code}{chr(code)}x{code}" for code in codes]
    generation.split = lambda new: words.extend(new) or [[]] * len(new)
    done = 0
    while done < len(texts):
        done += len(generation.run(texts, done)[0].lengths)
    assert words == " ".join(texts).split()


def test_a_word_is_split_once_until_the_cache_is_full():
    calls = []
    cache = TokenCache(lambda word: calls.append(word) or letters(word), 128, capacity=10_000)
    for texts in (["a b a", "b"], ["b a"]):
        tokenize(cache, texts)
    assert sorted(calls) == ["a", "b"]
    for flood in ([f"w{n}" for n in range(100)], ["long" * 1000]):
        tokenize(cache, flood)
        calls.clear()
        tokenize(cache, ["a"])
        assert calls == ["a"]


def test_threads_share_a_cache_that_keeps_filling_up():
    cache = TokenCache(letters, 128, capacity=5000)
    batches = [[f"w{n % 41} é{(n + i) % 67} é{n % 5}" for i in range(8)] for n in range(1500)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda texts: check(cache, texts), batches))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "text",
    [
        "The caf\u00e9 isn\u2019t \u201copen\u201d",
        'the cafe\u0301 isn\u00b4t \u201eOPEN"',
        ' The\u00a0caf\u00e9\u3000\tisn\'t\r\n"open"\u2009',
        '\ufeffThe ca\u00adfe\u200d\u0301 \u200b isn\'t\u200e "\uff4fpen"\x00',
    ],
)
def test_typography_does_not_change_the_tokens(lexicon, text):
    plain, typeset = per_text(lexicon.tokenize(['The café isn\'t "open"', text]))
    assert typeset == plain


@given(st.text())
def test_composed_and_decomposed_text_are_alike(text):
    forms = [normalize_words(unicodedata.normalize(form, text)) for form in ("NFC", "NFD")]
    assert forms == [normalize_words(text)] * 2


def test_piled_marks_are_dropped_before_they_are_sorted():
    (word,) = normalize_words("q" + "\u0301" * 20_000 + "\u0316" * 20_000 + "z")
    assert word == "q" + "\u0301" * MAX_MARKS + "z"


def test_empty_input(lexicon):
    assert lexicon.tokenize(["", " \u200b"]).lengths.tolist() == [0, 0]
    assert lexicon.lookup(lexicon.tokenize([])).shape == (0, 256)


@pytest.mark.parametrize("text", [None, 1984, float("nan"), b"a"])
def test_a_text_of_another_type_is_named_by_position(lexicon, text):
    with pytest.raises(TypeError, match=r"texts\[1\] is"):
        lexicon.tokenize(["a", text])


def test_any_iterable_of_texts_but_a_bare_one(lexicon):
    for texts in (iter(["a b"]), np.array(["a b"])):
        assert lexicon.tokenize(texts).lengths.tolist() == [2]
    with pytest.raises(TypeError, match="list of str"):
        lexicon.tokenize("a b")


def test_long_texts_are_cut_with_a_counted_warning(lexicon):
    fitting = "a " * (MAX_TEXT_CHARACTERS // 2)
    with pytest.warns(UserWarning, match="2 of 3 texts cut"):
        tokens = lexicon.tokenize([fitting, fitting + "b", fitting * 9])
    assert tokens.lengths.tolist() == [MAX_TEXT_CHARACTERS // 2] * 3


@pytest.mark.filterwarnings("ignore:some texts are mostly")
def test_only_a_text_that_normalising_expands_has_too_many_tokens(lexicon):
    with pytest.warns(UserWarning, match="1 of 2 texts cut"):
        tokens = lexicon.tokenize(["\U0001f9ff" * MAX_TEXT_CHARACTERS, "\ufdfa" * 40_000])
    assert tokens.lengths.tolist() == [4 * MAX_TEXT_CHARACTERS + 1, MAX_TEXT_TOKENS]


def word_lexicon(read, rows_by_word, **options):
    words, rows = [word.encode() for word in rows_by_word], np.array([*rows_by_word.values()])
    return Lexicon.from_vectors(read(as_text(words, rows)), **options)


def test_words_find_their_rows_however_the_file_spells_them(read):
    words = ["us", "US", "Paris", "NASA", "cafe\u0301", '"', "did", "n't", "."]
    lexicon = word_lexicon(read, dict(zip(words, random_rows(9, 2), strict=True)))
    tokens = lexicon.tokenize(['US paris. Nasa "café" didn\u2019t.'])
    assert [words[i] for i in tokens.ids] == [
        *("US", "Paris", ".", "NASA", '"', "cafe\u0301", '"', "did", "n't", "."),
    ]


def test_a_stem_finds_the_base_form_that_the_vectors_agree_with(read):
    rows = {"danc": [0, 1], "dance": [1, 0], "dancing": [1, 0.1], "was": [1, 0], "wa": [0, 1]}
    lexicon = word_lexicon(read, {**rows, "happy": [1, 1]}, stem=True)
    assert lexicon.pieces("Dancing was happiness zipping") == ["dance", "was", "happy", "zip"]
    assert word_lexicon(read, rows).pieces("Dancing") == ["dancing"]

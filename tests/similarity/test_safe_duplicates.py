"""Deduplication drops no text that says something else."""

import pytest

from hmlgsn_fast import SentenceSimilarity

FOOTER = (
    "Kind regards, the help desk. This message is confidential and meant only for its named "
    "recipient. If it reached you in error, please tell the sender and delete it. We accept no "
    "liability for any damage. Please think of the trees before you print this message."
)
ASKS = ["My parcel never arrived.", "I cannot log in.", "Do you ship to Norway?", ""]

pytestmark = pytest.mark.filterwarnings("ignore:some texts are mostly")


@pytest.fixture(scope="module")
def model():
    return SentenceSimilarity.load()


@pytest.mark.parametrize(
    "texts",
    [
        ["I forgot my password", "i  FORGOT my password!!", " I forgot, my password ..."],
        ["Hello,world", "hello , world.", '"Hello world?"', "\uff28ello\u00a0wor\u200bld"],
        ["Blood group A+", "blood group a +."],
        ["I don't know", "I don\u2019t know\u2026"],
        ["¿Qué tal?", "que\u0301 tal"],
        ["आज मौसम अच्छा है।", "आज मौसम अच्छा है"],
        ["Version 1.5.", "version 1.5"],
        ["?!", "? !"],
    ],
)
@pytest.mark.parametrize("threshold", [None, 1])
def test_case_spacing_and_sentence_punctuation_do_not_count(model, texts, threshold):
    assert model.duplicates(["other", *texts], threshold) == [list(range(1, len(texts) + 1))]


@pytest.mark.parametrize(
    "texts",
    [
        [f"Pocket camera with 5x zoom and a 3 inch screen, {colour}" for colour in ("red", "blue")],
        ["Navy T-shirt size S", "Navy T-shirt size M"],
        ["Group A+", "Group A-", "Group A"],
        ["Great service 👍", "Great service 👎", "Great service :)", "Great service ;)"],
        ["C", "C++", "C#", "NET", ".NET"],
        ["1.5", "15", "1,5", "1 5", "1:5", ".5", "5", "-5", "5%", "$5", "5 €", '5"', "5'"],
        ["10²", "102", "10₂", "1½", "11/2"],
        ["a != b", "a = b", "b = a"],
        ["we're here", "were here", "therapist", "the rapist"],
        ["काम", "कम", "का म"],
        ["?", "!", "...", "", "", " "],
    ],
)
def test_by_default_texts_that_differ_are_kept(model, texts):
    assert model.duplicates(texts) == []


@pytest.mark.parametrize(
    "texts",
    [
        [f"{ask} {FOOTER}" for ask in ASKS],
        [f"{FOOTER} {ask}" for ask in ASKS],
        [f"{ask} {FOOTER} {name}" for ask, name in zip(ASKS, ["Ann", "Bo"] * 2, strict=True)],
        [f"{ask} {case(FOOTER)}" for ask, case in zip(ASKS, [str, str.upper] * 2, strict=True)],
        ["ನನ್ನ ಕಾರ್ಡ್ ಕಳೆದುಹೋಗಿದೆ", "ಇಂದು ಹವಾಮಾನ ಚೆನ್ನಾಗಿದೆ", "ನನ್ನ ಕಾರ್ಡ್ ಕಳೆದುಹೋಗಿದೆ ಈಗ", "ನನ್ನ ಕಾರ್ಡ್ ಕಳೆದುಹೋಗಿದೆ ok"],
        [f"The service here was really great {emoji}" for emoji in "👍👎"],
        ["Keep-it-in-repair." * 3000 + end for end in ("No rent.", "You are evicted.")],
    ],
    ids=["ending", "opening", "middle", "in capitals", "unknown script", "emoji", "cut"],
)
def test_a_score_joins_only_what_the_model_has_read(model, texts):
    assert model.duplicates(texts, 0.9) == []
    copies = [[at, at + len(texts)] for at in range(len(texts))]
    assert model.duplicates(texts * 2, 0.9) == copies


@pytest.mark.parametrize("ending", ["", f" {FOOTER}", " 👍"])
def test_paraphrases_still_join(model, ending):
    texts = [ask + ending for ask in (*ASKS[:3], "My parcel has never arrived.")]
    assert model.duplicates(texts, 0.9) == [[0, 3]]


def test_any_numbers_needs_a_threshold(model):
    with pytest.raises(ValueError, match="needs a threshold"):
        model.duplicates(["a 1", "a 2"], any_numbers=True)

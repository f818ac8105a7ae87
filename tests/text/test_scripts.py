import warnings

import numpy as np
import pytest

from hmlgsn_fast import SentenceSimilarity
from hmlgsn_fast.storage.folder import BUNDLED_NAMES
from hmlgsn_fast.text.default_source import default_source
from hmlgsn_fast.text.lexicon import Lexicon

# A text, a near copy, and an unrelated text.
TRIPLES = [
    ("ನನ್ನ ಕಾರ್ಡ್ ಕಳೆದುಹೋಗಿದೆ", "ನನ್ನ ಕಾರ್ಡ್ ಕಳೆದುಹೋಗಿದೆ ಈಗ", "ಇಂದು ಹವಾಮಾನ ಚೆನ್ನಾಗಿದೆ"),
    ("आज मौसम बहुत अच्छा है।", "आज मौसम बहुत ही अच्छा है", "मेरा कार्ड खो गया है।"),
    ("วันนี้อากาศดีมาก", "วันนี้อากาศดีมากเลย", "บัตรของฉันหาย"),
    ("الطقس جميل اليوم", "الطقس جميل جدا اليوم", "فقدت بطاقتي"),
    ("今天的天气非常好。", "今天的天气非常好啊", "我的银行卡丢了。"),
    ("오늘 날씨가 아주 좋아요", "오늘은 날씨가 아주 좋아요", "카드를 잃어버렸어요"),
    ("έχασα την κάρτα μου", "έχασα την κάρτα μου χθες", "ωραίος καιρός σήμερα"),
]


@pytest.mark.parametrize(
    ("text", "is_known"),
    [
        ("วันนี้อากาศดีมาก", False),
        ("आज मौसम बहुत अच्छा है", False),
        ("الطقس جميل اليوم", False),
        ("今天天气很好。", False),
        ("Ça coûte 5 € au café, naïve Zoë 👍", True),
        ("Сегодня хорошая погода", True),
        ("He lives in 北京 with his wife and dog", True),
    ],
)
def test_an_unknown_script_is_warned_of_once_and_lowers_coverage(text, is_known):
    lexicon = Lexicon.default()
    with warnings.catch_warnings(record=True, action="always") as caught:
        lexicon.tokenize(["plain", "", text])
        coverage = lexicon.coverage(lexicon.tokenize([text]).ids)
    assert ["script" in str(warning.message) for warning in caught] == [True] * (not is_known)
    assert coverage > 0.7 if is_known else coverage == 0


@pytest.mark.filterwarnings("ignore:some texts are mostly")
@pytest.mark.parametrize("name", BUNDLED_NAMES)
def test_texts_in_an_unknown_script_are_as_near_as_their_spellings(name):
    model = SentenceSimilarity.load(name)
    for text, near_copy, unrelated in TRIPLES:
        same, near, far = model.score(text, [text, near_copy, unrelated])
        assert (same, near > 0.7, far < 0.3) == (1, True, True), text


@pytest.mark.parametrize(
    "text",
    [
        "naïve Zoë 👍 paid 5 €",
        "Việt Nam",
        "Сегодня тепло",
        "a 5 µm wire, Δt and π",
        "İx\u0304 \u02c8a",
    ],
)
def test_other_texts_keep_their_tokens(text):
    plain = Lexicon(default_source())
    np.testing.assert_array_equal(
        Lexicon.default().tokenize([text]).ids, plain.tokenize([text]).ids
    )


@pytest.mark.filterwarnings("ignore:some texts are mostly")
def test_a_run_of_unknown_letters_leaves_the_rest_of_its_word_to_the_table():
    lexicon, text = Lexicon.default(), "SIM卡片。ok ಕಾರ್ಡ್"
    pieces = ["▁sim", "卡", "卡片", "片", "▁ok", "▁ಕಾರ", "ಾರ್", "ರ್ಡ", "್ಡ್"]
    assert lexicon.pieces(text) == pieces
    assert lexicon.tokenize([text]).lengths.tolist() == [len(pieces)]

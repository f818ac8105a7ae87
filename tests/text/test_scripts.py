import warnings

import pytest

from hmlgsn_fast.text.lexicon import Lexicon


@pytest.mark.parametrize(
    ("text", "is_known"),
    [
        ("วันนี้อากาศดีมาก", False),
        ("आज मौसम बहुत अच्छा है", False),
        ("الطقس جميل اليوم", False),
        ("今天天气很好。", False),
        ("Ça coûte 5 € au café, naïve Zoë 👍", True),
        ("Сегодня хорошая погода", True),
        ("He lives in 北京 with his dog", True),
    ],
)
def test_an_unknown_script_is_warned_of_once_and_lowers_coverage(text, is_known):
    lexicon = Lexicon.default()
    with warnings.catch_warnings(record=True, action="always") as caught:
        lexicon.tokenize(["plain", "", text])
        coverage = lexicon.coverage(lexicon.tokenize([text]).ids)
    assert ["script" in str(warning.message) for warning in caught] == [True] * (not is_known)
    assert coverage > 0.7 if is_known else coverage == 0

"""What texts say, compared letter by letter and with no model."""

import re
import unicodedata

from hmlgsn_fast.text.normalize import normalize_words

# So many words in a row that two texts share are a passage, such as a greeting or a footer.
PASSAGE_WORDS = 8

# It is punctuation before a space, or between words. In 1.5, .NET and != it is not.
_SENTENCE_PUNCTUATION = re.compile(
    r"""(?<![.,;:!?])(?:[.,;:!?]++(?=[\s"]|$)|(?<=\S)[.,;:!?]++(?=[^\W\d_]))"""
    r"""|(?<!\d)["]"""  # after a digit, it may be inches
    "|[\u00a1\u00bf\u060c\u061b\u061f\u06d4\u0964\u0965\u3001\u3002]"  # of other languages
)
# A word with its inner punctuation, and a number's sign or leading point.
_WORD = re.compile(r"(?:(?<!\w)[-\u2212]?\.?(?=\d))?\w+(?:[-.,/:]\w+)*")
_DIGIT = re.compile(r"\d")
# "hf-10" is "hf10", but "1-2" is not "12".
_HYPHEN = re.compile(r"(?<=[^\W\d])-|-(?=[^\W\d])")


class _SpacedSymbols(dict[int, str]):
    """For `str.translate`: whatever is not part of a word becomes a word by itself."""

    def __missing__(self, code: int) -> str:
        is_symbol = unicodedata.category(character := chr(code))[0] not in "LMN"
        return self.setdefault(code, f" {character} " if is_symbol else character)


class _MarkedDigits(dict[int, str]):
    """For `str.translate`: NFKC alone would turn 10 squared into 102."""

    def __missing__(self, code: int) -> str:
        form = unicodedata.decomposition(character := chr(code)).partition(" ")[0]
        mark = {"<super>": "^", "<sub>": "_", "<fraction>": " "}.get(form, "")
        return self.setdefault(code, mark + character)


_SPACED_SYMBOLS, _MARKED_DIGITS = _SpacedSymbols(), _MarkedDigits()


def wording(text: str) -> str:
    """Its words and symbols in order, without case or sentence punctuation, and evenly spaced.

    A text of nothing but such punctuation keeps it, so only a blank gives "".
    """
    plain = " ".join(normalize_words(text if text.isascii() else text.translate(_MARKED_DIGITS)))
    words = _SENTENCE_PUNCTUATION.sub(" ", plain).translate(_SPACED_SYMBOLS).split()
    return " ".join(words) or plain.replace(" ", "")


def codes(text: str) -> tuple[str, ...]:
    """Its words that hold a digit, in no order."""
    plain = " ".join(normalize_words(text))
    words = _WORD.findall(plain) if _DIGIT.search(plain) else []
    return tuple(sorted(_HYPHEN.sub("", word) for word in words if _DIGIT.search(word)))


def without_shared_passages(one: str, other: str) -> tuple[str, str] | None:
    """What is left of each text, or None if they share no passage."""
    words = normalize_words(one, cased=True), normalize_words(other, cased=True)
    if min(map(len, words)) < PASSAGE_WORDS:
        return None
    first, second = map(_passages, words)
    if not (shared := set(first).intersection(second)):
        return None
    return _rest(words[0], first, shared), _rest(words[1], second, shared)


def _passages(words: list[str]) -> list[tuple[str, ...]]:
    """The one that starts at each word."""
    plain = [word.lower().strip('.,;:!?"') for word in words]
    return list(zip(*(plain[start:] for start in range(PASSAGE_WORDS)), strict=False))


def _rest(words: list[str], passages: list[tuple[str, ...]], shared: set[tuple[str, ...]]) -> str:
    starts = (start for start, passage in enumerate(passages) if passage in shared)
    covered = {start + offset for start in starts for offset in range(PASSAGE_WORDS)}
    return " ".join(word for place, word in enumerate(words) if place not in covered)

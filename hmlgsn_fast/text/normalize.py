"""What happens to a text before it is tokenised: the type check and normalising."""

import reprlib
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import groupby, islice

MAX_MARKS = 30  # in a row, as in Unicode's stream-safe text

_INVISIBLE = [
    *range(0x00, 0x09),  # controls, but for those that str.split takes as spaces
    *range(0x0E, 0x1C),
    *range(0x7F, 0x85),
    *range(0x86, 0xA0),
    0x00AD,  # soft hyphen
    0x034F,  # grapheme joiner
    0x061C,  # Arabic letter mark
    0x180E,  # Mongolian vowel separator
    *range(0x200B, 0x2010),  # zero-width spaces and joiners, direction marks
    *range(0x202A, 0x202F),
    *range(0x2060, 0x2070),
    *range(0xFE00, 0xFE10),  # variation selectors
    0xFEFF,  # byte order mark
]
_REPLACEMENTS: dict[int, str | None] = {
    **dict.fromkeys(_INVISIBLE),
    **dict.fromkeys(range(0xD800, 0xE000), "\ufffd"),  # lone surrogates have no UTF-8 form
    **dict.fromkeys(map(ord, "\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4\u1ffd\u2039\u203a"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb"), '"'),
    **dict.fromkeys(map(ord, "\u2010\u2011"), "-"),
    0x2581: " ",  # the default tokeniser's own sign for a space
}


def check_ordered(texts: object, name: str, items: str = "str") -> None:
    """A dict or a table iterates over its keys, and a set has no order for results to follow."""
    is_other = isinstance(texts, str | bytes | Mapping | set | frozenset) or hasattr(
        texts, "columns"
    )
    if is_other or not isinstance(texts, Iterable):
        raise TypeError(f"{name} is of type {type(texts).__name__}; expected a list of {items}")


def checked_texts(texts: Iterable[str], name: str = "texts") -> list[str]:
    """Return `texts` as a list, or raise a TypeError that names the first that is not a str."""
    if type(texts) is not list:
        check_ordered(texts, name)
        texts = list(texts)
    if set(map(type, texts)) != {str}:
        for position, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(
                    f"{name}[{position}] is {reprlib.repr(text)}, of type {type(text).__name__}; "
                    "expected a str"
                )
    return texts


def normalize_words(text: str, cased: bool = False) -> list[str]:
    """Split at spaces into words in NFKC, with straight quotes and nothing invisible."""
    if not (text.isascii() and text.isprintable()):
        text = text.translate(_REPLACEMENTS)
        if len(text) > MAX_MARKS:
            text = _limit_combining_marks(text)
        text = unicodedata.normalize("NFKC", text).translate(_REPLACEMENTS)  # NFKC makes new quotes
    return (text if cased else text.lower()).split()


def _limit_combining_marks(text: str) -> str:
    """Shorten runs of combining marks, which NFKC takes quadratic time to sort."""
    runs = groupby(text, lambda c: unicodedata.combining(unicodedata.normalize("NFKD", c)[0]) > 0)
    return "".join("".join(islice(run, MAX_MARKS if is_mark else None)) for is_mark, run in runs)

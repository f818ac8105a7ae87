"""Which columns hold the two texts and the score: told by name, or failing that by content."""

import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hmlgsn_fast.data.options import option
from hmlgsn_fast.data.pairs import ScoreRange
from hmlgsn_fast.data.scores import is_blank, is_number

Cells = Sequence[object]

_TEXT_STEMS = ("sentence", "sent", "text", "question", "phrase", "string", "s", "q", "")
_SIDES = (("1", "2"), ("a", "b"), ("left", "right"), ("first", "second"), ("one", "two"))
_TEXT_NAMES = [
    *((stem + a, stem + b) for stem in _TEXT_STEMS for a, b in _SIDES if stem or a != "1"),
    *((a + stem, b + stem) for stem in _TEXT_STEMS[:3] for a, b in _SIDES[2:4]),
    ("premise", "hypothesis"),
]
_HALF_NAMES = {stem + side for stem in _TEXT_STEMS[:4] for side in "12ab"}
_SCORE_NAMES = {
    *("score", "scores", "goldscore", "similarity", "similarityscore", "sim", "simscore"),
    *("relatedness", "relatednessscore", "rating"),
}
_MAYBE_SCORE_NAMES = {"label", "labels", "gold", "goldlabel", "gs", "target", "isduplicate"}
_ID_NAME = re.compile(r"|(pair|row|q|u|gu|uu)?id\d?|idx|index|row|no|nr|unnamed\d+")
_SICK_NAMES = {"sentencea", "sentenceb", "relatednessscore"}
_SICK_RANGE = (1.0, 5.0)


@dataclass(frozen=True)
class Layout:
    """The columns' names, and the place of each role among them."""

    names: Sequence[str]
    left: int
    right: int
    score: int | None = None
    genre: int | None = None
    source: int | None = None
    score_range: ScoreRange | None = None  # that of a known format
    doubt: str | None = None  # a guess that the user should hear of


def plain(name: object) -> str:
    """Reduce a column's name to lower-case letters and digits."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", str(name)[:200]).casefold()))


def is_header(cells: Cells, columns: Sequence[str] | None) -> bool:
    """Tell whether a row holds the names that were asked for, or names that are well known."""
    names = [plain(cell) for cell in cells]
    asked = [plain(column) for column in columns or () if not column.strip().isdecimal()]
    if asked and set(asked).issubset(names):
        return True
    if names_score(cells):
        return bool(_text_pairs(names)) or not _HALF_NAMES.isdisjoint(names)
    if any(map(is_number, cells)):
        return False
    # "a, b" and "one, two" are as likely to be a pair.
    return any(names[left] not in ("a", "one", "first") for left, _ in _text_pairs(names))


def names_score(cells: Cells) -> bool:
    return any(name in _SCORE_NAMES or name in _MAYBE_SCORE_NAMES for name in map(plain, cells))


def holds_numbers(rows: Sequence[Cells], place: int) -> bool:
    """Go by the majority, so that a bad score is an error, and "1984" stays a text."""
    filled = [row[place] for row in rows if place < len(row) and not is_blank(row[place])]
    return 2 * sum(map(is_number, filled)) >= len(filled) > 0


def find_layout(
    header: Sequence[str] | None, rows: Sequence[Cells], width: int, columns: Sequence[str] | None
) -> Layout:
    """Give the columns their roles, from a header if there is one and from the first rows."""
    names = _distinct(header or [""] * width)
    keys = [plain(name) for name in header or names]
    if columns:
        left, right, *score = (_place_of(column, names, keys) for column in columns)
        layout = Layout(names, left, right, score[0] if score else None)
    else:
        layout = _guess(names, keys, rows)
    spare = {key: i for i, key in enumerate(keys) if i not in (layout.left, layout.right)}
    is_sick = _SICK_NAMES.issubset(keys) and layout.score == keys.index("relatednessscore")
    return replace(
        layout,
        genre=spare.get("genre"),
        source=spare.get("source"),
        score_range=_SICK_RANGE if is_sick else None,
    )


def _guess(names: Sequence[str], keys: Sequence[str], rows: Sequence[Cells]) -> Layout:
    places = [place for place, key in enumerate(keys) if not _ID_NAME.fullmatch(key)]
    numeric = [place for place in places if holds_numbers(rows, place)]
    texts = [place for place in places if place not in numeric and _holds_text(rows, place)]
    scores = [place for place in places if keys[place] in _SCORE_NAMES] or [
        place for place in places if keys[place] in _MAYBE_SCORE_NAMES and place not in texts
    ]
    if len(named := _text_pairs(keys)) == 1:
        left, right = named[0]
    else:
        others = [place for place in places if place not in scores]
        left, right = _texts_by_content(names, keys, rows, others, bool(scores))

    if not scores:
        scores = [place for place in numeric if place not in (left, right)]
        # A short run of 1, 2, 3 may well be scores, unless another column can be.
        if len(scores) > 1 or len(rows) > 6:
            scores = [place for place in scores if not _counts_rows(rows, place)]
        if list(keys) == ["column1", "column2", "column3"]:  # labels may start further down
            scores += {0, 1, 2}.difference((left, right), texts, numeric)
    if len(scores) > 1:
        doubt = (
            f"the score could be in any of the columns {_listed(names, scores)}, so the pairs are "
            f"read without labels; pick it with {option('columns')}, as LEFT,RIGHT,SCORE"
        )
        return Layout(names, left, right, doubt=doubt)
    return Layout(names, left, right, scores[0] if scores else None)


def _texts_by_content(
    names: Sequence[str],
    keys: Sequence[str],
    rows: Sequence[Cells],
    places: Sequence[int],
    has_score: bool,
) -> Sequence[int]:
    """Return the only two of `places` that can be the texts, trying the strictest test first."""
    some_text = [place for place in places if _holds_text(rows, place)]
    mostly_text = [place for place in some_text if not holds_numbers(rows, place)]
    all_that_is_left = places if has_score or len(rows) < 2 else []
    for candidates in (mostly_text, some_text, all_that_is_left):
        # "sentence1" without "sentence2" means a lost column, not that another should stand in.
        if len(candidates) == 2 and sum(keys[place] in _HALF_NAMES for place in candidates) != 1:
            return candidates
    if len(mostly_text) > 2:
        cause = f"the two texts could be in any of the columns {_listed(names, mostly_text)}"
    else:
        cause = f"no two columns are clearly the texts, of {_listed(names, range(len(names)))}"
    raise ValueError(
        f"{cause}; pick them with {option('columns')}, as LEFT,RIGHT or LEFT,RIGHT,SCORE"
    )


def _text_pairs(keys: Sequence[str]) -> list[tuple[int, int]]:
    """Return the places of each known pair of names that occurs just once."""
    counts = Counter(keys)
    return [(keys.index(a), keys.index(b)) for a, b in _TEXT_NAMES if counts[a] == counts[b] == 1]


def _holds_text(rows: Sequence[Cells], place: int) -> bool:
    cells = (row[place] for row in rows if place < len(row))
    return any(isinstance(cell, str) and not (is_blank(cell) or is_number(cell)) for cell in cells)


def _counts_rows(rows: Sequence[Cells], place: int) -> bool:
    cells = [str(row[place]).strip() if place < len(row) else "" for row in rows]
    return any(cells == [str(i + start) for i in range(len(cells))] for start in (0, 1))


def _place_of(column: str, names: Sequence[str], keys: Sequence[str]) -> int:
    if column in names:
        return names.index(column)
    if keys.count(plain(column)) == 1:
        return keys.index(plain(column))
    if column.strip().isdecimal() and 1 <= int(column) <= len(names):
        return int(column) - 1
    raise ValueError(
        f"there is no column {column!r}; give {option('columns')} some of "
        f"{_listed(names, range(len(names)))}, or positions from 1 to {len(names)}"
    )


def _distinct(header: Sequence[str]) -> list[str]:
    """Name blank and repeated columns, so that no cell hides another."""
    names: dict[str, None] = {}
    for place, cell in enumerate(header, 1):
        name = cell.strip() or f"column{place}"
        while name in names:
            name += f"_{place}"
        names[name] = None
    return list(names)


def _listed(names: Sequence[str], places: Sequence[int]) -> str:
    shown = ", ".join(reprlib.repr(names[place]) for place in places[:12])
    return shown if len(places) <= 12 else f"{shown} and {len(places) - 12} more"

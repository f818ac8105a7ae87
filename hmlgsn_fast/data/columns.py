"""Finds the columns of the two texts and the score, by name or else by content."""

import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hmlgsn_fast.data.options import option
from hmlgsn_fast.data.pairs import ScoreRange
from hmlgsn_fast.data.scores import is_blank, is_boolean, is_number

Cells = Sequence[object]

_TEXT_STEMS = ("sentence", "sent", "text", "question", "phrase", "string", "s", "q", "")
_SIDES = (("1", "2"), ("a", "b"), ("left", "right"), ("first", "second"), ("one", "two"))
_TEXT_NAMES = [
    *((stem + a, stem + b) for stem in _TEXT_STEMS for a, b in _SIDES if stem or a != "1"),
    *((a + stem, b + stem) for stem in _TEXT_STEMS[:3] for a, b in _SIDES[2:4]),
    ("premise", "hypothesis"),
    *((anchor, "positive") for anchor in ("anchor", "query", "question")),
]
_SIDE_NAMES = {stem + side for stem in _TEXT_STEMS[:4] for side in "12ab"}
_SCORE_NAMES = {
    *("score", "scores", "goldscore", "similarity", "similarityscore", "sim", "simscore"),
    *("relatedness", "relatednessscore", "rating"),
}
_LABEL_NAMES = {"label", "labels", "gold", "goldlabel", "gs", "target", "isduplicate"}
_NEGATIVE_NAMES = {"negative", "hardnegative"}
_ID_NAME = re.compile(r"|(pair|row|q|u|gu|uu)?id\d?|idx|index(level\d)?|row|no|nr|unnamed\d+")
_SICK_NAMES = {"sentencea", "sentenceb", "relatednessscore"}
_SICK_RANGE = (1.0, 5.0)
_MAX_WORDED_LABELS = 10


@dataclass(frozen=True)
class Layout:
    """The columns' names, and the index of each role among them."""

    names: Sequence[str]
    left: int
    right: int
    score: int | None = None
    genre: int | None = None
    source: int | None = None
    score_range: ScoreRange | None = None  # that of a known format
    warning: str | None = None  # about an ambiguous score column
    negative: int | None = None
    unread: Sequence[str] = ()  # may say that pairs do not match; none if columns were asked for
    asked: Sequence[int] = ()  # in a table that is not of pairs, the columns that are read

    @property
    def read(self) -> Sequence[int]:
        roles = self.left, self.right, self.score, self.negative
        return self.asked or [index for index in roles if index is not None]


def normalize_name(name: object) -> str:
    """Reduce a column's name to lower-case letters and digits."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", str(name)[:200]).casefold()))


def is_header(cells: Cells, columns: Sequence[str] | None) -> bool:
    """Tell whether a row holds the names that were asked for, or names that are well known."""
    names = [normalize_name(cell) for cell in cells]
    asked = [normalize_name(column) for column in columns or () if not column.strip().isdecimal()]
    if asked and set(asked).issubset(names):
        return True
    if has_score_name(cells):
        return bool(_text_pairs(names)) or not _SIDE_NAMES.isdisjoint(names)
    if any(map(is_number, cells)):
        return False
    # "a, b" and "one, two" are as likely to be a pair.
    return any(names[left] not in ("a", "one", "first") for left, _ in _text_pairs(names))


def has_score_name(cells: Cells) -> bool:
    return any(name in _SCORE_NAMES or name in _LABEL_NAMES for name in map(normalize_name, cells))


def is_numeric(rows: Sequence[Cells], index: int) -> bool:
    """Use the majority, so that a bad score is an error, and "1984" stays a text."""
    filled = _filled(rows, index)
    return 2 * sum(map(is_number, filled)) >= len(filled) > 0 or is_yes_or_no(rows, index)


def is_yes_or_no(rows: Sequence[Cells], index: int) -> bool:
    filled = _filled(rows, index)
    return 2 * sum(map(is_boolean, filled)) > len(filled)


def find_layout(
    header: Sequence[str], rows: Sequence[Cells], columns: Sequence[str] | None, *, of_pairs: bool
) -> Layout:
    """Give the columns their roles, from their names, which may be blank, and the first rows."""
    names = _deduplicate(header)
    keys = [normalize_name(name) for name in (header if any(header) else names)]
    if columns:
        asked = [_index_of(column, names, keys) for column in columns]
        if not of_pairs:
            return Layout(names, left=asked[0], right=asked[-1], asked=[*dict.fromkeys(asked)])
        left, right, *third = asked
        if third and _holds_negatives(keys[third[0]], rows, third[0]):
            layout = Layout(names, left, right, negative=third[0])
        else:
            layout = Layout(names, left, right, third[0] if third else None)
    else:
        layout = _infer_layout(names, keys, rows)
    metadata = {key: i for i, key in enumerate(keys) if i not in (layout.left, layout.right)}
    sides = (i for i in (layout.left, layout.right) if keys[i] not in _NEGATIVE_NAMES)
    roles = {*sides, layout.score, layout.negative}
    unread = [
        names[i]
        for i, key in enumerate(keys)
        if not (columns or i in roles or key in ("genre", "source") or _ID_NAME.fullmatch(key))
        and _filled(rows, i)
    ]
    is_sick = _SICK_NAMES.issubset(keys) and layout.score == keys.index("relatednessscore")
    return replace(
        layout,
        genre=metadata.get("genre"),
        source=metadata.get("source"),
        score_range=_SICK_RANGE if is_sick else None,
        unread=unread,
    )


def _infer_layout(names: Sequence[str], keys: Sequence[str], rows: Sequence[Cells]) -> Layout:
    indices = [index for index, key in enumerate(keys) if not _ID_NAME.fullmatch(key)]
    numeric = [index for index in indices if is_numeric(rows, index)]
    texts = [index for index in indices if index not in numeric and _has_text(rows, index)]
    scores = [index for index in indices if keys[index] in _SCORE_NAMES] or [
        index for index in indices if keys[index] in _LABEL_NAMES and index not in texts
    ]
    if len(named := _text_pairs(keys)) == 1:
        left, right = named[0]
    else:
        others = [index for index in indices if index not in scores]
        left, right = _texts_by_content(names, keys, rows, others, bool(scores))

    if not scores:
        scores = [index for index in numeric if index not in (left, right)]
        # A short run of 1, 2, 3 may well be scores, unless another column can be.
        if len(scores) > 1 or len(rows) > 6:
            scores = [index for index in scores if not _is_row_number(rows, index)]
        scores = [index for index in scores if not is_yes_or_no(rows, index)] or scores
        if list(keys) == ["column1", "column2", "column3"]:  # labels may start further down
            scores += {0, 1, 2}.difference((left, right), texts, numeric)
    if len(scores) > 1:
        warning = (
            f"the score could be in any of the columns {_join(names, scores)}, so the pairs are "
            f"read without labels; pick it with {option('columns')}, as LEFT,RIGHT,SCORE"
        )
        return Layout(names, left, right, warning=warning)
    negatives = (i for i in texts if keys[i] in _NEGATIVE_NAMES and i not in (left, right))
    return Layout(names, left, right, scores[0] if scores else None, negative=next(negatives, None))


def _holds_negatives(key: str, rows: Sequence[Cells], index: int) -> bool:
    """Tell a third text from a label in words, such as "not similar": labels repeat."""
    if key in _NEGATIVE_NAMES or has_score_name([key]):
        return key in _NEGATIVE_NAMES and not is_numeric(rows, index)
    cells = [row[index] for row in rows if index < len(row)]
    phrases = {cell for cell in cells if isinstance(cell, str) and " " in cell.strip()}
    return len(phrases) > min(len(cells) / 2, _MAX_WORDED_LABELS)


def _texts_by_content(
    names: Sequence[str],
    keys: Sequence[str],
    rows: Sequence[Cells],
    indices: Sequence[int],
    has_score: bool,
) -> Sequence[int]:
    """Return the only two of `indices` that can be the texts, trying the strictest test first."""
    some_text = [index for index in indices if _has_text(rows, index)]
    mostly_text = [index for index in some_text if not is_numeric(rows, index)]
    remaining = indices if has_score or len(rows) < 2 else []
    unlike_labels = [index for index in some_text if not is_yes_or_no(rows, index)]
    for candidates in (mostly_text, unlike_labels, some_text, remaining):
        # "sentence1" without "sentence2" means a lost column, not that another should stand in.
        if len(candidates) == 2 and sum(keys[i] in _SIDE_NAMES for i in candidates) != 1:
            return candidates
    if len(mostly_text) > 2:
        cause = f"the two texts could be in any of the columns {_join(names, mostly_text)}"
    else:
        cause = f"no two columns are clearly the texts, of {_join(names, range(len(names)))}"
    raise ValueError(
        f"{cause}; pick them with {option('columns')}, as LEFT,RIGHT or LEFT,RIGHT,SCORE"
    )


def _text_pairs(keys: Sequence[str]) -> list[tuple[int, int]]:
    """Return the indices of each known pair of names that occurs just once."""
    counts = Counter(keys)
    return [(keys.index(a), keys.index(b)) for a, b in _TEXT_NAMES if counts[a] == counts[b] == 1]


def _filled(rows: Sequence[Cells], index: int) -> list[object]:
    return [row[index] for row in rows if index < len(row) and not is_blank(row[index])]


def _has_text(rows: Sequence[Cells], index: int) -> bool:
    cells = (row[index] for row in rows if index < len(row))
    return any(isinstance(cell, str) and not (is_blank(cell) or is_number(cell)) for cell in cells)


def _is_row_number(rows: Sequence[Cells], index: int) -> bool:
    cells = [str(row[index]).strip() if index < len(row) else "" for row in rows]
    return any(cells == [str(i + start) for i in range(len(cells))] for start in (0, 1))


def _index_of(column: str, names: Sequence[str], keys: Sequence[str]) -> int:
    if column in names:
        return names.index(column)
    if keys.count(normalize_name(column)) == 1:
        return keys.index(normalize_name(column))
    if column.strip().isdecimal() and 1 <= int(column) <= len(names):
        return int(column) - 1
    raise ValueError(
        f"there is no column {column!r}; choose from {_join(names, range(len(names)))}, "
        f"or give a position from 1 to {len(names)}"
    )


def _deduplicate(header: Sequence[str]) -> list[str]:
    """Name blank and repeated columns, so that no cell hides another."""
    names: dict[str, None] = {}
    for index, cell in enumerate(header, 1):
        name = cell.strip() or f"column{index}"
        while name in names:
            name += f"_{index}"
        names[name] = None
    return list(names)


def _join(names: Sequence[str], indices: Sequence[int]) -> str:
    shown = ", ".join(reprlib.repr(names[index]) for index in indices[:12])
    return shown if len(indices) <= 12 else f"{shown} and {len(indices) - 12} more"

"""Parses scores, and checks or infers their range."""

import math
import re
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

from hmlgsn_fast.data.options import option
from hmlgsn_fast.data.pairs import ScoreRange

DEFAULT_RANGES: tuple[ScoreRange, ...] = ((0.0, 1.0), (0.0, 5.0))

_NUMBER = re.compile(r"[-+]?+(\d++(\.\d*+)?|\.\d++)([eE][-+]?\d++)?")
_BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_TO_ASCII = str.maketrans(",\uff0e\u2212", "..-")  # comma, full-width stop, minus sign


def is_blank(cell: object) -> bool:
    """Data frames mark a missing value with NaN; the text "NaN" is not blank."""
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, Real) and cell != cell)


def is_number(cell: object) -> bool:
    if isinstance(cell, str):
        return _NUMBER.fullmatch(cell.translate(_TO_ASCII).strip()) is not None
    return isinstance(cell, Real | Decimal) and not is_blank(cell)


def is_boolean(cell: object) -> bool:
    """By its spelling, which covers Python's and NumPy's booleans too."""
    return not isinstance(cell, list | dict) and _spelling(cell) in _BOOLEANS


def is_score(cell: object) -> bool:
    return is_number(cell) or is_boolean(cell)


def parse_score(cell: Any) -> float | None:
    """Read a number with a decimal point or comma, yes or no as 1 or 0, or None from a blank."""
    if type(cell) is str and len(cell) < 32 and cell.replace(".", "", 1).isdecimal():
        return float(cell)  # the usual label, in a tenth of the time
    if is_blank(cell):
        return None
    score = math.nan
    if is_number(cell):
        with suppress(OverflowError):
            score = float(cell.translate(_TO_ASCII).strip() if isinstance(cell, str) else cell)
    elif is_boolean(cell):
        score = _BOOLEANS[_spelling(cell)]
    if not math.isfinite(score):
        raise ValueError(
            f"the score is {reprlib.repr(cell)}; expected a number, true or false, yes or no, "
            "or a blank for no label"
        )
    return score


def check_in_range(score: float | None, score_range: ScoreRange) -> None:
    low, high = score_range
    if score is not None and not low <= score <= high:
        raise ValueError(
            f"the score {score:.10g} is outside {low:g} to {high:g}; correct it, or give the "
            f"scale with {option('score_range')}"
        )


def infer_range(scores: Sequence[float]) -> ScoreRange:
    """Return the narrowest default range that holds the scores, or else the widest."""
    highest = max(scores, default=0.0)
    return next((scale for scale in DEFAULT_RANGES if highest <= scale[1]), DEFAULT_RANGES[-1])


def _spelling(cell: object) -> str:
    # Python refuses to print an integer of thousands of digits.
    return "" if type(cell) is int else str(cell).strip().lower()

"""The `'` that stops a spreadsheet from running a cell of CSV."""

import re

_CURRENCY = "[$\u00a2-\u00a5\u20a0-\u20c0]"
# A signed amount, as in -5%, +1e-3, -$1,234.50 and -1 234,50 with a currency sign after it.
_NUMBER = (
    rf"(?:{_CURRENCY} ?)?[.,]?\d++(?:[.,]\d++|['\u00a0\u202f ]\d{{3}}(?!\d))*+\.?(?:[eE][-+]?\d++)?"
    rf"\s*+(?:%|{_CURRENCY})?"
)
# Signs with nothing to work on, as in - and ---, are text.
_FORMULA = re.compile(rf"\s*+(?![-+=@\s]*+\Z)(?:[=@]|[-+](?!{_NUMBER}\s*+\Z))")


def escaped(cell: str) -> str:
    return cell if cell[:1].isalnum() or not _FORMULA.match(cell) else "'" + cell

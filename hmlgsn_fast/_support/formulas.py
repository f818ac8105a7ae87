"""The `'` that stops a spreadsheet from running a cell of CSV, put on and taken off."""

import re

# A signed number is not a formula. One that has quotes already gets another, so none is lost.
_FORMULA = re.compile(r"'*+(?:[\t\r]|\s*(?:[=@]|[-+](?!\d*[.,]?\d+(?:[eE][-+]?\d+)?\Z)))")


def escaped(cell: str) -> str:
    return cell if cell[:1].isalnum() or not _FORMULA.match(cell) else "'" + cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

"""The text of one cell as a number or a gap."""

import re
from collections.abc import Iterable
from math import nan

GAPS = frozenset(
    {"", "-", "--", "?", "na", "n/a", "nan", "-nan", "nat", "null", "none", "missing"}
    | {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
_FLAGS = {"true": 1.0, "false": 0.0}
_GROUPING = {".": ",'\xa0", ",": ".'\xa0"}  # what may stand between thousands, by decimal mark
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eEdD][+-]?\d+)?"
    )
    for mark, grouping in _GROUPING.items()
}
_TO_PYTHON = {mark: str.maketrans(f"{mark}dD", ".ee", g) for mark, g in _GROUPING.items()}
_TYPOGRAPHY = str.maketrans("−－＋．’\u202f", "--+.'\xa0")
_TIME = re.compile(
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})"
    r"([ T]+\d\d?:\d\d(:\d\d,\d+)?[^,;|\t]*)?"  # a zone may follow, but no further cells
    r"|\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m)?",
    re.IGNORECASE,
)


class Native(str):
    """A cell that a workbook holds as a number: its point says nothing about cells of text."""


def _plain(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_TYPOGRAPHY)


def _marks(cell: str) -> list[str]:
    """The decimal marks with which the cell is a number."""
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(_plain(cell))]


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _marks(cell))


def is_reading(cell: str) -> bool:
    """Whether the cell is a number, true or false."""
    return is_number(cell) or cell.lower() in _FLAGS


def is_value(cell: str) -> bool:
    """Whether the cell is a reading or a time."""
    return is_reading(cell) or bool(_TIME.fullmatch(cell))


def to_number(cell: str, decimal: str) -> float:
    """The value of a cell, NaN for a gap. The other mark may group thousands."""
    if isinstance(cell, Native):
        return float(cell)
    if _NUMBER[decimal].fullmatch(plain := _plain(cell)):
        return float(plain.translate(_TO_PYTHON[decimal]))
    if is_gap(cell):
        return nan
    if cell.lower() in _FLAGS:
        return _FLAGS[cell.lower()]
    cause = f" with the decimal mark {decimal!r} (see --decimal)" if is_number(cell) else ""
    raise ValueError(f"{cell[:40]!r} is not a number{cause}")


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The decimal mark that these cells use, or None if they are all whole numbers."""
    marked = []
    for cell in cells:
        marks = [] if isinstance(cell, Native) else _marks(cell)
        if len(marks) == 1:
            return marks[0]
        if marks and ("." in cell or "," in cell):
            marked.append(cell)
    with_comma = [cell for cell in marked if "," in cell]
    if not with_comma:
        return "." if marked else None
    if separator == ";":  # spreadsheets turn to semicolons where the comma is the decimal mark
        return ","
    raise ValueError(
        f"the comma in {with_comma[0]!r} may mark decimals or thousands; "
        "give --decimal , or --decimal ."
    )

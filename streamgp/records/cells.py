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
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+\-−]?((\d+|[1-9]\d{{0,2}}([{other}'’\xa0\u202f]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eEdD][+\-−]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PYTHON = {
    mark: str.maketrans(f"{mark}−dD", ".-ee", f"{other}'’\xa0\u202f")
    for mark, other in _OTHER_MARK.items()
}
_TIME = re.compile(
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})"
    r"([ T]+\d\d?:\d\d.*)?|\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m)?",
    re.IGNORECASE,
)


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_time(cell: str) -> bool:
    return bool(_TIME.fullmatch(cell))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_time(cell) or cell.lower() in _FLAGS


def to_number(cell: str, decimal: str) -> float:
    """The value of a cell, NaN for a gap. The other mark may group thousands."""
    if _NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[decimal]))
    if is_gap(cell):
        return nan
    if cell.lower() in _FLAGS:
        return _FLAGS[cell.lower()]
    cause = f" with the decimal mark {decimal!r} (see --decimal)" if is_number(cell) else ""
    raise ValueError(f"{cell[:40]!r} is not a number{cause}")


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The decimal mark that these cells use, or None if they are all whole numbers."""
    marked = [cell for cell in cells if ("." in cell or "," in cell) and is_number(cell)]
    for cell in marked:
        marks = [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]
        if len(marks) == 1:
            return marks[0]
    with_comma = [cell for cell in marked if "," in cell]
    if not with_comma:
        return "." if marked else None
    if separator == ";":  # spreadsheets turn to semicolons where the comma is the decimal mark
        return ","
    raise ValueError(
        f"the comma in {with_comma[0]!r} may mark decimals or thousands; "
        "give --decimal , or --decimal ."
    )

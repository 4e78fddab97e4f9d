"""The text of one cell as a number or a gap."""

import re
from collections.abc import Iterable
from math import nan

from streamgp.signals.dates import is_time

GAPS = frozenset(
    {"", "-", "--", "?", "na", "n/a", "nan", "-nan", "nat", "null", "none", "missing"}
    | {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
)
# What historians, controllers and instruments write where they have no reading.
_STATUS = re.compile(
    r"(bad|uncertain|error|err|fault)\b\D*|(bad|uncertain)[_a-z]+|[-#*]{3,}|ovf|ovld?|overload"
    r"|(i/o )?time ?out|(comm|calc|unit) (fail|failed|down)|fail(ed|ure)?|(over|under) ?range"
    r"|no (data|sample|result|value)|not? connect(ed|ion)?|out of (range|serv(ice)?)|scan off"
    r"|unavailable|unknown|undefined|invalid|questionable|offline|disconnected|shutdown|intf shut"
    r"|pt created|configure|arc off-line",
    re.IGNORECASE,
)
_STATES = ("true false", "on off", "yes no", "open closed", "running stopped", "active inactive")
FLAGS = {word: 1.0 - n for pair in _STATES for n, word in enumerate(pair.split())}
_WORDS = FLAGS | dict.fromkeys(GAPS, nan)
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


class Native(str):
    """A cell that a workbook holds as a number: its point says nothing about cells of text."""


def _marks(cell: str) -> list[str]:
    """The decimal marks with which the cell is a number."""
    return [mark for mark in _NUMBER if _NUMBER[mark].fullmatch(cell.translate(_TYPOGRAPHY))]


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS


def is_status(cell: str) -> bool:
    return bool(_STATUS.fullmatch(cell))


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _marks(cell))


def is_reading(cell: str) -> bool:
    """Whether the cell is a number, or a state such as on or off."""
    return is_number(cell) or cell.lower() in FLAGS


def is_value(cell: str) -> bool:
    """Whether the cell is a reading or a time."""
    return is_reading(cell) or is_time(cell)


def to_number(cell: str, decimal: str) -> float:
    """The value of a cell, NaN for a gap. The other mark may group thousands."""
    if isinstance(cell, Native):
        return float(cell)
    if "_" not in cell and (decimal == "." or "." not in cell):
        try:
            return float(cell.replace(decimal, "."))
        except ValueError:
            cell = cell.strip()
    if (word := _WORDS.get(cell.lower())) is not None:
        return word
    if _NUMBER[decimal].fullmatch(plain := cell.translate(_TYPOGRAPHY)):
        return float(plain.translate(_TO_PYTHON[decimal]))
    cause = f" with the decimal mark {decimal!r} (see --decimal)" if is_number(cell) else ""
    raise ValueError(f"{cell[:40]!r} is not a number{cause}")


def decimal_mark(cells: Iterable[str], separator: str, where: str = "") -> str | None:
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
        f"{where}the comma in {with_comma[0]!r} may mark decimals or thousands; "
        "give --decimal , or --decimal ."
    )

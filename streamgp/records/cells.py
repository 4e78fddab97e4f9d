"""The text of one cell as a number, a gap or a time."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from math import inf, nan

DAY = 86_400.0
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
_DATES = ("%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
_DATES_IN_WORDS = ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_CLOCKS = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")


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


class Clock:
    """Reads a column of dates or times of day as seconds, in the order of the file.

    Only differences matter. 01/02/2024 has two readings: both are kept until the steps that they
    give differ, and then the one that keeps time even wins.
    """

    def __init__(self, sample: Sequence[str], time_format: str | None = None) -> None:
        dates = [time_format] if time_format else [None, "", *_DATES, *_DATES_IN_WORDS]
        readers = [_reader(date, exact=bool(time_format)) for date in dates]
        fitting = [read for read in readers if _attempt(read, sample[0]) is not None]
        self._daily = bool(fitting) and ":" in sample[0][:3]
        self.is_iso = not time_format and readers[0] in fitting
        self._readers = fitting[:1]
        if len(fitting) > 1 and not self.is_iso:
            spreads = [_unevenness([_attempt(read, cell) for cell in sample]) for read in fitting]
            self._readers = [r for r, s in zip(fitting, spreads, strict=True) if s == min(spreads)]
        self._last_cell, self._last_time = sample[0], 0.0

    def seconds(self, cell: str) -> float:
        if is_gap(cell):
            return nan
        known = [(read, t) for read in self._readers if (t := _attempt(read, cell)) is not None]
        if not known:
            raise ValueError(
                f"{cell[:40]!r} is not a time that can be read; see --time-format and --no-time"
            )
        if self.is_iso:
            return known[0][1]
        steps = [time - read(self._last_cell) for read, time in known]
        step = min(steps, key=abs)
        self._readers = [read for (read, _), own in zip(known, steps, strict=True) if own == step]
        if self._daily and step < -DAY / 2:  # past midnight
            step += DAY
        self._last_cell, self._last_time = cell, self._last_time + step
        return self._last_time


def _reader(date: str | None, exact: bool) -> Callable[[str], float]:
    """Reads `date` and any time of day after it; ISO 8601 if `date` is None."""
    patterns = [date or ""]
    if not exact:
        patterns += [f"{date} {clock}".strip() for clock in _CLOCKS]

    def parse(cell: str) -> datetime:
        if date is None:
            return datetime.fromisoformat(cell)
        for index, pattern in enumerate(patterns):
            try:
                moment = datetime.strptime(cell, pattern)
            except ValueError:
                continue
            patterns.insert(0, patterns.pop(index))  # the next cell is likely to look the same
            return moment
        raise ValueError(cell)

    def read(cell: str) -> float:
        moment = parse(cell)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    return read


def _attempt(read: Callable[[str], float], cell: str) -> float | None:
    try:
        return read(cell)
    except ValueError:
        return None


def _unevenness(times: Sequence[float | None]) -> float:
    known = [time for time in times if time is not None]
    if len(known) < len(times):
        return inf
    steps = [abs(b - a) for a, b in pairwise(known) if a != b] or [1.0]
    return round(max(steps) / min(steps), 3)

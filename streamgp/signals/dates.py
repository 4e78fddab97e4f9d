"""Dates, times of day and durations that are written as text, as seconds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache
from itertools import pairwise
from math import nan

_DAY = 86_400.0
_TIME = re.compile(
    r"(?:[a-z]{3,9},? )??"  # the day of the week
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[- /][a-z]{3,9}[- /]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})"
    r"((, |[ T]+)\d\d?:\d\d(:\d\d,\d+)?[^,;|\t]*)?"  # a zone may follow, but no further cells
    r"|(\d+ days?,? )?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m)?",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"\d+ days?,? .*|\d+:\d\d.*")
_EPOCH = datetime(1970, 1, 1).toordinal()
_SOME_DAY = datetime(2000, 1, 1)
Order = tuple[bool, bool]  # whether the day comes first, and whether the year does
_READINGS = ((False, True), (False, False), (True, False))


def is_time(cell: str) -> bool:
    """Whether the cell has the look of a date, a time of day or a duration."""
    return bool(_TIME.fullmatch(_plain(cell)))


def _plain(cell: str) -> str:
    """Many locales put a no-break space before the time or the PM."""
    return cell if cell.isascii() else " ".join(cell.split())


class Clock:
    """Reads a column of times in the order of the file, as seconds since about its first.

    01/02/24 has three readings. Those that keep the `sample` most even are kept until the steps
    that they give differ, and then the shortest step wins.
    """

    def __init__(self, sample: Sequence[str], time_format: str | None = None) -> None:
        self._format, self._origin = time_format, None
        self._date, self._last, self._elapsed = _parts(sample[0])[0], nan, 0.0
        self._days: dict[Order, int] = {}  # the last date, by each reading that is still possible
        with suppress(ValueError, re.error):
            self._origin = self._moment(sample[0])
        if self._origin is None and self._date:
            with suppress(ValueError, OverflowError):
                self._days = _even_readings([_parts(cell)[0] for cell in sample if is_time(cell)])
        day = min(self._days.values(), default=_EPOCH) - _EPOCH
        self.start = self._origin.timestamp() if self._origin else _DAY * day  # since 1970

    def seconds(self, cell: str) -> float:
        try:
            if self._origin is not None:
                return (self._moment(cell) - self._origin).total_seconds()
            if not self._format and is_time(cell):
                return self._next(*_parts(cell))
        except (ValueError, OverflowError):
            pass
        raise ValueError(f"{cell[:40]!r} is not a time that can be read")

    def many(self, cells: Sequence[str]) -> list[float]:
        """`seconds` of each cell, several times faster for ISO times."""
        if self._origin is not None and not self._format:
            with suppress(ValueError, TypeError):  # some have a zone and others none
                moments, origin = list(map(datetime.fromisoformat, cells)), self._origin
                if moments[0].tzinfo is None:
                    origin = origin.astimezone(UTC).replace(tzinfo=None)
                return [(moment - origin).total_seconds() for moment in moments]
        return [self.seconds(cell.strip()) for cell in cells]

    def _moment(self, cell: str) -> datetime:
        pattern = self._format
        moment = datetime.strptime(cell, pattern) if pattern else datetime.fromisoformat(cell)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def _next(self, date: str, clock: str) -> float:
        seconds = _since_midnight(clock) if clock else 0.0
        if date != self._date:
            days = {order: _day(date, order) for order in self._days}
            step = min((day - self._days[order] for order, day in days.items()), key=abs)
            self._days = {o: day for o, day in days.items() if day - self._days[o] == step}
            self._date, self._elapsed = date, self._elapsed + step * _DAY
        elif date and not self._days:
            raise ValueError(date)
        elif not date and _DAY / 2 < abs(seconds - self._last) < _DAY:  # midnight has passed
            self._elapsed += _DAY if seconds < self._last else -_DAY
        self._last = seconds
        return self._elapsed + seconds


def _parts(cell: str) -> tuple[str, str]:
    """The date and the time of day. Apart, each comes again and again, and is parsed once."""
    clock = _TIME_OF_DAY.search(cell := _plain(cell))
    return (cell[: clock.start()].rstrip(" ,T"), clock[0]) if clock else (cell, "")


def _day(date: str, order: Order) -> int:
    from dateutil import parser

    return parser.parse(date, default=_SOME_DAY, dayfirst=order[0], yearfirst=order[1]).toordinal()


def _even_readings(sample: Sequence[str]) -> dict[Order, int]:
    """The first date, by those readings that space the dates most evenly."""
    dates, orders = list(dict.fromkeys(sample)), list(_READINGS)
    if not dates or dates[0][:4].isdecimal():
        orders = orders[: bool(dates)]
    elif "." in dates[0]:  # nobody puts the month first between points
        del orders[1]
    days = {order: [_day(date, order) for date in dates] for order in orders}
    steps = {o: [abs(b - a) or 1 for a, b in pairwise(days[o])] or [1] for o in orders}
    spread = {order: round(max(each) / min(each), 1) for order, each in steps.items()}
    return {order: days[order][0] for order in orders if spread[order] == min(spread.values())}


@lru_cache(maxsize=4096)
def _since_midnight(clock: str) -> float:
    if re.fullmatch(r"\d+:\d\d[.,]\d+", clock):  # a spreadsheet's minutes and seconds
        clock = "0:" + clock
    try:
        moment = time.fromisoformat(clock)
    except ValueError:
        from dateutil import parser

        try:
            moment = parser.parse(clock, default=_SOME_DAY, tzinfos=_offset).timetz()
        except ValueError:  # a duration, such as 36:00:00
            import pandas as pd

            return pd.Timedelta(clock.replace(", ", " ").replace(",", ".")).value / 1e9
    seconds = 3600 * moment.hour + 60 * moment.minute + moment.second + moment.microsecond / 1e6
    return seconds - (moment.utcoffset() or timedelta()).total_seconds()


def _offset(name: str | None, seconds: int | None) -> int | None:
    """Names of zones are ambiguous, so only a stated offset counts."""
    return seconds

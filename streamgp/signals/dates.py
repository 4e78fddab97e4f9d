"""Dates, times of day and durations, typed or written as text, as seconds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from math import nan
from typing import Any
from unicodedata import normalize

import numpy as np

from streamgp.signals.grid import Block

_DAY, _SECOND = 86_400, np.timedelta64(1, "s")
_TIME = re.compile(
    r"(?:[a-z]{3,9},? )??"  # the day of the week
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[- /][a-z]{3,9}[- /]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4}"
    r"|\d\d?/\d\d?(?= +\d\d?:))"  # with no year
    r"((, |[ T]+)\d\d?:\d\d(:\d\d,\d+)?[^,;|\t]*)?"  # a zone may follow, but no further cells
    r"|(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m|Z|[+-]\d\d:\d\d)?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"((?:-?\d+ days?,? \+?)?\d+:[0-5]\d)(?::([0-5]\d|60))?(?:[.,](\d+))?(.*)")
_MINUTE = re.compile(
    r"(?:(-?\d+) DAYS?,? \+?)?(\d+):(\d\d) *(?:([AP])\.?M\b\.?)?"
    r" *([A-Z]*) *(?:([+-])(\d\d?):?(\d\d)?(?: [A-Z]+)?)? *(?:[(\[].*)?"  # the zone
)
_NANOSECONDS = re.compile(r"\.\d{6}(\d+)")  # which Python's parser drops
_SUMMER_TIME = re.compile(r"[A-Z]{1,2}DT|[CEMW]ES[TZ]|BST")
_EPOCH = datetime(1970, 1, 1).toordinal()
_DAY_ZERO = datetime(1899, 12, 31).toordinal()  # from which workbooks date 24:00 and later
_LEAP_DAY = datetime(2000, 2, 29)  # lends its year to dates that have none
_iso = datetime.fromisoformat
Order = tuple[bool, bool]  # whether the day comes first, and whether the year does
_YEAR_FIRST, _MONTH_FIRST, _DAY_FIRST = (False, True), (False, False), (True, False)


def is_time(cell: str) -> bool:
    """Whether the cell has the look of a date, a time of day or a duration."""
    return bool(_TIME.fullmatch(normalize("NFKC", cell)))  # many locales write no-break spaces


def as_text(cell: Any) -> str:
    """A typed cell as a file would have it. Durations get days, unlike times of day."""
    if isinstance(cell, np.timedelta64 | timedelta):
        import pandas as pd

        cell = pd.Timedelta(cell)
    cell = np.datetime_as_string(cell, "auto") if isinstance(cell, np.datetime64) else cell
    text = str(getattr(cell, "start_time", cell)).strip()  # of a period
    return "" if text in ("None", "NaT", "nan") else text


class Clock:
    """Reads a column of times in its order, as seconds since about its first.

    01/02/24 has three readings. Those that keep the `sample` most even are kept until the steps
    that they give differ, and then the shortest step wins.
    """

    def __init__(self, sample: Sequence[str], time_format: str | None = None) -> None:
        self._format, self._last = time_format, nan
        self._moment = (lambda cell: datetime.strptime(cell, time_format)) if time_format else _iso
        self.origin: int | None = None  # in seconds, since 1970 if the times are `dated`
        self._first: datetime | None = None  # the same, if Python's own parser reads the times
        self._date, self._days = "", {_YEAR_FIRST: _DAY_ZERO}  # by each reading still possible
        with suppress(ValueError, IndexError, re.error):
            first = self._moment(sample[0]).replace(microsecond=0)
            self._first = first if time_format or first.year != 1900 else None  # see _DAY_ZERO
            self.origin = int(first.replace(tzinfo=first.tzinfo or UTC).timestamp())
        dates = {}
        for date, *_ in map(_parts, sample[:1] if self._first else sample):
            with suppress(ValueError):  # `seconds` refuses it when its turn comes
                dates[date] = _days(date)
        if dates and _parts(sample[0])[0]:
            self._date, self._days = next(iter(dates)), _most_even(list(dates.values()))
        self.dated = bool(self._date or self._first)
        self._day = min(self._days.values()) - (_EPOCH if self.dated else _DAY_ZERO)

    def many(self, column: np.ndarray) -> Block:
        """`seconds` of each cell, whatever their type. NaN where there is none."""
        if column.dtype.kind in "Mm":
            self.dated = column.dtype.kind == "M"
            elapsed = column - np.datetime64(0, "s") if self.dated else column
            if self.origin is None and len(known := elapsed[~np.isnat(elapsed)]):
                self.origin = int(known[0].astype("m8[s]") / _SECOND)
            return (elapsed - (self.origin or 0) * _SECOND) / _SECOND
        cells = column.tolist()
        with suppress(ValueError, TypeError):
            if (first := self._first) and not self._format:  # several times faster
                rest = _NANOSECONDS.findall("\n".join(cells).replace(",", "."))
                seconds = [(moment - first).total_seconds() for moment in map(_iso, cells)]
                if len(rest) in (0, len(cells)):
                    digits = np.array(rest or [""], "S3").view(np.uint8).reshape(-1, 3) & 15
                    return seconds + digits @ [1e-7, 1e-8, 1e-9]
        return np.array([self.seconds(text) if text else nan for text in map(as_text, cells)])

    def seconds(self, cell: str) -> float:
        try:
            if self._first and (self._format or not _NANOSECONDS.search(cell.replace(",", "."))):
                return (self._moment(cell) - self._first).total_seconds()
        except (ValueError, TypeError):
            pass
        with suppress(ValueError):
            date, minute, seconds = _parts(cell)
            if not self._format and (date or not self._first):
                whole = self._start_of(date, minute)
                self.origin = whole if self.origin is None else self.origin
                return whole - self.origin + seconds
        raise ValueError(f"{cell[:40]!r} is not a time that can be read")

    def _start_of(self, date: str, minute: str) -> int:
        seconds = _since_midnight(minute)
        if date and date != self._date:
            days = {order: day for order, day in _days(date).items() if order in self._days}
            step = min((day - self._days[order] for order, day in days.items()), key=abs)
            if not self._date and step != 1:
                raise ValueError("a date among times of day")
            self._days = {o: day for o, day in days.items() if day - self._days[o] == step}
            if not is_time(date):  # with no year, that may end, and may lack the leap day
                leaps = min(self._days.values()) - step / 2 == _LEAP_DAY.toordinal()
                step = step // 2 if leaps and abs(step) == 2 else (step + 183) % 366 - 183
            self._date, self._day = date, self._day + step
        elif not date and _DAY / 2 < abs(seconds - self._last) < _DAY and "day" not in minute:
            self._day += 1 if seconds < self._last else -1  # midnight has passed
        self._last = seconds
        return _DAY * self._day + seconds


def _parts(cell: str) -> tuple[str, str, float]:
    """The date, the minute with its zone, and the seconds. The first two come again and again."""
    if not (found := _CLOCK.search(cell := normalize("NFKC", cell))):
        return cell, "0:00", 0.0
    minute, seconds, decimals, zone = found.groups("")
    if decimals and not seconds:  # a spreadsheet's minutes and seconds
        minute, seconds = f"0:{minute[:-3]:0>2}", minute[-2:]
    return cell[: found.start()].rstrip(" ,Tt"), minute + zone, float(f"0{seconds}.{decimals}")


@lru_cache(maxsize=64)
def _days(date: str) -> dict[Order, int]:
    """The number of the day by each reading that fits."""
    with suppress(ValueError):
        return {_YEAR_FIRST: _iso(date).toordinal()}
    from dateutil.parser import parse

    days = {}
    for order in [_YEAR_FIRST] if date[:4].isdecimal() else [_YEAR_FIRST, _MONTH_FIRST, _DAY_FIRST]:
        # Nobody puts the month first between points.
        if is_time(f"{date} 0:00") and not (order == _MONTH_FIRST and "." in date):
            with suppress(ValueError, OverflowError):
                moment = parse(date, default=_LEAP_DAY, dayfirst=order[0], yearfirst=order[1])
                days[order] = moment.toordinal()
    if not days:
        raise ValueError(date)
    return days


def _most_even(dates: Sequence[dict[Order, int]]) -> dict[Order, int]:
    """The first date, by those readings that space the dates most evenly."""
    spread = {}
    for order in dates[0]:
        steps = [abs(b.get(order, 0) - a.get(order, 0)) or 1 for a, b in pairwise(dates)] or [1]
        spread[order] = round(max(steps) / min(steps), 1)
    return {order: day for order, day in dates[0].items() if spread[order] == min(spread.values())}


@lru_cache(maxsize=4096)
def _since_midnight(minute: str) -> int:
    """In UTC if it has an offset. The name of a zone is ambiguous, but shows summer time."""
    if not (found := _MINUTE.fullmatch(minute.upper())):
        raise ValueError(minute)
    days, hours, minutes, half, zone, sign, *offset = found.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half == "P")
    ahead = 60 * int(offset[0]) + int(offset[1]) or 60 * bool(_SUMMER_TIME.fullmatch(zone))
    return 60 * (1440 * int(days) + 60 * hour + int(minutes) + (ahead if sign == "-" else -ahead))

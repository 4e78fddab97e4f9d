"""Dates and times of day as seconds."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import pairwise
from math import inf, isnan, nan

from streamgp.records.cells import is_gap

DAY = 86_400.0
Reader = Callable[[str], float]  # gives NaN for what it cannot read
_DATES = (
    *("", "%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIME_OF_DAY = re.compile(r"(?:^|[ T]+)(\d+):(\d\d)(?::(\d\d))?([.,]\d+)? ?([AaPp][Mm])?$")


class Clock:
    """Reads a column of times, in the order of the file. Only their differences have meaning.

    01/02/2024 has two readings. Those that keep the `sample` most even are kept until the steps
    that they give differ, and then the shorter step wins.
    """

    def __init__(self, sample: Sequence[str], time_format: str | None = None) -> None:
        self.is_iso = not time_format and not isnan(_iso_seconds(sample[0]))
        readers: list[Reader] = [partial(_date_and_time, date) for date in _DATES]
        if time_format or self.is_iso:
            readers = [partial(_by_pattern, time_format) if time_format else _iso_seconds]
        readers = [read for read in readers if not isnan(read(sample[0]))]
        spreads = [_unevenness([read(cell) for cell in sample]) for read in readers]
        # The last time, by each reading that is still possible.
        self._last = {
            read: read(sample[0])
            for read, spread in zip(readers, spreads, strict=True)
            if spread == min(spreads)
        }
        self._has_no_date = ":" in sample[0][:3]
        self._elapsed = 0.0

    def seconds(self, cell: str) -> float:
        if is_gap(cell):
            return nan
        times = {read: time for read in self._last if not isnan(time := read(cell))}
        if not times:
            raise ValueError(
                f"{cell[:40]!r} is not a time that can be read; see --time-format and --no-time"
            )
        if self.is_iso:
            return times[_iso_seconds]
        step = min((time - self._last[read] for read, time in times.items()), key=abs)
        self._last = {r: time for r, time in times.items() if abs(time - self._last[r] - step) < 1}
        self._elapsed += step + DAY * (self._has_no_date and step < -DAY / 2)  # past midnight
        return self._elapsed


def _seconds(parse: Callable[..., datetime], *texts: str) -> float:
    try:
        moment = parse(*texts)
    except (ValueError, re.error):
        return nan
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _iso_seconds(cell: str) -> float:
    return _seconds(datetime.fromisoformat, cell)


@lru_cache(maxsize=64)  # a date comes again for as long as its day lasts
def _by_pattern(pattern: str, cell: str) -> float:
    return _seconds(datetime.strptime, cell, pattern)


def _date_and_time(date_pattern: str, cell: str) -> float:
    clock = _TIME_OF_DAY.search(cell)
    if clock is None:
        return _by_pattern(date_pattern, cell)
    hours, minutes, seconds, fraction, half = clock.groups()
    if fraction and not seconds:  # a spreadsheet's 12:34.5 is minutes and seconds
        hours, minutes, seconds = "0", hours, minutes
    hour = int(hours) % 12 + 12 * (half.lower() == "pm") if half else int(hours)
    time = 3600 * hour + 60 * int(minutes) + int(seconds or 0)
    day = _by_pattern(date_pattern, cell[: clock.start()].rstrip(","))
    return day + time + (float("." + fraction[1:]) if fraction else 0.0)


def _unevenness(times: Sequence[float]) -> float:
    if any(map(isnan, times)):
        return inf
    steps = [abs(b - a) for a, b in pairwise(times) if a != b] or [1.0]
    return round(max(steps) / min(steps), 1)

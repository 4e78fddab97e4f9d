"""What every kind of file looks like once it is open, and how its columns are found."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from streamgp.notices import Tally
from streamgp.records.cells import is_gap, is_number, is_reading, is_status
from streamgp.records.layout import Layout
from streamgp.records.rows import Line, RowParser
from streamgp.signals.dates import is_time
from streamgp.signals.grid import Block
from streamgp.signals.names import find_name, listed
from streamgp.signals.units import bare_name, folded, split_unit, stated_period

_UNIT_SETTING = re.compile(r"yunitlabel|(vertical|y)?units?")


class UnknownColumnError(ValueError):
    """No column has the name or number that was asked for."""


class Hints(NamedTuple):
    """What a user may state about a file, and how to take it. None means: find out."""

    separator: str | None = None  # " " stands for any run of spaces and tabs
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    time_format: str | None = None  # as for datetime.strptime
    sheet: str | None = None
    long: Sequence[str | int] | None = None  # the columns of tags and of values, in long format
    keep_going: bool = False  # whether a row that cannot be read is a gap, and not an error
    resample: float | None = None  # the seconds between the samples of a new grid
    time_unit: str | None = None  # of a time column of numbers, such as "ms" or "d"


@dataclass
class Table:
    """Rows of cells, whose header and data are where `layout` says."""

    layout: Layout
    hints: Hints
    lines: Callable[[], Iterator[Line]]
    length: int | None  # roughly how many rows there are; None for a stream, which is read once
    lookahead: int = 1000  # rows that may be read before the first is handed on

    def __post_init__(self) -> None:
        self.headers, self.width = self.layout.headers, self.layout.width
        self.sample, self.tally = self.layout.filled, Tally()
        # The columns that hold numbers, and those that hold dates, times of day or durations.
        self.numeric = {n for n in range(self.width) if _mostly(is_reading, self.sample(n))}
        self.dated = {n for n in range(self.width) if _mostly(is_time, self.sample(n))}
        self.lengths = [self.length] * self.width  # of the columns, which in arrays may differ
        self.names = [  # a column that has none of its own is known by its number
            label if label and self.headers[0].count(label) == 1 else str(number)
            for number, label in enumerate(self.headers[0] if self.headers else [""] * self.width)
        ]

    def blocks(self, parser: RowParser) -> Iterator[Block]:
        """Yield the parser's columns as numbers, with dates as seconds."""
        lines = self.lines()
        while batch := list(islice(lines, self.lookahead)):
            yield parser.parse_block(batch)

    def stamp_columns(self, time: int) -> list[int]:
        """The columns that make up a date and time; none if `time` holds numbers."""
        first = "".join(self.sample(time)[:1])
        if not (time in self.dated or self.hints.time_format or (first and not is_number(first))):
            return []
        # Times of day alone would hide the days that are absent.
        beside = [n for n in (time - 1, time + 1) if n in self.dated]
        days = [n for n in beside if ":" not in "".join(self.sample(n))]
        return [*days[: ":" in first[:3] and not self.hints.time_format], time]

    def unit(self, column: int, name: str) -> str:
        """From the brackets of the label that goes by `name`, the row below it, or a setting."""
        if not self.headers:
            return ""
        labels = [row[column] for row in self.layout.labels]
        named = [n for n, label in enumerate(labels) if bare_name(label) == bare_name(name)]
        at = max(named, default=self.layout.labels.index(self.headers[0]))
        settings = self.layout.settings.items()
        stated = [row for key, row in settings if _UNIT_SETTING.fullmatch(folded(key))]
        found = [split_unit(labels[at])[1], *labels[at + 1 : at + 2]]
        found += [row[column] for row in stated if 0 < column < len(row)]
        unit = next((each for each in found if not is_gap(each)), "")
        name, bracketed = split_unit(unit)
        return "" if is_gap(unit := unit if name else bracketed) else unit

    def stated_sample_time(self) -> tuple[float, str] | None:
        """From an instrument's settings, and which one says so."""
        settings = self.layout.settings.items()
        found = ((stated_period(key, " ".join(row[1:3])), key) for key, row in settings)
        return next(((seconds, f"the setting {key!r}") for seconds, key in found if seconds), None)

    def find(self, wanted: str | int) -> list[tuple[str, int]]:
        """The name and number of a column, or of each of a matrix. What is no name is a number."""
        if isinstance(wanted, str) and (found := find_name(self.headers, wanted)):
            return found
        if str(wanted).isdecimal() and int(wanted) < self.width:
            return [(self.names[int(wanted)], int(wanted))]
        if not self.headers:
            known = f"there is no header, and the columns are numbered 0 to {self.width - 1}"
        else:
            known = f"the columns are {listed(self.headers[0])}"
        raise UnknownColumnError(f"no column {wanted!r}; {known}")


def _mostly(test: Callable[[str], bool], cells: Sequence[str]) -> bool:
    return 2 * sum(map(test, cells)) > len(cells) - sum(map(is_status, cells))

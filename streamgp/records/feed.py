"""The rows of a text table, each handed on the moment that its line is complete."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from math import isfinite, isnan, nan
from typing import NamedTuple

import numpy as np

from streamgp.records.chosen import ChosenColumns
from streamgp.records.layout import is_comment, read_head, split
from streamgp.records.rows import RowParser
from streamgp.records.tables import Hints
from streamgp.records.text import LineTable
from streamgp.records.timeline import JITTER, Timeline
from streamgp.signals.arrays import LARGEST_VALUE

_FIRST_ROWS = 5  # that may be needed to find the layout, and that show the sample time
_BATCH = 256  # evenly spaced times go to the timeline together, which is faster


class Arrival(NamedTuple):
    """One row of data."""

    values: list[float]  # inputs, then outputs; NaN is a gap
    time: str  # as it was written
    missing: int  # samples that the time column shows to be missing before this one


class Feed:
    """A reader that never looks ahead, so that a program can wait for the answer to each row.

    The columns and `hints` are as for `RecordReader`, and `name` is the source's, for messages.
    `on_error` is called with the error of each bad row. If it returns, the row is a gap.
    """

    def __init__(
        self,
        lines: Iterable[str],
        inputs: Sequence[str],
        outputs: Sequence[str],
        *,
        name: str,
        time: str | bool,
        hints: Hints,
        on_error: Callable[[ValueError], None],
    ) -> None:
        self.name, self._lines, self._on_error = name, iter(lines), on_error
        self._head: list[str] = []
        # A title with a number in it looks like data, until the columns cannot be found in it.
        for attempts_left in reversed(range(_FIRST_ROWS)):
            self._head += (more := read_head(self._lines, 1))
            try:
                self._table = LineTable(self._head, hints)
                self._chosen = ChosenColumns(self._table, inputs, outputs, time)
                self._new_parser().parse_line(self._head[-1], len(self._head))
                break
            except ValueError as error:
                if not more or not attempts_left:
                    raise ValueError(f"{name}: {error}") from None
        self.input_names, self.output_names = self._chosen.input_names, self._chosen.output_names
        self.has_time = self._chosen.time is not None
        self._timeline: Timeline | None = None
        self._times: list[float] = []
        self._last_time = nan

    @property
    def sample_time(self) -> float | None:
        """In seconds, once the first rows have shown it."""
        return self._timeline.seconds if self._timeline else None

    def arrivals(self, rows: slice) -> Iterator[Arrival]:
        """Yield the chosen rows of data."""
        start, stop = rows.start or 0, rows.stop or sys.maxsize
        column, separator = self._chosen.time, self._table.layout.separator
        row = -1
        for row, (values, line) in zip(range(stop), self._parsed(), strict=False):
            if row < start:
                continue
            if column is None:
                yield Arrival(values, "", 0)
            elif not all(map(isnan, values)):  # the next time says whether an empty row was a gap
                time = values.pop()
                text = "" if isnan(time) else split(line, separator)[column]
                yield Arrival(values, text, self._missing_before(time, row))
        if row < start:
            raise ValueError(f"no rows are chosen: they start at {start}, of {row + 1} read")

    @property
    def _columns(self) -> list[int]:
        numbers, time = self._chosen.numbers, self._chosen.time
        return numbers if time is None else [*numbers, time]

    def _new_parser(self) -> RowParser:
        return self._table.parser(self._columns, self._chosen.time)

    def _parsed(self) -> Iterator[tuple[list[float], str]]:
        parser, layout = self._new_parser(), self._table.layout
        for number, line in enumerate(chain(self._head, self._lines), 1):
            if number <= layout.start:
                continue
            try:
                if line.count('"') % 2 and not is_comment(line):  # later rows must not wait for it
                    raise ValueError(f"line {number} opens a quote that it does not close")
                values = parser.parse_line(line, number)
                if values and not sum(map(abs, values)) <= LARGEST_VALUE:
                    values = [value if isfinite(value) else nan for value in values]
                    if any(abs(value) > LARGEST_VALUE for value in values):
                        raise ValueError(f"line {number} has a value beyond ±{LARGEST_VALUE:g}")
            except ValueError as error:
                self._on_error(error)
                values = [nan] * len(self._columns)
                if layout.width == 1:  # the parser would keep pointing to a blank line
                    parser = self._new_parser()
            if values:
                yield values, line

    def _missing_before(self, time: float, row: int) -> int:
        """The first few rows are taken as evenly spaced."""
        step, self._last_time = time - self._last_time, time
        self._times.append(time)
        if self._timeline is None:
            if len(self._times) < _FIRST_ROWS:
                return 0
        elif abs(step / self._timeline.sample_time - 1) < JITTER and len(self._times) < _BATCH:
            return 0
        times, self._times = np.array(self._times)[:, None], []
        try:
            if self._timeline is not None:
                return _added_rows(self._timeline, times)
            self._timeline = self._chosen.timeline(times, 0, row + 1 - len(times))
            if self._timeline is not None:
                _added_rows(self._timeline, times)
        except ValueError as error:
            self._on_error(error)
            self._timeline = None
        return 0


def _added_rows(timeline: Timeline, times: np.ndarray) -> int:
    return sum(map(len, timeline.fill(times))) - len(times)

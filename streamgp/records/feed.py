"""The rows of a text table, each handed on the moment that its line is complete."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from math import isnan, nan
from typing import NamedTuple

from streamgp.records.chosen import ChosenColumns
from streamgp.records.layout import read_head
from streamgp.records.rows import RowParser
from streamgp.records.tables import Hints
from streamgp.records.text import line_table
from streamgp.signals.arrays import LARGEST_VALUE, as_signals
from streamgp.signals.grid import FIRST_STAMPS
from streamgp.signals.timeline import Timeline

_REMEMBERED = 10_001  # samples, of which it is known whether they had outputs


class Arrival(NamedTuple):
    """One row of data."""

    values: list[float]  # inputs, then outputs; NaN is a gap
    time: str  # as it was written
    missing: int  # samples that the time column shows to be missing before it; -1 for a repeat
    age: int | None = None  # if it only adds outputs to the sample so far before the latest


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
        for attempts_left in reversed(range(FIRST_STAMPS)):
            self._head += (more := read_head(self._lines, 1))
            try:
                self._table = line_table(self._head, hints._replace(keep_going=False))
                self._chosen = ChosenColumns(self._table, inputs, outputs, time, False)
                parser = RowParser(self._table, self._chosen.numbers, self._chosen.time)
                parser.parse_block([(len(self._head), self._head[-1])])
                break
            except ValueError as error:
                if not more or not attempts_left:
                    raise ValueError(f"{name}: {error}") from None
        self.input_names, self.output_names = self._chosen.input_names, self._chosen.output_names
        self.units, self.has_time = self._chosen.units, self._chosen.time is not None
        self.timeline = Timeline(self._chosen.time, None, "see --no-time")
        self._measured: deque[list[float]] = deque(maxlen=_REMEMBERED)  # the newest first

    def arrivals(self, rows: slice) -> Iterator[Arrival]:
        """Yield the chosen rows of data."""
        start, stop = rows.start or 0, rows.stop or sys.maxsize
        column, row, last = self._chosen.time, -1, None
        for row, (values, cells) in zip(range(stop), self._parsed(), strict=False):
            if row >= start and column is None:
                yield Arrival(values, "", 0)
            # The next time says whether an empty row was a gap.
            elif row >= start and column and not all(map(isnan, values)):
                text = "" if isnan(values[-1]) else cells[column.number]
                if values != last and (age := self._age(values)) is not None:
                    yield Arrival(values[:-1], text, -1, age)
                    continue
                try:
                    missing = -1 if values == last else self.timeline.absent_before(values[-1], row)
                except ValueError as error:
                    self._on_error(error)
                    missing = 0
                last = None if isnan(values[-1]) else values
                if missing >= 0:
                    outputs = values[len(self.input_names) : -1]
                    self._measured.extendleft([[nan] * len(outputs)] * missing + [outputs])
                yield Arrival(values[:-1], text, missing)
        if row < start:
            raise ValueError(f"no rows are chosen: they start at {start}, of {row + 1} read")

    def _age(self, values: list[float]) -> int | None:
        """Of a back-dated row: one with no inputs, or with only outputs that its sample lacked.

        Any other row from the past shows a clock that went back.
        """
        if (age := self.timeline.age_of(values[-1])) is None:
            return None
        count = len(self.input_names)
        if count and all(map(isnan, values[:count])):
            return age
        given = [k for k, value in enumerate(values[count:-1]) if not isnan(value)]
        lacked = age < len(self._measured) and all(isnan(self._measured[age][k]) for k in given)
        return age if given and lacked and self.timeline.has_clock else None

    def _parsed(self) -> Iterator[tuple[list[float], list[str]]]:
        parser = RowParser(self._table, self._chosen.numbers, self._chosen.time)
        lines = enumerate(chain(self._head, self._lines), 1)
        for number, line in islice(lines, self._table.layout.start, None):
            try:
                if (cells := parser.cells(line, number)) is None:
                    continue
                values = parser.values(cells, number)
                if any(abs(value) > LARGEST_VALUE for value in values):  # infinities become gaps
                    values = as_signals(values, f"line {number}").values.ravel().tolist()
            except ValueError as error:
                self._on_error(error)
                values, cells = [nan] * len(parser.columns), []
            yield values, cells

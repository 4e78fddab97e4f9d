"""The rows below a table's header as numbers, one at a time."""

import re
from collections.abc import Sequence
from math import nan

from streamgp.records.cells import decimal_mark, is_gap, is_number, is_reading, to_number
from streamgp.records.clock import Clock
from streamgp.records.layout import SPACES, Layout, Row, is_comment, split
from streamgp.records.tables import Hints, Table

SUMMARY_WORDS = ("total", "grand total", "subtotal", "sum", "mean", "average", "min", "max", "std")
_SUMMARY = re.compile(rf"({'|'.join(SUMMARY_WORDS)})s?:?", re.IGNORECASE)


class CellTable(Table):
    """A table of text or a sheet, whose header and data are where `layout` says."""

    def __init__(self, layout: Layout, hints: Hints) -> None:
        self.layout, self.hints = layout, hints
        self.headers, self.width = layout.headers, layout.width

    def numeric_columns(self) -> list[int]:
        def holds_numbers(column: int) -> bool:
            filled = [cell for cell in self.layout.cells(column) if not is_gap(cell)]
            return 2 * sum(map(is_reading, filled)) > len(filled)

        return list(filter(holds_numbers, range(self.width)))

    def parser(self, columns: Sequence[int], time: int | None) -> "RowParser":
        return RowParser(self.layout, columns, time, self.hints)


class RowParser:
    """Picks `columns` from each row, in the order of the file. `time` may hold dates."""

    def __init__(
        self, layout: Layout, columns: Sequence[int], time: int | None, hints: Hints
    ) -> None:
        self._layout, self._columns, self._time = layout, columns, time
        self._blank_line: int | None = None
        self._started = layout.start == 0  # blank lines below a title or header are only spacing
        # Between spaces, a short row does not show which of its cells is missing.
        self.fewest_cells = layout.width if layout.separator == SPACES else max(columns) + 1
        times = [] if time is None else [cell for cell in layout.cells(time) if not is_gap(cell)]
        has_dates = times and (hints.time_format or not is_number(times[0]))
        self.clock = Clock(times, hints.time_format) if has_dates else None
        cells = (cell for column in columns for cell in layout.cells(column))
        self.decimal = hints.decimal or decimal_mark(cells, layout.separator)
        # Where the first column holds labels, "max" is one of them and not a summary.
        self._may_have_summary = not any(map(_SUMMARY.fullmatch, layout.cells(0)[:2]))

    def parse_line(self, line: str, number: int) -> list[float] | None:
        """The chosen cells of line `number`, or None if it is not a row of data."""
        if is_comment(line):
            return None
        cells = split(line, self._layout.separator)
        if not cells:
            if self._layout.width == 1 and self._started:
                self._blank_line = self._blank_line or number
            return None
        values = self.parse_cells(cells, number)
        if values is not None:
            self.note_data()
        return values

    def note_data(self) -> None:
        """A row of data has passed, so a blank line before it was inside the table."""
        if self._blank_line:
            raise ValueError(
                f"line {self._blank_line} is blank, which in a table of one column may or may not "
                "be a missing sample; write NaN there, or delete the line"
            )
        self._started = True

    def parse_cells(self, cells: Row, number: int) -> list[float] | None:
        """The chosen cells of one row, or None for a row of totals."""
        if not any(cells):
            return [nan] * len(self._columns)
        if self._may_have_summary and _SUMMARY.fullmatch(cells[0]):
            return None
        width, labels = self._layout.width, self._layout.headers
        if len(cells) < self.fewest_cells or any(cells[width:]):
            raise ValueError(
                f"line {number} has {len(cells)} cell{'s' * (len(cells) > 1)}, but the table has "
                f"{width}: {(self._layout.separator or ' ').join(cells)[:60]!r}"
            )
        values = []
        for column in self._columns:
            try:
                values.append(self._value(cells, column))
            except ValueError as error:
                name = labels[0][column] if labels and labels[0][column] else column
                again = "the header comes again; give each record its own file"
                cause = again if cells[column] == name else error
                raise ValueError(f"line {number}, column {name!r}: {cause}") from None
        return values

    def _value(self, cells: Row, column: int) -> float:
        if self.clock and column == self._time:
            return self.clock.seconds(cells[column])
        if self.decimal is None:
            self.decimal = decimal_mark((cells[n] for n in self._columns), self._layout.separator)
        return to_number(cells[column], self.decimal or ".")

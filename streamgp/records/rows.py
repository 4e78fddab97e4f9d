"""The rows below a table's header as numbers: one at a time, or many by their columns."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from streamgp.records import cells as text
from streamgp.records.layout import SPACES, Row, is_comment, opens_a_quote, split
from streamgp.signals.clocks import TimeColumn
from streamgp.signals.dates import Clock, as_text
from streamgp.signals.grid import Block

if TYPE_CHECKING:
    from streamgp.records.tables import Table

SUMMARY = r"((grand |sub)?total|sum|mean|average|min|max|std)s?:?"
_SUMMARY = re.compile(SUMMARY, re.IGNORECASE)
_HEADER_AGAIN = "the header comes again; give each record its own file"
Line = tuple[int, str | Row]  # its number in the file, and its text or its cells


class BadRowError(ValueError):
    """A row cannot be read, but the rows after it may be fine."""


class RowParser:
    """Picks the `signals` from each row, and then the `time`, which may hold dates.

    Its blocks have one more column, with the number of each row of data.
    """

    def __init__(self, table: "Table", signals: Sequence[int], time: TimeColumn | None) -> None:
        self.layout = layout = table.layout
        self.time = time.number if time else None
        self.columns = [*signals, time.number] if time else signals
        self._table, hints = table, table.hints
        self.rows = 0  # of data so far
        self._blank_line: int | None = None
        self.stamp = table.stamp_columns(time.number) if time else []
        # Between spaces, a short row does not show which of its cells is missing.
        needed = max([*self.columns, *self.stamp]) + 1
        self.fewest_cells = layout.width if layout.separator == SPACES else needed
        usual = [min(len(row), layout.width) for row in layout.sample[-1:]]
        self.width = max([*usual, self.fewest_cells])
        times = [
            " ".join(row[n] for n in self.stamp)
            for row in layout.sample
            if self.stamp and max(self.stamp) < len(row) and not text.is_gap(row[self.stamp[-1]])
        ]
        self.clock = Clock(times, hints.time_format) if self.stamp else None
        sample = [cell for column in self.columns for cell in layout.filled(column)]
        self.decimal = hints.decimal or text.decimal_mark(sample, layout.separator)
        if not hints.decimal:
            layout.refuse_joined_integers()
        firsts = layout.filled(0)
        self._has_modes = 2 * sum(map(text.is_value, firsts)) <= len(firsts)
        self._modes = {cell.lower(): -1 for cell in firsts[:2]}  # the row of each that came once

    def typed_block(self, columns: Mapping[int, np.ndarray]) -> Block:
        """From rows that are already in columns, of numbers but for those of the `stamp`."""
        clock, values = copy.copy(self.clock), dict(columns)
        if clock:
            *days, times = (columns[n] for n in self.stamp)
            if days:
                pairs = zip(map(as_text, days[0]), map(as_text, times), strict=True)
                times = np.array([time and f"{day} {time}" for day, time in pairs], object)
            values[self.stamp[-1]] = clock.many(times)
        self.clock = clock  # only now, as after a failure the rows may be read again
        chosen = [values[n] for n in self.columns]
        self._note_data(count := len(chosen[0]))
        chosen.append(np.arange(self.rows - count, self.rows))
        return np.array(chosen, float).T

    def parse_block(self, lines: Iterable[Line]) -> Block:
        """What lies below the chosen rows is not judged."""
        rows, stop = [], self._table.tally.rows.stop
        for number, line in lines:
            if self.rows < stop and (cells := self.cells(line, number)) is not None:
                rows.append([*self.values(cells, number), self.rows - 1])
        return np.array(rows, dtype=float).reshape(-1, len(self.columns) + 1)

    def cells(self, line: str | Row, number: int) -> Row | None:
        """None if the line is not a row of data, and no cells if it is a gap."""
        if isinstance(line, str) and is_comment(line):
            return None
        if isinstance(line, str) and opens_a_quote(line):
            return self._bad_row(number, " opens a quote that is never closed")
        try:
            cells = split(line, self.layout.separator) if isinstance(line, str) else line
        except ValueError as error:
            return self._bad_row(number, f": {error}")
        # Blank lines just below a title or header are only spacing.
        if not cells and self.layout.width == 1 and (self.rows or not self.layout.start):
            self._blank_line = self._blank_line or number
        if not cells or self._is_summary(cells, number):
            return None
        if any(cells) and (len(cells) < self.fewest_cells or any(cells[self.layout.width :])):
            return self._bad_row(
                number,
                f" has {len(cells)} cell{'s' * (len(cells) > 1)}, but the table has "
                f"{self.layout.width}: {(self.layout.separator or ' ').join(cells)[:60]!r}",
            )
        return cells if any(cells) else []

    def values(self, cells: Row, number: int, name: str = "") -> list[float]:
        """Of a row of data. `name` is that of the signal, where the column's own says nothing."""
        values = []
        for column in self.columns if cells else ():
            cell, clock = cells[column], column == self.time and self.clock
            if self.decimal is None and not (clock or cell.isdecimal()):
                chosen = [cells[n] for n in self.columns]
                self.decimal = text.decimal_mark(chosen, self.layout.separator, f"line {number}: ")
            try:
                if clock and not text.is_gap(cell):
                    values.append(clock.seconds(" ".join([cells[n] for n in self.stamp])))
                else:
                    values.append(text.to_number(cell, self.decimal or "."))
            except ValueError as error:
                label, advice = self._table.names[column], "; see --time-format and --no-time"
                cause = f"{error}{advice * (column == self.time)}"
                # Stray digits mean a torn line, whose other cells cannot be trusted either.
                is_word = self._table.hints.keep_going and not re.search(r"\d", cell)
                if cell == label or column == self.time or not (is_word or text.is_status(cell)):
                    cause = _HEADER_AGAIN if cell == label else cause
                    values = self._bad_row(number, f", column {label!r}: {cause}")
                    break
                self._note(f"words in {name or label!r} are gaps", repr(cell[:40]))
                values.append(nan)
        self._note_data(1)
        return values or [nan] * len(self.columns)

    def _bad_row(self, number: int, cause: str) -> list[Any]:
        """An error, or nothing in place of the row's cells or values."""
        if not self._table.hints.keep_going:
            raise BadRowError(f"line {number}{cause}") from None
        self._note("rows that cannot be read are gaps", f"line {number}")
        return []

    def _note_data(self, count: int) -> None:
        """Rows of data have passed, so a blank line before them was inside the table."""
        blank, self._blank_line = self._blank_line, None
        if blank:
            raise ValueError(
                f"line {blank} is blank, which in a table of one column may or may not "
                "be a missing sample; write NaN there, or delete the line"
            )
        self.rows += count

    def finish(self) -> None:
        """Under a column of modes, a last row that starts with "max" may be a sample or not."""
        doubtful = [(row, word) for word, row in self._modes.items() if row >= 0]
        for count, (row, word) in reversed(list(enumerate(sorted(doubtful, reverse=True), 1))):
            if row == self.rows - count:
                raise ValueError(
                    f"the last rows start with {word!r}, as a summary or a sample may; give "
                    f"--rows :{row} to leave them out, or --rows :{self.rows} to keep them"
                )

    def _is_summary(self, cells: Row, number: int) -> bool:
        """Only what cannot be a sample is one: "max" among labels is a mode, if it has a time."""
        if not _SUMMARY.fullmatch(word := cells[0].lower()):
            return False
        if self._has_modes and self.time is not None and self.layout.filled(self.time):
            if any(map(text.is_value, cells[self.time : self.time + 1])):
                return False
        elif self._has_modes and (word in self._modes or not re.search("total|sum", word)):
            self._modes[word] = -1 if word in self._modes else self.rows
            return False
        self._note("rows of totals are left out", f"line {number}")
        return True

    def _note(self, what: str, example: str) -> None:
        if self.rows in self._table.tally.rows:
            self._table.tally.add(what, example)

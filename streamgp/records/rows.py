"""The rows below a table's header as numbers: one at a time, or many by their columns."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import nan
from typing import TYPE_CHECKING

import numpy as np

from streamgp.records import cells as text
from streamgp.records.layout import SPACES, Row, is_comment, opens_a_quote, split
from streamgp.signals.dates import Clock, as_text
from streamgp.signals.grid import Block

if TYPE_CHECKING:
    from streamgp.records.tables import Table

SUMMARY = r"((grand |sub)?total|sum|mean|average|min|max|std)s?:?"
_SUMMARY = re.compile(SUMMARY, re.IGNORECASE)
Line = tuple[int, str | Row]  # its number in the file, and its text or its cells


class BadRowError(ValueError):
    """A row cannot be read, but the rows after it may be fine."""


class RowParser:
    """Picks `columns` from each row, in the order of the file. `time` may hold dates.

    Its blocks have one more column, with the number of each row of data.
    """

    def __init__(self, table: "Table", columns: Sequence[int], time: int | None) -> None:
        self.layout = layout = table.layout
        self.columns, self.time = columns, time
        self._table, self._names, hints = table, table.names, table.hints
        self.rows = 0  # of data so far
        self._blank_line: int | None = None
        self.stamp = [] if time is None else table.stamp_columns(time)
        # Between spaces, a short row does not show which of its cells is missing.
        needed = max([*columns, *self.stamp]) + 1
        self._fewest_cells = layout.width if layout.separator == SPACES else needed
        usual = [min(len(row), layout.width) for row in layout.sample[-1:]]
        self.width = max([*usual, self._fewest_cells])
        times = [
            " ".join(row[n] for n in self.stamp)
            for row in layout.sample
            if self.stamp and max(self.stamp) < len(row) and not text.is_gap(row[self.stamp[-1]])
        ]
        self.clock = Clock(times, hints.time_format) if self.stamp else None
        sample = [cell for column in columns for cell in layout.filled(column)]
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

    def parse_block(self, lines: Iterable[Line]) -> Iterator[Block]:
        """The rows above a bad one are yielded first, since the caller may want no more."""
        rows, error = [], None
        try:
            for number, line in lines:
                if values := self.parse(line, number):
                    rows.append([*values, self.rows - 1])
        except ValueError as found:
            error = found
        yield np.array(rows, dtype=float).reshape(-1, len(self.columns) + 1)
        if error:
            raise error

    def parse(self, line: str | Row, number: int, name: str = "") -> list[float] | None:
        """The chosen cells of a line, or None if it is not a row of data.

        `name` is that of the signal, where the column's own says nothing.
        """
        try:
            cells = self._cells(line, number)
            if cells is None or self._is_summary(cells, number):
                return None
            values = self._values(cells, number, name)
        except BadRowError as error:
            self._pass_over(error, number)
            values = [nan] * len(self.columns)
        self._note_data(1)
        return values

    def whole_row(self, line: str | Row, number: int, last: int) -> Row:
        """The cells of a row that reaches the column `last`. Other lines have none."""
        try:
            cells = self._cells(line, number) or []
            if any(cells):
                self._check_width(cells, number, last + 1)
        except BadRowError as error:
            self._pass_over(error, number)
            return []
        return cells if any(cells) else []

    def _pass_over(self, error: BadRowError, number: int) -> None:
        if not self._table.hints.keep_going:
            raise error
        self._note("rows that cannot be read are gaps", f"line {number}")

    def _cells(self, line: str | Row, number: int) -> Row | None:
        """None for a comment or a blank line."""
        if not isinstance(line, str):
            return line
        if is_comment(line):
            return None
        if '"' in line and opens_a_quote(line):
            raise BadRowError(f"line {number} opens a quote that is never closed")
        try:
            cells = split(line, self.layout.separator)
        except ValueError as error:
            raise BadRowError(f"line {number}: {error}") from None
        # Blank lines just below a title or header are only spacing.
        if not cells and self.layout.width == 1 and (self.rows or not self.layout.start):
            self._blank_line = self._blank_line or number
        return cells or None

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
        if not cells or not _SUMMARY.fullmatch(word := cells[0].lower()):
            return False
        if self._has_modes and self.time is not None and self.layout.filled(self.time):
            if any(map(text.is_value, cells[self.time : self.time + 1])):
                return False
        elif self._has_modes and (word in self._modes or not re.search("total|sum", word)):
            self._modes[word] = -1 if word in self._modes else self.rows
            return False
        self._note("rows of totals are left out", f"line {number}")
        return True

    def _check_width(self, cells: Row, number: int, fewest: int) -> None:
        if len(cells) < fewest or any(cells[self.layout.width :]):
            raise BadRowError(
                f"line {number} has {len(cells)} cell{'s' * (len(cells) > 1)}, but the table has "
                f"{self.layout.width}: {(self.layout.separator or ' ').join(cells)[:60]!r}"
            )

    def _values(self, cells: Row, number: int, name: str) -> list[float]:
        if not any(cells):
            return [nan] * len(self.columns)
        self._check_width(cells, number, self._fewest_cells)
        values = []
        for column in self.columns:
            try:
                values.append(self._value(cells, column))
            except ValueError as error:
                cell, label = cells[column], self._names[column]
                if cell == label:
                    again = "the header comes again; give each record its own file"
                    raise BadRowError(f"line {number}, column {label!r}: {again}") from None
                # Stray digits mean a torn line, whose other cells cannot be trusted either.
                is_word = self._table.hints.keep_going and not re.search(r"\d", cell)
                if column == self.time or not (is_word or text.is_status(cell)):
                    kind = ValueError if isinstance(error, text.MarkError) else BadRowError
                    advice = "; see --time-format and --no-time" * (column == self.time)
                    raise kind(f"line {number}, column {label!r}: {error}{advice}") from None
                self._note(f"words in {name or label!r} are gaps", repr(cell[:40]))
                values.append(nan)
        return values

    def _value(self, cells: Row, column: int) -> float:
        if self.clock and column == self.time:
            stamp = " ".join([cells[n] for n in self.stamp])
            return nan if text.is_gap(cells[column]) else self.clock.seconds(stamp)
        if self.decimal is None and not cells[column].isdecimal():
            self.decimal = text.decimal_mark(
                [cells[n] for n in self.columns], self.layout.separator
            )
        return text.to_number(cells[column], self.decimal or ".")

    def _note(self, what: str, example: str) -> None:
        if self.rows in self._table.tally.rows:
            self._table.tally.add(what, example)

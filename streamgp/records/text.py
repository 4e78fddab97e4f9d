"""Text tables: CSV, TSV and columns between spaces, from a file or from lines as they arrive."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import nan
from pathlib import Path

import numpy as np

from streamgp.records.cells import Clock, decimal_mark, is_gap, is_number, to_number
from streamgp.records.layout import (
    SPACES,
    Layout,
    Row,
    detect_layout,
    is_comment,
    read_head,
    split,
    whole_rows,
)
from streamgp.records.tables import Block, Hints, Table

_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|avg|min|max|std|count):?", re.I)


class RowParser:
    """Turns the rows below the header into numbers, one at a time and in order."""

    def __init__(
        self, layout: Layout, columns: Sequence[int], time: int | None, hints: Hints
    ) -> None:
        self._layout, self._columns, self._time = layout, columns, time
        self._blank_line: int | None = None
        self._started = False
        self.clock = None
        times = [cell for cell in self._sample(time) if not is_gap(cell)]
        if times and (hints.time_format or not is_number(times[0])):
            self.clock = Clock(times, hints.time_format)
        cells = (cell for column in columns for cell in self._sample(column))
        self.decimal = hints.decimal or decimal_mark(cells, layout.separator)
        # Where the first column holds labels, "max" is one of them and not a summary.
        self._may_have_summary = not any(map(_SUMMARY.fullmatch, self._sample(0)[:2]))

    def _sample(self, column: int | None) -> list[str]:
        if column is None:
            return []
        return [row[column] for row in self._layout.sample if column < len(row)]

    def parse_line(self, line: str, number: int) -> list[float] | None:
        """The chosen cells of line `number`, or None if it is not a row of data."""
        if is_comment(line):
            return None
        try:
            cells = split(line, self._layout.separator)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        if not cells:
            if self._layout.width == 1 and self._started:
                self._blank_line = self._blank_line or number
            return None
        values = self.parse_cells(cells, f"line {number}")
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

    def parse_cells(self, cells: Row, place: str) -> list[float] | None:
        """The chosen cells of one row, or None for a row of totals or a repeated header."""
        if not any(cells):
            return [nan] * len(self._columns)
        if self._may_have_summary and _SUMMARY.fullmatch(cells[0]):
            return None
        width = self._layout.width
        needed = width if self._layout.separator == SPACES else max(self._columns) + 1
        if len(cells) < needed or any(cells[width:]):
            raise ValueError(
                f"{place} has {len(cells)} cell{'s' * (len(cells) > 1)}, but the table has "
                f"{width}: {' '.join(cells)[:60]!r}"
            )
        values = []
        for column in self._columns:
            try:
                values.append(self._value(cells, column))
            except ValueError as error:
                labels = self._layout.headers
                name = labels[0][column] if labels and labels[0][column] else column
                again = "the header comes again; give each record its own file"
                cause = again if cells[column] == name else error
                raise ValueError(f"{place}, column {name!r}: {cause}") from None
        return values

    def _value(self, cells: Row, column: int) -> float:
        if self.clock and column == self._time:
            return self.clock.seconds(cells[column])
        if self.decimal is None:
            self.decimal = decimal_mark((cells[n] for n in self._columns), self._layout.separator)
        return to_number(cells[column], self.decimal or ".")


class LineTable(Table):
    """A table whose lines arrive one by one. Each row is handed on as soon as it is complete."""

    lookahead = 5

    def __init__(self, lines: Iterable[str], hints: Hints | None = None) -> None:
        self._hints = hints or Hints()
        self._lines = iter(lines)
        self._head = read_head(self._lines, self.lookahead)
        self._layout = detect_layout(self._head, self._hints.separator)
        self.headers, self.width = self._layout.headers, self._layout.width

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        parser = RowParser(self._layout, columns, time, self._hints)
        number = 1
        for index, line in enumerate(chain(self._head, whole_rows(self._lines))):
            if index >= self._layout.start and (row := parser.parse_line(line, number)):
                yield np.array([row])
            number += max(line.count("\n"), 1)


class TextTable(Table):
    """A text file, read in blocks."""

    def __init__(self, path: Path, hints: Hints) -> None:
        self._path, self._hints = path, hints
        with open(path, encoding=hints.encoding, errors="replace") as file:
            self._layout = detect_layout(read_head(file), hints.separator)
        self.headers, self.width = self._layout.headers, self._layout.width

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        parser = RowParser(self._layout, columns, time, self._hints)
        with open(self._path, encoding=self._hints.encoding, errors="replace") as file:
            rows = []
            for index, line in enumerate(whole_rows(file)):
                if index >= self._layout.start and (row := parser.parse_line(line, index + 1)):
                    rows.append(row)
                if len(rows) == 65536:
                    yield np.array(rows)
                    rows = []
            if rows:
                yield np.array(rows)

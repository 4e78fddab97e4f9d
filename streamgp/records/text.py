"""Text tables: CSV, TSV and columns between spaces, from a file or from lines as they arrive."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np

from streamgp.records.layout import COMMENT_MARKS, detect_layout, read_head, whole_rows
from streamgp.records.rows import SUMMARY_WORDS, CellTable, RowParser
from streamgp.records.tables import CHUNK_ROWS, Block, Hints

_CHUNK_CHARACTERS = 1 << 18
# A line that starts like a blank line, a comment or a row of totals needs a closer look.
_INITIALS = "".join(word[0] + word[0].upper() for word in ("\n", *COMMENT_MARKS, *SUMMARY_WORDS))
_SUSPECT = np.isin(np.arange(256), list(_INITIALS.encode())).astype(np.uint8)


class LineTable(CellTable):
    """A table whose lines arrive one by one. Each row is handed on as soon as it is complete."""

    lookahead = 5

    def __init__(self, lines: Iterable[str], hints: Hints) -> None:
        self._lines = iter(lines)
        self._head = read_head(self._lines, self.lookahead)
        super().__init__(detect_layout(self._head, hints.separator), hints)

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        parser = self.parser(columns, time)
        for index, line in enumerate(chain(self._head, whole_rows(self._lines))):
            if index >= self.layout.start and (row := parser.parse_line(line, index + 1)):
                yield np.array([row])


class TextTable(CellTable):
    """A text file, or a stream that can be read only once, in blocks."""

    def __init__(self, source: Path | TextIO, hints: Hints) -> None:
        self._source, self.hints = source, hints
        with self._open() as file:
            self._head = read_head(file)
        super().__init__(detect_layout(self._head, hints.separator), hints)

    def estimate_rows(self, column: int) -> int | None:
        if not isinstance(self._source, Path):
            return None
        body = self._head[self.layout.start :]
        rest = self._source.stat().st_size - sum(map(len, self._head))
        return round(len(body) * (1 + rest / sum(map(len, body))))

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        from streamgp.records.scanner import NO_MARK, scan  # Numba is slow to import

        parser = self.parser(columns, time)
        slots = np.full(self.width, -1)
        slots[list(columns)] = range(len(columns))
        iso_column = time if time is not None and parser.clock else -1
        suspect = _SUSPECT | (parser.clock is not None and not parser.clock.is_iso)
        odd_rows = np.empty((CHUNK_ROWS, 3), dtype=np.int64)
        line, text = self.layout.start + 1, _as_bytes("".join(self._head[self.layout.start :]))
        with self._open() as file:
            if isinstance(self._source, Path):
                file.read(sum(map(len, self._head)))
            while text := text + _whole_lines(file, _CHUNK_CHARACTERS - len(text)):
                decimal = ord(parser.decimal) if parser.decimal else NO_MARK
                if parser.decimal == self.layout.separator:
                    decimal = NO_MARK
                marks = ord(self.layout.separator), decimal, iso_column, parser.fewest_cells
                values = np.empty((min(CHUNK_ROWS, len(text) // len(columns) + 1), len(columns)))
                array = np.frombuffer(text, dtype=np.uint8)
                n_rows, n_odd, n_bytes = scan(array, slots, marks, suspect, values, odd_rows)
                if not n_rows:
                    raise ValueError(f"line {line} opens a quote that is never closed")
                yield from _completed(values[:n_rows], odd_rows[:n_odd], text, line, parser)
                line, text = line + n_rows, text[n_bytes:]

    def _open(self) -> AbstractContextManager[TextIO]:
        source = self._source
        return open_text(source, self.hints) if isinstance(source, Path) else nullcontext(source)


def open_text(file: Path | int, hints: Hints) -> TextIO:
    """A byte that is not valid in the encoding can spoil a label, but never passes for a digit."""
    return open(file, encoding=hints.encoding, errors="replace", closefd=isinstance(file, Path))


def _whole_lines(file: TextIO, size: int) -> bytes:
    return _as_bytes(file.read(max(size, 0)) + file.readline())


def _as_bytes(lines: str) -> bytes:
    return (lines if lines[-1:] in "\n" else lines + "\n").encode()


def _completed(
    values: Block, odd_rows: np.ndarray, text: bytes, first_line: int, parser: RowParser
) -> Iterator[Block]:
    """Yield `values` with the odd rows parsed. The rows above a bad one are yielded first, since
    the caller may want no more than those."""
    dropped: list[int] = []
    done = 0
    try:
        for row, start, end in odd_rows.tolist():
            if row > done:
                parser.note_data()
            done = row
            parsed = parser.parse_line(text[start:end].decode(), first_line + row)
            if parsed is None:
                dropped.append(row)
            else:
                values[row] = parsed
            done += 1
        if done < len(values):
            parser.note_data()
    except ValueError:
        yield np.delete(values[:done], dropped, axis=0)
        raise
    yield np.delete(values, dropped, axis=0) if dropped else values

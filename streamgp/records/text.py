"""Text tables: CSV, TSV and columns between spaces, from a file or from lines as they arrive."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from streamgp.records.cells import is_number, to_number
from streamgp.records.layout import COMMENT_MARKS, SPACES, detect_layout, opens_a_quote, read_head
from streamgp.records.rows import SUMMARY, Line, RowParser
from streamgp.records.tables import Hints, Table
from streamgp.signals.grid import FIRST_STAMPS, Block

_CHUNK_CHARACTERS = 1 << 18
_NO_DATA = re.compile(rf"""\n[ \t"]*({"|".join(COMMENT_MARKS)}|{SUMMARY}\b)""", re.IGNORECASE)


def line_table(lines: Iterable[str], hints: Hints) -> Table:
    """For lines that arrive one by one. Each row is handed on as soon as it is complete."""
    head = read_head(rows := _rows(lines, hints), FIRST_STAMPS)
    layout = detect_layout(head, hints.separator)
    body = islice(enumerate(chain(head, rows), 1), layout.start, None)
    return Table(layout, hints, lambda: body, None, lookahead=1)


class TextTable(Table):
    """A text file, or a stream that can be read only once, in blocks."""

    def __init__(self, source: Path | TextIO, hints: Hints) -> None:
        self._source, self.hints = source, hints
        with self._open() as file:
            self._head = read_head(_rows(file, hints))
        layout = detect_layout(self._head, hints.separator)
        body, size = self._head[layout.start :], isinstance(source, Path) and source.stat().st_size
        length = round(size * len(body) / sum(map(len, body))) or None
        super().__init__(layout, hints, self._lines, length)

    def blocks(self, parser: RowParser) -> Iterator[Block]:
        for number, lines in self._batches():
            block = _at_once(lines, parser)
            yield parser.parse_block(enumerate(lines, number)) if block is None else block

    def _lines(self) -> Iterator[Line]:
        return chain.from_iterable(enumerate(lines, number) for number, lines in self._batches())

    def _batches(self) -> Iterator[tuple[int, list[str]]]:
        """The rows of data, with the number of each batch's first line."""
        number, lines = self.layout.start + 1, self._head[self.layout.start :]
        with self._open() as file:
            if isinstance(self._source, Path):
                file.read(sum(map(len, self._head)))
            while lines:
                yield number, lines
                number, lines = number + len(lines), file.readlines(_CHUNK_CHARACTERS)
                if '"' in "".join(lines):
                    lines = list(_rows(lines, self.hints, file))

    def _open(self) -> AbstractContextManager[TextIO]:
        source = self._source
        return open_text(source, self.hints) if isinstance(source, Path) else nullcontext(source)


def open_text(file: Path | int, hints: Hints) -> TextIO:
    """A byte that is not valid in the encoding can spoil a label, but never passes for a digit."""
    return open(file, encoding=hints.encoding, errors="replace", closefd=isinstance(file, Path))


def _rows(lines: Iterable[str], hints: Hints, later: Iterable[str] = ()) -> Iterator[str]:
    """Join the lines of a row that has a line break inside a quoted cell, which may end `later`."""
    for line in (lines := iter(lines)):
        # Where lines may be torn, a lone quote must not swallow those that follow.
        while '"' in line and not hints.keep_going and opens_a_quote(line):
            more = next(chain(lines, later), None)
            if more is None or len(line) > csv.field_size_limit():
                raise ValueError(f"a quote is never closed: {line[:40]!r}; see --keep-going")
            line += more
        yield line


def _at_once(lines: list[str], parser: RowParser) -> Block | None:
    """NumPy's reading of plain rows. None if any needs a closer look, which is far slower."""
    layout, numbers = parser.layout, [n for n in parser.columns if n not in parser.stamp]
    if not lines[0].strip() or lines[-1].count('"') % 2 or " -> " in lines[0]:
        return None
    starts_with_value = 0 in numbers + parser.stamp or all(map(is_number, layout.filled(0) or "x"))
    if not starts_with_value and _NO_DATA.search("\n" + "".join(lines)):
        return None
    kinds = [
        "f8" if n in numbers else "O" if n in parser.stamp else "U1" for n in range(parser.width)
    ]
    if kinds[0] == "U1" and starts_with_value:
        kinds[0] = "f8"  # so that "Total" or a comment fails here
    attempts: list[dict[Any, Any]] = [] if parser.decimal == "," else [{}]
    if parser.decimal:
        convert = partial(to_number, decimal=parser.decimal)
        attempts.append({n: convert for n, kind in enumerate(kinds) if kind == "f8"})
    separator = None if layout.separator == SPACES else layout.separator
    options: dict[str, Any] = {"comments": None, "delimiter": separator, "quotechar": '"'}
    for converters in attempts:
        with suppress(ValueError):
            table = np.loadtxt(
                lines, [("", kind) for kind in kinds], converters=converters, **options
            ).ravel()
            if len(table) != len(lines):
                break
            block = parser.typed_block({n: table[f"f{n}"] for n in range(parser.width)})
            if parser.decimal is None and any(np.modf(table[f"f{n}"])[0].any() for n in numbers):
                parser.decimal = "."
            return block
    return None

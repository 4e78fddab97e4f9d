"""Read the inputs and outputs of a record from a file, whole or chunk by chunk."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamgp.records import binary
from streamgp.records.chosen import ChosenColumns
from streamgp.records.tables import CHUNK_ROWS, Block, Hints, Table, UnknownColumnError
from streamgp.records.text import LineTable, TextTable, open_text

__all__ = ["Hints", "Record", "RecordReader"]

Source = str | os.PathLike[str] | Iterable[str]
_BY_SUFFIX: dict[str, Callable[[Path, Hints], Table]] = {
    ".mat": binary.open_matlab,
    **dict.fromkeys([".npz", ".npy"], binary.open_numpy),
    **dict.fromkeys([".parquet", ".pq"], binary.ParquetTable),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], binary.SheetTable),
}


class Record(NamedTuple):
    """Consecutive samples. NaN marks a gap."""

    u: Block | None  # (n, inputs), or None if there are no inputs
    y: Block  # (n, outputs)


class RecordReader:
    """The chosen columns and rows of one file.

    source: a path, "-" for standard input, or an iterable of lines.
    inputs, outputs: columns, by name or by number from 0.
    rows: which rows of data, counted from 0 as they stand in the file.
    time: the time column. True looks for one by its name, and False takes the rows as they come.
    hints: what cannot be told from the file itself.
    other_columns: whether every other column of numbers is an input too, time included.

    An unknown column is refused here, and a bad cell when it is reached, both by ValueError.
    """

    def __init__(
        self,
        source: Source,
        inputs: Sequence[str | int],
        outputs: Sequence[str | int],
        *,
        rows: slice = slice(None),
        time: str | int | bool = True,
        hints: Hints | None = None,
        other_columns: bool = False,
    ) -> None:
        is_path = isinstance(source, str | os.PathLike) and source != "-"
        self.name = str(source) if is_path else "standard input"
        self.sample_time: float | None = None  # from the time column, once a chunk has been read
        self._start, self._stop = rows.start or 0, rows.stop
        if self._start < 0 or (self._stop or 0) < 0 or rows.step not in (None, 1):
            raise ValueError("rows must count forwards from 0, in steps of 1")
        with self._naming_the_file():
            self._table = _open_table(source, hints or Hints())
            self._chosen = chosen = ChosenColumns(self._table, inputs, outputs, time)
        if other_columns:
            chosen.take_other_columns()
        self.input_names, self.output_names = chosen.input_names, chosen.output_names
        self.time_name, self.width = chosen.time_name, self._table.width

    @property
    def expected_rows(self) -> int | None:
        """Roughly how many rows `chunks` will give, for a progress bar."""
        ends = [self._table.estimate_rows(self._chosen.numbers[0]), self._stop]
        known = [end for end in ends if end is not None]
        return max(min(known) - self._start, 0) if known else None

    def chunks(self) -> Iterator[Record]:
        """Yield the record piece by piece. Text and Parquet are never held whole."""
        n_inputs, n_signals = len(self.input_names), len(self._chosen.numbers)
        columns, time = list(self._chosen.numbers), self._chosen.time
        if time is not None and time not in columns:
            columns.append(time)
        with self._naming_the_file():
            blocks = self._chosen_rows(_without_empty_end(self._table.blocks(columns, time)))
            if time is not None:
                blocks = self._on_time_grid(blocks, columns.index(time))
            for block in blocks:
                u = block[:, :n_inputs] if n_inputs else None
                yield Record(u, block[:, n_inputs:n_signals])

    def read(self) -> Record:
        """The whole record."""
        chunks = list(self.chunks())
        inputs = [chunk.u for chunk in chunks if chunk.u is not None]
        u = np.concatenate(inputs) if inputs else None
        return Record(u, np.concatenate([chunk.y for chunk in chunks]))

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            kind = UnknownColumnError if isinstance(error, UnknownColumnError) else ValueError
            raise kind(f"{self.name}: {error}") from error.__cause__

    def _chosen_rows(self, blocks: Iterable[Block]) -> Iterator[Block]:
        seen = 0
        for block in blocks:
            stop = None if self._stop is None else self._stop - seen
            chosen = block[max(self._start - seen, 0) : stop]
            seen += len(block)
            if len(chosen):
                yield chosen
            if self._stop is not None and seen >= self._stop:
                break
        if not seen:
            raise ValueError("the chosen columns hold no numbers")
        if min(seen, seen if self._stop is None else self._stop) <= self._start:
            raise ValueError(f"no rows are chosen: they start at {self._start}, of {seen} read")

    def _on_time_grid(self, blocks: Iterator[Block], time: int) -> Iterator[Block]:
        head: list[Block] = []
        for block in blocks:
            head.append(block)
            if sum(map(len, head)) >= self._table.lookahead:
                break
        first_rows = np.concatenate(head)[: self._table.lookahead]
        timeline = self._chosen.timeline(first_rows, time, self._start)
        if timeline is None:
            yield from chain(head, blocks)
            return
        self.sample_time = timeline.seconds
        for block in chain(head, blocks):
            yield from timeline.fill(block)


def _open_table(source: Source, hints: Hints) -> Table:
    if not isinstance(source, str | os.PathLike):
        return LineTable(source, hints)
    path = Path(source)
    if source != "-" and path.is_file():
        return _BY_SUFFIX.get(path.suffix.lower(), TextTable)(path, hints)
    stream = open_text(sys.stdin.fileno() if source == "-" else path, hints)
    return TextTable(stream, hints)


def _without_empty_end(blocks: Iterable[Block]) -> Iterator[Block]:
    """Turn infinities into gaps, and hold rows of gaps back until data follow them."""
    held = 0
    for block in blocks:
        end = len(block)
        finite = np.isfinite(block)
        if not finite.all():
            block[~finite] = np.nan
            end = int(np.flatnonzero(finite.any(axis=1)).max(initial=-1)) + 1
        if end:
            for start in range(0, held, CHUNK_ROWS):
                yield np.full((min(CHUNK_ROWS, held - start), block.shape[1]), np.nan)
            held = 0
            yield block[:end]
        held += len(block) - end

"""Read the inputs and outputs of a record from a file, whole or chunk by chunk."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamgp.records import binary
from streamgp.records.long import choose
from streamgp.records.rows import BadRowError, RowParser
from streamgp.records.tables import Hints, Table, UnknownColumnError
from streamgp.records.text import TextTable, line_table, open_text
from streamgp.signals.grid import Block
from streamgp.signals.timeline import Timeline

Source = str | os.PathLike[str] | Iterable[str]
_ADVICE = "--resample SECONDS makes an even grid, and --no-time takes the rows as evenly spaced"
_BY_SUFFIX: dict[str, Callable[[Path, Hints], Table]] = {
    ".mat": binary.open_matlab,
    **dict.fromkeys([".npz", ".npy"], binary.open_numpy),
    **dict.fromkeys([".parquet", ".pq"], binary.ParquetTable),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], binary.open_workbook),
}


class Record(NamedTuple):
    """Consecutive samples. NaN marks a gap."""

    u: Block | None  # (n, inputs), or None if there are no inputs
    y: Block  # (n, outputs)


class RecordReader:
    """The chosen columns and rows of one file.

    source: a path, "-" for standard input, or an iterable of lines.
    inputs, outputs: columns, by name or by number from 0; in long format, tags.
    rows: which rows of data, counted from 0 as they stand in the file.
    time: the time column. True looks for one, and False takes the rows as they come.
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
        if min(rows.start or 0, rows.stop or 0) < 0 or rows.step not in (None, 1):
            raise ValueError("rows must count forwards from 0, in steps of 1")
        with self._naming_the_file():
            table = _open_table(source, hints or Hints())
            self._table, chosen = choose(table, inputs, outputs, time, other_columns)
        self._chosen, self._rows = chosen, range(sys.maxsize)[rows]
        self._table.tally.rows = self._rows
        self.input_names, self.output_names = chosen.input_names, chosen.output_names
        self.units, self.width = chosen.units, self._table.width
        self.time_name = chosen.time.name if chosen.time else ""
        stated = None if time is False else self._table.stated_sample_time()
        self.timeline = Timeline(chosen.time, stated, _ADVICE)

    @property
    def sample_time(self) -> float | None:
        """In seconds, once a chunk has been read."""
        return self.timeline.sample_time

    @property
    def notes(self) -> list[str]:
        """What was done with odd rows and cells, among those read so far."""
        return self._table.tally.notes() + self.timeline.notes()

    @property
    def expected_rows(self) -> int | None:
        """Roughly how many rows `chunks` will give, for a progress bar."""
        length, rows = self._table.lengths[self._chosen.numbers[0]], self._rows
        count = len(range(length or 0)[rows.start : rows.stop])
        return count if length and not self._table.hints.resample else None

    def chunks(self) -> Iterator[Record]:
        """Yield the record piece by piece. Text and Parquet are never held whole."""
        chosen, table, inputs = self._chosen, self._table, len(self.input_names)
        with self._naming_the_file():
            blocks = self._chosen_rows(RowParser(table, chosen.numbers, chosen.time))
            if (seconds := table.hints.resample) is not None:
                blocks = iter([self.timeline.resampled(blocks, seconds, inputs)])
            else:
                blocks = self.timeline.even(blocks, self._rows.start, table.lookahead)
            for block in blocks:
                yield Record(block[:, :inputs] if inputs else None, block[:, inputs:])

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
            advice = " (--keep-going takes such rows as gaps)" * isinstance(error, BadRowError)
            raise kind(f"{self.name}: {error}{advice}") from error.__cause__

    def _chosen_rows(self, parser: RowParser) -> Iterator[Block]:
        """Without the empty ones: the times or the numbers of the others show the gaps."""
        rows, is_empty = self._rows, True
        for block in self._table.blocks(parser):
            first = parser.rows - len(block)
            block = block[max(rows.start - first, 0) : rows.stop - first]
            if np.count_nonzero(finite := np.isfinite(block)) < block.size:
                block = np.where(finite, block, np.nan)[finite[:, :-1].any(axis=1)]
            if len(block):
                is_empty = False
                yield block
            if parser.rows >= rows.stop:
                break
        else:
            parser.finish()
        if rows.start >= min(parser.rows, rows.stop):
            raise ValueError(
                f"no rows are chosen: they start at {rows.start}, of {parser.rows} read"
            )
        if is_empty:
            raise ValueError("the chosen columns hold no numbers")


def _open_table(source: Source, hints: Hints) -> Table:
    if not isinstance(source, str | os.PathLike):
        return line_table(source, hints)
    path = Path(source)
    if source != "-" and (path.is_file() or path.is_dir()):
        suffix = ".parquet" if path.is_dir() else path.suffix.lower()
        return _BY_SUFFIX.get(suffix, TextTable)(path, hints)
    return TextTable(open_text(sys.stdin.fileno() if source == "-" else path, hints), hints)

"""Tables whose columns have types, and so need no parsing."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from streamgp.records.cells import Native
from streamgp.records.layout import SAMPLE_ROWS, Layout, Row
from streamgp.records.rows import Line, RowParser
from streamgp.records.tables import Hints, Table
from streamgp.signals.dates import as_text
from streamgp.signals.grid import CHUNK_ROWS, Block


class ArrayTable(Table):
    """Columns held in memory, under rows of `labels`. With a `length`, they are only the first."""

    def __init__(
        self, labels: list[Row], columns: list[np.ndarray], hints: Hints, length: int | None = None
    ) -> None:
        self._columns, self.kinds = columns, [column.dtype.kind for column in columns]
        sample = list(_rows([column[:SAMPLE_ROWS] for column in columns]))
        layout = Layout("", len(columns), labels[:1], 0, sample, labels, {})
        super().__init__(layout, hints, self._lines, length)
        self.lengths = [length or len(column) for column in columns]
        self.numeric |= {n for n, kind in enumerate(self.kinds) if kind in "biuf"}
        self.numeric -= {n for n, name in enumerate(self.names) if name.startswith("__index_level")}

    def batches(self, columns: Sequence[int], time: int | None) -> Iterator[dict[int, np.ndarray]]:
        lengths = {self.names[n]: len(self._columns[n]) for n in columns}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns differ in length: {lengths}")
        for start in range(0, max(lengths.values()), CHUNK_ROWS):
            yield {n: self._columns[n][start : start + CHUNK_ROWS] for n in columns}

    def blocks(self, parser: RowParser) -> Iterator[Block]:
        for n in {n for n in parser.columns if self.kinds[n] not in "biuf"} - set(parser.stamp):
            if n in self.numeric or not self.sample(n):
                return super().blocks(parser)  # numbers that are stored as text
            kind = self._columns[n].dtype
            raise ValueError(f"column {self.names[n]!r} must hold real numbers, not {kind}")
        needed = list({*parser.columns, *parser.stamp})
        return map(parser.typed_block, self.batches(needed, parser.time))

    def _lines(self) -> Iterator[Line]:
        batches = self.batches(range(self.width), None)
        return enumerate((row for batch in batches for row in _rows(batch.values())), 1)


def as_cells(row: Iterable[Any]) -> Row:
    return [Native(cell) if isinstance(cell, float) else as_text(cell) for cell in row]


def _rows(columns: Iterable[np.ndarray]) -> Iterator[Row]:
    """Times stay NumPy's, as Python's have no nanoseconds."""
    cells = (each if each.dtype.kind in "Mm" else each.tolist() for each in columns)
    return map(as_cells, zip_longest(*cells))

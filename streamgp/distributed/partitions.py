"""The pieces of data that one task reads: a range of rows of arrays, or a file."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.records.columns import Columns
from streamgp.records.files import RecordReader
from streamgp.tuning.stretches import STRETCH

_PARTITION_VALUES = 1 << 19  # 4 MB: a second's work at most, and light enough to send with a task


class Rows(NamedTuple):
    """Consecutive samples of one record. Dask turns its own arrays in here into NumPy's."""

    u: Any
    y: Any
    start: int  # the number of the first sample that is this partition's own
    overlap: int  # samples before it, which only set the model's state
    record: int = 0

    def chunks(self, columns: Columns) -> Iterator[Floats]:
        yield columns.record(self.u, self.y)[0]


class File(NamedTuple):
    """A whole record, which the task reads for itself."""

    path: str
    reading: dict[str, Any]  # the arguments of a RecordReader
    sample_time: float | None  # what the file's time column has to show
    record: int
    start: int = 0
    overlap: int = 0

    def chunks(self, columns: Columns) -> Iterator[Floats]:
        reader = RecordReader(self.path, **self.reading)
        for u, y in reader.chunks():
            found, expected = reader.sample_time, self.sample_time
            if found and expected and not math.isclose(found, expected, rel_tol=0.05):
                raise ValueError(f"{self.path} has a sample time of {found:g}, not {expected:g}")
            yield columns.record(u, y)[0]


Partition = Rows | File


def split_rows(u: Any, y: Any, signals: int, longest_lag: int, workers: int) -> list[Rows]:
    """Cut a record on the grid of stretches, with at least four partitions for each worker.

    The overlap covers the model's memory and one more block, whose outliers are blanked just as
    the partition before blanks them.
    """
    overlap = STRETCH * (1 + longest_lag // (STRETCH // 2))
    rows = min(_PARTITION_VALUES // signals, len(y) // (4 * workers))
    step = max(rows // STRETCH * STRETCH, 8 * overlap)
    partitions = []
    for start in range(0, len(y), step):
        span = slice(max(start - overlap, 0), start + step)
        partitions.append(Rows(None if u is None else u[span], y[span], start, start - span.start))
    return partitions


def stretches_of(partition: Partition, columns: Columns) -> Iterator[tuple[int, Floats]]:
    """The partition in stretches (n, S), overlap included, each with its first sample's number."""
    start = partition.start - partition.overlap
    for index, values in enumerate(_recut(partition.chunks(columns), len(columns.names))):
        yield start + index * STRETCH, values


def _recut(chunks: Iterable[Floats], signals: int) -> Iterator[Floats]:
    left = np.zeros((0, signals))
    for chunk in chunks:
        left = np.concatenate([left, chunk])
        while len(left) >= STRETCH:
            yield left[:STRETCH].copy()
            left = left[STRETCH:]
    if len(left):
        yield left.copy()

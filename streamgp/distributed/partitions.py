"""The pieces of data that one task reads: a range of rows of arrays, or a file."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.online.segments import SEGMENT
from streamgp.records.files import Hints, RecordReader
from streamgp.signals.angles import Angles
from streamgp.signals.arrays import as_signals
from streamgp.signals.columns import Columns
from streamgp.signals.frames import take_apart
from streamgp.signals.grid import same_rate
from streamgp.threads import MOST_THREADS

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Names = str | int | Sequence[str | int] | None
_PARTITION_VALUES = 1 << 19  # 4 MB: light enough to send with a task
_HEAD = 100  # rows that show which columns hold times, even if the first cells are empty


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

    reader: Callable[[], RecordReader]
    sample_time: float | None  # what the file's time column has to show
    record: int
    start: int = 0
    overlap: int = 0

    def chunks(self, columns: Columns) -> Iterator[Floats]:
        reader = self.reader()
        for u, y in reader.chunks():
            found, expected = reader.sample_time, self.sample_time
            if not same_rate(found, expected):
                raise ValueError(f"{reader.name} has a sample time of {found:g}, not {expected:g}")
            yield columns.record(u, y)[0]


Partition = Rows | File


def check_unwrapped(angles: Angles, outputs: Sequence[str]) -> None:
    """A partition cannot know how many turns came before it."""
    for text in angles.notices(outputs, "unwrap it with numpy.unwrap, or learn it in one piece"):
        raise ValueError(text)


def first_rows(u: Any, y: Any) -> tuple[Any, Any]:
    """The first few samples of u and of y, once their lengths are checked."""
    for signals, role in ((y, "y"), (y if u is None else u, "u")):
        if not hasattr(signals, "__len__") or isinstance(signals, dict):
            raise ValueError(f"{role} must be an array or a frame, not {type(signals).__name__}")
    if u is not None and len(u) != len(y):
        raise ValueError(f"u has {len(u)} samples, but y has {len(y)}: their lengths must be equal")
    return _head(u), _head(y)


def even_rows(
    u: Any, y: Any, columns: Columns, sample_time: float | None
) -> tuple[Any, Any, float | None]:
    """u and y as rows that can be cut anywhere, and the sample time.

    Absent rows can only be told from the whole record, so frames with times are held whole.
    """
    # A slice of an Arrow table loses an index that is a range.
    shown = (each if hasattr(each, "column_names") else _head(each) for each in (u, y))
    if any(take_apart(each, "a frame").stamps is not None for each in shown):
        placed = columns.placed(u, y, sample_time)[0]
        outputs, inputs = np.hsplit(placed.record, [len(columns.outputs)])
        return None if u is None else inputs, outputs, sample_time or placed.sample_time
    return _without_labels(u, columns.inputs), _without_labels(y, columns.outputs), sample_time


def _head(signals: Any) -> Any:
    if hasattr(signals, "to_dask_array"):
        return signals.head(min(len(signals), _HEAD), npartitions=-1)
    return _sliced(signals, slice(_HEAD))


def _without_labels(signals: Any, names: tuple[str, ...]) -> Any:
    """A Dask frame cannot be cut by row, so it becomes an array in the order of the `names`."""
    if not hasattr(signals, "to_dask_array"):
        return signals
    if signals.ndim == 2:
        head = as_signals(_head(signals), "a frame")
        places = head._replace(values=np.arange(head.values.shape[1], dtype=float)[None])
        order = places.ordered(names, "a frame", strict=False)[0].astype(int)
        signals = signals.iloc[:, order.tolist()]
    return signals.astype(float).to_dask_array(lengths=True)


def split_rows(u: Any, y: Any, signals: int, longest_lag: int, workers: int) -> list[Rows]:
    """Cut a record on the grid of segments, with at least four partitions for each worker.

    The overlap covers the model's memory and one more block, whose outliers are blanked just as
    the partition before blanks them. The number of threads does not move the cuts.
    """
    overlap = SEGMENT * (1 + longest_lag // (SEGMENT // 2))
    rows = min(_PARTITION_VALUES // signals, len(y) // (4 * max(workers, MOST_THREADS)))
    step = max(rows // SEGMENT * SEGMENT, 8 * overlap)
    partitions = []
    for start in range(0, max(len(y), 1), step):
        span = slice(max(start - overlap, 0), start + step)
        partitions.append(Rows(_sliced(u, span), _sliced(y, span), start, start - span.start))
    return partitions


def split_files(
    paths: Paths,
    inputs: Names,
    outputs: Names,
    time: str | int | bool,
    hints: Hints | None,
    sample_time: float | None,
) -> tuple[list[File], RecordReader]:
    """A partition for each file, and the reader of the first, which knows its sample time."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed:
        raise ValueError("no files were given")
    for path in listed:
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise ValueError(f"{path} is not a file")
    u, y = ([names] if isinstance(names, str | int) else names or () for names in (inputs, outputs))
    readers = [
        partial(RecordReader, os.path.abspath(path), u, y, time=time, hints=hints)
        for path in listed
    ]
    first = readers[0]()
    next(first.chunks())
    expected = sample_time or first.sample_time
    return [File(reader, expected, number) for number, reader in enumerate(readers)], first


def segments_of(partition: Partition, columns: Columns) -> Iterator[tuple[int, Floats]]:
    """The partition in segments (n, S), overlap included, each with its first sample's number."""
    start = partition.start - partition.overlap
    for index, values in enumerate(_recut(partition.chunks(columns), len(columns.names))):
        yield start + index * SEGMENT, values


def _sliced(signals: Any, rows: slice) -> Any:
    return None if signals is None else getattr(signals, "iloc", signals)[rows]


def _recut(chunks: Iterable[Floats], signals: int) -> Iterator[Floats]:
    left = np.zeros((0, signals))
    for chunk in chunks:
        left = np.concatenate([left, chunk])
        while len(left) >= SEGMENT:
            yield left[:SEGMENT].copy()
            left = left[SEGMENT:]
    if len(left):
        yield left.copy()

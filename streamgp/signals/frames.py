"""Data frames and series of pandas, Polars, Arrow and Dask: their labels, columns and times."""

import datetime
from typing import Any, NamedTuple

import numpy as np

from streamgp.signals.dates import Clock, is_time
from streamgp.signals.grid import Block
from streamgp.signals.units import clock_unit, names_a_clock, seconds_in, split_time_unit

_SAMPLE = 1000  # rows that show whether the day or the month comes first
_SECOND = np.timedelta64(1, "s")


class Stamps(NamedTuple):
    """The times of rows. Counted from 1970, a float would not hold microseconds."""

    origin: float  # in seconds
    seconds: Block  # since the origin; NaN where a row has no time
    dated: bool = False  # whether the origin counts from 1970, in UTC

    def since(self, origin: float) -> Block:
        return self.seconds + (self.origin - origin)


class Frame(NamedTuple):
    """A frame or series, taken apart."""

    labels: list[Any]  # of the signals; none for a series without a name
    values: Any  # the signals alone, as something that NumPy converts
    stamps: Stamps | None


def take_apart(data: Any, role: str) -> Frame:
    """Set aside an index or column of times. Arrays and lists pass through."""
    if isinstance(data, np.ndarray | list | tuple):
        return Frame([], data, None)
    if hasattr(data, "dask"):
        return take_apart(data.compute(), role)
    stamps = _index_stamps(getattr(data, "index", None))
    if not hasattr(type(data), "columns"):
        name = getattr(data, "name", None)
        return Frame([] if name is None or name == "" else [name], data, stamps)
    labels = list(data.column_names if hasattr(type(data), "column_names") else data.columns)
    if len(set(map(str, labels))) < len(labels):
        raise ValueError(f"{role} has two columns with the same name: {labels}")
    columns = {label: as_array(data[label]) for label in labels}
    clocks = [label for label in labels if columns[label].dtype.kind in "Mm"]
    if len(clocks) > 1:
        raise ValueError(f"{role} has several columns of times, {clocks}; keep one")
    if clocks:
        stamps = stamps_of(columns.pop(clocks[0]))
    arrays = list(columns.values())
    values = np.column_stack(arrays) if arrays else np.zeros((len(data), 0))
    return Frame(list(columns), values, stamps)


def as_array(column: Any) -> np.ndarray:
    """One column. Times of any kind get one of NumPy's two types for them, in UTC."""
    kind: Any = getattr(column, "dtype", None)
    array = np.asarray(column, f"M8[{kind.unit}]" if getattr(kind, "tz", None) else None)
    if array.dtype.kind != "O":
        return array
    first = next((cell for cell in array.flat if cell is not None), None)
    if isinstance(first, str) and is_time(first):
        return _from_text(array)
    if hasattr(first, "start_time"):  # pandas' periods
        return as_array([cell.start_time for cell in array])
    if not isinstance(first, datetime.date | datetime.timedelta | datetime.time):
        return array
    import pandas as pd

    if isinstance(first, datetime.date):
        return as_array(pd.to_datetime(array, utc=True))
    return pd.to_timedelta([None if cell is None else str(cell) for cell in array]).to_numpy()


def _from_text(cells: np.ndarray) -> np.ndarray:
    """Times as `read_csv` leaves them, read like those of a file."""
    clock = Clock([cell for cell in cells[:_SAMPLE] if isinstance(cell, str)] or [""])
    seconds = np.array([clock.seconds(c) if isinstance(c, str) else np.nan for c in cells])
    elapsed = np.round(1e6 * seconds).astype("m8[us]")
    return np.datetime64(round(1e6 * clock.start), "us") + elapsed if clock.start else elapsed


def stamps_of(times: np.ndarray) -> Stamps:
    """From dates, durations or numbers of seconds."""
    if times.dtype.kind not in "Mm":
        return Stamps(0.0, np.where(np.isfinite(times), times, np.nan))
    dated = times.dtype.kind == "M"
    elapsed = times - np.datetime64(0, "s") if dated else times
    origin = np.append(elapsed[~np.isnat(elapsed)][:1].astype("m8[s]"), 0 * _SECOND)[0]
    return Stamps(float(origin / _SECOND), (elapsed - origin) / _SECOND, dated)


def _index_stamps(index: Any) -> Stamps | None:
    """pandas' index is time if it holds times, or numbers under a name such as "time (ms)"."""
    if not hasattr(index, "nlevels"):
        return None
    for level in map(index.get_level_values, range(index.nlevels)):
        times = as_array(level)
        if times.dtype.kind in "Mm":
            return stamps_of(times)
        is_clock = times.dtype.kind in "iuf" and len(times) and names_a_clock(str(level.name))
        unit = is_clock and seconds_in(clock_unit(split_time_unit(level.name)[1], times[0]))
        if unit:
            return stamps_of(times * unit)
    return None

"""Data frames and series of pandas, Polars, Arrow and Dask: their labels, columns and times."""

import warnings
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamgp.signals.clocks import TimeColumn
from streamgp.signals.dates import Clock, as_text, is_time
from streamgp.signals.grid import Block
from streamgp.signals.units import names_a_clock, split_time_unit

Typed = dict[Any, np.ndarray]  # columns by their labels
# As Python's objects these would be slow, and times of day would lose their nanoseconds.
_ARROW_CASTS = (("bool", "decimal", "null"), "float64"), (("time32", "time64"), "string")
_SAMPLE = 1000  # rows that show whether the day or the month comes first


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
    data = data.compute() if hasattr(type(data), "__dask_graph__") else data
    data = data.collect() if hasattr(type(data), "collect") else data
    if not hasattr(type(data), "columns"):
        name = getattr(data, "name", None)
        return Frame([] if name in (None, "") else [name], typed(data), _clock(_index(data)))
    is_arrow = hasattr(type(data), "column_names")
    labels = list(data.column_names if is_arrow else data.columns)
    if len(set(map(str, labels))) < len(labels):
        raise ValueError(f"{role} has two columns with the same name: {labels}")
    columns = {label: typed(data[label]) for label in labels}
    index = pop_stored_index(data, columns, 0, len(data)) if is_arrow else _index(data)
    clocks = [label for label, column in columns.items() if _holds_times(label, column)]
    if len(clocks) > 1:
        raise ValueError(f"{role} has several columns of times, {clocks}; keep one")
    stamps = stamps_of(columns.pop(clocks[0])) if clocks else _clock(index)
    values = np.column_stack(list(columns.values())) if columns else np.zeros((len(data), 0))
    return Frame(list(columns), values, stamps)


def typed(column: Any) -> Any:
    """A column or index as an array with NaN, NaT or None for what is missing. Dates are in UTC."""
    cells = getattr(column, "array", column)  # pandas' own, without the labels
    if hasattr(getattr(cells, "dtype", None), "pyarrow_dtype"):
        cells = cells.__arrow_array__()
    if type(cells).__module__.startswith("pyarrow"):
        kind = cells.type.value_type if hasattr(cells.type, "index_type") else cells.type
        plain = next((to for starts, to in _ARROW_CASTS if str(kind).startswith(starts)), kind)
        return (cells if plain is cells.type else cells.cast(kind).cast(plain)).to_numpy(False)
    if not hasattr(cells, "isna"):  # Polars' own conversion does all that
        return np.asarray(cells) if hasattr(cells, "to_numpy") else cells
    cells = cells.to_timestamp() if hasattr(cells, "to_timestamp") else cells
    if (kind := cells.dtype.kind) in "biufMm":
        return np.asarray(cells, f"{kind}8[{cells.unit}]" if kind in "Mm" else float)
    return np.where(cells.isna(), np.array(None), np.asarray(cells, object))


def pop_stored_index(table: Any, columns: Typed, first_row: int, length: int) -> Typed:
    """Apply what pandas noted in a schema to the columns of part of a table of this `length`."""
    notes, index = table.schema.pandas_metadata or {}, Typed()
    for name, kind in ((c["field_name"], str(c["numpy_type"])) for c in notes.get("columns", ())):
        if kind.startswith("period") and name in columns:  # Arrow takes them for counts
            import pandas as pd

            columns[name] = typed(pd.PeriodDtype(kind).__from_arrow__(table[name]))
    for level in notes.get("index_columns", ()):
        if isinstance(level, str):
            index |= {level: columns.pop(level)} if level in columns else {}
        elif level["name"] and len(range(level["start"], level["stop"], level["step"])) == length:
            rows = first_row + np.arange(len(table))
            index[level["name"]] = level["start"] + level["step"] * rows
    return index


def stamps_of(times: np.ndarray) -> Stamps:
    """From dates, times of day or durations, typed or as text, or from numbers of seconds."""
    if times.dtype.kind in "iuf":
        return Stamps(0.0, np.where(np.isfinite(times), times, np.nan))
    clock = Clock([] if times.dtype.kind in "Mm" else _first_texts(times, _SAMPLE))
    seconds = clock.many(times)
    return Stamps(float(clock.origin or 0), seconds, clock.dated)


def _index(data: Any) -> Typed:
    count = getattr(getattr(data, "index", None), "nlevels", 0)
    return {data.index.names[n] or n: typed(data.index.get_level_values(n)) for n in range(count)}


def _clock(index: Typed) -> Stamps | None:
    """An index is time if it holds times, or numbers under a name such as "time (ms)"."""
    for name, times in index.items():
        if _holds_times(name := str(name), times):
            return stamps_of(times)
        if times.dtype.kind in "iuf" and len(times) and names_a_clock(name):
            column = TimeColumn(0, name, split_time_unit(name)[1], False, "")
            if doubt := column.days_in_doubt(times)[0]:  # no error: a stream may count up to there
                warnings.warn(f"{doubt}; name the index 'time (d)' or 'time (s)'", stacklevel=6)
            if unit := column.unit_in_seconds(np.fmin.reduce(times))[0]:
                return stamps_of(times * unit)
    return None


def _holds_times(label: Any, column: np.ndarray) -> bool:
    """Text under the name of a clock counts too, so that it is refused if it cannot be read."""
    if column.dtype.kind not in "OU":
        return column.dtype.kind in "Mm"
    is_text = all(isinstance(cell, str | None) for cell in column[:10])
    return (is_text and names_a_clock(str(label))) or any(map(is_time, _first_texts(column, 10)))


def _first_texts(column: np.ndarray, count: int) -> list[str]:
    return list(islice(filter(None, map(as_text, column)), count))

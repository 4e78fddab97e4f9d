"""Tables in MATLAB, NumPy, Parquet and Excel files, each read by its own library."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from streamgp.optional import require
from streamgp.records.cells import Native, is_gap, is_number
from streamgp.records.clock import Clock
from streamgp.records.layout import SAMPLE_ROWS, sheet_layout
from streamgp.records.rows import CellTable
from streamgp.records.tables import CHUNK_ROWS, Block, Hints, Table

_SHEET_HEAD = 200  # rows from which the layout is told
_ARROW_NUMBERS = ("bool", "int", "uint", "halffloat", "float", "double", "decimal")


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    """Each library has errors of its own for a damaged file."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"this is not a readable {kind} file ({error})") from error


def _as_floats(values: np.ndarray, name: str, is_time: bool) -> np.ndarray:
    if is_time and values.dtype.kind in "Mm":
        origin = np.datetime64(0, "s") if values.dtype.kind == "M" else np.timedelta64(0, "s")
        return (values - origin) / np.timedelta64(1, "s")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"column {name!r} must hold real numbers, not {values.dtype}")
    return values.astype(float)


class ArrayTable(Table):
    """Named arrays. A vector is a column, and a matrix `m` gives the columns `m.0`, `m.1`, ...

    Time runs along the longer axis. Fields of a structure `s` are named `s.field`.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        columns = dict(_vectors(variables, ""))
        if not columns:
            raise ValueError(
                "it holds no vectors or matrices of numbers; objects such as MATLAB's table, "
                "timeseries and iddata must be saved as plain arrays"
            )
        self._vectors = list(columns.values())
        self.headers, self.width = [list(columns)], len(columns)

    def numeric_columns(self) -> list[int]:
        return [n for n, vector in enumerate(self._vectors) if vector.dtype.kind in "biuf"]

    def estimate_rows(self, column: int) -> int:
        return len(self._vectors[column])

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        names = self.names
        lengths = {names[n]: len(self._vectors[n]) for n in columns}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns differ in length: {lengths}")
        for start in range(0, self.estimate_rows(columns[0]), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            yield np.column_stack(
                [_as_floats(self._vectors[n][rows], names[n], n == time) for n in columns]
            )


def _vectors(variables: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for key, value in variables.items():
        name = prefix + key
        if isinstance(value, Mapping):
            yield from _vectors(value, name + ".")
        elif isinstance(value, np.ndarray) and value.dtype.names:
            yield from _vectors({field: value[field] for field in value.dtype.names}, prefix)
        elif isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind in "biufcMm":
            array = value.squeeze()
            if array.ndim == 1:
                yield name, array
            elif array.ndim == 2:
                signals = array.T if array.shape[0] >= array.shape[1] else array
                yield from ((f"{name}.{n}", signal) for n, signal in enumerate(signals))


def open_matlab(path: Path, hints: Hints) -> Table:
    from scipy.io import matlab

    with _reading("MATLAB"):
        if matlab.matfile_version(path)[0] == 2:
            h5py = require("h5py", "Reading a MATLAB v7.3 file")
            with h5py.File(path, "r") as file:
                variables = _hdf5_variables(file)
        else:
            variables = matlab.loadmat(path, simplify_cells=True)
    return ArrayTable({name: v for name, v in variables.items() if not name.startswith("__")})


def _hdf5_variables(group: Any) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for name, item in group.items():
        # Text, objects, empty and sparse arrays are stored as numbers too, but are no signals.
        disguised = {"MATLAB_object_decode", "MATLAB_empty", "MATLAB_sparse"} & set(item.attrs)
        if name.startswith("#") or disguised or item.attrs.get("MATLAB_class") in (b"char", "char"):
            continue
        if isinstance(item, Mapping):
            variables[name] = _hdf5_variables(item)
        elif item.dtype.kind in "biuf":
            variables[name] = np.transpose(item[()])
    return variables


def open_numpy(path: Path, hints: Hints) -> Table:
    with _reading("NumPy"), open(path, "rb") as file:
        content = np.load(file, allow_pickle=False)
        variables = dict(content) if isinstance(content, Mapping) else {"data": content}
    return ArrayTable(variables)


class ParquetTable(Table):
    """A Parquet file, read in batches."""

    def __init__(self, path: Path, hints: Hints) -> None:
        self._parquet = require("pyarrow.parquet", "Reading a Parquet file")
        self._path, self._time_format = path, hints.time_format
        with _reading("Parquet"), self._parquet.ParquetFile(path) as file:
            self._schema, self._n_rows = file.schema_arrow, file.metadata.num_rows
        self.headers, self.width = [self._schema.names], len(self._schema)

    def numeric_columns(self) -> list[int]:
        kinds = map(str, self._schema.types)
        return [n for n, kind in enumerate(kinds) if kind.startswith(_ARROW_NUMBERS)]

    def estimate_rows(self, column: int) -> int:
        return self._n_rows

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        names = {n: self.headers[0][n] for n in columns}
        clock = None
        for batch in self._batches(list(names.values())):
            arrays = {n: _from_arrow(batch[name]) for n, name in names.items()}
            if time is not None and arrays[time].dtype == object:  # times kept as text
                cells = [str(cell) for cell in arrays[time]]
                sample = [cell for cell in cells[:SAMPLE_ROWS] if not is_gap(cell)]
                clock = clock or Clock(sample or cells[:1], self._time_format)
                arrays[time] = np.array([clock.seconds(cell) for cell in cells])
            yield np.column_stack([_as_floats(arrays[n], names[n], n == time) for n in columns])

    def _batches(self, names: list[str]) -> Iterator[Any]:
        with _reading("Parquet"), self._parquet.ParquetFile(self._path) as file:
            yield from file.iter_batches(CHUNK_ROWS, columns=names)


def _from_arrow(column: Any) -> np.ndarray:
    if str(column.type).startswith(("bool", "decimal", "null")):
        column = column.cast("float64")
    return column.to_numpy(zero_copy_only=False)


class SheetTable(CellTable):
    """One sheet of a workbook: the first with a table of numbers, unless `hints` name another."""

    def __init__(self, path: Path, hints: Hints) -> None:
        calamine = require("python_calamine", "Reading a spreadsheet", "python-calamine")
        with _reading("spreadsheet"), calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            chosen = [n for n in names if (hints.sheet or n).casefold() == n.casefold()]
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
            sheet = next((each for each in sheets if len(chosen) == 1 or _is_table(each)), None)
        if sheet is None or not sheet.height:
            raise ValueError(f"no sheet {hints.sheet or 'with numbers'}; the sheets are {names}")
        self._rows, self._first_row = sheet.to_python(), sheet.start[0] + 1
        super().__init__(sheet_layout([_texts(row) for row in self._rows[:_SHEET_HEAD]]), hints)

    def estimate_rows(self, column: int) -> int:
        return len(self._rows) - self.layout.start

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        parser = self.parser(columns, time)
        rows = (
            parser.parse_cells(_texts(self._rows[n]), n + self._first_row)
            for n in range(self.layout.start, len(self._rows))
        )
        yield np.array([row for row in rows if row], dtype=float).reshape(-1, len(columns))


def _is_table(sheet: Any) -> bool:
    """A sheet of notes holds a few numbers at most."""
    rows = sheet.to_python(nrows=_SHEET_HEAD) if sheet.height else []
    n_numeric = sum(any(map(is_number, _texts(row))) for row in rows)
    return n_numeric >= 10 or 2 * n_numeric > len(rows) > 2


def _texts(row: Sequence[Any]) -> list[str]:
    cells = (cell.total_seconds() if isinstance(cell, timedelta) else cell for cell in row)
    return [Native(cell) if isinstance(cell, float) else str(cell).strip() for cell in cells]

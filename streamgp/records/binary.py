"""Tables in MATLAB, NumPy, Parquet and Excel files, each read by its own library."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from streamgp.optional import require
from streamgp.records.cells import Native, is_number
from streamgp.records.layout import SAMPLE_ROWS, Layout, sheet_layout
from streamgp.records.rows import CellTable, Line
from streamgp.records.tables import Hints, Table
from streamgp.signals.frames import as_array, stamps_of
from streamgp.signals.grid import CHUNK_ROWS, Block

_SHEET_HEAD = 200  # rows from which the layout is told
_ARROW_NUMBERS = ("bool", "int", "uint", "halffloat", "float", "double", "decimal")
_ARROW_TIMES = ("time", "date", "duration")


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    """Each library has errors of its own for a damaged file."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"this is not a readable {kind} file ({error})") from error


def _as_floats(
    batches: Iterable[list[tuple[int, np.ndarray]]], names: Sequence[str], time: int | None
) -> Iterator[Block]:
    """Typed columns, by their numbers, side by side. Times count from the first."""
    origin = None
    for batch in batches:
        columns = []
        for number, values in batch:
            if number == time and values.dtype.kind in "Mm":
                stamps = stamps_of(values)
                origin = stamps.origin if origin is None else origin
                values = stamps.since(origin)
            if values.dtype.kind not in "biuf":
                name = names[number]
                raise ValueError(f"column {name!r} must hold real numbers, not {values.dtype}")
            columns.append(values)
        yield np.stack(columns, axis=1, dtype=float)


class ArrayTable(Table):
    """Named arrays. A vector is a column, and a matrix `m` gives the columns `m.0`, `m.1`, ...

    Time runs along the longer axis. Fields of a structure `s` are named `s.field`.
    """

    def __init__(self, variables: Mapping[str, Any], hints: Hints) -> None:
        columns = dict(_vectors(variables, ""))
        if not columns:
            raise ValueError(
                "it holds no vectors or matrices of numbers; objects such as MATLAB's table, "
                "timeseries and iddata must be saved as plain arrays"
            )
        self._vectors = list(columns.values())
        super().__init__([list(columns)], len(columns), hints)

    def numeric_columns(self) -> list[int]:
        return [n for n, vector in enumerate(self._vectors) if vector.dtype.kind in "biuf"]

    def is_dated(self, column: int) -> bool:
        return self._vectors[column].dtype.kind in "Mm"

    def within(self, label: str) -> tuple[str, str]:
        structure, point, field = label.rpartition(".")
        return structure + point, field

    def estimate_rows(self, column: int) -> int:
        return len(self._vectors[column])

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        names = self.names
        lengths = {names[n]: len(self._vectors[n]) for n in columns}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns differ in length: {lengths}")
        starts = range(0, self.estimate_rows(columns[0]), CHUNK_ROWS)
        batches = ([(n, self._vectors[n][at : at + CHUNK_ROWS]) for n in columns] for at in starts)
        return _as_floats(batches, names, time)


def _vectors(variables: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for key, value in _by_label(variables).items():
        name = prefix + key
        if isinstance(value, Mapping):
            yield from _vectors(value, name + ".")
        elif isinstance(value, np.ndarray) and value.dtype.names:
            yield from _vectors({field: value[field] for field in value.dtype.names}, name + ".")
        elif isinstance(value, list):  # an array of structures
            yield from _vectors({str(n): item for n, item in enumerate(value)}, name + ".")
        elif isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind in "biufcMm":
            array = value.squeeze()
            if array.ndim == 1:
                yield name, array
            elif array.ndim == 2:
                signals = array.T if array.shape[0] >= array.shape[1] else array
                yield from ((f"{name}.{n}", signal) for n, signal in enumerate(signals))


def _by_label(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Simulink's `signals(k).values` go by their labels, or else by their blocks or places."""
    signals = fields.get("signals")
    signals = signals if isinstance(signals, list) else [signals]
    if not all(isinstance(each, Mapping) and "values" in each for each in signals):
        return fields
    named = {key: value for key, value in fields.items() if key != "signals"}
    for number, each in enumerate(signals):
        texts = [each.get("label"), each.get("blockName")]
        labels = [text.rpartition("/")[2].strip("<>") for text in texts if isinstance(text, str)]
        free = (label for label in labels if label and label not in named)
        named[next(free, f"signals.{number}" if len(signals) > 1 else "signals.values")] = each[
            "values"
        ]
    return named


def open_matlab(path: Path, hints: Hints) -> Table:
    from scipy.io import matlab

    with _reading("MATLAB"):
        if matlab.matfile_version(path)[0] == 2:
            h5py = require("h5py", "Reading a MATLAB v7.3 file")
            with h5py.File(path, "r") as file:
                variables = _from_hdf5(file)
        else:
            variables = matlab.loadmat(path, simplify_cells=True)
    return ArrayTable(
        {name: v for name, v in variables.items() if not name.startswith("__")}, hints
    )


def _from_hdf5(item: Any) -> Any:
    """A variable of a v7.3 file as SciPy gives those of older ones, or None."""
    # Objects, empty and sparse arrays are stored as numbers too, but are no signals.
    if {"MATLAB_object_decode", "MATLAB_empty", "MATLAB_sparse"} & set(item.attrs):
        return None
    if hasattr(item, "items"):
        fields = {name: _from_hdf5(each) for name, each in item.items() if name[0] != "#"}
        if item.name != "/" and fields and all(isinstance(v, list) for v in fields.values()):
            return [
                dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=False)
            ]
        return fields
    if item.attrs.get("MATLAB_class") in (b"char", "char"):
        return item[()].astype("<u2").tobytes().decode("utf-16-le", "replace")
    if item.dtype.kind == "O" and "MATLAB_class" not in item.attrs:  # a field of several structures
        return [_from_hdf5(item.file[reference]) for reference in np.ravel(item[()])]
    return np.transpose(item[()]) if item.dtype.kind in "biuf" else None


def open_numpy(path: Path, hints: Hints) -> Table:
    with _reading("NumPy"), open(path, "rb") as file:
        content = np.load(file, allow_pickle=False)
        variables = dict(content) if isinstance(content, Mapping) else {"data": content}
    if isinstance(content, np.ndarray) and content.dtype.names:
        variables = {field: content[field] for field in content.dtype.names}
    return ArrayTable(variables, hints)


class ParquetTable(Table):
    """A Parquet file, read in batches."""

    def __init__(self, path: Path, hints: Hints) -> None:
        self._parquet = require("pyarrow.parquet", "Reading a Parquet file")
        self._path = path
        with _reading("Parquet"), self._parquet.ParquetFile(path) as file:
            schema, self._n_rows = file.schema_arrow, file.metadata.num_rows
        super().__init__([schema.names], len(schema), hints)
        self._kinds = list(map(str, schema.types))
        sample = [list(cells) for _, cells in islice(self._lines(SAMPLE_ROWS), SAMPLE_ROWS)]
        layout = Layout("", self.width, [schema.names], 0, sample, [schema.names], {})
        self._cells = CellTable(layout, hints, self._lines)
        self._cells.tally = self.tally

    def sample(self, column: int) -> list[str]:
        return self._cells.sample(column)

    def as_cells(self) -> CellTable:
        return self._cells

    def numeric_columns(self) -> list[int]:
        typed = [n for n, kind in enumerate(self._kinds) if kind.startswith(_ARROW_NUMBERS)]
        return sorted({*typed, *super().numeric_columns()})

    def is_dated(self, column: int) -> bool:
        return self._kinds[column].startswith(_ARROW_TIMES) or super().is_dated(column)

    def estimate_rows(self, column: int) -> int:
        return self._n_rows

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        legible = {time, *self.numeric_columns()}
        if any("string" in self._kinds[n] for n in columns) and legible >= set(columns):
            return self._cells.blocks(columns, time)
        names = self.headers[0]
        batches = self._batches(CHUNK_ROWS, list({names[n] for n in columns}))
        arrays = ([(n, _from_arrow(batch[names[n]])) for n in columns] for batch in batches)
        return _as_floats(arrays, names, time)

    def _batches(self, size: int, names: list[str] | None = None) -> Iterator[Any]:
        with _reading("Parquet"), self._parquet.ParquetFile(self._path) as file:
            yield from file.iter_batches(size, columns=names)

    def _lines(self, size: int = Table.lookahead) -> Iterator[Line]:
        batches = ([column.to_pylist() for column in b.columns] for b in self._batches(size))
        return enumerate((_texts(row) for b in batches for row in zip(*b, strict=True)), 1)


def _from_arrow(column: Any) -> np.ndarray:
    if str(column.type).startswith(("bool", "decimal", "null")):
        column = column.cast("float64")
    return as_array(column.to_numpy(zero_copy_only=False))


class SheetTable(CellTable):
    """One sheet of a workbook: the first visible table of numbers, unless `hints` name another."""

    def __init__(self, path: Path, hints: Hints) -> None:
        calamine = require("python_calamine", "Reading a spreadsheet", "python-calamine")
        with _reading("spreadsheet"), calamine.CalamineWorkbook.from_path(path) as book:
            shown = calamine.SheetVisibleEnum.Visible
            names = [s.name for s in sorted(book.sheets_metadata, key=lambda s: s.visible != shown)]
            chosen = [n for n in names if (hints.sheet or n).casefold() == n.casefold()]
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
            sheet = next((each for each in sheets if len(chosen) == 1 or _is_table(each)), None)
        if sheet is None or not sheet.height:
            raise ValueError(f"no sheet {hints.sheet or 'with numbers'}; the sheets are {names}")
        self._rows, first = sheet.to_python(), sheet.start[0] + 1
        layout = sheet_layout([_texts(row) for row in self._rows[:_SHEET_HEAD]])
        del self._rows[: layout.start]
        super().__init__(
            layout, hints, lambda: enumerate(map(_texts, self._rows), first + layout.start)
        )

    def estimate_rows(self, column: int) -> int:
        return len(self._rows)


def _is_table(sheet: Any) -> bool:
    """A sheet of notes holds a few numbers at most."""
    rows = sheet.to_python(nrows=_SHEET_HEAD) if sheet.height else []
    n_numeric = sum(any(map(is_number, _texts(row))) for row in rows)
    return n_numeric >= 10 or 2 * n_numeric > len(rows) > 2


def _texts(row: Iterable[Any]) -> list[str]:
    cells = ("" if cell is None else cell for cell in row)
    return [Native(cell) if isinstance(cell, float) else str(cell).strip() for cell in cells]

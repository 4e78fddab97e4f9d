"""Tables in MATLAB, NumPy, Parquet and Excel files, each read by its own library."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from streamgp.optional import require
from streamgp.records.arrays import ArrayTable, as_cells
from streamgp.records.cells import is_number
from streamgp.records.layout import SAMPLE_ROWS, Row, arrange
from streamgp.records.tables import Hints, Table
from streamgp.signals.frames import Typed, pop_stored_index, typed
from streamgp.signals.grid import CHUNK_ROWS

_SHEET_HEAD = 200  # rows from which the layout is told


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    """Each library has errors of its own for a damaged file."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"this is not a readable {kind} file ({error})") from error


def _table_of(variables: Mapping[str, Any], hints: Hints) -> Table:
    """A vector is a column, and a matrix `m` gives the columns `m.0`, `m.1`, ...

    Time runs along the longer axis. Fields of a structure `s` are named `s.field`.
    """
    if not (columns := dict(_vectors(variables, ""))):
        raise ValueError(
            "it holds no vectors or matrices of numbers; objects such as MATLAB's table, "
            "timeseries and iddata must be saved as plain arrays"
        )
    return ArrayTable([list(columns)], list(columns.values()), hints)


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
        place = f"signals.{number}" if len(signals) > 1 else "signals.values"
        named[next(free, place)] = each["values"]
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
            if {"Aclass", "name", "dataInfo", "data_2"} <= variables.keys():
                variables = _from_modelica(variables)
    return _table_of({name: v for name, v in variables.items() if not name.startswith("__")}, hints)


def _from_modelica(matrices: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """For each name, `dataInfo` gives a matrix and a row of it. Matrix 1 holds the constants."""
    names, places, data = matrices["name"], matrices["dataInfo"], matrices["data_2"]
    if "binTrans" in matrices["Aclass"][-1]:
        names = ["".join(each) for each in zip_longest(*names, fillvalue="")]
        places, data = places.T, data.T
    return {
        name.strip("\0 "): data[:, abs(row) - 1] * (-1 if row < 0 else 1)
        for name, (matrix, row, *_) in zip(names, places.astype(int), strict=True)
        if matrix != 1
    }


def _from_hdf5(item: Any) -> Any:
    """A variable of a v7.3 file as SciPy gives those of older ones, or None."""
    # Objects, empty and sparse arrays are stored as numbers too, but are no signals.
    if {"MATLAB_object_decode", "MATLAB_empty", "MATLAB_sparse"} & set(item.attrs):
        return None
    if hasattr(item, "items"):
        fields = {name: _from_hdf5(each) for name, each in item.items() if name[0] != "#"}
        if item.name != "/" and fields and all(isinstance(v, list) for v in fields.values()):
            return [dict(zip(fields, row, strict=True)) for row in zip_longest(*fields.values())]
        return fields
    if item.attrs.get("MATLAB_class") in (b"char", "char"):
        return item[()].astype("<u2").tobytes().decode("utf-16-le", "replace")
    if item.dtype.kind == "O" and "MATLAB_class" not in item.attrs:  # a field of several structures
        return [_from_hdf5(item.file[reference]) for reference in np.ravel(item[()])]
    return np.transpose(item[()]) if item.dtype.kind in "biuf" else None


def open_numpy(path: Path, hints: Hints) -> Table:
    with _reading("NumPy"), open(path, "rb") as file:
        content = np.load(file, allow_pickle=False)
        names = content if isinstance(content, Mapping) else content.dtype.names
        variables = {name: content[name] for name in names} if names else {"data": content}
    return _table_of(variables, hints)


class ParquetTable(ArrayTable):
    """A Parquet file, or a folder of them that makes up one record, read in batches."""

    def __init__(self, path: Path, hints: Hints) -> None:
        self._parquet = require("pyarrow.parquet", "Reading a Parquet file")
        self._folder, self._files = path, _parts(path) if path.is_dir() else [path]
        if (head := next(self._read(self._files, SAMPLE_ROWS), None)) is None:
            raise ValueError("it holds no rows of a Parquet table")
        with _reading("Parquet"):
            length = sum(self._parquet.read_metadata(file).num_rows for file in self._files)
        super().__init__([list(head)], list(head.values()), hints, length)

    def batches(self, columns: Sequence[int], time: int | None) -> Iterator[Typed]:
        names, files = self.headers[0], self._files
        if time is not None and self.kinds[time] != "O" and len(files) > 1:
            # Writers often name the files at random, so their first times give the order.
            heads = {file: next(self._read([file], 1, [names[time]]), None) for file in files}
            starts = {file: head[names[time]][0] for file, head in heads.items() if head}
            files = sorted(starts, key=starts.__getitem__)
        for batch in self._read(files, CHUNK_ROWS, [names[n] for n in columns]):
            yield {n: batch[names[n]] for n in columns}

    def _read(self, files: list[Path], size: int, names: Row | None = None) -> Iterator[Typed]:
        """With pandas' index, and the values in the names of folders such as tag=flow."""
        for path in files:
            keys = re.findall("([^/]+)=([^/]*)/", path.relative_to(self._folder).as_posix())
            with _reading("Parquet"), self._parquet.ParquetFile(path) as file:
                start = 0
                for batch in file.iter_batches(size, columns=names):
                    columns = {name: typed(batch[name]) for name in batch.column_names}
                    index = pop_stored_index(batch, columns, start, file.metadata.num_rows)
                    start += len(batch)
                    columns |= {key: np.full(len(batch), unquote(value)) for key, value in keys}
                    if absent := set(names or ()) - set(columns := columns | index):
                        raise ValueError(f"{path.name} has no column {absent.pop()!r}")
                    yield columns


def _parts(folder: Path) -> list[Path]:
    """Part 2 comes before part 10. Names that start with a point or an underscore are no data."""
    names = (each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file())
    kept = [name for name in names if re.fullmatch(r"(?![._]|.*/[._]).*\.(parquet|pq)", name)]
    kept.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [folder / name for name in kept]


def open_workbook(path: Path, hints: Hints) -> Table:
    """The first visible sheet with a table of numbers, unless `hints` name another."""
    calamine = require("python_calamine", "Reading a spreadsheet", "python-calamine")
    with _reading("spreadsheet"), calamine.CalamineWorkbook.from_path(path) as book:
        shown = calamine.SheetVisibleEnum.Visible
        names = [s.name for s in sorted(book.sheets_metadata, key=lambda s: s.visible != shown)]
        chosen = [n for n in names if (hints.sheet or n).casefold() == n.casefold()]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
        sheet = next((each for each in sheets if len(chosen) == 1 or _is_table(each)), None)
    if sheet is None or not sheet.height:
        raise ValueError(f"no sheet {hints.sheet or 'with numbers'}; the sheets are {names}")
    rows = sheet.to_python()
    layout = arrange([as_cells(row) for row in rows[:_SHEET_HEAD]])
    body, first = rows[layout.start :], sheet.start[0] + 1 + layout.start
    return Table(layout, hints, lambda: enumerate(map(as_cells, body), first), len(body))


def _is_table(sheet: Any) -> bool:
    """A sheet of notes holds a few numbers at most."""
    rows = sheet.to_python(nrows=_SHEET_HEAD) if sheet.height else []
    n_numeric = sum(any(map(is_number, as_cells(row))) for row in rows)
    return n_numeric >= 10 or 2 * n_numeric > len(rows) > 2

"""MATLAB, NumPy, Parquet and Excel files, and the public records."""

import sys
from datetime import datetime, timedelta

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from streamgp.records.files import Hints, RecordReader

U, Y = np.arange(12.0), np.arange(24.0).reshape(12, 2) / 8


def read(path, inputs, outputs, **options):
    return np.hstack(RecordReader(path, inputs, outputs, **options).read())


def save_v73(path, variables):
    """HDF5 behind MATLAB's 128-byte header, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            file[name] = np.atleast_2d(value).T
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize(
    ("name", "save"),
    [("a.mat", savemat), ("a.MAT", save_v73), ("a.npz", lambda path, v: np.savez(path, **v))],
)
def test_arrays(tmp_path, name, save):
    path = tmp_path / name
    save(path, {"fs": 50.0, "u": U.astype(np.uint8), "y": Y, "wide": Y.T, "short": U[:5]})
    assert_array_equal(read(path, ["U"], ["y"]), np.column_stack([U, Y]))
    assert_array_equal(read(path, ["wide.1"], ["y.0"], rows=slice(3, 7)), Y[3:7, ::-1])
    assert RecordReader(path, [], ["y"]).output_names == ("y.0", "y.1")
    with pytest.raises(ValueError, match="differ in length"):
        read(path, ["short"], ["y"])
    with pytest.raises(ValueError, match=r"'y\.1' is chosen twice"):
        read(path, ["y.1"], ["y"])


def test_a_structure_and_its_time(tmp_path):
    savemat(tmp_path / "a.mat", {"run": {"u": U, "y": U, "z": U + 1j}, "t": U + (U > 8)})
    assert np.isnan(read(tmp_path / "a.mat", ["run.u"], ["run.y"])[9]).all()
    with pytest.raises(ValueError, match="real numbers, not complex"):
        read(tmp_path / "a.mat", ["run.u"], ["run.z"])


def test_one_matrix_goes_by_number(tmp_path):
    np.save(tmp_path / "a.npy", Y)
    assert_array_equal(read(tmp_path / "a.npy", [0], [1]), Y)


@pytest.mark.parametrize("as_text", [False, True])
def test_parquet(tmp_path, as_text):
    time = pd.date_range("2024-03-31", periods=6, freq="h", tz="Europe/Berlin").delete(4)
    time = time.astype(str) if as_text else time
    y = pd.array([1, None, 3, 4, 6], dtype="Int64")
    frame = pd.DataFrame({"time": time, "on": [True] * 5, "y": y, "note": list("abcde")})
    frame.to_parquet(tmp_path / "a.parquet")
    expected = [[1, 1], [1, np.nan], [1, 3], [1, 4], [np.nan, np.nan], [1, 6]]
    assert_array_equal(read(tmp_path / "a.parquet", ["on"], ["y"]), expected)
    with pytest.raises(ValueError, match="'note' must hold real numbers"):
        read(tmp_path / "a.parquet", ["note"], ["y"])


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on run", 3])
    for title in ("first", "second"):
        sheet = book.create_sheet(title)
        for row in (["Rig 3"], [], [None, "Time", "u", "y"]):
            sheet.append(row)
        for n in (0, 1, 2, 3, 5):
            time = datetime(2024, 1, 1, 22) + timedelta(hours=n)
            sheet.append([None, time, f"{n},5", n + 0.25 * (title == "first")])
    path = tmp_path / "a.xlsx"
    book.save(path)
    steps = np.array([0, 1, 2, 3, np.nan, 5])
    assert_array_equal(read(path, ["u"], ["y"]), np.column_stack([steps + 0.5, steps + 0.25]))
    assert_array_equal(read(path, ["u"], ["y"], hints=Hints(sheet="Second"))[:, 1], steps)
    with pytest.raises(ValueError, match="no sheet third; the sheets are"):
        read(path, ["u"], ["y"], hints=Hints(sheet="third"))


@pytest.mark.parametrize("suffix", [".mat", ".npz", ".parquet", ".xlsx"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04" + bytes(range(256))])
def test_a_damaged_file_is_named(tmp_path, suffix, content):
    path = (tmp_path / "broken").with_suffix(suffix)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"broken{suffix}: this is not a readable"):
        read(path, [0], [1])


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("a.mat", "h5py", "h5py"),
        ("a.parquet", "pyarrow.parquet", "pyarrow"),
        ("a.xlsx", "python_calamine", "python-calamine"),
    ],
)
def test_a_missing_package_gives_the_command(tmp_path, monkeypatch, name, module, package):
    save_v73(tmp_path / name, {"u": U})
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"python -m pip install {package}$"):
        read(tmp_path / name, [0], [1])


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *((f"daisy/{n}.dat", {}) for n in ("cstr", "dryer", "evaporator", "steamgen", "winding")),
        ("kafbox/mg30.dat", {}),
        ("kafbox/santafe.dat", {}),
        ("debutanizer_data.txt", {"skiprows": 5}),
        ("gas-furnace.csv", {"delimiter": ","}),
        ("dataBenchmark.csv", {"delimiter": ",", "skiprows": 1, "usecols": range(4)}),
        ("WienerHammerBenchmark.csv", {"delimiter": ",", "skiprows": 1, "usecols": range(2)}),
    ],
)
def test_public_tables_equal_numpy_told_their_layout(data_folder, name, layout):
    expected = np.loadtxt(data_folder / name, ndmin=2, **layout)
    reader = RecordReader(data_folder / name, [], range(expected.shape[1]))
    assert_array_equal(reader.read().y, expected)
    assert_allclose(reader.expected_rows, len(expected), rtol=0.15)


@pytest.mark.parametrize(
    ("name", "u", "y", "length"),
    [
        ("WienerHammerBenchMark.mat", "uBenchMark", "yBenchMark", 188_000),
        ("SNLS80mV.mat", "V1", "V2", 131_072),
        ("dataBenchmark.mat", "uEst", "yEst", 1024),
        ("DATA_EMPS.mat", "vir", "qm", 24_841),
        ("DATA_EMPS_PULSES.mat", "vir", "qm", 24_841),
    ],
)
def test_public_matlab_records(data_folder, name, u, y, length):
    values = read(data_folder / name, [u], [y])
    assert values.shape == (length, 2)
    assert np.isfinite(values).all()

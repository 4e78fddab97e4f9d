"""One column of times gives one clock, in every kind of frame and file. The data are simulated."""

import subprocess
import sys
from datetime import timedelta

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from scipy.io import savemat

from streamgp import distributed
from streamgp.cli.main import main
from streamgp.records import binary
from streamgp.records.files import Hints, RecordReader
from streamgp.signals.columns import Columns
from streamgp.signals.units import split_unit
from tests.plants import plant

N = 150
VALUES = np.column_stack(plant(N)).round(4)
KEPT = np.r_[:70, 75:N]
GAPPED = np.where(np.isin(np.arange(N), KEPT)[:, None], VALUES, nan)
SIGNALS = pd.DataFrame(VALUES, columns=["u", "y"])


def every(step, start="2023-06-30 23:00", **options):
    return pd.date_range(start, periods=N, freq=step, **options)


SPRING = every("10min", "2024-03-30 20:00", tz="Europe/Berlin")
AUTUMN = every("10min", "2024-11-02 20:00", tz="America/New_York")
ELAPSED = pd.to_timedelta(13 * np.arange(N) - 40, "h")


def without_year(times):
    """Each day ends with 24:00:00."""
    days = (times - pd.Timedelta(1, "s")).strftime(" %m/%d  ")
    return days + times.strftime("%H:%M:%S").str.replace("00:00:00", "24:00:00")


TIMES = {
    "dates": (every("10s"), 10),
    "zoned": (AUTUMN, 600),
    "days": (every("D").date, 86_400),
    "times of day": (every("min").time, 60),
    "durations": (ELAPSED, 46_800),
    "ISO": (every("250ms").astype(str), 0.25),
    "ISO with offsets": (AUTUMN.astype(str), 600),
    "ISO without marks": (every("s").strftime("%Y%m%dT%H%M%S"), 1),
    "nanoseconds": (every("2500ns").astype(str), 2.5e-6),
    "nanoseconds after a comma": (every("2500ns").astype(str).str.replace(".", ","), 2.5e-6),
    "nanoseconds with a zone": (every("1100ns", tz="Asia/Kolkata").astype(str), 1.1e-6),
    "nanoseconds, day first": ([f"30.06.2023 23:59:59.{700 * k:09}" for k in range(N)], 7e-7),
    "ahead of GMT": (SPRING.strftime("%a %b %d %Y %H:%M:%S GMT%z (local time)"), 600),
    "behind UTC": (AUTUMN.strftime("%m/%d/%Y %I:%M %p UTC%z"), 600),
    "summer time begins": (SPRING.strftime("%d.%m.%Y %H:%M %Z"), 600),
    "summer time ends": (AUTUMN.strftime("%Y-%m-%d %H:%M:%S %Z"), 600),
    "no year": (without_year(every("15min", "2023-03-04 22:00")), 900),
    "no year, at its end": (without_year(every("h", "2023-12-29")), 3600),
    "no year and no leap day": (without_year(every("h", "2023-02-27")), 3600),
    "no year and a leap day": (without_year(every("h", "2024-02-27")), 3600),
    "durations as text": (ELAPSED.astype(str), 46_800),
}
FRAMES = {
    "pandas": lambda log: log,
    "index": lambda log: log.set_index("time"),
    "categories": lambda log: log.astype("category"),
    "pandas on Arrow": lambda log: pa.table(log).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow": pa.table,
    "Arrow with an index": lambda log: pa.table(log.set_index("time")),
    "Arrow batch": pa.RecordBatch.from_pandas,
    "Polars": pl.from_pandas,
    "lazy Polars": lambda log: pl.from_pandas(log).lazy(),
    "Dask": lambda log: dd.from_pandas(log, 3, sort=False),
}


def logged(times):
    return SIGNALS.assign(time=times).iloc[KEPT]


def placed(frame):
    found = Columns((), ("u", "y"), False, True).placed(None, frame)[0]
    return found.record, found.sample_time


def read(path, inputs=("u",), outputs=("y",), **hints):
    reader = RecordReader(path, inputs, outputs, hints=Hints(**hints))
    return np.hstack(reader.read()), reader.sample_time


def check(found, seconds, expected=GAPPED):
    assert_array_equal(found[0], expected)
    assert found[1] == (seconds and pytest.approx(seconds, rel=1e-5))


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize(("times", "seconds"), TIMES.values(), ids=TIMES)
def test_frames(times, seconds, make):
    log = logged(times)
    check(placed(make(log)), seconds)
    check(placed(make(log[::-1])), seconds)
    check(placed(make(log.assign(time=log["time"].where(KEPT > 0)))), seconds)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(("times", "seconds"), TIMES.values(), ids=TIMES)
def test_files(tmp_path, monkeypatch, times, seconds, suffix):
    monkeypatch.setattr(binary, "CHUNK_ROWS", 32)
    path, log = (tmp_path / "log").with_suffix(suffix), logged(times)
    for each in (log, log[::-1], log.assign(time=log["time"].where(KEPT > 0))):
        (each.to_csv if suffix == ".csv" else each.to_parquet)(path, index=False)
        check(read(path), seconds)


@pytest.mark.parametrize(
    "cell", ["soon", "2023-13-45 10:00", "2023-06-30 23:61", "2023-06-30 23:00 5 V"]
)
@pytest.mark.parametrize("row", [0, 9])
def test_a_time_that_cannot_be_read_is_named(cell, row):
    log = logged(every("10s").astype(str)).astype({"time": object})
    log.loc[row, "time"] = cell
    with pytest.raises(ValueError, match=f"'{cell}' is not a time"):
        placed(log.set_index("time"))


INDEXES = {
    "periods": (pd.period_range("2025-01-01", periods=N, freq="h", name="time"), 3600),
    "periods without a name": (pd.period_range("2025-01-01", periods=N, freq="W"), 604_800),
    "range": (pd.RangeIndex(1000, 1000 + 5 * N, 5, name="time_ms"), 0.005),
    "two levels": (pd.MultiIndex.from_arrays([[7] * N, every("s")], names=["run", "at"]), 1),
}


@pytest.mark.parametrize(("index", "seconds"), INDEXES.values(), ids=INDEXES)
def test_an_index_that_pandas_stored(tmp_path, monkeypatch, index, seconds):
    monkeypatch.setattr(binary, "CHUNK_ROWS", 32)
    SIGNALS.set_axis(index).to_parquet(path := tmp_path / "log.parquet", row_group_size=50)
    check(read(path), seconds, VALUES)
    check(placed(pq.read_table(path)), seconds, VALUES)


def test_periods_are_times_before_pandas_has_written_any(tmp_path):
    SIGNALS.set_axis(INDEXES["periods"][0]).to_parquet(path := tmp_path / "log.parquet")
    program = (
        "import sys, pyarrow.parquet as pq; from streamgp.signals.frames import take_apart;"
        "table = pq.ParquetFile(sys.argv[1]).read();"
        "assert take_apart(table, 'u').stamps.seconds[1] == 3600"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_an_index_of_row_numbers_is_no_signal(tmp_path):
    log = SIGNALS.iloc[KEPT]
    assert Columns.of(None, pa.table(log), None, None).outputs == ("u", "y")
    log.to_parquet(tmp_path / "log.parquet")
    assert RecordReader(tmp_path / "log.parquet", [], ["y"], other_columns=True).input_names == (
        "u",
    )


CELLS = pa.array([1, None, 0, 1])
NULLS = {
    "dictionary": CELLS.dictionary_encode(),
    "null in the dictionary": CELLS.cast("float32").dictionary_encode("encode"),
    "integers": CELLS,
    "flags": CELLS.cast("bool"),
    "decimals": CELLS.cast(pa.decimal128(22, 2)),
}


@pytest.mark.parametrize("column", NULLS.values(), ids=NULLS)
def test_a_null_is_a_gap_whatever_its_type(tmp_path, column):
    table, expected = pa.table({"y": column}), [[1], [nan], [0], [1]]
    on_arrow = table.to_pandas(types_mapper=pd.ArrowDtype)
    for y in (column, table["y"], table, on_arrow, on_arrow["y"].array):
        assert_array_equal(Columns((), ("y",), False, True).record(None, y)[0], expected)
    if column is not NULLS["null in the dictionary"]:  # which Parquet cannot hold
        pq.write_table(table, tmp_path / "y.parquet")
        assert_array_equal(RecordReader(tmp_path / "y.parquet", [], ["y"]).read().y, expected)


def test_inputs_and_outputs_may_write_the_same_times_differently():
    times = every("3us", "2023-06-30 23:00:31")
    u, y = SIGNALS["u"].set_axis(times), SIGNALS["y"].set_axis(times.strftime("%d.%m.%Y %T.%f"))
    assert Columns(("u",), ("y",), True, True).placed(u, y)[0].sample_time == 3e-6


def test_typed_times_of_day_keep_their_nanoseconds():
    times = pa.array((86_400 * 10**9 + 300 * (KEPT - 50)) % (86_400 * 10**9), pa.time64("ns"))
    check(placed(pa.table(SIGNALS.iloc[KEPT]).append_column("at", times)), 3e-7)


def test_a_typed_date_beside_a_typed_time_of_day(tmp_path):
    times = every("18h")
    logged(times.time).assign(day=times.date[KEPT]).to_parquet(tmp_path / "log.parquet")
    check(read(tmp_path / "log.parquet"), 64_800)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("style", ["h:mm:ss", "[h]:mm:ss", "starts again"])
def test_a_workbook_whose_times_pass_midnight(tmp_path, style, order):
    book = openpyxl.Workbook()
    book.active.append(["time", "u", "y"])
    for row, k in enumerate(KEPT[::order], 2):
        days = (23 + k / 2) / 24
        book.active.append([days % 1 if style == "starts again" else days, *VALUES[k]])
        book.active.cell(row, 1).number_format = style.replace("starts again", "h:mm")
    book.save(tmp_path / "log.xlsx")
    check(read(tmp_path / "log.xlsx"), 1800)


def test_a_folder_of_parquet_files_is_one_record(tmp_path):
    log = logged(every("min"))
    dd.from_pandas(log.set_index("time"), 12).to_parquet(tmp_path / "a", write_metadata_file=True)
    check(read(tmp_path / "a"), 60)
    dd.from_pandas(SIGNALS, 12).to_parquet(tmp_path / "b.parquet")
    check(read(tmp_path / "b.parquet"), None, VALUES)
    backwards = log.assign(batch=(N - KEPT) // 40)
    backwards.to_parquet(tmp_path / "c", partition_cols=["batch"], index=False)
    check(read(tmp_path / "c"), 60)
    log.melt("time", var_name="tag").to_parquet(tmp_path / "d", partition_cols=["tag"], index=False)
    check(read(tmp_path / "d"), 60)
    assert distributed.fit_files(tmp_path / "a", "u", "y", budget=12).n_samples == N


def test_a_folder_that_is_no_record_is_named(tmp_path):
    with pytest.raises(ValueError, match="no rows of a Parquet table"):
        read(tmp_path)
    SIGNALS.to_parquet(tmp_path / "1.parquet")
    SIGNALS[["u"]].to_parquet(tmp_path / "2.parquet")
    with pytest.raises(ValueError, match=r"2\.parquet.*'y'"):
        read(tmp_path)


def test_parallel_learning_sees_the_same_clock():
    log = logged(every("10s").astype(str))
    late_start = log.assign(time=log["time"].where(KEPT > 0)).set_index("time")
    ranged = pa.table(SIGNALS[["y"]].set_axis(INDEXES["range"][0]))
    for y, seconds in ((late_start["y"], 10), (ranged, 0.005)):
        model = distributed.fit(None, y, budget=12)
        assert (model.n_samples, model.options.sample_time) == (N, seconds)


@pytest.mark.parametrize("first", [45_730.4, 739_690.4])
@pytest.mark.parametrize("seconds", [10, 60, 600, 900, 3600])
def test_serial_days_are_not_taken_for_seconds(tmp_path, first, seconds):
    days = (first + seconds * np.arange(N) / 86_400).round(6)
    logged(days).to_csv(path := tmp_path / "log.csv", index=False)
    with pytest.raises(ValueError, match=r"days, or seconds; give --time-unit d or s"):
        read(path)
    values, found = read(path, time_unit="d")
    assert_array_equal(values, GAPPED)
    assert found == pytest.approx(seconds, abs=0.002)
    assert read(path, time_unit="s")[1] == pytest.approx(found / 86_400, rel=1e-5)
    with pytest.warns(UserWarning, match=r"name the index 'time \(d\)'"):
        placed(logged(days).set_index("time"))
    check(placed(logged(days).set_index("time").rename_axis("time (d)")), found)


def test_seconds_since_midnight_are_seconds_and_a_date_is_in_doubt(tmp_path, capsys):
    path = tmp_path / "log.csv"
    for step in (0.1, 1, 3, 60):
        logged(45_730 + step * np.arange(N)).to_csv(path, index=False)
        check(read(path), step)
        (reader := RecordReader(path, ["u"], ["y"])).read()
        assert ("see --time-unit" in reader.notes[0]) == (step == 1)
    logged(45_730 + np.arange(N)).rename(columns={"time": "Date"}).to_csv(path, index=False)
    words = ["fit", str(path), "-u", "u", "-y", "y", "--budget", "12", "-o", str(tmp_path / "m")]
    assert main(words) == 1
    assert main([*words, "--time-unit", "d"]) == 0
    assert "Sample time: 86400 s" in capsys.readouterr().err


def test_a_workbooks_durations_are_no_times_of_day(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["time", "u", "y"])
    for k in KEPT.tolist():
        book.active.append([timedelta(hours=13 * k), *VALUES[k]])
    book.save(tmp_path / "log.xlsx")
    check(read(tmp_path / "log.xlsx"), 46_800)


@pytest.mark.parametrize(
    ("label", "name", "unit"),
    [
        ("ZONE:Air [C](Hourly)", "ZONE:Air", "C"),
        ("Flow (tank 1) (l/s)", "Flow", "l/s"),
        ("Loss (W/(m K))", "Loss", "W/(m K)"),
        ("Loss [W/(m K)]", "Loss", "W/(m K)"),
        ("gyro[2]", "gyro[2]", ""),
        ("x(1,2)", "x(1,2)", ""),
        ("gyro[2] (1/s)", "gyro[2]", "1/s"),
        ("body[1].speed", "body[1].speed", ""),
    ],
)
def test_an_index_or_a_remark_is_no_unit(label, name, unit):
    assert split_unit(label) == (name, unit)


def test_indexed_names_are_chosen_alone_or_together():
    lines = ["u[0],u[1],y[0] (V)", "1,2,3", "4,5,6"]
    reader = RecordReader(lines, ["u"], ["y[0]"])
    assert (reader.input_names, reader.units) == (("u[0]", "u[1]"), {"y[0]": "V"})


@pytest.mark.parametrize("form", ["binTrans", "binNormal"])
def test_a_modelica_result(tmp_path, form):
    def letters(texts):
        return np.array([list(text.ljust(12)) for text in texts])

    matrices = {
        "name": letters(["time", "gain.k", "source.y", "lag.y", "sink.u"]),
        "dataInfo": np.int32([[0, 1, 0, -1], [1, 2, 0, 0], *([2, k, 0, -1] for k in (2, 3, -3))]),
        "data_1": np.array([[0, 2.0], [1.49, 2.0]]),
        "data_2": np.column_stack([0.01 * np.arange(N), VALUES]),
    }
    matrices = {key: each.T if form == "binTrans" else each for key, each in matrices.items()}
    matrices["name"] = np.array(["".join(row) for row in matrices["name"]])
    header = {"Aclass": np.array(["Atrajectory", "1.1", " ", form])}
    savemat(path := tmp_path / "result.mat", header | matrices, format="4")
    check(read(path, ["source.y"], ["lag.y"]), 0.01, VALUES)
    check(read(path, ["source.y"], ["sink.u"]), 0.01, VALUES * [1, -1])

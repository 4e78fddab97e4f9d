"""Files as plants, historians and instruments write them. The data are simulated."""

import os
import subprocess
import sys
from datetime import datetime, timedelta

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import streamgp
from streamgp.cli.main import main
from streamgp.records import text as text_module
from streamgp.records.files import Hints, RecordReader
from tests.plants import plant

N = 120
VALUES = np.column_stack(plant(N)).round(4)
KEPT = np.array([k for k in range(N) if k % 11 != 7 and k not in (50, 52, 53)])
GAPPED = np.where(np.isin(np.arange(N), KEPT)[:, None], VALUES, nan)
START = datetime(2024, 1, 31, 23)


@pytest.fixture
def read(tmp_path):
    def read(source, inputs=("u",), outputs=("y",), rows=slice(None), **hints):
        if isinstance(source, str):
            (tmp_path / "log.csv").write_text(source, encoding="utf-8")
            source = tmp_path / "log.csv"
        reader = RecordReader(source, inputs, outputs, rows=rows, hints=Hints(**hints))
        return np.hstack([side for side in reader.read() if side is not None]), reader

    return read


def table(header, row, steps=range(N), seconds=60):
    """Each row is formatted with its number k, its time t, and u and y."""
    times = (START + timedelta(seconds=seconds * int(k)) for k in steps)
    rows = (
        row.format(k=k, t=t, u=VALUES[k, 0], y=VALUES[k, 1])
        for k, t in zip(steps, times, strict=True)
    )
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize("steps", [KEPT, KEPT[::-1]], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(
    ("header", "row", "seconds"),
    [
        (",u,y", "{t},{u},{y}", 1e-6),
        ("u,y,logged", "{u},{y},{t:%Y-%m-%dT%H:%M:%S.%fZ}", 0.1),
        ("Datum & Uhrzeit\tu\ty", "{t:%d.%m.%Y %H:%M}\t{u}\t{y}", 60),
        ("when,u,y", "{t:%d-%b-%y %H:%M:%S},{u},{y}", 60),
        ("when;u;y", "{t:%a, %d %b %Y %H:%M:%S} CET;{u};{y}", 60),
        ("when,u,y", "{t:%y/%m/%d %H:%M},{u},{y}", 3600),
        ("when;u;y", "{t:%m/%d/%Y,\xa0%I:%M\u202f%p};{u};{y}", 60),
        ("day,u,y", "{t:%m/%d/%Y},{u},{y}", 86_400),
        ("clock,u,y", "{t:%H:%M:%S},{u},{y}", 60),
        ("Date,Time,u,y", "{t:%d/%m/%Y,%H:%M},{u},{y}", 43_200),
        ("run,u,y", "{k}:00:00,{u},{y}", 3600),
        ("run,u,y", "{k} days 00:00:00,{u},{y}", 86_400),
        ("time_ms,u,y", "{k},{u},{y}", 1e-3),
        ("millis,u,y", "{k},{u},{y}", 1e-3),
        ("TimeUS,u,y", "{k},{u},{y}", 1e-6),
        ("t/min,u,y", "{k},{u},{y}", 60),
        ("Zeit [Hours],u,y", "{k},{u},{y}", 3600),
        ("Time,u,y\n(ms),(V),(mV)\n", "{k},{u},{y}", 1e-3),
        ("X,u,y,\nSecond,Volt,Volt,", "{k}e-6,{u},{y},", 1e-6),
        ("timestamp,u,y", "1700000{k:03}000,{u},{y}", 1),
        ("Time (min),u,y", "{t:%H:%M:%S},{u},{y}", 1),
        ("time (cycles),u,y", "{k},{u},{y}", None),
    ],
)
def test_a_column_of_times_is_time_whatever_its_name(read, header, row, seconds, steps):
    values, reader = read(table(header, row, steps, seconds or 1))
    assert_array_equal(values, GAPPED)
    assert reader.sample_time == pytest.approx(seconds)
    assert f"{N - len(KEPT)} of {N} samples have no row" in reader.notes[-1]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("calibrated,u,y", "2023-05-01 12:00,{u},{y}"),
        ("delay (ms),u,y", "{u},{u},{y}"),
        ("date,u,y", "{t:%Y-%m-%d},{u},{y}"),
    ],
)
def test_what_does_not_run_like_a_clock_is_none(read, header, row):
    values, reader = read(table(header, row, KEPT))
    assert_array_equal(values, VALUES[KEPT])
    assert reader.sample_time is None


def test_a_unit_that_the_encoding_has_spoilt_is_not_guessed(read, tmp_path):
    path = tmp_path / "scope.csv"
    path.write_text(table("Time (µs),u,y (°C)", "{k},{u},{y}"), encoding="cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        read(path)
    reader = read(path, encoding="cp1252")[1]
    assert (reader.sample_time, reader.units) == (1e-6, {"y": "°C"})


@pytest.mark.parametrize("characters", [30, 1000])
@pytest.mark.parametrize("order", [1, -1])
def test_a_repeated_stamp_is_one_sample_but_the_first_may_be_two(
    read, monkeypatch, characters, order
):
    monkeypatch.setattr(text_module, "_CHUNK_CHARACTERS", characters)
    rows = ["0,-1,-1", *(f"{k},{k},{k}" for k in range(60)), "60,0,60", "60,60,"]
    rows += [f"{k},{k},{k}" for k in range(61, 100) for _ in range(2)]
    values, reader = read("\n".join(["time,u,y", *rows[::order]]))
    assert_array_equal(values, np.column_stack([np.arange(-1, 100)] * 2))
    assert reader.notes[-1].endswith(": 40 (1 with other values)")


def test_wild_stamps_are_refused_before_any_gap_is_made(read):
    rows = [f"{k},1,1" for k in range(1100)] + [f"{k}e9,1,1" for k in range(1, 5000)]
    with pytest.raises(ValueError, match="limit is 5,0"):
        read("\n".join(["time,u,y", *rows]))
    with pytest.raises(ValueError, match=r"gives 5e\+12 samples"):
        read("\n".join(["time,u,y", *rows]), resample=1.0)


LABVIEW = """LabVIEW Measurement\t
Writer_Version\t2
Time\t10:00:00.5
***End_of_Header***\t
\t
Channels\t2\t\t
Samples\t120\t120\t
Y_Unit_Label\tVolts\tbar\t
X_Dimension\tTime\tTime\t
X0\t0.0E+0\t0.0E+0\t
Delta_X\t0.010000\t0.010000\t
***End_of_Header***\t\t
X_Value\tu\ty\tComment"""


@pytest.mark.parametrize(
    ("header", "row", "seconds", "units"),
    [
        (LABVIEW, "\t{u}\t{y}", 0.01, {"u": "Volts", "y": "bar"}),
        (LABVIEW, "{k}e-2\t{u}\t{y}", 0.01, {"u": "Volts", "y": "bar"}),
        ("X,u,y,Start,Increment,\nSequence,Volt,Volt,-3e-4,2e-6", "{k},{u},{y},", 2e-6, None),
        ("Sample Interval,4e-9\nVertical Units,V,A\n\nn,u,y", "{k},{u},{y}", 4e-9, {"y": "A"}),
        ("# Sample rate: 2 kHz\nu [V] y [m/s]", "{u} {y}", 5e-4, {"u": "V", "y": "m/s"}),
        ('"u","y"', '"1{k:03}",{u},{y}', None, {}),
        ('"u" "y"', '"row{k}" {u} {y}', None, {}),
        ("stamp,u,y", "{t:%H:%M:%S}.000 -> {u},{y}", 60, {}),
    ],
)
def test_instruments_and_programs(read, header, row, seconds, units):
    values, reader = read(table(header, row))
    assert_array_equal(values, VALUES)
    assert reader.sample_time == pytest.approx(seconds)
    assert (units or {}).items() <= reader.units.items()


def test_two_integers_after_a_stamp_are_not_one_number(read):
    rows = [f"10:00:0{k}.000 -> 14{k},49" for k in range(9)]
    assert_array_equal(read("\n".join(rows), [1], [2])[0][-1], [148, 49])
    with pytest.raises(ValueError, match="'140,49' may be one number or two"):
        read("\n".join(rows).replace("-> ", ""), [], [1])


@pytest.mark.parametrize("mode", ["max", "Min", "average"])
def test_a_mode_is_not_a_summary(read, mode):
    lines = table("mode,u,y", "auto,{u},{y}").splitlines(keepends=True)
    for k in (30, 70, 71, N):
        lines[k] = lines[k].replace("auto", mode)
    assert_array_equal(read("".join(lines))[0], VALUES)


def test_a_last_row_that_may_be_a_summary_is_not_guessed(read):
    text = table("mode,u,y", "auto,{u},{y}") + "Min,1,2\nMax,3,4\n"
    with pytest.raises(ValueError, match=f"--rows :{N} to leave them out, or --rows :{N + 2}"):
        read(text)
    assert_array_equal(read(text, rows=slice(N))[0], VALUES)
    assert len(read(text, rows=slice(N + 2))[0]) == N + 2
    values, reader = read(table("mode,time,u,y", "max,{k},{u},{y}") + "Mean,,1,2\n")
    assert_array_equal(values, VALUES)
    assert reader.notes == [f"rows of totals are left out: 1 (line {N + 2})"]


def test_status_words_are_counted_gaps_and_states_are_numbers(read):
    words = {0: "Bad Input", 40: "I/O Timeout", 41: "I/O Timeout", 100: "unavailable"}
    rows = [f"{k},{('Off', 'ON')[k % 2]},{words.get(k, k)}" for k in range(N)]
    values, reader = read("\n".join(["time,u,y", *rows]))
    assert_array_equal(values, [[k % 2, nan if k in words else k] for k in range(N)])
    assert reader.notes == ["words in 'y' are gaps: 4 ('Bad Input', 'I/O Timeout', 'unavailable')"]
    assert read("\n".join(["time,u,y", *rows]), rows=slice(1, 41))[1].notes[0].count(": 1 (")


@pytest.mark.parametrize(
    "torn", ["60,0.360,1,2", "60", "60,0.3.1,2", '60,"0.3', "\0\0\0", "6:,1,2"]
)
def test_keep_going_takes_a_torn_line_for_one_gap(read, torn):
    lines = table("time,u,y", "{k},{u},{y}").splitlines()
    lines[61] = torn
    with pytest.raises(ValueError, match=r"(line 62|never closed).*--keep-going"):
        read("\n".join(lines))
    values, reader = read("\n".join(lines), keep_going=True)
    assert_array_equal(values, np.where(np.arange(N)[:, None] == 60, nan, VALUES))
    assert "1 (line 62)" in reader.notes[0]


def long_frame():
    times = pd.date_range(START, periods=N, freq="min")[KEPT]
    wide = pd.DataFrame({"time": times, "u": VALUES[KEPT, 0], "y": VALUES[KEPT, 1], "mode": "heat"})
    return wide.melt("time", var_name="tag").astype({"value": str})


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
@pytest.mark.parametrize("by", ["tag", "time"])
def test_long_format(read, tmp_path, suffix, by):
    path, frame = (tmp_path / "long").with_suffix(suffix), long_frame()
    frame = frame[frame["tag"] != "mode"] if by == "tag" else frame
    frame = frame.sort_values(by, ascending=False).assign(unit=lambda f: f["tag"].map({"u": "V"}))
    writer = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}[suffix]
    writer(path, index=False)
    values, reader = read(path, ["U"])
    assert_array_equal(values, GAPPED)
    assert (reader.sample_time, reader.units) == (60, {"U": "V"})
    with pytest.raises(ValueError, match="'value' holds several signals in long format"):
        read(path, [], ["value"], resample=60)
    with pytest.raises(ValueError, match=r"no column 'z'.*the tags in 'tag' are .*'u'"):
        read(path, ["z"])


def test_long_format_with_numbers_for_tags_and_a_quality(read):
    rows = [
        f"{k},{tag},{k + tag},{'Bad' if k == 3 else 'Good'}" for k in range(6) for tag in (7, 8)
    ]
    values, _ = read("\n".join(["time,a,b,quality", *rows]), [7], [8], long=("a", "b"))
    assert_array_equal(values, [[nan, nan] if k == 3 else [k + 7, k + 8] for k in range(6)])


def test_each_structure_has_its_own_fields_and_time(read, tmp_path):
    def run(steps, seconds):
        return {"time": seconds * steps, "u": VALUES[steps, 0], "y": VALUES[steps, 1]}

    savemat(tmp_path / "a.mat", {"test": run(np.arange(len(KEPT)), 2.0), "train": run(KEPT, 0.1)})
    values, reader = read(tmp_path / "a.mat", ["train.u"], ["train.y"])
    assert_array_equal(values, GAPPED)
    assert reader.sample_time == 0.1
    both = np.rec.fromarrays(VALUES.T, names="u,y")
    np.savez(tmp_path / "one.npz", train=both)
    np.savez(tmp_path / "two.npz", train=both, test=both[:9])
    assert_array_equal(read(tmp_path / "one.npz")[0], VALUES)
    with pytest.raises(ValueError, match=r"'u' fits 'train.u', 'test.u'"):
        read(tmp_path / "two.npz")


def test_simulinks_signals_go_by_their_labels(read, tmp_path):
    signals = np.zeros(2, [("values", "O"), ("label", "O"), ("blockName", "O")])
    signals[:] = [(VALUES[:, 0], "u", "rig/In"), (VALUES[:, 1], "", "rig/y")]
    savemat(tmp_path / "v7.mat", {"yout": {"time": 0.1 * np.arange(N), "signals": signals}})
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        file["yout/time"] = [0.1 * np.arange(N)]
        for name, values in zip("uy", VALUES.T, strict=True):
            file[f"#refs#/{name}"], file[f"#refs#/{name}l"] = [values], np.uint16([[ord(name)]])
            file[f"#refs#/{name}l"].attrs["MATLAB_class"] = np.bytes_("char")
        for field, end in (("values", ""), ("label", "l")):
            links = [[file[f"#refs#/{name}{end}"].ref] for name in "uy"]
            file.create_dataset(f"yout/signals/{field}", data=links, dtype=h5py.ref_dtype)
    with open(tmp_path / "v73.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for name in ("v7.mat", "v73.mat"):
        values, reader = read(tmp_path / name)
        assert_array_equal(values, VALUES)
        assert reader.sample_time == 0.1


@pytest.mark.parametrize("start", [pd.Timestamp(START, tz="Europe/Berlin"), pd.Timedelta(0)])
def test_a_parquet_index_keeps_its_nanoseconds(read, tmp_path, start):
    index = start + pd.to_timedelta(10 * KEPT, "ns")
    pd.DataFrame(VALUES[KEPT], index, ["u", "y"]).to_parquet(tmp_path / "a.parquet")
    values, reader = read(tmp_path / "a.parquet")
    assert_array_equal(values, GAPPED)
    assert reader.sample_time == 1e-8


def test_a_visible_sheet_comes_first_and_its_times_need_no_unit(read, tmp_path):
    book = openpyxl.Workbook()
    for sheet, scale in ((book.active, 2), (book.create_sheet("shown"), 1)):
        sheet.append(["Time (min)", "u", "y"])
        for k in KEPT.tolist():
            sheet.append([timedelta(minutes=20 * k), *(scale * VALUES[k])])
    book.active.sheet_state, book.active = "hidden", 1
    book.save(tmp_path / "a.xlsx")
    values, reader = read(tmp_path / "a.xlsx")
    assert_array_equal(values, GAPPED)
    assert reader.sample_time == 1200


def test_uneven_times_are_refused_or_resampled(read):
    times = np.cumsum(np.random.default_rng(0).uniform(0.03, 0.17, 300))
    text = "time,u,y\n" + "".join(f"{t},{np.sin(t)},{np.sin(t - 0.5)}\n" for t in times)
    with pytest.raises(ValueError, match=r"is uneven.*--resample"):
        read(text)
    values, reader = read(text, resample=0.1)
    grid = times[0] + 0.1 * np.arange(len(values))
    assert reader.sample_time == 0.1 and abs(grid[-1] - times[-1]) < 0.1
    assert_allclose(values[1:-1], np.sin(grid[1:-1, None] - [0, 0.5]), atol=0.008)
    with pytest.raises(ValueError, match="both back and forth"):
        read(text + text.partition("\n")[2], resample=0.1)
    with pytest.raises(ValueError, match="needs a time column"):
        read(table("u,y", "{u},{y}"), resample=0.1)


def test_the_real_step_test_keeps_its_only_row_at_rest(read, data_folder):
    values, reader = read(data_folder / "tclab_step.csv", ["Q1"], ["T1"])
    assert (len(values), reader.sample_time) == (801, 1)
    assert_array_equal(values[:2], [[0, 20.9], [50, 20.9]])


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8")
        result, output = main(line.split()), capsys.readouterr()
        assert result == status, output.err
        return output.out + output.err

    return run


def test_units_are_kept_shown_and_checked(command, tmp_path):
    volts, same, milli = (
        table(f"time,u,y\nms,{units}", "{k},{u},{y}", KEPT)
        for units in ("V,<b>", "Volts,<B>", "mV,<b>")
    )
    text = command("fit a.csv -u u -y y --budget 20 -o m", a=volts, b=same, c=milli)
    assert "Sample time: 0.001 s, from column 'time', in ms." in text
    assert "y (<b>):" in text and "reads u (V)" in text and "have no row" in text
    assert streamgp.load("m").units == {"u": "V", "y": "<b>"}
    command("report m b.csv")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "free-run error (&lt;b&gt;)" in page and "(<b>)" not in page
    for line in ("simulate m c.csv", "watch c.csv --model m", "fit a.csv c.csv -u u -y y -o m"):
        assert "has 'u' in 'mV', but" in command(line, status=1)
    command("simulate m c.csv --ignore-units")


def test_files_at_two_rates_give_one_model_in_either_order(command):
    fast, slow = table("time,u,y", "{k},{u},{y}"), table("time,y,u", "{t},{u},{y}", range(60), 2)
    fit = "fit {} -u u -y y --budget 20 -o {}"
    assert "--resample 2" in command(fit.format("a.csv b.csv", "m"), status=1, a=fast, b=slow)
    command(fit.format("a.csv b.csv --resample 2", "m"))
    command(fit.format("b.csv a.csv --resample 2", "n"))
    records = [VALUES.reshape(-1, 2, 2).mean(axis=1).T, VALUES[:60].T[::-1]]
    twin = streamgp.Identifier(budget=20).fit_records(map(tuple, records))
    first, second = streamgp.load("m"), streamgp.load("n")
    assert first.options.sample_time == 2
    assert_array_equal(first.simulate(VALUES[:, 0]), second.simulate(VALUES[:, 0]))
    assert_allclose(first.simulate(VALUES[:, 0])[:, 0], twin.simulate(VALUES[:, 0]), atol=1e-6)


def test_watch_answers_a_repeated_stamp_but_learns_it_once(command):
    steps = [*range(30), 29, *range(30, 40)]
    lines = table("time,u,y", "{k},{u},{y}", steps).splitlines()
    lines.insert(21, "19,0.5,0.5")
    rows = command("watch a.csv -u u -y y --checkpoint m", a="\n".join(lines)).splitlines()
    assert [int(row.split(",")[0]) for row in rows[1:43]] == sorted([*steps, 19])
    assert streamgp.load("m").n_samples == 40


def test_redirected_output_is_utf_8_under_any_code_page(tmp_path):
    (tmp_path / "a.csv").write_text(table("u,温度", "{u},{y}", range(5)), encoding="utf-8")
    words = [sys.executable, "-m", "streamgp", "watch", tmp_path / "a.csv", "-u", "0", "-y", "1"]
    output = subprocess.check_output(words, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "measured 温度" in output.decode("utf-8")

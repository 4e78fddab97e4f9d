"""`streamgp watch`, on files and as a process behind a pipe."""

import csv
import io
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import streamgp
from streamgp.cli.main import main
from tests.plants import NOISE, coupled, plant, rms, state_of

U, Y = plant(700)
LINES = [f"{u!r},{y!r}\n" for u, y in zip(U.tolist(), Y.tolist(), strict=True)]
COLUMNS = ["-u", "u", "-y", "y"]


@pytest.fixture
def watch(tmp_path, capsys, monkeypatch):
    """Runs the command on some lines; returns its rows and its messages."""
    monkeypatch.chdir(tmp_path)

    def run(lines, *words, header="u,y\n", status=0):
        (tmp_path / "rows.csv").write_text(header + "".join(lines))
        result = main(["watch", "rows.csv", *words])
        out, err = capsys.readouterr()
        assert result == status, err
        if "--json" in words:
            return [json.loads(line) for line in out.splitlines()], err
        return list(csv.DictReader(io.StringIO(out))), err

    return run


@pytest.fixture
def start(tmp_path):
    """Starts the command behind pipes, and ends it with the test."""
    started = []

    def run(*words):
        command = [sys.executable, "-m", "streamgp", "watch", *COLUMNS, *words]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


def converse(process, lines):
    """Send each row only after the answer to the one before."""
    answers = []
    for number, line in enumerate(lines):
        process.stdin.write("u,y\n" * (number == 0) + line)
        process.stdin.flush()
        answers += [process.stdout.readline() for _ in range(1 + (number == 0))]
    return list(csv.DictReader(answers))


def column(rows, name):
    return np.array([float(row[name] or "nan") for row in rows])


def test_each_row_is_predicted_before_it_is_learned(watch):
    rows, _ = watch(LINES, *COLUMNS)
    model, expected = streamgp.Identifier(), []
    for u, y in zip(U, Y, strict=True):
        both = (model.predict_one(u, return_std=True, pooled=each) for each in (True, False))
        expected.append(np.ravel(list(both)) if model.n_samples else [np.nan] * 4)
        model.learn_one(u, y)
    mean, std, leading, usual = np.transpose(expected)
    np.testing.assert_array_equal(column(rows, "predicted y"), mean)
    np.testing.assert_allclose(column(rows, "std y"), std, rtol=1e-5)
    scores = abs(Y - leading) / usual
    np.testing.assert_allclose(column(rows, "score y")[16:], scores[16:], rtol=1e-3)
    assert rms((Y - mean)[300:]) < 1.3 * NOISE


def test_a_kill_loses_nothing_that_a_replay_cannot_restore(watch, start, tmp_path):
    whole, _ = watch(LINES, *COLUMNS, "--checkpoint", "whole.model")
    process = start("--checkpoint", "live.model", "--every", "0.02")
    before = converse(process, LINES[:300])
    deadline, path = time.monotonic() + 30, tmp_path / "live.model"
    while not path.exists() or streamgp.load(path).n_samples < 300:  # saved while input is idle
        assert time.monotonic() < deadline
        time.sleep(0.02)
    process.stdin.write("".join(LINES[300:600]))
    process.stdin.flush()
    process.stdout.readline()
    process.kill()
    process.wait()

    held = streamgp.load(path).n_samples
    after, messages = watch(LINES, "--checkpoint", "live.model", "--replay")
    assert f"at sample {held}" in messages
    assert before == whole[:300] and after == whole[held:]
    models = streamgp.load(path), streamgp.load("whole.model")
    assert state_of(models[0], tmp_path) == state_of(models[1], tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_request_to_stop_saves_every_answered_row(start, tmp_path, number):
    process = start("--checkpoint", "live.model", "--every", "1000")
    converse(process, LINES[:64])  # the last row sets off a refit
    process.send_signal(number)
    assert process.wait(60) == 128 + number
    assert "Traceback" not in process.stderr.read()
    assert streamgp.load(tmp_path / "live.model").n_samples == 64


def test_rows_that_continue_the_checkpoint_give_the_unbroken_result(watch):
    first, _ = watch(LINES[:333], *COLUMNS, "--checkpoint", "live.model")
    second, _ = watch(LINES[333:], "--checkpoint", "live.model")
    assert first + second == watch(LINES, *COLUMNS)[0]


def test_rows_lost_in_a_restart_raise_no_alarm_and_join_no_window(watch, tmp_path):
    watch(LINES[:400], *COLUMNS, "--checkpoint", "live.model")
    later = 450 + np.abs(Y[450:500] - Y[400]).argmax()
    rows, messages = watch(LINES[later:], "--checkpoint", "live.model")
    assert "new record" in messages and np.nanmax(column(rows, "score y")) < 4.5
    model = streamgp.Identifier(input_names="u", output_names="y")
    model.learn(U[:400], Y[:400])
    model.new_record()
    model.learn(U[later:], Y[later:])
    np.testing.assert_array_equal(streamgp.load("live.model").predict(U, Y), model.predict(U, Y))


def test_a_starting_model_is_left_alone_and_not_counted_in_a_replay(watch, tmp_path):
    model = streamgp.Identifier(input_names="u", output_names="y")
    model.learn(*plant(500, seed=1))
    model.save("fit.model")
    original = (tmp_path / "fit.model").read_bytes()
    words = "--model", "fit.model", "--checkpoint", "live.model", "--replay", "--freeze"
    first, second = watch(LINES[:100], *words)[0], watch(LINES, *words)[0]
    assert [int(row["sample"]) for row in first + second] == list(range(500, 1200))
    assert (tmp_path / "fit.model").read_bytes() == original
    assert len(streamgp.load("live.model").history) == len(model.history)
    assert "shorter than" in watch(LINES[:9], *words, status=1)[1]


def test_a_spike_stands_out_and_a_missing_output_is_still_predicted(watch):
    lines = list(LINES)
    lines[600], lines[650] = f"{U[600]},{Y[600] + 1}\n", f"{U[650]},\n"
    rows, _ = watch(lines, *COLUMNS)
    assert np.nanargmax(column(rows, "score y")) == 600
    assert rows[650]["score y"] == "" and abs(float(rows[650]["predicted y"]) - Y[650]) < 0.25


def test_several_outputs_as_json(watch):
    lines = [",".join(map(str, row)) + "\n" for row in np.hstack(coupled(300))]
    rows, _ = watch(lines, "-u", "a", "b", "-y", "=c", "d", "--json", header="a,b,=c,d\n")
    assert rows[0]["predicted"] == {"=c": None, "d": None}
    assert 300 < rows[-1]["std"]["d"] / rows[-1]["std"]["=c"] < 3000


@pytest.mark.parametrize(
    ("header", "change", "words"),
    [
        ("Run 3 of 2024\n\nU;Y (V)\n", {",": ";", ".": ","}, COLUMNS),
        ("\ufeffu\ty\r\n", {",": "\t", "\n": "\r\n\r\n"}, COLUMNS),
        ("Run 3\n", {",": "  "}, ["-u", "0", "-y", "1"]),
    ],
)
def test_tables_as_people_write_them(watch, header, change, words):
    lines = [line.translate(str.maketrans(change)) for line in LINES[:40]]
    rows, clean = watch(lines, *words, header=header)[0], watch(LINES[:40], *COLUMNS)[0]
    assert [list(row.values()) for row in rows] == [list(row.values()) for row in clean]


def test_a_jump_in_time_is_a_gap(watch):
    stamps = [f"2024-05-01 10:{k // 60:02}:{k % 60:02}" for k in range(400)]
    timed = [f"{stamps[k]},{LINES[k]}" for k in range(400) if not 300 <= k < 310]
    rows, _ = watch(timed, *COLUMNS, header="time,u,y\n")
    gaps, _ = watch([*LINES[:300], *[",\n"] * 10, *LINES[310:400]], *COLUMNS)
    assert rows[300]["time"] == stamps[310] and rows[300]["sample"] == "310"
    np.testing.assert_allclose(column(rows, "predicted y")[300:], column(gaps, "predicted y")[310:])
    assert "goes back" in watch(timed + timed, *COLUMNS, header="time,u,y\n", status=1)[1]


@pytest.mark.parametrize("bad", ["0.5,oops\n", "0.5\n", "1e200,1\n", '0.5,"1\n'])
def test_a_bad_row_stops_the_watch_or_becomes_a_gap(watch, bad):
    lines = [*LINES[:50], bad, *LINES[51:80]]
    rows, message = watch(lines, *COLUMNS, "--checkpoint", "live.model", status=1)
    assert "line 52" in message and len(rows) == streamgp.load("live.model").n_samples == 50
    rows, message = watch(lines, *COLUMNS, "--keep-going")
    assert "warning" in message and rows == watch([*LINES[:50], ",\n", *LINES[51:80]], *COLUMNS)[0]


def test_a_blank_line_in_a_single_column_is_one_warning(watch):
    rows, message = watch(
        ["1\n", "\n", "2\n", "3\n", "4\n"], "-y", "y", "--keep-going", header="y\n"
    )
    assert message.count("warning") == 1 and rows[-1]["measured y"] == "4.0"


def test_scores_wait_for_enough_measurements_however_slow(watch):
    lines = [line if k % 10 == 0 else f"{U[k]},\n" for k, line in enumerate(LINES)]
    scores = column(watch(lines, *COLUMNS)[0], "score y")
    assert np.isnan(scores[:160]).all() and np.isfinite(scores[600::10]).all()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "-y"),
        (["-y", "z"], "no column 'z'"),
        ([*COLUMNS, "--replay"], "needs a --checkpoint"),
        ([*COLUMNS, "--every", "0"], "--every"),
        ([*COLUMNS, "--delay", "10001"], "--delay must be"),
        ([*COLUMNS, "--fixed"], "needs a fitted --model"),
        ([*COLUMNS, "--false-alarm-rate", "0.001"], "needs --fixed"),
        (["--checkpoint", "live.model", "--fixed", "--freeze"], "takes no --freeze"),
        (["--checkpoint", "live.model", "--fixed"], "a monitor needs 20"),
        ([*COLUMNS, "--rows", "9:"], "start at 9, of 9"),
        ([*COLUMNS, "--checkpoint", "rows.csv"], "reads that file"),
        ([*COLUMNS, "--checkpoint", "notes.txt"], "not a streamgp model"),
        ([*COLUMNS, "--checkpoint", "nowhere/live.model"], "folder does not exist"),
        (["--checkpoint", "live.model", "--budget", "50"], "keeps its options"),
        (["--checkpoint", "live.model", "-y", "y", "w"], "-y gives 2 columns"),
    ],
)
def test_mistakes_are_named_and_change_no_file(watch, tmp_path, words, cause):
    watch(LINES[:9], *COLUMNS, "--checkpoint", "live.model")
    (tmp_path / "notes.txt").write_text("keep me")
    saved = (tmp_path / "live.model").read_bytes()
    assert cause in watch(["1,2,3\n"] * 9, *words, header="u,y,w\n", status=1)[1]
    assert (tmp_path / "live.model").read_bytes() == saved
    assert (tmp_path / "notes.txt").read_text() == "keep me"


def test_no_answer_comes_before_the_first_measurement(watch):
    lines = [line if k % 10 == 7 else f"{U[k]},\n" for k, line in enumerate(LINES[:120])]
    rows, _ = watch(lines, *COLUMNS)
    assert {row["predicted y"] + row["std y"] for row in rows[:8]} == {""}
    assert np.isfinite(column(rows, "predicted y")[8:]).all()
    assert column(rows, "std y")[8:].min() > NOISE


def test_a_debutanizer_with_late_analyses(watch, data_folder):
    record = np.loadtxt(data_folder / "debutanizer_data.txt", skiprows=5)
    y, arriving = record[:, 7].copy(), np.full(len(record), np.nan)
    arriving[8::10] = y[:-8:10]
    lines = [
        ",".join(map(str, [*u, a])) + "\n" for u, a in zip(record[:, :7], arriving, strict=True)
    ]
    rows, _ = watch(lines, "-u", *"abcdefg", "-y", "y", "--delay", "8", header="a,b,c,d,e,f,g,y\n")
    errors, std = column(rows, "predicted y") - y, column(rows, "std y")
    half = len(y) // 2
    assert rms(errors[half:]) < 0.077 and np.mean((abs(errors) < 1.96 * std)[half:]) >= 0.88
    expected = (abs(errors) / std)[1200:-8:10]
    np.testing.assert_allclose(column(rows, "score y")[1208::10], expected, rtol=1e-3)


def back_dated(with_inputs):
    """Every fourth value comes in a row of its own, after the sample two later."""
    lines = []
    for k in range(200):
        lines.append(f"{60 * k},{U[k]},\n")
        if k % 4 == 2 and k > 4:
            lines.append(f"{60 * (k - 2)},{U[k - 2] if with_inputs else ''},{Y[k - 2]}\n")
    return lines


@pytest.mark.parametrize("with_inputs", [False, True])
def test_a_back_dated_row_is_a_late_value_and_no_sample(watch, with_inputs):
    rows, _ = watch(back_dated(with_inputs), *COLUMNS, header="time,u,y\n")
    assert [int(row["sample"]) for row in rows] == [int(row["time"]) // 60 for row in rows]
    delayed = [f"{U[k]},{Y[k - 3] if k % 4 == 3 and k > 4 else ''}\n" for k in range(200)]
    expected = column(watch(delayed, *COLUMNS, "--delay", "3")[0], "predicted y")
    np.testing.assert_allclose(
        column(rows, "predicted y"), expected[column(rows, "sample").astype(int)], atol=1e-5
    )


def test_late_values_survive_a_checkpoint_and_too_old_ones_are_named(watch, tmp_path):
    lines, words, header = back_dated(False), [*COLUMNS, "--checkpoint"], "time,u,y\n"
    watch(lines, *words, "whole.model", header=header)
    watch(lines[:123], *words, "live.model", header=header)
    watch(lines, *words, "live.model", "--replay", header=header)
    states = [state_of(streamgp.load(f"{name}.model"), tmp_path) for name in ("whole", "live")]
    assert states[0] == states[1]
    lines[20:] = ["-600,,1.0\n", lines[20]]
    assert "-600 is back-dated" in watch(lines, *COLUMNS, header=header, status=1)[1]
    assert watch(lines, *COLUMNS, "--keep-going", header=header)[0][-1]["sample"] == "17"


def test_a_fixed_model_finds_a_drifting_sensor_across_checkpoints(watch, tmp_path):
    model = streamgp.Identifier(input_names="u", output_names="y", budget=100)
    model.fit(*plant(1000, seed=1)).save("fit.model")
    u, y = plant(1500)
    y += 3 * y.std() * np.clip(np.arange(-400, 1100) / 1000, 0, 1)
    lines = [f"{a},{b}\n" for a, b in zip(u, y, strict=True)]
    words = "--model", "fit.model", "--fixed", "--checkpoint", "live.model"
    rows, _ = watch(lines[:420], *words)
    more, messages = watch(lines[:900], *words, "--replay")
    rows += more + watch(lines[900:], *words)[0]
    alarm, expected = column(rows, "alarm y"), model.monitor().update_many(u, y)
    first = alarm.argmax()
    assert 420 < first < 500 and alarm[first:].all() and not column(rows, "outside y").any()
    assert f"Sample {1000 + first:,}, y: the plant or the sensor has changed" in messages
    np.testing.assert_allclose(column(rows, "score y"), expected.score, rtol=1e-3, atol=1e-9)
    assert state_of(streamgp.load("live.model"), tmp_path) == state_of(model, tmp_path)
    assert watch(lines[:9], *words, "--json")[0][-1]["alarm"] == {"y": True}
    assert "give --fixed" in watch(lines, "--checkpoint", "live.model", status=1)[1]
    assert "keeps" in watch(lines, *words, "--false-alarm-rate", "1e-3", status=1)[1]

    (tmp_path / "live.model").unlink()
    watch(lines[:100], *words)
    rows, messages = watch(lines[150 + np.abs(y[150:200] - y[100]).argmax() : 400], *words)
    assert "new record" in messages and not column(rows, "alarm y").any()

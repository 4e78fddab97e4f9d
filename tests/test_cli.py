"""The fit, simulate and demo commands."""

import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamgp
from streamgp.cli.main import main

INPUT, OUTPUT = "<b>x</b>", "=1+1"


def plant(n, seed):
    random = np.random.default_rng(seed)
    u, y = random.uniform(-2, 2, n), np.zeros(n)
    for k in range(2, n):
        y[k] = 0.6 * y[k - 1] - 0.1 * y[k - 2] + np.tanh(u[k - 1]) + random.normal(0, 0.05)
    return u, y


def write(path, columns):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *np.column_stack(list(columns.values())).tolist()])
    return path


def succeed(capsys, *words):
    status = main(list(map(str, words)))
    output = capsys.readouterr()
    assert status == 0, output.err
    return output.out


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    for name, n, seed in (("train.csv", 800, 0), ("test.csv", 300, 1)):
        u, y = plant(n, seed)
        write(folder / name, {"time": 0.5 * np.arange(n), INPUT: u, OUTPUT: y})
    words = [folder / "train.csv", "-u", INPUT, "-y", OUTPUT, "-o", folder / "p.model"]
    assert main(["fit", *map(str, words)]) == 0
    return folder


def test_fit_gives_the_model_of_the_library(folder):
    model, (u, y) = streamgp.load(folder / "p.model"), plant(300, 1)
    assert (model.input_names, model.output_names) == ((INPUT,), (OUTPUT,))
    assert model.options.sample_time == 0.5
    twin = streamgp.Identifier().fit(*plant(800, 0))
    assert_allclose(model.simulate(u, y[:50]), twin.simulate(u, y[:50]), atol=1e-8)


@pytest.mark.parametrize(
    ("horizon", "kind"), [(None, "free-run"), (1, "one-step-ahead"), (3, "3-step-ahead")]
)
def test_each_score_says_which_error_it_is(folder, capsys, horizon, kind):
    model, (u, y) = streamgp.load(folder / "p.model"), plant(300, 1)
    u, y = u[100:], y[100:]
    mean = model.predict(u, y, horizon) if horizon else model.simulate(u, y[:20])
    rmse = np.sqrt(np.mean((mean - y)[20:] ** 2))
    words = ["simulate", folder / "p.model", folder / "test.csv", "--rows", "100:", "--init", 20]
    words += ["--horizon", horizon] if horizon else []
    result = json.loads(succeed(capsys, *words, "--json"))
    assert result["rmse"] == {OUTPUT: pytest.approx(rmse)}
    assert (result["error"], result["samples"]) == (kind, {OUTPUT: 180})
    assert succeed(capsys, *words).startswith(f"{OUTPUT}: {kind} RMSE {rmse:.4g}")
    assert rmse < 0.1


def test_the_csv_keeps_gaps_and_names_as_text(folder, tmp_path, capsys):
    u, y = plant(300, 1)
    y[70] = np.nan
    other = write(tmp_path / "other.csv", {"b": y, "a": u})
    words = [folder / "p.model", other, "-u", "a", "-y", 0, "-o", tmp_path / "out.csv"]
    succeed(capsys, "simulate", *words)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == [f"{word} {OUTPUT}" for word in ("measured", "simulated", "std")]
    assert rows[70][0] == ""
    expected = streamgp.load(folder / "p.model").simulate(u, y[:50], return_std=True)
    written = [[float(cell or "nan") for cell in row] for row in rows]
    assert_allclose(written, np.column_stack([y, *expected]))


def test_a_file_of_inputs_alone(folder, tmp_path, capsys):
    path = write(tmp_path / "step.csv", {INPUT: np.ones(40)})
    succeed(capsys, "simulate", folder / "p.model", path, "--inputs-only", "-o", tmp_path / "y.csv")
    measured, simulated, _ = np.genfromtxt(tmp_path / "y.csv", delimiter=",", skip_header=1).T
    assert np.isnan(measured).all()
    assert simulated[-1] == pytest.approx(2 * np.tanh(1), abs=0.1)


def test_several_files_are_several_records_and_options_arrive(folder, tmp_path, capsys):
    options = ["--budget", 40, "--dead-time", 1, "--no-integrator", "--sample-time", 2]
    files = [folder / "train.csv", folder / "test.csv"]
    succeed(
        capsys, "fit", *files, "-u", 1, "-y", 2, "--rows", ":250", *options, "-o", tmp_path / "m"
    )
    twin = streamgp.Identifier(budget=40, dead_time=1, integrator=False, sample_time=2)
    (u, y), other = plant(300, 1), plant(800, 0)
    twin.fit_records([(u[:250], y[:250]), (other[0][:250], other[1][:250])])
    model = streamgp.load(tmp_path / "m")
    assert model.options == twin.options
    assert_allclose(model.predict(u, y), twin.predict(u, y), atol=1e-8)


def test_no_input_and_standard_input(folder, tmp_path, capsys):
    y = [0.3]
    for _ in range(400):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    path = write(tmp_path / "map.csv", {"y": y})
    succeed(capsys, "fit", path, "-y", "y", "-o", tmp_path / "m")
    words = ["simulate", tmp_path / "m", "-", "--horizon", "1", "--json"]
    output = subprocess.check_output(
        [sys.executable, "-m", "streamgp", *words], input=path.read_bytes()
    )
    assert json.loads(output)["rmse"]["y"] < 0.02


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit none.csv -y 2 -o p.model", "none.csv"),
        ("fit train.csv -y level -o p.model", "no column 'level'; the columns are 'time'"),
        ("fit train.csv -u 2 -y 2 -o p.model", "chosen twice"),
        ("fit train.csv -y 2 --budget 0 -o p.model", "budget must be"),
        ("fit train.csv -y 2 --rows 900: -o p.model", "no rows are chosen"),
        ("fit train.csv spoilt.csv -u 1 -y 2 --rows :9 -o p.model", "spoilt.csv: line 4"),
        ("fit train.csv slow.csv -u 1 -y 2 --rows :9 -o p.model", "sample time of 5"),
        ("fit slow.csv -u 1 -y empty -o p.model", "'empty' has fewer than 2 numbers"),
        ("fit train.csv -y 2 -o none/p.model", "folder does not exist"),
        ("fit train.csv -y 2 -o train.csv", "this command reads that file"),
        ("fit train.csv -y 2 -o test.csv", "exists and is not a model"),
        ("simulate train.csv test.csv", "not a streamgp model"),
        ("simulate p.model slow.csv", "no column .* -u and -y say where"),
        ("simulate p.model slow.csv -u 1 -y 2", "sample time of 5, but the model has 0.5"),
        ("simulate p.model test.csv -u 0 1", "-u gives 2 columns"),
        ("simulate p.model test.csv --init 300", "--init must be from 0 to 299"),
        ("simulate p.model test.csv --horizon 0", "horizon must be"),
        ("simulate p.model test.csv -o p.model", "this command reads that file"),
        ("simulate p.model slow.csv -u 1 -y 3 --no-time --init 1", "no measured outputs"),
        ("demo --samples 5", "--samples must be"),
    ],
)
def test_errors_name_the_cause_and_change_nothing(folder, monkeypatch, capsys, command, message):
    monkeypatch.chdir(folder)
    (folder / "spoilt.csv").write_text("t,u,y\n0,1,1\n0.5,2,2\n1,3,oops\n")
    (folder / "slow.csv").write_text("t,u,y,empty\n0,1,1,\n5,2,2,\n10,3,3,\n")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(command.split()) == 1
    output = capsys.readouterr()
    assert re.search(f"streamgp: error: .*{message}", output.err)
    assert output.out == ""
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_help_does_not_wait_for_numba_or_scipy():
    program = (
        "import sys, streamgp.cli.fit; assert not {'numba', 'scipy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_demo_beats_the_linear_model_and_draws(tmp_path, capsys):
    output = succeed(capsys, "demo", "--samples", 8000, "-o", tmp_path / "demo.png")
    ours, linear = map(float, re.findall(r"([\d.]+) mV +[\d.]+%", output))
    assert "simulated" in output
    assert ours < linear / 5
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")

"""The exported C and CasADi functions against the model that they came from."""

import copy
import ctypes
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from scipy.io import loadmat

import streamgp
from streamgp.cli.main import main
from streamgp.export import to_c, to_casadi
from streamgp.models.weights import Weights
from tests.control_models import HOSTILE, KINDS, learned, record, unstable
from tests.pools import install

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wshadow", "-Wconversion", "-O2"]
REAL = {
    "Wiener-Hammerstein": ("WienerHammerBenchMark.mat", "uBenchMark", "yBenchMark", 5200),
    "Silverbox": ("SNLS80mV.mat", "V1", "V2", 40650),
}
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def compile_c(*arguments):
    result = subprocess.run(["cc", *STRICT, *arguments, "-lm"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def library(model, folder):
    (folder / "model.c").write_text(to_c(model), encoding="ascii")
    compile_c("-shared", "-fPIC", folder / "model.c", "-o", folder / "model.so")
    return ctypes.CDLL(str(folder / "model.so"))


def doubles(values):
    return None if values is None else (ctypes.c_double * np.size(values))(*np.ravel(values))


def run_c(compiled, u, y, measured):
    """Predictions (n, q) and return codes, with the first `measured` outputs fed back."""
    state = doubles(np.full(100_000, np.nan))
    u = [None] * len(y) if u is None else u
    compiled.model_reset(state, doubles(u[0]), doubles(y[0]) if measured else None)
    rows, codes = [], []
    for t in range(len(y)):
        out, known = doubles(np.zeros(np.size(y[0]))), doubles(y[t] if t < measured else None)
        codes.append(compiled.model_step(state, doubles(u[t]), known, out))
        rows.append(list(out))
    return np.reshape(rows, np.shape(y)), codes


def run_casadi(step, model, u, y, init):
    x, rows = model.stepper(None if u is None else u[:init], y[:init]).state, []
    for t in range(init, len(y)):
        x, out = step(x, [] if u is None else u[t])
        rows.append(out.full().ravel())
    return np.reshape(rows, np.shape(y[init:]))


@cache
def real(folder, name):
    file, input_name, output_name, start = REAL[name]
    data = loadmat(folder / file)
    u, y = data[input_name].ravel()[start:], data[output_name].ravel()[start:]
    return streamgp.Identifier().fit(u[:20_000], y[:20_000]), u[30_000:30_250], y[30_000:30_250]


@pytest.fixture(params=[*KINDS, *REAL])
def case(request):
    """A model, a record, and how many of its outputs are measured before the free run."""
    if request.param in REAL:
        return *real(request.getfixturevalue("data_folder"), request.param), 50
    if request.param == "no input":  # chaos doubles a rounding error about every second step
        return learned("no input"), *record("no input", 60), 50
    return learned(request.param), *record(request.param, 250), 50


def assert_same(found, expected):
    scale = np.maximum(np.std(expected, axis=0), 1.0)
    np.testing.assert_allclose(found / scale, expected / scale, rtol=0, atol=1e-9)


@needs_cc
def test_c_agrees_with_simulate_and_predict(case, tmp_path):
    model, u, y, init = case
    compiled = library(model, tmp_path)
    free, codes = run_c(compiled, u, y, init)
    assert not any(codes)
    assert_same(free[init:], model.simulate(u, y[:init], steps=len(y))[init:])
    assert_same(run_c(compiled, u, y, len(y))[0], model.predict(u, y))


def test_casadi_agrees_with_simulate(case):
    pytest.importorskip("casadi")
    model, u, y, init = case
    found = run_casadi(to_casadi(model), model, u, y, init)
    assert_same(found, model.simulate(u, y[:init], steps=len(y))[init:])


def test_casadi_differentiates_to_the_jacobians():
    casadi = pytest.importorskip("casadi")
    model, (u, y) = copy.deepcopy(learned("coupled")), record("coupled")
    model.new_record()
    install(model, [], Weights.single(2))  # no hidden state holds the past
    step = to_casadi(model)
    x = casadi.SX.sym("x", step.size1_in("x"))
    slope = casadi.Function("slope", [x], [casadi.jacobian(step(x, u[-1])[1], x)])
    found = slope(model.stepper(u[:-1], y[:-1]).state).full().reshape(2, -1, 4)
    by_u, by_y = model.jacobians(u, y)
    expected = np.concatenate([by_y[-1], by_u[-1]], axis=1)[:, :, 1:].transpose(0, 2, 1)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


@needs_cc
def test_c_treats_gaps_and_a_missing_start_like_the_model(tmp_path):
    model, (u, y) = learned("coupled"), record("coupled")
    compiled = library(model, tmp_path)
    assert_same(run_c(compiled, u, y, 0)[0], model.simulate(u))
    u[20, 0], u[40], y[30, 1], y[60:70], y[80, 0] = np.nan, np.nan, np.nan, np.nan, np.inf
    assert_same(run_c(compiled, u, y, len(y))[0], model.predict(u, y))


@needs_cc
def test_c_reports_divergence(tmp_path):
    compiled = library(unstable(), tmp_path)
    codes = run_c(compiled, np.ones(20_000), np.zeros(20_000), 1)[1]
    assert not any(codes[:100]) and all(codes[-100:])


@needs_cc
def test_names_stay_text_in_c(tmp_path):
    compiled = library(learned("hostile"), tmp_path)
    inputs = (ctypes.c_char_p * 3).in_dll(compiled, "model_inputs")
    outputs = (ctypes.c_char_p * 2).in_dll(compiled, "model_outputs")
    assert [*inputs, *outputs] == [*map(str.encode, HOSTILE[:2]), None, HOSTILE[2].encode(), None]


@needs_cc
@pytest.mark.skipif(not shutil.which("nm"), reason="no nm")
def test_c_needs_no_allocation_and_keeps_no_state(tmp_path):
    (tmp_path / "model.c").write_text(to_c(learned("deep")))
    compile_c("-c", tmp_path / "model.c", "-o", tmp_path / "model.o")
    listed = subprocess.run(["nm", tmp_path / "model.o"], capture_output=True, text=True).stdout
    symbols = [line.split()[-2:] for line in listed.splitlines()]
    needed = {name.strip("_") for kind, name in symbols if kind == "U"}
    assert "exp" in needed
    assert needed - {"sqrt"} <= {
        "exp",
        "memmove",
        "memcpy",
        "memset",
        "stack_chk_fail",
        "GLOBAL_OFFSET_TABLE",
    }
    assert not [name for kind, name in symbols if kind in "bBC"]


@needs_cc
def test_two_models_link_into_one_program_through_their_headers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("plain", "linear"):
        learned(name).save("saved.model")
        assert main(["export", "saved.model", "-o", f"{name}.c"]) == 0
    (tmp_path / "main.c").write_text(
        '#define PLAIN_HEADER_ONLY\n#include "plain.c"\n#include "linear.c"\n#include <stdio.h>\n'
        '#include "plain.c"\n#include "linear.c"\n'  # as through another header
        "int main(void) { plain_state a; linear_state b; double u = 1.0, y[2];\n"
        "plain_reset(&a, &u, NULL); linear_reset(&b, &u, NULL);\n"
        "plain_step(&a, &u, NULL, y); linear_step(&b, &u, NULL, y + 1);\n"
        'printf("%.17g %.17g %g", y[0], y[1], PLAIN_SAMPLE_TIME); return 0; }\n'
    )
    compile_c("main.c", "plain.c", "-o", "program")
    printed = subprocess.run(["./program"], capture_output=True, text=True).stdout
    expected = [learned(name).simulate([1.0])[0] for name in ("plain", "linear")]
    assert list(map(float, printed.split())) == pytest.approx([*expected, 0.1], abs=1e-9)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learned("plain").save("saved.model")
    return learned("plain")


def test_the_command_prints_c_and_saves_casadi(saved, capsys):
    assert main(["export", "saved.model", "--name", "rig"]) == 0
    assert capsys.readouterr().out == to_c(saved, "rig")
    casadi = pytest.importorskip("casadi")
    assert main(["export", "saved.model", "-o", "2nd rig.casadi"]) == 0
    step, (u, y) = casadi.Function.load("2nd rig.casadi"), record("plain")
    assert step.name() == "model"
    assert_same(run_casadi(step, saved, u, y, 5), saved.simulate(u, y[:5])[5:])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "saved.model"], "reads that file"),
        (["-o", "log.csv"], "neither .c nor .casadi"),
        (["-o", "nowhere/a.c"], "folder does not exist"),
        (["--format", "casadi"], "needs a file"),
        (["-o", "a.c", "--name", "a */ b"], "must be a letter"),
        (["-o", "a.casadi", "--name", "jac"], "must be a letter"),
        (["-o", "a.casadi"], "pip install casadi"),
    ],
)
def test_the_command_refuses_and_writes_nothing(
    saved, words, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "casadi", None)
    assert main(["export", "saved.model", *words]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["saved.model"]

"""The exported C in single precision, and what it says of wild values and of new ground."""

import subprocess
from functools import cache

import numpy as np
import pytest

import streamgp
from streamgp.cli.main import main
from streamgp.export import c, to_c
from tests import plants
from tests.control_models import learned, record
from tests.test_export import compile_c, needs_cc

pytestmark = needs_cc
# Reads rows of outputs and inputs. Writes the predictions, then what it found of the first output.
DRIVER = """
#include <stdio.h>
int main(void) {
    REAL row[MODEL_OUTPUTS + MODEL_INPUTS], y[MODEL_OUTPUTS];
    model_state state;
    for (int t = 0; fread(row, sizeof row, 1, stdin); t++) {
        if (!t) model_reset(&state, row + MODEL_OUTPUTS, row);
        if (model_step(&state, row + MODEL_OUTPUTS, row, y)) return 1;
        REAL found[3] = {state.std[0], (REAL)state.outside, (REAL)state.ignored[0]};
        fwrite(y, sizeof y, 1, stdout);
        fwrite(found, sizeof found, 1, stdout);
    }
    return 0;
}
"""


def program(model, folder, float32=True):
    """Compile it. The result gives the predictions, std, outside and ignored for u and y."""
    real, kind = ("float", np.float32) if float32 else ("double", np.float64)
    (folder / "run.c").write_text(to_c(model, float32=float32) + DRIVER.replace("REAL", real))
    compile_c("-Wdouble-promotion", "-O1", folder / "run.c", "-o", folder / "run")

    def run(u, y):
        rows = np.column_stack([y, u]).astype(kind).tobytes()
        out = subprocess.run([folder / "run"], input=rows, capture_output=True, check=True).stdout
        table = np.frombuffer(out, kind).reshape(len(y), -1)
        return table[:, :-3].reshape(y.shape), *table[:, -3:].T

    return run


def free_run_error(model, u, y, folder):
    hidden = y.copy()
    hidden[50:] = np.nan
    errors = program(model, folder)(u, hidden)[0] - model.simulate(u, y[:50])
    return (np.abs(errors[50:]) / y.std(axis=0)).max()


@pytest.mark.parametrize("kind", ["scaled", "coupled", "integrator", "saturating", "deep"])
def test_single_precision_follows_simulate(kind, tmp_path):
    assert free_run_error(learned(kind), *record(kind, 1000), tmp_path) < 1e-3
    assert "double" not in to_c(learned(kind), float32=True)


@cache
def cancelling():
    """Wide Gaussians on a nearly noise-free cubic get huge weights."""
    u = np.random.default_rng(0).uniform(-1, 1, 600)
    kernel = streamgp.Isotropic(memory=1, p=1, theta=(30.0, 1e4, 1e-3, 1e-8), threshold=1e-11)
    y = np.roll(u, 1) ** 3
    return streamgp.Identifier(kernel=kernel).fit(u, y), u, y


def test_terms_that_cancel_are_summed_on_pairs_of_floats(tmp_path, monkeypatch):
    assert free_run_error(*cancelling(), tmp_path) < 1e-5
    monkeypatch.setattr(c, "_CANCELLING", np.inf)
    assert free_run_error(*cancelling(), tmp_path) > 1e-3


@pytest.mark.parametrize("float32", [False, True])
def test_wild_measurements_are_gaps_but_a_lasting_change_is_believed(float32, tmp_path):
    model, (u, y) = learned("plain"), record("plain", 400)
    run, spoilt = program(model, tmp_path, float32), y.copy()
    spoilt[[5, 100, 131]], spoilt[130], spoilt[200:230] = -9999.0, np.nan, -9999.0
    spoilt[160:163] += 3.0
    wild = np.abs(spoilt - y) > 1
    predicted, _, _, ignored = run(u, spoilt)
    np.testing.assert_array_equal(ignored, wild)
    gaps = np.where(wild, np.nan, spoilt)
    np.testing.assert_allclose(predicted, model.predict(u, gaps), atol=1e-4)
    assert run(u, y + 30.0 * (np.arange(400) >= 300))[3][299:304].tolist() == [0, 1, 1, 1, 0]


@pytest.mark.parametrize("kind", ["plain", "linear"])
def test_the_std_is_near_the_models_and_new_ground_is_flagged(kind, tmp_path):
    model, (u, y) = learned(kind), record(kind, 600)
    run = program(model, tmp_path)
    _, std, outside, _ = run(u, y)
    ratio = (std / model.predict(u, y, return_std=True)[1])[50:]
    assert np.abs(np.percentile(ratio, [5, 95]) - 1).max() < 0.15 and outside[50:].mean() < 0.01
    u[300:320] = 6.0
    _, wider, outside, _ = run(
        u, plants.respond(u, shape=np.tanh if kind == "plain" else np.positive)
    )
    assert outside[300:320].all() and not outside[400:].any() and wider[310] > std[310]


def test_the_command_writes_single_precision(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    learned("linear").save("m.model")
    assert main(["export", "m.model", "--float32"]) == 0
    assert capsys.readouterr().out == to_c(learned("linear"), float32=True)
    assert main(["export", "m.model", "--float32", "-o", "m.casadi"]) == 1
    assert "is for C" in capsys.readouterr().err

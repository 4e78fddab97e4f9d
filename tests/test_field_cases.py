"""Simulated plants on which a one-step regression goes wrong: step tests, poor data, runaways."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from streamgp import DivergenceError, Identifier
from streamgp.benchmarks.plants import read_record
from streamgp.cli.main import main
from tests.plants import respond, rms

GAIN, AMBIENT = 0.7, 21.0


def heater(u, random):
    """Time constants of 140 and 20 samples, from rest, with sensor noise."""
    y = GAIN * u
    for pole in np.exp([-1 / 140, -1 / 20]):
        y = lfilter([0, 1 - pole], [1, -pole], y)
    return AMBIENT + y + 0.1 * random.standard_normal(len(u))


def drifting(random, n, std):
    return std * lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], random.standard_normal(n + 500))[500:]


def settled(model, level):
    return model.simulate(np.r_[0.0, np.full(3000, level)], [AMBIENT])[-1]


def coverage(measured, mean, std):
    return np.mean(np.abs(measured - mean)[50:] < 1.96 * std[50:])


@pytest.mark.parametrize("rest, seed", [(10, 0), (30, 1), (60, 2), (200, 3)])
def test_one_step_gives_the_gain_and_the_resting_level(rest, seed):
    u = np.r_[np.zeros(rest), np.full(800, 50.0)]
    model = Identifier().fit(u, heater(u, np.random.default_rng(seed)))
    assert settled(model, 0.0) == pytest.approx(AMBIENT, abs=0.5)
    assert (settled(model, 50.0) - settled(model, 0.0)) / 50 == pytest.approx(GAIN, rel=0.05)
    system = model.linearize(25.0)
    gain = system.C @ np.linalg.solve(np.eye(len(system.A)) - system.A, system.B) + system.D
    assert gain.item() == pytest.approx(GAIN, rel=0.05)
    assert model.notices == [
        "u0: poor excitation: it changed only once, so other levels are extrapolated"
    ]


def test_a_measured_step_test(data_folder):
    table = pd.read_csv(data_folder / "tclab_step.csv")
    model, rest = Identifier().fit(table["Q1"].to_numpy(), table["T1"].to_numpy()), table["T1"][0]
    run = model.simulate(np.r_[0.0, np.full(3000, 50.0)], [rest]) - rest
    assert run[-1] / 50 == pytest.approx(0.70, abs=0.04)
    # Smith's two-point rule for the nearest first-order model with dead time.
    early, late = (np.argmax(run > share * run[-1]) - 1 for share in (0.283, 0.632))
    assert 130 <= 1.5 * (late - early) <= 165 and 10 <= late - 1.5 * (late - early) <= 25
    assert model.simulate(np.zeros(3000), [rest])[-1] == pytest.approx(rest, abs=1.0)


def test_the_order_of_experiments_changes_nothing():
    random = np.random.default_rng(0)
    inputs = np.r_[np.zeros(20), np.full(400, 50.0)], np.repeat([0.0, 80.0, 20.0], [30, 250, 200])
    records = [(u, heater(u, random)) for u in inputs]
    first, second = (Identifier().fit_records(each) for each in (records, records[::-1]))
    np.testing.assert_array_equal(first.simulate(inputs[1]), second.simulate(inputs[1]))
    assert settled(first, 0.0) == pytest.approx(AMBIENT, abs=0.5)
    assert settled(first, 60.0) == pytest.approx(AMBIENT + 60 * GAIN, abs=1.0)


@pytest.mark.parametrize("records", [[], [(1, 2, 3)], [np.ones(5)]])
def test_records_must_be_pairs(records):
    with pytest.raises(ValueError, match="pairs"):
        Identifier().fit_records(records)


@pytest.mark.parametrize("n, seed", [(300, 0), (300, 5), (600, 1), (1000, 2)])
def test_steps_with_drifting_noise_give_a_bounded_run(n, seed):
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(0, 100, 1000), 100)
    y = heater(u[:n], random) + drifting(random, n, 2.0)
    model = Identifier()
    model.learn(u[:n], y)
    assert model.n_skipped == 0  # a young model takes no large step for a wild input
    for _ in range(2):
        run = model.simulate(u, y[:20])
        assert np.abs(run).max() < 300  # over 100,000 samples, in which an integrator runs off
        model.refit()


def test_a_measured_structure_with_many_modes_is_simulated(data_folder):
    train, tests, init = read_record(data_folder / "plants" / "steel_subframe.npz")
    model = Identifier().fit(train.u[:3000], train.y[:3000, 0])
    for u, y in (train, *tests.values()):
        assert rms(model.simulate(u, y[:init, 0]) - y[:, 0]) < 0.25 * y[:, 0].std()


@pytest.mark.parametrize("seed", range(3))
def test_after_one_sine_the_band_covers_white_noise_and_a_notice_says_why(seed):
    random = np.random.default_rng(seed)

    def linear(u):
        return respond(u, shape=np.positive) + 0.02 * random.standard_normal(len(u))

    u, white = np.sin(random.uniform(0.05, 0.5) * np.arange(1000)), random.normal(size=1000)
    model, y = Identifier().fit(u, linear(u)), linear(white)
    assert coverage(y, *model.simulate(white, y[:50], return_std=True)) > 0.9
    assert model.simulate(u, linear(u)[:50], return_std=True)[1][50:].max() < 0.04
    assert "one or two frequencies" in model.notices[0] and model.notices[0] in model.summary()


def test_inputs_that_never_move_or_move_together_are_named_and_widen_the_band():
    random = np.random.default_rng(0)
    u = np.column_stack([random.normal(size=600), np.full(600, 5.0), np.zeros(600)])
    u[:, 2] = 2 * u[:, 0]
    y = respond(u[:, 0], 0.05 * random.normal(size=600), np.positive)
    model = Identifier(input_names=["feed", "steam", "twin"]).fit(u, y)
    assert [notice.split(":")[0] for notice in model.notices] == ["steam", "feed and twin"]
    assert "never moved" in model.notices[0]
    usual = np.median(model.simulate(u, y[:20], return_std=True)[1])
    for change in ((1, 2, 1), (1, 1, -1)):
        assert np.median(model.simulate(u * change, y[:20], return_std=True)[1]) > 4 * usual


@pytest.mark.parametrize("seed", range(2))
def test_the_band_covers_coloured_noise(seed):
    random = np.random.default_rng(seed)
    u = random.uniform(-2, 2, 40_000)
    y = respond(u) + drifting(random, 40_000, 0.02)
    model, (u, y) = Identifier().fit(u[:20_000], y[:20_000]), (u[20_000:], y[20_000:])
    assert 0.90 <= coverage(y, *model.simulate(u, y[:50], return_std=True)) <= 0.99


def test_an_unstable_plant_under_feedback_is_named_and_scored_some_steps_ahead(tmp_path, capsys):
    random, u, y = np.random.default_rng(0), np.zeros(10_000), np.zeros(10_000)
    set_point = np.repeat(random.uniform(-1, 1, 500), 20)
    for k in range(1, 10_000):
        y[k] = 1.1 * y[k - 1] + u[k - 1] + 0.05 * random.normal()
        u[k] = 0.7 * (set_point[k] - y[k])
    model = Identifier().fit(u[:3000], y[:3000])
    assert np.abs(np.linalg.eigvals(model.linearize(0.0, 0.0).A)).max() == pytest.approx(
        1.1, abs=0.015
    )
    assert "unstable" in model.notices[0]
    with pytest.raises(DivergenceError):
        model.simulate(u, y[:50])
    model.save(tmp_path / "loop.model")
    table = np.column_stack([u, y])[3000:4000]
    np.savetxt(tmp_path / "loop.csv", table, delimiter=",", header="u0,y0", comments="")
    assert main(["simulate", str(tmp_path / "loop.model"), str(tmp_path / "loop.csv")]) == 0
    printed = capsys.readouterr()
    assert "a free run cannot judge" in printed.err and "5-step-ahead RMSE 0.1" in printed.out


def test_an_early_step_in_a_long_noisy_record_is_not_lost():
    u = np.r_[np.zeros(20), np.ones(2500)]
    y = lfilter([0, 0.05], [1, -0.95], u) + 0.08 * np.random.default_rng(0).normal(size=len(u))
    run = Identifier().fit(u, y).simulate(np.repeat([1.0, 0.0], 300), [1.0])
    assert run[299] == pytest.approx(1.0, abs=0.02) and run[-1] == pytest.approx(0.0, abs=0.1)

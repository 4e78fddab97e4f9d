"""Outputs that wrap like angles. The plants are simulated."""

import copy
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import streamgp
from streamgp import Identifier, distributed
from streamgp.cli.main import main
from streamgp.river import ResidualAnomalyDetector
from streamgp.signals.angles import Angles
from streamgp.sklearn import NARXRegressor
from tests.plants import rms, state_of

QUICK = {"budget": 20, "input_lags": 2, "output_lags": 2}


def wrapped(values, turn=360.0, start=-180.0):
    return (values - start) % turn + start


def pointing(n, seed=0):
    """An antenna that swings about 170°, and so crosses 180° again and again."""
    random = np.random.default_rng(seed)
    u = np.append(np.zeros(5), random.normal(size=n - 5))
    return u, 170 + lfilter([0, 6], [1, -0.95], u) + 0.1 * random.normal(size=n)


def steering(n, seed=0):
    """A ship that keeps turning."""
    random = np.random.default_rng(seed)
    u = random.normal(size=n)
    return u, np.cumsum(lfilter([0, 1], [1, -0.7], u + 1)) + 0.05 * random.normal(size=n)


U, Y = pointing(700)


@pytest.fixture(scope="module")
def models():
    """One that was given the angle as it is measured, and one that was given it unwrapped."""
    return [Identifier(**QUICK).fit(U, y) for y in (wrapped(Y), Y)]


def same_angles(found, unwrapped):
    assert np.nanmax(np.abs(found)) <= 180 and np.nanmax(unwrapped) > 180
    assert_allclose(found, wrapped(np.asarray(unwrapped)), atol=1e-6)


@pytest.mark.parametrize(
    ("turn", "start"), [(360, -180), (360, 0), (2 * np.pi, -np.pi), (2 * np.pi, 0)]
)
def test_a_heading_is_learned_as_well_as_if_it_did_not_wrap(turn, start):
    (u, y), (later_u, later_y), unit = steering(800), steering(400, 1), turn / 360
    errors = []
    for measure in (lambda y: unit * (y + 20), lambda y: wrapped(unit * (y + 20), turn, start)):
        model = Identifier(**QUICK, output_names=["heading"]).fit(u, measure(y))
        predicted = model.predict(later_u, measure(later_y), horizon=5)
        errors.append(rms(wrapped((predicted - measure(later_y)) / unit)[20:]))
    assert errors[1] < 1.05 * errors[0] < 1
    assert start <= predicted.min() and predicted.max() <= start + turn
    assert any(text.startswith("heading: it jumps by") for text in model.notices)


def test_fit_looks_ahead_for_a_wrap_among_the_first_samples():
    y = wrapped(Y[7:])
    assert abs(y[:8] - y[0]).max() > 300
    kept = Identifier(**QUICK).fit(U[7:], y).retained()[0].record[:, 0]
    assert_allclose(kept, Y[7 : 7 + len(kept)])


def test_every_result_is_that_of_the_unwrapped_model_wrapped(models):
    u, y = pointing(200, 4)
    u, y = u[(first := np.argmax(y > 185)) :], y[first:]  # it starts beyond the edge

    def results(model, y):
        mean, std = model.predict(u, y, 3, return_std=True)
        stepper = model.stepper(u[:9], y[:9])
        steps = [stepper.step(u[k], y[k] if k % 3 else None) for k in range(9, len(u) - 9)]
        for other in (stepper.copy(), pickle.loads(pickle.dumps(stepper))):
            steps += [other.step(5.0) for _ in range(9)]
        runs = (
            model.simulate(u, y[:9]),
            model.forecast(u + 1),
            model.sample_paths(u, y[:9], count=3),
        )
        return std, mean, [model.predict_one(1.0), *steps], *runs

    (std, *found), (expected_std, *expected) = results(models[0], wrapped(y)), results(models[1], y)
    assert_allclose(std, expected_std, rtol=1e-6)
    for pair in zip(found, expected, strict=True):
        same_angles(*pair)
    assert not any("jumps" in text for text in models[1].notices)


def test_live_predictions_are_wrapped_and_late_values_unwrapped(models):
    (u, y), runs = pointing(120, 4), []
    for model, given in zip(map(copy.deepcopy, models), (wrapped(y), y), strict=True):
        model.new_record()
        runs.append([])
        for k in range(len(u)):
            runs[-1].append(model.predict_one(u[k], return_std=k % 2 == 0))
            model.learn_one(u[k], given[k] if k < 60 else None)
            if k >= 63:
                with pytest.raises(ValueError, match="age"):
                    model.learn_late(-given[k], -1)
                model.learn_late(given[k - 3], 3)
    same_angles(*([np.ravel(each)[0] for each in run] for run in runs))


def test_chunks_and_saving_change_nothing(tmp_path):
    u, y = steering(500)
    y = np.column_stack([wrapped(y), u.cumsum()])
    y[200:210] = np.nan
    whole, parts = Identifier(**QUICK), Identifier(**QUICK)
    whole.learn(u, y)
    for start in range(0, 500, 50):
        parts.learn(u[start : start + 37], y[start : start + 37])
        for k in range(start + 37, start + 50):
            parts.learn_one(u[k], y[k])
        parts.save(tmp_path / "m")
        parts = streamgp.load(tmp_path / "m")
    assert state_of(parts, tmp_path) == state_of(whole, tmp_path)
    assert [text[:12] for text in parts.notices if "jumps" in text] == ["y0: it jumps"]


def test_a_monitor_takes_no_wrap_for_a_fault(models, tmp_path):
    u, y = pointing(400, 4)
    y[300:] += 8
    expected, monitor, found = models[1].monitor().update_many(u, y), models[0].monitor(), []
    for part in np.array_split(np.arange(400), 40):
        found.append(monitor.update_many(u[part], wrapped(y[part])))
        monitor.save(tmp_path / "m")
        monitor = type(monitor).load(tmp_path / "m")
    same_angles(np.concatenate([each.predicted for each in found]), expected.predicted)
    alarms = np.concatenate([each.alarm for each in found])
    assert not alarms[:300].any() and alarms[-1]


def test_errors_are_scored_on_the_circle(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    y = wrapped(np.where(np.abs(Y - 180) < 1, 360 - Y, Y))  # across the edge from the prediction
    np.savetxt("a.csv", np.column_stack([U, y]), delimiter=",", header="u,y", comments="")
    assert (
        main(
            ["fit", "a.csv", "-u", "u", "-y", "y", "--budget", "20", "-o", "m", "--validate", "0.4"]
        )
        == 0
    )
    assert float(capsys.readouterr().out.split("RMSE ")[-1].split(",")[0]) < 1
    assert main(["simulate", "m", "a.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rmse"]["y"] < 1
    assert main(["compare", "m", "--on", "a.csv", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["scores"]
    assert row["rmse"] < 1 and row["training_data"]
    assert NARXRegressor(**QUICK).fit(U[:, None], y).score(U[:, None], y) > 0.999


def test_an_input_that_wraps_is_named_and_kept():
    wind = wrapped(steering(700)[1], start=0)
    model = Identifier(**QUICK, input_names=["wind"]).fit(wind, np.sin(np.radians(wind)))
    assert any(text.startswith("wind: it jumps by 360") for text in model.notices)
    assert max(each.record[:, 1].max() for each in model.retained()) < 360


def test_learning_in_parts_refuses_an_angle(models):
    with pytest.raises(ValueError, match=r"y0: it jumps by 360.*numpy\.unwrap"):
        distributed.fit(U, wrapped(Y), **QUICK)
    with pytest.raises(ValueError, match=r"numpy\.unwrap"):
        distributed.learn(models[0], U, wrapped(Y))


def unwrapped(values):
    angles = Angles(1)
    return angles.unwrapped(np.reshape(values, (-1, 1)).astype(float))[:, 0], angles.found


RANDOM = np.random.default_rng(0)
SQUARE = np.arange(2000) // 50 % 2
NO_ANGLES = {
    "noise over a turn": RANDOM.uniform(-np.pi, np.pi, 2000),
    "normal noise": RANDOM.normal(0, 2, 2000),
    "a square wave": 6 * SQUARE + RANDOM.normal(0.1, 0.01, 2000),
    "random switching": RANDOM.choice([-3, 3], 2000),
    "a relay of exactly a turn": 360 * SQUARE,
    "a step of a turn outside the range": 500 + 360 * SQUARE + RANDOM.normal(size=2000),
    "a tank that is emptied": np.arange(2000) % 300,
}


@pytest.mark.parametrize("values", NO_ANGLES.values(), ids=NO_ANGLES)
def test_other_signals_stay_as_they_are(values):
    result, found = unwrapped(values)
    assert not found
    assert_array_equal(result, values)


def test_noise_is_seldom_taken_for_an_angle_even_in_its_first_samples():
    records = np.random.default_rng(0).uniform(-3, 3, (1000, 50))
    assert sum(not np.array_equal(unwrapped(values)[0], values) for values in records) < 10


STEPS = np.arange(1000)


def share(test, signal, trials=1000):
    return np.mean([test(signal(np.random.default_rng(seed))) for seed in range(trials)])


def switching(signs, random):
    return 3 * (-1) ** signs + 0.05 * random.normal(size=1000)


# Each with the largest share of records in which any value may be changed.
LOOKALIKES = {
    "a slow square wave": (lambda r: switching(STEPS // 50, r), 0.01),
    "a fast square wave": (lambda r: switching(STEPS // 12, r), 0.05),
    "random switching": (lambda r: switching(np.cumsum(r.random(1000) < 0.05), r), 0.03),
    "uniform noise": (lambda r: r.uniform(-3, 3, 1000), 0.002),
    "uniform noise in degrees": (lambda r: r.uniform(0, 360, 1000), 0.002),
    "normal noise": (lambda r: r.normal(size=1000), 0.001),
}


@pytest.mark.parametrize(("signal", "most"), LOOKALIKES.values(), ids=LOOKALIKES)
def test_switching_and_noise_are_seldom_taken_for_an_angle(signal, most):
    assert share(lambda values: (unwrapped(values)[0] != values).any(), signal, 2000) <= most


# Each with the least share of streams that are unwrapped from their first wrap on.
HEADINGS = {
    "a ship that turns": (lambda r: steering(1000, r)[1], 0.99),
    "a random walk": (lambda r: 140 + np.cumsum(3 * r.normal(size=1000)), 0.97),
    "a compass at the edge": (lambda r: 180 + 0.3 * r.normal(size=1000), 0.99),
    "a turn after a rest": (
        lambda r: 170 + 2 * (STEPS - 100).clip(0) + r.normal(0, 0.1, 1000),
        0.99,
    ),
    "a drift far below the noise": (lambda r: 150 + 0.1 * STEPS + 2 * r.normal(size=1000), 0.7),
}


@pytest.mark.parametrize(("signal", "least"), HEADINGS.values(), ids=HEADINGS)
def test_most_headings_are_found_at_their_first_wrap_and_nearly_all_later(signal, least):
    def is_right(values, first=0):
        return np.ptp((unwrapped(wrapped(values))[0] - values)[first:]) < 1e-6

    assert share(is_right, signal) >= least
    assert share(lambda values: is_right(values, 800), signal) >= 0.99


def test_one_sample_leaves_the_callers_list_as_it_is():
    angles, given = Angles(2), [5.0, 0.5]
    angles.unwrapped_one([5.0, 359.5])
    assert angles.unwrapped_one(given) == [5.0, 360.5] and given == [5.0, 0.5] and angles.found


ANGLES = {
    "a compass at north": 360 + RANDOM.normal(0, 0.3, 500),
    "whole degrees": np.round(300 + np.cumsum(RANDOM.uniform(0, 3, 500))),
    "a fast shaft": 10 + 80.3 * np.arange(500),
    "read now and then": np.where(np.arange(2000) % 9, np.nan, 2.1 * np.arange(2000)),
    "filled forward": np.repeat(7.0 * np.arange(200), 20),
}


@pytest.mark.parametrize("values", ANGLES.values(), ids=ANGLES)
def test_angles_are_unwrapped_from_their_first_wrap(values):
    result, found = unwrapped(wrapped(values, start=0))
    assert found
    assert_allclose(result - result[0], values - values[0], atol=1e-9)


def test_spikes_and_error_codes_do_not_end_the_unwrapping():
    heading = steering(900)[1]
    measured, bad = wrapped(heading), np.r_[300, 400, 500:530]
    measured[bad] = [measured[300] + 150, 0.0, *[999.0] * 30]
    result, found = unwrapped(measured)
    assert found
    assert_allclose(
        np.delete(np.diff(result), np.r_[bad, bad - 1]),
        np.delete(np.diff(heading), np.r_[bad, bad - 1]),
        atol=1e-9,
    )


def test_a_wrap_is_no_anomaly():
    u, y = pointing(1500)
    detector, scores = ResidualAnomalyDetector(), []
    for a, b in zip(u.tolist(), wrapped(y).tolist(), strict=True):
        scores.append(detector.score_one({"u": a}, b))
        detector.learn_one({"u": a}, b)
    assert np.count_nonzero(abs(np.diff(wrapped(y)[700:])) > 180) > 2 and max(scores[700:]) < 6

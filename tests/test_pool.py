"""The live stream's pool of predictors, on simulated plants."""

import subprocess
import sys

import numpy as np
import pytest
from river import conf, ensemble, evaluate, metrics, model_selection
from scipy.signal import lfilter

from streamgp import Identifier
from streamgp.benchmarks import live
from streamgp.online import filters
from streamgp.options import Options
from streamgp.river import NARXRegressor
from tests.plants import NOISE, plant, rms


def scored(model, u, y, **options):
    """The errors and stds of predicting each sample before learning it."""
    found = []
    for inputs, output in zip(u, y, strict=True):
        found.append(model.predict_one(inputs, return_std=True, **options))
        model.learn_one(inputs, output)
    means, stds = np.transpose(found)
    return means - y, stds


def test_a_filter_solves_weighted_least_squares():
    record = np.column_stack(plant(90)[::-1])
    taps, sizes = filters.choose_taps(0, set(), 1, 2, [], Options())
    scaling, first = np.array([[0.0, 0.0], [1.0, 1.0]]), 60
    each = filters.Filters.of([taps], np.array([sizes]), scaling, record[:first], True)
    for t in range(first, 89):
        filters.predict(each, record, t, 0, 0)
        filters.learn(each, record, t, 0, 0)
    y, u = record.T
    times = np.arange(24, 90)  # the rows in which the longest filter's taps are complete
    rows = np.column_stack([y[times - 1], y[times - 2], u[times], u[times - 1], u[times - 2]])
    rows, weights = np.pad(rows, ((0, 0), (0, 1)), constant_values=1), 0.98 ** (first - times[:-1])
    gram = rows[:-1].T * weights @ rows[:-1] + 1e-2 * np.eye(6)
    solved = np.linalg.solve(gram, rows[:-1].T * weights @ np.diff(y)[times[:-1] - 1])
    assert filters.predict(each, record, 89, 0, 0)[0] == pytest.approx(y[88] + rows[-1] @ solved)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("rest", "pole"), [(400, 0.9), (2600, 0.97)])
def test_after_a_rest_it_beats_the_last_value_and_its_band_covers(rest, pole, seed):
    random = np.random.default_rng(seed)
    u = np.r_[np.zeros(rest), np.repeat(random.uniform(-2, 2, 20), 25)]
    y = lfilter([0, 1 - pole], [1, -pole], u) + 0.004 * random.normal(size=len(u))
    (model := Identifier()).learn(u[:rest], y[:rest])
    errors, stds = scored(model, u[rest:], y[rest:])
    assert rms(errors) < rms(np.diff(y[rest:])) and np.mean(abs(errors) < 1.96 * stds) > 0.88


@pytest.mark.parametrize("seed", range(3))
def test_the_pool_follows_a_jump_at_once_and_the_leader_shows_it(seed):
    u, y = plant(3200, seed, shape=np.positive)
    y[3080:] += 3.0
    models = Identifier(), Identifier()
    for model in models:
        model.learn(u[:3000], y[:3000])
    pooled = scored(models[0], u[3000:], y[3000:])[0]
    leading, stds = scored(models[1], u[3000:], y[3000:], pooled=False)
    assert rms(pooled[120:]) < 4 * NOISE
    assert rms((leading / stds)[80:120]) > 3
    assert not models[0].n_skipped


def test_asking_and_chunks_change_no_prediction():
    (u, y), asked, chunked = plant(1500, gain=0.5), Identifier(), Identifier()
    y[1200:] += plant(1500)[1][1200:]
    asked.learn(u[:10], y[:10])
    scored(asked, u[10:], y[10:])
    for start in range(0, 1500, 333):
        chunked.learn(u[start : start + 333], y[start : start + 333])
    assert asked.predict_one(0.3, return_std=True) == chunked.predict_one(0.3, return_std=True)
    np.testing.assert_array_equal(*(m.forecast(u[:80], return_std=True) for m in (asked, chunked)))


def test_inputs_that_were_not_tried_lately_are_answered_by_the_leader():
    random = np.random.default_rng(0)
    u = np.r_[np.repeat(random.uniform(-2, 2, 300), 10), np.zeros(1500)]
    y = lfilter([0, 0.2], [1, -0.8], u) + 0.01 * random.normal(size=len(u))
    (model := Identifier()).learn(u, y)
    expected = lfilter([0, 0.2], [1, -0.8], np.full(100, 1.5))
    np.testing.assert_allclose(model.forecast(np.full(100, 1.5)), expected, atol=0.1)


def test_the_live_score_beats_least_squares_on_a_nonlinear_plant():
    u, y = plant(1500)
    score = live.score_live(u[:, None], y[:, None], False)
    assert score[0] < 0.5 and score[1] < 0.5 and score[2] > 0.9 and score[4] == 0


WRAPPERS = {
    "average": lambda make: ensemble.EWARegressor([make(), make()]),
    "jackknife": lambda make: conf.RegressionJackknife(make()),
    "greedy": lambda make: model_selection.GreedyRegressor([make(), make()]),
}


def late_errors(wrapper, delayed, delay):
    u, y = plant(400, delay, shape=np.positive)
    model = WRAPPERS[wrapper](lambda: NARXRegressor(delayed=delayed))
    rows = [({"u": a}, b) for a, b in zip(u, y, strict=True)]
    steps = evaluate.iter_progressive_val_score(
        rows, model, metrics.MAE(), delay=delay, yield_predictions=True
    )
    return ([step["Prediction"] for step in steps] - y)[200:]


@pytest.mark.parametrize("wrapper", ["average", "jackknife"])
@pytest.mark.parametrize(("delayed", "delay"), [(None, 3), (None, 7), (True, 5)])
def test_wrappers_that_ask_twice_work_with_late_labels(wrapper, delayed, delay):
    assert rms(late_errors(wrapper, delayed, delay)) < 2 * NOISE


def test_a_wrapper_that_asks_only_its_best_model_is_refused_with_late_labels():
    with pytest.raises(ValueError, match="Lagger"):
        late_errors("greedy", None, 4)


WORKER = """
import threading, numpy as np, streamgp
def work():
    threading.main_thread().join()
    u = np.random.default_rng(0).normal(size=20_000)
    model = streamgp.Identifier(background={})
    model.learn(u, np.convolve(np.tanh(u), [0, 1, 0.5])[:-2])
    model.refit()
    print(abs(model.predict_one(0.0) - np.tanh(u[-2:]) @ [0.5, 1]) < 0.05)
threading.Thread(target=work).start()
"""


@pytest.mark.parametrize("background", [False, True])
def test_a_thread_that_outlives_the_main_one_can_learn(background):
    command = [sys.executable, "-c", WORKER.format(background)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.strip() == "True", result.stderr

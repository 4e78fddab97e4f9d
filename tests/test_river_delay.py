"""River's delayed labels, wrappers, dated series and clones. The plants are simulated."""

import itertools

import numpy as np
import pytest
from river import bandit, datasets, ensemble, evaluate, metrics, model_selection, stream

from streamgp.river import (
    GPRegressor,
    Lagger,
    NARXForecaster,
    NARXRegressor,
    ResidualAnomalyDetector,
)
from tests.plants import NOISE, plant, respond, rms, state_of


def samples(u, y):
    return [({"u": a}, b) for a, b in zip(u.tolist(), y.tolist(), strict=True)]


def binary(n):
    random = np.random.default_rng(0)
    u = random.choice([-1.0, 1.0], n)
    return u, respond(u, NOISE * random.standard_normal(n))


def delayed_error(model, data, delay):
    errors = {}
    for k, x, y in stream.simulate_qa(data, None, delay):
        if y is None:
            errors[k] = model.predict_one(x) - data[k][1]
        else:
            model.learn_one(x, y)
    assert abs(model.identifier.n_samples - len(data)) < 64
    return rms(list(errors.values())[len(data) // 2 :])


@pytest.mark.parametrize("delay", [2, 5, 40])
@pytest.mark.parametrize("record", [plant, binary])
def test_delayed_labels_cost_only_the_noise_that_they_hide(record, delay):
    assert delayed_error(NARXRegressor(), samples(*record(500)), delay) < 1.8 * NOISE


def test_labels_out_of_order():
    delays = iter(np.random.default_rng(0).integers(1, 20, 500).tolist())
    error = delayed_error(NARXRegressor(), samples(*plant(500)), lambda x, y: next(delays))
    assert error < 2 * NOISE


def test_progressive_validation_with_a_delay():
    data = samples(*plant(500))
    found = evaluate.progressive_val_score(data, NARXRegressor(), metrics.MAE(), delay=4).get()
    blind = NARXRegressor(delayed=False)
    assert 4 * found < evaluate.progressive_val_score(data, blind, metrics.MAE(), delay=4).get()


def test_a_stated_delay_needs_no_input():
    y = np.sin(0.7 * np.arange(400)) + 0.01 * np.random.default_rng(0).normal(size=400)
    assert delayed_error(NARXRegressor(delayed=True), [({}, each) for each in y.tolist()], 3) < 0.05


@pytest.mark.parametrize("record", [plant, binary])
@pytest.mark.parametrize("habit", ["twice", "both", "random", "first", "test set"])
def test_trying_out_inputs_is_not_taken_for_a_delay(record, habit, tmp_path):
    data, random = samples(*record(250)), np.random.default_rng(1)
    asked, quiet = NARXRegressor(), NARXRegressor()
    for k, (x, y) in enumerate(data):
        tried = {
            "twice": [x, x],
            "both": [{"u": -1.0}, {"u": 1.0}],
            "random": [{"u": float(random.choice([-1.0, 1.0]))}],
            "first": [x, {"u": x["u"] + 0.1}],
            "test set": [each for each, _ in samples(*record(300))[250:]] * (k % 50 == 0),
        }
        for each in tried[habit]:
            asked.predict_one(each)
        asked.learn_one(x, y)
        quiet.learn_one(x, y)
    assert state_of(asked.identifier, tmp_path) == state_of(quiet.identifier, tmp_path)


def test_plain_learning_after_a_delay_ends_it():
    data, model = samples(*plant(120)), NARXRegressor()
    evaluate.progressive_val_score(data[:100], model, metrics.MAE(), delay=4)
    model.learn_one(*data[100])
    assert model.predict_one({"u": 1.0}) == model.predict_one({"u": 1.0})
    assert model.identifier.n_samples == 101


@pytest.mark.parametrize(
    "wrap",
    [
        lambda kind: ensemble.BaggingRegressor(kind(), n_models=2, seed=0),
        lambda kind: ensemble.SRPRegressor(kind(), n_models=2, seed=0),
        lambda kind: model_selection.BanditRegressor(
            [kind(), kind(budget=50)], metrics.MAE(), bandit.EpsilonGreedy(0.1, seed=0)
        ),
    ],
    ids=["bagging", "patches", "bandit"],
)
def test_a_wrapper_that_scrambles_the_lags_is_refused(wrap):
    data = samples(*plant(10))
    with pytest.raises(ValueError, match="Lagger"):
        evaluate.progressive_val_score(data, wrap(NARXRegressor), metrics.MAE())
    evaluate.progressive_val_score(data, Lagger() | wrap(GPRegressor), metrics.MAE())


@pytest.mark.parametrize("series", [datasets.AirlinePassengers, datasets.WaterFlow])
def test_the_forecaster_runs_on_rivers_dated_series(series):
    data, dated, plain = list(series().take(144)), NARXForecaster(), NARXForecaster()
    for x, y in data[:-3]:
        dated.learn_one(y, x)
        plain.learn_one(y)
    assert dated.forecast(3, [x for x, _ in data[-3:]]) == plain.forecast(3)


@pytest.mark.parametrize(
    "model",
    [NARXRegressor(), GPRegressor(), Lagger() | GPRegressor(), ResidualAnomalyDetector()],
    ids=str,
)
def test_a_clone_with_attributes_keeps_what_was_learned(model):
    def answer(each):
        return (
            each.score_one(x, y)
            if isinstance(each, ResidualAnomalyDetector)
            else each.predict_one(x)
        )

    *data, (x, y) = samples(*plant(60))
    list(itertools.starmap(model.learn_one, data))
    clone, expected = model.clone(include_attributes=True), answer(model)
    model.learn_one(x, y + 1)
    assert answer(clone) == expected != answer(model.clone())

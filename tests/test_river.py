"""The River estimators: River's own checks, and what its users expect beyond them."""

import doctest
import math
import pickle
import random
from collections import defaultdict
from importlib import import_module

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import anomaly, checks, compose, datasets, ensemble, evaluate, metrics, preprocessing
from river import model_selection as selection
from river.utils import expand_param_grid

import streamgp.river
from streamgp import Identifier
from streamgp.river import (
    GPRegressor,
    Lagger,
    NARXForecaster,
    NARXRegressor,
    ResidualAnomalyDetector,
)
from tests.plants import NOISE, plant, rms, state_of

REGRESSORS = pytest.mark.parametrize("kind", [GPRegressor, NARXRegressor])


def samples(n, **changes):
    return [({"u": u}, y) for u, y in np.column_stack(plant(n, **changes)).tolist()]


def predictions(model, data):
    """Predict, then learn."""
    results = []
    for x, y in data:
        results.append(model.predict_one(x))
        model.learn_one(x, y)
    return np.array(results)


def late_error(model, data):
    return rms((predictions(model, data) - [y for _, y in data])[len(data) // 2 :])


def learned(identifier, folder):
    """Every array of a model and its refits, but not how its names were given."""
    return state_of(identifier, folder) | {"tree": identifier.history}


def friedman(n):
    return list(datasets.synth.Friedman(seed=1).take(n))


@pytest.mark.parametrize(
    "model",
    [
        *(getattr(streamgp.river, name)() for name in streamgp.river.__all__),
        Lagger() | GPRegressor(),
    ],
    ids=str,
)
def test_rivers_checks_pass_and_none_is_skipped(model):
    random.seed(0)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.parametrize("module", ["anomaly", "lagger", "narx", "static"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(import_module(f"streamgp.river.{module}"))
    assert attempted and not failed


def test_progressive_validation_ends_with_the_model_that_identifier_learns(tmp_path):
    model, core = NARXRegressor(), Identifier()
    assert model.identifier.options == core.options
    evaluate.progressive_val_score(samples(1500), model, metrics.RMSE())
    core.learn(*plant(1500))
    assert learned(model.identifier, tmp_path) == learned(core, tmp_path)


@REGRESSORS
def test_predictions_change_nothing_even_with_new_keys(kind):
    data, quiet, asked = samples(400), kind(), kind()
    for x, y in data:
        asked.predict_one({"u": 50, "new": 1})
        asked.predict_dist_one({})
        assert asked.predict_one(x, return_std=True) == quiet.predict_one(x, return_std=True)
        asked.learn_one(x, y)
        quiet.learn_one(x, y)
    assert asked.identifier.input_names == ("u",)
    sparse = defaultdict(float)
    asked.predict_one(sparse)
    assert not sparse


@REGRESSORS
def test_a_pickle_goes_on_like_the_original(kind):
    data, model = samples(700), kind()
    predictions(model, data[:333])
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(predictions(copy, data[333:]), predictions(model, data[333:]))


def test_the_distribution_has_the_models_std_and_covers():
    model, inside = NARXRegressor(), []
    assert model.predict_dist_one({"u": 1.0}).sigma > 1e99
    model.learn_one({"u": 0.0}, 5.0)
    for x, y in samples(2000):
        belief, y = model.predict_dist_one(x), 1000 * y + 5
        mean, std = model.predict_one(x, return_std=True)
        assert (belief.mu, belief.sigma) == pytest.approx((mean, std)) or std == math.inf
        inside.append(abs(y - belief.mu) < 1.96 * belief.sigma)
        model.learn_one(x, y)
    assert 0.92 < np.mean(inside[200:]) < 0.98


@REGRESSORS
def test_keys_and_numbers_of_any_type_in_any_order(kind):
    keys, rng, data = [1, "1", ("a", 2), None, "y"], np.random.default_rng(0), []
    for _ in range(200):
        values = [rng.normal(), np.float32(rng.normal()), rng.integers(9), rng.random() < 0.5]
        x = dict(zip(keys, [*values, np.bool_(rng.random() < 0.5)], strict=True))
        data.append((x, x[1] - 2 * x["1"] + x["a", 2] + 3 * x[None] - x["y"] + 0.01 * rng.normal()))
    turned = [(dict(reversed(x.items())), y) for x, y in data]
    np.testing.assert_array_equal(predictions(kind(), data), predictions(kind(), turned))
    assert late_error(kind(), data) < 0.02


@REGRESSORS
@pytest.mark.parametrize("drop_zeros", [False, True])
def test_one_hot_features_with_a_category_that_comes_late(kind, drop_zeros):
    rng, data = np.random.default_rng(0), []
    for k in range(2400):
        category, v = rng.integers(3 if k < 300 else 4), rng.uniform(-2, 2)
        y = [0, 3, -2, 5][category] + np.sin(v) + 0.1 * rng.normal()
        data.append(({"c": str(category), "v": v}, y))
    encoder = compose.Select("c") | preprocessing.OneHotEncoder(drop_zeros=drop_zeros)
    assert late_error(encoder + compose.Select("v") | kind(), data) < 0.13


def test_absent_keys_of_sparse_dicts_are_zero():
    rng, data = np.random.default_rng(0), []
    for _ in range(1500):
        x = {key: rng.uniform(1, 3) for key in range(12) if rng.random() < 0.2}
        data.append((x, sum((key % 5 - 2) * v for key, v in x.items()) + 0.1 * rng.normal()))
    assert late_error(GPRegressor(), data) < 0.12
    assert late_error(GPRegressor(sparse=True), data) < 0.12
    assert late_error(GPRegressor(sparse=False), data) > 1


def test_an_absent_sensor_is_a_gap_and_advance_keeps_time(tmp_path):
    (u, y), model, core = plant(600), NARXRegressor(), Identifier()
    u += 300
    u[400:403], y[500:510] = np.nan, np.nan
    for value, target in zip(u, y, strict=True):
        x = {} if np.isnan(value) else {"u": value}
        model.advance(x) if np.isnan(target) else model.learn_one(x, target)
    core.learn(u, y)
    assert learned(model.identifier, tmp_path) == learned(core, tmp_path)


def test_a_sensor_that_comes_late_is_used_and_one_that_goes_is_dropped():
    data = [
        ({"spare": math.sin(k * k)} if k < 500 else x, y) for k, (x, y) in enumerate(samples(4000))
    ]
    assert late_error(NARXRegressor(), data) < 1.3 * NOISE


def test_a_missing_feature_is_predicted_with_its_mean():
    model, data = GPRegressor(), friedman(500)
    predictions(model, [({**x, 3: x[3] + 300}, y) for x, y in data])
    x, mean = data[0][0], 300 + np.mean([x[3] for x, _ in data])
    absent = {key: value for key, value in x.items() if key != 3}
    for lacking in (absent, {**x, 3: None}, {**x, 3: math.nan}, {**x, 3: math.inf}):
        assert model.predict_one(lacking) == pytest.approx(model.predict_one({**x, 3: mean}))


@REGRESSORS
@pytest.mark.parametrize("library", [pd, pl])
def test_mini_batches_equal_single_samples(kind, library):
    data = [({f"x{key}": v for key, v in x.items()}, y) for x, y in friedman(600)]
    data[200][0]["x1"] = math.nan
    data[400:] = [
        ({k: v for k, v in x.items() if k != "x9"} | {"on": True}, y) for x, y in data[400:]
    ]
    one, many = kind(), kind()
    predictions(one, data)
    for part in (data[:1], data[1:150], data[150:400], data[400:]):
        X, y = zip(*part, strict=True)
        many.learn_many(library.DataFrame(list(X)), library.Series(list(y)))
    queries = [x for x, _ in data[190:210]]
    expected = [one.predict_one(x) for x in queries]
    np.testing.assert_allclose([many.predict_one(x) for x in queries], expected, rtol=1e-9)
    if kind is GPRegressor:
        result = many.predict_many(library.DataFrame(queries))
        assert isinstance(result, library.Series)
        np.testing.assert_allclose(result.to_numpy(), expected, rtol=1e-6)


@REGRESSORS
@pytest.mark.parametrize("count", [0, 50])
@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ({"u": 1.0, "colour": "red"}, 1.0, "'colour' must hold real numbers"),
        ({"u": [1.0, 2.0]}, 1.0, "'u' must be one number"),
        ({"u": 1e200}, 1.0, "beyond"),
        ({"u": 1.0}, 1e200, "beyond"),
        ({"u": 1.0, "new": 1.0}, "high", "'y' must hold real numbers"),
        (dict.fromkeys(range(300), 1.0), 1.0, "FeatureHasher"),
    ],
)
def test_a_bad_sample_is_named_and_leaves_no_trace(kind, count, x, y, cause):
    model = kind()
    predictions(model, samples(60)[:count])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=cause):
        model.learn_one(x, y)
    assert pickle.dumps(model) == before


def test_gp_regressor_nears_the_noise_on_friedman_and_has_no_memory():
    model = GPRegressor()
    assert late_error(model, friedman(2000)) < 1.25  # the noise is 1
    assert all(lags == [0] for lags in model.identifier.relevant_lags["y"].values())


def test_model_selection_and_bagging():
    models = expand_param_grid(NARXRegressor(), {"output_lags": [0, 2], "input_lags": [1]})
    chooser = selection.GreedyRegressor(models, metrics.RMSE())
    assert late_error(chooser, samples(600)) < 1.3 * NOISE
    assert chooser.best_model.output_lags == 2
    bagged = Lagger() | ensemble.BaggingRegressor(GPRegressor(), n_models=2, seed=0)
    assert late_error(bagged, samples(1000)) < 2 * NOISE


def test_lagger_in_a_pipeline_never_sees_the_target_it_predicts():
    assert 0.9 * NOISE < late_error(Lagger() | GPRegressor(), samples(1200)) < 1.3 * NOISE


def test_lagger_leaves_out_what_is_missing_or_not_yet_known():
    stream = [({"u": 1, 7: 5}, 10), ({"u": None}, None), ({"u": 3}, 30), ({"u": 4}, 40)]
    lagger = Lagger(input_lags=1, output_lags=2, delay=2)
    assert [x for x, _ in lagger.attach(stream)] == [
        {"u": 1, 7: 5},
        {"u": None, "u_lag_1": 1, (7, 1): 5},
        {"u": 3, "y_lag_2": 10},
        {"u": 4, "u_lag_1": 3, "y_lag_3": 10},
    ]
    with pytest.raises(ValueError, match="'u_lag_1' would name two"):
        lagger.transform_one({"u_lag_1": 0})
    lagger.new_record()
    assert lagger.transform_one({"u": 0}) == {"u": 0}


def test_delayed_labels():
    lagged = Lagger(input_lags=5, output_lags=2, delay=5).attach(samples(3000))
    metric = evaluate.progressive_val_score(lagged, GPRegressor(), metrics.MAE(), delay=5)
    assert metric.get() < 0.12  # the output's own spread is 0.9


def test_forecasts_are_the_identifiers():
    (u, y), model, core = plant(520), NARXForecaster(), Identifier()
    assert model.forecast(2) == [0.0, 0.0]
    model.learn_many(y[:500], pd.DataFrame({"u": u[:500]}))
    core.learn(u[:500], y[:500])
    xs = [{"u": value} for value in u[500:]]
    expected = core.forecast(u[500:], return_std=True)
    np.testing.assert_array_equal(model.forecast(20, xs, return_std=True), expected)
    assert model.forecast(3) == model.forecast(3, [{"u": u[499]}] * 3)
    with pytest.raises(ValueError, match="xs has 20"):
        model.forecast(3, xs)


def test_a_forecaster_needs_no_input():
    y, model = [0.3], NARXForecaster()
    for _ in range(603):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    model.learn_many(y[:600])
    np.testing.assert_allclose(model.forecast(4), y[600:], atol=1e-2)


def test_a_trained_identifier_carries_on_in_river():
    core = Identifier(budget=100, input_names="u", output_names="level")
    core.learn(*plant(1000))
    model = NARXRegressor.from_identifier(core)
    model.new_record()
    model.freeze()
    refits = len(core.history)
    assert late_error(model, samples(1200, seed=1)) < 1.2 * NOISE
    assert len(core.history) == refits and model.clone().budget == 100


@pytest.mark.parametrize("regressor", [None, Lagger() | GPRegressor()], ids=str)
def test_the_detector_finds_a_fault_that_stays_within_the_usual_range(regressor):
    data, scores = samples(800), []
    data[700] = data[700][0], data[700][1] - math.copysign(0.6, data[700][1])
    alarm = anomaly.ThresholdFilter(ResidualAnomalyDetector(regressor), 5, False)
    for x, y in data:
        scores.append(alarm.score_one(x, y))
        alarm.learn_one(x, y)
    assert next(k for k in range(100, 800) if alarm.classify(scores[k])) == 700
    assert not any(scores[:16]) and alarm.score_one({"u": 0.0}, None) == 0

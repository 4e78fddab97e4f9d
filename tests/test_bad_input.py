"""Bad input gets an error that names the cause, and changes nothing."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamgp import Identifier, Isotropic
from tests.plants import plant, state_of

U, Y = plant(300)


@pytest.fixture(scope="module")
def model():
    return Identifier().fit(pd.DataFrame({"valve": U}), pd.Series(Y, name="level"))


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda m: m.learn(U[:10], Y[:9]), "u has 10 samples, but y has 9"),
        (lambda m: m.fit(U[:10], Y[:9]), "u has 10 samples, but y has 9"),
        (lambda m: m.fit(U[:10], np.full(10, np.nan)), "at least 2 samples"),
        (lambda m: m.fit(U[None], Y[None]), "transposed"),
        (lambda m: m.learn(np.zeros((5, 2)), Y[:5]), r"shape \(5, 2\)"),
        (lambda m: m.learn(np.zeros((5, 1, 1)), Y[:5]), r"\(n,\) or \(n, k\)"),
        (lambda m: m.learn(["1", "2"], Y[:2]), "text"),
        (lambda m: m.learn(U[:2], [1.0, "x"]), "text"),
        (lambda m: m.learn(U[:2], [1j, 2]), "complex"),
        (lambda m: m.learn([[1.0], [1.0, 2.0]], Y[:2]), "unequal length"),
        (lambda m: m.learn(U[:2], [1.0, 1e200]), "rescale"),
        (lambda m: m.learn(None, Y), "valve"),
        (lambda m: m.learn(U, None), "y is None"),
        (lambda m: m.learn(pd.DataFrame({"pump": U}), Y), "pump"),
        (lambda m: m.learn_one({"pump": 1.0}, 1.0), "pump"),
        (lambda m: m.learn_one([1.0, 2.0], 1.0), "2 values"),
        (lambda m: m.learn_one(1.0, "1"), "text"),
        (lambda m: m.predict(U, Y, horizon=0), "horizon"),
        (lambda m: m.predict(U, Y, horizon=1.5), "horizon"),
        (lambda m: m.simulate(U[:5], Y[:6]), "y_init has 6"),
        (lambda m: m.simulate(U, Y[:6], steps=7), "steps"),
        (lambda m: m.forecast(steps=10**12), "steps"),
        (lambda m: m.sample_paths(U, count=10**9), "count"),
        (lambda m: m.add_inputs(["level"]), "level"),
    ],
)
def test_bad_calls(model, call, cause, tmp_path):
    before = state_of(model, tmp_path)
    with pytest.raises(ValueError, match=cause):
        call(model)
    assert state_of(model, tmp_path) == before


@pytest.mark.parametrize(
    "options",
    [
        {"budget": 0},
        {"budget": 10**9},
        {"budget": 2.5},
        {"forgetting": 1.5},
        {"seed": -1},
        {"noise_std": float("nan")},
        {"sample_time": 0},
        {"integrator": "yes"},
        {"kernel": "rbf"},
        {"dead_time": 3, "feedthrough": True},
        {"dead_time": 5, "input_lags": 4},
        {"integrator": True, "output_lags": 0},
        {"kernel": Isotropic(), "input_lags": 3},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Identifier(**options)


def test_an_untrained_model_says_so():
    model = Identifier()
    with pytest.raises(ValueError, match="3 samples"):
        model.learn(np.zeros((3, 2)), Y[:2])
    model.learn([], [])
    for call in (model.refit, lambda: model.predict(U, Y), lambda: model.forecast(U)):
        with pytest.raises(ValueError, match="not seen any data"):
            call()
    model.learn(U, Y)  # the failed calls have not fixed its shape
    assert model.input_names == ("u0",)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names_in_any_order(frame):
    inputs = {"valve": U, "other": U[::-1].copy()}
    model = Identifier()
    model.learn(frame(inputs), frame({"level": Y}))
    assert "valve" in model.relevant_lags["level"]
    assert "valve" in repr(model) and "reads valve" in model.summary()
    swapped = frame(dict(reversed(inputs.items())))
    assert (model.predict(swapped, Y) == model.predict(frame(inputs), Y)).all()
    assert model.forecast(swapped).shape == (300, 1)


def test_rows_of_a_frame_are_matched_by_name():
    inputs, model = pd.DataFrame({"valve": U, "other": U[::-1]}), Identifier()
    for (_, row), level in zip(inputs.iterrows(), Y, strict=True):
        model.learn_one(row, level)
    assert model.input_names == ("valve", "other")
    assert model.predict_one(row[::-1]) == model.predict_one(row.tolist())

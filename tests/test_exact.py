import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from streamgp import DivergenceError, ExactGP
from tests import naive

THETA = [6.0, 1.5, 0.4, 0.01]


def plant(samples, seed=0, noise=0.05):
    random = np.random.default_rng(seed)
    u, y = random.uniform(-2, 2, samples), np.zeros(samples)
    for k in range(2, samples):
        y[k] = 0.6 * y[k - 1] - 0.1 * y[k - 2] + np.tanh(u[k - 1]) + noise * random.normal()
    return u, y


def coupled_plant(samples, seed=0):
    """Two outputs that drive each other, on scales of 1 and 1,000."""
    random = np.random.default_rng(seed)
    u, y = random.uniform(-1, 1, (samples, 2)), np.zeros((samples, 2))
    for k in range(1, samples):
        y[k] = [0.5, -0.6] * y[k - 1, ::-1] + np.sin(2 * u[k - 1]) + 0.03 * random.normal(size=2)
    return u, y * [1, 1000]


def fixed(theta=THETA, **options):
    return ExactGP(theta=theta, optimizer=None, standardise=False, **options)


def rms(errors):
    return np.sqrt(np.mean(errors**2, axis=0))


@pytest.fixture(scope="module")
def model():
    return ExactGP(memory=4).fit(*plant(300))


@given(
    seed=st.integers(0, 2**32),
    memory=st.integers(1, 8),
    autoregressive=st.booleans(),
    feedthrough=st.booleans(),
    gaps=st.integers(0, 3),
    data=st.data(),
)
def test_equals_the_dense_reference(seed, memory, autoregressive, feedthrough, gaps, data):
    random = np.random.default_rng(seed)
    p = data.draw(st.integers(1, memory))
    theta = np.exp(random.uniform([0, -2, -3, -7], [4, 1, 0, 0]))
    (u, new_u), (y, new_y) = random.normal(size=(2, 60, 2)), random.normal(size=(2, 60))
    u[random.integers(60, size=gaps), 0] = y[random.integers(60, size=gaps)] = np.nan

    def windows(u, y):
        inputs = naive.windows(u, np.arange(memory, 60) + feedthrough, memory)
        outputs = naive.windows(y, range(memory, 60), memory)
        return np.concatenate([inputs, outputs][: 1 + autoregressive], axis=2)

    if feedthrough and not autoregressive:
        y[memory - 1] = np.nan  # has a full window, but comes before the reference's first
    train, targets = windows(u, y), y[memory:]
    usable = ~np.isnan(train.sum(axis=(1, 2)) + targets)
    train, targets = train[usable], targets[usable]

    def kernel(a, b):
        return naive.mixture_kernel(a, b, p, *theta[:3])

    dense = partial(naive.dense_gp, kernel, train, targets, theta[3])
    mean, covariance, cost = dense(windows(new_u, new_y))

    options = {"autoregressive": autoregressive, "feedthrough": feedthrough}
    model = fixed(theta, memory=memory, p=p, **options).fit(u, y)
    found, std = model.predict(new_u, new_y, return_std=True)
    assert_allclose(model.J, cost, rtol=1e-9)
    assert_allclose(found[memory:], mean, atol=1e-8)
    assert_allclose(std[memory:] ** 2, covariance.diagonal() + theta[3], atol=1e-9)
    joint = model.covariance(new_u, new_y, noise=False)
    assert_allclose(joint[memory:, memory:], covariance, atol=1e-9)
    assert_allclose(model.residuals, targets - dense(train)[0], atol=1e-8)


def test_the_linear_kernel_is_the_bayesian_linear_model():
    random = np.random.default_rng(0)
    x, y, new = random.normal(size=(30, 3)), random.normal(size=30), random.normal(size=(5, 3))
    weights_covariance = np.linalg.inv(x.T @ x / 0.1 + np.eye(3) / 2.0)
    model = fixed([2.0, 0.1], kernel="linear", memory=0).fit(x, y)
    assert_allclose(model.predict(new), new @ weights_covariance @ x.T @ y / 0.1)
    assert_allclose(model.covariance(new, noise=False), new @ weights_covariance @ new.T)


def test_repeated_rows_give_the_closed_form_mean():
    y = np.random.default_rng(0).normal(2.0, 0.1, 500)
    model = fixed([1.0, 3.0, 0.01], memory=0).fit(np.ones(500), y)
    assert_allclose(model.predict([1.0]), 3.0 * y.sum() / (0.01 + 3.0 * 500))


@pytest.mark.parametrize("noise", [False, True])
def test_samples_follow_the_joint_distribution(model, noise):
    u, y = plant(8, seed=1)
    draws = model.sample(u, y, count=40_000, noise=noise, seed=0)
    covariance = model.covariance(u, y, noise=noise)
    assert_allclose(draws.mean(axis=0), model.predict(u, y), atol=0.03 * covariance.max() ** 0.5)
    assert_allclose(np.cov(draws.T), covariance, atol=0.03 * covariance.max())
    assert_array_equal(model.sample(u, y, seed=1), model.sample(u, y, seed=1))


def test_both_optimizers_reach_the_same_optimum():
    u, y = plant(120)
    gradient, simplex = (
        ExactGP(memory=4, p=1, optimizer=name).fit(u, y) for name in ("gradient", "nelder-mead")
    )
    assert_allclose(gradient.J, simplex.J, atol=1e-3)
    assert_allclose(gradient.theta, simplex.theta, rtol=0.05)


def test_several_starts_find_the_ripple_that_one_takes_for_noise():
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 400)
    y = x + 0.3 * np.sin(20 * x) + 0.03 * random.normal(size=400)
    one, several = (ExactGP(memory=0, starts=count).fit(x, y) for count in (1, 3))
    assert rms(one.residuals) > 0.15 > 0.04 > rms(several.residuals)


@pytest.mark.parametrize("optimizer", ["gradient", "nelder-mead"])
def test_noise_free_data_leave_wide_error_bars_far_away(optimizer):
    x = np.linspace(-3, 3, 300)
    mean, std = (
        ExactGP(memory=0, optimizer=optimizer)
        .fit(x, np.sin(x))
        .predict([0.5, 30.0], return_std=True)
    )
    assert abs(mean[0] - np.sin(0.5)) < 1e-5 and std[0] < 1e-4
    assert std[1] > 0.5


def test_metrics_find_the_inputs_and_the_direction_that_matter():
    random = np.random.default_rng(0)
    x, direction = random.uniform(-1, 1, (200, 4)), np.array([0.8, -0.6, 0, 0])
    y = np.tanh(3 * x @ direction) + 0.02 * random.normal(size=200)
    scales = ExactGP(memory=0, metric="diagonal").fit(x, y).theta[:4]
    assert scales[2:].min() > 100 * scales[:2].max()
    row = ExactGP(memory=0, metric="full", rank=1).fit(x, y).theta[:4] / x.std(axis=0)
    assert abs(row @ direction) > 0.999 * np.linalg.norm(row)


@pytest.mark.parametrize("choice", [{}, {"folds": 3}, {"subset": 80}])
def test_p_is_the_span_of_the_interaction(choice):
    random = np.random.default_rng(0)
    u = random.uniform(-1, 1, 160)
    y = np.roll(u, 1) * np.roll(u, 3) + 0.02 * random.normal(size=160)
    assert ExactGP(memory=4, autoregressive=False, **choice).fit(u, y).p == 3


def test_cross_validation_holds_out_contiguous_folds_and_decides():
    u, y = plant(64, seed=1, noise=0.3)
    model = fixed(memory=4, folds=3).fit(u, y)
    windows, targets = naive.windows(np.column_stack([u, y]), range(4, 64), 4), y[4:]
    expected = []
    for p in (1, 2, 3):
        kernel = partial(naive.mixture_kernel, p=p, length2=6.0, amplitude=1.5, decay=0.4)
        held_out = [np.arange(60) // 20 == fold for fold in range(3)]
        means = [
            naive.dense_gp(kernel, windows[~f], targets[~f], 0.01, windows[f])[0] for f in held_out
        ]
        expected.append(rms(targets - np.concatenate(means)))
    assert_allclose([each.validation_rmse for each in model.candidates], expected)
    assert model.p == 1 + np.argmin(expected) != 1 + np.argmin([c.J for c in model.candidates])


def test_a_subset_tunes_and_all_samples_train():
    u, y = plant(200)
    options = {"memory": 3, "p": 2, "standardise": False}
    model = ExactGP(subset=slice(60), **options).fit(u, y)
    assert_allclose(model.theta, ExactGP(**options).fit(u[:63], y[:63]).theta)
    assert_allclose(model.J, fixed(model.theta, memory=3, p=2).fit(u, y).J)


@pytest.mark.parametrize("subset", [None, 120])
def test_a_silent_start_is_not_taken_for_an_absence_of_noise(subset):
    u, y = (np.concatenate([np.zeros(120), signal]) for signal in plant(300))
    new_u, new_y = plant(200, seed=1)
    model = ExactGP(memory=3, subset=subset).fit(u, y)
    assert rms(model.predict(new_u, new_y) - new_y) < 0.08


def test_a_change_of_units_carries_through(model):
    u, y = plant(300)
    other = ExactGP(memory=4).fit(0.01 * u - 3, 1000 * y + 5)
    u, y = plant(1000, seed=1)
    mean, std = model.predict(u, y, return_std=True)
    other_mean, other_std = other.predict(0.01 * u - 3, 1000 * y + 5, return_std=True)
    assert_allclose(other_mean, 1000 * mean + 5, atol=0.1)
    assert_allclose(other_std, 1000 * std, rtol=1e-3)
    assert_allclose(other.J, model.J + 296 * np.log(1000), atol=1e-3)
    assert 0.92 < np.mean(np.abs(y - mean) < 1.96 * std) < 0.98


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "gaussian"},
        {"kernel": "linear"},
        {"feedthrough": True},
        {"autoregressive": False},
    ],
)
def test_a_free_run_is_a_loop_of_predictions(options):
    model = ExactGP(memory=5, **options).fit(*coupled_plant(80))
    u, y = coupled_plant(25, seed=1)
    y_init = y[3:5]  # shorter than the memory
    expected = np.concatenate([y_init, np.zeros((23, 2))])
    for k in range(2, 25):
        expected[k] = model.predict(u[: k + 1], expected[: k + 1])[k]
    simulated = model.simulate(u, y_init)
    assert_allclose(simulated / [1, 1000], expected / [1, 1000], atol=1e-6)
    assert_array_equal(simulated[:2], y_init)


def test_free_run_variance_of_a_linear_model_is_that_of_its_weights_and_noise():
    u, y = coupled_plant(40)
    y = y / [1, 1000]
    model = fixed([1.0, 1e-5], kernel="linear", memory=2).fit(u, y)
    x = naive.windows(np.hstack([u, y]), range(2, 40), 2).reshape(38, -1)
    covariance = np.linalg.inv(x.T @ x / 1e-5 + np.eye(8))
    random, runs = np.random.default_rng(0), 20_000
    weights = (covariance @ x.T @ y[2:] / 1e-5).T + random.multivariate_normal(
        np.zeros(8), covariance, (runs, 2)
    )
    steady = np.full((100, 2), 3.0)  # the weights' errors then add up from step to step
    paths = np.zeros((runs, 100, 4))
    paths[:, :, :2] = steady
    for k in range(2, 100):
        means = np.einsum("roi,ri->ro", weights, paths[:, [k - 1, k - 2]].reshape(runs, 8))
        paths[:, k, 2:] = means + random.normal(0, 1e-5**0.5, (runs, 2))
    _, std = model.simulate(steady, np.zeros((2, 2)), return_std=True)
    expected = paths[:, :, 2:].std(axis=0)
    assert_allclose(std, expected, rtol=0.03)


def test_noise_accumulates_in_a_slow_plant_over_a_long_run():
    u = np.random.default_rng(0).normal(0, 100, 50)
    y = lfilter([0, 1], [1, -0.99], u)  # so strongly excited that the weights are all but known
    model = fixed([1.0, 0.01], kernel="linear", memory=1).fit(u, y)
    _, std = model.simulate(np.zeros(400), [0.0], return_std=True)
    assert_allclose(std**2, 0.01 * (1 - 0.99 ** (2 * np.arange(400))) / (1 - 0.99**2), rtol=1e-4)


def test_free_run_bands_cover_and_widen_off_the_data(model):
    u, y = plant(2000, seed=1)
    mean, std = model.simulate(u, y[:4], return_std=True)
    assert rms(mean - y) < 0.08
    assert 0.92 < np.mean(np.abs(y - mean)[4:] < 1.96 * std[4:]) < 0.98
    mean, wide = model.simulate(10 * u, y[:4], return_std=True)
    assert np.isfinite(mean).all() and np.isfinite(wide).all()
    assert np.median(wide) > 10 * np.median(std)


def test_an_unstable_run_names_its_step():
    u, y = np.random.default_rng(0).normal(size=20_000), np.zeros(100)
    for k in range(1, 100):
        y[k] = 1.05 * y[k - 1] + u[k - 1]
    model = ExactGP("linear", memory=1).fit(u[:100], y)
    with pytest.raises(DivergenceError, match="step") as caught:
        model.simulate(u, [0.0])
    assert np.isfinite(model.simulate(u[: caught.value.step], [0.0], return_std=True)).all()


def test_a_chaotic_series_without_input():
    y = [0.3]
    for _ in range(250):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    model = ExactGP(memory=1).fit(None, y[:200])
    mean, std = model.simulate(None, y[200:201], steps=3000, return_std=True)
    assert_allclose(mean[:8], y[200:208], atol=1e-3)
    assert std[1] < 1e-3 and 0.2 < np.median(std) < 1
    assert_allclose(model.predict(None, y)[1:], y[1:], atol=1e-3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_several_outputs_from_frames_are_matched_by_name(frame):
    def named(values, names):
        return frame(dict(zip(names, values.T, strict=True)))

    u, y = coupled_plant(150)
    model = ExactGP(memory=1).fit(named(u, "ab"), named(y, "yz"))
    u, y = coupled_plant(200, seed=1)
    mean, std = model.simulate(named(u[:, ::-1], "ba"), named(y[:1, ::-1], "zy"), return_std=True)
    assert (rms(mean - y) < [0.08, 80]).all()
    assert_allclose(rms(std), rms(mean - y), rtol=0.3)
    assert model.p == [1, 1]
    assert model.covariance(u[:5], y[:5]).shape == (2, 5, 5)
    assert model.sample(u[:5], y[:5], count=3).shape == (3, 5, 2)
    with pytest.raises(ValueError, match=r"has the columns \['a', 'c'\]"):
        model.predict(named(u, "ac"), y)


def test_only_windows_that_touch_a_gap_are_lost(model):
    u, y = plant(60, seed=1)
    whole = model.predict(u, y)
    u[10], y[30] = np.inf, np.nan
    whole[11:15] = whole[31:35] = np.nan
    assert_allclose(model.predict(u, y), whole, atol=1e-9)
    assert_array_equal(np.isnan(model.sample(u, y)[0]), np.isnan(whole))
    assert_array_equal(np.isnan(model.covariance(u, y).diagonal()), np.isnan(whole))
    assert len(fixed(memory=4).fit(u, y).residuals) == 56 - 4 - 5


def test_slow_measurements_train_a_model_of_the_inputs():
    u, y = plant(2000)
    sparse = np.where(np.arange(2000) % 10 == 0, y, np.nan)
    model = ExactGP(memory=6, autoregressive=False).fit(u, sparse)
    assert rms(model.predict(u) - y) < 0.12


@pytest.mark.parametrize("optimizer", ["gradient", "nelder-mead"])
def test_constant_signals_are_predicted(optimizer):
    model = ExactGP(memory=2, p=1, optimizer=optimizer).fit(np.full(30, 0.1), np.full(30, 0.7))
    assert_allclose(model.simulate(np.full(9, 0.1), [0.7]), 0.7)


def test_a_pickled_model_predicts_the_same(model):
    u, y = plant(20, seed=1)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(u, y), model.predict(u, y))


def test_a_problem_too_large_is_refused_before_it_takes_memory():
    u = np.random.default_rng(0).normal(size=188_000)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"187,950 samples needs about .* GB.*Identifier"):
        ExactGP(memory=50).fit(u, u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "rbf"}, "kernel must be one of"),
        ({"memory": 2.5}, "memory must be a whole number"),
        ({"memory": 3, "p": [2, 4]}, "p must be a whole number from 1 to 3"),
        ({"p": []}, "p must be"),
        ({"kernel": "gaussian", "p": 2}, "p needs kernel='mixture'"),
        ({"rank": 1}, "rank needs metric='full'"),
        ({"kernel": "linear", "metric": "full"}, "has no metric"),
        ({"optimizer": None}, "theta must be given"),
        ({"theta": [1, 1, 1]}, "theta must hold 4 numbers"),
        ({"theta": [1, 1, 1, 0]}, "positive"),
        ({"theta": [1e9, 1, 1, 1e-30], "optimizer": None}, "singular"),
        ({"folds": 1}, "folds must be"),
        ({"subset": slice(500, 600)}, "fewer than 2"),
        ({"memory": 100}, "only 0 samples"),
        ({"max_gigabytes": 0}, "must be positive"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        ExactGP(**options).fit(*plant(50))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit(np.ones(50), np.ones(49)), "u has 50 samples, but y has 49"),
        (lambda m: m.fit([], []), "only 0 samples"),
        (lambda m: m.fit(np.ones(50), np.full(50, np.nan)), "only 0 samples"),
        (lambda m: m.predict(np.ones(5)), "y is needed"),
        (lambda m: m.predict(np.ones((5, 2)), np.ones(5)), r"u has shape \(5, 2\)"),
        (lambda m: m.simulate(np.ones(5)), "y_init must hold at least one"),
        (lambda m: m.simulate(np.ones(5), np.ones(6)), "y_init has 6 samples"),
        (lambda m: m.simulate(np.ones(5), [0, np.nan]), "y_init has a gap"),
        (lambda m: m.simulate([0, 0, 0, np.nan, 0], [0, 0]), "u has a gap at sample 3"),
        (lambda m: m.simulate(None, [0], steps=5), "u is None"),
        (lambda m: m.covariance(np.ones(10**5), np.ones(10**5)), "Ask for fewer"),
        (lambda m: ExactGP().predict([1], [1]), "not been fitted"),
    ],
)
def test_bad_calls_name_their_cause_and_change_nothing(model, call, message):
    u, y = plant(10, seed=1)
    before = model.predict(u, y)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert_array_equal(model.predict(u, y), before)

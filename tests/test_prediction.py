"""One-step, k-step and free-run predictions, and their bands."""

import numpy as np
import pytest

from streamgp import DivergenceError, Identifier
from tests.plants import NOISE, coupled, plant, rms


@pytest.fixture(scope="module")
def model():
    return Identifier().fit(*plant(2000))


@pytest.fixture(scope="module")
def lag_gp():
    return Identifier(input_lags=2, output_lags=2, budget=200).fit(*plant(2000))


def slow_plant(n, seed):
    random, y = np.random.default_rng(seed), np.zeros(n)
    u = random.normal(size=n)
    for k in range(1, n):
        y[k] = 0.98 * y[k - 1] + 0.2 * u[k - 1] + 0.05 * random.normal()
    return u, y


def covered(measured, mean, std):
    return np.mean(np.abs(measured - mean)[50:] < 1.96 * std[50:], axis=0)


def plain_loop(model, u, y, steps):
    """Extend y by asking for one step at a time. What is added is predicted, not measured."""
    extended = list(y)
    for step in range(steps):
        given = [*y, *[np.nan] * step, 0.0]
        extended.append(model.predict(u[: len(given)], given)[-1])
    return extended


def test_a_lone_lag_gp_runs_free_on_its_own_predictions(lag_gp):
    assert [member.family for member in lag_gp.members["y0"]] == ["lag_gp"]
    u, y = plant(70, 1)
    run = lag_gp.simulate(u, y[:10])
    np.testing.assert_allclose(lag_gp.predict(u, run)[10:], run[10:], atol=1e-10)


@pytest.mark.parametrize("source", [plant, slow_plant])
def test_every_horizon_matches_a_plain_loop(source):
    model, (u, y) = Identifier().fit(*source(1500, 0)), source(70, 1)
    np.testing.assert_allclose(
        model.simulate(u, y[:10]), plain_loop(model, u, y[:10], 60), atol=1e-8
    )
    for horizon in (1, 2, 7):
        expected = [plain_loop(model, u, y[: t + 1 - horizon], horizon)[-1] for t in range(10, 70)]
        np.testing.assert_allclose(model.predict(u, y, horizon)[10:], expected, atol=1e-8)


def test_bands_grow_with_the_horizon_as_the_plants_own_do():
    model, (u, y) = Identifier().fit(*slow_plant(20_000, 0)), slow_plant(600, 1)
    true = 0.05 * np.sqrt(np.cumsum(0.98 ** (2 * np.arange(300))))
    np.testing.assert_allclose(
        model.simulate(u[:350], y[:50], return_std=True)[1][50:], true, rtol=0.15
    )
    for horizon in (1, 5, 40):
        std = model.predict(u, y, horizon, return_std=True)[1]
        np.testing.assert_allclose(std[100:], true[horizon - 1], rtol=0.1)


@pytest.mark.parametrize("source", [plant, coupled])
def test_a_k_step_band_is_the_free_run_band_k_steps_on(source):
    model, (u, y) = Identifier().fit(*source(300)), source(1100, 1)
    path, std = model.simulate(u, y[:1020], return_std=True)
    np.testing.assert_allclose(
        model.predict(u, path, 12, return_std=True)[1][1031], std[1031], rtol=1e-4
    )


def test_a_forecast_continues_the_record():
    u, y = plant(1230)
    y[1197:1199] = np.nan
    model = Identifier()
    model.learn(u[:1200], y[:1200])
    forecast = model.forecast(u[1200:], return_std=True, pooled=False)
    run = model.simulate(u, y[:1200], return_std=True)
    np.testing.assert_allclose(forecast[0], run[0][1200:], rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(forecast[1], run[1][1200:], rtol=1e-4)
    for pooled in (False, True):
        first = np.array(model.forecast(u[1200:], return_std=True, pooled=pooled))[:, 0]
        np.testing.assert_allclose(model.predict_one(u[1200], True, pooled=pooled), first)


def test_predict_one_is_the_first_step_of_a_forecast():
    u, y = plant(700)
    model = Identifier()
    model.learn(u[:500], y[:500])
    for now, measured in zip(u[500:], y[500:], strict=True):
        expected = np.ravel(model.forecast([now], return_std=True))
        np.testing.assert_allclose(model.predict_one(now, return_std=True), expected, atol=1e-7)
        model.learn_one(now, measured)


def test_members_with_no_weight_one_step_ahead_catch_up_at_a_gap():
    model, (u, y) = Identifier().fit(*plant(700)), plant(300, 1)
    assert sum(each.weight > each.one_step_weight == 0 for each in model.members["y0"]) > 1
    y[[40, 41, 42, 67, 68, 290]] = np.nan
    for k in range(300):
        # A forecast fills the latest gaps afresh, with newer weights.
        np.testing.assert_allclose(model.predict_one(u[k]), model.forecast(u[k : k + 1]), atol=1e-3)
        model.learn_one(u[k], y[k])


def test_a_simulation_starts_with_y_init_and_pads_a_short_one(model, lag_gp):
    u, y = plant(100, 1)
    # A state-space member's filter trusts 61 measurements a little more than one.
    for each, tolerance in ((lag_gp, 1e-10), (model, 0.2 * NOISE)):
        run = each.simulate(u, y[:1])
        assert run.shape == (100,) and run[0] == y[0]
        padded = each.simulate(np.r_[np.full(60, u[0]), u], np.full(61, y[0]))
        np.testing.assert_allclose(run[50:], padded[110:], atol=tolerance)
        np.testing.assert_allclose(run, padded[60:], atol=0.2 * NOISE)


def test_bands_cover_what_they_claim(model):
    u, y = plant(5000, 1)
    for mean, std in (
        model.predict(u, y, return_std=True),
        model.predict(u, y, 5, return_std=True),
        model.simulate(u, y[:50], return_std=True),
    ):
        assert 0.92 < covered(y, mean, std) < 0.98


def test_sample_paths_are_seeded_and_agree_with_the_band(model):
    u, y = plant(60, 1)
    paths = model.sample_paths(u, y[:20], count=600, seed=3)
    mean, std = model.simulate(u, y[:20], return_std=True)
    assert paths.shape == (600, 60) and (paths[:, :20] == y[:20]).all()
    np.testing.assert_allclose(paths.mean(axis=0), mean, atol=0.015)
    np.testing.assert_allclose(paths.std(axis=0)[20:], std[20:], rtol=0.15)
    assert (model.sample_paths(u, y[:20], count=2, seed=3) == paths[:2]).all()
    assert (model.sample_paths(u, y[:20], count=2, seed=4)[:, 20:] != paths[:2, 20:]).all()


def test_far_outside_the_data_a_run_stays_finite_with_a_wide_band(model):
    u, y = plant(500, 1)
    mean, std = model.simulate(10 * u, y[:5], return_std=True)
    assert np.isfinite(mean).all() and np.isfinite(std).all()
    assert np.median(std) > 5 * NOISE


@pytest.mark.parametrize("method", ["learn", "fit"])
def test_an_unstable_run_names_the_step(method):
    u, y = np.random.default_rng(0).normal(size=20_000), np.zeros(100)
    for k in range(1, 100):
        y[k] = 1.05 * y[k - 1] + u[k - 1]
    model = Identifier()
    getattr(model, method)(u[:100], y)
    with pytest.raises(DivergenceError, match=r"step \d+") as caught:
        model.simulate(u, y[:10], return_std=True)
    assert np.isfinite(model.simulate(u[: caught.value.step], y[:10], return_std=True)).all()


@pytest.mark.parametrize(("budget", "tolerance"), [(200, 1e-6), (640, NOISE / 5)])
def test_units_do_not_matter(budget, tolerance):
    """Rounding can lead a state-space member to another optimum, which is as good."""
    u, y = plant(2000)
    model = Identifier(budget=budget).fit(u, y)
    scaled = Identifier(budget=budget).fit(0.01 * u - 3, 1000 * y + 5)
    u, y = plant(300, 1)
    mean, std = model.simulate(u, y[:10], return_std=True)
    other = scaled.simulate(0.01 * u - 3, 1000 * y[:10] + 5, return_std=True)
    np.testing.assert_allclose((other[0] - 5) / 1000, mean, atol=tolerance)
    np.testing.assert_allclose(other[1] / 1000, std, rtol=5 * tolerance)


def test_outputs_that_drive_each_other():
    model, (u, y) = Identifier().fit(*coupled(3000)), coupled(3000, 1)
    assert "y1" in model.relevant_lags["y0"] and "y0" in model.relevant_lags["y1"]
    mean, std = model.simulate(u, y[:20], return_std=True)
    assert mean.shape == std.shape == (3000, 2)
    assert (rms(mean - y) < (0.04, 40)).all()
    assert ((covered(y, mean, std) > 0.9) & (covered(y, mean, std) < 0.98)).all()


def test_a_series_with_no_input():
    y = [0.3]
    for _ in range(1100):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    model = Identifier().fit(None, y[:1000])
    mean, std = model.forecast(steps=100, return_std=True)
    np.testing.assert_allclose(mean[:5], y[1000:1005], atol=1e-3)
    assert std[0] < 1e-3 and 0.2 < std[-1] < 1.0  # chaos: all that is left is the spread
    np.testing.assert_allclose(model.simulate(None, y[:20], steps=25), y[:25], atol=1e-3)

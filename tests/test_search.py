"""The structure search finds the plant."""

from dataclasses import replace

import numpy as np
import pytest

from streamgp import Identifier
from streamgp.selection.data import EstimationData, standardisation
from streamgp.selection.lag_gp.directions import normal_equations
from streamgp.selection.lag_gp.fitting import Fitter
from streamgp.selection.lag_gp.structure import ModelStructure
from streamgp.signals.taps import CONSTANT
from tests import naive
from tests.plants import NOISE, one_step_error, plant, respond, rms


def test_a_linear_plant_gets_a_linear_model():
    for seed in range(3):
        model = Identifier().fit(*plant(1500, seed, shape=np.positive))
        assert model.history[-1].choices[0].p == 0
        assert one_step_error(model, shape=np.positive) < 1.03 * NOISE


@pytest.mark.parametrize("lag", [0, 12, 150])
def test_dead_time_is_found(lag):
    random = np.random.default_rng(lag)
    u = random.normal(size=5000)
    y = np.roll(u, lag) ** 2 + NOISE * random.normal(size=5000)
    model = Identifier()
    model.learn(u[:3000], y[:3000])
    assert lag in model.relevant_lags["y0"]["u0"]
    assert np.median(np.abs(model.predict(u, y) - y)[3000:]) < NOISE


def test_two_real_inputs_among_twenty():
    random = np.random.default_rng(0)
    u = random.uniform(-1.5, 1.5, (6000, 20))
    u[:, 7] = u[:, 3] + 0.2 * random.normal(size=6000)
    y = respond(u[:, 3] + np.roll(u[:, 11], 2) ** 2, NOISE * random.normal(size=6000), np.positive)
    errors = []
    for inputs in (u[:, [3, 11]], u):
        model = Identifier().fit(inputs[:4000], y[:4000])
        errors.append(rms(model.simulate(inputs[4000:], y[4000:4050]) - y[4000:]))
    assert set(model.relevant_lags["y0"]) == {"u3", "u11", "y0"}
    assert errors[1] < 1.2 * errors[0] < 2 * NOISE


@pytest.mark.parametrize("hold, gain", [(1, 0.5), (20, 0.5), (200, 0.8)])
def test_closed_loop_data_give_the_plant_and_not_the_controller(hold, gain):
    random, u, y = np.random.default_rng(0), np.zeros(6000), np.zeros(6000)
    set_point = np.repeat(random.uniform(-4, 4, 6000 // hold), hold)
    for k in range(2, 6000):
        y[k] = 0.6 * y[k - 1] - 0.1 * y[k - 2] + np.tanh(u[k - 1]) + NOISE * random.normal()
        u[k] = gain * (set_point[k] - y[k])
    model, (u, y) = Identifier().fit(u, y), plant(1000, 1)
    assert 0 not in model.relevant_lags["y0"]["u0"]
    assert rms(model.simulate(u, y[:20]) - y) < 2.5 * NOISE


def test_slow_laboratory_values():
    u, y = plant(8000)
    measured = np.where(np.arange(8000) % 10, np.nan, y)
    model = Identifier()
    model.learn(u[:6000], measured[:6000])
    assert "y0" not in model.relevant_lags["y0"]
    assert model.stream.model().members[0].posteriors[0].rows > 590
    assert rms((model.predict(u, measured) - y)[6000:]) < 2 * NOISE


def test_stated_lags_narrow_the_search():
    u, y = plant(1500)
    lags = Identifier(input_lags=3, output_lags=1, feedthrough=False).fit(u, y).relevant_lags["y0"]
    assert {*lags["u0"]} <= {1, 2, 3} and lags["y0"] == [1]
    assert "y0" not in Identifier(output_lags=0).fit(u, y).relevant_lags["y0"]
    late = Identifier(dead_time=300).fit(np.roll(u, -299), y)
    assert late.relevant_lags["y0"]["u0"][0] == 300


def test_a_stated_noise_level_is_a_floor():
    model = Identifier(noise_std=0.2).fit(*plant(600))
    assert 0.2 <= model.predict_one(0.0, return_std=True)[1] < 0.22


@pytest.mark.parametrize("budget", [4, 12, 40])
def test_the_budget_caps_the_features(budget):
    model = Identifier(budget=budget).fit(*plant(1000))
    model.learn(*(3 * signal for signal in plant(600, 1)))
    assert model.n_features <= budget


def test_a_stated_integrator_holds_any_level():
    u = np.random.default_rng(0).uniform(-2, 2, 2000)
    y = np.cumsum(respond(u, 0.01 * np.random.default_rng(1).normal(size=2000)))
    model = Identifier(integrator=True).fit(u, y)
    np.testing.assert_allclose(
        model.simulate(u, y[:20] + 1e4) - 1e4, model.simulate(u, y[:20]), atol=1e-5
    )
    assert rms(model.simulate(u[:200], y[:20]) - y[:200]) < 0.5


@pytest.mark.parametrize("hold", [1, 50])
def test_feedthrough_is_used_in_open_loop(hold):
    random = np.random.default_rng(0)
    u = np.repeat(random.uniform(-2, 2, 3000 // hold), hold)
    y = respond(u, NOISE * random.normal(size=3000)) + 0.5 * np.tanh(u)
    assert 0 in Identifier().fit(u, y).relevant_lags["y0"]["u0"]


def test_a_saturating_output_is_clipped_where_it_sticks():
    u, y = plant(2000, shape=np.positive)
    model = Identifier().fit(u[:1500], np.minimum(y[:1500], 1.5))
    assert model.simulate(u, y[:5] * 0).max() == 1.5
    assert "saturates at 1.5" in model.summary()


def test_an_output_that_rests_at_its_lowest_value_is_not_clipped():
    u = np.tile(np.r_[np.zeros(150), np.random.default_rng(0).uniform(0, 2, 100)], 4)
    model = Identifier().fit(u, respond(u, shape=np.positive).round(9).clip(0))
    assert model.simulate(-u, [0.0]).min() < -1


def test_few_measurements_of_many_inputs_are_not_interpolated():
    random = np.random.default_rng(0)
    u = random.normal(size=(2400, 8)).cumsum(axis=0) / 20
    y = u[:, 0] + 0.3 * random.normal(size=2400)
    model = Identifier().fit(u[:2000], np.where(np.arange(2000) % 10, np.nan, y[:2000]))
    assert rms((model.simulate(u) - y)[:2000]) < 0.4


def test_the_gradient_of_the_directions_matches_finite_differences():
    random = np.random.default_rng(0)
    u = random.normal(size=600)
    record = np.column_stack([respond(u + 0.5 * np.roll(u, 1)), u])
    sample = EstimationData(record, np.arange(600), np.arange(600), standardisation(record), 1, 10)
    start = ModelStructure((0, 0, 0), (CONSTANT, (0, 1, 0)), depth=3)
    design = start.with_direction({(1, 1, 0): 1.0, (1, 2, 0): 0.2, (0, 1, 0): 0.1}, 1.5)
    fitter = Fitter(sample, 640)
    fit = fitter.fit(design, rounds=2)

    def half_squares(directions):
        structure = replace(fit.output_prior, projection=directions[None] / 1.5)
        phi = fit.active.encode(structure.points(record))[0]
        residual = structure.design(record, phi).times(np.append(1.0, -fit.evidence.weights))
        return 0.5 * np.sum(residual[fit.used] ** 2)

    expected = naive.central_differences(half_squares, fit.structure.directions[0])
    np.testing.assert_allclose(-normal_equations(fitter, fit)[1], expected, rtol=1e-4)


@pytest.mark.parametrize("pole", [1.02, 1.2])
def test_an_unstable_plant_is_identified_under_feedback(pole):
    random, u, y = np.random.default_rng(0), np.zeros(3000), np.zeros(3000)
    set_point = np.repeat(random.uniform(-1, 1, 150), 20)
    for k in range(1, 3000):
        y[k] = pole * y[k - 1] + u[k - 1] + NOISE * random.normal()
        u[k] = 0.7 * (set_point[k] - y[k])
    system = Identifier().fit(u, y).linearize(0.0, 0.0)
    assert np.abs(np.linalg.eigvals(system.A)).max() == pytest.approx(pole, abs=0.015)


def test_a_saturating_input_is_not_extrapolated_wildly():
    for seed in range(3):
        model, (u, y) = Identifier().fit(*plant(3000, seed)), plant(300, 9)
        assert np.abs(model.simulate(10 * u, y[:5])).max() < 10

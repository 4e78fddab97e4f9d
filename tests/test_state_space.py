"""The state-space family against plain loops, dense algebra and differences."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

import streamgp
from streamgp import Identifier, distributed
from streamgp.models import disturbance
from streamgp.models.disturbance import Disturbance
from streamgp.models.state_space import equilibrium
from streamgp.models.state_space.kalman import SETTLING
from streamgp.models.state_space.network import Network
from streamgp.models.state_space.start import Start
from streamgp.selection.state_space.parameters import layout_of
from tests.plants import rms, state_of
from tests.test_export import library, needs_cc, run_c


def noisy_wiener(n, seed=0):
    """A slow resonance, a dead time of 5, a saturation and output noise: hard for a regression."""
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(-2, 2, n // 10), 10)
    clean = np.tanh(lfilter([0] * 5 + [0.02], [1, -1.88, 0.9], u))
    return u, clean + 0.1 * random.standard_normal(n), clean


@cache
def fitted():
    return Identifier().fit(*noisy_wiener(1500)[:2])


def member():
    ensemble = fitted().predictor()
    return ensemble.members[ensemble.ranked(0)[0]]


def plain_step(network, x, v):
    z = np.r_[x, v, 1.0]
    a = network.units @ z
    *following, y = network.weights @ np.r_[z, a / np.sqrt(1 + a * a)]
    return np.array(following), y


def random_network(order, units, form):
    random, layout = np.random.default_rng(order), layout_of(order, 2, units, form)
    blank = Network(np.zeros((order + 1, order + 3 + units)), np.zeros((units, order + 3)))
    if form == "integrating":
        blank.weights[order - 1 :, order - 1] = 1.0
    return layout, layout.network(blank, 0.2 * random.normal(size=len(layout.parameters)))


FORMS = [(1, 0, "dense"), (3, 4, "dense"), (4, 12, "dense"), (6, 0, "modal"), (3, 2, "integrating")]


@pytest.mark.parametrize("order, units, form", FORMS)
def test_a_simulation_and_its_sensitivities_match_a_loop_and_differences(order, units, form):
    layout, network = random_network(order, units, form)
    random = np.random.default_rng(0)
    first, inputs = random.normal(size=order), random.normal(size=(40, 2))
    features, outputs = network.simulate(first, inputs)
    x = first
    for v, found in zip(inputs, outputs, strict=True):
        x, y = plain_step(network, x, v)
        assert found == pytest.approx(y, abs=1e-12)

    def run(point):
        return layout.network(network, point[:-order]).simulate(point[-order:], inputs)[1]

    point, slopes = np.r_[layout.values(network), first], np.empty((40, len(layout.entries)))
    everywhere, starts = np.ones(40, dtype=bool), np.arange(40) == 0
    gains = Disturbance().gains(everywhere, starts)
    layout.sensitivities(network, features, gains, everywhere, slopes)
    expected = [
        (run(point + step) - run(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))
    ]
    columns = np.r_[layout.parameters, layout.states]
    np.testing.assert_allclose(slopes[:, columns].T, expected, atol=1e-7)

    measured, answers = (random.random(40) < 0.7) & (np.arange(40) < 33), random.random(40) < 0.9
    gains, found = Disturbance(0.9, 0.2).gains(measured, starts), np.empty_like(slopes[measured])
    layout.sensitivities(network, features, gains, answers, found)
    slopes *= answers[:, None]
    disturbance.whiten(slopes, gains)
    np.testing.assert_allclose(found, slopes[measured], atol=1e-12)


def test_whitening_is_the_inverse_cholesky_factor_of_the_covariance_through_gaps():
    shape, random, times = Disturbance(0.9, 0.2), np.random.default_rng(0), np.arange(60)
    measured, starts, errors = random.random(60) < 0.7, times % 35 == 0, random.normal(size=60)
    together = (times[:, None] < 35) == (times < 35)
    covariance = 0.8 * 0.9 ** np.abs(times[:, None] - times) * together + 0.2 * np.eye(60)
    factor = np.linalg.cholesky(covariance[np.ix_(measured, measured)])
    expected, found = np.linalg.solve(factor, errors[measured]), errors.copy()
    disturbance.whiten(found[:, None], shape.gains(measured, starts))
    np.testing.assert_allclose(found[measured], expected, atol=1e-7)
    cost = measured.sum() * np.log(np.mean(expected**2)) + 2 * np.log(factor.diagonal()).sum()
    assert shape.cost(errors, measured, starts) == pytest.approx(cost)


def test_the_shape_of_a_disturbance_is_found():
    random, n = np.random.default_rng(0), 20_000
    errors = lfilter([np.sqrt(0.7 * (1 - 0.95**2))], [1, -0.95], random.normal(size=n))
    errors += np.sqrt(0.3) * random.normal(size=n)
    given = errors, np.ones(n, bool), np.arange(n) == 0, Disturbance(0.9999, 1e-4)
    found = Disturbance(0.5, 0.5).fitted(*given)
    assert found.pole == pytest.approx(0.95, abs=0.02) and found.white == pytest.approx(
        0.3, abs=0.07
    )


def test_the_filter_is_a_textbook_kalman_filter_that_stops_correcting_the_states():
    model = replace(member(), disturbance=np.array([0.9, 0.003, 0.02]))
    u, y, _ = noisy_wiener(400, 1)
    y[20:30] = y[300:320] = np.nan
    record, n = np.column_stack([y, u]), model.network.order
    state, (offset, gain) = model.start(record), model.scaling[:, 0]
    transition, reading = model.filter.linear[:-1], model.filter.linear[-1]
    s, covariance, expected = state.hidden[: n + 1].copy(), model.opening.covariance.copy(), []
    for t in range(400):
        if t == SETTLING:
            covariance[:n] = covariance[:, :n] = 0.0
        v = model.standardised(u[np.maximum(t - model.taps[:, 1], 0)])
        x, mean = plain_step(model.network, s[:n], v)
        mean, variance = mean + s[n], reading @ covariance @ reading + 0.02
        expected.append((offset + mean / gain, variance / gain**2))
        s, cross = np.r_[x, 0.9 * s[n]], transition @ covariance @ reading
        covariance = transition @ covariance @ transition.T + np.diag([0] * n + [0.003])
        if not np.isnan(y[t]):
            s += cross / variance * ((y[t] - offset) * gain - mean)
            covariance -= np.outer(cross, cross) / variance
    np.testing.assert_allclose(model.filtered(state, record, False)[0], expected, atol=1e-9)


def test_corrections_that_feed_on_themselves_are_stopped():
    """The output's slope is -1 on average but 199 here, so each correction does harm."""
    network = Network(np.array([[0.95, 0, 0, 0], [-1.0, 0, 0, 2e6]]), np.array([[1e-4, 0, 0]]))
    opening = Start(np.zeros((1, 2)), np.diag([1.0, 1e-6]), np.eye(1), np.ones(2))
    shape = {"slopes": np.zeros(1), "disturbance": np.array([0.5, 1e-6, 1e-4])}
    model = replace(member(), network=network, opening=opening, **shape)
    record = np.zeros((600, 2)) + model.scaling[0]
    record[:, 0] += 1e-3
    mean, after = model.run(model.start(record), record[:20])
    assert after.hidden[-1] == SETTLING + 1 and np.abs(mean).max() < 100
    assert abs(model.run(after, record)[0][-1, 0] - record[0, 0]) < 0.01


def test_it_carries_a_noisy_wiener_plant_and_beats_the_lag_gp():
    u, y, clean = noisy_wiener(2000, 1)
    shares = [m.weight for m in fitted().members["y0"] if m.family == "state_space"]
    core, record = (
        fitted().stream.model().members[0],
        np.column_stack([np.r_[y[:50], y[50:] * np.nan], u]),
    )
    error = rms((fitted().simulate(u, y[:50]) - clean)[50:])
    assert sum(shares) > 0.7 and error < 0.025
    assert error < 0.8 * rms((core.run(core.start(record), record)[0][:, 0] - clean)[50:])


def test_learn_alone_reaches_an_ensemble():
    model, (u, y, clean) = Identifier(), noisy_wiener(2000, 1)
    model.learn(*noisy_wiener(2100)[:2])
    assert "state_space" in [each.family for each in model.members["y0"]]
    assert rms((model.simulate(u, y[:50]) - clean)[50:]) < 0.035


def test_bounded_inputs_far_from_the_data_give_a_bounded_run():
    u = 100 * np.repeat(np.random.default_rng(0).uniform(-2, 2, 200), 500)
    run = np.abs(fitted().simulate(u, [0.0]))
    assert run.max() < 1000 and run[50_000:].max() < 2 * run[:50_000].max()


def test_output_weights_go_on_learning_between_refits():
    model, (u, y, clean) = distributed.fork(fitted()), noisy_wiener(40_000, 2)
    model.learn(u[:38_000], 1.1 * y[:38_000])
    errors = [rms(m.simulate(u[38_000:])[200:] - 1.1 * clean[38_200:]) for m in (model, fitted())]
    assert errors[0] < 0.5 * errors[1]


def test_a_saved_ensemble_goes_on_as_if_it_had_never_been_saved(tmp_path):
    model, (u, y, _) = distributed.fork(fitted()), noisy_wiener(900, 3)
    model.learn(u[:300], y[:300])
    model.save(tmp_path / "plant.model")
    loaded = streamgp.load(tmp_path / "plant.model")
    assert loaded.members == model.members
    for each in (loaded, model):
        each.learn(u[300:], y[300:])
    np.testing.assert_array_equal(*(m.forecast(u, return_std=True) for m in (loaded, model)))
    assert state_of(loaded, tmp_path) == state_of(model, tmp_path)


@needs_cc
def test_c_stops_correcting_at_the_same_wild_measurement(tmp_path):
    u, y, _ = noisy_wiener(100, 4)
    y[8] += 3.0  # so early that C's own guard lets it through
    record = np.column_stack([y, u])
    assert member().run(member().start(record), record)[1].hidden[-1] == SETTLING + 1
    found = run_c(library(fitted(), tmp_path), u, y, len(y))[0]
    np.testing.assert_allclose(found, fitted().predict(u, y), atol=1e-8)


def test_the_steady_state_is_found_beyond_a_place_where_the_run_all_but_stops():
    grid = np.linspace(0, 2, 2001)
    drive = 2 * 3 * grid / np.sqrt(1 + 9 * grid**2) - grid  # x(t + 1) - x(t), but for a constant
    weights = np.array([[0.999, 0.0, -0.001 * (drive.max() + 1e-4), 0.002], [1.0, 0.0, 0.0, 0.0]])
    network = Network(weights, np.array([[3.0, 0.0, 0.0]]))
    found = equilibrium.features(network, grid[[drive.argmax()]], np.zeros(1), False)
    assert found[0, 0] < -2
    assert weights[0] @ found[0] == pytest.approx(found[0, 0], abs=1e-10)

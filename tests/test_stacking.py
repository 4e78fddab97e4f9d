"""How candidates are admitted, weighted and averaged."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.signal import lfilter

from streamgp.models.weights import Calibration, Weights
from streamgp.selection.lag_gp.rating import _is_stable
from streamgp.selection.members import admissible
from streamgp.selection.stacking import Stack
from streamgp.selection.validation import Candidate, Stability


@pytest.mark.parametrize("seed", range(4))
def test_the_weights_minimise_the_objective_on_the_simplex(seed):
    random = np.random.default_rng(seed)
    stack = Stack.of((1 + random.normal(size=(6, 6))) @ random.normal(size=(6, 200)))
    total = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    best = minimize(stack.objective, np.full(6, 1 / 6), bounds=[(0, 1)] * 6, constraints=total)
    np.testing.assert_allclose(stack.weights(), best.x, atol=2e-3)


def test_few_independent_errors_spread_the_weight_and_many_pick_the_best():
    white = np.random.default_rng(0).normal(size=4000)
    slow = lfilter([1], [1, -0.999], white)
    sure, unsure = (Stack.of(np.array([each, 1.2 * each])).weights() for each in (white, slow))
    assert sure[0] > 0.99 and 0.5 < unsure[0] < 0.75


@pytest.mark.parametrize(
    "factors, integrates",
    [((0.1, 0.1, 0.1), True), ((0.6, 0.6, 0.6), False), ((0.01, 0.01, 0.68), False)],
)
def test_an_integrator_has_to_win_by_far_and_throughout(factors, integrates):
    errors = np.repeat([1.0, 1.0, 0.1], 100)
    bounded = Candidate(errors, [], Stability.BOUNDED)
    integrating = Candidate(errors * np.repeat(factors, 100), [], Stability.INTEGRATING)
    assert admissible([bounded, integrating]).tolist() == [not integrates, integrates]


def test_an_unstable_model_has_to_beat_the_integrator_too():
    errors = [np.repeat(each, 100) for each in ((1, 1, 0.1), (0.01, 0.01, 0.06), (0.1, 0.1, 0.01))]
    candidates = [Candidate(each, [], kind) for each, kind in zip(errors, Stability, strict=True)]
    assert admissible(candidates).tolist() == [False, True, False]


def test_the_stability_test_agrees_with_the_roots():
    random = np.random.default_rng(0)
    polynomials = [random.normal(size=random.integers(1, 8)) / 2 for _ in range(300)]
    expected = [np.abs(np.roots(np.r_[1, -each])).max() < 1 for each in polynomials]
    assert 50 < sum(expected) < 250
    assert [_is_stable(each) for each in polynomials] == expected


@pytest.fixture
def robust():
    shares, calibration = np.array([[0.4], [0.35], [0.25]]), Calibration.none(1)
    plain = Weights(shares, shares, np.zeros(1), shares, calibration)
    return replace(plain, calibration=calibration._replace(outlying=np.ones(1)))


def test_members_that_agree_are_averaged_and_one_far_off_loses_its_weight(robust):
    table = np.array([[1.0, 1.02, 0.98], [1.0, 1.0, 30.0]])
    near, far = robust.mean(np.zeros((2, 1)), table)[:, 0]
    assert near == pytest.approx(table[0] @ [0.4, 0.35, 0.25], abs=1e-5)
    assert far < 2.0 < 8.0 < table[1] @ [0.4, 0.35, 0.25]


def test_the_slopes_of_the_average_match_differences(robust):
    table, recency = 2 * np.random.default_rng(0).normal(size=(20, 3)), np.zeros((20, 1))
    mean, shares, slopes = robust.mixture(recency, table)
    np.testing.assert_allclose(mean[:, 0], (shares * table).sum(axis=1))
    for column, step in enumerate(1e-6 * np.eye(3)):
        up, down = (robust.mean(recency, table + sign * step)[:, 0] for sign in (1, -1))
        np.testing.assert_allclose(slopes[:, column], (up - down) / 2e-6, atol=1e-7)

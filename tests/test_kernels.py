import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streamgp.exact.search import Objective
from streamgp.kernels.gaussian import decay_in_place
from streamgp.kernels.linear import Linear
from streamgp.kernels.metric import LengthScales, Projection
from streamgp.kernels.mixture import Mixture
from streamgp.signals.windows import lag_windows, pad_at_rest
from tests import naive

many = settings(max_examples=100)


def random_windows(random, memory, signals, share):
    """Windows of one record: all consecutive, with a few holes, or scattered."""
    length = random.integers(3, 40)
    targets = memory + np.sort(random.permutation(int(length / share))[:length])
    return naive.windows(random.standard_normal((targets[-1], signals)), targets, memory)


@st.composite
def problems(draw):
    """A kernel, its θ without the noise, the same kernel written naively, and two window sets."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    memory, signals = draw(st.integers(1, 9)), draw(st.integers(1, 3))
    shares = st.sampled_from([1.0, 0.95, 0.1])
    train, test = (random_windows(random, memory, signals, draw(shares)) for _ in range(2))
    family = draw(st.sampled_from(["mixture", "mixture", "mixture", "gaussian", "linear"]))
    amplitude, decay = np.exp(random.uniform([-2, -6], [2, 1]))
    if family == "linear":
        intercept = draw(st.booleans())

        def linear(a, b):
            return amplitude * (np.einsum("ihk,jhk->ij", a, b) + intercept)

        return Linear(intercept), np.array([amplitude]), linear, train, test

    p = memory if family == "gaussian" else draw(st.integers(1, memory))
    width = p * signals
    metric = draw(
        st.sampled_from([LengthScales(width, 1), LengthScales(width, width), Projection(width, 2)])
    )
    if isinstance(metric, Projection):
        scales = random.standard_normal(2 * width) / np.sqrt(width)
        projection = scales.reshape(2, width)
    else:
        scales = width * np.exp(random.uniform(-1, 3, metric.size))
        projection = np.diag(np.broadcast_to(scales, width) ** -0.5)

    def reference(a, b):
        if family == "gaussian":
            return amplitude * naive.gaussian_kernel(a, b, projection)
        return naive.mixture_kernel(a, b, p, None, amplitude, decay, projection)

    decays = family == "mixture"
    theta = np.concatenate([scales, [amplitude], [decay] * decays])
    return Mixture(p, memory - p + 1, metric, decays), theta, reference, train, test


def test_two_lags_by_hand():
    kernel = Mixture(p=1, terms=2, metric=LengthScales(1, 1))
    train = kernel.prepare(np.array([[[0.0], [0.0]]]))
    value = kernel.cross(np.array([4.0, 3.0, 0.5]), np.array([[[1.0], [2.0]]]), train)
    assert value[0, 0] == pytest.approx(3 * np.exp(-0.5 - 1 / 4) + 3 * np.exp(-1 - 4 / 4))


@many
@given(problems())
def test_matrices_equal_the_formula(problem):
    kernel, theta, reference, train, test = problem
    prepared, gram = kernel.prepare(train), reference(train, train)
    assert_allclose(np.tril(kernel.gram(theta, prepared)), np.tril(gram), atol=1e-12)
    assert_allclose(kernel.cross(theta, test, prepared), reference(test, train), atol=1e-12)
    assert_allclose(kernel.diagonal(theta, train), gram.diagonal())
    assert_allclose(kernel.level(theta, prepared)[0], gram.diagonal().mean())


@pytest.mark.parametrize("decay", [1e-12, 0.1, 30.0, 800.0])
def test_running_sums_do_not_drift_on_a_long_record(decay):
    windows = lag_windows(np.random.default_rng(0).standard_normal((1500, 1)), 12)
    kernel = Mixture(2, 11, LengthScales(2, 1))
    gram = kernel.gram(np.array([5.0, 1.0, decay]), kernel.prepare(windows))
    expected = naive.mixture_kernel(windows[-1:], windows, 2, 5.0, 1.0, decay)[0]
    assert_allclose(gram[-1], expected, rtol=0, atol=1e-13 * expected.max())


@many
@given(problems())
def test_gradient_of_j_matches_finite_differences(problem):
    kernel, theta, _, train, _ = problem
    objective = Objective(kernel, train, np.sin(train.sum(axis=(1, 2))))
    theta = np.append(theta, 0.1)
    expected = naive.central_differences(
        lambda point: objective.cost(objective.theta(point)), objective.coordinates(theta)
    )
    assert_allclose(objective.posterior(theta).gradient(), expected, rtol=1e-5, atol=1e-5)


@many
@given(problems())
def test_gradient_with_the_scale_solved_for_matches_finite_differences(problem):
    kernel, theta, _, train, _ = problem
    objective = Objective(kernel, train, np.sin(train.sum(axis=(1, 2))))
    point = np.delete(objective.coordinates(np.append(theta, 0.1)), kernel.amplitude_index)
    found, gradient = objective.profiled(point)
    expected = naive.central_differences(lambda x: objective.profiled(x)[0].cost, point)
    assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)
    assert found.cost == pytest.approx(objective.cost(found.theta))


def test_gradient_with_the_noise_at_its_floor_matches_finite_differences():
    x = np.linspace(-1, 1, 40)
    kernel = Mixture(1, 1, LengthScales(1, 1), decays=False)
    objective = Objective(kernel, x.reshape(-1, 1, 1), np.exp(-(x**2)))
    point = np.log([1.1, 1e-10])
    found, gradient = objective.profiled(point)
    assert found.theta[-1] == pytest.approx(1e-10 * np.mean(objective.targets**2), rel=1e-9, abs=0)
    expected = naive.central_differences(lambda x: objective.profiled(x)[0].cost, point, 1e-2)
    assert_allclose(gradient, expected, rtol=1e-2)


@given(problems())
def test_jacobian_of_the_mean_matches_finite_differences(problem):
    kernel, theta, reference, train, test = problem
    alpha = np.cos(np.arange(len(train)))
    expected = naive.central_differences(
        lambda x: (reference(x.reshape(test[-1:].shape), train) @ alpha)[0], test[-1].ravel()
    )
    jacobian = kernel.jacobian(theta, test, kernel.prepare(train), alpha)
    assert_allclose(jacobian[-1].ravel(), expected, rtol=1e-6, atol=1e-6)


@given(problems())
def test_stepping_equals_the_formula(problem):
    kernel, theta, reference, train, _ = problem
    alpha, run = np.cos(np.arange(len(train))), lag_windows(train[0].repeat(4, 0), train.shape[1])
    step = kernel.stepper(theta, run[0], kernel.prepare(train), alpha)
    assert_allclose([step(window) for window in run], reference(run, train) @ alpha, atol=1e-10)


def test_the_fast_exponential_is_accurate_and_keeps_nan():
    distances = np.concatenate([np.linspace(0, 299, 10_001), [np.nan]])
    values = distances.copy()
    decay_in_place(values)
    assert_allclose(values, np.exp(-distances), rtol=1e-15)


@given(st.integers(0, 12), st.integers(1, 6), st.integers(0, 11))
def test_lag_windows(samples, length, gap):
    signals = np.arange(2.0 * samples).reshape(samples, 2)
    signals[gap : gap + 1, 1] = np.nan
    expected = naive.windows(signals, range(length, samples + 1), length) if samples else []
    expected = np.reshape(expected, (-1, length, 2))
    assert_array_equal(lag_windows(signals, length), expected, strict=True)


def test_padding_repeats_the_first_sample():
    assert pad_at_rest(np.array([[1.0], [2.0]]), 2).ravel().tolist() == [1, 1, 1, 2]

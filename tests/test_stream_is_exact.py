"""The stream against dense batch solutions of the same kernel."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgp import ExactGP, Identifier, Isotropic
from streamgp.kernels.gaussian import gaussian_matrix
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.state import LagState
from streamgp.selection.lag_gp.isotropic import stated_learner
from tests import naive
from tests.plants import NOISE, one_step_error, plant


@st.composite
def problems(draw, longest=60):
    random = np.random.default_rng(draw(st.integers(0, 2**31)))
    memory = draw(st.integers(1, 6))
    p, outputs = draw(st.integers(1, min(memory, 3))), draw(st.booleans())
    ranges = (0.3, 5), (0.1, 3), (0.01, 1), (0.01, 0.5)
    theta = tuple(draw(st.floats(*bounds)) for bounds in ranges)
    n, inputs = draw(st.integers(memory + 10, longest)), draw(st.integers(1, 2))
    u, new_u = random.normal(size=(n, inputs)), random.normal(size=(memory + 15, inputs))
    y, new_y = np.sin(u[:, 0]).cumsum() / 3 + random.normal(size=n), random.normal(size=len(new_u))

    def windows(u, y):
        signals = np.column_stack([y, u]) if outputs else u
        return naive.windows(signals, range(memory, len(y)), memory)

    return SimpleNamespace(
        kernel=Isotropic(memory, p, theta, outputs, threshold=0.0),
        covariance=partial(
            naive.mixture_kernel, p=p, length2=theta[0], amplitude=theta[1], decay=theta[2]
        ),
        u=u,
        y=y,
        new_u=new_u,
        new_y=new_y,
        train=windows(u, y),
        test=windows(new_u, new_y),
        cuts=sorted(draw(st.lists(st.integers(0, n), max_size=6))),
    )


def streamed(problem, threshold=0.0):
    """Mean, variance and J of a stream that is asked for a prediction after every chunk."""
    model = Identifier(kernel=replace(problem.kernel, threshold=threshold), budget=2000)
    for u, y in zip(
        np.split(problem.u, problem.cuts), np.split(problem.y, problem.cuts), strict=True
    ):
        model.learn(u, y)
        if model.n_samples:
            model.predict_one(problem.new_u[0])
    mean, std = model.predict(problem.new_u, problem.new_y, return_std=True)
    rows = slice(problem.kernel.memory, None)
    return mean[rows], std[rows] ** 2, model.stream.model().members[0].posteriors[0].cost


def dense(problem, covariance):
    noise, y = problem.kernel.theta[3], problem.y[problem.kernel.memory :]
    mean, joint, cost = naive.dense_gp(covariance, problem.train, y, noise, problem.test)
    # What a sparse kernel leaves out of the prior variance is added back.
    left_out = problem.covariance(problem.test, problem.test) - covariance(
        problem.test, problem.test
    )
    return mean, (joint + left_out).diagonal() + noise, cost


@given(problems())
def test_with_every_window_admitted_the_stream_is_the_exact_gp(problem):
    for ours, exact in zip(streamed(problem), dense(problem, problem.covariance), strict=True):
        np.testing.assert_allclose(ours, exact, atol=5e-4)


@given(problems(longest=300), st.sampled_from([1e-2, 1e-4, 1e-6]))
def test_the_distance_from_the_exact_gp_is_bounded_by_the_threshold(problem, threshold):
    (mean, _, cost), exact = streamed(problem, threshold), dense(problem, problem.covariance)
    noise, y = problem.kernel.theta[3], problem.y[problem.kernel.memory :]
    prior = problem.covariance(problem.test[:1], problem.test[:1]).item()
    # Each row's features are off by at most √(threshold · prior), and the weights' norm is at
    # most |y| / 2σ.
    error = np.sqrt(len(y) * threshold * prior / noise)
    size = np.linalg.norm(y) / np.sqrt(noise)
    assert np.abs(mean - exact[0]).max() <= error * size * np.sqrt(prior)
    assert abs(cost - exact[2]) <= error * (size**2 + len(y))


def test_the_stream_approaches_the_exact_gp_as_the_threshold_falls():
    u, y = plant(300)
    theta, distances = (2.0, 1.0, 0.5, 0.01), []
    covariance = partial(naive.mixture_kernel, p=2, length2=2.0, amplitude=1.0, decay=0.5)
    train = naive.windows(u, range(4, 300), 4)
    exact = naive.dense_gp(covariance, train, y[4:], 0.01, train)[0]
    for threshold in (1e-2, 1e-4, 1e-6, 1e-8):
        model = Identifier(kernel=Isotropic(4, 2, theta, threshold=threshold), budget=900)
        model.learn(u, y)
        distances.append(np.abs(model.predict(u, y)[4:] - exact).max())
        assert distances[-1] < 10 * np.sqrt(threshold)
    assert distances == sorted(distances, reverse=True)


def sparse_covariance(problem, centres):
    """Σ_h β_h k(a_h, Z) k(Z, Z)⁻¹ k(Z, b_h)."""
    length2, amplitude, decay, _ = problem.kernel.theta
    p, memory = problem.kernel.p, problem.kernel.memory

    def to_centres(points):
        return np.exp(-((points[:, None] - centres) ** 2).sum(axis=2))

    def at(windows, h):
        return to_centres(
            windows[:, h : h + p].transpose(0, 2, 1).reshape(len(windows), -1) / np.sqrt(length2)
        )

    inverse = np.linalg.inv(to_centres(centres))
    return lambda a, b: sum(
        amplitude * np.exp(-(h + 1) * decay) * at(a, h) @ inverse @ at(b, h).T
        for h in range(memory - p + 1)
    )


@given(problems(longest=200), st.none() | st.integers(0, 100))
def test_with_a_fixed_active_set_the_stream_is_the_batch_sparse_solution(problem, evicted):
    record, memory = np.column_stack([problem.y, problem.u]), problem.kernel.memory
    structure = stated_learner(problem.kernel, 0, 1, record.shape[1], 2000).structure
    points = structure.points(record, memory)
    active = ActiveSet.covering(points, np.arange(len(points)), 1e-3, 8)[0]
    fixed = replace(structure, threshold=2.0, capacity=active.size)
    learner = replace(OutputLearner.start(fixed, active), stated_noise=structure.noise)
    edges = sorted({memory, len(record), *(cut for cut in problem.cuts if cut > memory)})
    for start, stop in pairwise(edges):
        learner.absorb(*learner.encode(record[:stop], start, start))
        if evicted is not None and start == edges[len(edges) // 2 - 1] and active.size > 1:
            learner.evict(evicted % active.size)

    posterior = replace(learner.posterior(), structure=replace(fixed, threshold=0.0))
    new = np.column_stack([problem.new_y, problem.new_u])
    mean, variance = LagGP([posterior]).moments(LagState.exactly(new[:memory]), new[memory:])
    batch = dense(
        problem, sparse_covariance(problem, learner.active.centres[:, : learner.active.size].T)
    )
    for ours, expected in zip((mean[:, 0], variance[:, 0], posterior.cost), batch, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-7, atol=1e-7)


@given(st.sampled_from([0.0, 1e-14, 1e-10, 1e-6]), st.floats(1e-3, 0.3), st.integers(1, 2))
def test_no_threshold_corrupts_the_factor(threshold, speed, p):
    u = 3 * np.sin(speed * np.arange(1500)) * np.linspace(0.1, 1, 1500)  # creeps outwards
    model = Identifier(
        kernel=Isotropic(p, p, (1.0, 1.0, 0.1, 1e-4), threshold=threshold), budget=150
    )
    model.learn(u, np.tanh(np.roll(u, 1)))
    active = model.stream.model().members[0].posteriors[0].active
    centres = active.centres.T
    np.testing.assert_allclose(
        active.upper.T @ active.upper, gaussian_matrix(centres, centres), atol=1e-8
    )
    phi = active.encode(np.random.default_rng(0).uniform(-4, 4, (200, p)))[0]
    assert (phi**2).sum(axis=1).max() < 1.01
    assert np.abs(model.predict(u, u)[p:] - np.tanh(u[p - 1 : -1])).max() < 0.05


def test_a_repeated_row_is_one_window_with_the_closed_form_mean():
    y = 2.0 + 0.3 * np.random.default_rng(0).normal(size=1101)
    u = np.append(np.full(1001, 0.7), 0.7 + 1e-12 * np.arange(100))
    model = Identifier(kernel=Isotropic(1, 1, (1.0, 2.0, 0.5, 0.09)))
    model.learn(u, y)
    prior = 2.0 * np.exp(-0.5)
    assert model.n_features == 1
    assert model.predict_one(0.7) == pytest.approx(prior * y[1:].sum() / (1100 * prior + 0.09))


def test_a_full_active_set_moves_to_where_the_signal_goes():
    random = np.random.default_rng(0)
    u = np.append(random.uniform(-0.5, 0.5, 300), random.uniform(4, 6, 3000))
    y = np.sin(np.roll(u, 1))
    model = Identifier(kernel=Isotropic(1, 1, (1.0, 1.0, 0.01, 1e-4)), budget=8)
    model.learn(u, y)
    assert model.n_features == 8
    assert np.abs(model.predict(u, y) - y)[-500:].max() < 0.1


def test_the_isotropic_kernel_can_be_refitted():
    model = Identifier(kernel=Isotropic(memory=8)).fit(*plant(1500))
    assert set(model.history[-1].choices[0].J) == {1, 2, 3}
    assert model.history[-1].choices[0].p == 1
    assert model.relevant_lags == {"y0": {"u0": list(range(1, 9))}}
    assert one_step_error(model) < 1.5 * NOISE


def test_the_stream_and_batch_mode_agree():
    (u, y), (new_u, new_y), theta = plant(150), plant(40, 1), (3.0, 0.5, 0.2, 0.01)
    batch = ExactGP(memory=5, p=2, theta=theta, optimizer=None, standardise=False).fit(u, y)
    stream = Identifier(kernel=Isotropic(5, 2, theta, outputs=True, threshold=0.0), budget=800)
    stream.learn(u, y)
    results = [np.array(m.predict(new_u, new_y, return_std=True))[:, 5:] for m in (stream, batch)]
    np.testing.assert_allclose(*results, atol=1e-6)
    assert stream.stream.model().members[0].posteriors[0].cost == pytest.approx(batch.J, abs=1e-6)

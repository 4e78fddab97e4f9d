"""Levenberg-Marquardt on the simulation error, under a prior that the evidence tunes.

With e the whitened simulation error, θ the parameters and x₀ each segment's first state:

    cost = |e|² / variance + Σ precision · (θ - mean)² + Σ stillness · |x(1) - x₀|² + |barrier|²

The third term says that a record starts at rest. Its weight, and the precision of the units'
weights, follow MacKay's updates, so a model falls back to linear and to rest unless the data say
otherwise. The barrier is each time constant of A over the data's length, which keeps A stable.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from streamgp.compiled import Flags, Floats, Ints, kernel
from streamgp.linalg.cholesky import factorise, inverse_diagonal, regress, whiten
from streamgp.models import disturbance
from streamgp.models.disturbance import Disturbance
from streamgp.models.state_space.network import Network, simulate
from streamgp.selection.correlation import autocorrelation_time
from streamgp.selection.state_space.experiment import Experiment
from streamgp.selection.state_space.parameters import (
    BENDS_OUTPUT,
    BENDS_STATE,
    LINEAR,
    Form,
    Layout,
    layout_of,
)
from streamgp.threads import cached_property

# Priors, for signals and states of unit variance.
_PRECISIONS = (0.1, 1.0, 1.0, 1.0)  # of each group, at first
_LOOSEST, _TIGHTEST = 0.1, 1e6
_FIRST_STATE = 0.1  # a precision
_STILLNESS = (0.25, 3.0, 1e4)  # the least, the first and the most
_BARRIER, _HARMLESS = 2.5, 0.25
_FEWEST_INDEPENDENT = 20  # however slow the errors are, they count as this many
# The evidence would switch off units that have not yet found their place.
_PATIENCE, _FASTEST_CHANGE = 15, 3.0
_RETUNE = 3  # iterations between updates of the hyperparameters
_FIRST_DAMPING, _RETREATS = 1e-2, 16
_CONVERGED = 3e-3  # a relative gain


@dataclass(frozen=True, eq=False)
class Prior:
    mean: Floats  # (P,)
    scale: Floats  # (P,)
    precisions: Floats  # of each group, in units of the scale
    stillness: Floats  # for each segment


@dataclass(frozen=True, eq=False)
class Estimate:
    """A network on an experiment."""

    experiment: Experiment
    network: Network
    firsts: Floats  # (segments, n): the first states
    form: Form = "dense"
    limit: Disturbance | None = None  # the slowest prefilter that it may use; None for none
    prefilter: Disturbance = Disturbance(0.5, 0.5)  # noqa: RUF009
    prior: Prior | None = None

    @cached_property
    def layout(self) -> Layout:
        sizes = self.network.order, self.experiment.inputs.shape[1], len(self.network.units)
        return layout_of(*sizes, self.form)

    @cached_property
    def run(self) -> tuple[Floats, Floats]:
        """The features (N, w) and the errors (N,)."""
        experiment = self.experiment
        features, outputs = self.network.blank(experiment.inputs), np.empty(len(experiment))
        for rows, first in zip(experiment.segments, self.firsts, strict=True):
            simulate(*self.network, first, features[rows], outputs[rows])
        return features, experiment.errors(outputs)

    @cached_property
    def whitening(self) -> Disturbance:
        return Disturbance() if self.limit is None else self.prefilter

    @cached_property
    def gains(self) -> Floats:
        return self.whitening.gains(self.experiment.measured, self.experiment.starts)

    @property
    def cost(self) -> float:
        """What compares estimates that have the same limit."""
        return self.whitening.cost(self.run[1], self.experiment.measured, self.experiment.starts)

    @property
    def stable_part(self) -> Floats:
        """A, without any integrator."""
        n = self.network.order - (self.form == "integrating")
        return self.network.weights[:n, :n]

    @cached_property
    def barrier(self) -> float:
        """The sum of squares of how far each time constant exceeds a share of the data's length."""
        if not math.isfinite(self.stable_part.sum()):
            return math.inf
        real, imaginary, *_ = lapack.dgeev(self.stable_part, compute_vl=False, compute_vr=False)
        sizes, least = np.hypot(real, imaginary).tolist(), _BARRIER / len(self.experiment)
        if max(sizes) >= 1.0:
            return math.inf
        return sum(max(least / (1.0 - size) - _HARMLESS, 0.0) ** 2 for size in sizes)

    def paces(self) -> Floats:
        """(n,): the RMS change of each state in one sample."""
        return _paces(self.run[0], self.experiment.starts, self.network.order)

    def innovations(self, gains: Floats) -> Floats:
        return disturbance.innovations(self.run[1], gains)

    def variance(self, innovations: Floats) -> float:
        """Their long-run variance. Coloured errors would make the evidence overconfident."""
        count = max(self.experiment.count, 1)
        repeats = autocorrelation_time(innovations[self.experiment.measured])
        repeats = min(repeats, max(count / _FEWEST_INDEPENDENT, 1.0))
        return float(innovations @ innovations) / count * repeats + 1e-14

    def precision(self) -> Floats:
        """(P,): of each parameter."""
        assert self.prior is not None
        return self.prior.precisions[self.layout.groups] / self.prior.scale**2


def first_prior(estimate: Estimate, paces: Floats | None = None) -> Prior:
    """Around its own A and zero for all else. A slow state's weights are small in proportion."""
    n, layout = estimate.network.order, estimate.layout
    _, row, feature = layout.entries[layout.parameters].T
    moves_state = (layout.groups == BENDS_STATE) | ((layout.groups == LINEAR) & (row < n))
    if paces is None:
        spread = estimate.run[0][:, :n].std(axis=0) + 1e-9
        paces = np.clip(estimate.paces() / spread, 1 / len(estimate.experiment), 1.0)
    mean = layout.values(estimate.network) * (moves_state & (feature < n))
    scale = np.where(moves_state, paces[np.minimum(row, n - 1)], 1.0)
    return Prior(mean, scale, np.array(_PRECISIONS), np.full(len(estimate.firsts), _STILLNESS[1]))


def improve(estimate: Estimate, iterations: int) -> Estimate:
    """Take up to so many steps."""
    estimate = estimate if estimate.prior else _keeping_run(estimate, prior=first_prior(estimate))
    experiment, damping, stalled = estimate.experiment, _FIRST_DAMPING, 0
    jacobian = np.empty((experiment.count, len(estimate.layout.entries)))
    for iteration in range(iterations):
        if iteration % _RETUNE == 0:
            if estimate.limit is not None:
                given = estimate.run[1], experiment.measured, experiment.starts, estimate.limit
                estimate = _keeping_run(estimate, prefilter=estimate.prefilter.fitted(*given))
            gains, paces = estimate.gains, estimate.paces()
        problem = _Problem(estimate, gains, paces, jacobian)
        if not np.isfinite(problem.information).all():
            break
        if iteration % _RETUNE == _RETUNE - 1:
            problem.retune(iteration >= _PATIENCE)
        estimate, gain, damping = problem.step(damping)
        stalled = stalled + 1 if gain < max(0.05, _CONVERGED * problem.misfit) else 0
        if not gain or (
            stalled >= _RETUNE and iteration > _RETUNE + 1 and damping < _FIRST_DAMPING
        ):
            break
    return estimate


def _keeping_run(estimate: Estimate, **changes: object) -> Estimate:
    other = replace(estimate, **changes)  # type: ignore[arg-type]
    vars(other).update(run=estimate.run, layout=estimate.layout, barrier=estimate.barrier)
    return other


class _Problem:
    """The cost near an estimate, over the parameters and then all first states."""

    def __init__(self, estimate: Estimate, gains: Floats, paces: Floats, jacobian: Floats) -> None:
        self.estimate, self.gains, self.paces = estimate, gains, paces
        layout, experiment, (features, errors) = estimate.layout, estimate.experiment, estimate.run
        self.point = np.concatenate([layout.values(estimate.network), estimate.firsts.ravel()])
        innovations, count, n = estimate.innovations(gains), len(layout.parameters), len(paces)
        self.variance = estimate.variance(innovations)
        self.misfit = float(innovations @ innovations) / self.variance
        self.information, self.descent = np.zeros((len(self.point),) * 2), np.zeros(len(self.point))
        self.by_motion = np.zeros((estimate.firsts.size, len(self.point)))
        places = np.empty(len(layout.entries), np.int64)
        places[layout.parameters] = np.arange(count)
        answers = errors != 0.0 if experiment.saturates else experiment.measured
        for number, (rows, measured) in enumerate(experiment.measured_rows):
            own, block = slice(number * n, (number + 1) * n), jacobian[: len(measured)]
            places[layout.states] = np.arange(count + own.start, count + own.stop)
            given = estimate.network, features[rows], gains[rows], answers[rows]
            self.by_motion[own, places] = layout.sensitivities(*given, block) / paces[:, None]
            with np.errstate(over="ignore", invalid="ignore"):  # a chaotic run ends the fit
                products = block.T @ block, innovations[measured] @ block
            _scatter(*products, 1 / self.variance, places, self.information, self.descent)

    def retune(self, with_units: bool) -> None:
        """MacKay's update: a precision becomes (parameters that the data determine) / Σ θ²."""
        estimate, (precision, mean, stillness) = self.estimate, self._weights()
        prior, groups = estimate.prior, estimate.layout.groups
        assert prior is not None
        hessian = self.information + self.by_motion.T * stillness @ self.by_motion
        factor = factorise(hessian, precision + 1e-10 * hessian.diagonal())
        determined = 1.0 - stillness * (whiten(factor, self.by_motion) ** 2).sum(axis=1)
        counts, squares = (
            each.reshape(estimate.firsts.shape).sum(axis=1)
            for each in (determined, self._motion(estimate) ** 2)
        )
        tuned = replace(
            prior, stillness=np.clip((counts + 0.1) / (squares + 1e-5), *_STILLNESS[::2])
        )
        if with_units and len(estimate.network.units):
            determined, old = 1.0 - precision * inverse_diagonal(factor), prior.precisions
            sizes = ((self.point - mean)[: len(groups)] / prior.scale) ** 2
            new = (np.bincount(groups, determined[: len(groups)]) + 0.5) / (
                np.bincount(groups, sizes) + 1e-3
            )
            new = np.clip(new, old / _FASTEST_CHANGE, old * _FASTEST_CHANGE)
            bends = [group in (BENDS_STATE, BENDS_OUTPUT) for group in range(len(old))]
            tuned = replace(tuned, precisions=np.where(bends, new.clip(_LOOSEST, _TIGHTEST), old))
        self.estimate = _keeping_run(estimate, prior=tuned)

    def step(self, damping: float) -> tuple[Estimate, float, float]:
        """The estimate after one step, what it gains, and the next damping."""
        estimate, (precision, mean, stillness) = self.estimate, self._weights()
        count, motion = len(estimate.layout.parameters), self._motion(estimate)
        hessian = self.information + self.by_motion.T * stillness @ self.by_motion
        descent = self.descent - precision * (self.point - mean)
        descent -= stillness * motion @ self.by_motion
        if estimate.barrier:
            barrier, by_barrier = _linearised_barrier(estimate)
            hessian[:count, :count] += by_barrier.T @ by_barrier
            descent[:count] -= barrier @ by_barrier
        cost = self.misfit + precision @ (self.point - mean) ** 2
        cost += stillness @ motion**2 + estimate.barrier
        diagonal = self.information.diagonal()
        metric = np.sqrt(diagonal.sum() / len(diagonal) * diagonal) + precision
        for _ in range(_RETREATS):
            step = regress(hessian, descent, precision + damping * metric)
            point = self.point + step
            network = estimate.layout.network(estimate.network, point[:count])
            trial = replace(
                estimate, network=network, firsts=point[count:].reshape(-1, network.order)
            )
            gain = cost - precision @ (point - mean) ** 2 - trial.barrier
            if gain > 0:
                innovations = trial.innovations(self.gains)
                gain -= (
                    innovations @ innovations / self.variance + stillness @ self._motion(trial) ** 2
                )
            if gain > 0:
                kept = gain / (step @ (descent + damping * metric * step))  # of what was promised
                change = 0.2 if kept > 0.6 else 0.6 if kept > 0.25 else 1.5
                return trial, float(gain), max(damping * change, 1e-13)
            damping *= 5
        return estimate, 0.0, damping

    def _weights(self) -> tuple[Floats, Floats, Floats]:
        """The prior's precision and mean, and the stillness of each first state."""
        estimate, prior = self.estimate, self.estimate.prior
        assert prior is not None
        (precision, mean), count = np.zeros((2, len(self.point))), len(prior.mean)
        precision[:count], precision[count:] = estimate.precision(), _FIRST_STATE
        mean[:count] = prior.mean
        return precision, mean, prior.stillness.repeat(len(self.paces))

    def _motion(self, estimate: Estimate) -> Floats:
        second = estimate.run[0].take(estimate.experiment.seconds, axis=0)
        return ((second[:, : len(self.paces)] - estimate.firsts) / self.paces).ravel()


@kernel
def _paces(features: Floats, starts: Flags, order: int) -> Floats:
    out, count = np.zeros(order), 0
    for t in range(1, starts.size):
        if not starts[t]:
            count += 1
            for i in range(order):
                out[i] += (features[t, i] - features[t - 1, i]) ** 2
    for i in range(order):
        out[i] = np.sqrt(out[i] / count) + 1e-9
    return out


@kernel
def _scatter(
    gram: Floats, moments: Floats, weight: float, places: Ints, information: Floats, descent: Floats
) -> None:
    for i in range(places.size):
        descent[places[i]] += weight * moments[i]
        for j in range(places.size):
            information[places[i], np.uint64(places[j])] += weight * gram[i, j]


def _linearised_barrier(estimate: Estimate) -> tuple[Floats, Floats]:
    """The barrier (k,) where it acts, and its slopes (k, P), from dλ = left · dA · right."""
    places, width = estimate.layout.places, estimate.network.weights.shape[1]
    poles, right = np.linalg.eig(estimate.stable_part)
    sizes, n, (row, feature) = np.abs(poles) + 1e-12, len(poles), np.divmod(places, width)
    barrier = _BARRIER / len(estimate.experiment) / (1.0 - sizes)
    outer = poles.conj() / sizes * barrier / (1.0 - sizes) * (barrier > _HARMLESS)
    inside, slopes, left = (row < n) & (feature < n), np.zeros((n, len(row))), np.linalg.pinv(right)
    slopes[:, inside] = (outer[:, None] * left[:, row[inside]] * right[feature[inside]].T).real
    return np.maximum(barrier - _HARMLESS, 0.0), slopes

"""A free run whose rarely measured outputs are corrected by their latest errors.

    e(t) = d(t) + φ(t) · w + noise,    w ~ N(0, ridge)

d and the noise are a `Disturbance`. φ holds the simulated output, 1, and averages of each input
over ranges of lags. It takes up effects that are each too weak for a model chosen on few values.
The disturbance's Kalman filter runs on e and on φ, and leaves a plain regression for w.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.linalg import cholesky
from streamgp.models import free_run
from streamgp.models.disturbance import Disturbance, whiten
from streamgp.models.ensemble import Ensemble, EnsembleState
from streamgp.models.interface import Forecaster, without_gaps

_EDGES = np.array([0, 1, 2, 4, 8, 16, 32, 64])  # lags between which each input is averaged
REACH = int(_EDGES[-1])
_OWN, _CONSTANT = 0.5, 0.3  # the sizes of those two features, beside 1 for all the inputs
_RIDGES = (1e-9, 0.3, 1.0, 3.0)
_LIMIT = Disturbance(1 - 1e-6, 0.003)
_FEWEST_TO_FIT = 12  # values
_PIECE = 4096  # samples at a time, which bounds the memory


class ErrorModel(NamedTuple):
    """Of one output."""

    disturbance: Disturbance
    weights: Floats  # w (F,)
    factor: Floats  # R (F, F): w has the covariance variance · (RᵀR)⁻¹
    variance: float  # of d plus the noise

    @classmethod
    def fitted(
        cls, rows: Floats, measured: Flags, starts: Flags, shape: Disturbance
    ) -> "ErrorModel":
        """The likeliest for rows [e, φ] (n, 1 + F) with at least three values, near a shape."""
        tried, count = [], int(np.count_nonzero(measured))
        shapes = [shape]
        if count >= _FEWEST_TO_FIT:
            shapes.append(shape.fitted(rows[:, 0].copy(), measured, starts, _LIMIT))
        for shape in shapes:
            whitened, gains = rows.copy(), shape.gains(measured, starts)
            whiten(whitened, gains)
            gram = whitened[measured].T @ whitened[measured]
            for ridge in _RIDGES if count >= _FEWEST_TO_FIT else _RIDGES[1:2]:
                precision = np.full(len(gram) - 1, 1 / ridge)
                factor = cholesky.factorise(gram[1:, 1:], precision)
                rotated = cholesky.whiten(factor, gram[0, 1:])
                misfit = max(gram[0, 0] - rotated @ rotated, 1e-300)
                occam = cholesky.occam_factor(factor, precision) - np.log(gains[measured, 2]).sum()
                found = cls(shape, cholesky.solve(factor, rotated), factor, misfit / (count - 2))
                tried.append((count * math.log(misfit) + 2 * occam, found))
        return min(tried, key=lambda each: each[0])[1]

    def moments(
        self, rows: Floats, measured: Flags, state: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Mean and variance (n,) of each e given the earlier ones, and the filter's next state."""
        predicted, variances, state = self.disturbance.predict(rows, measured, state)
        news = rows[:, 1:] - predicted[:, 1:]
        leverage = np.square(cholesky.whiten(self.factor, news)).sum(axis=1)
        return predicted[:, 0] + news @ self.weights, self.variance * (variances + leverage), state


class CorrectedState(NamedTuple):
    run: EnsembleState
    latest: Floats  # (REACH, S): the samples, with the simulated outputs
    filters: dict[int, Floats]  # by output


@dataclass(frozen=True, eq=False)
class Corrected(Forecaster):
    """The ensemble never sees the `rare` outputs. Those with an error model are corrected."""

    ensemble: Ensemble
    rare: list[int]
    errors: dict[int, ErrorModel]

    @property
    def outputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.ensemble.outputs

    def start(self, record: Floats) -> CorrectedState:
        latest = np.tile(self.ensemble.resting(record), (REACH, 1))
        return CorrectedState(self.ensemble.start(record), latest, {})

    def simulate(
        self, state: CorrectedState, record: Floats
    ) -> tuple[Floats, Floats, CorrectedState]:
        """The ensemble's means (n, q), features (n, q, F), and the state but for its filters."""
        hidden, q = self._hidden(record), len(self.outputs)
        means, after = self.ensemble.run(state.run, hidden)
        filled = np.vstack([state.latest, without_gaps(hidden, means, state.latest[-1])])
        centre, spread = self.ensemble.scales(record.shape[1])
        standard = np.clip(np.nan_to_num((filled - centre) / spread), -1e4, 1e4)
        sums = np.cumsum(standard[:, q:], axis=0)
        edges = [sums[REACH - lag : len(sums) - lag] for lag in _EDGES]
        averages = -np.diff(edges, axis=0) / np.diff(_EDGES)[:, None, None]
        features = np.full((len(record), q, averages.size // max(len(record), 1) + 2), _CONSTANT)
        features[:, :, 2:] = np.hstack(averages)[:, None, : features.shape[2] - 2] / np.sqrt(
            max(features.shape[2] - 2, 1)
        )
        features[:, :, 1] = _OWN * standard[REACH:, :q]
        return means, features, CorrectedState(after, filled[-REACH:], state.filters)

    def run(self, state: CorrectedState, record: Floats) -> tuple[Floats, CorrectedState]:
        means, _, state = self._corrected(state, record)
        return means, state

    def moments(
        self, state: CorrectedState, record: Floats, horizon: int = 1
    ) -> tuple[Floats, Floats]:
        """The error model's variance, and what the ensemble itself doubts away from its data."""
        (means, own, _), hidden = self._corrected(state, record), self._hidden(record)
        if len(self.errors) < len(self.outputs):
            variances = self.ensemble.moments(state.run, hidden)[1]
        else:
            variances = own
        wider = free_run.widening(self.ensemble, state.run, hidden, means)
        own += (wider**2 - 1) * self.ensemble.noise_std**2
        variances[:, list(self.errors)] = own[:, list(self.errors)]
        return means, variances

    def paths(
        self, state: CorrectedState, record: Floats, count: int, random: np.random.Generator
    ) -> Floats:
        """A corrected output is its mean plus a draw of the disturbance, at the band's width."""
        paths = self.ensemble.paths(state.run, self._hidden(record), count, random)
        means, variances = self.moments(state, record)
        for output, error in self.errors.items():
            draws = error.disturbance.draw(state.filters[output][0], paths.shape[:2], random)
            drawn = means[:, output] + np.sqrt(variances[:, output]) * draws
            paths[:, :, output] = np.where(np.isnan(record[:, output]), drawn, record[:, output])
        return paths

    def past(self, state: CorrectedState) -> Floats:
        return self.ensemble.past(state.run)

    def hidden(self, state: CorrectedState) -> Floats:
        return self.ensemble.hidden(state.run)

    def _hidden(self, record: Floats) -> Floats:
        hidden = record.copy()
        hidden[:, self.rare] = np.nan
        return hidden

    def _corrected(
        self, state: CorrectedState, record: Floats
    ) -> tuple[Floats, Floats, CorrectedState]:
        means, variances = np.zeros((2, len(record), len(self.outputs)))
        for start in range(0, len(record), _PIECE):
            piece, filters = slice(start, start + _PIECE), {}
            means[piece], features, state = self.simulate(state, record[piece])
            for o, error in self.errors.items():
                rows, measured = error_rows(record[piece, o] - means[piece, o], features[:, o])
                shift, variances[piece, o], filters[o] = error.moments(
                    rows, measured, state.filters[o]
                )
                means[piece, o] += shift
            state = state._replace(filters=filters)
        return means, variances, state


def error_rows(errors: Floats, features: Floats) -> tuple[Floats, Flags]:
    """[e, φ] with zero for a missing e, and where e was measured."""
    measured = np.abs(errors) < 1e100
    return np.column_stack([np.where(measured, errors, 0.0), features]), measured

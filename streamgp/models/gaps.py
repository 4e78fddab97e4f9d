"""A Kalman filter for the missing outputs of a model that reads its own past.

A missing output is first replaced by its prediction. With x the errors of the last L samples of k
outputs, newest first, and the model's average derivatives A by them,

    error(t) = A x + noise,    x(t + 1) = [error(t); x without its oldest sample]

A measurement reveals one error exactly, and so corrects the earlier predictions that it is
correlated with. Without that, a model with large weights on its past outputs can diverge between
measurements although its free run is stable. The filter's state is one vector:

    P (kL, kL)    the samples until P is zero    the unmeasured samples since P

Unmeasured samples are only counted until a measurement comes, so a free run pays nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel

LONGEST = 64  # unmeasured samples, after which P is taken to have settled
ACTIVE, MISSED = -2, -1


class GapFilter(NamedTuple):
    feedback: Floats  # A (k, kL)
    variances: Floats  # (2, k): of each output's noise, and of the output itself


@dataclass(frozen=True, eq=False)
class GapState:
    outputs: tuple[int, ...]
    values: Floats  # ((kL)² + 2,)

    @classmethod
    def start(cls, outputs: tuple[int, ...], lags: int) -> "GapState":
        return cls(outputs, np.zeros((len(outputs) * lags) ** 2 + 2))

    def part(self, outputs: tuple[int, ...], lags: int) -> Floats:
        """A copy of the values, for some of the outputs and lags."""
        size, k = len(outputs) * lags, len(self.outputs)
        if outputs == self.outputs and len(self.values) == size**2 + 2:
            return self.values.copy()
        known = int((len(self.values) - 2) ** 0.5) // k
        whole = np.pad(self.values[:ACTIVE].reshape(known * k, known * k), (0, lags * k))
        places = (k * np.arange(lags)[:, None] + np.searchsorted(self.outputs, outputs)).ravel()
        return np.append(whole[np.ix_(places, places)], self.values[ACTIVE:])


def covariance(model: GapFilter, state: Floats) -> Floats:
    """P (kL, kL) before the latest unmeasured samples."""
    size = model.feedback.shape[1]
    return state[:ACTIVE].reshape(size, size)


@kernel
def correct(
    feedback: Floats,
    variances: Floats,
    state: Floats,
    record: Floats,
    t: int,
    columns: Ints,
    values: Floats,
) -> bool:
    """Take in the outputs (k,) of row t, which holds their predictions. True if the past moved."""
    k, size = feedback.shape
    measured = 0
    for value in values:
        measured += not np.isnan(value)
    if not measured:
        state[MISSED] += 1.0
        return False
    moves = size > 0 and state[ACTIVE] + state[MISSED] + k - measured > 0
    if moves:
        matrix, gains = state[:ACTIVE].reshape(size, size), np.empty(size)
        _propagate(feedback, variances, matrix, int(min(state[MISSED], LONGEST)))
        if state[MISSED] > 0:
            state[ACTIVE] = size // k
        _propagate(feedback, variances, matrix, 1)
        state[ACTIVE] = size // k if measured < k else state[ACTIVE] - 1.0
        for o in range(k):
            if np.isnan(values[o]):
                continue
            variance, error = max(matrix[o, o], variances[0, o]), values[o] - record[t, columns[o]]
            for i in range(size):
                gains[i] = matrix[i, o]
                record[t - i // k, columns[i % k]] += gains[i] / variance * error
            for i in range(size):
                share = gains[i] / variance
                for j in range(size):
                    matrix[i, j] -= share * gains[j]
            for i in range(size):
                matrix[i, o] = matrix[o, i] = 0.0
    for o in range(k):
        if not np.isnan(values[o]):
            record[t, columns[o]] = values[o]
    state[MISSED] = 0.0
    return moves


@kernel
def _propagate(feedback: Floats, variances: Floats, matrix: Floats, steps: int) -> None:
    """Move P on by unmeasured samples. Where they make it huge, its digits would not last."""
    k, size = feedback.shape
    cross = np.empty((k, size))
    for step in range(steps):
        for o in range(k):
            if step and matrix[o, o] > variances[1, o]:
                return
        for o in range(k):
            for j in range(size):
                cross[o, j] = 0.0
            for i in range(size):
                weight = feedback[o, i]
                for j in range(size if weight else 0):
                    cross[o, j] += weight * matrix[i, j]
        for i in range(size - 1, k - 1, -1):
            for j in range(size - k):
                matrix[i, j + k] = matrix[i - k, j]
        for o in range(k):
            for j in range(size - k):
                matrix[o, j + k] = matrix[j + k, o] = cross[o, j]
            for p in range(o + 1):
                total = variances[0, o] if p == o else 0.0
                for j in range(size):
                    total += cross[o, j] * feedback[p, j]
                matrix[o, p] = matrix[p, o] = total

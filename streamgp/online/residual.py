"""A Gaussian process for what a free run leaves unexplained, known at a few irregular times.

    e(t) = d(t) + φ(t) · w + noise,    w ~ N(0, ridge),    corr(d(s), d(t)) = pole^|s - t|

d and the noise are a `Disturbance`. The linear term takes up effects that are each too weak for a
model chosen on few values. The evidence sets its size, down to zero.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from streamgp.compiled import Flags, Floats
from streamgp.models.disturbance import Disturbance

_TIME_CONSTANTS = (1.0, 3.0, 10.0, 100.0)  # in the usual distance between values
_WHITES = (0.003, 0.05, 0.3, 0.9)
_RIDGES = (0.0, 0.3, 1.0, 3.0)
_FEWEST_TO_TUNE = 12
_WILD, _ORDINARY = 8.0, 4.0  # standard deviations of a value's error, given all the others
_MOST_WILD = 8
_MAD = 1.4826  # a normal std over the median size


class Residuals(NamedTuple):
    """At N rising times."""

    times: Floats  # (N,)
    features: Floats  # (N, F)
    errors: Floats  # (N,)

    def chosen(self, rows: Flags | slice) -> "Residuals":
        return Residuals(*(part[rows] for part in self))


class ResidualPrior(NamedTuple):
    """Up to a common variance."""

    disturbance: Disturbance
    ridge: float

    @classmethod
    def fitted(cls, known: Residuals, spacing: float) -> "ResidualPrior":
        """The likeliest on a grid, for values that are usually `spacing` samples apart."""
        usual = cls(Disturbance(np.exp(-1 / (3 * spacing)), 0.3), 0.3)
        if len(known.times) < _FEWEST_TO_TUNE:
            return usual
        times, features, errors = known.chosen(usual.inverse(known)[1])
        linear, identity, costs = features @ features.T, np.eye(len(times)), {}
        for pole in np.exp(-1 / (spacing * np.array(_TIME_CONSTANTS))).tolist():
            slow = _correlation(pole, times, times)
            for white, ridge in product(_WHITES, _RIDGES):
                covariance = (1 - white) * slow + white * identity + ridge * linear
                factor = cho_factor(covariance, check_finite=False)
                misfit = errors @ cho_solve(factor, errors, check_finite=False) + 1e-300
                cost = len(errors) * np.log(misfit) + 2 * np.log(factor[0].diagonal()).sum()
                costs[cls(Disturbance(pole, white), ridge)] = cost
        return min(costs, key=costs.__getitem__)

    def covariance(self, times: Floats, features: Floats, known: Residuals) -> Floats:
        """(n, N), without the noise."""
        (pole, white), linear = self.disturbance, features @ known.features.T
        return (1 - white) * _correlation(pole, times, known.times) + self.ridge * linear

    def inverse(self, known: Residuals) -> tuple[Floats, Flags]:
        """The inverse covariance of the values to trust, and which those are.

        A wild value is dropped if its neighbours are ordinary without it. So a slip of the pen
        is ignored, and a true jump counts from its second value.
        """
        identity, errors = np.eye(len(known.times)), known.errors
        covariance = self.covariance(*known[:2], known) + self.disturbance.white * identity
        inverse = cho_solve(cho_factor(covariance), identity)
        trusted, untried = np.ones((2, len(errors)), bool)

        def surprises(precision: Floats) -> Floats:
            sizes = np.abs(precision @ errors) / np.sqrt(np.fmax(precision.diagonal(), 1e-9))
            return sizes / (_MAD * np.median(sizes) + 1e-300)

        for _ in range(_MOST_WILD if len(errors) >= _FEWEST_TO_TUNE else 0):
            worst = int((sizes := surprises(inverse) * untried).argmax())
            if sizes[worst] < _ORDINARY:  # a wild value inflates the scale, so test it without
                break
            without = inverse - np.outer(inverse[worst], inverse[worst] / inverse[worst, worst])
            untried[worst] = False
            lone = surprises(without)[max(worst - 1, 0) : worst + 2].max() < _ORDINARY
            if lone and sizes[worst] > _WILD:
                inverse, trusted[worst] = without, False
        return inverse[np.ix_(trusted, trusted)], trusted


class ResidualPosterior:
    """The process given at least three values, with its variance integrated out."""

    def __init__(self, prior: ResidualPrior, known: Residuals) -> None:
        self._inverse, trusted = prior.inverse(known)
        self._prior, self._known = prior, known.chosen(trusted)
        self._weights = self._inverse @ self._known.errors
        self._variance = self._known.errors @ self._weights / (len(self._weights) - 2)

    def moments(self, times: Floats, features: Floats) -> tuple[Floats, Floats]:
        """Mean and variance (n,) of e, noise included, for features (n, F)."""
        cross = self._prior.covariance(times, features, self._known)
        prior = 1.0 + self._prior.ridge * np.square(features).sum(axis=1)
        left = prior - (cross @ self._inverse * cross).sum(axis=1)
        return cross @ self._weights, self._variance * left


def _correlation(pole: float, first: Floats, second: Floats) -> Floats:
    # The floor keeps subnormal numbers, which are slow, out of the factorisations.
    return np.exp(np.maximum(np.log(pole) * np.abs(first[:, None] - second), -60.0))

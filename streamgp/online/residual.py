"""A Gaussian process for what a free run leaves unexplained, known at a few irregular times.

    e(t) = d(t) + φ(t) · w + noise,    w ~ N(0, ridge),    corr(d(s), d(t)) = pole^|s - t|

d and the noise are a `Disturbance`. The linear term takes up effects that are each too weak for a
model chosen on few values. The evidence sets its size, down to zero.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.linalg import cholesky
from streamgp.models.disturbance import Disturbance, whiten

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

    def costs(self, disturbance: Disturbance, ridges: Sequence[float]) -> list[float]:
        """N log(eᵀ C⁻¹ e) + log det C, for the covariance C of each ridge.

        The disturbance's Kalman filter leaves a plain regression, in N F² operations and not N³.
        """
        gains = disturbance.gains_at(self.times)
        rows = np.ascontiguousarray(np.column_stack([self.errors, self.features]))
        whiten(rows, gains)
        gram, scales, costs = rows.T @ rows, np.log(gains[:, 2]).sum(), []
        ones = np.ones(len(gram) - 1)
        for ridge in ridges:
            factor = cholesky.factorise(ridge * gram[1:, 1:], ones)
            explained = ridge * np.square(cholesky.whiten(factor, gram[0, 1:])).sum()
            misfit, occam = gram[0, 0] - explained, cholesky.occam_factor(factor, ones) - scales
            costs.append(len(rows) * math.log(max(misfit, 1e-300)) + 2 * occam)
        return costs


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
        known, costs = known.chosen(usual.inverse(known)[1]), dict[ResidualPrior, float]()
        # At most N features with the same products, however many inputs there are.
        known = known._replace(features=np.transpose(np.linalg.qr(known.features.T, mode="r")))
        poles = np.exp(-1 / (spacing * np.array(_TIME_CONSTANTS))).tolist()
        for shape in map(Disturbance._make, product(poles, _WHITES)):
            priors = (cls(shape, ridge) for ridge in _RIDGES)
            costs.update(zip(priors, known.costs(shape, _RIDGES), strict=True))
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
        white, errors = self.disturbance.white, known.errors
        covariance = self.covariance(*known[:2], known)
        inverse = cholesky.inverse(cholesky.factorise(covariance, np.full(len(errors), white)))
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

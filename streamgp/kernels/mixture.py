"""The mixture of Gaussian kernels over lag windows (Pillonetto, Quang and Chiuso, SYSID 2009)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg.blas import dgemm

from streamgp.compiled import Flags, Floats, Ints
from streamgp.kernels.gaussian import gaussian_matrix, gaussian_row, lag_weights
from streamgp.kernels.metric import LengthScales, Projection
from streamgp.kernels.shifts import TRIANGLE, add_shifted, gaussian_triangle, pull_back_shifted
from streamgp.threads import cached_property

_FASTEST_DECAY = 30.0  # the second term then weighs 1e-13 of the first


class Pieces(NamedTuple):
    """The runs of p lags that n windows consist of, each stored once."""

    values: Floats  # (N, p · signals); N = n + H - 1 if the windows are consecutive
    places: Ints  # (n,): term h of window i reads values[places[i] - h]
    overlap: bool = True  # whether N is not much more than n

    def of_term(self, h: int) -> "Pieces":
        return Pieces(self.values[self.places - h], np.arange(len(self.places)))


@dataclass(frozen=True)
class Mixture:
    """k(x, x') = Σ_{h<H} β_h exp(-|W (x_h - x'_h)|²), with β_h = λ1² exp(-(h + 1) λ2²).

    x_h holds p neighbouring lags, from the h-th on, and H = `terms`. θ = [*metric, λ1², λ2²].
    With one term and `decays` off this is the plain Gaussian kernel, and θ = [*metric, λ²].
    The methods are described in `Kernel`.
    """

    p: int
    terms: int
    metric: LengthScales | Projection
    decays: bool = True

    @cached_property
    def positive(self) -> Flags:
        return np.array([self.metric.positive] * self.metric.size + [True] * (1 + self.decays))

    @property
    def largest(self) -> Floats:
        return np.array([np.inf] * (self.metric.size + 1) + [_FASTEST_DECAY] * self.decays)

    @property
    def amplitude_index(self) -> int:
        return self.metric.size

    def prepare(self, windows: Floats) -> Pieces:
        # A window that continues the one before it brings a single new piece.
        new = np.ones((len(windows), self.terms), bool)
        if self.terms > 1:
            new[1:, :-1] = (windows[1:, 1:] != windows[:-1, :-1]).any(axis=(1, 2))[:, None]
        oldest_first = sliding_window_view(windows, self.p, axis=1).swapaxes(2, 3)[:, ::-1]
        values = oldest_first[new].reshape(-1, self.metric.width)
        overlap = len(values) <= 1.5 * len(windows) + self.terms
        return Pieces(values, np.cumsum(new.sum(axis=1)) - 1, overlap)

    def start(self, train: Pieces, reach: float, random: np.random.Generator) -> Floats:
        decay = [min(3.0 / self.terms, 1.0)] * self.decays
        return np.concatenate([self.metric.start(train.values, reach, random), [1.0], decay])

    def gram(self, theta: Floats, train: Pieces) -> Floats:
        return self._matrix(theta, train, train)

    def cross(self, theta: Floats, windows: Floats, train: Pieces) -> Floats:
        return self._matrix(theta, self.prepare(windows), train)

    def gradient(self, theta: Floats, train: Pieces, slopes: Floats) -> Floats:
        projection, weights, decay = self._unpack(theta)
        by_weight = np.zeros(self.terms)
        scatter = np.zeros((self.metric.width, self.metric.width))
        for terms, pieces, _ in self._groups(train, train):
            base = gaussian_triangle(projection @ pieces.values.T)
            pairs = pull_back_shifted(slopes, base, pieces.places, weights[terms], by_weight[terms])
            scatter += _scatter_of_differences(pieces.values, pairs)
        by_metric = self.metric.gradient(theta[: self.metric.size], -2 * projection @ scatter)
        return np.concatenate([by_metric, self._weight_gradient(by_weight * weights, decay)])

    def diagonal(self, theta: Floats, windows: Floats) -> Floats:
        return np.full(len(windows), self._unpack(theta)[1].sum())

    def level(self, theta: Floats, train: Pieces) -> tuple[float, Floats]:
        _, weights, decay = self._unpack(theta)
        total = weights.sum()
        by_weights = self._weight_gradient(weights / total, decay)
        return total, np.concatenate([np.zeros(self.metric.size), by_weights])

    def jacobian(self, theta: Floats, windows: Floats, train: Pieces, alpha: Floats) -> Floats:
        projection, weights, _ = self._unpack(theta)
        result = np.zeros(windows.shape)
        for h, weight in enumerate(weights):
            lags = slice(h, h + self.p)
            points = windows[:, lags].reshape(len(windows), -1) @ projection.T
            centres = train.of_term(h).values @ projection.T
            pulls = gaussian_matrix(points, centres)
            pulls *= weight * alpha
            by_point = 2 * (pulls @ centres - pulls.sum(axis=1)[:, None] * points)
            result[:, lags] += (by_point @ projection).reshape(len(windows), self.p, -1)
        return result

    def stepper(
        self, theta: Floats, first: Floats, train: Pieces, alpha: Floats
    ) -> Callable[[Floats], float]:
        projection, weights, _ = self._unpack(theta)
        centres = np.ascontiguousarray(projection @ train.values.T)
        row = np.empty(len(train.values))
        coefficients = np.zeros((self.terms, len(row)))
        for h, weight in enumerate(weights):
            coefficients[h, train.places - h] = weight * alpha
        # The newest piece is term 0 now, term 1 at the next step, and so on: pay it forward.
        owed = np.zeros(self.terms + 1)

        def step(window: Floats) -> float:
            gaussian_row(projection @ window[: self.p].ravel(), centres, row)
            owed[:-1] = owed[1:] + coefficients @ row
            return owed[0]

        for h in range(self.terms - 1, 0, -1):
            step(first[h:])
        return step

    def _unpack(self, theta: Floats) -> tuple[Floats, Floats, float]:
        """W, β and λ2²."""
        size = self.metric.size
        decay = theta[size + 1] if self.decays else 0.0
        weights = lag_weights(theta[size], decay, self.terms)
        return self.metric.projection(theta[:size]), weights, decay

    def _weight_gradient(self, by_log_weight: Floats, decay: float) -> list[float]:
        by_decay = -decay * float(by_log_weight @ np.arange(1, self.terms + 1))
        return [by_log_weight.sum()] + [by_decay] * self.decays

    def _groups(self, a: Pieces, b: Pieces) -> Iterator[tuple[slice, Pieces, Pieces]]:
        """The terms that share a matrix of exponentials, with the pieces that it is made of.

        Scattered windows share few pieces, and one matrix for them all would be up to H² times
        the size of the result. They go term by term.
        """
        if a.overlap and b.overlap:
            yield slice(None), a, b
        else:
            for h in range(self.terms):
                yield slice(h, h + 1), a.of_term(h), b.of_term(h)

    def _matrix(self, theta: Floats, a: Pieces, b: Pieces) -> Floats:
        """k(a, b); only its lower triangle if they are the same object."""
        projection, weights, _ = self._unpack(theta)
        out = np.zeros((len(a.places), len(b.places)))
        for terms, rows, columns in self._groups(a, b):
            points = projection @ rows.values.T
            if a is b:
                base, width = gaussian_triangle(points), TRIANGLE
            else:
                base = gaussian_matrix(points.T, columns.values @ projection.T).ravel()
                width = len(columns.values)
            add_shifted(base, width, rows.places, columns.places, weights[terms], out)
        return out


def _scatter_of_differences(values: Floats, weights: Floats) -> Floats:
    """Σ_st weights[s, t] (v_s - v_t)(v_s - v_t)ᵀ for values (N, d), without forming differences."""
    centred = values - values.mean(axis=0)
    # SciPy's BLAS, as for the factorisation: waking NumPy's threads as well would slow both.
    mixed = dgemm(1.0, centred.T, weights.T) @ centred
    degrees = weights.sum(axis=0) + weights.sum(axis=1)
    return (centred.T * degrees) @ centred - mixed - mixed.T

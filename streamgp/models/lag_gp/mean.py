"""One output's mean prediction in the user's units, and its derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.kernels.gaussian import gaussian_matrix
from streamgp.models.expressions import (
    Expression,
    constant,
    delayed_sum,
    gaussian_sums,
    maximum,
    minimum,
)
from streamgp.signals.taps import tap_values


@dataclass(frozen=True, eq=False)
class MeanFunction:
    """The posterior mean with the scaling and U⁻¹ folded in.

    x(t)[k]    = record[t - reads[k, 1], reads[k, 0]] - offsets[k]
    z(t)       = projection · x(t)
    own(t)     = bias + linear · x(t) + Σ_h Σ_m heights[h, m] exp(-|z(t - h) - centres[:, m]|²)
    mean(t)    = own(t) + the own(t) of each function in base, clipped to the limits
    """

    output: int
    reads: Ints  # (P, 2): signal and lag
    offsets: Floats  # (P,)
    bias: float
    linear: Floats  # (P,)
    projection: Floats  # (r, P)
    centres: Floats  # (r, M)
    heights: Floats  # (H, M)
    limits: tuple[float, float] = (-np.inf, np.inf)
    base: tuple["MeanFunction", ...] = ()

    @property
    def summands(self) -> tuple["MeanFunction", ...]:
        return *self.base, self

    @property
    def memory(self) -> int:
        """The longest lag."""
        lags, delay = self.reads[:, 1].tolist(), len(self.heights) - 1
        windowed = max(compress(lags, np.ravel(self.projection.any(axis=0))), default=0)
        return max([*lags, windowed + delay, *(each.memory for each in self.base)])

    def delays_any(self, signals: Sequence[int]) -> bool:
        """Whether earlier windows that still count have read any of these signals."""
        if len(self.heights) == 1:
            return False
        return not set(signals).isdisjoint(self.reads[self.projection.any(axis=0), 0].tolist())

    def average_feedback(self, outputs: Sequence[int], lags: int) -> Floats:
        """(lags, k): ∂mean / ∂output at lags 1, 2, ..., averaged over the active windows."""
        out = np.zeros((max(self.memory, lags) + len(self.heights) + 1, len(outputs)))
        for each in self.summands:
            rows, columns = np.nonzero(each.reads[:, :1] == outputs)
            out[each.reads[rows, 1], columns] += each.linear[rows]
            windowed = each.projection[:, rows].any(axis=0)
            if windowed.any() and each.heights.size:
                rows, columns = rows[windowed], columns[windowed]
                slope = slopes(each.centres.T, each.centres, each.heights).mean(axis=2)
                for h, weights in enumerate(slope.T @ each.projection[:, rows]):
                    out[each.reads[rows, 1] + h, columns] += weights
        return out[1 : lags + 1]

    def times(self, factor: float) -> "MeanFunction":
        """own(t), scaled."""
        linear, heights = factor * self.linear, factor * self.heights
        return replace(self, bias=factor * self.bias, linear=linear, heights=heights)

    def curves(self, points: Floats) -> Floats:
        """Each f_h at points z (n, r), shape (n, H)."""
        return gaussian_matrix(points, self.centres.T) @ self.heights.T

    def trace(self, past: Sequence[Expression], outputs: Sequence[int]) -> Expression:
        """mean(t) before the limits, for the exports. The outputs' past may be corrected."""
        total = constant(sum(each.bias for each in self.summands))
        for each in self.summands:
            total += each._trace_filter(each.linear[None], past)[0]
            if each.heights.size:
                settled = not each.delays_any(outputs)
                total += delayed_sum(each._trace_curves, past, len(each.heights), settled)
        return total

    def trace_limits(self, total: Expression) -> Expression:
        for limit, clip in zip(self.limits, (maximum, minimum), strict=True):
            if np.isfinite(limit):
                total = clip(total, limit)
        return total

    def _trace_curves(self, past: Sequence[Expression], delays: slice) -> Expression:
        z = self._trace_filter(self.projection, past)
        return gaussian_sums(self.heights[delays], self.centres, z)

    def _trace_filter(self, weights: Floats, past: Sequence[Expression]) -> Expression:
        """weights · x(t), over whole runs of lags, which lie side by side in memory."""
        used, terms = weights.any(axis=0), []
        for signal in np.unique(self.reads[used, 0]):
            own = used & (self.reads[:, 0] == signal)
            lags = self.reads[own, 1]
            taps = np.array([np.bincount(lags - lags.min(), row[own]) for row in weights])
            terms.append(taps @ (past[signal][lags.min() : lags.max() + 1] - self.offsets[own][0]))
        return sum(terms[1:], terms[0]) if terms else constant(np.zeros(len(weights)))

    def jacobian(self, filled: Floats, first: int, signals: int, lags: int) -> Floats:
        """∂mean(t) / ∂filled[t - lag, signal] from time `first` on, whatever the limits.

        The shape is (n - first, signals, lags): only the leading signals are differentiated.
        """
        out = np.zeros((len(filled) - first, signals, lags))
        for each in self.summands:
            wanted, windowed = each.reads[:, 0] < signals, each.projection.any(axis=0)
            out[:, each.reads[wanted, 0], each.reads[wanted, 1]] += each.linear[wanted]
            if (wanted := wanted & windowed).any():
                taps = np.column_stack([each.reads[windowed], np.zeros(windowed.sum(), int)])
                scaling = np.ones((2, filled.shape[1]))
                scaling[0, taps[:, 0]] = each.offsets[windowed]
                values = tap_values(filled, taps, scaling, first - len(each.heights) + 1)
                slope = slopes(
                    (each.projection[:, windowed] @ values).T, each.centres, each.heights
                )
                through = np.ascontiguousarray(each.projection[:, wanted])
                _add_chain(slope, through, each.reads[wanted], out)
        return out


def slopes(points: Floats, centres: Floats, heights: Floats) -> Floats:
    """∂f_h / ∂z_d at points (n, r), shape (r, H, n), for f_h = Σ_m heights[h, m] k(z, Z_m)."""
    kernels, doubled = gaussian_matrix(centres.T, points), 2.0 * heights
    out = np.empty((len(centres), len(heights), len(points)))
    for slope, centre, along in zip(out, centres, np.ascontiguousarray(points.T), strict=True):
        apart = np.subtract.outer(centre, along)
        apart *= kernels
        np.matmul(doubled, apart, out=slope)
    return out


@kernel
def _add_chain(slope: Floats, projection: Floats, reads: Ints, out: Floats) -> None:
    depth = slope.shape[1]
    for t in range(out.shape[0]):
        for d in range(slope.shape[0]):
            for h in range(depth):
                outer = slope[d, h, t + depth - 1 - h]
                for k in range(reads.shape[0]):
                    out[t, reads[k, 0], reads[k, 1] + h] += outer * projection[d, k]

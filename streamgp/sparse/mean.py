"""One output's mean prediction in the user's units, and its derivatives."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.kernels.gaussian import gaussian_matrix
from streamgp.linalg.cholesky import solve
from streamgp.sparse.active import ActiveSet
from streamgp.sparse.structure import Structure


class MeanFunction(NamedTuple):
    """The posterior mean with the scaling and U⁻¹ folded in.

    x(t)[k]    = record[t - reads[k, 1], reads[k, 0]] - offsets[k]
    z(t)       = projection · x(t)
    mean(t)    = bias + linear · x(t) + Σ_h Σ_m heights[h, m] exp(-|z(t - h) - centres[:, m]|²)
    """

    output: int
    reads: Ints  # (P, 2): signal and lag
    offsets: Floats  # (P,)
    bias: float
    linear: Floats  # (P,)
    projection: Floats  # (r, P)
    centres: Floats  # (r, M)
    heights: Floats  # (H, M)
    limits: tuple[float, float]  # the mean is clipped to these; infinite unless the output saturates

    @classmethod
    def of(cls, structure: Structure, active: ActiveSet, weights: Floats) -> "MeanFunction":
        count, output, scale = len(structure.linear), structure.output, structure.scale
        # A differenced target adds the last output to the prediction.
        carried = np.array([[output, 1, 0]] * int(structure.target[0, 2]), np.int64).reshape(-1, 3)
        taps = np.concatenate([structure.linear, carried, structure.window])
        split = count + len(carried)
        per_tap = np.zeros((1 + len(structure.projection), len(taps)))
        per_tap[0, :count], per_tap[0, count:split] = weights[:count] * scale, scale
        per_tap[1:, split:] = structure.projection

        real, differenced = taps[:, 0] >= 0, taps[:, 2] == 1
        pairs = np.concatenate([taps[real, :2], taps[differenced, :2] + (0, 1)])
        signed = np.concatenate([per_tap[:, real], -per_tap[:, differenced]], axis=1)
        span = structure.memory + 1
        codes, place = np.unique(pairs[:, 0] * span + pairs[:, 1], return_inverse=True)
        reads = np.column_stack(np.divmod(codes, span))
        per_read = signed @ (place[:, None] == np.arange(len(codes)))
        per_read *= structure.scaling[1, reads[:, 0]]

        by_lag = weights[count:].reshape(active.size, structure.depth).T
        return cls(
            output,
            reads,
            structure.scaling[0, reads[:, 0]],
            float(structure.scaling[0, output] + per_tap[0, ~real].sum()),
            per_read[0],
            per_read[1:],
            active.centres[:, : active.size].copy(),
            np.ascontiguousarray(solve(active.upper, by_lag) * scale),
            structure.limits,
        )

    @property
    def memory(self) -> int:
        """The longest lag."""
        windowed = self.reads[self.projection.any(axis=0), 1].max(initial=0)
        return int(max(self.reads[:, 1].max(initial=0), windowed + len(self.heights) - 1))

    def jacobian(self, points: Floats, signals: int, lags: int) -> Floats:
        """∂mean(t) / ∂record[t - lag, signal], shape (n - H + 1, signals, lags).

        points (n, r) holds z(t), starting H - 1 samples early. Only the first `signals`
        signals are differentiated.
        """
        wanted = self.reads[:, 0] < signals
        out = np.zeros((len(points) - len(self.heights) + 1, signals, lags))
        out[:, self.reads[wanted, 0], self.reads[wanted, 1]] = self.linear[wanted]
        wanted &= self.projection.any(axis=0)
        if wanted.any():
            through = np.ascontiguousarray(self.projection[:, wanted])
            _add_chain(slopes(points, self.centres, self.heights), through, self.reads[wanted], out)
        return out


def slopes(points: Floats, centres: Floats, heights: Floats) -> Floats:
    """∂f_h / ∂z_d at points (n, r), shape (r, n, H), for f_h = Σ_m heights[h, m] k(z, Z_m)."""
    kernels = gaussian_matrix(points, centres.T)
    return (kernels * (centres[:, None, :] - points.T[:, :, None])) @ (2.0 * heights.T)


@kernel
def _add_chain(slope: Floats, projection: Floats, reads: Ints, out: Floats) -> None:
    depth = slope.shape[2]
    for t in range(out.shape[0]):
        for d in range(slope.shape[0]):
            for h in range(depth):
                outer = slope[d, t + depth - 1 - h, h]
                for k in range(reads.shape[0]):
                    out[t, reads[k, 0], reads[k, 1] + h] += outer * projection[d, k]

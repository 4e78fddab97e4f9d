"""Run the mean predictors of all outputs along a record, feeding predictions into its gaps.

One kernel serves every kind of prediction. With all outputs measured it predicts one step
ahead; with none it is a free run.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel, summing_kernel
from streamgp.kernels.gaussian import decay_leading
from streamgp.models.lag_gp.mean import MeanFunction

_LANES = 8  # windows are padded to a multiple of this, so that their loops vectorise whole


class Simulator(NamedTuple):
    """The summands of the outputs' mean functions, padded to common shapes and stacked."""

    sizes: Ints  # (E, 5): the output that each adds to, P, r, M and H
    reads: Ints  # (E, P, 2)
    affine: Floats  # (E, 2 + r, P): offsets, linear, projection
    centres: Floats  # (E, r, M)
    heights: Floats  # (E, H, M)
    columns: Ints  # (q,): where each output stands in a record
    constants: Floats  # (q, 4): the bias, the limits and the gate
    memory: int

    @classmethod
    def of(cls, means: Sequence[MeanFunction]) -> "Simulator":
        owners, parts = zip(
            *((o, m) for o, mean in enumerate(means) for m in mean.summands), strict=True
        )
        shapes = [(len(m.reads), *m.centres.shape, len(m.heights)) for m in parts]
        taps, dimensions, windows, depth = map(max, zip(*shapes, strict=True))
        count, windows = len(parts), windows + -windows % _LANES
        reads, affine = (
            np.zeros((count, taps, 2), np.int64),
            np.zeros((count, 2 + dimensions, taps)),
        )
        centres, heights = np.zeros((count, dimensions, windows)), np.zeros((count, depth, windows))
        for e, (part, (p, r, m, h)) in enumerate(zip(parts, shapes, strict=True)):
            reads[e, :p], affine[e, 0, :p], affine[e, 1, :p] = part.reads, part.offsets, part.linear
            affine[e, 2 : 2 + r, :p] = part.projection
            centres[e, :r, :m], heights[e, :h, :m] = part.centres, part.heights
        return cls(
            np.array([(owner, *shape) for owner, shape in zip(owners, shapes, strict=True)]),
            *(reads, affine, centres, heights),
            np.array([mean.output for mean in means]),
            np.array([(sum(m.bias for m in e.summands), *e.limits, np.inf) for e in means]),
            max(mean.memory for mean in means),
        )

    def gated(self, gates: Floats) -> "Simulator":
        """One that takes an output for missing if it lies further than its gate (q,) off."""
        return self._replace(constants=np.column_stack([self.constants[:, :3], gates]))

    def run(self, record: Floats, first: int, shocks: Floats | None = None) -> Floats:
        """Predictions (n - first, q) for record[first:], whose gaps are filled in place.

        record[:first] has no gaps and covers the memory. A missing output becomes its
        prediction plus shocks[t - first]; a missing input holds its last value.
        """
        out = (
            np.zeros((len(record) - first, len(self.columns))) if shocks is None else shocks.copy()
        )
        _run(self, record, out)
        return out

    def ahead(self, filled: Floats, first: int, horizon: int) -> Floats:
        """Predictions (n - first, q) of a record without gaps, from outputs `horizon` back."""
        out = np.zeros((len(filled) - first, len(self.columns)))
        _ahead(self, filled, horizon, out)
        return out


@kernel
def _run(model: Simulator, record: Floats, out: Floats) -> None:
    depth = model.heights.shape[1]
    advance(model, record, out, np.zeros((out.shape[1], out.shape[0] + 2 * depth)), depth - 1)


@summing_kernel
def advance(model: Simulator, record: Floats, out: Floats, due: Floats, lead: int) -> None:
    """Add the predictions for the last len(out) times to out, after `lead` earlier windows.

    due[o, i] gathers what the f_h of earlier windows add to the time H - 1 - i before the first.
    """
    sizes, reads, affine, centres, heights, columns, constants, _ = model
    n, outputs = record.shape[0], out.shape[1]
    first, depth = n - out.shape[0], heights.shape[1]
    values, kernels = np.empty(reads.shape[1]), np.empty(centres.shape[2])
    # No slices are made in the loop: counting their references would cost more than the sums.
    for t in range(first - lead, n):
        now = t - first + depth - 1
        for signal in range(columns[outputs - 1] + 1, record.shape[1]):
            if np.isnan(record[t, signal]):
                record[t, signal] = record[t - 1, signal]
        for e in range(sizes.shape[0]):
            o, count, lags = sizes[e, 0], sizes[e, 1], sizes[e, 4]
            if t <= first - lags:
                continue
            for k in range(count):
                at = max(t - reads[e, k, 1], 0)  # before `first`, only z is needed
                values[k] = record[np.uint64(at), np.uint64(reads[e, k, 0])] - affine[e, 0, k]
            windows = -(-sizes[e, 3] // _LANES) * _LANES
            for m in range(windows):
                kernels[m] = 0.0
            for d in range(sizes[e, 2] + 1):
                total = 0.0
                for k in range(count):
                    total += affine[e, d + 1, k] * values[k]
                if d == 0:
                    due[o, now] += total
                for m in range(windows if d else 0):
                    kernels[m] += (total - centres[e, d - 1, m]) ** 2
            decay_leading(kernels, windows)
            for h in range(lags):
                total = 0.0
                for m in range(windows):
                    total += heights[e, h, m] * kernels[m]
                due[o, now + h] += total
        for o in range(outputs if t >= first else 0):
            value = out[t - first, o] + constants[o, 0] + due[o, now]
            low, high = constants[o, 1], constants[o, 2]
            out[t - first, o] = low if value < low else high if value > high else value
            given = record[t, columns[o]]
            if np.isnan(given) or abs(given - out[t - first, o]) > constants[o, 3]:
                record[t, columns[o]] = out[t - first, o]


@kernel
def _ahead(model: Simulator, filled: Floats, horizon: int, out: Floats) -> None:
    outputs, memory = out.shape[1], max(model.memory, model.heights.shape[1])
    first = filled.shape[0] - out.shape[0]
    # The first free run gives every time up to the horizon; each later one gives its last.
    for origin in range(max(out.shape[0] - horizon, 0) + 1):
        steps = min(horizon, out.shape[0])
        piece = filled[first + origin - memory : first + origin + steps].copy()
        path = np.zeros((steps, outputs))
        for t in range(steps):
            for o in range(outputs):
                piece[memory + t, model.columns[o]] = np.nan
        _run(model, piece, path)
        for t in range(steps - 1 if origin else 0, steps):
            for o in range(outputs):
                out[origin + t, o] = path[t, o]

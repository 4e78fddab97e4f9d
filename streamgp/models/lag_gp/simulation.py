"""Run the mean predictors of all outputs along a record, feeding predictions into its gaps.

One kernel serves every kind of prediction. With all outputs measured it predicts one step
ahead; with none it is a free run.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel, summing_kernel
from streamgp.kernels.gaussian import decay_leading
from streamgp.models.gaps import ACTIVE, MISSED, GapFilter, correct
from streamgp.models.lag_gp.mean import MeanFunction

_LANES = 8  # windows are padded to a multiple of this, so that their loops vectorise whole
UNFILTERED = np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0)


class Simulator(NamedTuple):
    """The summands of the outputs' mean functions, padded to common shapes and stacked."""

    sizes: Ints  # (E, 5): the output that each adds to, P, r, M and H
    reads: Ints  # (E, P, 2)
    affine: Floats  # (E, 2 + r, P): offsets, linear, projection
    centres: Floats  # (E, r, M)
    heights: Floats  # (E, H, M)
    columns: Ints  # (q,): where each output stands in a record
    constants: Floats  # (q, 3): the bias and the limits
    memory: int
    rereads: bool  # whether a corrected output changes what earlier windows add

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
            np.array([(sum(m.bias for m in e.summands), *e.limits) for e in means]),
            max(mean.memory for mean in means),
            any(part.delays_any([mean.output for mean in means]) for part in parts),
        )

    def run(
        self,
        record: Floats,
        first: int,
        shocks: Floats | None = None,
        gaps: tuple[GapFilter, Floats] | None = None,
    ) -> Floats:
        """Predictions (n - first, q) for record[first:], whose gaps are filled in place.

        record[:first] has no gaps and covers the memory. A missing output becomes its
        prediction plus shocks[t - first], and a filter with its state, if given, corrects that
        by later measurements. Any other missing signal holds its last value.
        """
        out = (
            np.zeros((len(record) - first, len(self.columns))) if shocks is None else shocks.copy()
        )
        fill(self, record, out, UNFILTERED if gaps is None else (*gaps[0], gaps[1]))
        return out

    def ahead(
        self, record: Floats, first: int, horizon: int, gaps: tuple[GapFilter, Floats]
    ) -> Floats:
        """The same from the outputs `horizon` back. The record and the state are used up."""
        out = np.zeros((len(record) - first, len(self.columns)))
        _ahead(self, record, horizon, out, (*gaps[0], gaps[1]))
        return out


@kernel
def fill(model: Simulator, record: Floats, out: Floats, gaps: tuple) -> None:
    """Add the predictions for the last len(out) rows to out, and fill their gaps."""
    depth, done = model.heights.shape[1], 0
    due = np.zeros((out.shape[1], out.shape[0] + 2 * depth))
    while done < out.shape[0]:
        count = advance(model, record, out[done:], due, depth - 1, gaps)
        for o in range(out.shape[1]):
            for i in range(min(abs(count) + 2 * depth, due.shape[1])):
                due[o, i] = 0.0
        done += abs(count)


@summing_kernel
def advance(
    model: Simulator, record: Floats, out: Floats, due: Floats, lead: int, gaps: tuple
) -> int:
    """Add the predictions for the last len(out) times to out, after `lead` earlier windows.

    due[o, i] gathers what the f_h of earlier windows add to the time H - 1 - i before the first.
    Returns how many it has added. Where a correction has outdated `due`, it stops, and returns
    that count's negative.
    """
    sizes, reads, affine, centres, heights, columns, constants, _, rereads = model
    feedback, variances, state = gaps
    n, outputs = record.shape[0], out.shape[1]
    first, depth = n - out.shape[0], heights.shape[1]
    values, kernels = np.empty(reads.shape[1]), np.empty(centres.shape[2])
    given, own = np.empty(outputs), np.zeros(record.shape[1], np.bool_)
    for column in columns:
        own[column] = True
    # No slices are made in the loop: counting their references would cost more than the sums.
    for t in range(first - lead, n):
        now = t - first + depth - 1
        for signal in range(record.shape[1]):
            if np.isnan(record[t, signal]) and not own[signal]:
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
        missing = 0
        for o in range(outputs if t >= first else 0):
            value = out[t - first, o] + constants[o, 0] + due[o, now]
            low, high = constants[o, 1], constants[o, 2]
            out[t - first, o] = low if value < low else high if value > high else value
            given[o] = record[t, columns[o]]
            if np.isnan(given[o]):
                record[t, columns[o]], missing = out[t - first, o], missing + 1
        if t < first or not state.size:
            continue
        if missing == outputs:
            state[MISSED] += 1.0
        elif missing + state[ACTIVE] + state[MISSED]:
            for o in range(outputs):
                record[t, columns[o]] = out[t - first, o]
            if correct(feedback, variances, state, record, t, columns, given) and rereads:
                return first - t - 1
    return out.shape[0]


@kernel
def _ahead(model: Simulator, record: Floats, horizon: int, out: Floats, gaps: tuple) -> None:
    outputs, memory = out.shape[1], max(model.memory, model.heights.shape[1])
    first, steps, state = record.shape[0] - out.shape[0], min(horizon, out.shape[0]), gaps[2]
    unfiltered = gaps[0], gaps[1], state[:0]
    # The first free run gives every time up to the horizon; each later one gives its last.
    for origin in range(out.shape[0] - steps + 1):
        now = first + origin
        piece, path = record[now - memory : now + steps].copy(), np.zeros((steps, outputs))
        for t in range(steps):
            for o in range(outputs):
                piece[memory + t, model.columns[o]] = np.nan
        fill(model, piece, path, unfiltered)
        for t in range(steps - 1 if origin else 0, steps):
            for o in range(outputs):
                out[origin + t, o] = path[t, o]
        if steps and (state[ACTIVE] + state[MISSED] or np.isnan(record[now].sum())):
            fill(model, record[: now + 1], np.zeros((1, outputs)), gaps)

"""Linear ARX filters that forget. They follow a start, a jump or a drift at once.

They are functions of the latest samples, so nothing of them is saved, and a stream that is never
asked for a prediction does not pay for them. Each is a regularised least-squares problem in
square-root form, in which later rows get larger weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.linalg import cholesky
from streamgp.linalg.cholesky import dot, whiten_in_place
from streamgp.linalg.rotations import (
    ROTATED,
    ROW,
    SOLVED,
    plan_rotations,
    rotate_and_solve,
    workspace,
)
from streamgp.options import Options
from streamgp.signals.taps import CONSTANT, Tap, tap_array, tap_values, tap_values_at

# Each filter's lags of every signal, its forgetting factor, and its ridge in standardised units.
_LAGS, _FORGETTING, _RIDGES = (2, 8, 24), (0.98, 0.997, 1.0), (1e-2, 1e-3, 1e-4)
COUNT, LONGEST = len(_LAGS), 2048  # and the most samples that any has learned
_MOST_TAPS, _MOST_SIGNALS = 96, 12
_FARTHEST = 1e6  # standard deviations, at which a forecast is clipped


class Filters(NamedTuple):
    """F filters for each of q outputs. Each reads the first of its output's taps."""

    taps: Ints  # (q, D, 3)
    sizes: Ints  # (q, F)
    scaling: Floats  # (2, S)
    differenced: bool  # whether they predict the change of the output
    factors: Floats  # (q, F, ., .): R, as in `linalg.rotations`
    vectors: Floats  # (q, F, ., .): likewise
    gains: Floats  # (q, F, 2): the root of the next row's weight, and its growth with each row

    @classmethod
    def of(
        cls,
        taps: Sequence[Sequence[Tap]],
        sizes: Ints,
        scaling: Floats,
        earlier: Floats,
        differenced: bool,
    ) -> "Filters":
        """Those that have learned the complete rows of an earlier record (n, S)."""
        q, width = len(taps), max(map(len, taps))
        table = np.array([tap_array([*each, *[CONSTANT] * (width - len(each))]) for each in taps])
        spaces = [[workspace(np.ones(width), 1, width) for _ in _LAGS] for _ in taps]
        factors, vectors = (np.array([[each[k] for each in own] for own in spaces]) for k in (0, 1))
        for o, own in enumerate(taps):
            values = tap_values(earlier, tap_array([(o, 0, differenced), *own]), scaling)
            complete = ~np.isnan(values.sum(axis=0))
            for f, size in enumerate(sizes[o].tolist()):
                weights = _FORGETTING[f] ** np.arange(len(earlier) / 2, 0, -0.5) * complete
                used = np.flatnonzero(weights > 0.1)
                rows = values[: size + 1].take(used, axis=1) * weights[used]
                gram = rows @ rows.T
                factor = cholesky.factorise(gram[1:, 1:], np.full(size, _RIDGES[f]))
                factors[o, f, :size, :size] = factor
                vectors[o, f, ROTATED, :size] = cholesky.whiten(factor, gram[0, 1:])
        gains = np.tile(np.column_stack([np.ones(COUNT), np.power(_FORGETTING, -0.5)]), (q, 1, 1))
        return cls(table, sizes, scaling, differenced, factors, vectors, gains)


def choose_taps(
    output: int,
    reads: set[tuple[int, int]],
    outputs: int,
    signals: int,
    computed: Sequence[int],
    options: Options,
) -> tuple[list[Tap], list[int]]:
    """One output's taps, and how many of them each filter reads.

    They obey the options and the test for feedback. The leader, which `reads` some lags, shows
    which of many signals matter, and any long dead time.
    """
    onsets = {signal: lag for signal, lag in sorted(reads, reverse=True)}
    chosen = sorted(range(signals), key=lambda s: (s != output, s not in onsets, s < outputs))
    most = _MOST_TAPS if options.input_lags == 0 else _MOST_SIGNALS
    chosen = [s for s in chosen[:most] if signals <= most or s == output or s in onsets]
    ranked = [(0, CONSTANT)]
    for signal in chosen:
        if signal < outputs:
            first, last, shift = 1, options.output_lags, 0
        else:
            first = options.dead_time or int(options.feedthrough is False or signal in computed)
            last, onset = options.input_lags, onsets.get(signal, 0)
            shift = max(first - 1, onset - 2 if onset > _LAGS[1] else 0, 0)
        integrates = int(bool(options.integrator) and signal < outputs)
        room = min(_LAGS[-1], _MOST_TAPS // len(chosen))
        last = min(options.longest_lag if last is None else last, shift + room)
        lags = range(max(first, shift), last + 1 - integrates)
        ranked += [(lag - shift, (signal, lag, integrates)) for lag in lags]
    ranked.sort()
    return [tap for _, tap in ranked], [sum(rank <= most for rank, _ in ranked) for most in _LAGS]


@kernel
def predict(filters: Filters, record: Floats, t: int, o: int, f: int) -> tuple[float, float]:
    """One filter's mean at row t, and its leverage: its weights' variance over the noise's."""
    size, vectors, gain = filters.sizes[o, f], filters.vectors[o, f], filters.gains[o, f, 0]
    tap_values_at(record, t, filters.taps[o, :size], filters.scaling, vectors[ROW])
    for k in range(size):
        vectors[ROW, k] *= gain
    rotate_and_solve(filters.factors[o, f], vectors, size)
    solved = vectors[SOLVED, :size]
    change = dot(solved, vectors[ROTATED]) / (gain * filters.scaling[1, o])
    return _level(filters, record, t, o) + change, dot(solved, solved)


@kernel
def learn(filters: Filters, record: Floats, t: int, o: int, f: int) -> None:
    """Take in the row that was just predicted."""
    target = (record[t, o] - _level(filters, record, t, o)) * filters.scaling[1, o]
    plan_rotations(filters.vectors[o, f], filters.sizes[o, f], target * filters.gains[o, f, 0])
    filters.gains[o, f, 0] *= filters.gains[o, f, 1]


@kernel
def solve_weights(filters: Filters, weights: Floats) -> None:
    """Write the weights (q, F, D) as they were at the last prediction."""
    for o in range(weights.shape[0]):
        for f in range(weights.shape[1]):
            size, factor, own = filters.sizes[o, f], filters.factors[o, f], weights[o, f]
            for i in range(size - 1, -1, -1):
                known = dot(factor[i, i + 1 : size], own[i + 1 :])
                own[i] = (filters.vectors[o, f, ROTATED, i] - known) / factor[i, i]


@kernel
def run(
    filters: Filters, weights: Floats, record: Floats, means: Floats, leverages: Floats
) -> None:
    """Predict the last n rows of a record. Each filter fills their gaps in its own way.

    It writes means (n, q, F), and leverages of that shape unless they are empty.
    """
    first, row = record.shape[0] - means.shape[0], np.empty(filters.taps.shape[1])
    for f in range(means.shape[2]):
        own = record.copy()
        for t in range(first, own.shape[0]):
            for signal in range(means.shape[1], own.shape[1]):
                if np.isnan(own[t, signal]):
                    own[t, signal] = own[t - 1, signal]
            for o in range(means.shape[1]):
                size = filters.sizes[o, f]
                centre, gain = filters.scaling[0, o], filters.scaling[1, o]
                tap_values_at(own, t, filters.taps[o, :size], filters.scaling, row)
                mean = (_level(filters, own, t, o) - centre) * gain + dot(row[:size], weights[o, f])
                means[t - first, o, f] = centre + min(max(mean, -_FARTHEST), _FARTHEST) / gain
                if np.isnan(own[t, o]):
                    own[t, o] = means[t - first, o, f]
                if leverages.size:
                    whiten_in_place(filters.factors[o, f], row[:size])
                    leverages[t - first, o, f] = dot(row[:size], row) * filters.gains[o, f, 0] ** 2


@kernel
def _level(filters: Filters, record: Floats, t: int, o: int) -> float:
    return record[t - 1, o] if filters.differenced else filters.scaling[0, o]

"""What the data say about signals and lags before any candidate is fitted."""

import numpy as np

from streamgp.compiled import Floats
from streamgp.dependence.tracker import LagTracker
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.space import Space

_PEAKS = 4


def relevant_lags(data: EstimationData, space: Space, residual: Floats) -> list[tuple[int, int]]:
    """The (signal, lag) on which a residual (n,), NaN where unknown, depends most.

    Each is a peak: the neighbours of a smooth signal's lag look relevant too, and the search
    finds those itself.
    """
    signals = list(space.lags)
    if not signals:
        return []
    longest = min(max(last for _, last in space.lags.values()), int(data.age.max()) // 3)
    tracker = LagTracker(max(longest, 0))
    tracker.update_many(data.record[:, signals], residual)
    found = tracker.scores()
    scores = (found.scores * found.relevant)[: len(signals)]
    for row, (first, last) in zip(scores, space.lags.values(), strict=True):
        row[:first], row[last + 1 :] = 0.0, 0.0
    peaks: list[tuple[int, int]] = []
    strongest = scores.max()
    while len(peaks) < _PEAKS and scores.max() > 0.3 * strongest:
        index, lag = map(int, np.unravel_index(scores.argmax(), scores.shape))
        peaks.append((signals[index], lag))
        scores[index, max(lag - 8, 0) : lag + 9] = 0.0
    return peaks


def saturation(data: EstimationData, output: int) -> tuple[float, float]:
    """The lowest and highest value of an output, where it sticks to them; otherwise infinities.

    It sticks if it comes back to exactly that value, far more often than to the next one, and
    stays there while the inputs move.
    """
    values = data.record[:, output]
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    limits = [-np.inf, np.inf]
    if len(levels) >= 16:
        driven = np.abs(np.diff(data.record[:, data.outputs :], axis=0)).sum(axis=1) > 0
        for side, (end, inner) in enumerate(((0, slice(1, 4)), (-1, slice(-4, -1)))):
            there = values == levels[end]
            visits = np.count_nonzero(there[1:] & ~there[:-1])
            often = counts[end] >= max(8, 0.005 * counts.sum(), 4 * counts[inner].max())
            if often and visits >= 2 and np.count_nonzero(driven & there[1:] & there[:-1]) >= 8:
                limits[side] = float(levels[end])
    return limits[0], limits[1]

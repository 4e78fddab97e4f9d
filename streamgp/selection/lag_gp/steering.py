"""What the data say about signals and lags before any candidate is fitted."""

import numpy as np

from streamgp.compiled import Floats
from streamgp.dependence.tracker import LagTracker
from streamgp.linalg.cholesky import factorise, solve, whiten
from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.space import Space
from streamgp.signals.taps import CONSTANT, complete_rows, samples_read, tap_array

_PEAKS = 4
_FEEDBACK_LAGS = 8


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


def first_lags(data: EstimationData, options: Options) -> list[int]:
    """For each signal, the first lag that a model may use.

    Under feedback an input at lag 0 holds the output that is to be predicted, and a model would
    learn the controller. So lag 0 is allowed only where past outputs do not foretell the input.
    """
    inputs = range(data.outputs, data.record.shape[1])
    if options.dead_time or options.feedthrough is not None or options.input_lags == 0:
        firsts = [options.dead_time or int(options.feedthrough is False) for _ in inputs]
    else:
        firsts = [int(_follows_outputs(data, signal)) for signal in inputs]
    return [1] * data.outputs + firsts


def _follows_outputs(data: EstimationData, signal: int) -> bool:
    """Whether past outputs foretell an input (Granger), or it mirrors them between set points."""
    lags = range(1, 1 + max(min(_FEEDBACK_LAGS, len(data) // 40), 1))
    own = (CONSTANT, *((signal, lag, 0) for lag in lags))
    past = tuple((output, lag, 0) for output in range(data.outputs) for lag in lags)
    taps = (*own, *past, (signal, 0, 0), *((output, 0, 0) for output in range(data.outputs)))
    used = complete_rows(data.record, np.array(sorted(samples_read(tap_array(taps)))))
    if used.sum() < 2 * len(taps):
        return False
    values, now = data.values(taps)[:, used], len(own) + len(past)
    alone = _unexplained(values[: len(own)], values[now : now + 1])[0]
    news, *surprises = _unexplained(values[:now], values[now:])
    foretold = np.log((alone @ alone + 1e-20) / (news @ news + 1e-20))
    chance = (len(past) + 4 * np.sqrt(2 * len(past))) / len(news)
    gained = max(_slope_and_gain(news, surprise)[1] for surprise in surprises)
    if foretold > max(chance, 0.1 * gained):
        return True

    # Rare jumps of the set point hide the feedback from that test. But then the input follows
    # the outputs' noise between the jumps, while the jumps themselves do not reach them at once.
    jumps = np.abs(news) > 6 * np.quantile(np.abs(news), 0.75)
    if not 0 < jumps.sum() < len(news) - 2 * len(taps):
        return False
    calm, *calm_surprises = _unexplained(values[:now, ~jumps], values[now:, ~jumps])
    for surprise, calm_surprise in zip(surprises, calm_surprises, strict=True):
        slope, gain = _slope_and_gain(calm, calm_surprise)
        if gain > 0.2 and _slope_and_gain(news[jumps], surprise[jumps])[0] / slope < 0.25:
            return True
    return False


def _unexplained(regressors: Floats, targets: Floats) -> Floats:
    """The residuals (k, n) of targets (k, n) on regressors (m, n)."""
    gram = regressors @ regressors.T
    factor = factorise(gram, 1e-13 * gram.diagonal() + 1e-20)
    return targets - solve(factor, whiten(factor, targets @ regressors.T)) @ regressors


def _slope_and_gain(x: Floats, y: Floats) -> tuple[float, float]:
    """The slope of y on x, and the log of the ratio by which it shrinks the squares."""
    slope = float(x @ y / (x @ x + 1e-20))
    return slope, float(np.log((y @ y + 1e-20) / (np.sum((y - slope * x) ** 2) + 1e-20)))

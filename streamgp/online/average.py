"""The compiled step of the pool's average: predict a sample, score every entry on it, and learn it.

With r and l an entry's mean squared one-step errors, recent and long-run,

    weight ∝ 1 / (r² · l · (1 + leverage / DETERMINED))

By the last factor, an entry counts only as far as its data determine this prediction.
E entries are the J ensembles, the leader first, and then the filters.
"""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.models.core import WILD
from streamgp.online import filters as linear
from streamgp.online.filters import Filters
from streamgp.online.live_ensemble import WIDENING

HORIZON = 5  # of the errors that weight a forecast's later steps
DISCOUNTS = 0.9, 0.995  # a sample
DETERMINED = 10.0  # the leverage at which an entry's weight is halved
_CHANCE = 0.45  # the square of a log(r / l) that may well be chance
RECENT, LONG_RUN, PREDICTED, FACTOR, SHARE = range(5)  # rows of `scores`
_PREPARED, _SCORED = range(2)  # entries of `rows`


class Average(NamedTuple):
    """The state of all outputs' averages."""

    given: Floats  # (n, S): the stream's buffer
    trusted: Floats  # (n, S): as the leaders believe it
    record: Floats  # (n, S): with the average in the gaps, for the filters
    ensembles: Floats  # (J, n, q, 3): see `LiveEnsemble`
    columns: Ints  # (J,): where each has its mean
    optimism: Floats  # (q, E): of the squared errors on rows learned before; NaN for no entry
    strict: Floats  # (q,): 1 where the filters too take every value that is not trusted for a gap
    scores: Floats  # (q, 5, E): sums of squared errors, and each entry's part in the prediction
    counts: Floats  # (q, 2): the sums of those errors' discounts
    weights: Floats  # (q, F, D): the filters', HORIZON - 1 rows ago
    ahead: Floats  # (n, q, F): their predictions from HORIZON rows back, on some rows
    moments: Floats  # (q, 2): the average's mean and variance
    rows: Ints  # the row last predicted, and the first that counts
    first: int  # the row at which the open block starts


@kernel
def advance(fields: tuple, filter_fields: tuple, start: int, stop: int) -> tuple[float, float]:
    """Learn rows start .. stop - 1, and predict row `stop`. Returns the first output's moments."""
    state, filters = Average(*fields), Filters(*filter_fields)  # plain tuples are passed faster
    for t in range(start, stop + 1):
        _predict(state, filters, t)
        if t < stop:
            _learn(state, filters, t)
    return state.moments[0, 0], state.moments[0, 1]


@kernel
def level(recent: float, long_run: float) -> float:
    """The error's variance now: the long-run one, unless the recent one is clearly another."""
    ratio = np.log(recent / long_run)
    return long_run * np.exp(ratio**3 / (ratio**2 + _CHANCE))


@kernel
def _predict(state: Average, filters: Filters, t: int) -> None:
    record, (outputs, _, entries), layers = state.record, state.scores.shape, state.columns.size
    same = state.rows[_PREPARED] == t
    for signal in range(outputs, record.shape[1]):
        value = state.given[t, signal]
        value = record[t - 1, signal] if np.isnan(value) else value
        same, record[t, signal] = same and record[t, signal] == value, value
    if same:
        return
    state.rows[_PREPARED] = t
    for o in range(outputs):
        own, best = state.scores[o], -np.inf
        for e in range(entries):
            if e < layers:
                mean = state.ensembles[e, t, o, state.columns[e]]
                leverage = state.ensembles[e, t, o, WIDENING] - 1.0
            else:
                mean, leverage = linear.predict(filters, record, t, o, e - layers)
            own[PREDICTED, e], own[FACTOR, e], own[SHARE, e] = mean, 1.0 + leverage, -np.inf
            scored = state.optimism[o, e] > 0 and (t > state.rows[_SCORED] or not e)
            if scored and abs(mean) < 1e100:
                doubt = 1 + leverage / DETERMINED
                share = -2 * np.log(own[RECENT, e]) - np.log(own[LONG_RUN, e] * doubt)
                own[SHARE, e], best = share, max(best, share)
        total = mean = recent = long_run = spread = 0.0
        for e in range(entries):
            own[SHARE, e] = np.exp(own[SHARE, e] - best)
            total += own[SHARE, e]
        for e in range(entries):
            own[SHARE, e] /= total
            if own[SHARE, e]:
                mean += own[SHARE, e] * own[PREDICTED, e]
                recent += own[SHARE, e] * own[RECENT, e] * own[FACTOR, e] / state.counts[o, 0]
                long_run += own[SHARE, e] * own[LONG_RUN, e] * own[FACTOR, e] / state.counts[o, 1]
        for e in range(entries):
            if own[SHARE, e]:
                spread += own[SHARE, e] * (own[PREDICTED, e] - mean) ** 2
        state.moments[o, 0], state.moments[o, 1] = mean, level(recent, long_run) + spread


@kernel
def _learn(state: Average, filters: Filters, t: int) -> None:
    record, (outputs, _, entries), layers = state.record, state.scores.shape, state.columns.size
    if entries > layers and t % (HORIZON - 1) == 0:
        _look_back(state, filters, t)
    for o in range(outputs):
        own, value, (mean, variance) = state.scores[o], state.given[t, o], state.moments[o]
        wild = state.strict[o] or (value - mean) ** 2 > WILD**2 * variance
        if np.isnan(value) or (wild and np.isnan(state.trusted[t, o])):
            record[t, o] = mean if abs(mean) < 1e100 else record[t - 1, o]
            continue
        record[t, o] = value
        if t < state.rows[_SCORED]:
            continue
        for k, discount in enumerate(DISCOUNTS):
            state.counts[o, k] = discount * state.counts[o, k] + 1.0
            for e in range(entries):
                optimism = state.optimism[o, e] if t < state.first else 1.0
                error = optimism * (value - own[PREDICTED, e]) ** 2
                own[k, e] = discount * own[k, e] + (error if error < 1e250 else 1e250) + 1e-300
        for f in range(entries - layers):
            linear.learn(filters, record, t, o, f)


@kernel
def _look_back(state: Average, filters: Filters, t: int) -> None:
    """What the filters would have forecast for row t, and their weights for the next such row."""
    outputs, reach = state.moments.shape[0], filters.taps[:, :, 1].max() + 1
    if t >= max(state.rows[_SCORED], reach) + HORIZON - 1:
        piece = state.record[t - HORIZON + 1 - reach : t + 1].copy()
        piece[reach:, :outputs] = np.nan
        means = np.empty((HORIZON, outputs, state.ahead.shape[2]))
        linear.run(filters, state.weights, piece, means, means[:0])
        for o in range(outputs):
            for f in range(means.shape[2]):
                state.ahead[t, o, f] = means[-1, o, f]
    linear.solve_weights(filters, state.weights)

"""The learned region and the one-step std, in a form that a small processor can afford.

A member's own variance needs a factor with the square of its features, and double precision. So
the export measures one distance from the retained samples instead, on some lags x of all signals:

    distance = max(|whitening · (x - centre)|, |x - middle| / half of the range)

It is 1 at the edge of those samples. A table, measured on the model, turns it into the std.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.models.interface import Model, without_gaps
from streamgp.signals.retained import Retained

_LAGS = (0, 1, 2, 4, 8, 16)  # behind the newest value that a step knows
_MOST_TAPS = 24
_ROOM = 1.15  # beyond the farthest sample
_FINEST = 0.01  # standard deviations: the least width in any direction
_PROBES, _PROBE_ROWS = (1.0, 1.5, 2.5, 4.0), 1024  # factors on the inputs' swings
_FARTHEST = 1e6  # standard deviations
KNOTS, SPACING = 13, 0.25  # of the table, in distance


class Region(NamedTuple):
    taps: Ints  # (F, 2): signal and lag
    centre: Floats  # (F,)
    whitening: Floats  # (F, F)
    middle: Floats  # (F,)
    half: Floats  # (F,)

    @classmethod
    def of(cls, model: Model, retained: Sequence[Retained], signals: int) -> "Region":
        q, (means, spread) = len(model.outputs), model.scales(signals)
        lags = [lag for lag in _LAGS if lag <= model.longest_lag][: max(_MOST_TAPS // signals, 1)]
        taps = np.array([(s, lag + (s < q)) for s in range(signals) for lag in lags])
        pieces = [_lagged(_filled(model, each.record), taps) for each in retained]
        x, units = np.vstack([means[taps[:, 0]], *pieces]), spread[taps[:, 0]]
        x = x[np.isfinite(x).all(axis=1)]
        centre, low, high = x.mean(axis=0), x.min(axis=0), x.max(axis=0)
        scaled = (x - centre) / units
        covariance = scaled.T @ scaled / len(x) + _FINEST**2 * np.eye(len(taps))
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        whitening /= _ROOM * np.linalg.norm(scaled @ whitening.T, axis=1).max(initial=1.0) * units
        half = _ROOM * (high - low) / 2 + _FINEST * units
        return cls(taps, centre, whitening, (low + high) / 2, half)

    def distance(self, filled: Floats) -> Floats:
        """(n,) along a record without gaps."""
        x = _lagged(filled, self.taps)
        ellipsoid = np.linalg.norm((x - self.centre) @ self.whitening.T, axis=1)
        return np.maximum(ellipsoid, (np.abs(x - self.middle) / self.half).max(axis=1))

    def stds(self, model: Model, retained: Sequence[Retained]) -> Floats:
        """(q, KNOTS): the model's median one-step std at each distance, never falling."""
        q, knots, found = len(model.outputs), [np.zeros(0)], [model.noise_std[None][:0]]
        longest = max((each.record for each in retained), key=len, default=None)
        for factor in _PROBES if longest is not None else ():
            probe = _amplified(model, longest[:_PROBE_ROWS], factor)  # type: ignore[index]
            knots.append(np.rint(self.distance(probe) / SPACING))
            found.append(np.sqrt(model.moments(model.start(probe), probe)[1]))
        at, stds = np.concatenate(knots), np.vstack(found)
        at[~np.isfinite(stds).all(axis=1)] = -1
        seen = [k for k in range(KNOTS) if np.count_nonzero(at == k) >= 10]
        if not seen:
            return np.tile(model.noise_std[:, None], KNOTS)
        medians = np.maximum.accumulate([np.median(stds[at == k], axis=0) for k in seen])
        table = np.array([np.interp(range(KNOTS), seen, medians[:, o]) for o in range(q)])
        # Beyond what was probed, it grows as a linear model's would at most.
        return table * np.maximum(np.arange(KNOTS) / max(seen[-1], 1 / SPACING), 1.0)


def _filled(model: Model, record: Floats) -> Floats:
    means = model.ahead(model.start(record), record, 1)
    return without_gaps(record, means, model.resting(record))


def _lagged(filled: Floats, taps: Ints) -> Floats:
    """(n, F), for a record that rested before it began."""
    return filled[np.maximum(np.arange(len(filled))[:, None] - taps[:, 1], 0), taps[:, 0]]


def _amplified(model: Model, record: Floats, factor: float) -> Floats:
    """The record with wider swings, and the outputs that the model expects of them."""
    q, (centre, spread) = len(model.outputs), model.scales(record.shape[1])
    wider = centre + factor * (_filled(model, record) - centre)
    if factor == 1 or q == len(centre):
        return wider
    free = wider.copy()
    free[1:, :q] = np.nan
    free = _filled(model, free)
    return free if (np.abs(free - centre) < _FARTHEST * spread).all() else wider

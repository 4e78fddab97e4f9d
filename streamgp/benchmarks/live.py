"""Score the live stream against recursive least squares: each sample is predicted, then learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.errors import DivergenceError
from streamgp.identifier import Identifier
from streamgp.selection.validation import geometric_mean

HORIZON, LONGEST = 10, 8000  # samples
# Public records from a control loop. There the present input would give the baseline the output.
CLOSED_LOOP = ("building_heating", "fatigue_rig", "quarter_drone", "race_car")
_UNSCORED = 50  # samples at the start, or a tenth of the record if that is more
_ORDER, _FORGETTING, _PRIOR, _LIMIT = 8, 0.999, 1e3, 1e3  # of the baseline, in standardised units
HEADINGS = "One step", "Ten steps", "Covered, one", "Covered, ten", "Set aside"
LABELS = {
    "one_step": "One step: error over the baseline's, geometric mean",
    "one_step_worst": "One step: worst",
    "ten_steps": "Ten steps: error over the baseline's, geometric mean",
    "ten_steps_worst": "Ten steps: worst",
    "one_step_coverage_under_0.9": "Records whose one-step 95% band covers under 0.9",
    "ten_steps_coverage_under_0.9": "Records whose ten-step 95% band covers under 0.9",
    "most_set_aside": "The largest share that is set aside of a gapless record",
}


class LiveScore(NamedTuple):
    """Errors are geometric means of the outputs' RMSE, over that of the baseline."""

    one_step: float
    ten_steps: float  # over forecasts of ten samples, one from every tenth sample
    one_step_coverage: float
    ten_steps_coverage: float
    set_aside: float  # the share of samples; 0 for a record with gaps


def score_live(u: Floats, y: Floats, closed_loop: bool) -> LiveScore:
    """On the first `LONGEST` samples of inputs (n, m) and outputs (n, q)."""
    u, y, model = u[:LONGEST], y[:LONGEST], Identifier()
    means, stds = _predict_and_learn(model, u, y)
    scored = ~np.isnan(y) & (np.arange(len(y)) >= max(_UNSCORED, len(y) // 10))[:, None]

    def error(mean: Floats) -> float:
        return geometric_mean(np.sqrt(np.mean(np.square(mean - y), axis=0, where=scored)))

    pairs = zip(means, baseline(u, y, closed_loop), strict=True)
    one, ten = (error(ours) / error(theirs) for ours, theirs in pairs)
    covered = (np.abs(means - y) < 1.96 * stds)[:, scored].mean(axis=1).tolist()
    gapless = not (np.isnan(u).any() or np.isnan(y).any())
    return LiveScore(one, ten, covered[0], covered[1], gapless * model.n_skipped / len(y))


def _predict_and_learn(model: Identifier, u: Floats, y: Floats) -> Floats:
    """(2, 2, n, q): the means and the stds, of one step and of the forecasts."""
    found = np.full((2, 2, *y.shape), np.nan)
    for t in range(len(y)):
        if t >= HORIZON:
            found[:, 0, t] = np.reshape(model.predict_one(u[t], return_std=True), (2, -1))
        if t and not t % HORIZON:
            ahead = found[:, 1, t : t + HORIZON]
            try:
                forecast = model.forecast(u[t : t + HORIZON], return_std=True)
                ahead[:] = np.reshape(forecast, ahead.shape)
            except DivergenceError:
                ahead[:] = 1e12
        model.learn_one(u[t], y[t])
    return found


def baseline(u: Floats, y: Floats, closed_loop: bool) -> Floats:
    """(2, n, q): an ARX(8, 8) filter's predictions of one step, and its forecasts.

    It starts as "the last value". The record's standard deviations set the scale of its prior.
    """
    q, first, unit = y.shape[1], np.nan_to_num(y[0]), np.nanstd(y, axis=0)
    inputs = np.nan_to_num((u - u[0]) / (np.nanstd(u, axis=0) + 1e-12))
    record = np.pad(np.hstack([(y - first) / unit, inputs]), ((_ORDER, 0), (0, 0)))
    record[_ORDER] = 0.0

    def row(past: Floats, t: int) -> Floats:
        lags = past[t - _ORDER : t + 1][::-1]
        return np.concatenate([lags[1:, :q].ravel(), lags[int(closed_loop) :, q:].ravel(), [1.0]])

    size, found = len(row(record, _ORDER)), np.full((2, len(record), q), np.nan)
    covariance, weights = _PRIOR * np.eye(size), np.eye(q, size)
    for t in range(_ORDER + 1, len(record)):
        if not (t - _ORDER) % HORIZON:
            run = record[t - _ORDER : t + HORIZON].copy()
            for k in range(_ORDER, len(run)):
                run[k, :q] = np.clip(weights @ row(run, k), -_LIMIT, _LIMIT)
            found[1, t : t + HORIZON] = run[_ORDER:, :q]
        found[0, t] = weights @ (x := row(record, t))
        if np.isnan(record[t, :q]).any():
            record[t, :q] = np.clip(found[0, t], -_LIMIT, _LIMIT)
            continue
        moved = covariance @ x
        gain = moved / (_FORGETTING + x @ moved)
        weights += np.outer(record[t, :q] - found[0, t], gain)
        covariance -= np.outer(moved, moved) / (_FORGETTING + x @ moved)
        if np.trace(covariance) < _PRIOR * size:  # it would wind up at rest
            covariance /= _FORGETTING
    return found[:, _ORDER:] * unit + first


def overall(scores: Sequence[LiveScore]) -> dict[str, float]:
    one, ten, one_covered, ten_covered, set_aside = np.array(scores).T
    figures = [geometric_mean(one), float(one.max()), geometric_mean(ten), float(ten.max())]
    figures += [int((each < 0.9).sum()) for each in (one_covered, ten_covered)]
    return dict(zip(LABELS, [*figures, float(set_aside.max())], strict=True))

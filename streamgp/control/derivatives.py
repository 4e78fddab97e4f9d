"""Derivatives of the one-step prediction with respect to past inputs and outputs."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.prediction import Predictor, check_bounded

MOST_DERIVATIVES = 500_000_000
_PIECE = 2048  # samples at a time, which bounds the temporary arrays


class Jacobians(NamedTuple):
    """In the user's units. Lags run from 0 to the model's longest."""

    u: Floats  # (n, q, m, lags): ∂ŷ_o(t) / ∂u_i(t - lag) at [t, o, i, lag]
    y: Floats  # (n, q, q, lags): ∂ŷ_o(t) / ∂y_p(t - lag) at [t, o, p, lag]; zero at lag 0


def jacobians(predictor: Predictor, record: Floats) -> Jacobians:
    """Along a record (n, S) that starts at rest. Missing outputs take their predictions."""
    q, lags = len(predictor.posteriors), predictor.simulator.memory + 1
    if (each := q * record.shape[1] * lags) * len(record) > MOST_DERIVATIVES:
        raise ValueError(
            f"the Jacobians of {len(record):,} samples would not fit in memory: "
            f"pass at most {MOST_DERIVATIVES // each:,} samples at a time"
        )
    history = predictor.at_rest(record, predictor.memory)
    gaps = np.isnan(record).any()
    filled = without_gaps(predictor, history, record) if gaps else np.vstack([history, record])
    both = derivatives(predictor, filled, len(history))
    return Jacobians(both[:, :, q:], both[:, :, :q])


def without_gaps(predictor: Predictor, history: Floats, record: Floats) -> Floats:
    """History and record joined, with missing outputs predicted and missing inputs held."""
    predicted, filled = predictor.run(history, record)
    check_bounded(predicted, 0)
    return filled


def derivatives(predictor: Predictor, filled: Floats, first: int) -> Floats:
    """(n - first, q, S, lags) along filled[first:], for a record (n, S) without gaps."""
    signals, lags = filled.shape[1], predictor.simulator.memory + 1
    out = np.empty((len(filled) - first, len(predictor.posteriors), signals, lags))
    for start in range(0, len(out), _PIECE):
        piece = filled[: first + start + _PIECE]
        for o, posterior in enumerate(predictor.posteriors):
            slopes = posterior.mean.jacobian(piece, first + start, signals, lags)
            out[start : start + _PIECE, o] = slopes
    low, high = np.transpose([posterior.mean.limits for posterior in predictor.posteriors])
    if np.isfinite([low, high]).any():
        predicted = predictor.simulator.run(filled, first)
        out[(predicted <= low) | (predicted >= high)] = 0.0  # a saturated output does not move
    return out

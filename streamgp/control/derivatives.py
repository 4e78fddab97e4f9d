"""Derivatives of the one-step prediction with respect to past inputs and outputs."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.interface import Model, check_bounded, without_gaps

MOST_DERIVATIVES = 500_000_000


class Jacobians(NamedTuple):
    """In the user's units. Lags run from 0 to the model's longest."""

    u: Floats  # (n, q, m, lags): ∂ŷ_o(t) / ∂u_i(t - lag) at [t, o, i, lag]
    y: Floats  # (n, q, q, lags): ∂ŷ_o(t) / ∂y_p(t - lag) at [t, o, p, lag]; zero at lag 0


def jacobians(model: Model, record: Floats) -> Jacobians:
    """Along a record (n, S) that starts at rest. Missing outputs take their predictions."""
    q, lags = len(model.outputs), model.jacobian_lags
    if (each := q * record.shape[1] * lags) * len(record) > MOST_DERIVATIVES:
        raise ValueError(
            f"the Jacobians of {len(record):,} samples would not fit in memory: "
            f"pass at most {MOST_DERIVATIVES // each:,} samples at a time"
        )
    state = model.start(record)
    if np.isnan(record).any():
        means = model.ahead(state, record, 1)
        check_bounded(means)
        record = without_gaps(record, means, model.resting(record))
    both = model.jacobians(state, record)
    return Jacobians(both[:, :, q:], both[:, :, :q])

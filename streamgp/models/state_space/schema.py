"""A state-space model's arrays in a model file, and the checks that compiled code needs."""

from typing import Any

import numpy as np

from streamgp.fields import Fields
from streamgp.models.state_space.kalman import SETTLING, hidden_size
from streamgp.models.state_space.model import FilterState, StateSpace
from streamgp.models.state_space.network import Network
from streamgp.models.state_space.start import Start
from streamgp.options import LONGEST_LAG

_LARGEST_ORDER = 256
_HUGE, _TINY = 1e100, 1e-100


def write_model(model: StateSpace) -> dict[str, Any]:
    plain = "output", "integrating", "scaling", "taps", "slopes", "disturbance", "limits", "spread"
    arrays = model.network._asdict() | {"start": model.opening._asdict()}
    return {name: getattr(model, name) for name in plain} | arrays


def read_model(fields: Fields, outputs: int, signals: int) -> StateSpace:
    def floats(owner: Fields, key: str, *shape: Any, low: float = -_HUGE) -> Any:
        return owner.floats(key, shape, low, _HUGE)

    scaling = fields.floats("scaling", (2, range(outputs + 1, signals + 1)))
    fields.check((scaling[1] >= 1e-300).all(), "scaling", "have positive gains")
    highest = scaling.shape[1] - 1, 2 * LONGEST_LAG
    taps = fields.integers("taps", (range(1, signals), 2), (outputs, 0), highest)
    weights = floats(fields, "weights", range(2, _LARGEST_ORDER + 2), None)
    n, width = len(weights) - 1, weights.shape[1]
    size = n + len(taps) + 1
    fields.check(size <= width <= 4 * _LARGEST_ORDER, "weights", "have a column for each feature")
    disturbance = floats(fields, "disturbance", 3, low=0)
    fields.check(disturbance[0] <= 1, "disturbance", "have a pole of at most 1")
    fields.check(disturbance[2] >= _TINY, "disturbance", "have some noise")
    limits, start = fields.floats("limits", (2,), -np.inf, np.inf), fields.child("start")
    fields.check(limits[0] < limits[1], "limits", "rise")
    covariance = floats(start, "covariance", n + 1, n + 1)
    start.check(covariance.diagonal().min() >= 0, "covariance", "have no negative variance")
    return StateSpace(
        output=fields.integer("output", 0, outputs - 1),
        scaling=scaling,
        taps=taps,
        network=Network(weights, floats(fields, "units", width - size, size)),
        slopes=fields.floats("slopes", (width - size,), 0, 1),
        disturbance=disturbance,
        opening=Start(
            floats(start, "regression", n, len(taps) + 1),
            covariance,
            floats(start, "newton", n, n),
            floats(start, "variances", 2, low=_TINY),
        ),
        limits=limits,
        spread=floats(fields, "spread", width, width),
        integrating=fields.flag("integrating"),
    )


def read_state(fields: Fields, model: StateSpace) -> FilterState:
    hidden = fields.floats("hidden", (hidden_size(model.network.order),))
    fields.check(hidden[-1] in range(SETTLING + 2), "hidden", "end with a record's age")
    return FilterState(hidden, fields.floats("past", (model.longest_lag + 1, len(model.taps))))

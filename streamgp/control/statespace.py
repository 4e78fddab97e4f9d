"""The model linearised at an operating point, as a state-space system."""

from typing import Any

import numpy as np

from streamgp.control.operating import is_whole, operating_point
from streamgp.models.interface import Model
from streamgp.signals.columns import Columns


def state_space(model: Model, columns: Columns, u: Any, y: Any, sample_time: float | None) -> Any:
    """A discrete `scipy.signal.StateSpace` on deviations from the operating point, which it keeps.

    A model with no input gets one for each output: a disturbance added to its prediction.
    """
    from scipy.signal import StateSpace  # slow to import

    point = operating_point(model, columns, u, y)
    a, b, c, d, e = model.linearise(point, not is_whole(columns, u, y))
    if not columns.inputs:
        b, d = e, np.eye(len(c))
    system = StateSpace(a, b, c, d, dt=sample_time or 1.0)
    system.operating_point = point
    return system

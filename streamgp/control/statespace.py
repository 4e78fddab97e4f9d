"""The model linearised at an operating point, as a state-space system."""

from typing import Any

import numpy as np

from streamgp.compiled import single_threaded_blas
from streamgp.control.linear import System
from streamgp.control.operating import is_whole, operating_point
from streamgp.control.reduction import reduced
from streamgp.models.interface import Model
from streamgp.signals.checks import check_count
from streamgp.signals.columns import Columns

_MOST_STATES = 100_000


def state_space(
    model: Model,
    columns: Columns,
    u: Any,
    y: Any,
    sample_time: float | None,
    order: int | str | None = None,
) -> Any:
    """A discrete `scipy.signal.StateSpace` on deviations from the operating point, which it keeps.

    A model with no input gets one for each output: a disturbance added to its prediction.
    """
    from scipy.signal import StateSpace  # slow to import

    if isinstance(order, str) and order != "auto":
        raise ValueError(f"order must be 'auto' or a number of states, not {order!r}")
    if not isinstance(order, str | None):
        check_count(order, "order", 1, _MOST_STATES)
    point = operating_point(model, columns, u, y)
    a, b, c, d, e = model.linearise(point, not is_whole(columns, u, y))
    if not columns.inputs:
        b, d = e, np.eye(len(c))
    matrices = System(a, b, c, d)
    if order is not None:
        outputs, inputs = np.split(model.scales(len(columns.names))[1], [len(c)])
        inputs = inputs if columns.inputs else outputs
        with single_threaded_blas():
            most = None if order == "auto" else int(order)
            matrices = reduced(matrices.scaled(1 / outputs, inputs), most).scaled(
                outputs, 1 / inputs
            )
        if not len(matrices.A):  # SciPy needs a state
            matrices = System(np.zeros((1, 1)), 0 * d[:1], 0 * d[:, :1], matrices.D)
    system = StateSpace(*matrices, dt=sample_time or 1.0)
    system.operating_point = point
    return system

"""The model linearised at an operating point, as a state-space system."""

from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.control.derivatives import derivatives
from streamgp.control.operating import OperatingPoint
from streamgp.models.lag_gp.prediction import Predictor


def state_space(predictor: Predictor, point: OperatingPoint, sample_time: float | None) -> Any:
    """A discrete `scipy.signal.StateSpace` on deviations from the point, which it keeps.

    A model with no input gets one for each output: a disturbance added to its prediction.
    """
    from scipy.signal import StateSpace  # slow to import

    q, memory = len(point.y), predictor.memory
    gains = derivatives(predictor, point.record(memory + 1), memory)[0]
    by_output, by_input = gains[:, :q], gains[:, q:]
    if not len(point.u):
        by_input = np.zeros_like(by_output)
        by_input[:, :, 0] = np.eye(q)
    system = StateSpace(*_observer_form(by_output, by_input), dt=sample_time or 1.0)
    system.operating_point = point
    return system


def _observer_form(a: Floats, b: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """A, B, C, D of y(t) = Σ_k a[:, :, k] y(t - k) + b[:, :, k] u(t - k), where a[:, :, 0] = 0.

    Each output has a chain of states as long as its longest lag:

        y_o(t) = x_o1(t) + b_o0 u(t),    x_ok(t + 1) = x_o,k+1(t) + a_ok y(t) + b_ok u(t)
    """
    used = np.count_nonzero(np.hstack([a, b]), axis=1)
    orders = np.array([np.flatnonzero(lags).max(initial=1) for lags in used])
    heads, size = np.cumsum(orders) - orders, orders.sum()
    output = np.repeat(np.arange(len(orders)), orders)
    lag = np.arange(size) - heads[output] + 1
    # A static model has no lag 1 to index, but SciPy and python-control need a state.
    from_y, from_u = (np.dstack([part, 0 * part[:, :, 0]])[output, :, lag] for part in (a, b))
    shift = np.diag((lag[1:] > 1).astype(float), 1)
    c, d = np.eye(size)[heads], b[:, :, 0].copy()
    return shift + from_y @ c, from_u + from_y @ d, c, d

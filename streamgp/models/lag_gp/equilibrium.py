"""The lag GP at an operating point: steady states by Newton's method, and the linear system."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models import steady
from streamgp.models.interface import LinearSystem, Model, OperatingPoint
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.state import LagState

_NEARLY_STILL = 0.01  # Newton's method does the rest


def integrating(means: Sequence[MeanFunction]) -> Flags:
    """The outputs whose level matters to nothing: shifting its past only shifts its prediction."""
    flags = np.ones(len(means), bool)
    for mean in means:
        parts = mean.summands
        for k, p in enumerate(each.output for each in means):
            # The predictions' weights on y_p sum to 1 for y_p itself, and all else sums to 0.
            linear = [part.linear[part.reads[:, 0] == p] for part in parts]
            rows = [row[part.reads[:, 0] == p] for part in parts for row in part.projection]
            for weights in (np.concatenate([*linear, [-float(mean.output == p)]]), *rows):
                flags[k] &= abs(weights.sum()) <= 1e-13 * np.abs(weights).sum()
    return flags


def steady_state(model: Model, point: OperatingPoint) -> OperatingPoint | None:
    """Searched from where a free run ends up, and failing that from around the point."""
    settled = steady.settle(model, point, _NEARLY_STILL)
    first = [steady.packed(model, settled[0])[0]] if settled else []
    return _solve(model, point, steady.free_outputs(model, point), first)


def steady_input(model: Model, point: OperatingPoint) -> OperatingPoint | None:
    return _solve(model, point, steady.free_inputs(point), [])


def gains_at(model: Model, point: OperatingPoint) -> Floats:
    """(k, S, lags): the Jacobians with all the past at the point."""
    return model.jacobians(*_at(model, point))[0]


def observer_form(a: Floats, b: Floats) -> LinearSystem:
    """Of y(t) = Σ_k a[:, :, k] y(t - k) + b[:, :, k] u(t - k), where a[:, :, 0] = 0.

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
    return LinearSystem(shift + from_y @ c, from_u + from_y @ d, c, d, from_y)


def _at(model: Model, point: OperatingPoint) -> tuple[LagState, Floats]:
    record = point.record(model.memory + 1)
    return LagState.exactly(record[:-1]), record[-1:]


def _solve(
    model: Model, point: OperatingPoint, free: Flags, first: Iterable[Floats]
) -> OperatingPoint | None:
    """Solve prediction = y for the free values."""
    q, own = len(point.y), list(model.outputs)
    given, units = steady.packed(model, point)

    def misfit(values: Floats) -> Floats:
        predicted = model.ahead(*_at(model, steady.unpacked(values, q)), 1)[0]
        return (predicted - values[own]) / units[own]

    def slopes(values: Floats) -> Floats:
        gains = gains_at(model, steady.unpacked(values, q))
        by_level = gains.sum(axis=2) - np.eye(q, gains.shape[1])[own]
        by_rate = -gains[:, :q] @ np.arange(gains.shape[2])
        return (np.hstack([by_level, by_rate]) * units / units[own, None])[:, free]

    for start in chain(first, steady.starts(given, free, units)):
        if (found := steady.newton(misfit, slopes, start, free, units)) is not None:
            return steady.unpacked(found, q)
    return None

"""Searches for steady states, which the families share.

They work on values = [y, u, rate], of which some are `free`, measured in `units`.
"""

from collections.abc import Callable, Iterator

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.interface import Model, OperatingPoint

# Both in standard deviations of the outputs. Rounding may keep the first out of reach.
EXACT, ACCEPTED = 1e-13, 1e-8
_SETTLING = (128, 512, 2048, 8192)  # free runs that find the steady state which the model goes to
_NEWTON_STEPS, _HALVINGS = 30, 10
_FARTHEST = 1e6
_NUDGE = 1e-5  # for differences, in standard deviations of the inputs


def packed(model: Model, point: OperatingPoint) -> tuple[Floats, Floats]:
    """The point's values, and their units."""
    spread = model.scales(len(point.y) + len(point.u))[1]
    return np.concatenate([point.y, point.u, point.rate]), np.append(spread, spread[: len(point.y)])


def unpacked(values: Floats, q: int) -> OperatingPoint:
    return OperatingPoint(values[q:-q], values[:q], values[-q:])


def free_outputs(model: Model, point: OperatingPoint) -> Flags:
    """Each of the model's outputs is free in its level or, if it integrates, in its rate."""
    first_rate = len(point.y) + len(point.u)
    free = np.zeros(first_rate + len(point.y), bool)
    free[model.outputs + first_rate * model.integrates] = True
    return free


def free_inputs(point: OperatingPoint) -> Flags:
    return np.repeat([False, True, False], [len(point.y), len(point.u), len(point.y)])


def starts(values: Floats, free: Flags, units: Floats) -> Iterator[Floats]:
    """The values, then points around them."""
    return (values + distance * units * free for distance in (0.0, 1.0, -1.0, 2.0, -2.0))


def settle(
    model: Model, point: OperatingPoint, tolerance: float
) -> tuple[OperatingPoint, bool] | None:
    """Run free from the point until what is free varies by less than `tolerance` of its change.

    Returns the averages late in the run and whether it came to be that still; None if it ran away.
    """
    q, own, ramps = len(point.y), list(model.outputs), model.integrates
    level, units = point.y[own], model.scales(q + len(point.u))[1][own]
    state, sample = model.start(point.record(1)), np.append(np.full(q, np.nan), point.u)
    for length in _SETTLING:
        means, state = model.run(state, np.tile(sample, (length, 1)))
        late = means[length // 2 :]
        if not (np.abs(late - level) < _FARTHEST * units).all():
            return None
        moving = np.where(ramps, np.diff(late, axis=0), late[1:] - level)
        mean = moving.mean(axis=0)
        if still := (np.ptp(moving, axis=0) <= tolerance * np.abs(mean) + EXACT * units).all():
            break
    y, rate = point.y.copy(), point.rate.copy()
    y[own] += mean * ~ramps
    rate[own] = mean * ramps
    return OperatingPoint(point.u, y, rate), bool(still)


def newton(
    misfit: Callable[[Floats], Floats],
    slopes: Callable[[Floats], Floats],
    values: Floats,
    free: Flags,
    units: Floats,
) -> Floats | None:
    """Solve misfit(values) = 0 by damped Newton steps, each the shortest that does it.

    `slopes` gives the misfit's derivatives by the free values, in their units.
    """
    error = misfit(values)
    for _ in range(_NEWTON_STEPS):
        size = np.linalg.norm(error)
        if not size >= EXACT or not np.isfinite(gains := slopes(values)).all():
            break
        step = np.zeros(len(values))
        step[free] = np.clip(np.linalg.lstsq(gains, -error)[0], -_FARTHEST, _FARTHEST)
        for halving in range(_HALVINGS if size > ACCEPTED else 1):
            tried = values + step * units / 2**halving
            if np.linalg.norm(result := misfit(tried)) < size:
                values, error = tried, result
                break
        else:
            break
    return values if np.linalg.norm(error) < ACCEPTED else None


def input_by_steady_states(model: Model, point: OperatingPoint) -> OperatingPoint | None:
    """`Model.steady_input` for any model: search the inputs for the right steady state."""
    q, own, free = len(point.y), list(model.outputs), free_inputs(point)
    given, units = packed(model, point)

    def misfit(values: Floats) -> Floats:
        if (found := model.steady_state(unpacked(values, q))) is None:
            return np.full(len(own), np.nan)
        return np.where(model.integrates, found.rate[own], (found.y - point.y)[own]) / units[own]

    def slopes(values: Floats) -> Floats:
        nudges = _NUDGE * np.diag(units)[free]
        changes = [misfit(values + nudge) - misfit(values - nudge) for nudge in nudges]
        return np.column_stack(changes) / (2 * _NUDGE)

    for start in starts(given, free, units):
        if (found := newton(misfit, slopes, start, free, units)) is not None:
            return unpacked(found, q)
    return None

"""One path's gain, time constant and dead time, and whether the data determine them."""

from typing import NamedTuple

import numpy as np

from streamgp.control.first_order import FirstOrder
from streamgp.control.paths import Doubt

BAND = 1.96  # standard deviations that hold 95%
_VAGUE = 0.5  # a 95% interval that reaches further than this share of a value leaves it unknown
_SLIGHT = 0.1  # an effect, in standard deviations of the output for one of the input
_MISFIT = 0.15  # of the gain
_POINTS = 300  # of a step response, to fit to


class Answer(NamedTuple):
    """In samples and standardised signals."""

    level: tuple[float, float]  # the gain, or the rate if it ramps; and its std
    times: tuple[float, ...]  # the time constant and the dead time, and then their stds
    ramps: bool
    horizon: int
    unknown: tuple[str, ...]  # of "gain", "time constant" and "dead time"
    remarks: tuple[str, ...]
    absent: bool = False  # whether the data show that the input has next to no effect


def answer(doubt: Doubt, longest_record: int) -> Answer:
    path, of_level, n = doubt.path, doubt.level(), doubt.path.horizon
    level, std = path.level, float(doubt.std(of_level))
    found = Answer((level, std), (np.nan,) * 4, path.ramps, n, ("time constant", "dead time"), ())
    if path.unstable:
        text = "unstable, so it has no time constant, and a free run gives it no interval"
        return found._replace(remarks=(text,))
    step, of_step = path.step(n), doubt.step(n)
    if path.ramps:
        step, of_step = (np.diff(each, axis=0, prepend=0.0) for each in (step, of_step))
    reach = BAND * doubt.std(of_step)
    if not BAND * std < _VAGUE * abs(level):
        if not path.ramps and (np.abs(step) + reach).max() < _SLIGHT:
            return found._replace(unknown=(), absent=True)
        text = "the data do not determine the gain"
        if not path.ramps and abs(level) + BAND * std < _SLIGHT * (np.abs(step) - reach).max():
            found = found._replace(remarks=("the output returns to where it was after a step",))
        else:
            found = found._replace(unknown=("gain", *found.unknown), remarks=(text,))
        if not level:
            return found

    at = np.unique(np.linspace(0, n - 1, _POINTS).astype(int))
    times, shape = at.astype(float), step[at] / level
    lag = FirstOrder.nearest(times, shape)
    of_shape = (of_step[at] - np.outer(shape, of_level)) / level
    stds = doubt.std(lag.changes(times, of_shape))
    found = found._replace(times=(*lag, *stds.tolist()))
    if found.remarks:
        return found
    # A dead time matters beside the lag, and neither matters below a sample.
    vague = BAND * stds > np.maximum(_VAGUE * np.array([lag.time_constant, sum(lag)]), 1.0)
    unknown = tuple(name for name, flag in zip(found.unknown, vague, strict=True) if flag)
    remarks = [f"the data do not determine the {' or the '.join(unknown)}"] * bool(unknown)
    if lag.dead_time + 2 * lag.time_constant > longest_record:
        remarks.append("no record is long enough for it to settle, so the gain is extrapolated")
    if (misfit := np.abs(lag.shape(times) - shape).max()) > _MISFIT:
        remarks.append(
            f"a first-order lag with dead time misses the step response by up to {misfit:.0%} of "
            "the gain, so design on the response itself"
        )
    return found._replace(unknown=unknown, remarks=tuple(remarks))

"""Bring signals with uneven stamps, or at different rates, to one even grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamgp.signals.arrays import as_signals, check_lengths
from streamgp.signals.checks import checked_number
from streamgp.signals.frames import stamps_of, take_apart
from streamgp.signals.grid import Block, Slots, direction, most_samples

Readings = tuple[Block, Block]  # one signal's times and values
_NEARLY_TWO = 1.95  # steps: readings this far apart have lost one between them
_SLOW = 1.5  # sample times between the readings of an input that is always held


def resample(u: Any, y: Any, seconds: float, *, time: Any = None) -> tuple[Any, Any]:
    """u and y as pandas frames or series that share an index of times, `seconds` apart.

    Each is a frame or series with times of its own, or an array whose rows are at `time`, in
    seconds or as dates. u may be None. Faster signals are averaged over time and slower inputs
    held. Where an output has no reading nearby, it has a gap.
    """
    import pandas as pd

    sides = {"y": as_signals(y, "y")} | ({} if u is None else {"u": as_signals(u, "u")})
    default = next((side.stamps for side in sides.values() if side.stamps), None)
    if time is not None:
        if (given := np.asarray(take_apart(time, "time").values)).ndim != 1:
            raise ValueError("time must be one column of seconds or of dates")
        default = stamps_of(given)
    if default is None:
        raise ValueError("neither u nor y has an index or column of times; give them as time=")
    readings: list[Readings] = []
    for role, side in sides.items():
        stamps = (time is None and side.stamps) or default
        if stamps.dated != default.dated:
            raise ValueError("one of u and y has dates and the other has durations")
        check_lengths(stamps.seconds, side.values, f"the time of {role}")
        readings += [(stamps.since(default.origin), column) for column in side.values.T]
    outputs, results = sides["y"].values.shape[1], {}
    times, values = on_even_grid(readings, [n >= outputs for n in range(len(readings))], seconds)
    elapsed = pd.to_timedelta(times, "s") + pd.Timedelta(seconds=default.origin)
    index = pd.Timestamp(0, tz="UTC") + elapsed if default.dated else elapsed
    for (role, side), part in zip(sides.items(), np.hsplit(values, [outputs]), strict=False):
        if side.flat:
            results[role] = pd.Series(part[:, 0], index, name=side.names and side.names[0])
        else:
            results[role] = pd.DataFrame(part, index, side.names)
    return results.get("u"), results["y"]


def on_even_grid(
    signals: Sequence[Readings], are_inputs: Sequence[bool], seconds: float
) -> tuple[Block, Block]:
    """The grid's times (n,) and the signals' values (n, S), from readings in any order."""
    seconds = checked_number(seconds, "the time between samples", 1e-100, 1e100)
    signals = [_in_order(*signal) for signal in signals]
    if not (ends := [times[k] for times, _ in signals if len(times) for k in (0, -1)]):
        raise ValueError("there is no value with a time to resample")
    # In sample times, and rounded so that the rows which simulators add at an event share a time.
    signals = [(np.round((times - min(ends)) / seconds, 6), values) for times, values in signals]
    steps = [np.diff(np.unique(times)) for times, _ in signals]
    usual = [float(np.median(each)) if len(each) else 1.0 for each in steps]
    start = max(1 - max(usual), 0.0) / 2  # in the middle of the readings that it averages
    length, limit = np.ptp(ends) / seconds - start + 1.5, most_samples(max(map(len, steps)))
    if length > limit:
        raise ValueError(
            f"resampling to {seconds:g} s gives {length:.3g} samples, and the limit for these "
            f"rows is {limit:,}; choose a longer time, or look for a wrong stamp"
        )
    result = np.full((int(length), len(signals)), np.nan)
    for n, ((times, values), step) in enumerate(zip(signals, usual, strict=True)):
        if len(times) and are_inputs[n] and (step > _SLOW or not _is_smooth(times, values)):
            result[:, n] = _held(times, values, len(result), step)
        elif len(times):
            result[:, n] = _joined(times - start, values, len(result), min(step, 1.0))
    return min(ends) + seconds * (start + np.arange(len(result))), result


def _in_order(times: Block, values: Block) -> Readings:
    known = np.flatnonzero(~np.isnan(times + values))[:: direction(times)]
    order = known[np.argsort(times[known], kind="stable")]
    return times[order], values[order]


def _is_smooth(times: Block, values: Block) -> bool:
    """Whether a line between its neighbours is twice as near to a reading as the one before is."""
    waits, changes = np.diff(times), np.diff(values)
    share = waits[:-1] / np.maximum(waits[:-1] + waits[1:], 1e-6)
    misses = changes[:-1] - share * (changes[:-1] + changes[1:])
    return len(misses) > 1 and bool(2 * np.abs(misses).mean() < np.abs(changes).mean())


def _held(times: Block, values: Block, length: int, step: float) -> Block:
    """The mean from each k to k + 1 of a signal that keeps each value until the next."""
    waits, steps = np.diff(times, append=np.inf), np.diff(np.unique(times))
    is_regular = len(steps) > 3 and np.quantile(steps, 0.75) < _SLOW * np.quantile(steps, 0.25)
    # One that is logged when it changes spends most of its time in long steps. Others can drop out.
    if is_regular or steps[steps > _SLOW].sum() < steps.sum() / 2:
        waits[waits > _NEARLY_TWO * max(step, 1.0)] = _SLOW * step + 0.5 if step > _SLOW else step
    ends = times + waits
    cuts = np.unique(np.concatenate([times, ends, np.arange(length)]).clip(times[0], length))
    latest = np.searchsorted(times, cuts[:-1], "right") - 1
    spans = np.diff(cuts) * (cuts[:-1] < ends[latest])
    means, covered = _means(cuts[:-1].astype(int), values[latest], spans, length)
    return np.where(covered > 0.499 * min(step, 1.0), means, np.nan)


def _joined(times: Block, values: Block, length: int, step: float) -> Block:
    """The mean around each k of a signal whose readings last halfway to their neighbours."""
    waits = np.diff(times, prepend=times[0] - step, append=times[-1] + step).clip(1e-6, 1.0)
    bins, grid = np.floor(times + 0.5).clip(0, length - 1).astype(int), np.arange(length)
    means, centres = (_means(bins, x, waits[:-1] + waits[1:], length)[0] for x in (values, times))
    # A mean belongs to the mean time of its readings, which is not quite the grid's.
    filled = ~np.isnan(means)
    after = np.searchsorted(bins, grid + (centres < grid))
    span = np.diff(times, prepend=-np.inf, append=np.inf)[after]  # without a reading
    near = span < _NEARLY_TWO * np.where(filled, 1.0, step)
    return np.where(near, np.interp(grid, centres[filled], means[filled]), means)


def _means(bins: Slots, values: Block, weights: Block, length: int) -> tuple[Block, Block]:
    """Of each of the rising bins, and its weight. A constant stays exactly that."""
    base = values[np.searchsorted(bins, np.arange(length)).clip(max=len(values) - 1)]
    totals = np.bincount(bins, weights, length).astype(float)
    sums = np.bincount(bins, weights * (values - base[bins]), length)
    return base + sums / np.where(totals > 0, totals, np.nan), totals

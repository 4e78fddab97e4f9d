"""Bring signals with uneven stamps, or at different rates, to one even grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamgp.signals.checks import checked_number
from streamgp.signals.frames import Stamps, as_array, stamps_of
from streamgp.signals.grid import Block, most_samples

Readings = tuple[Block, Block]  # one signal's times and values
_NEARLY_TWO = 1.95  # steps: readings this far apart have lost one between them
_SLOW = 1.5  # sample times between the readings of an input that is held


def resample(u: Any, y: Any, seconds: float, *, time: Any = None) -> tuple[Any, Any]:
    """u and y as pandas frames or series that share an index of times, `seconds` apart.

    Each is a frame or series with times of its own, or an array whose rows are at `time`, in
    seconds or as dates. u may be None. Faster signals are averaged and slower inputs held. Where
    an output has no reading nearby, it has a gap.
    """
    import pandas as pd

    from streamgp.signals.arrays import as_signals, check_lengths

    given = None if time is None else as_array(time)
    if given is not None and (given.ndim != 1 or given.dtype.kind not in "iufMm"):
        raise ValueError("time must be one column of seconds or of dates")
    sides = {"y": as_signals(y, "y")} | ({} if u is None else {"u": as_signals(u, "u")})
    own = [side.stamps for side in sides.values() if side.stamps is not None]
    default = stamps_of(given) if given is not None else own[0] if own else None
    if default is None:
        raise ValueError("neither u nor y has an index or column of times; give them as time=")
    readings: list[Readings] = []
    for role, side in sides.items():
        stamps = side.stamps if given is None and side.stamps is not None else default
        if stamps.dated != default.dated:
            raise ValueError("one of u and y has dates and the other has durations")
        check_lengths(stamps.seconds, side.values, f"the time of {role}")
        readings += [(stamps.since(default.origin), column) for column in side.values.T]
    outputs = sides["y"].values.shape[1]
    times, values = on_even_grid(readings, [n >= outputs for n in range(len(readings))], seconds)
    index, results = _index(default._replace(seconds=times)), {}
    for (role, side), part in zip(sides.items(), np.hsplit(values, [outputs]), strict=False):
        if side.flat:
            results[role] = pd.Series(part[:, 0], index, name=side.names and side.names[0])
        else:
            results[role] = pd.DataFrame(part, index, side.names)
    return results.get("u"), results["y"]


def _index(stamps: Stamps) -> Any:
    import pandas as pd

    elapsed = pd.to_timedelta(stamps.seconds, "s") + pd.Timedelta(seconds=stamps.origin)
    return pd.Timestamp(0, tz="UTC") + elapsed if stamps.dated else elapsed


def on_even_grid(
    signals: Sequence[Readings], are_inputs: Sequence[bool], seconds: float
) -> tuple[Block, Block]:
    """The grid's times (n,) and the signals' values (n, S), from readings in any order."""
    seconds = checked_number(seconds, "the time between samples", 1e-100, 1e100)
    signals = [(t[known], v[known]) for t, v in signals for known in [~np.isnan(t + v)]]
    if not any(len(times) for times, _ in signals):
        raise ValueError("there is no value with a time to resample")
    steps = [np.diff(np.unique(times)) for times, _ in signals]
    usual = [float(np.median(each)) if len(each) else seconds for each in steps]
    ends = [end(times) for times, _ in signals if len(times) for end in (np.min, np.max)]
    # The first sample lies in the middle of the readings that it averages.
    start = min(ends) + max(seconds - max(usual), 0.0) / 2
    length, limit = (max(ends) - start) / seconds + 1.5, most_samples(max(map(len, steps)))
    if length > limit:
        raise ValueError(
            f"resampling to {seconds:g} s gives {length:.3g} samples, and the limit for these "
            f"rows is {limit:,}; choose a longer time, or look for a wrong stamp"
        )
    columns = [
        _resampled((times - start) / seconds, values, int(length), step / seconds, is_input)
        for (times, values), step, is_input in zip(signals, usual, are_inputs, strict=True)
    ]
    return start + seconds * np.arange(int(length)), np.column_stack(columns)


def _resampled(times: Block, values: Block, length: int, step: float, is_input: bool) -> Block:
    """One signal at 0, 1, ..., length - 1. Its usual `step` is in those units too."""
    import pandas as pd

    if not len(times):
        return np.full(length, np.nan)
    readings = pd.DataFrame({"time": times, "value": values}).sort_values("time", kind="stable")
    bins = readings.groupby(np.floor(readings["time"] + 0.5).clip(0, length - 1).astype(int))
    means, grid = bins.mean(), np.arange(length)
    result = means["value"].reindex(grid)
    # A mean belongs to the mean time of its readings, which is not quite the grid's.
    centres = means["time"].to_numpy()
    after = np.searchsorted(centres, grid)
    firsts, lasts = bins["time"].first(), bins["time"].last()
    span = (np.append(firsts, np.inf) - np.append(-np.inf, lasts))[after]  # without a reading
    near = span < _NEARLY_TWO * np.where(result.isna(), min(step, 1.0), 1.0)
    result = result.mask(near, np.interp(grid, centres, means["value"]))
    steps = np.diff(np.unique(times))
    if is_input and (step > _SLOW or not len(steps)):
        # One that is logged when it changes holds until the next; a regular one can drop out.
        is_regular = len(steps) > 3 and np.quantile(steps, 0.75) < _SLOW * np.quantile(steps, 0.25)
        latest = bins.last()["value"].reindex(grid)
        result = result.fillna(latest.ffill(limit=int(_SLOW * step) if is_regular else None))
    return result.to_numpy()

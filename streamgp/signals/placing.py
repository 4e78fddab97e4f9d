"""Put rows that are held in memory, with their times, on the grid."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamgp.signals.frames import Stamps
from streamgp.signals.grid import (
    DRIFT_STEPS,
    FIRST_STAMPS,
    Block,
    Grid,
    Slots,
    direction,
    same_rate,
    spread,
    usual_step,
)

_ADVICE = "streamgp.resample puts signals on an even grid, and arrays are taken as evenly spaced"


class Placed(NamedTuple):
    """A record on the grid, oldest first."""

    record: Block
    rows: Slots | slice = slice(None)  # where each given row went
    sample_time: float | None = None  # as the times show it
    latest: Stamps | None = None  # the last few times, which the next chunk may follow
    follows: bool = True  # False if it starts before the earlier chunk ended


def shared_stamps(first: Stamps | None, second: Stamps | None) -> Stamps | None:
    """The times of inputs and outputs of one length, either of which may have none."""
    if first is None or second is None:
        return first or second
    times = second.since(first.origin)
    if not np.allclose(first.seconds, times, rtol=1e-12, atol=1e-10, equal_nan=True):
        raise ValueError(f"the rows of u and y have different times; {_ADVICE}")
    return first


def common_sample_time(found: Iterable[float | None]) -> float | None:
    """That of several records, whatever their order."""
    known = sorted(filter(None, found))
    if known and not same_rate(known[0], known[-1]):
        raise ValueError(
            f"the records have sample times of {known[0]:g} s and {known[-1]:g} s; {_ADVICE}"
        )
    return known[len(known) // 2] if known else None


def place(
    values: Block,
    stamps: Stamps | None,
    sample_time: float | None = None,
    *,
    is_chunk: bool = False,
    after: Stamps | None = None,
) -> Placed:
    """Rows (n, S) with gaps for those that are absent. Without stamps they stay as they are.

    sample_time: what the times have to show, if it is known.
    is_chunk, after: whether the rows are part of a stream, and the `latest` of the chunk before.
    """
    if stamps is None or np.isnan(stamps.seconds).all():
        return Placed(values)
    order = slice(None, None, direction(stamps.seconds))
    times, values = stamps.seconds[order], values[order]
    earlier = np.zeros(0) if after is None else after.since(stamps.origin)
    follows = not len(earlier) or earlier[-1] <= np.nanmin(times)
    seen = np.concatenate([earlier, times]) if follows else times
    latest = stamps._replace(seconds=seen[~np.isnan(seen)][-FIRST_STAMPS:])
    # A few rows of a stream say less about its rate than what is known already.
    is_short = is_chunk and len(seen) < (DRIFT_STEPS if sample_time else FIRST_STAMPS)
    step = sample_time if is_short else usual_step(seen) or sample_time
    if step is None and (is_chunk or len(seen) == 1):
        return Placed(values, np.arange(len(values))[order], None, latest, follows)
    if not same_rate(step, sample_time):
        raise ValueError(
            f"the rows are {step:g} s apart, but the model's sample time is {sample_time:g} s; "
            + _ADVICE
        )
    last = earlier[-1] if follows and len(earlier) else np.nan
    grid = Grid(step or 1.0, len(times), "time", _ADVICE, last)
    slots = grid.slots(times, values, np.arange(len(times))[order])
    if grid.replaced:
        text = f"{grid.replaced} rows repeat a time with other values; the last of each counts"
        warnings.warn(text, stacklevel=4)
    record = next(spread(values, slots, 0, max(grid.length, 1)), values[:0])
    return Placed(record, slots[order], step, latest, follows)


def starting_rows(placed: Placed, stamps: Stamps | None, count: int, own: Stamps | None) -> Slots:
    """Where on the grid of a run its `count` given outputs go: by their `own` times, or first."""
    rows = np.arange(len(placed.record))[placed.rows]
    if own is not None and stamps is not None and count:
        order, times = np.argsort(stamps.seconds, kind="stable"), own.since(stamps.origin)
        tolerance = 1e-3 * (placed.sample_time or 1.0)
        at = order[np.searchsorted(stamps.seconds[order], times - tolerance).clip(0, len(rows) - 1)]
        if (np.abs(stamps.seconds[at] - times) <= tolerance).all():
            return rows[at]
    return np.sort(rows)[:count][:: direction(own.seconds) if own else 1]

"""What the signals show by themselves, without a model. A record is (n, S), outputs first."""

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.dependence.tracker import LagTracker

LONG = 32  # samples: a run of equal or wild values from which on a sensor may have failed
ECHO = 250  # samples within which an output answers an input
_FEWEST_READINGS = 6
_COARSE = 2.5  # a sensor's usual step, over its resolution


def runs(flags: Flags, bridge: int = 0) -> list[tuple[int, int]]:
    """Start and stop of each run of true flags, which goes on over up to `bridge` false ones."""
    places = np.flatnonzero(flags)
    if not len(places):
        return []
    cuts = np.flatnonzero(np.diff(places) > bridge + 1)
    starts, stops = places[np.append(0, cuts + 1)], places[np.append(cuts, -1)] + 1
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


def constant_runs(values: Floats) -> list[tuple[int, int]]:
    """Start and stop of each long run of equal values."""
    return [(a, b + 1) for a, b in runs(values[1:] == values[:-1]) if b - a >= LONG]


def resolution(values: Floats) -> float:
    """The least distance between two of the values; zero if they are all equal."""
    levels = np.unique(values[~np.isnan(values)])
    return float(np.diff(levels).min()) if len(levels) > 1 else 0.0


def is_coarse(values: Floats) -> bool:
    """Whether the values move by about one level at a time, or not at all."""
    steps = np.abs(np.diff(values[~np.isnan(values)]))
    return not steps.any() or bool(np.median(steps[steps > 0]) <= _COARSE * resolution(values))


def held(record: Floats, output: int, outputs: int) -> Flags:
    """The copies in an output that is filled forward between its readings.

    Nearly every reading is repeated. A coarse sensor does that too, but moves by one level at a
    time; and so does a static plant, but as often as its input.
    """
    values = record[:, output]
    known = np.flatnonzero(~np.isnan(values))
    copies, steps = np.zeros(len(values), dtype=bool), np.diff(values[known])
    readings = known[1:][steps != 0]
    if len(readings) < _FEWEST_READINGS or np.mean(np.diff(readings) > 1) < 0.9:
        return copies
    changes = np.count_nonzero(np.abs(np.diff(record[:, outputs:], axis=0)) > 0, axis=0)
    if not is_coarse(values) and not (np.abs(changes / len(readings) - 1) < 0.25).any():
        copies[known[1:]] = steps == 0
    return copies


def depends_on_inputs(record: Floats, output: int, outputs: int, rows: slice) -> bool:
    """Whether an output, at these rows, depends in any way on any lag of any input."""
    values = np.full(rows.stop, np.nan)
    values[rows] = record[rows, output]
    first, tracker = max(rows.start - ECHO, 0), LagTracker(ECHO // 2, false_alarms=1e-3)
    tracker.update_many(record[first : rows.stop, outputs:], values[first:])
    return bool(tracker.scores().relevant[:-1].any())


def within(inputs: Floats, others: Floats) -> bool:
    """Whether nearly all of the inputs (n, m) lie in the ranges of others (k, m), or near them."""
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    outside = np.fmax(low - inputs, inputs - high) > 0.1 * (high - low)
    return bool(np.any(outside, axis=1).mean() < 0.1)

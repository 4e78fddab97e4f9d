"""What the signals show by themselves, without a model. A record is (n, S), outputs first."""

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.dependence.tracker import LagTracker
from streamgp.notices import Notice

LONG = 32  # samples: a run of equal or wild values from which on a sensor may have failed
_FEWEST_READINGS = 6
COARSE = 2.5  # a sensor's usual step, over its resolution
_GROSS, _CODE = 10.0, 100.0  # widths of the range of the other values
_ECHO = 250  # samples within which an output answers an input
_NEAR = 0.1  # standard deviations
_WELL_KNOWN = 5  # samples
_PERIODS = {"360": 360.0, "2π": 2 * np.pi}


def runs(flags: Flags, bridge: int = 0) -> list[tuple[int, int]]:
    """Start and stop of each run of true flags, which goes on over up to `bridge` false ones."""
    places = np.flatnonzero(flags)
    if not len(places):
        return []
    cuts = np.flatnonzero(np.diff(places) > bridge + 1)
    starts, stops = places[np.append(0, cuts + 1)], places[np.append(cuts, -1)] + 1
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


def resolution(values: Floats) -> float:
    """The least distance between two of the values; zero if they are all equal."""
    levels = np.unique(values[~np.isnan(values)])
    return float(np.diff(levels).min()) if len(levels) > 1 else 0.0


def constant_runs(values: Floats) -> list[tuple[int, int]]:
    """Start and stop of each long run of equal values."""
    return [(a, b + 1) for a, b in runs(values[1:] == values[:-1]) if b - a >= LONG]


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
    if not _is_coarse(values) and not (np.abs(changes / len(readings) - 1) < 0.25).any():
        copies[known[1:]] = steps == 0
    return copies


def frozen(record: Floats, output: int, outputs: int) -> Flags:
    """Long runs of one value in a fine sensor: far from all others, or amid them as inputs move.

    A saturation lies just at the end of the range, and a dead zone is visited again and again.
    """
    values, found = record[:, output], np.zeros(len(record), dtype=bool)
    stills = constant_runs(values)
    others = values.copy()
    for start, stop in stills:
        others[start:stop] = np.nan
    if not stills or np.count_nonzero(np.abs(np.diff(others)) > 0) < LONG or _is_coarse(others):
        return found
    low, high = np.nanmin(others), np.nanmax(others)
    restless = np.mean(others[1:] == others[:-1]) < 0.02 * np.mean(~np.isnan(others))
    for start, stop in stills:
        level, margin = values[start], 0.2 * (high - low)
        moves = (np.abs(np.diff(record[start:stop, outputs:], axis=0)) > 0).any(axis=1)
        alone = np.count_nonzero(values == level) == stop - start
        amid = low < level < high and alone and moves.mean() > 0.5 and restless
        found[start:stop] = amid or not low - margin <= level <= high + margin
    return found


def gross(record: Floats, outputs: int) -> Flags:
    """(n, S): a few values, or one code, far outside all the rest, with no echo in other signals.

    These would spoil any model that could judge them. An impulse and its response echo each other.
    """
    beyond, found = np.zeros(record.shape), np.zeros(record.shape, dtype=bool)
    for column, values in zip(beyond.T, record.T, strict=True):
        known = values[~np.isnan(values)]
        levels = np.unique(known)
        if len(levels) >= 16:
            low, high = levels[[2, -3]]
            column[:] = np.fmax(np.maximum(low - values, values - high), 0.0) / (high - low)
        elif len(levels) > 1:  # too few to tell a range by, but a rare one may still be an echo
            column[:] = np.abs(values - np.median(known)) > 0
            column *= column.mean() < 0.1
    for signal in np.flatnonzero(beyond.max(axis=0) > _GROSS):
        for start, stop in runs(beyond[:, signal] > 0.5):
            size = beyond[start:stop, signal].min()
            if signal < outputs:
                echo = beyond[max(start - _ECHO, 0) : stop, outputs:]
            else:
                echo = beyond[start : stop + _ECHO, :outputs]
            lone = size > (_GROSS if stop - start <= 3 else _CODE)
            found[start:stop, signal] = lone and not (echo > 0.25).any()
    return found


def is_noise(record: Floats, output: int, outputs: int, rows: Ints, own_past: bool) -> bool:
    """Whether an output, at these rows, depends on no lag of any input, nor of itself if asked."""
    values = np.full(len(record), np.nan)
    values[rows] = record[rows, output]
    tracker = LagTracker(int(np.clip(rows[0], 8, _ECHO)), false_alarms=1e-3)
    tracker.update_many(record[:, outputs:] if record.shape[1] > outputs else None, values)
    return not tracker.scores().relevant[: None if own_past else -1].any()


def familiar(inputs: Floats, earlier: Floats) -> Flags:
    """(n,): whether each of the inputs (n, m) has been, for some samples, at levels met earlier."""
    known = np.ones(len(inputs), dtype=bool)
    for new, old in zip(inputs.T, earlier.T, strict=True):
        levels = np.sort(old[~np.isnan(old)])
        if len(levels):
            near = _NEAR * levels.std() + 1e-9 * np.abs(levels).max()
            count = levels.searchsorted(new + near, "right") - levels.searchsorted(new - near)
            known &= (count >= _WELL_KNOWN) | np.isnan(new)
    return np.convolve(~known, np.ones(4))[: len(known)] == 0


def wrapping_notices(record: Floats) -> list[Notice]:
    """For each signal that jumps by a whole turn, and otherwise moves by far less."""
    notices = []
    for signal, values in enumerate(record.T):
        steps = np.abs(np.diff(values))
        for name, period in _PERIODS.items():
            jumps = np.count_nonzero(steps > 0.8 * period)
            if not jumps or np.nanmax(values) - np.nanmin(values) > 1.001 * period:
                continue
            if np.count_nonzero(steps > 0.3 * period) < 1.2 * jumps < np.count_nonzero(steps > 0):
                text = f"it jumps by {name} like an angle that wraps; unwrap it before learning"
                notices.append(Notice((signal,), text))
    return notices


def _is_coarse(values: Floats) -> bool:
    steps = np.abs(np.diff(values[~np.isnan(values)]))
    return bool(np.median(steps[steps > 0]) <= COARSE * resolution(values))

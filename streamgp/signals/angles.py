"""Outputs that wrap like angles: unwrapped for the model, and wrapped again in its results."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, islice, tee

import numpy as np

from streamgp.compiled import Floats, kernel, typed

# For each signal: a turn; where its range begins; the evidence that it wraps, which it does above
# 0; its last value and step; the number and mean size of its steps; its last and mean distance
# from its moving average; its least and greatest value.
_AT_START = np.array([math.tau, 0.0, 0.0, np.nan, 0.0, 0.0, 0.0, 0.0, 0.0, np.nan, np.nan])
_TURN, _START, _EVIDENCE, _LAST, *_, _LOW, _HIGH = range(len(_AT_START))
_OPENING = 1024  # samples
_LARGE = 0.3  # of a turn: a step that is neither smooth motion nor a wrap


class Angles:
    """Follows the first signals of a record, sample by sample, so that chunks do not matter."""

    def __init__(self, state: int | Floats, learns: bool = True) -> None:
        """From the number of signals, or a state. Unless it `learns`, it finds no new angle."""
        self.state = np.tile(_AT_START, (state, 1)) if isinstance(state, int) else state.copy()
        self._learns, self.found = learns, _any_angle(self.state)

    def foreseen(self, blocks: Iterable[Floats]) -> Iterable[Floats]:
        """The same blocks, once their opening is judged: the very first steps prove little."""
        blocks, ahead = tee(blocks)
        rows = [row[: len(self.state)] for row in islice(chain.from_iterable(ahead), _OPENING)]
        opening, trial = np.reshape(rows, (-1, len(self.state))), Angles(self.state)
        moved = (np.abs(trial.unwrapped(opening) - opening) > 0).any(axis=0)
        self.state[moved, :_LAST] = trial.state[moved, :_LAST]
        return blocks

    def unwrapped(self, record: Floats) -> Floats:
        """The next samples (n, S), each on the turn that is nearest to the one before."""
        _unwrap(self.state, record := np.array(record, order="C"), self._learns)
        self.found = _any_angle(self.state)
        return record

    def unwrapped_one(self, outputs: list[float]) -> list[float]:
        """The same for one sample. The list that is given stays as it is."""
        state, values = self.state, outputs
        for o, value in enumerate(outputs):
            moved = typed(_next, state, o, value, True)(state, o, value, self._learns)
            if self.found or abs(moved - value) > 0:
                values, self.found = [*values[:o], moved, *values[o + 1 :]], _any_angle(state)
        return values

    def restarted(self, learns: bool = False) -> "Angles":
        """For another record, which starts on the turn nearest to the middle of those so far."""
        other, middle = Angles(self.state, learns), self.state[:, [_LOW, _HIGH]].mean(axis=1)
        other.state[:, _LAST] = np.where(self.state[:, _EVIDENCE] > 0, middle, np.nan)
        return other

    def nearest(self, outputs: Floats, others: Floats) -> Floats:
        """Outputs (..., q) with each angle on the turn that is nearest to the other value."""
        turns = np.nan_to_num(np.floor((outputs - others) / self.state[:, _TURN] + 0.5))
        return outputs - turns * self.state[:, _TURN] * (self.state[:, _EVIDENCE] > 0)

    def wrapped(self, outputs: Floats) -> Floats:
        """Outputs (..., q) with each angle in the range in which it is measured."""
        middle = self.state[:, _START] + self.state[:, _TURN] / 2
        return self.nearest(outputs, middle) if self.found else outputs

    def notices(self, names: Sequence[str], remark: str) -> list[str]:
        return [
            f"{name}: it jumps by {360 if turn == 360 else '2π'} like an angle that wraps; {remark}"
            for name, (turn, _, evidence, *_) in zip(names, self.state, strict=True)
            if evidence > 0
        ]


def _any_angle(state: Floats) -> bool:
    return max(state[:, _EVIDENCE].tolist(), default=0) > 0


@kernel
def _unwrap(state: Floats, record: Floats, learns: bool) -> None:
    for t in range(len(record)):
        for o in range(len(state)):
            record[t, o] = _next(state, o, record[t, o], learns)


@kernel
def _next(state: Floats, o: int, value: float, learns: bool) -> float:
    """Smooth motion across the ends of the range is evidence. Other large steps count against."""
    turn, start, evidence, last, last_step, count, usual, offset, spread, low, high = state[o]
    if np.isnan(value) or not (learns or evidence > 0):
        return value
    if evidence <= 0 and turn != 360 and not -0.501 < value / turn < 1.001:
        turn, evidence = 360.0, 0.0  # too large for radians
    jump = 0.0 if np.isnan(last) else (value - last) / turn
    turns = np.rint(jump)
    step = turn * (jump - turns)
    surprise, is_small = min(abs(step), abs(step - last_step)), 1e-9 < abs(step) < _LARGE * turn
    if evidence <= 0 and (abs(jump) > _LARGE or not -0.501 < value / turn < 1.001):
        start = -turn / 2 if min(value, last) < -0.1 * turn else 0.0
        fits = start - 1e-3 * turn < min(value, last) and max(value, last) < start + 1.001 * turn
        is_steady = max(surprise if count > 1 else abs(step), abs(abs(step) - usual)) < 0.004 * turn
        is_usual = count >= 8 and surprise < min(3.5 * usual, 0.06 * turn)
        # Noise about a level stays within a step of its average, and lands far away if it switches.
        switches = spread < 1.1 * usual and abs(offset + step) > 3.5 * spread
        is_smooth = is_small and (is_steady or (is_usual and not switches))
        evidence += -1 if not (fits and is_smooth) else 1 if evidence < 0 else 3
    elif evidence > 0 and learns and abs(step) > 1e-9:
        is_odd = surprise > _LARGE * turn or not -1e-3 < (value - start) / turn < 1.001
        evidence = evidence - 1 if is_odd else min(evidence + 0.05, 100.0)
    if is_small and turns == 0:
        count = min(count + 1, 16.0)
        last_step, usual = step, usual + (abs(step) - usual) / count
        offset, spread = 0.8 * (offset + step), spread + (abs(offset + step) - spread) / count
    value -= turns * turn * (evidence > 0)
    low, high = np.fmin(low, value), np.fmax(high, value)
    state[o] = turn, start, evidence, value, last_step, count, usual, offset, spread, low, high
    return value

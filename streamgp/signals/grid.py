"""The even grid of time that files and frames are put on, so that absent rows become gaps."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Block = NDArray[np.float64]  # (rows, columns); NaN marks a gap
Slots = NDArray[np.int64]  # each row's sample number on the grid

CHUNK_ROWS = 65_536
FIRST_STAMPS = 5  # show the sample time of a stream that cannot be read ahead
JITTER = 0.3  # how far a step may be from a whole number of sample times
_DRIFT = 0.05  # how far the mean of DRIFT_STEPS steps may be
DRIFT_STEPS = 50
_LONG_GAP = 10  # after so many missing samples, logging may resume off the grid
_LONGEST_GAP = 10_000  # no model remembers further, so longer gaps are shortened to this
_SPARE_SAMPLES, _SAMPLES_A_ROW = 5_000_000, 10


def same_rate(first: float | None, second: float | None) -> bool:
    """Whether two sample times agree, as far as they are known."""
    return not (first and second) or math.isclose(first, second, rel_tol=_DRIFT)


def most_samples(rows: int) -> int:
    """The longest grid for so many rows: a few wild stamps must not cost hours or gigabytes."""
    return _SPARE_SAMPLES + _SAMPLES_A_ROW * rows


def direction(times: Block) -> int:
    """The step of a slice that puts them oldest first: -1 if most of them fall, and else 1."""
    return -1 if np.sign(np.diff(times[~np.isnan(times)])).sum() < 0 else 1


def usual_step(times: Block) -> float | None:
    """The sample time that rising times show, in spite of jitter and absent rows."""
    known = np.flatnonzero(~np.isnan(times))
    steps = np.diff(times[known]) / np.diff(known)
    forward = np.sort(steps[steps > 0])
    if not len(forward):
        return None
    usual = forward[(len(forward) - 1) // 2]
    # Where many rows are absent, the median step is a multiple of the true one.
    short = forward[forward < 0.6 * usual]
    if 10 * len(short) > len(forward):
        usual = np.median(short)
    single = forward[np.abs(forward / usual - 1) < 0.5]
    return float(f"{single.mean() if len(single) else usual:.6g}")


class Grid:
    """Gives each row of a record its sample number, block after block.

    Rows with one stamp are one sample, in which each signal's last value counts. Only the first
    stamp may stand for two: that is how loggers note the rest before a step at time zero.

    seen: from how many times `step` was found. Only many show a small change of rate.
    subject, advice: how a message on times that fit no grid begins and ends.
    last_time: that of the sample before the first, if there was one.
    """

    def __init__(
        self, step: float, seen: int, subject: str, advice: str, last_time: float = math.nan
    ) -> None:
        self.step, self._precise, self._last_time = step, seen > DRIFT_STEPS, last_time
        self._subject, self._advice = subject, advice
        self.length = 0  # samples so far
        self.absent = self.repeated = self.replaced = 0  # no row; merged rows; those that differed
        self._rows = 0
        self._since_last = 0  # rows placed since the one at `_last_time`
        self._errors = np.zeros(0)  # of the latest steps, in sample times

    def slots(self, times: Block, values: Block, numbers: Slots) -> Slots:
        """Place the next rows, whose `numbers` are for messages. One with no time follows on."""
        advance = np.ones(len(times), dtype=np.int64)
        known = np.flatnonzero(~np.isnan(times))
        if len(known):
            placed = np.diff(known, prepend=-1 - self._since_last)
            advance[known] += self._absent_before(times[known], placed, numbers[known])
            self._last_time, self._since_last = times[known[-1]], -1 - known[-1]
        self._since_last += len(times)
        if not advance.all():
            self._note_repeats(advance, values, numbers)
        slots = self.length - 1 + np.cumsum(advance)
        self._rows += len(times)
        self.length += int(advance.sum())
        self.absent += int(advance.sum() - np.count_nonzero(advance))
        if self.length > most_samples(self._rows):
            raise self._error(
                f"leaves {self.absent:,} samples of {self.step:g} absent between {self._rows:,} "
                f"rows, and the limit is {most_samples(self._rows):,} samples"
            )
        return slots

    def _absent_before(self, times: Block, placed: Slots, numbers: Slots) -> Slots:
        """For each time, which is `placed` rows after the last; -1 if it is the last again."""
        with np.errstate(over="ignore"):
            steps = np.clip(np.diff(times, prepend=self._last_time) / self.step, -1e300, 1e300)
        if np.isnan(self._last_time):
            steps[0] = placed[0]
        whole = np.rint(steps)
        errors = np.where(whole > _LONG_GAP, 0.0, steps - whole)
        repeats = (steps == 0) & (placed == 1)
        wrong = ((whole < placed) | (np.abs(errors) > JITTER)) & ~repeats
        if wrong.any():
            at = int(wrong.argmax())
            raise self._error(
                f"{'goes back' if steps[at] < 0 else 'is uneven'} at data row {numbers[at]}: a "
                f"step of {steps[at] * self.step:.6g} where {self.step:g} is usual"
            )
        errors = np.concatenate([self._errors, errors])
        sums = np.cumsum(errors)
        drifts = np.abs(sums[DRIFT_STEPS:] - sums[:-DRIFT_STEPS]) > _DRIFT * DRIFT_STEPS
        if drifts.any() and self._precise:
            row = numbers[int(drifts.argmax()) - len(drifts)]
            raise self._error(f"changes its rate near data row {row}")
        self._errors = errors[-DRIFT_STEPS:]
        return np.minimum(whole - placed, _LONGEST_GAP).astype(np.int64)

    def _note_repeats(self, advance: Slots, values: Block, numbers: Slots) -> None:
        """Many rows that share a stamp and differ are samples under a clock that is too coarse."""
        differs = np.append(self.length > 0, (np.abs(np.diff(values, axis=0)) > 0).any(axis=1))
        if advance[0] and not self.length and differs[1]:
            advance[1] = max(advance[1], 1)
        replacing = np.flatnonzero((advance == 0) & differs)
        self.repeated += int((advance == 0).sum())
        self.replaced += len(replacing)
        if len(replacing) and self.replaced > 1 + (self._rows + len(advance)) // 20:
            raise self._error(
                f"stands still at data row {numbers[replacing[0]]}, and {self.replaced:,} rows "
                "share a stamp with other values"
            )

    def _error(self, text: str) -> ValueError:
        return ValueError(f"{self._subject} {text}; {self._advice}")


def spread(values: Block, slots: Slots, start: int, size: int = CHUNK_ROWS) -> Iterator[Block]:
    """Yield the samples from number `start` on, `size` at a time, with NaN where no row falls."""
    end = slots.item(-1) + 1
    if slots.item(0) == start == end - len(slots) and (end == start + 1 or np.diff(slots).all()):
        yield values
        return
    for first in range(start, end, size):
        block = np.full((min(size, end - first), values.shape[1]), np.nan)
        inside = slice(*np.searchsorted(slots, [first, first + size]))
        for column, given in zip(block.T, values[inside].T, strict=True):
            known = ~np.isnan(given)
            column[slots[inside][known] - first] = given[known]  # of repeats, the last stays
        yield block

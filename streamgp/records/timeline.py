"""Put rows on an even grid of time, so that missing rows become gaps."""

import re
from collections.abc import Iterator

import numpy as np

from streamgp.records.tables import CHUNK_ROWS, Block

JITTER = 0.3  # how far a step may be from a whole number of sample times
DRIFT = 0.05  # how far the mean of DRIFT_STEPS steps may be
DRIFT_STEPS = 50
LONG_GAP = 10  # after so many missing samples, logging may resume off the grid
LONGEST_GAP = 10_000  # no model remembers further, so longer gaps are shortened to this
_SECONDS = {"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "min": 60.0, "h": 3600.0}
_ADVICE = "resample the record, or give --no-time to take the rows as evenly spaced"


class Timeline:
    """The sample time, found from the first rows, and where the record has got to."""

    def __init__(self, head: Block, column: int, first_row: int, name: str) -> None:
        self._column = column
        times = head[~np.isnan(head).all(axis=1), column]
        known = np.flatnonzero(~np.isnan(times))
        if len(known) < 2:
            raise ValueError(f"the time column {name!r} has fewer than two values; see --no-time")
        steps = np.diff(times[known]) / np.diff(known)
        forward = np.sort(steps[steps > 0])
        usual = forward[(len(forward) - 1) // 2] if len(forward) else 1.0
        # Where many rows are missing, the usual step is a multiple of the true one.
        short = forward[forward < 0.6 * usual]
        if 10 * len(short) > len(forward):
            usual = np.median(short)
        single = forward[np.abs(forward / usual - 1) < 0.5]
        self.sample_time = float(f"{single.mean() if len(single) else usual:.6g}")
        self._is_precise = len(single) >= DRIFT_STEPS
        self._row, self._name = first_row, name  # for messages
        self._last_time = np.nan
        self._since_last = 0  # rows placed since the one at `_last_time`
        self._errors = np.zeros(0)  # of the latest steps, in sample times

    @property
    def seconds(self) -> float:
        """The sample time in seconds, if the column's name ends in a unit such as "(ms)"."""
        words = re.findall(r"[^\W_]+", self._name.casefold())
        return self.sample_time * (_SECONDS.get(words[-1], 1.0) if len(words) > 1 else 1.0)

    def fill(self, values: Block) -> Iterator[Block]:
        """Yield the next rows, with a row of NaN for each sample that their times leave out."""
        times = values[:, self._column]
        rows = self._row + np.arange(len(times))
        self._row += len(times)
        empty = np.isnan(times)
        if empty.any():  # the times around an empty row say whether a sample is missing
            empty &= np.isnan(values).all(axis=1)
            rows, times, values = rows[~empty], times[~empty], values[~empty]
        known = np.flatnonzero(~np.isnan(times))
        missing = np.zeros(len(times), dtype=np.int64)
        if len(known):
            placed = np.diff(known, prepend=-1 - self._since_last)
            missing[known] = self._missing(times[known], placed, rows[known])
            self._last_time, self._since_last = times[known[-1]], -1 - known[-1]
        self._since_last += len(times)
        if missing.any():
            yield from _spread(values, np.cumsum(missing + 1) - 1)
        elif len(values):
            yield values

    def _missing(self, times: np.ndarray, placed: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """How many samples are missing before each time, which is `placed` rows after the last."""
        steps = np.diff(times, prepend=self._last_time) / self.sample_time
        if np.isnan(self._last_time):
            steps[0] = placed[0]
        whole = np.rint(steps)
        errors = np.where(whole > LONG_GAP, 0.0, steps - whole)
        wrong = (whole < placed) | (np.abs(errors) > JITTER)
        if wrong.any():
            at = int(wrong.argmax())
            fault = "goes back" if steps[at] < 0 else "is uneven" if steps[at] else "stands still"
            raise ValueError(
                f"time in column {self._name!r} {fault} at data row {rows[at]}: a step of "
                f"{steps[at] * self.sample_time:.6g} where {self.sample_time:g} is usual; {_ADVICE}"
            )
        errors = np.concatenate([self._errors, errors])
        sums = np.cumsum(errors)
        drifts = np.abs(sums[DRIFT_STEPS:] - sums[:-DRIFT_STEPS]) > DRIFT * DRIFT_STEPS
        if drifts.any() and self._is_precise:
            row = rows[int(drifts.argmax()) - len(drifts)]
            raise ValueError(
                f"time in column {self._name!r} changes its rate near data row {row}; {_ADVICE}"
            )
        self._errors = errors[-DRIFT_STEPS:]
        return np.minimum(whole - placed, LONGEST_GAP)


def _spread(values: Block, positions: np.ndarray) -> Iterator[Block]:
    """Yield blocks of bounded size in which `values` stand at `positions`, and NaN elsewhere."""
    end = positions[-1] + 1
    for start in range(0, end, CHUNK_ROWS):
        block = np.full((min(CHUNK_ROWS, end - start), values.shape[1]), np.nan)
        inside = slice(*np.searchsorted(positions, [start, start + CHUNK_ROWS]))
        block[positions[inside] - start] = values[inside]
        yield block

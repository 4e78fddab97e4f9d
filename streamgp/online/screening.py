"""Find bad values and failed sensors, by the errors of the leading model.

Nothing is remembered, so a block of the stream, the retained samples before a refit and a
partition of a record are all judged alike. What is found becomes a gap.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.dependence.whitening import INPUT_FLOOR, innovations
from streamgp.models.core import LONGEST_GLITCH, WILD, WILD_SHARE
from streamgp.models.interface import Model, State, first_values
from streamgp.online import sensors
from streamgp.online.block import BLOCK
from streamgp.online.sensors import LONG
from streamgp.selection.correlation import autocorrelation_time
from streamgp.selection.data import has_moved
from streamgp.selection.validation import rms

_FAMILIAR, FAR, EXTREME = 2.5, 4.0, 8.0  # standard deviations of a signal
_ABRUPT = 3.0  # a ratio of errors
_FOLLOWING = 7  # samples
_MAD = 1.4826  # a Gaussian's standard deviation over its median absolute value
_SURE = 3.0  # standard errors


class Finding(NamedTuple):
    signal: int
    reason: str  # see `ledger.REASONS`; "open" for wild values whose end is not in sight
    rows: Ints


class Screen:
    """The rows of a record (n, S) from `first` on, which are blanked in place."""

    def __init__(self, judge: Model, state: State, record: Floats, first: int) -> None:
        """`state` is the judge's after record[:first]."""
        self.judge, self.record, self.findings = judge, record, list[Finding]()
        self._state, self._first, self._outputs = state, first, len(judge.outputs)
        self._centre, self._spread = judge.scales(record.shape[1])
        moved = np.flatnonzero(has_moved(*judge.scaling))
        inputs = np.arange(self._outputs, record.shape[1])
        self._spread[np.setdiff1d(inputs, moved)] *= 1e-9  # any motion of these is extreme
        self.errors = np.full((len(record), self._outputs), np.nan)
        self._predict()

    def blank(self, signal: int, reason: str, rows: Ints) -> None:
        rows = rows[(rows >= self._first) & ~np.isnan(self.record[rows, signal])]
        if len(rows):
            self.findings.append(Finding(signal, reason, rows))
            self.record[rows, signal] = np.nan
            self._predict()

    def free_run(self, output: int, start: int, stop: int) -> Floats:
        """What the judge expects of an output in some rows, were it missing in all of them."""
        rows = self.record[self._first : stop].copy()
        rows[start - self._first :, output] = np.nan
        return self.judge.ahead(self._state, rows, 1)[start - self._first :, output]

    def copies(self, output: int) -> None:
        self.blank(output, "held", np.flatnonzero(sensors.held(self.record, output, self._outputs)))

    def stray_values(self, scale: Floats, signals: Sequence[int], settled: bool = True) -> None:
        """The rule for bad values where no model predicts the signal, or none can be trusted.

        A few values, or one code, lie far outside the rest, and nothing answers or explains them.
        `scale` (2, S) holds centres and spreads. Until it is `settled`, a code may be a real step.
        """
        q, (centre, spread) = self._outputs, scale
        sizes = np.abs(self.record - centre) / np.where(spread > 0, spread, np.inf)
        for signal in signals:
            for start, stop in sensors.runs(sizes[:, signal] > EXTREME):
                own = sizes[start:stop, signal]
                brief = stop - start <= LONGEST_GLITCH and (signal < q or not self._opens(start, 1))
                near = sizes[max(start - sensors.ECHO, 0) : stop + sensors.ECHO]
                others = near[:, signal][near[:, signal] <= EXTREME]
                code = settled and own.min() > EXTREME**2 and not np.ptp(own)
                apart = FAR * others.max(initial=0.0) < own.min()
                echo = near[:, q:] if signal < q else sizes[start : stop + sensors.ECHO, :q]
                if (brief or code) and apart and not (echo > FAR).any():
                    reason = "outlier" if signal < q else "glitch"
                    is_open = len(sizes) - start < LONG  # the answer may be yet to come
                    self.blank(signal, "open" if is_open else reason, np.arange(start, stop))

    def failed_sensor(self, output: int, noise: float) -> None:
        """The test for a dead sensor, on long runs of one value or of large errors."""
        values = self.record[:, output]
        for start, stop in sensors.constant_runs(values):
            before = values[max(start - BLOCK, 0) : stop + BLOCK]
            large = np.abs(self.errors[start:stop, output]) > _SURE * noise
            if stop > self._first and (large.mean() > 0.5 or not sensors.is_coarse(before)):
                self._test_answer(output, max(start, self._first), stop, noise)
        for start, stop in self.stretches(output, _SURE * noise):
            if stop - start >= 4 * LONG:
                self._test_answer(output, start, stop, noise)

    def stretches(self, output: int, limit: float) -> list[tuple[int, int]]:
        """Start and stop of each long run in which most errors are beyond a limit."""
        sizes = np.abs(self.errors[:, output])
        large, runs = sizes > limit, sensors.runs(sizes > limit, bridge=LONG // 2)
        return [
            (a, b)
            for a, b in runs
            if large[a:b].sum() >= max(LONG, np.count_nonzero(sizes[a:b] <= limit))
        ]

    def bad_values(self, output: int, noise: float) -> None:
        """The one rule: a run of wild values is bad if what follows is explained without it.

        After a spike or a burst, the output is at once where the model would have had it. A real
        jump persists or dies away by degrees, and is believed.
        """
        judge, record, errors = self.judge, self.record, self.errors[:, output]
        step = min(sensors.resolution(record[:, output]), _SURE * self._spread[output])
        least = max(WILD * noise, WILD_SHARE * self._spread[output], 1.5 * step)
        state, at, t = self._state, self._first, self._first
        found: dict[str, list[int]] = {"outlier": [], "open": []}
        while len(wild := np.flatnonzero(np.abs(errors[t:]) > least)):
            t += int(wild[0])
            state, at, rows = judge.run(state, record[at:t])[1], t, record[t : t + BLOCK]
            around = self.errors[max(t - BLOCK // 2, 0) : t + BLOCK // 2, output]
            limit = max(least, WILD * typical(around))
            without = rows.copy()
            without[:, output] = np.nan
            sizes = np.abs(rows[:, output] - judge.ahead(state, without, 1)[:, output])
            end = int(np.append(np.flatnonzero(sizes <= limit), len(rows))[0])
            smallest = np.fmin.reduce(sizes[:end], initial=np.inf)
            if end == len(rows):
                reason = "open" if len(record) - t <= BLOCK // 2 else None
            else:
                back = min(smallest / _ABRUPT, abs(errors[t + end]) + limit / _ABRUPT)
                later = max(sizes[end], typical(sizes[end : end + _FOLLOWING]) / _MAD)
                reason = "outlier" if end and later < back else None
            if reason and sizes[0] > self._excuse(state, output, t, t + end):
                found[reason] += (t + np.flatnonzero(~np.isnan(sizes[:end]))).tolist()
                rows[:end, output] = np.nan
                errors[t : t + BLOCK] = rows[:, output] - judge.ahead(state, rows, 1)[:, output]
            t += 1
        if blanked := [Finding(output, why, np.array(rows)) for why, rows in found.items() if rows]:
            self.findings += blanked
            self._predict()

    def _predict(self) -> None:
        rows = self.record[self._first :]
        means = self.judge.ahead(self._state, rows, 1)
        self.means = np.fmin(np.fmax(means, -1e120), 1e120)
        np.subtract(rows[:, : self._outputs], self.means, out=self.errors[self._first :])

    def _opens(self, t: int, lags: int) -> bool:
        """Whether nothing at all is known of one of so many samples before row t."""
        return t < lags or bool(np.isnan(self.record[t - lags : t]).all(axis=1).any())

    def _excuse(self, state: State, output: int, t: int, stop: int) -> float:
        """How large an error from row t to `stop` may be real: the more, the rarer the inputs."""
        q, spread = self._outputs, self._spread[output]
        if self._opens(t, self.judge.memory):  # the further from rest it starts, the less is known
            first = first_values(self.record[max(t - self.judge.memory, 0) : t + 1])[output]
            return FAR * spread + abs(first - self._centre[output])
        lately = max(t - max(self.judge.memory, LONG), 0)
        with np.errstate(over="ignore", invalid="ignore"):
            variance = self.judge.moments(state, self.record[t : t + 1])[1][0, output]
        inputs = np.abs(self.record[lately : stop + 1] - self._centre)[:, q:] / self._spread[q:]
        size = np.fmax.reduce(inputs, axis=None, initial=0.0)
        unknown = np.isnan(self.record[t + 1 - self.judge.memory : t + 1, q:]).any()
        for values in self.record[max(t - 2 * BLOCK, 0) : stop + 1, q:].T:
            news = np.nan_to_num(innovations(values, INPUT_FLOOR)) ** 2
            unknown |= news[-len(inputs) :].max() > EXTREME**2 * news.mean() + 1e-9
        rare = np.inf if size > EXTREME else size**2 / FAR * (size > FAR)
        return max(
            np.fmin(WILD * np.sqrt(variance), FAR * spread), max(FAR * unknown, rare) * spread
        )

    def _test_answer(self, output: int, start: int, stop: int, noise: float) -> None:
        """Blank the rows if the judge expects the output to move, and it follows no input."""
        measured, expected = self.record[start:stop, output], self.free_run(output, start, stop)
        known, q = ~np.isnan(measured), self._outputs
        measured, expected = measured[known], expected[known]
        driven = (np.abs(np.diff(self.record[start:stop, q:], axis=0)) > 0).any()
        # A judge that runs far beyond all that it has seen is no evidence.
        sizes = np.fmin(np.abs(expected - self._centre[output]) / self._spread[output], 1e100)
        if len(measured) < LONG or not driven or rms(sizes) > _FAMILIAR:
            return
        if not np.ptp(measured):
            level, values = measured[0], self.record[:, output]
            # At the end of its range the output may be saturated, whatever is expected beyond.
            low, high = (level if level == end(values) else None for end in (np.nanmin, np.nanmax))
            expected = expected if low == high else np.clip(expected, low, high)
            apart = np.quantile(np.abs(expected - level), 0.9)
            failed = apart > max(_SURE * noise, self._spread[output] / 2)
        else:
            failed = _is_unrelated(measured, expected, noise) and not sensors.depends_on_inputs(
                self.record, output, q, slice(start, stop)
            )
        if failed:
            self.blank(output, "failed", np.arange(start, stop))


def _is_unrelated(measured: Floats, expected: Floats, noise: float) -> bool:
    """Whether the slope of one on the other is surely not 1, and may be 0.

    Both are whitened by the measured values' own correlation from sample to sample. That can leave
    only jitter, so their levels must be unrelated too.
    """
    both = np.array([measured - measured.mean(), expected - expected.mean()])
    pole = both[0, 1:] @ both[0, :-1] / (both[0] @ both[0])
    y, x = both[:, 1:] - pole * both[:, :-1]
    if not rms(both[1]) > _SURE * noise or _SURE * both[0] @ both[1] > both[1] @ both[1]:
        return False
    slope = x @ y / (x @ x)
    error = rms(y - slope * x) * np.sqrt(autocorrelation_time(y - slope * x) / (x @ x))
    return bool(abs(slope) < (_SURE + 1) * error < 0.5)


def typical(errors: Floats) -> float:
    """The standard deviation that the median size of the errors stands for."""
    sizes = np.abs(errors[~np.isnan(errors)])
    return _MAD * float(np.median(sizes)) if len(sizes) else 0.0


def usual(errors: Floats, spread: float) -> float:
    """The RMS of those errors that are not wild beside it.

    From the median upwards, it takes in a heavy tail, and stops where wild values stand apart.
    """
    noise, sizes = typical(errors), np.abs(errors)
    for _ in range(8):
        noise = rms(sizes[sizes <= max(WILD / 2 * noise, WILD_SHARE * spread)])
    return noise

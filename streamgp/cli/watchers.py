"""What `streamgp watch` does with a row: learn it, or test it against a fixed model."""

import copy
import sys
from collections import deque
from math import inf, isnan, nan

import numpy as np

from streamgp.errors import DivergenceError
from streamgp.identifier import Identifier
from streamgp.monitoring import Monitor
from streamgp.online.late import LONGEST_AGE

_WARMUP = 16  # learned samples before a new model's error bars mean much
_JOINS = 4.0  # standard deviations; a first row further off does not continue the saved record
_UNKNOWN = nan, nan
Results = list[tuple[float, ...]]  # the watcher's parts, for each output
Estimates = list[tuple[float, float]]  # mean and std, for each output


class Learning:
    """Predicts and scores each row, and then learns it."""

    parts: tuple[str, ...] = ("measured", "predicted", "std", "score")

    def __init__(self, model: Identifier, delay: int | None, resumes: bool, joins: bool) -> None:
        """A row's outputs are `delay` samples old. `joins`: the rows surely follow the model's."""
        self.model, self._delay = model, delay
        self._first = 0 if resumes else model.n_samples  # the earliest sample of these rows
        self._may_not_join = model.n_samples > 0 and not joins and not delay
        self._young, self._scored_from = True, 0
        outputs = range(len(model.output_names))
        self._unmeasured = set(model.stream.uninformed() if model.n_samples else outputs)
        # The pool's and the leader's, the newest first. The leader's give the scores.
        self._estimates: deque[tuple[Estimates, Estimates]] = deque(maxlen=LONGEST_AGE + 1)
        self._none = [_UNKNOWN for _ in outputs]

    @property
    def n_samples(self) -> int:
        return self.model.n_samples

    def save(self, path: str) -> None:
        self.model.save(path)

    def skip(self, count: int) -> None:
        """So many samples have no row."""
        model = self.model
        model.learn(
            *(np.full((count, len(n)), nan) for n in (model.input_names, model.output_names))
        )
        self._estimates.extendleft([(self._none, self._none)] * count)

    def answer(self, u: list[float], y: list[float]) -> Results:
        """For the next sample, which `learn` then has to be given."""
        sample, scores = self.n_samples, [nan] * len(y)
        if self._delay and sample - self._delay >= self._first:
            scores = [each[-1] for each in self.amend(y, self._delay - 1)]
        estimates = self._estimate(u, pooled=True)
        self._estimates.appendleft((estimates, leading := self._estimate(u, pooled=False)))
        if not self._delay:
            if self._may_not_join and not all(map(isnan, y)):
                self._may_not_join = False
                if any(score > _JOINS for score in self._scores(y, leading)):
                    _say("These rows start a new record.")
                    self.model.new_record()
                    self._scored_from = sample + self.model.predictor().memory
            scores = self._trusted(self._scores(y, leading), sample)
        return [(value, *e, s) for value, e, s in zip(y, estimates, scores, strict=True)]

    def learn(self, u: list[float], y: list[float]) -> None:
        self.model.learn_one(u, y if self._delay is None else None)
        if self._delay is None:
            self._note(y)
        elif not self._delay:
            self.amend(y, 0)

    def refusal(self, age: int) -> str | None:
        """Why a row that is so far back-dated cannot be used, if so."""
        oldest = min(self.n_samples - 1 - self._first, LONGEST_AGE)
        return f"by {age:,} samples, and the limit is now {oldest:,}" if age > oldest else None

    def amend(self, y: list[float], age: int) -> Results:
        """Learn a late value, and score it by the estimate that was printed for its sample."""
        self.model.learn_late(y, age)
        self._note(y)
        estimates, leading = (
            self._estimates[age] if age < len(self._estimates) else (self._none,) * 2
        )
        scores = self._trusted(self._scores(y, leading), self.n_samples - 1 - age)
        return [(value, *e, s) for value, e, s in zip(y, estimates, scores, strict=True)]

    def _note(self, y: list[float]) -> None:
        if self._unmeasured:
            self._unmeasured = {output for output in self._unmeasured if isnan(y[output])}

    def _estimate(self, u: list[float], pooled: bool) -> Estimates:
        try:
            mean, std = (
                self.model.predict_one(u, return_std=True, pooled=pooled)
                if self.n_samples
                else _UNKNOWN
            )
        except DivergenceError:  # an unstable model in a long gap; the next measurement ends that
            return self._none
        if isinstance(mean, float):
            found = [(mean, std)] * len(self._none)
        else:
            found = list(zip(*np.array([mean, std]).tolist(), strict=True))
        for output in self._unmeasured:
            found[output] = _UNKNOWN
        return found

    def _scores(self, y: list[float], estimates: Estimates) -> list[float]:
        if self.model.angles.found:
            y = self.model.angles.nearest(np.array(y), np.array(estimates)[:, 0]).tolist()
        pairs = zip(y, estimates, strict=True)
        return [abs(value - mean) / std if 0 < std < inf else nan for value, (mean, std) in pairs]

    def _trusted(self, scores: list[float], sample: int) -> list[float]:
        self._young = self._young and sample - self.model.n_skipped < _WARMUP
        return [nan] * len(scores) if self._young or sample < self._scored_from else scores


class Fixed:
    """Gives each row to a monitor, and says when an alarm begins or ends."""

    parts: tuple[str, ...] = (*Learning.parts, "alarm", "outside")

    def __init__(self, monitor: Monitor, learned: int, joins: bool) -> None:
        """Samples are counted on from those that the model has `learned`."""
        self._monitor, self._learned = monitor, learned
        self._may_not_join = monitor.n_samples > 0 and not joins
        self._alarms = [False] * len(monitor.columns.outputs)

    @property
    def n_samples(self) -> int:
        return self._learned + self._monitor.n_samples

    def save(self, path: str) -> None:
        self._monitor.save(path)

    def skip(self, count: int) -> None:
        columns = self._monitor.columns
        gaps = (np.full((count, len(names)), nan) for names in (columns.inputs, columns.outputs))
        self._monitor.update_many(*gaps)

    def answer(self, u: list[float], y: list[float]) -> Results:
        if self._may_not_join and not all(map(isnan, y)):
            self._may_not_join, trial = False, copy.deepcopy(self._monitor).update(u, y)
            far = np.abs(np.subtract(y, trial.predicted)) > _JOINS * trial.std
            if np.any(far > trial.alarm):  # where an alarm is on, that is the fault
                _say("These rows start a new record.")
                self._monitor.new_record()
        sample, status = self.n_samples, self._monitor.update(u, y)
        score, alarms, outside, mean, std = (np.ravel(part).tolist() for part in status)
        for name, now, before in zip(
            self._monitor.columns.outputs, alarms, self._alarms, strict=True
        ):
            if now != before:
                event = "the plant or the sensor has changed" if now else "the alarm has ended"
                _say(f"Sample {sample:,}, {name}: {event}")
        self._alarms = alarms
        return list(zip(y, mean, std, score, alarms, outside, strict=True))

    def refusal(self, age: int) -> str | None:
        return "and --fixed takes no late values"


def _say(text: str) -> None:
    print(text, file=sys.stderr)

"""When the next refit is due, and how much work it may take."""

from dataclasses import dataclass, field

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.options import Options
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.refit import Effort

_FULL_SEARCH = 4e5  # the work that a requested refit tops the search up to
# A scheduled refit's work grows with the root of the samples so far. A live stream also has to
# keep up, so at first it gets only so much for each sample.
_FIRST_RATE, _WORK_RATE = 15.0, 1200.0
_UPKEEP = 3e4  # work for a refit whose model would have to win a trial
_SHORT, _SOON, _YOUNG, _FULL = 64, 512, 2048, 32768  # samples


@dataclass
class Schedule:
    """Refits come at sample counts that double, counted from the start of the present plant."""

    origin: int = 0
    due: int = 2
    work: float = 0.0  # spent on the search for this plant
    refining: bool = False  # once a refit was requested, later ones refine and average too
    presence: list[float] = field(default_factory=list)  # of each signal, before the last refit
    unsettled: bool = False  # whether a signal has appeared since
    batch: bool = False  # whether a refit will be requested before anyone uses the model
    settled: list[int] = field(default_factory=list)  # for each output, when it is next wanted
    lately: list[float] = field(default_factory=list)  # each signal's presence in the last block
    idle: bool = False  # whether the plant has rested ever since the last refit

    def refitted(self, work: float) -> None:
        self.work, self.presence, self.idle = self.work + work, self.lately, True

    def restart(self, new: list[int], outputs: int, since: int, due: int) -> None:
        """Some outputs' plant is new. The others are left alone until their refit was due."""
        times = enumerate(self.settled or [0] * outputs)
        self.settled = [0 if output in new else time or self.due for output, time in times]
        self.origin, self.due, self.work = since, due, 0.0

    def wanted(self, outputs: int, now: int) -> Flags:
        """The outputs whose scheduled refit is due."""
        due = now >= self.due and not self.idle
        return due & (np.array(self.settled or [0] * outputs) <= now)

    def notice(self, block: Floats, now: int, resting: bool, patient: bool) -> None:
        """A signal that has appeared or come back makes the plant as good as new.

        If `patient`, no refit comes before a former plant has had the chance to return.
        """
        self.idle &= resting
        if len(block) < _SHORT:
            return
        self.lately = present = (np.ones(len(block)) @ ~np.isnan(block) / len(block)).tolist()
        if any(new > 2 * old + 0.05 for new, old in zip(present, self.presence, strict=False)):
            self.origin = max(self.origin, now - _SOON)
            self.due = now + _SOON if patient else min(self.due, now + _SOON)
            self.presence, self.unsettled, self.work, self.settled = [], True, 0.0, []

    def advance(self, now: int, options: Options, in_vain: bool = False) -> None:
        """A live stream skips every other refit at first, and after one that found no new model."""
        step = max(now - self.origin, 2)
        if (step < _SHORT or (in_vain and step >= _FULL)) and not self.batch:
            step *= 3
        if options.forgetting < 1.0:
            step = min(step, max(int(8 / (1 - options.forgetting)), 4096))
        self.settled = [time * (time > now) for time in self.settled]
        self.due = now + min(step, options.refit_period or step)

    def requested(self, now: int) -> Effort:
        self.refining, self.batch = True, False
        allowance = max(_FULL_SEARCH - self.work, _UPKEEP)
        return Effort(
            allowance, now - self.origin, allowance > 0.3 * _FULL_SEARCH, True, True, False
        )

    def routine(
        self,
        now: int,
        options: Options,
        warm_starts: list[list[WarmStart]],
        has_all: bool,
        driven: bool,
    ) -> Effort:
        """The work grows with the data, for as long as a new model can learn from all of them.

        A plant that is not `driven` by inputs has no further members, and searches instead.
        """
        count, unsettled, self.unsettled = now - self.origin, self.unsettled, False
        allowance = _WORK_RATE * np.sqrt(min(count, _FULL))
        allowance = min(allowance, _FIRST_RATE * count) if driven and not self.batch else allowance
        allowance = allowance if has_all or count <= 4 * _YOUNG else _UPKEEP
        expected = min(2 * count, 1 / max(1 - options.forgetting, 1e-12))
        stuck = any(not lines or lines[0].expected_gains.max() < 0.01 for lines in warm_starts)
        return Effort(
            allowance,
            expected,
            unsettled or count <= 256 or (stuck and count <= _YOUNG),
            self.refining,
            (count >= _SOON or self.refining) and not self.batch,
            patient=self.batch or self.refining,
        )

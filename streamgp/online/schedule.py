"""When an output's next refit is due, and how much work it may take."""

from dataclasses import dataclass, field

import numpy as np

from streamgp.compiled import Floats
from streamgp.options import Options
from streamgp.selection.refit import Effort, WarmStart

_FULL_SEARCH = 4e5  # the work that a requested refit tops the search up to
# A scheduled refit's work grows with the root of the samples so far. A live stream also has to
# keep up, so at first it gets only so much for each sample.
_FIRST_RATE, _WORK_RATE = 15.0, 1200.0
_UPKEEP, _SURPRISE = 3e4, 6e4  # work for a refit on part of what was learned, and after an alarm
_SHORT, _SOON, _YOUNG, _FULL = 64, 512, 2048, 32768  # samples


@dataclass
class Schedule:
    """Refits come at sample counts that double, counted from the start of the present plant."""

    origin: int = 0
    due: int = 2
    work: float = 0.0  # spent on the search for this plant
    refining: bool = False  # once a refit was requested, later ones refine and average too
    presence: list[float] = field(default_factory=list)  # of each signal, before the last refit
    lately: list[float] = field(default_factory=list)  # the same in the last block
    unsettled: bool = False  # whether a signal has appeared since the last refit
    idle: bool = False  # whether the plant has rested ever since

    def is_due(self, now: int) -> bool:
        return now >= self.due and not self.idle

    def restart(self, origin: int, due: int) -> None:
        self.origin, self.due, self.work = origin, max(due, origin + _SOON), 0.0

    def watch(self, values: Floats, now: int, resting: bool) -> None:
        """Take note of a block (n, S). A signal that appears or returns restarts the count."""
        self.idle &= resting
        if len(values) < _SHORT:
            return
        self.lately = present = (np.ones(len(values)) @ ~np.isnan(values) / len(values)).tolist()
        if any(new > 2 * old + 0.05 for new, old in zip(present, self.presence, strict=False)):
            self.restart(max(self.origin, now - _SOON), min(self.due, now + _SOON))
            self.presence, self.unsettled = [], True

    def add_signals(self, signals: int, count: int) -> None:
        self.presence = self.lately = [*(self.presence or [1.0] * signals), *[0.0] * count]

    def refitted(self, work: float) -> None:
        self.work, self.presence = self.work + work, self.lately
        self.idle, self.unsettled = True, False

    def advance(
        self, now: int, options: Options, batch: bool = False, in_vain: bool = False
    ) -> None:
        """A live stream skips every other refit at first, and after one that found no new model."""
        if now < self.due:
            return
        step = max(now - self.origin, 2)
        if (step < _SHORT or (in_vain and step >= _FULL)) and not batch:
            step *= 3
        if options.forgetting < 1.0:
            step = min(step, max(int(8 / (1 - options.forgetting)), 4096))
        self.due = now + min(step, options.refit_period or step)

    def requested(self, now: int) -> Effort:
        self.refining, allowance = True, max(_FULL_SEARCH - self.work, _UPKEEP)
        fresh = allowance > 0.3 * _FULL_SEARCH
        return Effort(allowance, now - self.origin, fresh, True, True, False)

    def routine(
        self,
        now: int,
        options: Options,
        warm_starts: list[WarmStart],
        has_all: bool,
        driven: bool,
        batch: bool,
        alarm: bool,
    ) -> Effort:
        """The work grows with the data, for as long as a new model can learn from all of them.

        A plant that is not `driven` by inputs has no further members, and searches instead.
        """
        count = now - self.origin
        allowance = _WORK_RATE * np.sqrt(min(count, _FULL))
        allowance = min(allowance, _FIRST_RATE * count) if driven and not batch else allowance
        allowance = allowance if has_all or count <= 4 * _YOUNG else _UPKEEP
        stuck = not warm_starts or warm_starts[0].expected_gains.max() < 0.01
        return Effort(
            _SURPRISE if alarm else allowance,
            min(2 * count, 1 / max(1 - options.forgetting, 1e-12)),
            alarm or self.unsettled or count <= 256 or (stuck and count <= _YOUNG),
            self.refining,
            (count >= _SOON or self.refining) and not batch,
            patient=batch or self.refining,
        )

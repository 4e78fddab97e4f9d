"""When the next refit is due, and how much work it may take."""

from dataclasses import dataclass

import numpy as np

from streamgp.options import Options
from streamgp.tuning.lines import Lead
from streamgp.tuning.refit import Effort

_FULL_SEARCH = 1.1e6  # the work that a requested refit tops the search up to
_WORK_RATE = 1200.0  # work for a scheduled refit, over the root of the samples so far
_UPKEEP = 3e4  # work for a refit whose model would have to win a trial
_YOUNG = 2048  # samples


@dataclass
class Schedule:
    """Refits come at sample counts that double, counted from the start of the present plant."""

    origin: int = 0
    due: int = 2
    work: float = 0.0  # spent on the search for this plant
    refining: bool = False  # once a refit was requested, later ones refine and average too

    def advance(self, now: int, options: Options) -> None:
        step = max(now - self.origin, 2)
        if options.forgetting < 1.0:
            step = min(step, max(int(8 / (1 - options.forgetting)), 4096))
        self.due = now + min(step, options.refit_period or step)

    def requested(self, now: int) -> Effort:
        self.refining = True
        allowance = max(_FULL_SEARCH - self.work, _UPKEEP)
        return Effort(allowance, now - self.origin, allowance > 0.3 * _FULL_SEARCH, True)

    def routine(self, now: int, options: Options, leads: list[list[Lead]], has_all: bool) -> Effort:
        """The work grows with the data, for as long as a new model can learn from all of them."""
        count = now - self.origin
        allowance = _WORK_RATE * np.sqrt(min(count, 32768)) if has_all else _UPKEEP
        expected = min(2 * count, 1 / max(1 - options.forgetting, 1e-12))
        stuck = any(not lines or lines[0].hopes.max() < 0.01 for lines in leads)
        return Effort(
            allowance, expected, count <= 256 or (stuck and count <= _YOUNG), self.refining
        )

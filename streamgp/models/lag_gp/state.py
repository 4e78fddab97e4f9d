"""The state of a lag GP: a window of the latest samples."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.gaps import MISSED, GapState
from streamgp.models.lag_gp.opening import Opening

_LONGEST_DOUBT = 1280  # samples for which a fed-back prediction adds to the variance


class LagState(NamedTuple):
    history: Floats  # (at least memory + j, S), oldest first, with gaps filled
    lately: Floats  # (j, S): its last rows as they were given, since the last measured output
    gaps: GapState | None = None  # None if all of it counts as measured
    opening: Opening | None = None

    @classmethod
    def exactly(cls, history: Floats) -> "LagState":
        """A past that counts as measured."""
        return cls(history, history[:0])

    def after(self, record: Floats, filled: Floats, gaps: GapState, memory: int) -> "LagState":
        """The state after a record. `filled` is the history and the record, without gaps."""
        count = int(min(gaps.values[MISSED], _LONGEST_DOUBT))
        lately = np.concatenate([self.lately, record[-count:]])[-count:] if count else record[:0]
        return LagState(filled[-memory - len(lately) :].copy(), lately.copy(), gaps)

    def widened(self, count: int) -> "LagState":
        history, lately = (np.pad(each, ((0, 0), (0, count))) for each in self[:2])
        return self._replace(history=history, lately=lately)

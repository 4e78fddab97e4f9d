"""The state of a lag GP: a window of the latest samples."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats

_LONGEST_DOUBT = 1280  # samples for which a fed-back prediction adds to the variance


class LagState(NamedTuple):
    history: Floats  # (at least memory + j, S), oldest first, with gaps filled
    lately: Floats  # (j, S): its last rows as they were given, from a missing output on

    @classmethod
    def exactly(cls, history: Floats) -> "LagState":
        """A past that counts as measured."""
        return cls(history, history[:0])

    def after(
        self, record: Floats, filled: Floats, outputs: tuple[int, ...], memory: int
    ) -> "LagState":
        """The state after a record. `filled` is the history and the record, without gaps."""
        given = np.concatenate([self.lately, record[-_LONGEST_DOUBT:]])[-_LONGEST_DOUBT:]
        gaps = np.isnan(given.take(outputs, axis=1)).any(axis=1)
        # A whole window of measurements ends the doubt.
        lately = given[gaps.argmax() :] if gaps[-memory:].any() else given[:0]
        return LagState(filled[-memory - len(lately) :].copy(), lately)

    def widened(self, count: int) -> "LagState":
        return LagState(*(np.pad(each, ((0, 0), (0, count))) for each in self))

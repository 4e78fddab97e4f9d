"""Samples are learned in blocks on a fixed grid, so the caller's chunks change nothing."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.interface import Model, State

BLOCK = 256  # samples


def room_in_block(time: int) -> int:
    """The samples from `time` to the grid's next point: 2, 4, 8, ..., 256, 512, 768, ..."""
    step = min(1 << max(time.bit_length() - 1, 1), BLOCK)
    return step - time % step


class Block(NamedTuple):
    """Some samples, after as many earlier ones as any model may read."""

    record: Floats  # (first + n, S), with NaN before the start of a record
    filled: Floats  # (first, S): the earlier samples without gaps
    time: int  # the number of its first sample
    age: int  # how many samples of the same record came before

    @property
    def first(self) -> int:
        return len(self.filled)

    @property
    def values(self) -> Floats:
        return self.record[len(self.filled) :]

    @property
    def stop(self) -> int:
        return self.time + len(self.record) - len(self.filled)

    def state(self, model: Model, back: int = 0) -> State:
        """The state of a model whose memory they cover, `back` samples before the block."""
        stop = self.first - back
        if self.age <= self.first:
            own = self.record[self.first - self.age :]
            return model.run(model.start(own[:1]), own[: self.age - back])[1]
        if not np.isnan(self.record[stop - model.memory : stop, model.outputs].sum()):
            return model.after(self.filled[:stop])
        earliest = model.after(self.filled[: model.memory])
        return model.run(earliest, self.record[model.memory : stop])[1]

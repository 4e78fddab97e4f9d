"""A stream that only adds to its forks, for learning one partition of a record."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.online.block import BLOCK, Block
from streamgp.online.entry import Entry
from streamgp.online.review import Screened
from streamgp.online.screening import Finding
from streamgp.online.stream import Stream
from streamgp.options import Options


class Batch(Stream):
    """It retains no samples. With no decision to take between blocks, it has a run of sound
    blocks learned as one, which is twice as fast."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._run: Block | None = None
        self._segment, self._start, self._share = self.lead[:0], 0, 0.0

    @classmethod
    def at(cls, time: int, options: Options, signals: int, leaders: Sequence[Entry]) -> Any:
        """Forks of the leaders, whose first segment will start at sample `time`."""
        forks = [leader.fork() for leader in leaders]
        return cls.start(options, len(forks), signals, forks, time=time, frozen=True)

    def follow(self, values: Floats) -> None:
        """Let a segment (n, S) set the states, and learn nothing."""
        self.learn(values, share=0.0)
        self.skipped, self.age = 0, self.time
        for ledger in self.ledgers:
            ledger.by_reason = {}

    def learn(self, values: Floats, share: float = 1.0) -> Floats:
        """Learn a segment, and return it without its bad values."""
        self._segment, self._start, self._share = values.copy(), self.time, share
        self.extend(values)
        self.close_block()
        return self._segment

    def _set_aside(self, finding: Finding) -> None:
        super()._set_aside(finding)
        rows = finding.rows - self._start
        self._segment[rows[rows >= 0], finding.signal] = np.nan

    def _learn(self, screened: Screened) -> None:
        block, weights = screened.block, np.full(len(self.outputs), self._share)
        for o, leader in enumerate(self.leaders if self.tunes else ()):
            weights[o] *= not screened.resting[o] and leader.weight_of(block, screened.errors[:, o])
        # The last blocks go alone, so that the states come from weights that have learned.
        is_late = block.stop + BLOCK > self._start + len(self._segment)
        if weights.min() == 1 and not is_late and not np.isnan(block.record.sum()):
            earlier = self._run or block._replace(record=block.record[: block.first])
            self._run = earlier._replace(record=np.concatenate([earlier.record, block.values]))
            return
        for leader, weight in zip(self.leaders, weights.tolist(), strict=True):
            if self._run:
                leader.learn(self._run, 1.0, 1.0)
            leader.learn(block, weight, 1.0)
        self._run = None

"""A stream that only adds to its forks, for learning one partition of a record."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.online.block import Block
from streamgp.online.entry import Entry
from streamgp.online.ledger import Ledger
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
        self._segment, self._start, self._learning = self.lead[:0], 0, False

    @classmethod
    def at(cls, time: int, options: Options, signals: int, leaders: Sequence[Entry]) -> Any:
        """Forks of the leaders, whose first segment will start at sample `time`."""
        forks = [leader.fork() for leader in leaders]
        return cls.start(options, len(forks), signals, forks, time=time, frozen=True)

    def follow(self, values: Floats) -> None:
        """Let a segment (n, S) set the states, and learn nothing."""
        self._take(values, learning=False)
        self.skipped, self.age, self.input_ledgers = (
            0,
            self.time,
            [Ledger() for _ in self.input_ledgers],
        )
        for output in self.outputs:
            output.ledger = Ledger()

    def learn(self, values: Floats) -> Floats:
        """Learn a segment, and return it without its bad values."""
        self._take(values, learning=True)
        return self._segment

    def _take(self, values: Floats, learning: bool) -> None:
        self._segment, self._start, self._learning = values.copy(), self.time, learning
        self.extend(values)
        self.close_block()
        self._flush()

    def _set_aside(self, finding: Finding) -> None:
        super()._set_aside(finding)
        self._segment[finding.rows[finding.rows >= self._start] - self._start, finding.signal] = (
            np.nan
        )

    def _learn(self, screened: Screened) -> None:
        block, weights = screened.block, np.ones(len(self.outputs)) * self._learning
        for o, leader in enumerate(self.leaders if self.tunes and self._learning else ()):
            weights[o] = (
                0.0 if screened.resting[o] else leader.weight_of(block, screened.errors[:, o])
            )
        sound = weights.min() == 1.0 and not np.isnan(
            block.record[-len(block.values) - block.first // 2 :].sum()
        )
        if sound and self._run:
            self._run = self._run._replace(record=np.concatenate([self._run.record, block.values]))
            return
        self._flush()
        if sound:
            self._run = block
        for leader, weight in zip([] if sound else self.leaders, weights.tolist(), strict=False):
            leader.learn(block, weight, 1.0)

    def _flush(self) -> None:
        for leader in self.leaders if self._run else ():
            leader.learn(self._run, 1.0, 1.0)  # type: ignore[arg-type]
        self._run = None

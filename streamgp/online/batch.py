"""A stream that takes no decisions, for learning one partition of a record."""

from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.online.ledger import Ledger
from streamgp.online.members import Members
from streamgp.online.screening import Screened
from streamgp.online.stream import Stream
from streamgp.online.supervisor import Supervisor


class Template(NamedTuple):
    """What a batch needs of the stream that it stands for."""

    core: MultiOutputLearner  # sets structures and active sets, and tells outliers
    members: Members
    tunes: bool
    lead: tuple[int, ...]  # the shape of what a stream holds before its open block

    @classmethod
    def of(cls, stream: Stream) -> "Template":
        own = stream.supervisor
        return cls(own.core.fork(), own.members.fork(), own.tunes, stream.lead.shape)


class Batch:
    """Forks that learn consecutive segments, after a stream has blanked their outliers."""

    def __init__(self, template: Template, time: int) -> None:
        """The first segment will start at sample `time`."""
        core, members, tunes, shape = template
        self._collector = _Collector(core.fork(), members.fork(), tunes)
        lead = np.full(shape, np.nan)
        self.stream = Stream(cast(Supervisor, self._collector), lead, lead[:0], lead[:0], time)

    def follow(self, values: Floats) -> None:
        """Let a segment (n, S) set the states, and learn nothing."""
        self._screen(values, False)
        self.stream.skipped, self.stream.age = 0, self.stream.time
        self._collector.ledger = Ledger()

    def learn(self, values: Floats) -> Floats:
        """Learn a segment, and return it without its bad values."""
        self._screen(values, True)
        return self._collector.absorb()

    def _screen(self, values: Floats, learning: bool) -> None:
        self._collector.open(self.stream.lead, values, self.stream.time, learning)
        self.stream.extend(values)
        self.stream.close_block()


@dataclass(eq=False)
class _Collector:
    """Stands in for a stream's supervisor. With no decision to take between blocks, it collects
    those of a whole segment for the core to learn together, which is twice as fast."""

    core: MultiOutputLearner
    members: Members
    tunes: bool
    ledger: Ledger = field(default_factory=Ledger)
    withdrawn: int = 0

    def keep_up(self, ahead: int, now: int) -> None:
        """There is no refit to wait for."""

    def open(self, lead: Floats, values: Floats, start: int, learning: bool) -> None:
        """Begin with a segment whose first sample is number `start`."""
        self._record, self._start, self._lead = np.concatenate([lead, values]), start, len(lead)
        self._wanted = np.ones((len(self.core.learners), len(values)), dtype=bool)
        self._learning, self._retained = learning, values.copy()

    def learn(self, screened: Screened, time: int, new_record: bool) -> None:
        record, block = screened.record, screened.block
        rows = slice(time - self._start, time - self._start + len(block))
        self._record[self._lead :][rows], self._retained[rows] = block, screened.retained
        resting = self.tunes and screened.resting
        if resting:
            self._wanted[:, rows] = False
        if new_record:
            self.members.begin(block)
        if self._learning and not resting:
            self.members.learn(record, self._lead, time, 1.0)
        else:
            self.members.follow(block)

    def absorb(self) -> Floats:
        for wanted, learner in zip(self._wanted, self.core.learners, strict=True):
            design, used = learner.encode(self._record, self._lead, self._start)
            used[-len(wanted) :] &= wanted
            learner.absorb(design, used)
        return self._retained

"""What a part of the data teaches, in a form that adds up.

A fork's features are fixed, and depend only on the samples just before. So the sufficient
statistics of a record are the sum of those of its parts, and the prior, which is not among them,
counts once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.distributed.partitions import Partition, segments_of
from streamgp.distributed.sampling import Excerpt
from streamgp.models.interface import Learner, State
from streamgp.online.batch import Batch, Template
from streamgp.online.ledger import Ledger
from streamgp.online.stream import Stream
from streamgp.signals.columns import Columns


class End(NamedTuple):
    """Where a stream stands after its last sample."""

    lead: Floats
    history: Floats
    age: int
    states: list[State]  # of the learners
    recency: Floats


@dataclass(frozen=True, eq=False)
class Share:
    """Consecutive samples as what they taught the core and each further member."""

    learners: list[Learner]
    skipped: int
    excerpt: Excerpt
    end: End
    ledger: Ledger  # with samples counted from the first of these

    @classmethod
    def of(cls, stream: Stream, excerpt: Excerpt) -> "Share":
        """All that a stream with no open block has learned from its latest samples."""
        learners, recency = learners_of(stream), stream.supervisor.members.recency
        end = End(stream.lead, stream.history, stream.age, [e.state for e in learners], recency)
        ledger = Ledger()
        ledger.extend(stream.supervisor.ledger, excerpt.length - stream.time)
        return cls(learners, stream.n_skipped, excerpt, end, ledger)

    @classmethod
    def joined(cls, shares: Sequence["Share"]) -> "Share":
        """The shares one after the other."""
        alike = zip(*(share.learners for share in shares), strict=True)
        learners = [reduce(lambda total, fork: total.merged(fork), each) for each in alike]
        last = next((s for s in reversed(shares) if s.excerpt.length), shares[-1])
        excerpt = Excerpt.joined([share.excerpt for share in shares])
        ledger, start = Ledger(), 0
        for share in shares:
            ledger.extend(share.ledger, start)
            start += share.excerpt.length
        return cls(learners, sum(share.skipped for share in shares), excerpt, last.end, ledger)


def learners_of(stream: Stream) -> list[Learner]:
    return [stream.supervisor.core, *stream.supervisor.members.learners]


def sample_partition(job: tuple[Columns, int], partition: Partition) -> Excerpt:
    """The segments of a partition that may be worth tuning on. `job` is the columns and a seed."""
    columns, seed = job
    excerpt = Excerpt(len(columns.outputs))
    for start, values in segments_of(partition, columns):
        if start >= partition.start:
            excerpt.add(values, start, (seed, partition.record))
    return Excerpt.joined([excerpt])


def learn_partition(job: tuple[Columns, int, Template], partition: Partition) -> Share:
    """Learn a partition segment by segment. Its overlap only sets the states."""
    columns, seed, template = job
    batch = Batch(template, partition.start - partition.overlap)
    excerpt = Excerpt(len(columns.outputs))
    with single_threaded_blas():
        for start, values in segments_of(partition, columns):
            if start < partition.start:
                batch.follow(values)
            else:
                excerpt.add(batch.learn(values), start, (seed, partition.record))
    return Share.of(batch.stream, Excerpt.joined([excerpt]))

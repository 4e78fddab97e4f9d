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
from streamgp.online.batch import Batch
from streamgp.online.entry import Entry
from streamgp.online.ledger import Ledger
from streamgp.online.stream import Stream
from streamgp.options import Options
from streamgp.signals.columns import Columns


class End(NamedTuple):
    """Where a stream stands after its last sample."""

    lead: Floats
    filled: Floats
    age: int


@dataclass(frozen=True, eq=False)
class Share:
    """Consecutive samples as what they taught each output's ensemble."""

    entries: list[Entry]
    skipped: int
    excerpt: Excerpt
    end: End
    ledgers: list[Ledger]  # for each signal, with samples counted from the first of these

    @classmethod
    def of(cls, stream: Stream, excerpt: Excerpt) -> "Share":
        """All that a stream with no open block has learned from its latest samples."""
        ledgers = [Ledger() for _ in stream.ledgers]
        for ledger, own in zip(ledgers, stream.ledgers, strict=True):
            ledger.extend(own, excerpt.length - stream.time)
        end = End(stream.lead, stream.filled, stream.age)
        return cls(stream.leaders, stream.n_skipped, excerpt, end, ledgers)

    @classmethod
    def joined(cls, shares: Sequence["Share"]) -> "Share":
        """The shares one after the other."""
        entries = [
            reduce(Entry.merged, each) for each in zip(*(s.entries for s in shares), strict=True)
        ]
        last = next((s for s in reversed(shares) if s.excerpt.length), shares[-1])
        excerpt = Excerpt.joined([share.excerpt for share in shares])
        ledgers, start = [Ledger() for _ in last.ledgers], 0
        for share in shares:
            for ledger, own in zip(ledgers, share.ledgers, strict=True):
                ledger.extend(own, start)
            start += share.excerpt.length
        return cls(entries, sum(share.skipped for share in shares), excerpt, last.end, ledgers)


def sample_partition(job: tuple[Columns, int], partition: Partition) -> Excerpt:
    """The segments of a partition that may be worth tuning on. `job` is the columns and a seed."""
    columns, seed = job
    excerpt = Excerpt(len(columns.outputs))
    for start, values in segments_of(partition, columns):
        if start >= partition.start:
            excerpt.add(values, start, (seed, partition.record))
    return Excerpt.joined([excerpt])


def learn_partition(job: tuple[Columns, Options, list[Entry]], partition: Partition) -> Share:
    """Learn a partition segment by segment. Its overlap only sets the states."""
    columns, options, leaders = job
    batch = Batch.at(partition.start - partition.overlap, options, len(columns.names), leaders)
    excerpt = Excerpt(len(columns.outputs))
    with single_threaded_blas():
        for start, values in segments_of(partition, columns):
            if start < partition.start:
                batch.follow(values)
            else:
                excerpt.add(batch.learn(values), start, (options.seed, partition.record))
    return Share.of(batch, Excerpt.joined([excerpt]))

"""What a part of the data teaches, in a form that adds up.

With the structure and the active set fixed, a sample's features do not depend on other samples
than those in its window. So the Gram matrix of a record is the sum of those of its parts, and the
prior, which is only added when the matrix is factorised, counts once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.distributed.partitions import Partition, segments_of
from streamgp.distributed.sampling import Excerpt
from streamgp.models.lag_gp.learner import Learner
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.lag_gp.prediction import Predictor
from streamgp.online.stream import Stream
from streamgp.online.supervisor import Supervisor
from streamgp.signals.columns import Columns
from streamgp.signals.taps import complete_rows

_NEVER_STALE = -(2**62)


class Template(NamedTuple):
    """What every task is given."""

    columns: Columns
    seed: int
    predictor: Predictor  # sets structures and active sets, and tells outliers
    tunes: bool
    screens: bool
    lead: int  # samples that a stream holds before its open block


@dataclass(frozen=True, eq=False)
class Share:
    """Consecutive samples as each output's Gram matrix, and the state at their end."""

    grams: list[Floats]
    rows: Floats  # (q,)
    skipped: int
    excerpt: Excerpt
    end: tuple[Floats, Floats, int]  # a stream's lead, history and age

    @classmethod
    def of(cls, stream: Stream, excerpt: Excerpt) -> "Share":
        """All that a stream with no open block has learned."""
        learners = stream.supervisor.team.learners
        grams, rows = [each.gram for each in learners], np.array([each.rows for each in learners])
        return cls(grams, rows, stream.skipped, excerpt, (stream.lead, stream.history, stream.age))

    @classmethod
    def joined(cls, shares: Sequence["Share"]) -> "Share":
        """The shares one after the other."""
        grams = [
            sum(others, first) for first, *others in zip(*(s.grams for s in shares), strict=True)
        ]
        rows, skipped = np.sum([s.rows for s in shares], axis=0), sum(s.skipped for s in shares)
        last = next((s for s in reversed(shares) if s.excerpt.length), shares[-1])
        return cls(grams, rows, skipped, Excerpt.joined([s.excerpt for s in shares]), last.end)


def pinned_team(predictor: Predictor) -> MultiOutputLearner:
    """Learners with the predictor's features, which have seen nothing and admit no window.

    The predictor stays their reference, so an outlier is judged alike wherever it is learned.
    """
    learners = [
        replace(Learner.start(each.structure, each.active), pinned=True)
        for each in predictor.posteriors
    ]
    return MultiOutputLearner(learners, predictor, _NEVER_STALE)


def sample_partition(job: tuple[Columns, int], partition: Partition) -> Excerpt:
    """The segments of a partition that may be worth tuning on. `job` is the columns and a seed."""
    excerpt, (columns, seed) = Excerpt(), job
    for start, values in segments_of(partition, columns):
        if start >= partition.start:
            excerpt.add(values, start, (seed, partition.record))
    return Excerpt.joined([excerpt])


def learn_partition(template: Template, partition: Partition) -> Share:
    """Pass a partition through a stream, which blanks outliers, and learn it segment by segment."""
    lead = np.full((template.lead, len(template.columns.names)), np.nan)
    batch, excerpt = (
        _Batch(pinned_team(template.predictor), template.tunes, template.screens),
        Excerpt(),
    )
    stream = Stream(
        cast(Supervisor, batch), lead, lead[:0], lead[:0], partition.start - partition.overlap
    )
    with single_threaded_blas():
        for start, values in segments_of(partition, template.columns):
            batch.open(np.concatenate([stream.lead, values]), start, template.lead)
            stream.extend(values)
            stream.close_block()
            if start < partition.start:
                stream.skipped, stream.age = 0, stream.time
            else:
                excerpt.add(batch.absorb(), start, (template.seed, partition.record))
    return Share.of(stream, Excerpt.joined([excerpt]))


@dataclass(eq=False)
class _Batch:
    """Stands in for a stream's supervisor. With no decision to take between blocks, it collects
    those of a whole segment and learns them together, which is twice as fast."""

    team: MultiOutputLearner
    tunes: bool
    screens: bool

    def open(self, record: Floats, start: int, lead: int) -> None:
        """Begin with the segment record[lead:], whose first sample is number `start`."""
        self._record, self._start, self._lead = record, start, lead
        self._wanted = np.ones((len(self.team.learners), len(record) - lead), dtype=bool)

    def learn(
        self, record: Floats, filled: Floats, errors: Floats, time: int, new_record: bool
    ) -> None:
        rows = slice(time - self._start, time - self._start + len(errors))
        self._record[self._lead :][rows] = record[self._lead :]
        if self.tunes and (record == record[0]).all():  # signals at rest teach nothing new
            self._wanted[:, rows] = False
        elif np.isnan(record[: self._lead]).any():  # an earlier input may only now be blanked
            for wanted, learner in zip(self._wanted, self.team.learners, strict=True):
                wanted[rows] = complete_rows(record, learner.structure.reads)[self._lead :]

    def absorb(self) -> Floats:
        """Learn the segment, and return it without its outliers."""
        for wanted, learner in zip(self._wanted, self.team.learners, strict=True):
            design, used = learner.encode(self._record, self._lead, self._start)
            used[-len(wanted) :] &= wanted
            learner.absorb(design, used)
        return self._record[self._lead :]

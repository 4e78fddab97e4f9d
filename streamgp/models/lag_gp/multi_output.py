"""The lag GP as a learner: those of its outputs, and the weights by which decisions are taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.fields import LARGEST_COUNT, Fields
from streamgp.models.interface import Learner, register
from streamgp.models.lag_gp import schema
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.state import LagState

_LONGEST_STALE = 32768  # samples
_NEVER_STALE = -(2**62)


@register
@dataclass(eq=False)
class MultiOutputLearner(Learner):
    """Learners, and `reference`: their posteriors as they stood at some earlier block boundary.

    Factorising costs as much as learning thousands of rows, so the reference is renewed only
    when the rows that it lacks have become a fair share of those that it has.
    """

    family = LagGP.family

    learners: list[OutputLearner]
    reference: LagGP
    stale: int = 0  # samples learned since the reference was made
    state: LagState | None = None  # the stream's core has none: the stream keeps its past

    @classmethod
    def of(cls, learners: list[OutputLearner]) -> "MultiOutputLearner":
        return cls(learners, LagGP([learner.posterior() for learner in learners]))

    @property
    def origins(self) -> Ints:
        """The samples that the active windows came from."""
        return np.concatenate([each.active.origins[: each.active.size] for each in self.learners])

    @property
    def pinned(self) -> bool:
        """Whether it is a fork, which admits no window."""
        return self.learners[0].pinned

    def renumber(self, times: Ints) -> None:
        """What it has known as sample t is sample times[t]."""
        for learner in self.learners:
            learner.active.origins[:] = times.take(learner.active.origins, mode="clip")

    def model(self) -> LagGP:
        return LagGP([learner.posterior() for learner in self.learners])

    def absorb(
        self, record: Floats, first: int, time: int, forgetting: float, only: Flags | None = None
    ) -> None:
        """`learn`, but for the state and the reference; and `only` (k,) for some outputs."""
        for learner in self.learners if only is None else compress(self.learners, only):
            design, used = learner.encode(record, first, time)
            if forgetting < 1.0:
                learner.forget(forgetting ** np.count_nonzero(used))
            learner.absorb(design, used)
        self.stale += len(record) - first

    def replaced(self, learners: Mapping[int, OutputLearner]) -> "MultiOutputLearner":
        """With these in place of the learners at their positions. It shares the others."""
        own = [learners.get(k, each) for k, each in enumerate(self.learners)]
        earlier = enumerate(self.reference.posteriors)
        reference = LagGP([own[k].posterior() if k in learners else each for k, each in earlier])
        return MultiOutputLearner(own, reference, self.stale * (len(learners) < len(own)))

    def learn(self, record: Floats, first: int, time: int, forgetting: float) -> None:
        self.follow(record[first:])
        self.absorb(record, first, time, forgetting)
        self.renew_if_stale()

    def begin(self, record: Floats) -> None:
        self.state = self.reference.start(record)

    def follow(self, block: Floats) -> None:
        self.state = self.reference.run(self.state or self.reference.start(block[:1]), block)[1]

    def widen(self, count: int) -> None:
        self.state = self.state.widened(count) if self.state else None

    def renew(self) -> None:
        """Bring the reference up to date, unless this is a fork."""
        if not self.pinned:
            self.reference, self.stale = self.model(), 0

    def renew_if_stale(self) -> None:
        rows = min(posterior.rows for posterior in self.reference.posteriors)
        if self.stale >= min(rows / 2, _LONGEST_STALE):
            self.renew()

    def copy(self) -> Self:
        return replace(self, learners=[learner.copy() for learner in self.learners])

    def cleared(self) -> Self:
        blanks = [
            replace(OutputLearner.start(each.structure, each.active), pinned=each.pinned)
            for each in self.learners
        ]
        return replace(self, learners=blanks)

    def fork(self) -> Self:
        """It keeps this reference, so an outlier is judged alike wherever it is learned."""
        pinned = [replace(each, pinned=True) for each in self.cleared().learners]
        return replace(self, learners=pinned, stale=_NEVER_STALE)

    def merged(self, fork: Self) -> Self:
        total = self.copy()
        for ours, theirs in zip(total.learners, fork.learners, strict=True):
            ours.gram += theirs.gram
            ours.rows += theirs.rows
        return total

    def mismatch(self, fork: Self, names: Sequence[str]) -> str | None:
        for ours, theirs in zip(self.learners, fork.learners, strict=True):
            name = names[ours.structure.output]
            if not _equal(ours.structure, theirs.structure):
                return (
                    f"it has another structure or scaling for {name!r}. Make it with fork(model), "
                    "and refit neither before the merge"
                )
            if not theirs.pinned:
                return (
                    "it was not made by fork(model), so data that both have seen would count twice"
                )
            if not _equal(_windows(ours), _windows(theirs)):
                return f"it has another active set for {name!r}: the model grew after the fork"
        return None

    def arrays(self) -> dict[str, Any]:
        pairs = zip(self.learners, self.reference.posteriors, strict=True)
        return {
            "outputs": [schema.write_output(*pair) for pair in pairs],
            "stale": self.stale,
            "state": self.state and schema.write_state(self.state),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], outputs: int, signals: int) -> Self:
        given = Fields(arrays)
        pairs = [schema.read_output(each, outputs, signals) for each in given.children("outputs")]
        given.check(pairs, "outputs", "not be empty")
        reference, state = LagGP([posterior for _, posterior in pairs]), None
        if given.has("state"):
            state = schema.read_state(given.child("state"), reference.memory, signals)
        stale = given.integer("stale", -LARGEST_COUNT)
        return cls([learner for learner, _ in pairs], reference, stale, state)


def _windows(learner: OutputLearner) -> tuple[Any, ...]:
    return learner.active.centres[:, : learner.active.size], learner.active.upper


def _equal(a: Any, b: Any) -> bool:
    if is_dataclass(a):
        return all(_equal(getattr(a, each.name), getattr(b, each.name)) for each in fields(a))
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    return np.array_equal(a, b)

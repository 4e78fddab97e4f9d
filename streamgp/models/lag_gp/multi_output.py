"""The lag GP as a learner: those of its outputs, and the weights by which decisions are taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.fields import LARGEST_COUNT, Fields
from streamgp.models.core import Core, Trust
from streamgp.models.interface import Model, State, register
from streamgp.models.lag_gp import schema
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.live import LiveLagGP
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.state import LagState

_LONGEST_STALE = 32768  # samples
_NEVER_STALE = -(2**62)


@register
@dataclass(eq=False)
class MultiOutputLearner(Core):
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

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        reference = LagGP([each for part in parts for each in part.reference.posteriors])
        learners = [each for part in parts for each in part.learners]
        return cls(learners, reference, max(part.stale for part in parts))

    def split(self) -> list[Self]:
        pairs = zip(self.learners, self.reference.posteriors, strict=True)
        return [type(self)([each], LagGP([earlier]), self.stale) for each, earlier in pairs]

    @property
    def rows(self) -> float:
        return min(learner.rows for learner in self.learners)

    @property
    def reference_rows(self) -> float:
        return min(posterior.rows for posterior in self.reference.posteriors)

    @property
    def origins(self) -> Ints:
        return np.concatenate([each.active.origins[: each.active.size] for each in self.learners])

    @property
    def pinned(self) -> bool:
        return self.learners[0].pinned

    def renumber(self, times: Ints) -> None:
        for learner in self.learners:
            learner.active.origins[:] = times.take(learner.active.origins, mode="clip")

    def model(self) -> LagGP:
        return LagGP([learner.posterior() for learner in self.learners])

    def live(
        self,
        model: Model,
        state: State,
        given: Floats,
        filled: Floats,
        trust: Sequence[Trust],
        moments: Floats,
    ) -> LiveLagGP:
        assert isinstance(model, LagGP)
        return LiveLagGP(model, state, given, filled, trust, moments, self.pinned)

    def absorb(
        self, record: Floats, first: int, time: int, forgetting: float, weight: float = 1.0
    ) -> None:
        for learner in self.learners:
            design, used = learner.encode(record, first, time)
            if forgetting < 1.0:
                learner.forget(forgetting ** np.count_nonzero(used))
            learner.absorb(design, used, weight)
        self.stale += len(record) - first

    def learn(self, record: Floats, first: int, time: int, forgetting: float) -> None:
        self.follow(record[first:])
        self.absorb(record, first, time, forgetting)
        self.renew(only_if_stale=True)

    def begin(self, record: Floats) -> None:
        self.state = self.reference.start(record)

    def follow(self, block: Floats) -> None:
        self.state = self.reference.run(self.state or self.reference.start(block[:1]), block)[1]

    def widen(self, count: int) -> None:
        self.state = self.state.widened(count) if self.state else None

    def renew(self, only_if_stale: bool = False) -> None:
        longest = min(self.reference_rows / 2, _LONGEST_STALE)
        if not self.pinned and self.stale >= only_if_stale * longest:
            self.reference, self.stale = self.model(), 0

    @property
    def learned_noise(self) -> float:
        (posterior,) = self.reference.posteriors
        return posterior.residual_noise * posterior.structure.scale**2

    def expect(self, noise_std: float) -> bool:
        (learner,), (earlier,) = self.learners, self.reference.posteriors
        variance = (noise_std / earlier.structure.scale) ** 2
        learner.stated_noise = variance if variance > earlier.residual_noise else 0.0
        if learner.stated_noise != earlier.stated_noise:
            self.reference = LagGP([replace(earlier, stated_noise=learner.stated_noise)])
        return learner.stated_noise > 0

    def widened(self, record: Floats, first: int, time: int) -> Self:
        learners = [learner.widened(record, first, time) for learner in self.learners]
        return type(self)(learners, LagGP([learner.posterior() for learner in learners]))

    def keep_mean(self, other: Self) -> None:
        for learner, posterior in zip(self.learners, other.reference.posteriors, strict=True):
            learner.move(posterior.weights)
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
            state = schema.read_state(given.child("state"), reference, signals)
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

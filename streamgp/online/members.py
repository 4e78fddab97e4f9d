"""The members of the ensemble beside the core: block by block, and between blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Flags, Floats, bound
from streamgp.models.ensemble import Ensemble, EnsembleState
from streamgp.models.interface import Learner, Model, Runner, State
from streamgp.models.weights import Calibration, Weights, mix


@dataclass(eq=False)
class Members:
    """Further learners, and the weights of all. Row 0 of the weights is the core's."""

    learners: list[Learner]
    weights: Weights
    recency: Floats  # (q,): λ after the latest block

    def __post_init__(self) -> None:
        if len(self.weights.used) != 1 + len(self.learners):
            raise ValueError("the weights need a row for the core and one for each learner")

    @classmethod
    def none(cls, outputs: int) -> "Members":
        return cls([], Weights.single(outputs), np.ones(outputs))

    def begin(self, block: Floats) -> None:
        """A record starts with this block. Only its first sample counts, as between blocks."""
        self.recency = np.ones(len(self.recency))
        for learner in self.learners:
            learner.begin(block[:1])

    def learn(
        self, record: Floats, first: int, time: int, forgetting: float, only: Flags | None = None
    ) -> None:
        """Those that have weight for an output outside `only` (q,) just follow the block."""
        for learner, used in zip(self.learners, self.weights.used[1:], strict=True):
            if only is None or only[used].all():
                learner.learn(record, first, time, forgetting)
            else:
                learner.follow(record[first:])
        self._pass(record[first:])

    def follow(self, block: Floats) -> None:
        for learner in self.learners:
            learner.follow(block)
        self._pass(block)

    def fork(self) -> "Members":
        return replace(self, learners=[learner.fork() for learner in self.learners])

    def replaced(self, outputs: Flags, other: "Members") -> "Members":
        """With another's members, weights and calibration for some outputs (q,)."""
        if outputs.all():
            return other
        sides = [
            (each, mask, np.flatnonzero((each.weights.used[1:] & mask).any(axis=1)))
            for each, mask in ((self, ~outputs), (other, outputs))
        ]

        def table(name: str, blank: float) -> Floats:
            ours, theirs = (getattr(each.weights, name) for each in (self, other))
            pairs = zip((ours, theirs), sides, strict=True)
            further = [np.where(mask, own[1 + rows], blank) for own, (_, mask, rows) in pairs]
            return np.vstack([np.where(outputs, theirs[0], ours[0]), *further])

        old, new = self.weights.calibration, other.weights.calibration
        # The excitation is that of the shared inputs, in the scaling of the first output's core.
        known = new.excitation if outputs[0] and len(new.excitation.taps) else old.excitation
        levels = {
            name: np.where(outputs, getattr(new, name), getattr(old, name))
            for name in Calibration._fields
            if name != "excitation"
        }
        weights = Weights(
            table("one_step", 0.0),
            table("free_run", 0.0),
            np.where(outputs, other.weights.handover, self.weights.handover),
            table("held_out", np.nan),
            old._replace(excitation=known, **levels),
        )
        learners = [each.learners[i].copy() for each, _, rows in sides for i in rows]
        return Members(learners, weights, np.where(outputs, other.recency, self.recency))

    def _pass(self, block: Floats) -> None:
        if self.weights.handover.any():
            self.recency = self.weights.recencies(self.recency, block)[-1].copy()


class LiveMembers:
    """The members that have weight, from a block boundary to the newest sample.

    Their models stay as they were at the boundary, and the learners are only read. The methods
    take `rows`: all the samples since the boundary.
    """

    def __init__(self, members: Members, opening: Floats | None, signals: int) -> None:
        """`opening` holds the first sample, if there is one, when a record starts here."""
        self._weights, self._models = members.weights, [each.model() for each in members.learners]
        self._states = {
            i: members.learners[i - 1].state if opening is None else model.start(opening)
            for i, model in enumerate(self._models, 1)
            if self._weights.used[i].any()
        }
        q = len(members.recency)
        self._first_recency = members.recency if opening is None else np.ones(q)
        self._recency = self._first_recency.copy()
        self._followers = [
            _Follower(self._models[i - 1], state, self._weights, i, signals)
            for i, state in self._states.items()
        ]
        self._predicting = [each for each in self._followers if each.predicts]
        self._ensemble: Ensemble | None = None
        self._done, self._sample = 0, np.full(signals, np.nan)
        self._moments = np.zeros((2, 1, len(self._weights.pairs)))
        self._core = _places(self._weights, 0, range(q))
        self._mean, scratch = np.empty((1, q)), np.empty((2, 0, 0))
        given = self._recency[None], self._moments[0], self._mean, scratch
        self._mix = bound(mix, *self._weights.packed, *given)

    def predict(
        self,
        core: Sequence[tuple[float, float]],
        rows: Floats,
        inputs: list[float],
        with_variance: bool,
    ) -> list[tuple[float, float]]:
        """Each output's mean and variance at the next sample, given the core's."""
        if len(rows) > self._done:
            self._recency[:] = self._weights.recencies(self._recency, rows[self._done :])[-1]
            self._done = len(rows)
        sample, moments = self._sample, self._moments
        sample[len(core) :] = inputs
        for column, own in self._core:
            moments[0, 0, column], moments[1, 0, column] = core[own]
        for each in self._followers if min(self._recency.tolist()) < 1 else self._predicting:
            runner = each.after(rows)
            means = runner.next_mean(sample)
            variances = runner.next_variance(sample) if with_variance else means
            for column, own in each.places:
                moments[0, 0, column], moments[1, 0, column] = means[own], variances[own]
        if with_variance:
            mean, variance = self._weights.moments(self._recency[None], *moments)
        else:
            self._mix()
            mean = variance = self._mean
        return list(zip(mean.tolist()[0], variance.tolist()[0], strict=True))

    def model(self, core: Model) -> Ensemble:
        if self._ensemble is None or self._ensemble.members[0] is not core:
            self._ensemble = Ensemble([core, *self._models], self._weights)
        return self._ensemble

    def state(self, model: Ensemble, core: State, rows: Floats, filled: Floats) -> EnsembleState:
        """After the rows. `filled` ends with them, and has the core's predictions in its gaps."""
        states = {i: self._models[i - 1].run(state, rows)[1] for i, state in self._states.items()}
        recency = self._weights.recencies(self._first_recency, rows)[-1]
        return EnsembleState({0: core, **states}, recency, filled[::-1][: model.kept_lags].copy())


class _Follower:
    """A member that catches up on the samples only once it has weight."""

    def __init__(
        self, model: Model, state: State, weights: Weights, row: int, signals: int
    ) -> None:
        self.places = _places(weights, row, model.outputs)
        self.predicts = bool(weights.one_step[row].any())
        self._runner, self._done = model.runner(state), 0
        self._sample, _, self._advance = self._runner.bind(signals)

    def after(self, rows: Floats) -> Runner:
        # Always sample by sample, so that not even rounding depends on when one asks.
        for t in range(self._done, len(rows)):
            self._sample[:] = rows[t]
            self._advance()
        self._done = len(rows)
        return self._runner


def _places(weights: Weights, row: int, outputs: Sequence[int]) -> list[tuple[int, int]]:
    """A member's columns in a table, each with the place of its output."""
    columns, own = weights.columns(row, outputs)
    return list(zip(columns.tolist(), own.tolist(), strict=True))

"""What every model family provides: a `Model` that predicts, and a `Learner` that streams.

A record is an array (n, S): the plant's q outputs, then its m inputs. A model is given all the
columns, predicts k of the outputs, and reads no other output. Where one of its outputs is NaN it
goes on from its own prediction, which later measurements correct. Where an input is NaN it holds
the last value. It ignores columns that were added after it was made. Everything is in the signals'
own units.

A run that diverges raises nothing here: it gives huge values or NaN, for `check_bounded`.
`StepModel` derives most of a model from a single step.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.errors import DivergenceError
from streamgp.models.expressions import Expression, constant
from streamgp.models.gaps import GapFilter
from streamgp.threads import cached_property

State = Any  # each family picks its type; nothing changes one in place
DIVERGED = 1e150


class OperatingPoint(NamedTuple):
    """Constant inputs u (m,), and outputs y (q,) that change by `rate` (q,) each sample.

    The rate is zero except for an integrating output that the input keeps moving.
    """

    u: Floats
    y: Floats
    rate: Floats

    def record(self, length: int) -> Floats:
        """(length, S): the signals up to and including the present."""
        ramp = np.arange(1.0 - length, 1.0)[:, None] * np.append(self.rate, np.zeros(len(self.u)))
        return np.append(self.y, self.u) + ramp


class LinearSystem(NamedTuple):
    """Small deviations of a free run, with a disturbance e (k,) added to the prediction:

    x(t + 1) = A x + B u + E e,    y(t) = C x + D u + e
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    E: Floats


class Nonlinearity(NamedTuple):
    """Functions f_h of z(t) = projection · (the samples read - offsets), for the report."""

    reads: Ints  # (P, 2): signal and lag
    offsets: Floats  # (P,)
    projection: Floats  # (r, P)
    centres: Floats  # (r, M): where its basis functions sit
    curves: Callable[[Floats], Floats]  # z (n, r) -> what each adds to the output, (n, H)
    parts: int  # of how many summands of the model it is one


class Forecaster(ABC):
    """What runs on from a state. It is immutable, and the caller holds the state."""

    outputs: tuple[int, ...]  # the k columns that it predicts, in rising order

    @abstractmethod
    def run(self, state: State, record: Floats) -> tuple[Floats, State]:
        """The mean (n, k) of each sample given those before it, and the state after the last."""

    @abstractmethod
    def moments(self, state: State, record: Floats, horizon: int = 1) -> tuple[Floats, Floats]:
        """Means and variances (n, k), noise included, from the outputs `horizon` samples back."""

    @abstractmethod
    def paths(
        self, state: State, record: Floats, count: int, random: np.random.Generator
    ) -> Floats:
        """(count, n, k): the outputs, with random draws in the gaps."""

    def runner(self, state: State) -> "Runner":
        """A way to go on from the state one sample at a time."""
        return Runner(self, state)

    def past(self, state: State) -> Floats:
        """(longest_lag, S), newest first, with gaps filled. Needed if there are `output_lags`."""
        raise NotImplementedError("this model keeps no past outputs")

    def hidden(self, state: State) -> Floats:
        """The rest of the state, as the vector that `trace` takes."""
        return np.zeros(0)


class Model(Forecaster):
    """A forecaster that can also start a record, be analysed and be exported."""

    family: ClassVar[str]
    version: ClassVar[int] = 1

    scaling: Floats  # (2, S): each signal's training mean, and 1 / its standard deviation
    noise_std: Floats  # (k,): of the one-step error that no amount of data would remove
    memory: int  # samples after which the past counts as forgotten
    longest_lag: int = 0  # how far back `trace` reads any signal; at most `Options.longest_lag`
    output_lags: int = 0  # how far back it reads outputs that may be its own predictions

    # Predicting

    @abstractmethod
    def start(self, record: Floats) -> State:
        """At rest at the record's `first_values`, of which any may be NaN."""

    def after(self, history: Floats) -> State:
        """The state after at least `memory` samples that have no gaps."""
        return self.run(self.start(history), history)[1]

    @abstractmethod
    def ahead(self, state: State, record: Floats, horizon: int) -> Floats:
        """The means (n, k) from the outputs up to `horizon` samples back."""

    def knowing(self, training: Callable[[], Floats]) -> "Model":
        """One that may consult a training record on how uncertain the start of a record is."""
        return self

    def only(self, outputs: Sequence[int]) -> "Model":
        """Without any work that these outputs do not need. It accepts this model's states."""
        return self

    # Derivatives and steady states

    @cached_property
    def jacobian_lags(self) -> int:
        return self.memory + 1

    @abstractmethod
    def jacobians(self, state: State, record: Floats) -> Floats:
        """∂mean(t) / ∂record[t - lag, s], (n, k, S, jacobian_lags), for a record without gaps."""

    @cached_property
    def integrates(self) -> Flags:
        """(k,): the outputs that ramp under a constant input."""
        return np.zeros(len(self.outputs), bool)

    @abstractmethod
    def steady_state(self, point: OperatingPoint) -> OperatingPoint | None:
        """The point with the y and rate that its u leads to from its y, if there are any."""

    @abstractmethod
    def steady_input(self, point: OperatingPoint) -> OperatingPoint | None:
        """The point with a u, near its own, that holds its y, if there is one."""

    @abstractmethod
    def linearise(self, point: OperatingPoint, steady: bool) -> LinearSystem:
        """At a point that was found as a steady state, or else with all the past at the point."""

    # The flat state, and the step for the exports

    @cached_property
    def gap_filter(self) -> GapFilter | None:
        """What corrects those of its past outputs that were missing, if anything does."""
        return None

    def for_c(self) -> "Model":
        """One whose `trace` does all that `run` does, however large that makes the flat state."""
        return self

    def hidden_size(self, signals: int) -> int:
        return len(self.hidden(self.start(np.zeros((0, signals)))))

    @abstractmethod
    def trace(
        self, past: Sequence[Expression], hidden: Expression, measured: Expression
    ) -> tuple[Expression, Expression]:
        """One step: the mean (k,), and `hidden` of the state after a sample with no output.

        past[s][lag] is signal s at that lag, without gaps; an output has no lag 0. A sample's
        measurement arrives a step late: where measured[o] is 1, first take in past[o][1].
        """

    def trace_start(self, first: Expression, measured: Expression) -> Expression:
        """`hidden` of `start`. first (S,) has no gaps, but output o counts only if measured[o]."""
        return constant([])

    # Describing

    @abstractmethod
    def size(self, output: int) -> int:
        """How many features or parameters serve the output in that column."""

    @abstractmethod
    def reads(self, output: int) -> set[tuple[int, int]]:
        """Each (signal, lag) that enters its prediction directly."""

    def describe(self, output: int) -> list[str]:
        """For the summary: what kind of model it is, then a line for each detail."""
        noise = self.noise_std[self.outputs.index(output)]
        return [f"{self.size(output)} parameters", f"one-step noise std {noise:.3g}"]

    def widening(self, state: State, record: Floats) -> Floats:
        """(n, k): the one-step std over the noise's, along a record and its own run in the gaps.

        It is near 1 inside the region that the model has learned.
        """
        filled, own = record.copy(), list(self.outputs)
        filled[:, own] = np.where(
            np.isnan(record[:, own]), self.run(state, record)[0], record[:, own]
        )
        return np.sqrt(self.moments(state, filled)[1]) / self.noise_std

    def nonlinearity(self, output: int) -> Nonlinearity | None:
        """What the report can plot of it, if anything."""
        return None

    def scales(self, signals: int) -> tuple[Floats, Floats]:
        """Each signal's training mean and standard deviation; 0 and 1 for one added later."""
        centre, spread, known = np.zeros(signals), np.ones(signals), self.scaling.shape[1]
        centre[:known], spread[:known] = self.scaling[0], 1.0 / self.scaling[1]
        return centre, spread

    def resting(self, record: Floats) -> Floats:
        """(S,): each signal's first value, or its training mean where it has none."""
        first = first_values(record)
        return np.where(np.isnan(first), self.scales(len(first))[0], first)


class Runner:
    """A model with a state that moves on in place. A family may subclass it for speed."""

    def __init__(self, model: Forecaster, state: State) -> None:
        self.model, self._state = model, state

    @property
    def state(self) -> State:
        return self._state

    def copy(self) -> "Runner":
        return self.model.runner(self.state)

    def bind(self, signals: int) -> tuple[Floats, Floats, Callable[[], float]]:
        """Buffers `sample` (S,) and `means` (k,), and the function that takes a step.

        That reads the sample, writes the means, and leaves the sample NaN. It returns the first
        mean, or NaN if any has diverged.
        """
        sample, means = np.full(signals, np.nan), np.zeros(len(self.model.outputs))

        def advance() -> float:
            means[:], self._state = self.model.run(self._state, sample[None].copy())
            sample[:] = np.nan
            return float(means[0]) if (np.abs(means) < DIVERGED).all() else np.nan

        return sample, means, advance

    def next_mean(self, sample: Floats) -> Floats:
        """(k,) for a sample (S,) whose outputs are NaN, without moving on."""
        return self.model.run(self.state, sample[None])[0][0]


class Learner(ABC):
    """What streams: sufficient statistics that add up, and the model's live state."""

    family: ClassVar[str]
    version: ClassVar[int] = 1  # of what `arrays` returns

    state: State  # after the latest block

    @abstractmethod
    def model(self) -> Model:
        """As it stands. Asking changes nothing, and later learning does not change the result."""

    @abstractmethod
    def learn(self, record: Floats, first: int, time: int, forgetting: float) -> None:
        """Learn record[first:], which starts at sample `time`, and move the state past it.

        record[:first] came just before, and is NaN before the start of a record. Each sample
        multiplies the weight of the earlier ones by `forgetting`. The caller reuses the array.
        """

    def begin(self, record: Floats) -> None:
        """A new record starts, at rest at these first values."""
        self.state = self.model().start(record)

    def follow(self, block: Floats) -> None:
        """Move the state past a block without learning it."""
        self.state = self.model().run(self.state, block)[1]

    def widen(self, count: int) -> None:  # noqa: B027
        """From now on, records have so many more inputs."""

    def copy(self) -> Self:
        return copy.deepcopy(self)

    @abstractmethod
    def cleared(self) -> Self:
        """A copy that has learned nothing."""

    def fork(self) -> Self:
        """A cleared copy whose features never change, so that it can be merged."""
        return self.cleared()

    @abstractmethod
    def merged(self, fork: Self) -> Self:
        """A copy that has also learned what the fork has."""

    @abstractmethod
    def mismatch(self, fork: Self, names: Sequence[str]) -> str | None:
        """Why a learner of this family cannot be merged in, if so. `names` are the outputs'."""

    def arrays(self) -> dict[str, Any]:
        """Everything, the state included, as arrays and JSON values by name, nested at will.

        The default suits a dataclass whose fields are just those.
        """
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], outputs: int, signals: int) -> Self:
        """The reverse, for records with so many outputs and signals.

        The arrays come from a file: raise a ValueError for any that compiled code cannot trust.
        `streamgp.fields.Fields` does such checks.
        """
        return cls(**arrays)

    @classmethod
    def migrate(cls, arrays: Mapping[str, Any], version: int) -> Mapping[str, Any]:
        """The arrays of an earlier version, as those of the version after it."""
        raise ValueError(f"version {version} of {cls.family} can no longer be read")


FAMILIES: dict[str, type[Learner]] = {}
_Family = TypeVar("_Family", bound=type[Learner])


def register(learner: _Family) -> _Family:
    """Let a saved model name this class by its family."""
    FAMILIES[learner.family] = learner
    return learner


def first_values(record: Floats) -> Floats:
    """(S,): each signal's first value; NaN where it has none."""
    if not len(record):
        return np.full(record.shape[1], np.nan)
    return record[np.isnan(record).argmin(axis=0), np.arange(record.shape[1])]


def without_gaps(record: Floats, means: Floats, before: Floats) -> Floats:
    """The record with means (n, q) for missing outputs, and inputs held from before (S,) on."""
    filled = np.vstack([before, record])
    gaps, q = np.isnan(filled), means.shape[1]
    np.copyto(filled[1:, :q], means, where=gaps[1:, :q])
    for s in q + np.flatnonzero(gaps[:, q:].any(axis=0)):
        filled[:, s] = filled[np.maximum.accumulate(np.arange(len(filled)) * ~gaps[:, s]), s]
    return filled[1:]


def check_bounded(outputs: Floats) -> None:
    """Raise a `DivergenceError` at the first row of outputs (n, k) that has run away."""
    bounded = (np.abs(outputs) < DIVERGED).all(axis=1)
    if not bounded.all():
        raise DivergenceError(int(bounded.argmin()))

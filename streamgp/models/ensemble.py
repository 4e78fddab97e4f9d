"""A weighted average of simulations.

Each member runs on its own state. It sees a measured output where there is one, and otherwise
its own prediction, never the average.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from streamgp.compiled import Flags, Floats, kernel
from streamgp.models.expressions import Expression, concat, where
from streamgp.models.interface import (
    DIVERGED,
    LinearSystem,
    Model,
    Nonlinearity,
    OperatingPoint,
    Runner,
    State,
    first_values,
    without_gaps,
)
from streamgp.models.steady import input_by_steady_states
from streamgp.models.weights import SPENT, Weights, mixture_mean, mixture_variance


class EnsembleState(NamedTuple):
    members: dict[int, State]  # of those that run, by their number
    recency: Floats  # (q,): λ
    past: Floats  # (longest_lag, S), newest first, with the average in the gaps


@dataclass(frozen=True, eq=False)
class Ensemble(Model):
    """All q outputs. The first member's scaling stands for the training data."""

    family = "ensemble"

    members: Sequence[Model]
    weights: Weights

    def __post_init__(self) -> None:
        if len(self.members) != len(self.weights.used):
            raise ValueError("the weights need a row for each member")
        for member, used in zip(self.members, self.weights.used, strict=True):
            if not set(np.flatnonzero(used)) <= set(member.outputs):
                raise ValueError("a member has weight for an output that it does not predict")

    @cached_property
    def running(self) -> dict[int, Model]:
        """The members that have any weight, by their number."""
        return self._needed_for(self.weights.used)

    @cached_property
    def outputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(range(len(self.weights.handover)))

    @cached_property
    def scaling(self) -> Floats:  # type: ignore[override]
        return self.members[0].scaling

    @cached_property
    def noise_std(self) -> Floats:  # type: ignore[override]
        squares = self._table(1, (each.noise_std**2 for each in self.running.values()))
        return np.sqrt(mixture_mean(self.weights.one_step[:, None].copy(), squares)[0])

    @cached_property
    def memory(self) -> int:  # type: ignore[override]
        return max(each.memory for each in self.running.values())

    @cached_property
    def longest_lag(self) -> int:  # type: ignore[override]
        return max(1, *(each.longest_lag for each in self.running.values()))

    # Predicting

    def start(self, record: Floats) -> EnsembleState:
        rest, q = self.resting(record), len(self.outputs)
        first = np.append(first_values(record)[:q], rest[q:])[None]  # all hold the same inputs
        states = {i: member.start(first) for i, member in self.running.items()}
        return EnsembleState(states, np.ones(q), np.tile(rest, (self.longest_lag, 1)))

    def run(self, state: EnsembleState, record: Floats) -> tuple[Floats, EnsembleState]:
        runs = {i: member.run(state.members[i], record) for i, member in self.running.items()}
        recency = self.weights.recencies(state.recency, record)
        means = self._table(len(record), (run[0] for run in runs.values()))
        mean = mixture_mean(self.weights.at(recency[:-1]), means)
        latest = without_gaps(record, mean, state.past[0])[: -self.longest_lag - 1 : -1]
        past = np.vstack([latest, state.past])[: self.longest_lag]
        return mean, EnsembleState({i: run[1] for i, run in runs.items()}, recency[-1].copy(), past)

    def ahead(self, state: EnsembleState, record: Floats, horizon: int) -> Floats:
        means = (each.ahead(state.members[i], record, horizon) for i, each in self.running.items())
        return mixture_mean(self._weights(state, record, horizon), self._table(len(record), means))

    def moments(
        self, state: EnsembleState, record: Floats, horizon: int = 1
    ) -> tuple[Floats, Floats]:
        both = [each.moments(state.members[i], record, horizon) for i, each in self.running.items()]
        means, variances = (self._table(len(record), part) for part in zip(*both, strict=True))
        weights = self._weights(state, record, horizon)
        return mixture_mean(weights, means), mixture_variance(weights, means, variances)

    def paths(
        self, state: EnsembleState, record: Floats, count: int, random: np.random.Generator
    ) -> Floats:
        """Each path draws one lot, and follows the member whose share of [0, 1) holds it."""
        lots, edges = random.spawn(1)[0].random(count), self._weights(state, record).cumsum(axis=0)
        edges /= edges[-1]
        paths = np.empty((count, len(record), len(self.outputs)))
        for i, member in self.running.items():
            own = list(member.outputs)
            low, high = (edges[i - 1] if i else 0 * edges[0])[:, own], edges[i][:, own]
            inside = (lots >= low.min(initial=1.0)) & (lots < high.max(initial=0.0))
            drawn = member.paths(state.members[i], record, int(inside.sum()), random)
            for p, path in zip(np.flatnonzero(inside), drawn, strict=True):
                follows = (low <= lots[p]) & (lots[p] < high)
                paths[p][:, own] = np.where(follows, path, paths[p][:, own])
        return paths

    def runner(self, state: EnsembleState) -> Runner:
        return _EnsembleRunner(self, state)

    # Derivatives and steady states

    @cached_property
    def jacobian_lags(self) -> int:
        return max(each.jacobian_lags for each in self.running.values())

    def jacobians(self, state: EnsembleState, record: Floats) -> Floats:
        weights = self._weights(state, record)
        out = np.zeros((len(record), len(self.outputs), record.shape[1], self.jacobian_lags))
        for i, member in self._needed_for(weights.sum(axis=1) > 0).items():
            slopes = member.jacobians(state.members[i], record)
            for k, o in enumerate(member.outputs):
                out[:, o, :, : slopes.shape[3]] += weights[i, :, o, None, None] * slopes[:, k]
        return out

    @cached_property
    def integrates(self) -> Flags:
        ramps = self._table(1, (each.integrates for each in self.running.values()))[:, 0]
        return (self.weights.free_run * ramps).sum(axis=0) > 0

    def steady_state(self, point: OperatingPoint) -> OperatingPoint | None:
        y, rate = np.zeros((2, len(self.outputs)))
        for i, member in self._simulating.items():
            if (found := member.steady_state(point)) is None:
                return None
            y += self.weights.free_run[i] * found.y
            rate += self.weights.free_run[i] * found.rate
        return OperatingPoint(point.u, y, rate)

    def steady_input(self, point: OperatingPoint) -> OperatingPoint | None:
        first, *others = self._simulating.values()
        return input_by_steady_states(self, point) if others else first.steady_input(point)

    def linearise(self, point: OperatingPoint, steady: bool) -> LinearSystem:
        """The members side by side, with their free-run weights."""
        systems, identity = [], np.eye(len(self.outputs))
        apart = steady and len(self._simulating) > 1  # then the point is only their average
        for i, member in self._simulating.items():
            own = member.steady_state(point) if apart else None
            a, b, c, d, e = member.linearise(own or point, steady)
            select = identity[list(member.outputs)]
            mix = (select * self.weights.free_run[i]).T
            systems.append((a, b, mix @ c, mix @ d, e @ select))
        a_s, b_s, c_s, d_s, e_s = zip(*systems, strict=True)
        return LinearSystem(
            block_diag(*a_s), np.vstack(b_s), np.hstack(c_s), np.sum(d_s, axis=0), np.vstack(e_s)
        )

    # The flat state: λ, then for each member its own past outputs and its hidden state

    def past(self, state: EnsembleState) -> Floats:
        return state.past

    def hidden(self, state: EnsembleState) -> Floats:
        parts = [state.recency]
        for i, member in self.running.items():
            if lags := member.output_lags:
                parts.append(member.past(state.members[i])[:lags, list(member.outputs)].T.ravel())
            parts.append(member.hidden(state.members[i]))
        return np.concatenate(parts)

    def trace(
        self, past: Sequence[Expression], hidden: Expression, measured: Expression
    ) -> tuple[Expression, Expression]:
        one_step, free_run, q = self.weights.one_step, self.weights.free_run, len(self.outputs)
        recency, rest = where(measured, 1.0, hidden[:q]), hidden[q:]
        faded = recency * self.weights.handover
        kept = [where(faded < SPENT, 0.0, faded)]
        terms: list[list[Expression]] = [[] for _ in range(q)]
        for i, member in self.running.items():
            own, lags, size = list(past), member.output_lags, member.hidden_size(len(past))
            for o in member.outputs if lags else ():
                own[o] = concat([0.0, where(measured[o], past[o][1], rest[0]), rest[1:lags]])
                rest = rest[lags:]
            (means, after), rest = member.trace(own, rest[:size], measured), rest[size:]
            for k, o in enumerate(member.outputs):
                kept += [means[k], own[o][1:lags]] if lags else []
                weight = free_run[i, o] + recency[o] * (one_step[i, o] - free_run[i, o])
                terms[o].append(where(weight > 0.0, weight * means[k], 0.0))
            kept.append(after)
        return concat(sum(each[1:], each[0]) for each in terms), concat(kept)

    def trace_start(self, first: Expression, measured: Expression) -> Expression:
        parts: list[Floats | Expression] = [np.ones(len(self.outputs))]
        for member in self.running.values():
            for o in member.outputs:
                level = where(measured[o], first[o], member.scaling[0, o])
                parts.append(level * np.ones(member.output_lags))
            parts.append(member.trace_start(first, measured))
        return concat(parts)

    # Describing

    def ranked(self, output: int) -> list[int]:
        """The numbers of the members that count for an output, by falling free-run weight."""
        numbers = np.flatnonzero(self.weights.used[:, output]).tolist()
        return sorted(numbers, key=lambda i: -self.weights.free_run[i, output])

    def size(self, output: int) -> int:
        return sum(self.members[i].size(output) for i in self.ranked(output))

    def reads(self, output: int) -> set[tuple[int, int]]:
        return {pair for i in self.ranked(output) for pair in self.members[i].reads(output)}

    def describe(self, output: int) -> list[str]:
        weights, ranked = self.weights, self.ranked(output)
        lines = [f"ensemble of {len(ranked)} member{'s' * (len(ranked) > 1)}"]
        for i in ranked:
            kind, *details = self.members[i].describe(output)
            share = f"weight {weights.free_run[i, output]:.2f} in a free run"
            share += f" and {weights.one_step[i, output]:.2f} one step ahead"
            if not np.isnan(error := weights.held_out[i, output]):
                share += f", held-out error {error:.3g}"
            lines += [f"{self.members[i].family}: {kind}", *(f"  {x}" for x in [share, *details])]
        return lines

    def widening(self, state: EnsembleState, record: Floats) -> Floats:
        """The members' own, averaged in the square."""
        each = (member.widening(state.members[i], record) for i, member in self.running.items())
        squares = self._table(len(record), each) ** 2
        return np.sqrt(mixture_mean(self._weights(state, record), squares))

    def nonlinearity(self, output: int) -> Nonlinearity | None:
        """That of the weightiest member that has one."""
        ranked = self.ranked(output)
        for i in ranked:
            if found := self.members[i].nonlinearity(output):
                return found._replace(parts=found.parts + len(ranked) - 1)
        return None

    @cached_property
    def _simulating(self) -> dict[int, Model]:
        return self._needed_for(self.weights.free_run > 0)

    def _needed_for(self, wanted: Flags) -> dict[int, Model]:
        """The members, cut down to the outputs wanted (K, q) of each."""
        rows = enumerate(np.flatnonzero(row).tolist() for row in wanted)
        return {i: self.members[i].only(outputs) for i, outputs in rows if outputs}

    def _table(self, n: int, results: Iterable[np.ndarray]) -> Floats:
        """(K, n, q) from the running members' results (n, k), and zero elsewhere."""
        table = np.zeros((len(self.members), n, len(self.outputs)))
        for (i, member), result in zip(self.running.items(), results, strict=True):
            table[i][:, list(member.outputs)] = result
        return table

    def _weights(self, state: EnsembleState, record: Floats, horizon: int = 1) -> Floats:
        """(K, n, q), when the last horizon - 1 outputs before each sample are withheld."""
        recency = self.weights.recencies(state.recency, record)[:-1]
        if horizon > 1:
            times = np.arange(len(record))
            withheld = np.minimum(times, horizon - 1)
            recency = recency[times - withheld] * self.weights.handover ** withheld[:, None]
            recency[recency < SPENT] = 0.0
        return self.weights.at(recency)


class _EnsembleRunner(Runner):
    def __init__(self, model: Ensemble, state: EnsembleState) -> None:
        self.model, self._weights = model, model.weights
        self._runners = {i: each.runner(state.members[i]) for i, each in model.running.items()}
        self._recency, self._past = state.recency.copy(), state.past.copy()

    @property
    def state(self) -> EnsembleState:
        states = {i: runner.state for i, runner in self._runners.items()}
        return EnsembleState(states, self._recency.copy(), self._past.copy())

    def bind(self, signals: int) -> tuple[Floats, Floats, Callable[[], float]]:
        weights, sample, mean = (
            self._weights,
            np.full(signals, np.nan),
            np.zeros(len(self._recency)),
        )
        table, row, recency = (
            np.zeros((len(weights.used), 1, len(mean))),
            sample[None],
            self._recency,
        )
        bound = [
            (table[i, 0], np.array(runner.model.outputs), *runner.bind(signals))
            for i, runner in self._runners.items()
        ]

        def advance() -> float:
            for result, columns, given, means, step in bound:
                given[:] = sample
                step()
                result[columns] = means
            mean[:] = mixture_mean(weights.at(recency[None]), table)
            recency[:] = weights.recencies(recency, row)[1]
            return _push(sample, mean, self._past)

        return sample, mean, advance


@kernel
def _push(sample: Floats, mean: Floats, past: Floats) -> float:
    """Move the sample into the past, its gaps filled. Returns mean[0], or NaN on divergence."""
    for s in range(sample.size):
        for lag in range(past.shape[0] - 1, 0, -1):
            past[lag, s] = past[lag - 1, s]
        if not np.isnan(sample[s]):
            past[0, s] = sample[s]
        elif s < mean.size:
            past[0, s] = mean[s]
        sample[s] = np.nan
    for value in mean:
        if not abs(value) < DIVERGED:
            return np.nan
    return mean[0]

"""A weighted average of simulations.

Each member runs on its own state. It sees a measured output where there is one, and otherwise
its own prediction, never the average.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from streamgp.compiled import Flags, Floats, Ints, bound, kernel
from streamgp.models import excitation
from streamgp.models.expressions import Expression, concat, corrected, where
from streamgp.models.gaps import GapState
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
from streamgp.models.weights import SPENT, Mixture, Weights, fade, mix
from streamgp.threads import cached_property, in_parallel

_ON_CIRCLE = 1e-6
_WORTH_THREADS = 15_000  # steps of all members


class EnsembleState(NamedTuple):
    members: dict[int, State]  # of those that run, by their number
    recency: Floats  # (q,): λ
    past: Floats  # (kept_lags, S), newest first, with the average in the gaps


@dataclass(frozen=True, eq=False)
class Ensemble(Model):
    """All q outputs. The first member's scaling stands for the training data."""

    family = "ensemble"

    members: Sequence[Model]
    weights: Weights
    traces_gaps: bool = False  # whether the flat state holds the members' filters for gaps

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
        squares = self._table(1, (each.noise_std[None] ** 2 for each in self.running.values()))
        return np.sqrt(self.weights.total(self.weights.packed[1][:1], squares)[0])

    @cached_property
    def memory(self) -> int:  # type: ignore[override]
        return max(each.memory for each in self.running.values())

    @cached_property
    def longest_lag(self) -> int:  # type: ignore[override]
        return max(1, *(each.longest_lag for each in self.running.values()))

    @cached_property
    def kept_lags(self) -> int:
        """How many past samples its state holds."""
        unexcited = len(self.weights.calibration.excitation.directions)
        return max(self.longest_lag, excitation.MEMORY if unexcited else 0)

    # Predicting

    def start(self, record: Floats) -> EnsembleState:
        rest, q = self.resting(record), len(self.outputs)
        first = np.append(first_values(record)[:q], rest[q:])[None]  # all hold the same inputs
        states = {i: member.start(first) for i, member in self.running.items()}
        return EnsembleState(states, np.ones(q), np.tile(rest, (self.kept_lags, 1)))

    def knowing(self, training: Callable[[], Floats]) -> "Ensemble":
        return replace(self, members=[each.knowing(training) for each in self.members])

    def run(self, state: EnsembleState, record: Floats) -> tuple[Floats, EnsembleState]:
        runs = {i: member.run(state.members[i], record) for i, member in self.running.items()}
        recency = self.weights.recencies(state.recency, record)
        means = self._table(len(record), (run[0] for run in runs.values()))
        mean = self.weights.mean(recency[:-1], means)
        latest = without_gaps(record, mean, state.past[0])[: -self.kept_lags - 1 : -1]
        past = np.vstack([latest, state.past])[: self.kept_lags]
        return mean, EnsembleState({i: run[1] for i, run in runs.items()}, recency[-1].copy(), past)

    def ahead(self, state: EnsembleState, record: Floats, horizon: int) -> Floats:
        if self.weights.alone:
            return self.running[0].ahead(state.members[0], record, horizon)
        recency = self._recency(state, record, horizon)
        means = self._each(lambda member: member.ahead, state, record, horizon, recency)
        return self.weights.mean(recency, self._table(len(record), means))

    def moments(
        self, state: EnsembleState, record: Floats, horizon: int = 1
    ) -> tuple[Floats, Floats]:
        recency = self._recency(state, record, horizon)
        both = self._each(lambda member: member.moments, state, record, horizon, recency)
        tables = (self._table(len(record), part) for part in zip(*both, strict=True))
        mean, variance = self.weights.moments(recency, *tables)
        return mean, variance + self._unexcited(state, record)

    def paths(
        self, state: EnsembleState, record: Floats, count: int, random: np.random.Generator
    ) -> Floats:
        """Each path draws one lot, and follows the member whose share of [0, 1) holds it.

        What the band adds to the members' own is one more draw, which lasts the whole path.
        """
        weights, (own, lasting, *randoms) = self.weights, random.spawn(2 + len(self.members))
        lots, recency = own.random(count), self._recency(state, record)
        shares = self._mixture(state, record).shares
        high = np.hstack(
            [part.cumsum(axis=1) for part in np.hsplit(shares, weights.packed[0][1:-1])]
        )
        high /= weights.total(shares, np.ones_like(shares))[:, weights.pairs[:, 0]]
        low, paths = high - shares - 1e-12, np.empty((count, len(record), len(self.outputs)))
        for i, member in self.running.items():
            columns, places = self._columns[i]
            outputs = weights.pairs[columns, 0]
            follows = (low[:, columns] <= lots[:, None, None]) & (
                lots[:, None, None] < high[:, columns]
            )
            inside = np.flatnonzero(follows.any(axis=(1, 2)))
            drawn = member.paths(
                state.members[i], record, len(inside), random if weights.alone else randoms[i]
            )
            for p, path in zip(inside, drawn, strict=True):
                paths[p][:, outputs] = np.where(follows[p], path[:, places], paths[p][:, outputs])
        added = (1.0 - recency) * weights.calibration.excess + self._unexcited(state, record)
        added *= np.isnan(record[:, : len(self.outputs)])
        return paths + np.sqrt(added) * lasting.standard_normal((count, 1, len(added.T)))

    def runner(self, state: EnsembleState) -> Runner:
        if self.weights.alone:
            return self.running[0].runner(state.members[0])
        return _EnsembleRunner(self, state)

    # Derivatives and steady states

    @cached_property
    def jacobian_lags(self) -> int:
        return max(each.jacobian_lags for each in self._predicting.values())

    def jacobians(self, state: EnsembleState, record: Floats) -> Floats:
        if self.weights.alone:
            return self.running[0].jacobians(state.members[0], record)
        out = np.zeros((len(record), len(self.outputs), record.shape[1], self.jacobian_lags))
        through = self._mixture(state, record).slopes
        for i, member in self._predicting.items():
            slopes = member.jacobians(state.members[i], record)
            for k, o in enumerate(member.outputs):
                for c in np.flatnonzero((self.weights.pairs == (o, i)).all(axis=1)):
                    out[:, o, :, : slopes.shape[3]] += through[:, c, None, None] * slopes[:, k]
        return out

    @cached_property
    def integrates(self) -> Flags:
        ramps = self._table(1, (each.integrates[None] for each in self.running.values()))
        return self.weights.total(self.weights.packed[1][1:], ramps)[0] > 0

    def steady_state(self, point: OperatingPoint) -> OperatingPoint | None:
        points = self._steady_states(point)
        if any(each is None for each in points.values()):
            return None
        mixture = self._steady_mixture(points, point)
        rates = [[points[i].rate[o] if points.get(i) else 0.0 for o, i in self.weights.pairs]]
        return OperatingPoint(
            point.u, mixture.mean[0], self.weights.total(mixture.shares, np.array(rates))[0]
        )

    def steady_input(self, point: OperatingPoint) -> OperatingPoint | None:
        first, *others = self._simulating.values()
        return input_by_steady_states(self, point) if others else first.steady_input(point)

    def linearise(self, point: OperatingPoint, steady: bool) -> LinearSystem:
        """The members side by side, with their free-run weights."""
        systems, identity = [], np.eye(len(self.outputs))
        apart = steady and len(self._simulating) > 1  # then the point is only their average
        points, through = (
            self._steady_states(point) if apart else {},
            np.zeros(self.weights.used.shape),
        )
        through[tuple(self.weights.pairs.T[::-1])] = self._steady_mixture(points, point).slopes[0]
        found = {
            i: m.linearise(points.get(i) or point, steady) for i, m in self._simulating.items()
        }
        # A few members that swing round a point where the rest settle would make it look unstable.
        swings = [i for i in found if apart and _is_unstable(found[i])]
        if swings and (lost := through[swings].sum(axis=0)).max() < 0.5:
            found, through = {i: found[i] for i in found if i not in swings}, through / (1 - lost)
        for i, (a, b, c, d, e) in found.items():
            select = identity[list(self._simulating[i].outputs)]
            mix = (select * through[i]).T
            systems.append((a, b, mix @ c, mix @ d, e @ select))
        a_s, b_s, c_s, d_s, e_s = zip(*systems, strict=True)
        return LinearSystem(
            block_diag(*a_s), np.vstack(b_s), np.hstack(c_s), np.sum(d_s, axis=0), np.vstack(e_s)
        )

    def _steady_states(self, point: OperatingPoint) -> dict[int, Any]:
        return {i: member.steady_state(point) for i, member in self._simulating.items()}

    def _steady_mixture(self, points: dict[int, Any], default: OperatingPoint) -> Mixture:
        levels = [[(points.get(i) or default).y[o] for o, i in self.weights.pairs]]
        return self.weights.mixture(np.zeros((1, len(self.outputs))), np.array(levels))

    # The flat state: λ, then for each member its own past outputs and its hidden state

    def past(self, state: EnsembleState) -> Floats:
        return state.past[: self.longest_lag]

    def for_c(self) -> "Ensemble":
        filters = any(each.gap_filter for each in self.running.values())
        return Ensemble([each.for_c() for each in self.members], self.weights, filters)

    def hidden(self, state: EnsembleState) -> Floats:
        if self.weights.alone and not self.traces_gaps:
            return self.running[0].hidden(state.members[0])
        parts = [state.recency]
        for i, member in self.running.items():
            if lags := member.output_lags:
                parts.append(member.past(state.members[i])[:lags, list(member.outputs)].T.ravel())
            if self._filters(member):
                parts.append(GapState.start(member.outputs, lags).values)
            parts.append(member.hidden(state.members[i]))
        return np.concatenate(parts)

    def trace(
        self, past: Sequence[Expression], hidden: Expression, measured: Expression
    ) -> tuple[Expression, Expression]:
        if self.weights.alone and not self.traces_gaps:
            return self.running[0].trace(past, hidden, measured)
        q = len(self.outputs)
        recency, rest = where(measured, 1.0, hidden[:q]), hidden[q:]
        faded = recency * self.weights.handover
        kept = [where(faded < SPENT, 0.0, faded)]
        predicted: dict[tuple[int, int], Expression] = {}
        for i, member in self.running.items():
            own, lags, size = list(past), member.output_lags, member.hidden_size(len(past))
            earlier, gaps, rest = self._taken_in(member, rest, past, measured)
            for k, o in enumerate(member.outputs if lags else ()):
                own[o] = concat([0.0, earlier[k]])
            (means, after), rest = member.trace(own, rest[:size], measured), rest[size:]
            for k, o in enumerate(member.outputs):
                kept += [means[k], own[o][1:lags]] if lags else []
                predicted[o, i] = means[k]
            kept += [gaps, after]
        table = concat(predicted[o, i] for o, i in self.weights.pairs.tolist())
        return self.weights.trace(recency, table), concat(kept)

    def _taken_in(
        self, member: Model, flat: Expression, past: Sequence[Expression], measured: Expression
    ) -> tuple[Expression, Expression, Expression]:
        """A member's past outputs (k, L) and its filter after the last measurement; the rest."""
        own, lags = list(member.outputs), member.output_lags
        size = len(own) * lags
        earlier, rest = flat[:size].reshape(len(own), lags), flat[size:]
        if not lags:
            return earlier, rest[:0], rest
        values = concat(past[o][1] for o in own)
        if not self._filters(member):
            both = concat([where(measured[own], values, earlier[:, 0]), earlier.T[1:]])
            return both.reshape(lags, len(own)).T, rest[:0], rest
        carried = concat([earlier.T, rest[: size**2 + 2]])
        both = corrected(member.gap_filter, carried, values, measured[own])
        return both[:size].reshape(lags, len(own)).T, both[size:], rest[size**2 + 2 :]

    def trace_start(self, first: Expression, measured: Expression) -> Expression:
        if self.weights.alone and not self.traces_gaps:
            return self.running[0].trace_start(first, measured)
        parts: list[Any] = [np.ones(len(self.outputs))]
        for member in self.running.values():
            for o in member.outputs:
                level = where(measured[o], first[o], member.scaling[0, o])
                parts.append(level * np.ones(member.output_lags))
            if self._filters(member):
                # The first step counts the sample before the record as unmeasured.
                parts += [GapState.start(member.outputs, member.output_lags).values[:-1], -1.0]
            parts.append(member.trace_start(first, measured))
        return concat(parts)

    def _filters(self, member: Model) -> bool:
        return self.traces_gaps and member.gap_filter is not None

    # Describing

    def ranked(self, output: int) -> list[int]:
        """The numbers of the members that count for an output, by falling free-run weight."""
        numbers = np.flatnonzero(self.weights.used[:, output]).tolist()
        return sorted(numbers, key=lambda i: -self.weights.free_run[i, output])

    def size(self, output: int) -> int:
        return sum(self.members[i].size(output) for i in self.ranked(output))

    def reads(self, output: int) -> set[tuple[int, int]]:
        """The first member's: a hidden state has no lags to show."""
        return self.members[0].reads(output)

    def describe(self, output: int) -> list[str]:
        weights, ranked = self.weights, self.ranked(output)
        error = weights.calibration.error[output]
        validated = [] if np.isnan(error) else [f"held-out free-run error {error:.3g}"]
        if ranked == [0]:
            return self.members[0].describe(output) + validated
        lines = [f"ensemble of {len(ranked)} member{'s' * (len(ranked) > 1)}", *validated]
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
        squares = self.weights.total(self.weights.at(self._recency(state, record)), squares)
        return np.sqrt(squares + self._unexcited(state, record) / self.noise_std**2)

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

    @cached_property
    def _predicting(self) -> dict[int, Model]:
        return self._needed_for(self.weights.one_step > 0)

    @cached_property
    def _columns(self) -> dict[int, tuple[Ints, Ints]]:
        return {i: self.weights.columns(i, each.outputs) for i, each in self.running.items()}

    @cached_property
    def _places(self) -> list[list[list[int]]]:
        """The same as pairs of plain numbers, which index faster."""
        return [np.transpose(both).tolist() for both in self._columns.values()]

    def _needed_for(self, wanted: Flags) -> dict[int, Model]:
        """The members, cut down to the outputs wanted (K, q) of each."""
        rows = enumerate(np.flatnonzero(row).tolist() for row in wanted)
        return {i: self.members[i].only(outputs) for i, outputs in rows if outputs}

    def _table(self, n: int, results: Iterable[np.ndarray]) -> Floats:
        """(n, C) from the running members' results (at most n, k)."""
        table = np.zeros((n, len(self.weights.pairs)))
        for places, result in zip(self._places, results, strict=True):
            for column, place in places:
                table[: len(result), column] = result[:, place]
        return table

    def _each(
        self,
        method: Callable[[Model], Callable[[State, Floats, int], Any]],
        state: EnsembleState,
        record: Floats,
        horizon: int,
        recency: Floats,
    ) -> list[Any]:
        """The result of each member's method, along as much of the record as it has weight for."""
        predicting, simulating = (
            int(flags.nonzero()[0].max(initial=0)) + 1 for flags in (recency > 0, recency < 1)
        )

        def own(i: int) -> Any:
            stop = max(predicting * (i in self._predicting), simulating * (i in self._simulating))
            return method(self.running[i])(state.members[i], record[:stop], horizon)

        steps = len(record) * horizon * len(self.running)
        return in_parallel(own, self.running, steps > _WORTH_THREADS)

    def _mixture(self, state: EnsembleState, record: Floats) -> Mixture:
        means = (each.ahead(state.members[i], record, 1) for i, each in self.running.items())
        return self.weights.mixture(self._recency(state, record), self._table(len(record), means))

    def _recency(self, state: EnsembleState, record: Floats, horizon: int = 1) -> Floats:
        """(n, q), when the last horizon - 1 outputs before each sample are withheld."""
        recency = self.weights.recencies(state.recency, record)[:-1]
        if horizon > 1:
            times = np.arange(len(record))
            withheld = np.minimum(times, horizon - 1)
            recency = recency[times - withheld] * self.weights.handover ** withheld[:, None]
            recency[recency < SPENT] = 0.0
        return recency

    def _unexcited(self, state: EnsembleState, record: Floats) -> Floats | float:
        known = self.weights.calibration.excitation
        if not len(known.directions):
            return 0.0
        held = without_gaps(record, np.zeros((len(record), 0)), state.past[0])
        return known.variance(
            np.vstack([state.past[: excitation.MEMORY][::-1], held]), self.scaling
        )


def _is_unstable(system: LinearSystem) -> bool:
    return bool(np.abs(np.linalg.eigvals(system.A)).max(initial=0.0) > 1 + _ON_CIRCLE)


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
        weights, sample = self._weights, np.full(signals, np.nan)
        mean, table = np.zeros((1, len(self._recency))), np.zeros((1, len(weights.pairs)))
        row, scratch = table[0], np.empty((2, 0, 0))
        members = [
            (*weights.columns(i, runner.model.outputs), *runner.bind(signals))
            for i, runner in self._runners.items()
        ]
        average = bound(mix, *weights.packed, self._recency[None], table, mean, scratch)
        push = bound(_push, sample, mean[0], self._recency, weights.handover, self._past)

        def advance() -> float:
            for columns, own, given, means, step in members:
                given[:] = sample
                step()
                row[columns] = means[own]
            average()
            return push()

        return sample, mean[0], advance


@kernel
def _push(sample: Floats, mean: Floats, recency: Floats, handover: Floats, past: Floats) -> float:
    """Move the sample into the past, its gaps filled. Returns mean[0], or NaN on divergence."""
    for o in range(mean.size):
        recency[o] = fade(recency[o], handover[o], sample[o])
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

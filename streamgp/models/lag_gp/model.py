"""The lag GP as a model: the posteriors of its outputs at one moment."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models import gaps
from streamgp.models.expressions import Expression, concat
from streamgp.models.gaps import GapFilter, GapState
from streamgp.models.interface import (
    DIVERGED,
    LinearSystem,
    Model,
    Nonlinearity,
    OperatingPoint,
    Runner,
    first_values,
)
from streamgp.models.lag_gp import bands, equilibrium, opening, region
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.opening import Opening
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.runner import LagRunner, OpeningRunner
from streamgp.models.lag_gp.sensitivity import derivatives, feedback_lags
from streamgp.models.lag_gp.simulation import Simulator
from streamgp.models.lag_gp.state import LagState
from streamgp.threads import cached_property


@dataclass(frozen=True, eq=False)
class LagGP(Model):
    """One posterior for each output that it predicts. They may read each other's outputs."""

    family = "lag_gp"

    posteriors: list[Posterior]
    training: Callable[[], Floats] | None = None  # without it, a record starts at rest
    traces_opening: bool = False

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator.of([posterior.mean for posterior in self.posteriors])

    @cached_property
    def outputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(posterior.structure.output for posterior in self.posteriors)

    @cached_property
    def scaling(self) -> Floats:  # type: ignore[override]
        return self.posteriors[0].structure.scaling

    @cached_property
    def noise_std(self) -> Floats:  # type: ignore[override]
        return np.array([np.sqrt(each.noise) * each.structure.scale for each in self.posteriors])

    @cached_property
    def memory(self) -> int:  # type: ignore[override]
        return max(1, *(posterior.structure.memory + 1 for posterior in self.posteriors))

    @cached_property
    def longest_lag(self) -> int:  # type: ignore[override]
        return max(self.simulator.memory, 1)

    @cached_property
    def output_lags(self) -> int:  # type: ignore[override]
        return min(feedback_lags(self.posteriors) - 1, self.longest_lag)

    @cached_property
    def gap_filter(self) -> GapFilter | None:
        return self._gap_filter if self.output_lags else None

    @cached_property
    def _opening_factors(self) -> Floats | None:
        return self.training and opening.error_factors(
            self.simulator, self.training(), self.noise_std**2
        )

    @cached_property
    def _gap_filter(self) -> GapFilter:
        given = self.outputs, self.output_lags
        feedback = [each.mean.average_feedback(*given).ravel() for each in self.posteriors]
        spreads = np.array([each.structure.scale for each in self.posteriors])
        return GapFilter(np.array(feedback), np.square([self.noise_std, spreads]))

    # Predicting

    def start(self, record: Floats) -> LagState:
        history = np.tile(self.resting(record), (self.memory, 1))
        known = self.training and not np.isnan(first_values(record)[list(self.outputs)]).any()
        if not known or (factors := self._opening_factors) is None:
            return LagState.exactly(history)
        return LagState(history, history[:0], None, Opening(factors, factors[:, 0, :0]))

    def knowing(self, training: Callable[[], Floats]) -> "LagGP":
        return replace(self, training=training)

    def after(self, history: Floats) -> LagState:
        return LagState.exactly(history[-self.memory :])

    def filter_at(self, state: LagState) -> tuple[GapFilter, Floats]:
        """The filter for gaps, and a copy of its state."""
        own = state.gaps or GapState.start(self.outputs, self.output_lags)
        return self._gap_filter, own.part(self.outputs, self.output_lags)

    def run(self, state: LagState, record: Floats) -> tuple[Floats, LagState]:
        filled, moved = np.concatenate([state.history, record]), self.filter_at(state)
        corrections, start = self._corrections(state, record)
        means = self.simulator.run(filled, len(state.history), corrections, moved)
        after = state.after(record, filled, GapState(self.outputs, moved[1]), self.memory)
        return means, after._replace(opening=start.moved(len(record))) if start else after

    def ahead(self, state: LagState, record: Floats, horizon: int) -> Floats:
        if horizon == 1:
            return self._filled(state, record)[0]
        joined = np.concatenate([state.history, record])
        means = self.simulator.ahead(joined, len(state.history), horizon, self.filter_at(state))
        for known in range(
            1, min(opening.KNOWN, len(record) - horizon + 1) if state.opening else 0
        ):
            piece = record[: known + horizon].copy()
            piece[known:, list(self.outputs)] = np.nan
            means[len(piece) - 1] = self._filled(state, piece)[0][-1]
        return means

    def moments(self, state: LagState, record: Floats, horizon: int = 1) -> tuple[Floats, Floats]:
        means, filled = self._filled(state, record)
        means = means if horizon == 1 else self.ahead(state, record, horizon)
        if not (np.abs(means) < DIVERGED).all():
            return self._until_divergence(state, record, horizon, means)
        known = ~np.isnan(np.concatenate([state.lately, record]).take(self.outputs, axis=1))
        earlier, start = (
            gaps.covariance(*self.filter_at(state)),
            self._corrections(state, record)[1],
        )
        variance = bands.variance(
            self.posteriors, filled, known, horizon, earlier, self._unknown(state, start)
        )
        return means, variance[len(state.lately) :]

    def _corrections(self, state: LagState, record: Floats) -> tuple[Floats | None, Opening | None]:
        """Those (n, k) at the start of a record, and what they are made from."""
        if (start := state.opening) is None:
            return None, None
        piece = record[: opening.KNOWN]
        plain = self.simulator.run(np.concatenate([state.history, piece]), len(state.history))
        start = start.after(piece[:, list(self.outputs)] - plain)
        return start.corrections(len(record)), start

    def _unknown(self, state: LagState, start: Opening | None) -> Floats:
        """(k, j, L): the effects of the unknown part of a record's start, from `lately` on."""
        if start is None or not start.revealed.size:
            return np.zeros((len(self.outputs), 0, 0))
        return start.effects(self.noise_std**2)[:, max(start.age - len(state.lately), 0) :]

    def paths(
        self, state: LagState, record: Floats, count: int, random: np.random.Generator
    ) -> Floats:
        """Each path draws its weights and its unknown past once, and its noise at every step."""
        first, own = len(state.history) - len(state.lately), list(self.outputs)
        given, (gap_filter, flat) = np.concatenate([state.lately, record]), self.filter_at(state)
        sizes, axes = np.linalg.eigh(gaps.covariance(gap_filter, flat))
        root, flat[gaps.MISSED] = (axes * np.sqrt(np.abs(sizes)))[:, sizes > 0], 0.0
        before = np.concatenate([state.history[:first], given])
        filled, shifts = before.copy(), np.zeros((len(given), len(own)))
        corrections, start = self._corrections(state, record)
        shifts[len(state.lately) :] = 0.0 if corrections is None else corrections
        effects = self._unknown(state, start)[:, : len(given)]
        means = self.simulator.run(filled, first, shifts, (gap_filter, flat.copy()))
        paths = np.empty((count, len(record), len(own)))
        bounded = (np.abs(means) < DIVERGED).all(axis=1)
        stop = first + (len(given) if bounded.all() else int(bounded.argmin()))
        spread = np.zeros(means.shape)
        spread[: stop - first] = np.sqrt(
            bands.shock_variance(self.posteriors, filled[:stop], first)
        )
        for path in paths:
            drawn = []
            for posterior in self.posteriors:
                jolt = np.sqrt(posterior.noise) * random.standard_normal(len(posterior.rotated))
                drawn.append(replace(posterior, rotated=posterior.rotated + jolt).mean)
            filled[:] = before
            unknown = (root @ random.standard_normal(root.shape[1])).reshape(-1, len(own))
            filled[first - len(unknown) : first, own] += unknown[::-1]
            shocks = shifts + spread * random.standard_normal(spread.shape)
            unseen = random.standard_normal((len(own), effects.shape[2], 1))
            shocks[: effects.shape[1]] += (effects @ unseen)[:, :, 0].T
            Simulator.of(drawn).run(filled, first, shocks, (gap_filter, flat.copy()))
            path[:] = filled[len(state.history) :, own]
        return paths

    def runner(self, state: LagState) -> Runner:
        def fast(state: LagState) -> Runner:
            return LagRunner(
                self, self.simulator, state.history[-self.memory :], self.filter_at(state)
            )

        return OpeningRunner(self, state, fast) if state.opening else fast(state)

    def only(self, outputs: Sequence[int]) -> "LagGP":
        needed = set(outputs)
        while more := {s for o in needed for s, _ in self.reads(o) if s in self.outputs} - needed:
            needed |= more
        kept = [each for each in self.posteriors if each.structure.output in needed]
        return self if len(kept) == len(self.posteriors) else replace(self, posteriors=kept)

    # Derivatives and steady states

    @cached_property
    def jacobian_lags(self) -> int:
        return self.simulator.memory + 1

    def jacobians(self, state: LagState, record: Floats) -> Floats:
        filled = np.concatenate([state.history, record])
        return derivatives(self.posteriors, self.simulator, filled, len(state.history))

    @cached_property
    def integrates(self) -> Flags:
        return equilibrium.integrating([posterior.mean for posterior in self.posteriors])

    def steady_state(self, point: OperatingPoint) -> OperatingPoint | None:
        return equilibrium.steady_state(self, point)

    def steady_input(self, point: OperatingPoint) -> OperatingPoint | None:
        return equilibrium.steady_input(self, point)

    def linearise(self, point: OperatingPoint, steady: bool) -> LinearSystem:
        gains = equilibrium.gains_at(self, point)
        return equilibrium.observer_form(gains[:, self.outputs], gains[:, len(point.y) :])

    # The flat state. Only for C has it a hidden part, which is the opening

    def past(self, state: LagState) -> Floats:
        return state.history[::-1][: self.longest_lag]

    def for_c(self) -> "LagGP":
        return replace(self, traces_opening=self._opening_factors is not None)

    def hidden(self, state: LagState) -> Floats:
        factors = self._opening_factors if self.traces_opening else None
        return np.zeros(0) if factors is None else opening.flat_start(factors)

    def trace_start(self, first: Expression, measured: Expression) -> Expression:
        return concat([self.hidden(LagState.exactly(np.zeros((0, 0))))])

    def trace(
        self, past: Sequence[Expression], hidden: Expression, measured: Expression
    ) -> tuple[Expression, Expression]:
        means = [each.mean for each in self.posteriors]
        totals = [mean.trace(past, self.outputs) for mean in means]
        plain = concat(map(MeanFunction.trace_limits, means, totals))
        if not self.traces_opening or (factors := self._opening_factors) is None:
            return plain, hidden
        values = [past[o][1] for o in self.outputs]
        coming, age = opening.trace(factors, hidden, values, measured[list(self.outputs)])
        totals = [total + coming[k, 0] for k, total in enumerate(totals)]
        return concat(map(MeanFunction.trace_limits, means, totals)), concat([coming, plain, age])

    # Describing

    def size(self, output: int) -> int:
        return len(self._posterior(output).rotated)

    def reads(self, output: int) -> set[tuple[int, int]]:
        pairs = self._posterior(output).structure.reads.tolist()
        return {(signal, lag) for signal, lag in pairs} - {(output, 0)}

    def describe(self, output: int) -> list[str]:
        posterior = self._posterior(output)
        structure, signals = posterior.structure, posterior.structure.window[:, 0].tolist()
        kind = f"linear, {self.size(output)} features"
        if signals:
            p = max(map(signals.count, set(signals)))
            shape = f"p = {p}, H = {structure.depth}, r = {len(structure.projection)}"
            sizes = f"{posterior.active.size} active windows, {self.size(output)} features"
            kind = f"nonlinear ({shape}), {sizes}"
        lines = [kind, *super().describe(output)[1:]]
        if structure.base:
            others = len(structure.base) - 1
            lines.append(f"averaged with {others} other candidates, whose weights are fixed")
        if limits := [f"{limit:g}" for limit in structure.limits if math.isfinite(limit)]:
            lines.append(f"saturates at {' and '.join(limits)}")
        return lines

    def widening(self, state: LagState, record: Floats) -> Floats:
        filled = self._filled(state, record)[1][len(state.history) - self.memory :]
        return np.column_stack([region.widening(p, filled, self.memory) for p in self.posteriors])

    def nonlinearity(self, output: int) -> Nonlinearity | None:
        """The mean's own, or if it has none, that of its last nonlinear summand."""
        parts = self._posterior(output).mean.summands
        for part in reversed(parts):
            if part.heights.size:
                where = part.reads, part.offsets, part.projection, part.centres
                return Nonlinearity(*where, part.curves, len(parts))
        return None

    def _posterior(self, output: int) -> Posterior:
        return self.posteriors[self.outputs.index(output)]

    def _filled(self, state: LagState, record: Floats) -> tuple[Floats, Floats]:
        """One-step predictions (n, k), and the history and the record with their gaps filled."""
        filled = np.concatenate([state.history, record])
        given = len(state.history), self._corrections(state, record)[0], self.filter_at(state)
        return self.simulator.run(filled, *given), filled

    def _until_divergence(
        self, state: LagState, record: Floats, horizon: int, means: Floats
    ) -> tuple[Floats, Floats]:
        """The moments of a run that diverges: from there on, its variance is infinite."""
        variances = np.full(means.shape, np.inf)
        if stop := int((np.abs(means) < DIVERGED).all(axis=1).argmin()):
            variances[:stop] = self.moments(state, record[:stop], horizon)[1]
        return means, variances

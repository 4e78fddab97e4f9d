"""Local search from one fit: take every move that lowers the cost, while the work lasts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.selection.lag_gp.directions import improve
from streamgp.selection.lag_gp.fitting import Fit, Fitter
from streamgp.selection.lag_gp.moves import (
    LENGTH_SCALE_MOVES,
    LINEAR_MOVES,
    MOVES,
    Context,
    Move,
    longer_window,
    with_rate,
)
from streamgp.selection.lag_gp.rating import Rating, may_run_away, one_step_cost
from streamgp.selection.lag_gp.structure import ModelStructure

_CLEAR_GAIN = 0.02
_TOLERANCE = 1e-3  # a cost is about the log of an error, so this is 0.1%
_FAR_BEHIND = 0.1  # a fit that loses this much one step ahead is not simulated
_LEAST_IMPROVEMENT = 3e-4


@dataclass(eq=False)
class LocalSearch:
    """One start of the local search. It can be paused, and carried on at a later refit.

    `expected_gains` holds what each move may gain, and the best is tried next. A move that fails
    drops to zero; one that gains keeps that gain, and gives a share of it to all the others.
    """

    context: Context
    fit: Fit
    expected_gains: Floats
    rating: Rating
    spent: float = 0.0  # work
    resumed_at: float = np.inf  # the cost at which it took over from an earlier refit

    @classmethod
    def start(
        cls,
        context: Context,
        fit: Fit,
        expected_improvement: float,
        steps: int = 0,
        expected_gains: Floats | None = None,
    ) -> "LocalSearch":
        """Start from a fit, after `steps` steps on its directions."""
        fit = improve(context.fitter, fit, steps, 2 * _TOLERANCE)
        fresh = expected_improvement * _shares(context, fit)
        if expected_gains is not None and len(expected_gains) == len(fresh):
            fresh += expected_gains
        return cls(context, fit, fresh, context.rate(context.fitter, fit))

    @property
    def cost(self) -> float:
        return self.rating.cost

    @property
    def expected_improvement(self) -> float:
        """What the next move may gain; zero once the start has ended."""
        return (
            float(self.expected_gains.max())
            if self.expected_gains.max() > _LEAST_IMPROVEMENT
            else 0.0
        )

    def enlarge(self, fitter: Fitter, patient: bool) -> None:
        """Carry on with far more data, which show detail too faint for the search's share of them.

        That is a long filter's tail and, if `patient`, a dependence on z's rate of change. The
        rating stays, to be comparable.
        """
        structure = self.fit.structure
        if 16 <= structure.p < 48:
            structure = next(longer_window(self.context, self.fit), structure)
        if not structure.window or (fit := fitter.fit(structure)) is None:
            return
        if may_run_away(fit := improve(fitter, fit, 1, 0.2 * _TOLERANCE)):
            return
        self.fit = fit
        for richer in with_rate(self.context, self.fit) if patient else ():
            if (fit := fitter.fit(richer, 2)) is not None:
                fit = improve(fitter, fit, 3, 0.2 * _TOLERANCE)
                gain = (self.fit.evidence.cost - fit.evidence.cost) / fit.rows
                if gain > _CLEAR_GAIN and not may_run_away(fit):
                    self.fit = fit

    def encourage(self, gain: float) -> None:
        self.expected_gains += gain * _shares(self.context, self.fit)

    def advance(self, until: float) -> None:
        """Search until no move helps, or the fitter's work reaches `until`."""
        while self.expected_improvement and self.context.fitter.work < until:
            self.step()

    def step(self) -> "LocalSearch | None":
        """Try the most promising move. If it adds a direction, the start without it is returned.

        A second direction can stand in for lags that the first still lacks, and it slows every
        later move, so the plainer model stays in the search.
        """
        index, before = int(self.expected_gains.argmax()), self.context.fitter.work
        plainer = replace(
            self,
            expected_gains=np.where(
                np.arange(len(self.expected_gains)) == index, 0.0, self.expected_gains
            ),
        )
        gain = min(self._try(_moves(self.context, self.fit)[index]), 1.0)
        self.encourage(gain)
        self.expected_gains[index] = gain
        self.spent += self.context.fitter.work - before
        return (
            plainer
            if len(self.fit.structure.length_scales) > len(plainer.fit.structure.length_scales)
            else None
        )

    def _try(self, move: Move) -> float:
        """Take the first of a move's fits that lowers the cost. Returns the gain."""
        fitter, current = self.context.fitter, self.fit
        baseline = one_step_cost(fitter, current)
        for start in self._fits(move):
            behind = one_step_cost(fitter, start) - baseline
            candidate = improve(fitter, start, move.steps, 2 * _TOLERANCE, behind)
            far_behind = one_step_cost(fitter, candidate) > baseline + _FAR_BEHIND
            if candidate is current or (far_behind and not self.rating.regularisations):
                continue
            rating = self.context.rate(fitter, candidate)
            gain, smaller = (
                self.cost - rating.cost,
                _size(candidate.structure) < _size(current.structure),
            )
            if gain > (0.0 if smaller else _TOLERANCE):
                self.fit, self.rating = candidate, rating
                return gain
        return 0.0

    def _fits(self, move: Move) -> Iterator[Fit]:
        if move.structures is None:
            yield self.fit
            return
        seen = {_identity(self.fit.structure)}
        for structure in move.structures(self.context, self.fit):
            if _identity(structure) not in seen and self.context.space.allows(structure):
                seen.add(_identity(structure))
                if (fit := self.context.fitter.fit(structure, move.rounds)) is not None:
                    yield fit


def _moves(context: Context, fit: Fit) -> tuple[Move, ...]:
    if context.length_scales_only:
        return LENGTH_SCALE_MOVES
    return MOVES if fit.structure.window else LINEAR_MOVES


def _shares(context: Context, fit: Fit) -> Floats:
    return np.array([move.share for move in _moves(context, fit)])


def _size(structure: ModelStructure) -> int:
    return len(structure.linear) + len(structure.window) + structure.depth


def _identity(structure: ModelStructure) -> tuple[object, ...]:
    arrays = structure.length_scales.tobytes(), structure.directions.tobytes()
    return structure.linear, structure.window, structure.depth, structure.smooth, *arrays

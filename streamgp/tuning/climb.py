"""Local search from one fit: take every move that lowers the cost, while the work lasts."""

from dataclasses import dataclass, field

from streamgp.tuning.design import Design
from streamgp.tuning.directions import improve
from streamgp.tuning.fitting import Fit
from streamgp.tuning.moves import LINEAR_MOVES, MOVES, Context, Move
from streamgp.tuning.rating import Rating, one_step_cost

_TOLERANCE = 1e-3  # a cost is about the log of an error, so this is 0.1%
_HOPELESS = 0.1  # a fit that loses this much one step ahead is not simulated


@dataclass(eq=False)
class Climb:
    """One line of the search. It can be paused, and carried on at a later refit."""

    context: Context
    fit: Fit
    turn: int = 0  # which move is next
    failures: int = 0  # moves in a row that gained nothing
    rating: Rating = field(init=False)

    def __post_init__(self) -> None:
        self.rating = self.context.rate(self.context.fitter, self.fit)

    @classmethod
    def polished(cls, context: Context, fit: Fit, steps: int, turn: int = 0) -> "Climb":
        """Start from a fit whose directions are improved first."""
        return cls(context, improve(context.fitter, fit, steps, _TOLERANCE), turn)

    @property
    def cost(self) -> float:
        return self.rating.cost

    @property
    def moves(self) -> tuple[Move, ...]:
        return MOVES if self.fit.design.window else LINEAR_MOVES

    @property
    def finished(self) -> bool:
        return self.failures >= len(self.moves)

    def advance(self, until: float) -> None:
        """Climb until no move helps, or the fitter's work reaches `until`."""
        while not self.finished and self.context.fitter.work < until:
            gain = self._try(self.moves[self.turn % len(self.moves)], until)
            self.failures = 0 if gain > 0 else self.failures + 1
            self.turn += gain < 10 * _TOLERANCE  # a move that pays well is repeated

    def _try(self, move: Move, until: float) -> float:
        """Take the first of a move's designs that lowers the cost. Returns the gain."""
        context, fitter, current = self.context, self.context.fitter, self.fit
        seen, standing = {_identity(current.design)}, one_step_cost(fitter, current)
        for design in move.designs(context, current):
            if _identity(design) in seen or not context.space.allows(design):
                continue
            seen.add(_identity(design))
            if (trial := fitter.fit(design, move.rounds)) is not None:
                behind = one_step_cost(fitter, trial) - standing
                trial = improve(fitter, trial, move.steps, 2 * _TOLERANCE, behind)
                if standing - one_step_cost(fitter, trial) > 20 * _TOLERANCE:
                    trial = improve(fitter, trial, move.steps, 2 * _TOLERANCE)
                if self.rating.trusts or one_step_cost(fitter, trial) < standing + _HOPELESS:
                    rating = context.rate(fitter, trial)
                    gain = self.cost - rating.cost
                    import os
                    if os.environ.get("DBG") == "2": print("   %-22s"%move.designs.__name__, _size(trial.design), trial.design.widths.round(2), trial.n_features, "%.4f %.4f sim %.4g"%(rating.cost, gain, rating.free_run), rating.trusts, int(fitter.work/1e3), "*"*(gain>_TOLERANCE))
                    if gain > (0.0 if sum(_size(design)) < sum(_size(current.design)) else _TOLERANCE):
                        self.fit, self.rating = trial, rating
                        return gain
            if fitter.work >= until:
                break
        return 0.0


def _size(design: Design) -> tuple[int, int, int]:
    return len(design.linear), len(design.window), design.depth


def _identity(design: Design) -> tuple[object, ...]:
    arrays = design.widths.tobytes(), design.directions.tobytes()
    return design.linear, design.window, design.depth, *arrays

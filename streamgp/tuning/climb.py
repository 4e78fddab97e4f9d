"""Local search from one fit: take every move that lowers the cost, while the work lasts."""

from dataclasses import dataclass, field

import numpy as np

from streamgp.tuning.design import Design
from streamgp.tuning.directions import improve
from streamgp.tuning.fitting import Fit
from streamgp.tuning.moves import LINEAR_MOVES, MOVES, Context, Move

_TOLERANCE = 1e-3  # a cost is about the log of an error, so this is 0.1%


@dataclass(eq=False)
class Climb:
    """One line of the search. It can be paused, and carried on at a later refit."""

    context: Context
    fit: Fit
    turn: int = 0  # which move is next
    failures: int = 0  # moves in a row that gained nothing
    trail: list[Design] = field(default_factory=list)  # where it has been

    @property
    def moves(self) -> tuple[Move, ...]:
        return MOVES if self.fit.design.window else LINEAR_MOVES

    @property
    def finished(self) -> bool:
        return self.failures >= len(self.moves)

    def advance(self, until: float) -> None:
        """Climb until no move helps, or the fitter's work reaches `until`."""
        while not self.finished and self.context.fitter.work < until:
            before = self.fit.cost
            if self._try(self.moves[self.turn % len(self.moves)], until):
                self.failures = 0
                if before - self.fit.cost > 10 * _TOLERANCE:
                    continue  # the same move again
            else:
                self.failures += 1
            self.turn += 1

    def polish(self, steps: int) -> None:
        """Improve the directions."""
        self.fit = improve(self.context.fitter, self.fit, steps, _TOLERANCE)

    def _try(self, move: Move, until: float) -> bool:
        fitter, current = self.context.fitter, self.fit
        seen = {_shape(current.design)}
        for design in move.designs(self.context, current):
            if _shape(design) in seen or not self.context.space.allows(design):
                continue
            seen.add(_shape(design))
            trial = fitter.fit(design, move.rounds)
            if trial is not None:
                trial = improve(fitter, trial, move.steps, 2 * _TOLERANCE, current.cost)
                smaller = sum(_shape(design)[:3]) < sum(_shape(current.design)[:3])
                import os

                if os.environ.get("DBG") == "2":
                    print(
                        "   %-22s" % move.designs.__name__,
                        _shape(trial.design)[:4],
                        trial.n_features,
                        "%.4f %.4f sim %.4g"
                        % (trial.cost, trial.cost - current.cost, trial.free_run),
                        int(fitter.work / 1e3),
                        "*" * (trial.cost < current.cost - (0.0 if smaller else _TOLERANCE)),
                    )
                if trial.cost < current.cost - (0.0 if smaller else _TOLERANCE):
                    self.trail.append(current.design)
                    self.fit = trial
                    if move.steps and current.cost - trial.cost > 20 * _TOLERANCE:
                        self.polish(4)
                    return True
            if fitter.work >= until:
                break
        return False


def _shape(design: Design) -> tuple:
    sizes = len(design.linear), len(design.window), design.depth
    return (
        *sizes,
        tuple(np.round(design.widths, 2).tolist()),
        design.linear,
        design.window,
        design.directions.tobytes(),
    )

"""Share the work among several local searches, and carry the best on to the next refit."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats
from streamgp.selection.lag_gp.fitting import Fitter
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.structure import ModelStructure

_OPTIMISM = 5.0  # expected improvements by which a start may lag the best and still be followed
_SAME = 0.003  # starts whose costs are this close have found the same model
_STILL_IN_THE_RACE = 0.2


@dataclass(frozen=True, eq=False)
class WarmStart:
    """Where a start of the local search stopped."""

    structure: ModelStructure
    expected_gains: Floats


def by_cost(starts: list[LocalSearch]) -> list[LocalSearch]:
    return sorted(starts, key=lambda start: start.cost)


def distinct(starts: list[LocalSearch]) -> list[LocalSearch]:
    """From best to worst, without those that repeat a better one."""
    kept: list[LocalSearch] = []
    costs: dict[tuple[bool, ...], float] = {}  # of each family's last one kept
    for start in by_cost(starts):
        if start.cost - costs.get(family := _family(start), -np.inf) >= _SAME:
            kept.append(start)
            costs[family] = start.cost
    return kept


def share_work(
    starts: list[LocalSearch], fitter: Fitter, allowance: float, slack: float = 0.0
) -> None:
    """Move by move, advance the starts that may yet win; a better start gets more of the work.

    Starts that branch off are appended.
    """
    until = fitter.work + allowance
    while fitter.work < until:
        ranked = distinct(starts)
        promising = [c for c in ranked if c.expected_improvement and _behind(c, ranked[0]) < slack]
        if not promising:
            return
        spent = [each.spent + 0.02 * allowance for each in promising]
        start = promising[np.ldexp(spent, _ranks(promising)).argmin()]
        if (plainer := start.step()) is not None:
            starts.append(plainer)


def warm_starts_of(starts: list[LocalSearch]) -> list[WarmStart]:
    """The best start of each family that has a chance, and the best linear one; best first."""
    bests: dict[tuple[bool, ...], LocalSearch] = {}
    for start in by_cost(starts):
        bests.setdefault(_family(start), start)
    ranked = list(bests.values())
    linear = [start for start in ranked if not start.fit.structure.window][:1]
    kept = [c for c in ranked if _behind(c, ranked[0]) < _STILL_IN_THE_RACE or c in linear]
    return [WarmStart(start.fit.structure, start.expected_gains) for start in kept]


def _behind(start: LocalSearch, best: LocalSearch) -> float:
    return start.cost - _OPTIMISM * start.expected_improvement - best.cost


def _family(start: LocalSearch) -> tuple[bool, ...]:
    """Kinds of model that a local search hardly moves between."""
    structure, space = start.fit.structure, start.context.space
    fed_back = min(structure.in_window, default=space.outputs) < space.outputs
    directions = bool(structure.window), len(structure.length_scales) > 1
    return *directions, fed_back, space.output in space.lags, space.integrator


def _ranks(ranked: list[LocalSearch]) -> list[int]:
    """0 for the best start, 1 for the best of each other family, and more for their followers."""
    families = list(map(_family, ranked))
    return [bool(k) + 2 * families[:k].count(family) for k, family in enumerate(families)]

"""Share the work among several lines of local search, and carry the best on to the next refit."""

from dataclasses import dataclass

from streamgp.compiled import Floats
from streamgp.selection.lag_gp.fitting import Fitter
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.structure import ModelStructure

_OPTIMISM = (
    5.0  # a line is followed while it lags the best by less than this many of its expected_gains
)
_SAME = 0.003  # lines whose costs are this close have found the same model
_STILL_IN_THE_RACE = 0.2


@dataclass(frozen=True, eq=False)
class WarmStart:
    """Where a line of the search stopped."""

    design: ModelStructure
    expected_gains: Floats


def by_cost(lines: list[LocalSearch]) -> list[LocalSearch]:
    return sorted(lines, key=lambda line: line.cost)


def distinct(lines: list[LocalSearch]) -> list[LocalSearch]:
    """From best to worst, without those that repeat a better one."""
    kept: list[LocalSearch] = []
    for line in by_cost(lines):
        if not any(_family(c) == _family(line) and line.cost - c.cost < _SAME for c in kept):
            kept.append(line)
    return kept


def share_work(
    lines: list[LocalSearch], fitter: Fitter, allowance: float, slack: float = 0.0
) -> None:
    """Move by move, advance the lines that may yet win; a better line gets more of the work.

    Lines that branch off are appended.
    """
    until = fitter.work + allowance
    while fitter.work < until:
        ranked = distinct(lines)
        hopeful = [c for c in ranked if c.hope and _behind(c, ranked[0]) < slack]
        if not hopeful:
            return
        line = min(hopeful, key=lambda c: (c.spent + 0.02 * allowance) * 2.0 ** _rank(c, hopeful))
        if (plainer := line.step()) is not None:
            lines.append(plainer)


def warm_starts_of(lines: list[LocalSearch]) -> list[WarmStart]:
    """The best line of each family that still has a chance, and the best linear one; best first."""
    bests: dict[tuple[bool, ...], LocalSearch] = {}
    for line in by_cost(lines):
        bests.setdefault(_family(line), line)
    ranked = list(bests.values())
    linear = [line for line in ranked if not line.fit.design.window][:1]
    kept = [c for c in ranked if _behind(c, ranked[0]) < _STILL_IN_THE_RACE or c in linear]
    return [WarmStart(line.fit.design, line.expected_gains) for line in kept]


def _behind(line: LocalSearch, best: LocalSearch) -> float:
    return line.cost - _OPTIMISM * line.hope - best.cost


def _family(line: LocalSearch) -> tuple[bool, ...]:
    """Kinds of model that a local search hardly moves between."""
    design, space = line.fit.design, line.context.space
    fed_back = any(tap[0] < space.outputs for tap in design.window)
    directions = bool(design.window), len(design.widths) > 1
    return *directions, fed_back, space.output in space.lags, space.integrator


def _rank(line: LocalSearch, ranked: list[LocalSearch]) -> int:
    """0 for the best line, 1 for the best of each other family, and more for their followers."""
    better = ranked[: ranked.index(line)]
    return bool(better) + 2 * sum(_family(other) == _family(line) for other in better)

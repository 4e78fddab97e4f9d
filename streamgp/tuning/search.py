"""The structure search for one output: several lines of local search that share the work."""

from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.records.taps import Tap
from streamgp.tuning import work
from streamgp.tuning.climb import Climb
from streamgp.tuning.design import NONLINEAR, Design
from streamgp.tuning.fitting import Fit, Fitter
from streamgp.tuning.moves import FIRST_WIDTH, Context, fewer_directions
from streamgp.tuning.proposals import propose
from streamgp.tuning.space import Space, lags_of
from streamgp.tuning.steering import relevant_lags

_FEWEST_ROWS_FOR_NONLINEAR = 48
_MARGIN = 12  # lags beyond a peak of the lag tracker
_NEW_DATA = 0.02  # the hope that a new sample gives an old line
_OPTIMISM = 5.0  # a line is followed while it lags the best by less than this many of its hopes
_SAME = 0.003  # lines whose costs are this close have found the same model
_OUTCLASSED = 0.3
_GROWING = 0.03  # a hope
_BROAD = 0.15


@dataclass(frozen=True, eq=False)
class Lead:
    """Where a line of the search stopped, for the next refit to carry on."""

    design: Design
    hopes: Floats


def first_context(fitter: Fitter, space: Space, leads: list[Lead]) -> Context:
    """Ask the lag tracker what the best model so far leaves unexplained, and reach that far."""
    sample, peaks = fitter.sample, []
    near = space.within(sample.reach)
    if sample.scored.sum() >= _FEWEST_ROWS_FOR_NONLINEAR:
        earlier = near.restrict(leads[0].design) if leads else None
        design = earlier or near.linear(near.leading([space.output], 4))
        if (fit := fitter.fit(design, rounds=0 if earlier else 1)) is not None:
            peaks = relevant_lags(sample, space, np.where(fit.used, fit.residual, np.nan))
            fitter.work += work.lag_tracker(len(sample), len(space.lags))
    far = max((lag + _MARGIN for signal, lag in peaks[:2] if signal != space.output), default=0)
    if far > sample.reach:
        fitter.sample, fitter.costs = sample.reaching(min(far, int(sample.age.max()) // 2)), {}
    return Context(fitter, space.within(fitter.sample.reach), peaks)


def search(context: Context, leads: list[Lead], allowance: float, fresh: bool, broad: bool) -> list[Climb]:
    """Every line, from best to worst.

    Earlier leads are carried on. New nonlinear lines are opened if `fresh` or if there is none.
    If `broad`, lines a little behind are followed too, since their models may be averaged.
    """
    fitter = context.fitter
    spaces = [context.space, *special_spaces(context.space)]
    lines = [line for lead in leads if (line := _resume(context, spaces, lead))]
    lines += _plainer(lines)
    fresh = fresh or not any(line.fit.design.window for line in lines)
    linear: list[Climb] = []
    for space in spaces:
        own = [line for line in lines if line.context.space is space and not line.fit.design.window]
        lines = [line for line in lines if line not in own]
        if fresh or (space is context.space and not own):
            own += _first_linear(replace(context, space=space))
        if own:
            linear.append(line := min(own, key=_cost))
            if line.cost < min(map(_cost, lines), default=np.inf) + _OUTCLASSED:
                line.advance(fitter.work + allowance * (0.1 if space is context.space else 0.03))
    if fresh:
        best_run = min((line.rating.free_run for line in linear), default=0.0)
        for line in linear:
            hopeful = line is linear[0] or line.rating.free_run < 1.5 * best_run
            if hopeful and line.fit.rows >= _FEWEST_ROWS_FOR_NONLINEAR:
                lines += _openings(line, line is linear[0], fitter.work + 0.12 * allowance)
    lines += linear
    share_work(lines, fitter, 0.8 * allowance, _BROAD * broad)
    return sorted(lines, key=_cost)


def share_work(lines: list[Climb], fitter: Fitter, allowance: float, slack: float = 0.0) -> None:
    """Move by move, advance the lines that may yet win; a better line gets more of the work."""
    until = fitter.work + allowance
    while fitter.work < until and lines:
        ranked = distinct(lines)
        hopeful = [c for c in ranked if c.hope and c.cost - ranked[0].cost < slack + _OPTIMISM * c.hope]
        if not hopeful:
            return
        line = min(hopeful, key=lambda c: (c.spent + 0.02 * allowance) * 2.0 ** _rank(c, hopeful))
        import os
        if os.environ.get("DBG") == "2": print("  line", lines.index(line), family(line), [(round(_cost(c),3), round(c.hope,3)) for c in ranked], len(fitter.sample), end="")
        if (plainer := line.step()) is not None:
            lines.append(plainer)


def leads_of(lines: list[Climb]) -> list[Lead]:
    """The best line of each family that still has a chance, and the best linear one; best first."""
    bests: dict[tuple[bool, ...], Climb] = {}
    for line in sorted(lines, key=_cost):
        bests.setdefault(family(line), line)
    ranked = list(bests.values())
    linear = [line for line in ranked if not line.fit.design.window][:1]
    kept = [c for c in ranked if c.cost - ranked[0].cost < 0.2 + _OPTIMISM * c.hope or c in linear]
    return [Lead(line.fit.design, line.hopes) for line in kept]


def family(line: Climb) -> tuple[bool, ...]:
    """Models that a local search hardly moves between."""
    design, space = line.fit.design, line.context.space
    fed_back = any(tap[0] < space.outputs for tap in design.window)
    return bool(design.window), len(design.widths) > 1, fed_back, space.output in space.lags, space.integrator


def distinct(lines: list[Climb]) -> list[Climb]:
    """From best to worst, without those that repeat a better one."""
    kept: list[Climb] = []
    for line in sorted(lines, key=_cost):
        if not any(family(c) == family(line) and line.cost - c.cost < _SAME for c in kept):
            kept.append(line)
    return kept


def _rank(line: Climb, ranked: list[Climb]) -> int:
    """0 for the best line, 1 for the best of each other family, and more for their followers."""
    better = ranked[: ranked.index(line)]
    return bool(better) + 2 * sum(family(other) == family(line) for other in better)


def _cost(line: Climb) -> float:
    return line.cost


def special_spaces(space: Space) -> list[Space]:
    """Narrower families that a local search would not find its way into."""
    spaces = []
    if space.differenced and not space.integrator and space.may_integrate:
        spaces.append(replace(space, integrator=True))
    if space.inputs and len(space.lags) > len(space.inputs) and not space.integrator:
        spaces.append(space.without_feedback())
    return spaces


def _resume(context: Context, spaces: list[Space], lead: Lead) -> Climb | None:
    space = next((each for each in reversed(spaces) if each.allows(lead.design)), spaces[0])
    design = space.restrict(lead.design)
    fit = design and context.fitter.fit(design)
    if fit is None:
        return None
    hope = _NEW_DATA + 30 / fit.rows
    line = Climb.start(_context_for(replace(context, space=space), fit), fit, hope, 0, lead.hopes)
    line.resumed_at = line.cost
    return line


def _plainer(lines: list[Climb]) -> list[Climb]:
    """The best line with one direction less, if no line is like that and it is still growing."""
    best = min(lines, key=_cost, default=None)
    if best is None or best.hope < _GROWING:
        return []
    rank = len(best.fit.design.widths) - 1
    if any(len(c.fit.design.widths) == rank and c.cost < best.cost + _OUTCLASSED for c in lines):
        return []
    fits = (best.context.fitter.fit(design, 2) for design in fewer_directions(best.context, best.fit))
    return [Climb.start(best.context, fit, 0.3, 3) for fit in fits if fit is not None]


def _context_for(context: Context, fit: Fit) -> Context:
    """A window of inputs alone stays so: outputs in it would gain early and lead astray."""
    fed_back = any(tap[0] < context.space.outputs for tap in fit.design.window)
    return replace(context, feedback_in_window=fed_back or not fit.design.window)


def _first_linear(context: Context) -> list[Climb]:
    """A linear model of modest order; with many inputs, on those that the tracker points to."""
    fitter, space = context.fitter, context.space
    signals = set(space.lags)
    if len(signals) > 12 and context.peaks:
        signals = {space.output, *(signal for signal, _ in context.peaks)}
    rows = int(fitter.sample.scored.sum())
    room = min(fitter.budget - 1, max(rows // 6, 2)) // max(len(signals), 1)
    count = min(room, 6 if space.output in space.lags else 16)
    taps = space.leading(signals, max(count, 1))
    fit = fitter.fit(space.linear(set(sorted(taps)[: fitter.budget - 1])), rounds=3)
    return [] if fit is None else [Climb.start(context, fit, 0.1)]


def _openings(linear: Climb, thorough: bool, until: float) -> list[Climb]:
    """Nonlinear starts on top of a linear fit."""
    context, fit = linear.context, linear.fit
    space, fitter = context.space, context.fitter
    priors = {group: prior for group, prior in fit.design.priors.items() if group != NONLINEAR}
    base = replace(fit.design, priors=priors)
    pool = context.pool(base)
    input_pool = {tap for tap in pool | {*base.linear} if tap[0] >= space.outputs}
    pools = [input_pool, pool] if space.output in space.lags else [input_pool]
    ranked = [[p.directions for p in propose(fitter, fit, taps)] for taps in pools]
    starts = [next(d for d in directions if len(d) == 1) for directions in ranked if any(len(d) == 1 for d in directions)]
    starts += [[{tap: 1.0}] for tap in sorted(space.leading([space.output], 1 + space.differenced))]
    essential = len(starts) if thorough else 1
    starts += [directions[rank] for rank in range(1 + 2 * thorough) for directions in ranked if rank < len(directions)]
    lines: list[Climb] = []
    for index, directions in enumerate(starts):
        if directions in starts[:index] or (index >= essential and fitter.work > until):
            continue
        if (opened := _open(context, base, directions)) is not None:
            line = Climb.start(_context_for(context, opened), opened, 0.0, 3)
            lines.append(line)
            line.encourage(max(linear.cost - line.cost, 0.0) + _NEW_DATA)
    return lines


def _open(context: Context, base: Design, directions: list[dict[Tap, float]]) -> Fit | None:
    design = base
    for direction in directions:
        design = design.with_direction(direction, FIRST_WIDTH)
    # Whatever filters the output's past filters the nonlinearity too.
    order = len(lags_of(base.linear).get(context.space.output, ()))
    for depth in (int(np.clip(order // 2, 1, 4)), 1):
        deep = replace(design, depth=depth)
        if context.space.allows(deep) and (fit := context.fitter.fit(deep, rounds=2)) is not None:
            return fit
    return None

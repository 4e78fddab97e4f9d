"""Where the lines of the structure search begin."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from streamgp.selection.lag_gp.fitting import Fit
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.moves import FIRST_WIDTH, Context, fewer_directions
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.lag_gp.proposals import propose
from streamgp.selection.lag_gp.space import lags_of
from streamgp.selection.lag_gp.structure import NONLINEAR, ModelStructure
from streamgp.signals.taps import Tap

_NEW_DATA = 0.02  # the hope that more data give a line
_MANY_SIGNALS = 12

Directions = list[dict[Tap, float]]


def resumed(context: Context, lead: WarmStart) -> list[LocalSearch]:
    """An earlier refit's line, on the present sample and within the present space."""
    design = context.space.restrict(lead.design)
    if design is None or (fit := context.fitter.fit(design)) is None:
        return []
    line = LocalSearch.start(
        _context_for(context, fit), fit, _NEW_DATA + 30 / fit.rows, 0, lead.expected_gains
    )
    line.resumed_at = line.cost
    return [line]


def plainer(line: LocalSearch) -> list[LocalSearch]:
    """A line with one direction less."""
    context = line.context
    fits = [context.fitter.fit(design, 2) for design in fewer_directions(context, line.fit)]
    return [LocalSearch.start(context, fit, 0.3, 3) for fit in fits if fit is not None]


def first_linear(context: Context) -> list[LocalSearch]:
    """A linear model of modest order; with many signals, on those that the tracker points to."""
    fitter, space = context.fitter, context.space
    signals = set(space.lags)
    if len(signals) > _MANY_SIGNALS and context.peaks:
        signals = {space.output, *(signal for signal, _ in context.peaks)}
    room = min(fitter.budget - 1, max(context.rows // 6, 2))
    count = int(np.clip(room // max(len(signals), 1), 1, 6 if space.output in space.lags else 16))
    for lags in dict.fromkeys((count, min(count, 2), 1)):  # gaps may leave no rows for many lags
        taps = sorted(space.leading(signals, lags))[: min(fitter.budget - 1, 3 + context.rows // 3)]
        fit = fitter.fit(space.linear(set(taps)), rounds=3)
        if fit is not None and (fit.rows >= context.rows / 8 or lags == 1):
            return [LocalSearch.start(context, fit, 0.1)]
    return []


def long_linear(context: Context) -> list[LocalSearch]:
    """A linear model with many input lags. A slow mode hardly shows one step ahead."""
    fitter, space = context.fitter, context.space
    outputs = space.leading(set(space.lags) - set(space.inputs), 4)
    room = min(fitter.budget - 1, context.rows // 5) - len(outputs)
    count = min(room // max(len(space.inputs), 1), 64)
    design = space.linear(outputs | space.leading(space.inputs, count))
    fit = fitter.fit(design, rounds=2) if count >= 16 else None
    return [] if fit is None else [LocalSearch.start(context, fit, 0.0)]


def nonlinear(linear: LocalSearch, thorough: bool, until: float) -> list[LocalSearch]:
    """Starts on top of a linear fit: the likeliest always, and others while the work lasts."""
    context, design = linear.context, linear.fit.design
    base = replace(design, priors={k: v for k, v in design.priors.items() if k != NONLINEAR})
    likeliest, others = _directions(linear, thorough)
    starts, lines = likeliest + others, []
    for index, directions in enumerate(starts):
        affordable = index < len(likeliest) or context.fitter.work <= until
        if affordable and directions not in starts[:index]:
            for fit in _opened(context, base, directions):
                lines.append(line := LocalSearch.start(_context_for(context, fit), fit, 0.0, 3))
                line.encourage(max(linear.cost - line.cost, 0.0) + _NEW_DATA)
    return lines


def _directions(linear: LocalSearch, thorough: bool) -> tuple[list[Directions], list[Directions]]:
    """The best proposals, the last output and its change; then pairs, and lesser proposals."""
    context, fit, space = linear.context, linear.fit, linear.context.space
    pool = context.pool(fit.design)
    pools = [{tap for tap in pool | {*fit.design.linear} if tap[0] >= space.outputs}]
    pools += [pool] * (space.output in space.lags)
    ranked = [[p.directions for p in propose(context.fitter, fit, taps)] for taps in pools]
    best = [single for each in ranked for single in [d for d in each if len(d) == 1][:1]]
    own = [[{tap: 1.0}] for tap in sorted(space.leading([space.output], 1 + space.differenced))]
    lesser = [each[rank] for rank in range(1 + 2 * thorough) for each in ranked if rank < len(each)]
    if not thorough:
        return (best + own)[:1], (best + own)[1:] + lesser
    return best + own, [a + b for a, b in combinations(best[:1] + own, 2) if a != b] + lesser


def _opened(context: Context, base: ModelStructure, directions: Directions) -> list[Fit]:
    design = base
    for direction in directions:
        design = design.with_direction(direction, FIRST_WIDTH)
    # Whatever filters the output's past filters the nonlinearity too. With no input, though,
    # the linear lags only stood in for it.
    order = len(lags_of(base.linear).get(context.space.output, ())) * bool(context.space.inputs)
    for depth in (int(np.clip(order // 2, 1, 4)), 1):
        deep = replace(design, depth=depth)
        if context.space.allows(deep) and (fit := context.fitter.fit(deep, rounds=2)) is not None:
            return [fit]
    return []


def _context_for(context: Context, fit: Fit) -> Context:
    """A window of inputs alone stays so: outputs in it would gain early and lead astray."""
    fed_back = any(tap[0] < context.space.outputs for tap in fit.design.window)
    return replace(context, feedback_in_window=fed_back or not fit.design.window)

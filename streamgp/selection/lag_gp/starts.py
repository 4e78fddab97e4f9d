"""The starts of the local search."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from streamgp.selection.lag_gp.fitting import Fit
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.moves import FIRST_LENGTH_SCALE, Context, fewer_directions
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.lag_gp.proposals import propose
from streamgp.selection.lag_gp.space import lags_of
from streamgp.selection.lag_gp.structure import NONLINEAR, ModelStructure
from streamgp.signals.taps import Tap

_NEW_DATA = 0.02  # the expected improvement that more data give a start
_MANY_SIGNALS = 12

Directions = list[dict[Tap, float]]


def resume(context: Context, warm_start: WarmStart) -> list[LocalSearch]:
    """An earlier refit's start, on the present data set and within the present space."""
    structure = context.space.restrict(warm_start.structure)
    if structure is None or (fit := context.fitter.fit(structure)) is None:
        return []
    start = LocalSearch.start(
        _context_for(context, fit), fit, _NEW_DATA + 30 / fit.rows, 0, warm_start.expected_gains
    )
    start.resumed_at = start.cost
    return [start]


def plainer(start: LocalSearch) -> list[LocalSearch]:
    """A start with one direction less."""
    context = start.context
    fits = [context.fitter.fit(structure, 2) for structure in fewer_directions(context, start.fit)]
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
    structure = space.linear(outputs | space.leading(space.inputs, count))
    fit = fitter.fit(replace(structure, smooth=True), rounds=3) if count >= 16 else None
    return [] if fit is None else [LocalSearch.start(context, fit, 0.0)]


def nonlinear(linear: LocalSearch, thorough: bool, until: float) -> list[LocalSearch]:
    """Starts on top of a linear fit: the likeliest always, and others while the work lasts."""
    context, structure = linear.context, linear.fit.structure
    base = replace(structure, priors={k: v for k, v in structure.priors.items() if k != NONLINEAR})
    likeliest, others = _directions(linear, thorough)
    guesses, starts = likeliest + others, []
    for index, directions in enumerate(guesses):
        affordable = index < len(likeliest) or context.fitter.work <= until
        if affordable and directions not in guesses[:index]:
            for fit in _opened(context, base, directions):
                starts.append(start := LocalSearch.start(_context_for(context, fit), fit, 0.0, 3))
                start.encourage(max(linear.cost - start.cost, 0.0) + _NEW_DATA)
    return starts


def _directions(linear: LocalSearch, thorough: bool) -> tuple[list[Directions], list[Directions]]:
    """The best proposals, the last output and its change; then pairs, and lesser proposals."""
    context, fit, space = linear.context, linear.fit, linear.context.space
    pool = context.pool(fit.structure)
    pools = [{tap for tap in pool | {*fit.structure.linear} if tap[0] >= space.outputs}]
    pools += [pool] * (space.output in space.lags)
    ranked = [[p.directions for p in propose(context.fitter, fit, taps)] for taps in pools]
    best = [single for each in ranked for single in [d for d in each if len(d) == 1][:1]]
    own = [[{tap: 1.0}] for tap in sorted(space.leading([space.output], 1 + space.differenced))]
    lesser = [each[rank] for rank in range(1 + 2 * thorough) for each in ranked if rank < len(each)]
    if not thorough:
        return (best + own)[:1], (best + own)[1:] + lesser
    return best + own, [a + b for a, b in combinations(best[:1] + own, 2) if a != b] + lesser


def _opened(context: Context, base: ModelStructure, directions: Directions) -> list[Fit]:
    structure = base
    for direction in directions:
        structure = structure.with_direction(direction, FIRST_LENGTH_SCALE)
    # Whatever filters the output's past filters the nonlinearity too. With no input, though,
    # the linear lags only stood in for it.
    order = len(lags_of(base.linear).get(context.space.output, ())) * bool(context.space.inputs)
    for depth in (int(np.clip(order // 2, 1, 4)), 1):
        deep = replace(structure, depth=depth)
        if context.space.allows(deep) and (fit := context.fitter.fit(deep, rounds=2)) is not None:
            return [fit]
    return []


def _context_for(context: Context, fit: Fit) -> Context:
    """A window of inputs alone stays so: outputs in it would gain early and lead astray."""
    fed_back = any(tap[0] < context.space.outputs for tap in fit.structure.window)
    return replace(context, feedback_in_window=fed_back or not fit.structure.window)

"""The structure search for one output: several lines of local search that share the work."""

from dataclasses import dataclass, replace

import numpy as np

from streamgp.records.taps import Tap
from streamgp.tuning.climb import Climb
from streamgp.tuning.design import NONLINEAR, Design
from streamgp.tuning.fitting import Fit, Fitter
from streamgp.tuning.moves import FIRST_WIDTH, Context
from streamgp.tuning.proposals import propose
from streamgp.tuning.space import Space, lags_of
from streamgp.tuning.steering import relevant_lags

FEWEST_ROWS_FOR_NONLINEAR = 48
_MARGIN = 12  # lags beyond a peak
_SLICES = 8
_SAME = 0.005  # lines whose costs are this close have found the same model


@dataclass(frozen=True)
class Lead:
    """Where a line of the search stopped, for the next refit to carry on."""

    design: Design
    turn: int


def first_context(fitter: Fitter, space: Space, leads: list[Lead]) -> Context:
    """Ask the lag tracker what a simple model leaves unexplained, and reach out that far."""
    sample, peaks = fitter.sample, []
    near = space.within(sample.reach)
    if sample.scored.sum() >= FEWEST_ROWS_FOR_NONLINEAR:
        designs = [near.linear(near.leading([space.output], 4))]
        designs += [
            lead.design for lead in leads if lead.design.window and near.allows(lead.design)
        ][:1] or [lead.design for lead in leads if near.allows(lead.design)][:1]
        for design in designs[-1:] if len(sample) > 2048 else designs:
            if (fit := fitter.fit(design, rounds=0)) is not None:
                found = relevant_lags(sample, space, np.where(fit.used, fit.residual, np.nan))
                peaks += [peak for peak in found if peak not in peaks]
                fitter.work += 500 + 0.3 * len(sample) * len(space.lags)
    farthest = max(
        (lag + _MARGIN for signal, lag in peaks[:2] if signal != space.output), default=0
    )
    if farthest > sample.reach:
        fitter.sample, fitter.costs = sample.reaching(min(farthest, int(sample.age.max()) // 2)), {}
    return Context(fitter, space.within(fitter.sample.reach), peaks)


def search(context: Context, leads: list[Lead], allowance: float, fresh: bool) -> list[Climb]:
    """The linear lines, then the nonlinear ones from best to worst.

    Earlier leads are carried on. New nonlinear lines are opened if `fresh` or if there is none.
    """
    fitter, until = context.fitter, context.fitter.work + allowance
    spaces = [context.space, *_special_spaces(context.space)]
    linear, lines = [], []
    for space in spaces:
        inner = replace(context, space=space)
        own = [lead for lead in leads if _home(spaces, lead.design) is space]
        lines += _resume(inner, [lead for lead in own if lead.design.window])
        earlier = _resume(inner, [lead for lead in own if not lead.design.window][:1])
        if space is context.space or earlier or fresh:
            starts = earlier + ([] if earlier and not fresh else _first_linear(inner))
            if starts:
                linear.append(min(starts, key=_cost))
                linear[-1].advance(
                    fitter.work + allowance * (0.1 if space is context.space else 0.04)
                )
    if fresh or not lines:
        best_run = min((line.rating.free_run for line in linear), default=0.0)
        for line in linear:
            hopeful = line is linear[0] or line.rating.free_run < 1.5 * best_run
            if hopeful and line.fit.rows >= FEWEST_ROWS_FOR_NONLINEAR:
                lines += _openings(line, line is linear[0], fitter.work + 0.15 * allowance)
    share_work(lines, fitter, until)
    return linear + sorted(lines, key=_cost)


def _cost(line: Climb) -> float:
    return line.cost


def _special_spaces(space: Space) -> list[Space]:
    """Narrower families that a local search would not find its way into."""
    spaces = []
    if space.differenced and not space.integrator and space.may_integrate:
        spaces.append(replace(space, integrator=True))
    if space.inputs and len(space.lags) > len(space.inputs) and not space.integrator:
        spaces.append(space.without_feedback())
    return spaces


def _home(spaces: list[Space], design: Design) -> Space | None:
    return next((space for space in reversed(spaces) if space.allows(design)), None)


def _resume(context: Context, leads: list[Lead]) -> list[Climb]:
    lines = []
    for lead in leads:
        if (fit := context.fitter.fit(lead.design)) is not None:
            lines.append(Climb.polished(context, fit, 2, lead.turn))
    return lines


def _first_linear(context: Context) -> list[Climb]:
    """A linear model of modest order; with many inputs, on those that the tracker points to."""
    fitter, space = context.fitter, context.space
    signals = set(space.lags)
    if len(signals) > 12 and context.peaks:
        signals = {space.output, *(signal for signal, _ in context.peaks)}
    rows = int(fitter.sample.scored.sum())
    room = min(fitter.budget - 1, max(rows // 6, 2)) // max(len(signals), 1)
    count = min(room, 4 if space.output in space.lags else 16)
    taps = space.leading(signals, max(count, 1))
    fit = fitter.fit(space.linear(set(sorted(taps)[: fitter.budget - 1])), rounds=3)
    return [] if fit is None else [Climb(context, fit)]


def _openings(linear: Climb, thorough: bool, until: float) -> list[Climb]:
    """Nonlinear starts on top of a linear fit."""
    context, fit = linear.context, linear.fit
    space, fitter = context.space, context.fitter
    base = replace(
        fit.design, priors={k: v for k, v in fit.design.priors.items() if k != NONLINEAR}
    )
    pool = context.pool(base)
    input_pool = {tap for tap in pool | {*base.linear} if tap[0] >= space.outputs}
    pools = [pool, input_pool] if space.output in space.lags else [input_pool]
    ranked = [[p.directions for p in propose(fitter, fit, taps)] for taps in pools]
    starts = [directions[0] for directions in ranked if directions]
    starts += [[{tap: 1.0}] for tap in sorted(space.leading([space.output], 1 + space.differenced))]
    if thorough:
        starts += [
            directions[rank] for rank in (1, 2) for directions in ranked if rank < len(directions)
        ]
    lines: list[Climb] = []
    for index, directions in enumerate(starts):
        if directions in starts[:index] or (lines and fitter.work > until):
            continue
        if (opened := _open(context, base, directions)) is not None:
            lines.append(Climb.polished(context, opened, 3))
    return lines


def _open(context: Context, base: Design, directions: list[dict[Tap, float]]) -> Fit | None:
    design = base
    for direction in directions:
        design = design.with_direction(direction, FIRST_WIDTH)
    # Whatever filters the output's past filters the nonlinearity too.
    order = len(lags_of(base.linear).get(context.space.output, ()))
    for depth in (int(np.clip(order // 2, 1, 4)), 1):
        if context.space.allows(deep := replace(design, depth=depth)):
            if (fit := context.fitter.fit(deep, rounds=2)) is not None:
                return fit
    return None


def share_work(lines: list[Climb], fitter: Fitter, until: float) -> None:
    """Hand out slices of the work: to the best line, unless another is behind on its share."""
    piece = max(until - fitter.work, 0.0) / _SLICES
    spent = dict.fromkeys(lines, 0.0)
    while fitter.work < until:
        ranked = sorted(lines, key=_cost)
        distinct = [
            b for a, b in zip([None, *ranked], ranked) if a is None or _cost(b) - _cost(a) > _SAME
        ]
        open_lines = [line for line in distinct if not line.finished]
        if not open_lines:
            return
        line = min(open_lines, key=lambda c: (spent[c] + piece) * 3.0 ** distinct.index(c))
        before = fitter.work
        import os

        if os.environ.get("DBG") == "2":
            print(
                "  line",
                lines.index(line),
                line.fit.design.window[:4],
                [round(_cost(c), 3) for c in lines],
            )
        line.advance(min(before + piece, until))
        spent[line] += fitter.work - before

"""The structure search for one output: several lines of local search that share the work."""

from dataclasses import replace

import numpy as np

from streamgp.selection.lag_gp import starts, work
from streamgp.selection.lag_gp.fitting import Fitter
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.moves import Context
from streamgp.selection.lag_gp.multistart import WarmStart, by_cost, share_work
from streamgp.selection.lag_gp.space import Space
from streamgp.selection.lag_gp.steering import relevant_lags

_FEWEST_ROWS_FOR_NONLINEAR = 48
_MARGIN = 12  # lags beyond a peak of the lag tracker
# Costs are about the log of an error.
_OUTCLASSED = 0.3
_GROWING = 0.03  # a hope
_BROAD = 0.5  # how far behind the best a line is still followed, if its model may be averaged


def first_context(fitter: Fitter, space: Space, warm_starts: list[WarmStart]) -> Context:
    """Ask the lag tracker what the best model so far leaves unexplained, and reach that far."""
    sample, peaks = fitter.sample, []
    near = space.within(sample.reach)
    if fitter.measured(space.output) >= _FEWEST_ROWS_FOR_NONLINEAR:
        earlier = near.restrict(warm_starts[0].design) if warm_starts else None
        design = earlier or near.linear(near.leading([space.output], 4))
        if (fit := fitter.fit(design, rounds=0 if earlier else 1)) is not None:
            peaks = relevant_lags(sample, space, np.where(fit.used, fit.residual, np.nan))
            fitter.work += work.lag_tracker(len(sample), len(space.lags))
    far = max((lag + _MARGIN for signal, lag in peaks[:2] if signal != space.output), default=0)
    if far > sample.reach:
        reach = max(min(far, int(sample.age.max()) // 2), sample.reach)
        fitter.sample, fitter.costs = sample.reaching(reach), {}
    return Context(fitter, space.within(fitter.sample.reach), peaks)


def search(
    context: Context, warm_starts: list[WarmStart], allowance: float, fresh: bool, broad: bool
) -> list[LocalSearch]:
    """Every line, from best to worst.

    Warm starts are carried on. New nonlinear lines are opened if `fresh` or if there is none.
    If `broad`, lines well behind are followed too, since their models may be averaged.
    """
    fitter = context.fitter
    contexts = [context, *(replace(context, space=space) for space in context.space.narrower())]
    homes = [_home(contexts, lead) for lead in warm_starts]
    resumed = [
        c for home, lead in zip(homes, warm_starts, strict=True) for c in starts.resumed(home, lead)
    ]
    lines = by_cost([line for line in resumed if line.fit.design.window])
    if lines and lines[0].hope >= _GROWING and not _has_plainer_rival(lines):
        lines += starts.plainer(lines[0])
    fresh = fresh or not lines

    linear: list[LocalSearch] = []
    for each in contexts:
        own = [c for c in resumed if c.context.space is each.space and not c.fit.design.window]
        if fresh or (each is context and not own):
            own += starts.first_linear(each)
        for line in by_cost(own)[:1]:
            linear.append(line)
            if all(line.cost < other.cost + _OUTCLASSED for other in lines):
                line.advance(fitter.work + allowance * (0.1 if each is context else 0.03))
    best_run = min((line.rating.free_run for line in linear), default=0.0)
    for line in linear if fresh else ():
        hopeful = line is linear[0] or line.rating.free_run < 1.5 * best_run
        if hopeful and line.fit.rows >= _FEWEST_ROWS_FOR_NONLINEAR:
            lines += starts.nonlinear(line, line is linear[0], fitter.work + 0.12 * allowance)

    lines += linear + (starts.long_linear(context) if broad else [])
    share_work(lines, fitter, 0.8 * allowance, _BROAD * broad)
    return by_cost(lines)


def _home(contexts: list[Context], lead: WarmStart) -> Context:
    """The narrowest space that holds a lead."""
    return next((each for each in contexts[::-1] if each.space.allows(lead.design)), contexts[0])


def _has_plainer_rival(lines: list[LocalSearch]) -> bool:
    """Whether a line with one direction less than the best is close behind it."""
    best, rank = lines[0], len(lines[0].fit.design.widths) - 1
    return any(len(c.fit.design.widths) == rank and c.cost < best.cost + _OUTCLASSED for c in lines)

"""The structure search for one output: several starts of the local search that share the work."""

from dataclasses import replace

import numpy as np

from streamgp.selection.lag_gp import work
from streamgp.selection.lag_gp.fitting import Fitter
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.moves import Context
from streamgp.selection.lag_gp.multistart import WarmStart, by_cost, share_work
from streamgp.selection.lag_gp.space import Space
from streamgp.selection.lag_gp.starts import first_linear, long_linear, nonlinear, plainer, resume
from streamgp.selection.lag_gp.steering import relevant_lags

_FEWEST_ROWS_FOR_NONLINEAR = 48
_MARGIN = 12  # lags beyond a peak of the lag tracker
# Costs are about the log of an error.
_OUTCLASSED = 0.3
_GROWING = 0.03  # an expected improvement
_BROAD = 0.5  # how far behind the best a start is still followed, if its model may be averaged


def first_context(fitter: Fitter, space: Space, warm_starts: list[WarmStart]) -> Context:
    """Ask the lag tracker what the best model so far leaves unexplained, and reach that far."""
    data, peaks = fitter.data, []
    near = space.within(data.reach)
    if fitter.measured(space.output) >= _FEWEST_ROWS_FOR_NONLINEAR:
        earlier = near.restrict(warm_starts[0].structure) if warm_starts else None
        structure = earlier or near.linear(near.leading([space.output], 4))
        if (fit := fitter.fit(structure, rounds=0 if earlier else 1)) is not None:
            peaks = relevant_lags(data, space, np.where(fit.used, fit.residual, np.nan))
            fitter.work += work.lag_tracker(len(data), len(space.lags))
    far = max((lag + _MARGIN for signal, lag in peaks[:2] if signal != space.output), default=0)
    if far > data.reach:
        reach = max(min(far, int(data.age.max()) // 2), data.reach)
        fitter.data, fitter.costs = data.reaching(reach), {}
    return Context(fitter, space.within(fitter.data.reach), peaks)


def search(
    context: Context, warm_starts: list[WarmStart], allowance: float, fresh: bool, broad: bool
) -> list[LocalSearch]:
    """Every start, from best to worst.

    Warm starts are carried on. New nonlinear starts are opened if `fresh` or if there is none.
    If `broad`, starts well behind are followed too, since their models may be averaged.
    """
    fitter = context.fitter
    contexts = [context, *(replace(context, space=space) for space in context.space.narrower())]
    homes = [_home(contexts, warm_start) for warm_start in warm_starts]
    resumed = [
        c
        for home, warm_start in zip(homes, warm_starts, strict=True)
        for c in resume(home, warm_start)
    ]
    starts = by_cost([start for start in resumed if start.fit.structure.window])
    if starts and starts[0].expected_improvement >= _GROWING and not _has_plainer_rival(starts):
        starts += plainer(starts[0])
    fresh = fresh or not starts

    linear: list[LocalSearch] = []
    for each in contexts:
        own = [c for c in resumed if c.context.space is each.space and not c.fit.structure.window]
        if fresh or (each is context and not own):
            own += first_linear(each)
        for start in by_cost(own)[:1]:
            linear.append(start)
            if all(start.cost < other.cost + _OUTCLASSED for other in starts):
                start.advance(fitter.work + allowance * (0.1 if each is context else 0.03))
    best_run = min((start.rating.free_run for start in linear), default=0.0)
    for start in linear if fresh else ():
        promising = start is linear[0] or start.rating.free_run < 1.5 * best_run
        if promising and start.fit.rows >= _FEWEST_ROWS_FOR_NONLINEAR:
            starts += nonlinear(start, start is linear[0], fitter.work + 0.12 * allowance)

    starts += linear + (long_linear(context) if broad else [])
    share_work(starts, fitter, 0.8 * allowance, _BROAD * broad)
    return by_cost(starts)


def _home(contexts: list[Context], warm_start: WarmStart) -> Context:
    """The narrowest space that holds a warm start."""
    return next(
        (each for each in contexts[::-1] if each.space.allows(warm_start.structure)), contexts[0]
    )


def _has_plainer_rival(starts: list[LocalSearch]) -> bool:
    """Whether a start with one direction less than the best is close behind it."""
    best, rank = starts[0], len(starts[0].fit.structure.length_scales) - 1
    return any(
        len(c.fit.structure.length_scales) == rank and c.cost < best.cost + _OUTCLASSED
        for c in starts
    )

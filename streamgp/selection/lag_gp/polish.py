"""A second search, among small models whose weights are refined on the free run.

Where the free run is far worse than one step ahead, the best simulators are often models that
the one-step search passes by: few lags, and a kernel as sharp as the plant's own nonlinearity.
"""

from collections.abc import Iterator
from dataclasses import replace

from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.moves import FIRST_WIDTH
from streamgp.selection.lag_gp.multistart import by_cost, distinct, share_work
from streamgp.selection.lag_gp.rating import as_refined
from streamgp.selection.lag_gp.space import Space, lags_of
from streamgp.selection.lag_gp.structure import ModelStructure
from streamgp.signals.taps import Tap

_WORTHWHILE = 1.5  # free-run over one-step error
_LEAN_LAGS = 3
_SHARP_WIDTH = 0.4
_LEAN_FEATURES = 80
_FINALISTS = 3


def polish(lines: list[LocalSearch], allowance: float) -> list[LocalSearch]:
    """Refined lines that start from lean versions of the given ones."""
    lines = by_cost([line for line in lines if line.fit.feeds_back])
    if not lines or lines[0].fit.rows < 100:
        return []
    best, fitter = lines[0], lines[0].context.fitter
    if best.rating.free_run < max(_WORTHWHILE * best.fit.one_step, 1e-4):
        return []
    fitter = replace(fitter, budget=min(fitter.budget, _LEAN_FEATURES), work=0.0, costs={})
    refined: list[LocalSearch] = []
    for space, design in _starts(lines):
        if fitter.work < 0.7 * allowance and (fit := fitter.fit(design, rounds=3)) is not None:
            context = replace(
                best.context, fitter=fitter, space=space, rate=as_refined, widths_only=True
            )
            refined.append(LocalSearch.start(context, fit, 0.2))
    refined = [line for line in refined if line.rating.free_run < 1.5 * best.rating.free_run]
    share_work(refined, fitter, allowance - fitter.work)
    return distinct(refined)[:_FINALISTS]


def _starts(lines: list[LocalSearch]) -> Iterator[tuple[Space, ModelStructure]]:
    """Lean designs: linear, and nonlinear in the last output, its change, or a line's own z."""
    main, linear = lines[0].context.space, {tap for line in lines for tap in line.fit.design.linear}
    spaces = [replace(main, integrator=False)] if main.may_integrate else [main]
    spaces += [space for space in spaces[0].narrower() if space.integrator]
    for space in spaces:
        lean = _lean(space, linear, lines[0].fit.design.noise)
        yield space, lean
        for tap in sorted(space.leading([space.output], 1 + space.integrator)):
            for width in (FIRST_WIDTH, _SHARP_WIDTH):
                yield space, lean.with_direction({tap: 1.0}, width)
    for line in [line for line in lines if len(line.fit.design.widths) < 2][:4]:
        design, space = line.fit.design, line.context.space
        if line.fit.n_features <= _LEAN_FEATURES:
            yield space, design
        elif design.window:
            yield space, replace(design, linear=_lean(space, {*design.linear}, 0.0).linear, depth=1)


def _lean(space: Space, taps: set[Tap], noise: float) -> ModelStructure:
    """A linear design on the first few lags of each signal among the taps."""
    heads = [
        space.taps(s, range(lags[0], lags[0] + _LEAN_LAGS)) for s, lags in lags_of(taps).items()
    ]
    return replace(
        space.linear(space.leading([space.output], _LEAN_LAGS).union(*heads)), noise=noise
    )

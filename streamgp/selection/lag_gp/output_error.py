"""A second search, among small models whose weights are refined on the free run.

Where the free run is far worse than one step ahead, the best simulators are often models that
the one-step search passes by: few lags, and a kernel as sharp as the plant's own nonlinearity.
"""

from collections.abc import Iterator
from dataclasses import replace

from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.moves import FIRST_LENGTH_SCALE
from streamgp.selection.lag_gp.multistart import by_cost, distinct, share_work
from streamgp.selection.lag_gp.rating import as_refined
from streamgp.selection.lag_gp.space import Space, lags_of
from streamgp.selection.lag_gp.structure import ModelStructure
from streamgp.signals.taps import Tap

_WORTHWHILE = 1.5  # free-run over one-step error
_LEAN_LAGS = 3
_SHARP_LENGTH_SCALE = 0.4
_LEAN_FEATURES = 80
_FINALISTS = 3


def output_error_search(starts: list[LocalSearch], allowance: float) -> list[LocalSearch]:
    """Output-error searches that start from lean versions of the given ones."""
    starts = by_cost([start for start in starts if start.fit.feeds_back])
    if not starts or starts[0].fit.rows < 100:
        return []
    best, fitter = starts[0], starts[0].context.fitter
    if best.rating.free_run < max(_WORTHWHILE * best.fit.one_step, 1e-4):
        return []
    fitter = replace(fitter, budget=min(fitter.budget, _LEAN_FEATURES), work=0.0, costs={})
    refined: list[LocalSearch] = []
    for space, structure in _starts(starts):
        if fitter.work < 0.7 * allowance and (fit := fitter.fit(structure, rounds=3)) is not None:
            context = replace(
                best.context, fitter=fitter, space=space, rate=as_refined, length_scales_only=True
            )
            refined.append(LocalSearch.start(context, fit, 0.2))
    refined = [start for start in refined if start.rating.free_run < 1.5 * best.rating.free_run]
    share_work(refined, fitter, allowance - fitter.work)
    return distinct(refined)[:_FINALISTS]


def _starts(starts: list[LocalSearch]) -> Iterator[tuple[Space, ModelStructure]]:
    """Lean structures: linear, and nonlinear in the last output, its change, or a start's own z."""
    main, linear = (
        starts[0].context.space,
        {tap for start in starts for tap in start.fit.structure.linear},
    )
    spaces = [replace(main, integrator=False)] if main.may_integrate else [main]
    spaces += [space for space in spaces[0].narrower() if space.integrator]
    for space in spaces:
        lean = _lean(space, linear, starts[0].fit.structure.noise)
        yield space, lean
        for tap in sorted(space.leading([space.output], 1 + space.integrator)):
            for length_scale in (FIRST_LENGTH_SCALE, _SHARP_LENGTH_SCALE):
                yield space, lean.with_direction({tap: 1.0}, length_scale)
    for start in [start for start in starts if len(start.fit.structure.length_scales) < 2][:4]:
        structure, space = start.fit.structure, start.context.space
        if start.fit.n_features <= _LEAN_FEATURES:
            yield space, structure
        elif structure.window:
            yield (
                space,
                replace(structure, linear=_lean(space, {*structure.linear}, 0.0).linear, depth=1),
            )


def _lean(space: Space, taps: set[Tap], noise: float) -> ModelStructure:
    """A linear structure on the first few lags of each signal among the taps."""
    heads = [
        space.taps(s, range(lags[0], lags[0] + _LEAN_LAGS)) for s, lags in lags_of(taps).items()
    ]
    return replace(
        space.linear(space.leading([space.output], _LEAN_LAGS).union(*heads)), noise=noise
    )

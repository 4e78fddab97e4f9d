"""A second search, among small models whose weights are refined on the free run.

Where the free run is far worse than one step ahead, the best simulators are often models that
the one-step search passes by: few lags, and a kernel as sharp as the plant's own nonlinearity.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamgp.tuning.climb import Climb
from streamgp.tuning.design import Design
from streamgp.tuning.moves import FIRST_WIDTH
from streamgp.tuning.rating import as_refined
from streamgp.tuning.search import share_work
from streamgp.tuning.space import Space, lags_of

_WORTHWHILE = 1.5  # free-run over one-step error
_LEAN_LAGS = 3
_SHARP_WIDTH = 0.4
_LEAN_FEATURES = 80
_FINALISTS = 3


def polish(lines: list[Climb], allowance: float) -> list[Climb]:
    """Refined lines that start from the given ones and from lean versions of them."""
    lines = sorted((line for line in lines if line.fit.feeds_back), key=lambda line: line.cost)
    if not lines or lines[0].fit.rows < 100:
        return []
    best, fitter = lines[0], lines[0].context.fitter
    if best.rating.free_run < max(_WORTHWHILE * np.sqrt(best.fit.evidence.level), 2e-3):
        return []
    fitter = replace(fitter, budget=min(fitter.budget, _LEAN_FEATURES), work=0.0, costs={})
    refined = []
    for line, design in _starts(lines):
        if fitter.work < 0.7 * allowance and (design or line.fit.n_features <= _LEAN_FEATURES):
            fit = fitter.fit(design, rounds=3) if design else line.fit
            if fit is not None:
                refined.append(Climb.start(replace(line.context, rate=as_refined, fitter=fitter), fit, 0.2))
    refined = [line for line in refined if line.rating.free_run < 1.5 * best.rating.free_run]
    share_work(refined, fitter, allowance - fitter.work)
    return sorted(refined, key=lambda line: line.cost)[:_FINALISTS]


def _starts(lines: list[Climb]) -> Iterator[tuple[Climb, Design | None]]:
    """Lines as they are (None), and lean designs in their spaces; the most promising first."""
    linear = [line for line in lines if not line.fit.design.window]
    yield lines[0], None
    for line in linear[:2]:
        space = line.context.space
        lean = _lean(space, line.fit.design)
        yield line, lean
        for tap in sorted(space.leading([space.output], 1 + space.integrator)):
            for width in (FIRST_WIDTH, _SHARP_WIDTH):
                yield line, lean.with_direction({tap: 1.0}, width)
    for line in [line for line in lines if line.fit.design.window][:3]:
        design = line.fit.design
        yield line, replace(design, linear=_lean(line.context.space, design).linear, depth=1)
    for line in lines[1:4]:
        yield line, None


def _lean(space: Space, design: Design) -> Design:
    heads = [space.taps(s, lags[:_LEAN_LAGS]) for s, lags in lags_of(design.linear).items()]
    return replace(space.linear(set().union(*heads)), noise=design.noise, priors=design.priors)

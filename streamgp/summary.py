"""A model in words."""

import math
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamgp.models.lag_gp.posterior import Posterior


def describe(name: str, posterior: "Posterior", lags: dict[str, list[int]]) -> list[str]:
    """The lines of a summary that concern one output."""
    structure, signals = posterior.structure, posterior.structure.window[:, 0].tolist()
    kind = f"linear, {len(posterior.rotated)} features"
    if signals:
        p = max(map(signals.count, set(signals)))
        shape = f"p = {p}, H = {structure.depth}, r = {len(structure.projection)}"
        sizes = f"{posterior.active.size} active windows, {len(posterior.rotated)} features"
        kind = f"nonlinear ({shape}), {sizes}"
    noise = posterior.noise**0.5 * structure.scale
    lines = [f"{name}: {kind}", f"  one-step noise std {noise:.3g}"]
    if structure.base:
        lines.append(
            f"  averaged with {len(structure.base) - 1} other candidates, whose weights are fixed"
        )
    if limits := [f"{limit:g}" for limit in structure.limits if math.isfinite(limit)]:
        lines.append(f"  saturates at {' and '.join(limits)}")
    return lines + [f"  reads {signal} at lags {ranges(used)}" for signal, used in lags.items()]


def ranges(lags: list[int]) -> str:
    """[1, 2, 3, 7] as "1-3, 7"."""
    runs = [[lag for _, lag in run] for _, run in groupby(enumerate(lags), lambda x: x[1] - x[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)

"""A candidate model for one output, in the terms that the search changes."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.models.lag_gp.layout import Layout, layout_of
from streamgp.signals.taps import Tap
from streamgp.threads import cached_property

NONLINEAR = "nonlinear"  # the prior group of the f_h; a linear group is named by `group_of`


def group_of(tap: Tap) -> str:
    """Linear taps of one signal and kind share a prior."""
    return f"{tap[0]}:{tap[2]}"


@dataclass(frozen=True, eq=False)
class ModelStructure:
    """Which taps a model reads, and its hyperparameters.

    z_d = directions[d] · window taps has unit variance and the length-scale length_scales[d].
    priors maps a group to (amplitude, decay): its i-th lag has the variance
    amplitude · exp(-decay · i).
    """

    target: Tap
    linear: tuple[Tap, ...]
    window: tuple[Tap, ...] = ()
    directions: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (r, K)
    length_scales: Floats = field(default_factory=lambda: np.zeros(0))  # (r,)
    depth: int = 1  # H
    priors: dict[str, tuple[float, float]] = field(default_factory=dict)
    noise: float = 0.0  # zero until it has been estimated
    smooth: bool = False  # whether the prior ties each lag of an input to the next

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.target, self.linear, self.window, self.depth)

    def ties(self, outputs: int) -> Ints:
        """The places of the linear taps that are tied to the next."""
        pairs = enumerate(pairwise(self.linear if self.smooth else ()))
        tied = [i for i, ((s, lag, kind), b) in pairs if s >= outputs and b == (s, lag + 1, kind)]
        return np.array(tied, np.int64)

    @cached_property
    def signals(self) -> set[int]:
        """The signals that it reads."""
        return {tap[0] for tap in self.linear + self.window if tap[0] >= 0}

    @property
    def memory(self) -> int:
        """The longest lag."""
        return self.layout.memory

    @cached_property
    def in_window(self) -> set[int]:
        """The signals of z."""
        return {tap[0] for tap in self.window}

    @cached_property
    def p(self) -> int:
        """The window length: the most lags of one signal in z. Zero for a linear model."""
        signals = [tap[0] for tap in self.window]
        return max(map(signals.count, set(signals)), default=0)

    def with_linear(self, taps: set[Tap]) -> "ModelStructure":
        return replace(self, linear=ordered(taps))

    def with_window(self, taps: set[Tap]) -> "ModelStructure":
        """The same directions over other taps; new taps start at zero."""
        window, weights = ordered(taps), dict(zip(self.window, self.directions.T, strict=True))
        zero = np.zeros(len(self.length_scales))
        directions = np.array([weights.get(tap, zero) for tap in window]).T
        return replace(self, window=window, directions=directions)

    def with_direction(self, weights: dict[Tap, float], length_scale: float) -> "ModelStructure":
        """One more dimension of z."""
        wider = self.with_window({*self.window, *weights})
        row = [weights.get(tap, 0.0) for tap in wider.window]
        directions = np.vstack([wider.directions, row])
        return replace(
            wider, directions=directions, length_scales=np.append(self.length_scales, length_scale)
        )


def ordered(taps: set[Tap]) -> tuple[Tap, ...]:
    """By signal, kind and lag, so that consecutive lags are neighbours."""
    return tuple(sorted(taps, key=lambda tap: (tap[0], tap[2], tap[1])))

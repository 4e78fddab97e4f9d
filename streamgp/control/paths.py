"""The linear response of one output to one input, in samples and standardised signals."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats
from streamgp.control.basis import Basis
from streamgp.control.linear import System, decays, integrates
from streamgp.control.reduction import reduced
from streamgp.threads import cached_property

_SETTLED = 0.01  # of the largest change
_SHORTEST, _LONGEST = 16, 100_000  # samples of a step response


@dataclass(frozen=True, eq=False)
class Path:
    system: System

    @cached_property
    def lasting(self) -> System:
        """The part with the poles that do not decay, each of them once."""
        return reduced(self.system.split(decays)[1])

    @property
    def ramps(self) -> bool:
        return any(map(integrates, self.lasting.poles))

    @property
    def unstable(self) -> bool:
        return not all(map(integrates, self.lasting.poles))

    @cached_property
    def level(self) -> float:
        """The gain, or if it ramps, the change in a sample."""
        others, sums = self.system.split(lambda pole: not integrates(pole))
        return (sums.C @ sums.B if self.ramps else others.gain()).item()

    @cached_property
    def horizon(self) -> int:
        """Samples that show the step response: until it has settled, or has clearly run away."""
        if self.unstable:
            doubling = np.log(2) / max(np.log(abs(self.lasting.poles[0])), 1 / _LONGEST)
            return int(np.clip(4 * doubling, _SHORTEST, _LONGEST))
        stable = self.system.split(decays)[0]
        slowest = np.abs(stable.poles).max(initial=0.5)
        step = stable.step(int(min(len(stable.A) + 8 / (1 - slowest), _LONGEST))).ravel()
        moving = np.abs(step - stable.gain().item()) > _SETTLED * np.abs(step).max()
        return int(np.clip(1.3 * np.flatnonzero(moving).max(initial=0), _SHORTEST, _LONGEST))

    @cached_property
    def basis(self) -> Basis:
        return Basis.of(self.system, self.step(self.horizon), self.ramps)

    def step(self, n: int) -> Floats:
        return self.system.step(n).ravel()

    def along(self, signal: Floats) -> Floats:
        """Its output for an input (n,) that had always had its first value."""
        from scipy.signal import fftconvolve  # slow to import

        n, moves = len(signal), np.diff(signal, prepend=signal[0])
        held = self.level * signal[0] * (np.arange(n) if self.ramps else 1.0)
        return fftconvolve(moves, self.step(n))[:n] + held

    def at(self, z: np.ndarray) -> np.ndarray:
        return self.system.at(z).ravel()


@dataclass(frozen=True, eq=False)
class Doubt:
    """K independent ways in which the plant's path may differ from the model's, each by one std.

    They are what the data leave open, and what each member's departure from the average adds to
    it, as in the standard error of a weighted mean.
    """

    path: Path
    factor: Floats  # (P, k): weights of the path's basis
    members: list[tuple[float, Path]]  # with their weights

    def level(self) -> Floats:
        """(K,)."""
        gains, own = self.path.basis.gains(), self.path.level
        gains[:-1] *= not self.path.ramps
        levels = [each.level * (each.ramps == self.path.ramps) for _, each in self.members]
        return self._joined(gains[None], [np.array([each - own]) for each in levels])[0]

    def step(self, n: int) -> Floats:
        """(n, K)."""
        own = self.path.step(n)
        return self._joined(self.path.basis.step(n), [m.step(n) - own for _, m in self.members])

    def at(self, z: np.ndarray) -> np.ndarray:
        """(len(z), K)."""
        own = self.path.at(z)
        return self._joined(self.path.basis.at(z), [m.at(z) - own for _, m in self.members])

    def std(self, changes: np.ndarray) -> Floats:
        """From changes (..., K). Both kinds measure the same error, so the larger one counts."""
        kinds = np.split(changes, [self.factor.shape[1]], axis=-1)
        return np.maximum(*(np.linalg.norm(each, axis=-1) for each in kinds))

    def _joined(self, filters: np.ndarray, differences: list[np.ndarray]) -> np.ndarray:
        pairs = zip(self.members, differences, strict=True)
        return np.column_stack([filters @ self.factor, *(w * d for (w, _), d in pairs)])

"""The changes that a path's response could undergo, as a bank of orthonormal filters.

To first order, a change of the coefficients of B / A adds some P / A². So filters with each pole
twice span them all. These are the Kautz filters of those poles, after the path's delay.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.control.linear import System, decays
from streamgp.control.reduction import reduced

_MOST_POLES = 12
_ONSET = 0.02  # of the step response's largest size

_Filter = Callable[[Floats, Floats, np.ndarray], np.ndarray]  # numerator, denominator, signal


class Basis(NamedTuple):
    delay: int
    poles: np.ndarray  # the slowest first, and one of each complex pair
    ramps: bool  # whether the last filter is a plain sum
    pulse: Floats = np.ones(1)  # the shape of the path's own pulse response, or of its change

    @classmethod
    def of(cls, path: System, step: Floats, ramps: bool) -> "Basis":
        """For a path between signals of about unit size, with its step response."""
        stable = path.split(decays)[0]
        delay = max(int(np.argmax(np.abs(step) > _ONSET * np.abs(step).max())) - 1, 0)
        early = stable._replace(B=np.linalg.matrix_power(stable.A, delay) @ stable.B)
        if len(poles := reduced(early).poles) > _MOST_POLES:
            poles = reduced(early, _MOST_POLES).poles
        poles = np.array([p for p in poles if p.imag >= 0], complex)
        pulse = np.diff(np.append([0.0] * (1 + ramps), step), 1 + ramps)
        pulse /= np.abs(pulse).sum() + 1e-300
        return cls(delay, np.concatenate([poles, poles, [0.0]]), ramps, pulse)

    def along(self, signal: Floats) -> Floats:
        """(n, P) for a signal (n,) that had always had its first value."""
        from scipy.signal import lfilter  # slow to import

        moves = np.append(np.zeros(self.delay), signal - signal[0])[: len(signal)]
        filtered = self._bank(moves, lfilter) + signal[0] * self.gains()[: self.size - self.ramps]
        sums = [np.cumsum(moves + signal[0])] * self.ramps
        return np.column_stack([filtered, *sums])

    def shaped(self, signals: Floats) -> Floats:
        """Signals (n, k) through the path's own dynamics, keeping about their size."""
        from scipy.signal import fftconvolve  # slow to import

        n = len(signals)
        filtered = fftconvolve(signals - signals[0], self.pulse[:n, None], axes=0)[:n]
        filtered += signals[0] * self.pulse.sum()
        return filtered.cumsum(axis=0) / np.sqrt(n) if self.ramps else filtered

    def step(self, n: int) -> Floats:
        """(n, P)."""
        return self.along(np.append(0.0, np.ones(n)))[1:]

    def transients(self, n: int) -> Floats:
        """(n, P): what an unknown past adds to a record's opening, each of size 1."""
        pulses = np.diff(self._replace(delay=0).step(n), axis=0, prepend=0.0)
        return pulses / (np.abs(pulses).max(axis=0) + 1e-300)

    def at(self, z: np.ndarray) -> np.ndarray:
        """(k, P): the frequency responses at k points of the unit circle."""
        late = z**-self.delay
        sums = [late / (1 - 1 / z)] if self.ramps else []
        return np.column_stack([self._at(z) * late[:, None], *sums])

    def gains(self) -> Floats:
        """(P,). For the sum, its rate."""
        return np.append(self._at(np.ones(1))[0], [1.0] * self.ramps)

    @property
    def size(self) -> int:
        return len(self.poles) + int(np.count_nonzero(self.poles.imag)) + self.ramps

    def _at(self, z: np.ndarray) -> np.ndarray:
        def times(top: Floats, bottom: Floats, values: np.ndarray) -> np.ndarray:
            return values * np.polyval(top[::-1], 1 / z) / np.polyval(bottom[::-1], 1 / z)

        return self._bank(np.ones_like(z), times)

    def _bank(self, signal: np.ndarray, through: _Filter) -> np.ndarray:
        columns = []
        for pole in self.poles:
            if pole.imag:
                bottom = np.array([1.0, a := -2 * pole.real, b := abs(pole) ** 2])
                tops = [np.sqrt((1 - b) * (1 + s * a + b) / 2) * np.array([1, s]) for s in (1, -1)]
            else:
                bottom, tops = np.array([1.0, -pole.real]), [np.sqrt([1 - pole.real**2])]
            columns += [through(top, bottom, signal) for top in tops]
            signal = through(bottom[::-1], bottom, signal)  # all-pass
        return np.column_stack(columns)

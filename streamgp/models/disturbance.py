"""What a simulation leaves unexplained: an autoregression plus white noise.

    e(t) = d(t) + noise,    d(t + 1) = pole · d(t) + shock

A Kalman filter turns e into independent innovations, through any pattern of gaps.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from streamgp.compiled import Flags, Floats, kernel

# The search's axis and step, in logits. The first move only costs the start.
_MOVES = ((0, 0.0), *((a, sign * s) for s in (1.5, 0.5) for a in (1, 0) for sign in (1, -1)))
_FASTEST, _WHITEST = 0.05, 0.99


class Disturbance(NamedTuple):
    """The shape of e, for unit variance. By default it is white."""

    pole: float = 0.0
    white: float = 1.0  # the noise's share of the variance

    @property
    def shock(self) -> float:
        return (1.0 - self.white) * (1.0 - self.pole**2)

    def gains(self, measured: Flags, starts: Flags) -> Floats:
        """(n, 4): the pole (0 at a start), the Kalman gain, 1 / std (0 in a gap), the variance."""
        return _gains(self.pole, self.white, measured, starts, 1.0 - self.white)[0]

    def fresh(self, columns: int) -> Floats:
        """The filter's state before any row: the variance of d, and each column's level."""
        return np.append(1.0 - self.white, np.zeros(columns))

    def carry_on(self, rows: Floats, measured: Flags, state: Floats) -> Floats:
        """`whiten` rows that follow on from a state, and return the state after them."""
        gains, state = self._gains_after(measured, state)
        _whiten(rows, gains, state[1:])
        return state

    def predict(
        self, rows: Floats, measured: Flags, state: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Each of the rows (n, k) given the earlier ones; its variance (n,); and the next state."""
        (gains, state), news = self._gains_after(measured, state), rows.copy()
        gains[:, 2] = 1.0
        _whiten(news, gains, state[1:])
        return rows - news, gains[:, 3], state

    def draw(self, variance: float, shape: tuple[int, ...], random: np.random.Generator) -> Floats:
        """Random runs (count, n) of e around its prediction, each sample over its std.

        `variance` is that of d at the first sample.
        """
        from scipy.signal import lfilter  # slow to import

        scales = np.sqrt(np.where(np.arange(shape[1]), self.shock, variance))
        slow = lfilter([1.0], [1.0, -self.pole], scales * random.standard_normal(shape))
        gains = self._gains_after(np.zeros(shape[1], bool), np.array([variance]))[0]
        return (slow + np.sqrt(self.white) * random.standard_normal(shape)) / np.sqrt(gains[:, 3])

    def _gains_after(self, measured: Flags, state: Floats) -> tuple[Floats, Floats]:
        gains, variance = _gains(self.pole, self.white, measured, np.zeros_like(measured), state[0])
        return gains, np.append(variance, state[1:])

    def cost(self, errors: Floats, measured: Flags, starts: Flags) -> float:
        """Twice the negative log likelihood at the best variance, up to a constant."""
        return _cost(errors, self.gains(measured, starts))

    def fitted(
        self, errors: Floats, measured: Flags, starts: Flags, limit: "Disturbance"
    ) -> "Disturbance":
        """The likeliest shape near this one, no slower and no less white than the limit."""
        low, high = logit([[_FASTEST, limit.white], [limit.pole, _WHITEST]])
        return Disturbance(*_likeliest(errors, measured, starts, logit(self), low, high))


@kernel
def _gains(
    pole: float, white: float, measured: Flags, starts: Flags, variance: float
) -> tuple[Floats, float]:
    out = np.zeros((measured.size, 4))
    last, gain, scale = -1.0, 0.0, 0.0
    for t in range(measured.size):
        if starts[t]:
            variance = 1.0 - white
        else:
            out[t, 0] = pole
        out[t, 3] = variance + white
        if measured[t]:
            if abs(variance - last) > 1e-9 * variance:  # it soon settles, which saves the division
                gain, last = variance / (variance + white), variance
                scale = 1.0 / np.sqrt(variance + white)
            out[t, 1], out[t, 2] = gain, scale
            variance *= 1.0 - gain
        variance = pole**2 * variance + (1.0 - white) * (1.0 - pole**2)
    return out, variance


@kernel
def whiten(rows: Floats, gains: Floats) -> None:
    """Replace each column of the finite rows (n, k) by its innovations. Gaps become zero."""
    _whiten(rows, gains, np.zeros(rows.shape[1]))


@kernel
def _whiten(rows: Floats, gains: Floats, level: Floats) -> None:
    for t in range(rows.shape[0]):
        pole, gain, scale = gains[t, 0], gains[t, 1], gains[t, 2]
        for k in range(rows.shape[1]):
            innovation = rows[t, k] - pole * level[k]
            level[k] = pole * level[k] + gain * innovation
            rows[t, k] = innovation * scale


@kernel
def innovations(errors: Floats, gains: Floats) -> Floats:
    """`whiten` for one column (n,), whose level can then stay in a register."""
    out, level = np.empty(errors.size), 0.0
    for t in range(errors.size):
        innovation = errors[t] - gains[t, 0] * level
        level, out[t] = gains[t, 0] * level + gains[t, 1] * innovation, innovation * gains[t, 2]
    return out


@kernel
def _cost(errors: Floats, gains: Floats) -> float:
    whitened = innovations(errors, gains)
    squares, logs, count, last, log = 1e-300, 0.0, 0, 0.0, 0.0
    for t in range(errors.size):
        if gains[t, 2] > 0.0:
            if gains[t, 2] != last:
                last, log = gains[t, 2], np.log(gains[t, 2])
            squares, logs, count = squares + whitened[t] ** 2, logs + log, count + 1
    return count * np.log(squares / max(count, 1)) - 2.0 * logs


@kernel
def _likeliest(
    errors: Floats, measured: Flags, starts: Flags, point: Floats, low: Floats, high: Floats
) -> tuple[float, float]:
    """Walk the logits of the pole and of the white share, in place, while the cost falls."""
    best, found = np.inf, (0.0, 0.0)
    for axis, step in _MOVES:
        while True:
            before = point[axis]
            point[axis] += step
            for i in range(2):
                point[i] = min(max(point[i], low[i]), high[i])
            if step and point[axis] == before:
                break
            pole, white = 1 / (1 + np.exp(-point[0])), 1 / (1 + np.exp(-point[1]))
            cost = _cost(errors, _gains(pole, white, measured, starts, 1.0 - white)[0])
            if step and not cost < best:
                point[axis] = before
                break
            best, found = cost, (pole, white)
            if not step:
                break
    return found

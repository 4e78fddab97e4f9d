"""The Gaussian kernel k(z, z') = exp(-|z - z'|²) on projected windows, and its lag weights."""

import math

import numpy as np

from streamgp.compiled import Floats, kernel

_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_TAYLOR = tuple(1.0 / math.factorial(power) for power in range(13, -1, -1))
# exp(-300) is zero for every purpose, and its square is still a normal number: subnormal
# numbers would slow every product that follows.
_FARTHEST = 300.0


@kernel
def decay_leading(distances: Floats, count: int) -> None:
    """Replace the first `count` squared distances d >= 0 by exp(-d). NaN stays NaN.

    Numba does not vectorise `np.exp`. This is exp(-d) = 2^k exp(s) with |s| <= ln(2)/2 and a
    polynomial for exp(s), accurate to the last bit or two.
    """
    for i in range(count):
        distance = distances[i]
        x = -distance if distance < _FARTHEST else -_FARTHEST
        k = np.floor(x * _LOG2_E + 0.5)
        s = (x - k * _LN2_HIGH) - k * _LN2_LOW
        series = 0.0
        for coefficient in _TAYLOR:
            series = series * s + coefficient
        value = series * np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
        distances[i] = value if distance == distance else distance


@kernel
def decay_in_place(distances: Floats) -> None:
    """exp(-d) for a whole 1-D array."""
    decay_leading(distances, distances.size)


@kernel
def gaussian_row(point: Floats, centres: Floats, out: Floats) -> None:
    """out[m] = exp(-|point - centres[:, m]|²).

    point (r,) and centres (r, >= M) are read; out (M,) is written.
    """
    for m in range(out.size):
        out[m] = 0.0
    for d in range(point.size):
        coordinate, along = point[d], centres[d]
        for m in range(out.size):
            out[m] += (coordinate - along[m]) ** 2
    decay_in_place(out)


@kernel
def _fill_gaussian_matrix(points: Floats, centres: Floats, out: Floats) -> None:
    for t in range(points.shape[0]):
        gaussian_row(points[t], centres, out[t])


def gaussian_matrix(points: Floats, others: Floats) -> Floats:
    """exp(-|points[i] - others[j]|²) for points (n, r) and others (m, r); shape (n, m)."""
    out = np.empty((len(points), len(others)))
    _fill_gaussian_matrix(
        np.array(points, float, order="C"), np.array(others.T, float, order="C"), out
    )
    return out


def lag_weights(amplitude: float, decay: float, count: int) -> Floats:
    """β_h = λ1² exp(-(h + 1) λ2²) for h < count, with amplitude = λ1² and decay = λ2²."""
    return amplitude * np.exp(-decay * np.arange(1, count + 1))

"""Weighted sums of one matrix shifted along its diagonals.

On consecutive samples, lag h of sample t is lag 0 of sample t - h. So all the terms of the mixture
kernel are shifted copies of one matrix of exponentials, `base`. It is stored flat, row after row:
either `width` numbers a row or, if it is symmetric, its lower triangle.
"""

from typing import cast

import numpy as np

from streamgp.compiled import Floats, Ints, kernel, summing_kernel
from streamgp.kernels.gaussian import decay_in_place

TRIANGLE = cast(int, np.int64(0))  # as a width; a literal 0 would get a signature of its own


@kernel
def _row(base: Floats, width: int, s: int) -> Floats:
    start = s * width if width != TRIANGLE else s * (s + 1) // 2
    return base[start : start + (width if width != TRIANGLE else s + 1)]


@kernel
def gaussian_triangle(points: Floats) -> Floats:
    """exp(-|points[:, s] - points[:, t]|²) for t <= s, flat; points has shape (r, N)."""
    count = points.shape[1]
    base = np.zeros(count * (count + 1) // 2)
    for s in range(count):
        distances = _row(base, TRIANGLE, s)
        for d in range(points.shape[0]):
            coordinate, along = points[d, s], points[d]
            for t in range(distances.size):
                distances[t] += (coordinate - along[t]) ** 2
    decay_in_place(base)  # one long run vectorises better than many short rows
    return base


@kernel
def add_shifted(
    base: Floats, width: int, rows: Ints, columns: Ints, weights: Floats, out: Floats
) -> None:
    """out[i, j] += Σ_h weights[h] · base[rows[i] - h, columns[j] - h], wherever base is stored.

    `rows` and `columns` rise strictly. The weights must be geometric: each sum then follows from
    its neighbour up the diagonal by one term entering and one leaving, however many there are.
    """
    count, first = weights.size, weights[0]
    ratio = weights[1] / first if count > 1 and first > 0 else 0.0
    last = ratio * weights[-1]
    longest = max(width, rows[-1] + 1)
    sums, previous = np.zeros(longest + 1), np.zeros(longest + 1)  # column t is kept at t + 1
    i = 0
    for s in range(rows[-1] + 1):
        sums, previous = previous, sums
        current, entering = sums[1:], _row(base, width, s)
        for t in range(entering.size):
            current[t] = first * entering[t] + ratio * previous[t]
        if s >= count:
            full, leaving = current[count:], _row(base, width, s - count)
            for t in range(entering.size - count):
                full[t] -= last * leaving[t]
        if s == rows[i]:
            target, wanted = out[i], i + 1 if width == TRIANGLE else columns.size
            if columns[wanted - 1] - columns[0] == wanted - 1:  # no gaps, so this vectorises
                run = current[columns[0] :]
                for j in range(wanted):
                    target[j] += run[j]
            else:
                for j in range(wanted):
                    target[j] += current[columns[j]]
            i += 1


@summing_kernel
def pull_back_shifted(
    slopes: Floats, base: Floats, places: Ints, weights: Floats, by_weight: Floats
) -> Floats:
    """Carry derivatives back through K[i, j] = Σ_h weights[h] · base[places[i] - h, places[j] - h].

    slopes = ∂J/∂K (n, n) and base are lower triangles. ∂J/∂weights is added to by_weight (H,).
    Returns ∂J/∂log(base), shape (N, N).
    """
    count = places[-1] + 1
    by_base, placed = np.zeros((count, count)), np.zeros(count)
    for i in range(places.size):
        for j in range(i + 1):
            placed[np.uint64(places[j])] = slopes[i, j]
        for h in range(weights.size):
            s, weight = places[i] - h, weights[h]
            shifted, values, target = placed[h:], _row(base, TRIANGLE, s), by_base[s]
            total = 0.0
            for t in range(values.size):
                product = shifted[t] * values[t]
                total += product
                target[t] += weight * product
            by_weight[h] += total
    return by_base

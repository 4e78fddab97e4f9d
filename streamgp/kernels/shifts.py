"""Weighted sums of one matrix shifted along its diagonals.

On consecutive samples, lag h of sample t is lag 0 of sample t - h. So all the terms of the mixture
kernel are shifted copies of one matrix of exponentials, `base`.
"""

import numpy as np

from streamgp.compiled import Floats, Ints, kernel, summing_kernel
from streamgp.kernels.gaussian import gaussian_row


@kernel
def fill_lower_gaussian(points: Floats, centres: Floats, out: Floats) -> None:
    """out[s, t] = exp(-|points[s] - points[t]|²) for t <= s; centres is points transposed."""
    for s in range(points.shape[0]):
        gaussian_row(points[s], centres, out[s, : s + 1])


@kernel
def add_shifted(
    base: Floats, rows: Ints, columns: Ints, first: float, ratio: float, count: int, out: Floats
) -> None:
    """out[i, j] += Σ_{h<count} first · ratio^h · base[rows[i] - h, columns[j] - h].

    `rows` rises strictly. The weights are geometric, so each sum follows from its neighbour up the
    diagonal by one term entering and one leaving, whatever `count` is.
    """
    width = base.shape[1]
    sums, previous = np.zeros(width + 1), np.zeros(width + 1)  # column t is kept at t + 1
    last = first * ratio**count
    i = 0
    for s in range(base.shape[0]):
        sums, previous = previous, sums
        current, entering = sums[1:], base[s]
        for t in range(width):
            current[t] = first * entering[t] + ratio * previous[t]
        if s >= count:
            full, leaving = current[count:], base[s - count]
            for t in range(width - count):
                full[t] -= last * leaving[t]
        if i < rows.size and s == rows[i]:
            for j in range(columns.size):
                out[i, j] += current[np.uint64(columns[j])]
            i += 1


@summing_kernel
def spread_shifted(
    slopes: Floats, base: Floats, places: Ints, weights: Floats, spread: Floats, totals: Floats
) -> None:
    """Carry derivatives back through K[i, j] = Σ_h weights[h] · base[places[i] - h, places[j] - h].

    The lower triangles of slopes = ∂J/∂K (n, n) and base (N, N) are read. ∂J/∂base is added to
    spread (N, N), and ∂J/∂weights to totals (H,).
    """
    placed = np.zeros(base.shape[0])
    for i in range(places.size):
        for j in range(i + 1):
            placed[np.uint64(places[j])] = slopes[i, j]
        for h in range(weights.size):
            s, weight = places[i] - h, weights[h]
            shifted, values, target = placed[h:], base[s], spread[s]
            total = 0.0
            for t in range(s + 1):
                total += shifted[t] * values[t]
                target[t] += weight * shifted[t]
            totals[h] += total

"""Orthonormal polynomials of a signal's ranks: a few smooth functions that ignore its units."""

import numpy as np

from streamgp.compiled import Floats, Ints, kernel, summing_kernel

DEGREE = 4


@kernel
def _fill_ranks(values: Floats, order: Ints, out: Floats) -> None:
    """Mid-ranks on (-1, 1), so that equal values share a rank. `order` sorts `values`."""
    count, first = order.size, 0
    for last in range(1, count + 1):
        if last == count or values[order[last]] != values[order[first]]:
            for position in range(first, last):
                out[order[position]] = (first + last) / count - 1.0
            first = last


@summing_kernel
def _fill_polynomials(points: Floats, out: Floats) -> None:
    """Stieltjes' recurrence from out[0], the root weights. Each row gets the norm of out[0]."""
    total = 0.0
    for t in range(points.size):
        total += out[0, t] ** 2
    coupling = 0.0
    for degree in range(1, out.shape[0]):
        new, last, before = out[degree], out[degree - 1], out[max(degree - 2, 0)]
        centre = 0.0
        for t in range(points.size):
            centre += points[t] * last[t] ** 2
        centre /= total
        energy = 0.0
        for t in range(points.size):
            new[t] = (points[t] - centre) * last[t] - coupling * before[t]
            energy += new[t] ** 2
        coupling = np.sqrt(energy / total)
        more_levels = coupling > 1e-6  # k distinct values carry only k - 1 polynomials
        scale = 1.0 / coupling if more_levels else 0.0
        for t in range(points.size):
            new[t] *= scale
        if not more_levels:
            return


def mid_ranks(values: Floats) -> Floats:
    """Ranks of `values` (n,), scaled to (-1, 1). Equal values share a rank, and NaN stays NaN."""
    known = ~np.isnan(values)
    filled = np.where(known, values, np.inf)  # NumPy sorts much faster without NaN
    ranks = np.full(len(values), np.nan)
    _fill_ranks(filled, np.argsort(filled)[: np.count_nonzero(known)], ranks)
    return ranks


def polynomials(points: Floats, root_weights: Floats, degree: int = DEGREE) -> Floats:
    """√w(t) p_i(points[t]) for i = 0..degree, shape (degree + 1, n); the points are of order 1.

    The p_i have unit variance and are uncorrelated under the weights w, and p_0 = 1. A missing
    point gives a column of zeros. Constant points give zeros throughout.
    """
    known = ~np.isnan(points)
    out = np.zeros((degree + 1, len(points)))
    out[0] = root_weights * known
    _fill_polynomials(np.where(known, points, 0.0), out)
    if not out[1].any():
        out[0] = 0.0
    return out

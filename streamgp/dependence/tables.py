"""The pairwise measures, as functions of sums on quantile bins and of the number of samples.

The fine bins are merged, or joined by straight lines, to a resolution that grows with the cube
root of the number of samples.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from streamgp.compiled import Floats
from streamgp.dependence.bins import BINS, even_shares, locate

_NEGLIGIBLE = 1e-9  # a share of the weight
_Excess = Callable[[Floats], Floats]


def joint_table(rows: Floats, weights: Floats, edges: list[Floats]) -> Floats:
    """The weight of the pairs (x, y) in each cell, shape (BINS, BINS)."""
    cells = locate(edges[0], rows[:, 0]) * BINS + locate(edges[1], rows[:, 1])
    return np.asarray(np.bincount(cells, weights, BINS**2), float).reshape(BINS, BINS)


def moment_table(rows: Floats, weights: Floats, edges: list[Floats]) -> Floats:
    """Σ w, Σ w y and Σ w y² in each bin of x, shape (BINS, 3), with y measured from its middle."""
    bins = locate(edges[0], rows[:, 0])
    y = rows[:, 1] - (edges[1][len(edges[1]) // 2] if len(edges[1]) else 0.0)
    return np.array([np.bincount(bins, weights * y**power, BINS) for power in range(3)], float).T


def maximal_correlation(table: Floats, count: float) -> float:
    """sup corr(B(y), C(x)): a largest singular value, over piecewise-linear or stepped B and C."""
    table = table / table.sum()
    left, right = (_smooth_basis(table.sum(axis), _resolution(count) // 2 + 3) for axis in (1, 0))
    smooth = np.linalg.svd(left.T @ table @ right, compute_uv=False).max(initial=0)
    # Steps catch a jump that straight lines miss. They are more, so chance is taken off them.
    merged = _merged(table, _resolution(count))
    singular = np.linalg.svd(np.sqrt(merged * _ratios(merged)), compute_uv=False)
    stepped = singular[1:].max(initial=0) ** 2 - np.sqrt(merged.shape).sum() ** 2 / count
    return float(np.sqrt(min(max(smooth**2, stepped), 1.0)))


def information_correlation(table: Floats, count: float) -> float:
    """sqrt(1 - exp(-2 I)), with I the mutual information."""
    return _on_merged_bins(_twice_information, lambda value: -np.expm1(-value), table, count)


def contingency_coefficient(table: Floats, count: float) -> float:
    """sqrt(φ² / (1 + φ²)), with φ² the mean square contingency."""
    return _on_merged_bins(_square_contingency, lambda value: value / (1 + value), table, count)


def correlation_ratio(moments: Floats, count: float) -> float:
    """sqrt(var E[y | x] / var y), less what the same fit would explain by chance."""
    masses, first, second = (moments / moments[:, 0].sum()).T
    variance = second.sum() - first.sum() ** 2
    basis = _smooth_basis(masses, 2 * _resolution(count))
    spare = count - 1 - basis.shape[1]
    if variance <= 1e-12 * second.sum() or spare <= 0:
        return 0.0
    unexplained = 1 - ((first @ basis) ** 2).sum() / variance
    return float(np.sqrt(np.clip(1 - unexplained * (count - 1) / spare, 0, 1)))


def whitener(covariance: Floats) -> Floats:
    """W with Wᵀ covariance W = I, for features of order 1. Empty directions are left out."""
    variances, directions = np.linalg.eigh(covariance)
    live = variances > _NEGLIGIBLE
    return directions[:, live] / np.sqrt(variances[live])


def _resolution(count: float) -> int:
    return int(np.clip(0.6 * np.cbrt(count), 4, BINS // 2))


def _positions(masses: Floats, parts: int) -> Floats:
    occupied = masses > _NEGLIGIBLE
    positions = np.zeros(len(masses))
    positions[occupied] = even_shares(masses[occupied], parts)
    return positions


def _smooth_basis(masses: Floats, knots: int) -> Floats:
    """Piecewise-linear functions of the bins, orthonormal and centred under `masses`."""
    hats = np.maximum(
        1 - np.abs(_positions(masses, knots)[:, None] * (knots - 1) - range(knots)), 0
    )
    hats -= masses @ hats
    return hats @ whitener((hats.T * masses) @ hats)


def _merged(table: Floats, parts: int) -> Floats:
    """The table with at most `parts` rows and columns, none of them empty."""
    for _ in range(2):
        masses = table.sum(1)
        groups = (_positions(masses, parts) * parts).astype(int)
        merge = (groups == np.unique(groups[masses > _NEGLIGIBLE])[:, None]).astype(float)
        table = (merge @ table).T
    return table


def _on_merged_bins(excess: _Excess, square: _Excess, table: Floats, count: float) -> float:
    """The root of square(excess over independence), less the part that chance gives.

    Wide bins lose some of the excess. Unless both signals are discrete, the result is therefore
    the ρ at which a Gaussian pair, binned as finely, has the same excess.
    """
    table, parts = table / table.sum(), _resolution(count)
    merged = _merged(table, parts)
    value = np.maximum(excess(merged) - (merged.shape[0] - 1) * (merged.shape[1] - 1) / count, 0)
    if merged.shape == tuple(np.count_nonzero(table.sum(axis) > _NEGLIGIBLE) for axis in (1, 0)):
        return float(np.sqrt(square(value) * (min(merged.shape) > 1)))
    return float(np.sqrt(np.interp(value, *_gaussian_scale(excess, parts))))


def _ratios(tables: Floats) -> Floats:
    return tables / (tables.sum(-1, keepdims=True) * tables.sum(-2, keepdims=True))


def _twice_information(tables: Floats) -> Floats:
    return 2 * (tables * np.log(np.maximum(_ratios(tables), 1e-300))).sum((-2, -1))


def _square_contingency(tables: Floats) -> Floats:
    return (tables * _ratios(tables)).sum((-2, -1)) - 1


@cache
def _gaussian_scale(excess: _Excess, parts: int) -> tuple[Floats, Floats]:
    """(excess, ρ²) along a grid, for a Gaussian pair in `parts` equally likely bins."""
    from scipy.special import ndtr, ndtri

    nodes = 32  # in each bin of x
    angles = np.linspace(0, np.pi / 2, 65)[:, None, None]
    x = ndtri((np.arange(parts * nodes) + 0.5) / (parts * nodes))[:, None]
    below = ndtr((ndtri(np.linspace(0, 1, parts + 1)) - np.sin(angles) * x) / np.cos(angles))
    tables = np.diff(below).reshape(-1, parts, nodes, parts).mean(2) / parts
    values = excess(tables)
    values[0] = 1e-12  # so that rounding does not pass for dependence
    return values, np.sin(angles.ravel()) ** 2

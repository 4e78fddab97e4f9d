"""Dependence of one signal on several, and among several."""

from functools import cache
from itertools import combinations_with_replacement
from math import comb
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.dependence.arguments import (
    beside,
    checked_forgetting,
    in_order,
    many_rows,
    one_row,
    plain_numbers,
)
from streamgp.dependence.bins import locate
from streamgp.dependence.summary import Summary
from streamgp.dependence.tables import whitener
from streamgp.signals.arrays import Signals

MOST_SIGNALS = 200
_DEGREE = 6  # functions of each signal alone
_MOST_PRODUCTS = 256
_SAMPLES_PER_FEATURE = 10


class MultipleDependence:
    """Maximal correlation between y and a vector x: sup corr(B(y), C(x_1, ..., x_k)).

    B and C range over smooth functions of the ranks and their products, from a running covariance.
    With more than 21 signals, C is a sum of functions of one signal each. What so many functions
    would explain by chance is taken off. Each new sample multiplies the weight of the earlier
    ones by `forgetting`; a sample with a missing value is skipped.

    >>> x = np.random.default_rng(0).choice([-1, 1], size=(2000, 2))
    >>> measure = MultipleDependence()
    >>> measure.update_many(x, x[:, 0] * x[:, 1])
    >>> round(measure.get(), 2)
    1.0
    """

    def __init__(self, forgetting: float = 1.0) -> None:
        self.forgetting = checked_forgetting(forgetting)
        self._names: tuple[str, ...] = ()
        self._has_y = False
        self._summary: Summary | None = None

    def update(self, x: Any, y: Any = None) -> None:
        """Add one sample: x is a sequence or a dict by name. Without y, `get` is `joint`."""
        row, target = plain_numbers(x, self._names), plain_numbers(y, ("y",) * self._has_y)
        if self._summary and row and target is not None:
            self._summary.add(np.array([row + target], float))
        else:
            self._add(one_row(x, "x"), one_row(np.nan if y is None and self._has_y else y, "y"))

    def update_many(self, xs: Any, ys: Any = None) -> None:
        """Add many samples: xs is (n, k) or a data frame, and ys is (n,)."""
        self._add(many_rows(xs, "x"), None if ys is None else many_rows(ys, "y"))

    def get(self) -> float:
        """The dependence of y on x, in [0, 1]."""
        return self._largest([len(self._names)]) if self._has_y else self.joint()

    def joint(self) -> float:
        """The symmetric form: the largest dependence of any signal, y too, on all the others."""
        return self._largest(list(range(len(self._names) + self._has_y)))

    def _add(self, x: Signals | None, y: Signals | None) -> None:
        if x is None:
            raise ValueError("x is None, but it must hold numbers")
        if self._summary is not None:
            if self._has_y != (y is not None):
                raise ValueError("y must be given in every update or in none")
            x = x._replace(values=in_order(x, self._names, "x"))
        rows = x.values if y is None else beside(x, y, "x")
        if self._summary is None:
            if not 2 <= rows.shape[1] <= MOST_SIGNALS:
                raise ValueError(f"give from 2 to {MOST_SIGNALS} signals, not {rows.shape[1]}")
            self._names, self._has_y = x.labels("x"), y is not None
            self._summary = Summary(_gram, rows.shape[1], self.forgetting)
        self._summary.add(rows)

    def _largest(self, targets: list[int]) -> float:
        gram, count = self._summary.read() if self._summary else (np.empty(0), 0.0)
        if not count:
            return 0.0
        means = gram[0] / gram[0, 0]
        covariance = gram / gram[0, 0] - np.outer(means, means)
        terms = _terms(len(self._names) + self._has_y)
        return max(_dependence(covariance, count, terms, target) for target in targets)


class _Terms(NamedTuple):
    """The features: the constant, then products of one function of each of some signals."""

    degrees: Ints  # (features, signals): which function of each signal, 0 for none
    levels: Ints  # (features,): the higher, the more samples it takes to be worth using


@cache
def _terms(signals: int) -> _Terms:
    alone = [degree * row for row in np.eye(signals, dtype=int) for degree in range(1, _DEGREE + 1)]
    products = [
        np.bincount(factors, minlength=signals)
        for total in range(2, _DEGREE + 1)
        if comb(signals + total, total) <= _MOST_PRODUCTS
        for factors in combinations_with_replacement(range(signals), total)
        if len(set(factors)) > 1
    ]
    degrees = np.array([np.zeros(signals, int), *alone, *products])
    totals = degrees.sum(1)
    return _Terms(degrees, np.where((degrees > 0).sum(1) > 1, totals, (totals + 1) // 2))


@cache
def _functions(bins: int) -> Floats:
    """Shape (_DEGREE + 1, bins): 1, the normal score of each bin's rank, then cosines of it."""
    ranks = (np.arange(bins) + 0.5) / bins
    table = np.cos(np.pi * np.arange(_DEGREE + 1)[:, None] * ranks)
    table[1] = [NormalDist().inv_cdf(rank) for rank in ranks]
    return table


def _gram(rows: Floats, weights: Floats, edges: list[Floats]) -> Floats:
    """Σ w f fᵀ over the rows, for their features f."""
    degrees = _terms(len(edges)).degrees
    features = np.tile(np.sqrt(weights), (len(degrees), 1))
    for column, cuts, wanted in zip(rows.T, edges, degrees.T, strict=True):
        functions = _functions(len(cuts) + 1).take(locate(cuts, column), axis=1)
        for feature in np.flatnonzero(wanted):
            features[feature] *= functions[wanted[feature]]
    return features @ features.T


def _dependence(covariance: Floats, count: float, terms: _Terms, target: int) -> float:
    """The first canonical correlation of the target's own features with those of the others."""
    involved = terms.degrees[:, target] > 0
    level = max(
        level
        for level in range(1, _DEGREE + 1)
        if level == 1 or (~involved & (terms.levels <= level)).sum() * _SAMPLES_PER_FEATURE <= count
    )

    def whitened(chosen: Flags) -> Floats:
        chosen = chosen & (terms.levels <= level)
        return np.eye(len(chosen))[:, chosen] @ whitener(covariance[np.ix_(chosen, chosen)])

    own = whitened(involved & ((terms.degrees > 0).sum(1) == 1))
    cross = own.T @ covariance @ whitened(~involved)
    if not cross.size:
        return 0.0
    # About the largest squared singular value of a matrix of noise with this shape.
    by_chance = (np.sqrt(cross.shape[0] - 1) + np.sqrt(cross.shape[1])) ** 2 / count
    if by_chance >= 1:
        return 0.0
    square = (np.linalg.norm(cross, 2) ** 2 - by_chance) / (1 - by_chance)
    return float(np.sqrt(np.clip(square, 0, 1)))

"""Dependence between two signals, as running statistics with River's interface."""

import sys
from typing import Any, ClassVar, Self

from streamgp.dependence import tables
from streamgp.dependence.arguments import checked_forgetting, pairs
from streamgp.dependence.summary import Summary
from streamgp.signals.arrays import LARGEST_VALUE


class _Pairwise:
    """Each new pair multiplies the weight of the earlier ones by `forgetting`."""

    _summer: ClassVar[Any] = staticmethod(tables.joint_table)
    _measure: ClassVar[Any]

    def __init__(self, forgetting: float = 1.0) -> None:
        self.forgetting = checked_forgetting(forgetting)
        self._summary = Summary(self._summer, 2, self.forgetting)
        if river := sys.modules.get("river.stats.base"):  # slow to import, so only if it is there
            river.Bivariate.register(_Pairwise)

    def clone(self, new_params: dict[str, Any] | None = None) -> Self:
        """One with the same settings, or with new ones, that has seen nothing."""
        return type(self)(**{"forgetting": self.forgetting} | (new_params or {}))

    def __repr__(self) -> str:
        return f"{type(self).__name__}: {self.get():.6f}"

    def __gt__(self, other: Any) -> bool:
        return bool(self.get() > other.get())

    def update(self, x: float, y: float) -> None:
        """Add one pair. It is skipped if either value is missing."""
        plain = isinstance(x, (float, int)) and isinstance(y, (float, int))
        if plain and abs(x) + abs(y) < LARGEST_VALUE:
            self._summary.add_pair(x, y)
        else:
            self.update_many([x], [y])

    def update_many(self, xs: Any, ys: Any) -> None:
        """Add many pairs, with the same result as adding them one by one."""
        self._summary.add(pairs(xs, ys))

    def get(self) -> float:
        """The measure, in [0, 1]. It is 0 below 10 pairs, and while either signal is constant."""
        sums, count = self._summary.read()
        return self._measure(sums, count) if count else 0.0


class MaximalCorrelation(_Pairwise):
    """sup corr(B(y), C(x)) over all functions B and C.

    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=20_000)
    >>> measure = MaximalCorrelation()
    >>> measure.update_many(x, x**2)
    >>> round(measure.get(), 2)
    1.0
    """

    _measure = staticmethod(tables.maximal_correlation)


class InformationCorrelation(_Pairwise):
    """sqrt(1 - exp(-2 I)), where I is the mutual information of x and y."""

    _measure = staticmethod(tables.information_correlation)


class ContingencyCoefficient(_Pairwise):
    """sqrt(φ² / (1 + φ²)), where φ² = ∫∫ (p_xy - p_x p_y)² / (p_x p_y)."""

    _measure = staticmethod(tables.contingency_coefficient)


class CorrelationRatio(_Pairwise):
    """sqrt(var E[y | x] / var y): how much of y a function of x explains.

    It is not symmetric, and it is zero when x moves only the spread of y.
    """

    _summer = staticmethod(tables.moment_table)
    _measure = staticmethod(tables.correlation_ratio)

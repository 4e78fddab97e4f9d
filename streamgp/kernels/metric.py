"""Metrics M = WᵀW for the squared distance |W (x - x')|² between windows of `width` numbers.

Each turns its parameters into W, carries ∂J/∂W back to them, and proposes a start whose
squared length-scales are about `reach` times the variance of the given windows (n, width).
"""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats
from streamgp.threads import cached_property


def _first_scales(windows: Floats, reach: float, dimensions: int) -> Floats:
    """An l² for each column, when distances are taken in so many dimensions."""
    variances = windows.var(axis=0)
    variances[variances == 0] = variances.max() or 1.0
    # In few dimensions samples lie close together, and can resolve much shorter scales.
    return reach * min(reach, 1.0) ** (2 / dimensions) * dimensions * variances


@dataclass(frozen=True)
class LengthScales:
    """W = diag(1 / l). The parameters are l²: one for all columns, or one for each."""

    width: int
    size: int
    positive = True  # searched, and differentiated, on a log scale

    @cached_property
    def _identity(self) -> Floats:
        return np.eye(self.width)

    def projection(self, parameters: Floats) -> Floats:
        return self._identity / np.sqrt(parameters)

    def gradient(self, parameters: Floats, slopes: Floats) -> Floats:
        return (-0.5 * slopes.diagonal() / np.sqrt(parameters)).reshape(self.size, -1).sum(axis=1)

    def start(self, windows: Floats, reach: float, random: np.random.Generator) -> Floats:
        return _first_scales(windows, reach, self.width).reshape(self.size, -1).mean(axis=1)


@dataclass(frozen=True)
class Projection:
    """Any W of shape (rank, width). The parameters are its entries, row by row."""

    width: int
    rank: int
    positive = False

    @property
    def size(self) -> int:
        return self.rank * self.width

    def projection(self, parameters: Floats) -> Floats:
        return parameters.reshape(self.rank, self.width)

    def gradient(self, parameters: Floats, slopes: Floats) -> Floats:
        return slopes.ravel()

    def start(self, windows: Floats, reach: float, random: np.random.Generator) -> Floats:
        directions = np.linalg.qr(random.standard_normal((self.width, self.rank)))[0].T
        return (directions / np.sqrt(_first_scales(windows, reach, self.rank))).ravel()

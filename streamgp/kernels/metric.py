"""Metrics M = WᵀW for the squared distance |W (x - x')|² between windows of `width` numbers.

Each turns its parameters into W, carries ∂J/∂W back to them, and proposes a start at which the
mean squared distance between the given windows (n, width) is 2 / reach.
"""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats


def _variances(windows: Floats) -> Floats:
    variances = windows.var(axis=0)
    return np.where(variances > 0, variances, variances.max() or 1.0)


@dataclass(frozen=True)
class LengthScales:
    """W = diag(1 / l). The parameters are l²: one for all columns, or one for each."""

    width: int
    size: int
    positive = True  # searched, and differentiated, on a log scale

    def projection(self, parameters: Floats) -> Floats:
        return np.eye(self.width) / np.sqrt(parameters)

    def gradient(self, parameters: Floats, slopes: Floats) -> Floats:
        return (-0.5 * slopes.diagonal() / np.sqrt(parameters)).reshape(self.size, -1).sum(axis=1)

    def start(self, windows: Floats, reach: float, random: np.random.Generator) -> Floats:
        return reach * self.width * _variances(windows).reshape(self.size, -1).mean(axis=1)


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
        return (directions / np.sqrt(reach * self.rank * _variances(windows))).ravel()

"""The linear kernel: the Bayesian linear model seen as a Gaussian process."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats


@dataclass(frozen=True)
class Linear:
    """k(x, x') = λ² (x · x' + 1), or λ² x · x' without an intercept. θ = [λ²].

    The methods are described in `Kernel`.
    """

    intercept: bool
    terms = 1
    positive = np.array([True])
    largest = np.array([np.inf])
    amplitude_index = 0

    def prepare(self, windows: Floats) -> Floats:
        constant = np.full(len(windows), float(self.intercept))
        return np.column_stack([windows.reshape(len(windows), -1), constant])

    def start(self, train: Floats, reach: float, random: np.random.Generator) -> Floats:
        return np.ones(1)

    def gram(self, theta: Floats, train: Floats) -> Floats:
        return (theta[0] * train) @ train.T

    def gradient(self, theta: Floats, train: Floats, slopes: Floats) -> Floats:
        return theta * np.vdot(slopes @ train, train)

    def cross(self, theta: Floats, windows: Floats, train: Floats) -> Floats:
        return (theta[0] * self.prepare(windows)) @ train.T

    def diagonal(self, theta: Floats, windows: Floats) -> Floats:
        return theta[0] * (self.prepare(windows) ** 2).sum(axis=1)

    def level(self, theta: Floats, train: Floats) -> tuple[float, Floats]:
        return theta[0] * (np.vdot(train, train) / len(train) or 1.0), np.ones(1)

    def jacobian(self, theta: Floats, windows: Floats, train: Floats, alpha: Floats) -> Floats:
        weights = theta[0] * (alpha @ train)
        return np.broadcast_to(weights[:-1].reshape(windows.shape[1:]), windows.shape)

    def stepper(
        self, theta: Floats, first: Floats, train: Floats, alpha: Floats
    ) -> Callable[[Floats], float]:
        weights = theta[0] * (alpha @ train)
        slopes, offset = weights[:-1], weights[-1]
        return lambda window: slopes @ window.ravel() + offset

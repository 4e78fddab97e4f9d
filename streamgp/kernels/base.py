"""What the exact GP asks of a covariance function."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from streamgp.compiled import Flags, Floats


class Kernel(Protocol):
    """A covariance function without its parameters, which every method takes as `theta`.

    `windows` have shape (n, memory, signals), newest lag first. `train` is what `prepare` made of
    the m training windows. Derivatives are by log θ where θ must be positive, otherwise by θ.
    """

    @property
    def terms(self) -> int:
        """How many shifted terms are summed."""

    @property
    def positive(self) -> Flags:
        """Which parameters must be positive."""

    @property
    def largest(self) -> Floats:
        """Values beyond which a search gains nothing."""

    @property
    def amplitude_index(self) -> int:
        """The parameter that the kernel is proportional to."""

    def prepare(self, windows: Floats) -> Any:
        """Do the work that does not depend on θ."""

    def start(self, train: Any, reach: float, random: np.random.Generator) -> Floats:
        """A θ to search from; length-scales grow with `reach`."""

    def gram(self, theta: Floats, train: Any) -> Floats:
        """k(train, train), shape (m, m). Only the lower triangle is valid."""

    def gradient(self, theta: Floats, train: Any, slopes: Floats) -> Floats:
        """The derivatives of Σ_{j<=i} slopes[i, j] · gram[i, j]; slopes is lower triangular."""

    def cross(self, theta: Floats, windows: Floats, train: Any) -> Floats:
        """k(windows, train), shape (n, m)."""

    def diagonal(self, theta: Floats, windows: Floats) -> Floats:
        """k(x, x) for each window, shape (n,)."""

    def level(self, theta: Floats, train: Any) -> tuple[float, Floats]:
        """The mean of k(x, x) over the training windows, and the derivatives of its logarithm."""

    def jacobian(self, theta: Floats, windows: Floats, train: Any, alpha: Floats) -> Floats:
        """The derivative of k(x, train) · alpha by x at each window, shaped like `windows`."""

    def stepper(
        self, theta: Floats, first: Floats, train: Any, alpha: Floats
    ) -> Callable[[Floats], float]:
        """x -> k(x, train) · alpha, to be called on the window `first`, then on its successors."""

"""The posterior of one output at fixed hyperparameters."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg.blas import dsyr, dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf, dpotri

from streamgp.compiled import Floats
from streamgp.kernels.base import Kernel
from streamgp.linalg.cholesky import negative_log_evidence
from streamgp.threads import cached_property


class SingularCovariance(ValueError):
    """K + σn² I has no Cholesky factor in floating point."""


class Posterior:
    """K + σn² I = L Lᵀ, a = L⁻¹ y and J = ½ aᵀa + Σ log L_ii + (n/2) log 2π.

    θ is the kernel's parameters followed by σn², and `train` comes from `kernel.prepare`.
    """

    def __init__(self, kernel: Kernel, theta: Floats, train: Any, targets: Floats) -> None:
        self.kernel, self.theta, self.train, self.targets = kernel, theta, train, targets
        count = len(targets)
        covariance = kernel.gram(theta[:-1], train)
        covariance.reshape(-1)[:: count + 1] += theta[-1]
        # LAPACK reads columns, so it sees the lower triangle as the upper one and returns Lᵀ.
        self._upper, failed = dpotrf(covariance.T, overwrite_a=True)
        if failed or not math.isfinite(self._upper[-1, -1]):
            raise SingularCovariance(
                f"the noise variance {theta[-1]:g} is too small beside the kernel's amplitude: "
                "the covariance of the training samples is singular"
            )
        self._whitened = dtrsv(self._upper, targets, trans=1)
        self.misfit = float(self._whitened @ self._whitened)
        self._occam = float(np.log(self._upper.diagonal()).sum())

    @cached_property
    def alpha(self) -> Floats:
        """(K + σn² I)⁻¹ y."""
        return dtrsv(self._upper, self._whitened)

    def cost(self, scale: float = 1.0) -> float:
        """J, were K and σn² both multiplied by `scale`."""
        return negative_log_evidence(self.misfit, self._occam, len(self.targets), scale)

    def gradient(self, scale: float = 1.0) -> Floats:
        """The derivatives ½ tr((Σ⁻¹ - ααᵀ) ∂Σ) of `cost`, by log θ where θ must be positive."""
        inverse = dpotri(self._upper)[0]
        slopes = dsyr(-1.0 / scale, self.alpha, a=inverse, overwrite_a=True).T
        # One triangle stands for both halves, which cancels the ½ except on the diagonal.
        slopes.reshape(-1)[:: len(slopes) + 1] *= 0.5
        by_kernel = self.kernel.gradient(self.theta[:-1], self.train, slopes)
        return np.append(by_kernel, self.theta[-1] * slopes.trace())

    def moments(self, windows: Floats, with_variance: bool = False) -> tuple[Floats, Floats]:
        """The mean k(x, X) α of f at windows (n, memory, signals), and its variance or zeros.

        The variance is k(x, x) - |L⁻¹ k(X, x)|².
        """
        cross = self._cross(windows)
        mean = np.einsum("ij,j->i", cross, self.alpha)  # `@` would wake NumPy's BLAS threads
        if not with_variance:
            return mean, np.zeros(len(mean))
        explained = self._explained(cross)
        prior = self.kernel.diagonal(self.theta[:-1], windows)
        return mean, np.maximum(prior - np.einsum("ij,ij->j", explained, explained), 0.0)

    def covariance(self, windows: Floats, noise: bool) -> Floats:
        """The joint covariance of f, plus σn² I on request; shape (n, n)."""
        explained = self._explained(self._cross(windows))
        lower = self.kernel.gram(self.theta[:-1], self.kernel.prepare(windows))
        lower -= explained.T @ explained
        variances = np.maximum(lower.diagonal(), 0.0) + noise * self.theta[-1]
        lower = np.tril(lower, -1)
        lower += lower.T
        np.fill_diagonal(lower, variances)
        return lower

    def root(self, windows: Floats, noise: bool) -> Floats:
        """R with R Rᵀ = `covariance`, which may be singular."""
        values, vectors = np.linalg.eigh(self.covariance(windows, noise))
        return vectors * np.sqrt(np.maximum(values, 0.0))

    def jacobian(self, windows: Floats) -> Floats:
        """The derivative of the mean by each window."""
        return self.kernel.jacobian(self.theta[:-1], windows, self.train, self.alpha)

    def stepper(self, first: Floats) -> Callable[[Floats], float]:
        """The mean for the window `first` and its successors, one at a time."""
        return self.kernel.stepper(self.theta[:-1], first, self.train, self.alpha)

    def _cross(self, windows: Floats) -> Floats:
        return self.kernel.cross(self.theta[:-1], windows, self.train)

    def _explained(self, cross: Floats) -> Floats:
        return dtrsm(1.0, self._upper, cross.T, trans_a=1, overwrite_b=True)

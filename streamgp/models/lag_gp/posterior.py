"""One output's posterior at one moment: weights, their uncertainty, and the evidence."""

import math
from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats, kernel
from streamgp.linalg.cholesky import negative_log_evidence, occam_factor, solve
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.threads import cached_property

_PRIOR_ROWS = 2.0  # the prior noise level counts as this many rows


@kernel
def noise_variance(prior: float, least: float, stated: float, misfit: float, rows: float) -> float:
    """The stated noise variance, or if that is zero, what the residuals show."""
    return max(stated or (misfit + _PRIOR_ROWS * prior) / (rows + _PRIOR_ROWS), least)


@dataclass(frozen=True, eq=False)
class Posterior:
    """w ~ N(R⁻¹ rotated, noise · (RᵀR)⁻¹), with RᵀR = XᵀX + diag(ridge)."""

    structure: OutputPrior
    active: ActiveSet
    factor: Floats  # R (D, D)
    rotated: Floats  # (D,): R⁻ᵀ Xᵀ y
    misfit: float  # |y - X w|² + Σ ridge w²
    rows: float
    stated_noise: float = 0.0

    @cached_property
    def weights(self) -> Floats:
        return solve(self.factor, self.rotated)

    @cached_property
    def mean(self) -> MeanFunction:
        return mean_function(self.structure, self.active, self.weights)

    @cached_property
    def noise(self) -> float:
        """The noise variance, in standardised units."""
        levels = self.structure.noise, self.structure.least_noise, self.stated_noise
        return noise_variance(*levels, self.misfit, self.rows)

    @property
    def residual_noise(self) -> float:
        """The noise variance over all the rows, whatever is stated."""
        structure = self.structure
        return noise_variance(structure.noise, structure.least_noise, 0.0, self.misfit, self.rows)

    @property
    def cost(self) -> float:
        """J, the negative log marginal likelihood of the rows, in the output's own units."""
        occam = occam_factor(self.factor, self.structure.ridge(self.active.size))
        cost = negative_log_evidence(self.misfit, occam, self.rows, self.noise)
        return cost + self.rows * math.log(self.structure.scale)


def mean_function(structure: OutputPrior, active: ActiveSet, weights: Floats) -> MeanFunction:
    """The mean that the given weights make."""
    count, output, scale = len(structure.linear), structure.output, structure.scale
    reads, by_sample = structure.layout.by_sample
    per_tap = np.zeros((1 + len(structure.projection), len(by_sample)))
    per_tap[0, :count], per_tap[0, count] = weights[:count] * scale, scale
    per_tap[1:, count + 1 :] = structure.projection
    offsets, gains = structure.scaling.take(reads[:, 0], axis=1)
    both = per_tap @ by_sample
    per_read = both[:, :-1] * gains
    by_lag = weights[count:].reshape(active.size, structure.depth).T
    return MeanFunction(
        output,
        reads,
        offsets,
        float(structure.scaling[0, output] + both[0, -1]),
        per_read[0],
        per_read[1:],
        active.centres[:, : active.size].copy(),
        np.ascontiguousarray(solve(active.upper, by_lag) * scale),
        structure.limits,
        structure.base,
    )

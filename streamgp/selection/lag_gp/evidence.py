"""ML-II for the noise and the amplitudes, by fixed-point updates on a Gram matrix."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.linalg.cholesky import (
    factorise,
    inverse_diagonal,
    negative_log_evidence,
    occam_factor,
    solve,
    whiten,
)

_DECAYS = np.array([0.0, 0.02, 0.05, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.1, 1.6, 2.4])
_STEEPEST = 25.0  # the exponent at which a prior stops decaying
_SMALLEST, _LARGEST = 1e-14, 1e5  # amplitudes


class Prior(NamedTuple):
    """Feature f has the variance amplitude[g] · exp(-decay[g] · position[f]), g = group[f].

    For a tied feature that is the variance of its weight less the next one's. Lags that are tied
    make the smooth, decaying "TC" prior of regularised impulse-response estimation.
    """

    group: Ints  # (D,)
    position: Ints  # (D,)
    amplitude: Floats  # (G,)
    decay: Floats  # (G,)
    tied: Ints

    @property
    def variances(self) -> Floats:
        return _variances(self.group, self.position, self.amplitude, self.decay)


class Evidence(NamedTuple):
    """The posterior under one prior, and its negative log marginal likelihood."""

    prior: Prior
    noise: float
    factor: Floats
    weights: Floats
    cost: float  # J
    level: float  # the noise variance that these weights leave


def maximise(
    gram: Floats, rows: int, prior: Prior, noise: float, floor: float, rounds: int
) -> Evidence:
    """Solve, and improve noise and prior `rounds` times. gram is that of [target, features].

    With γ = 1 - posterior variance / prior variance, a round sets noise = |e|² / (n - Σγ), and
    each group's amplitude and decay to the minimum of Σ γ log v + w² / v.
    """
    for remaining in range(rounds, -1, -1):
        ridge = noise / prior.variances
        factor = factorise(gram[1:, 1:], ridge, prior.tied)
        rotated = whiten(factor, gram[0, 1:])
        weights, misfit = solve(factor, rotated), max(gram[0, 0] - rotated @ rotated, 0.0)
        if remaining:
            steps = weights.copy()
            if len(prior.tied):
                steps[prior.tied] -= weights[prior.tied + 1]
            prior = prior._replace(amplitude=prior.amplitude.copy(), decay=prior.decay.copy())
            left = ridge * inverse_diagonal(factor, prior.tied)
            determined = _update(*prior[:4], steps, left)
            noise = max(float(misfit - ridge @ steps**2) / max(rows - determined, 1.0), floor)
    # J at the best common scale of noise and prior, which leaves the weights as they are.
    level = max(misfit / rows, floor)
    cost = negative_log_evidence(misfit, occam_factor(factor, ridge), rows, level)
    return Evidence(prior, float(noise), factor, weights, cost, float(level))


@kernel
def _variances(group: Ints, position: Ints, amplitude: Floats, decay: Floats) -> Floats:
    out = np.empty(group.size)
    for f in range(out.size):
        out[f] = amplitude[group[f]] * np.exp(-min(decay[group[f]] * position[f], _STEEPEST))
    return out


@kernel
def _update(
    group: Ints, position: Ints, amplitude: Floats, decay: Floats, weights: Floats, left: Floats
) -> float:
    """Write each group's best amplitude and decay, given 1 - γ. Returns Σγ."""
    total, sums = 0.0, np.empty((2, group.size))  # of w² and of γ, at each position
    for g in range(amplitude.size):
        count, length, best = 1e-12, 0, np.inf
        for f in range(group.size):
            sums[0, f] = sums[1, f] = 0.0
        for f in range(group.size):
            if group[f] == g:
                determined = min(max(1.0 - left[f], 0.0), 1.0)
                sums[0, position[f]] += weights[f] ** 2
                sums[1, position[f]] += determined
                count, length = count + determined, max(length, position[f] + 1)
        for rate in _DECAYS:
            size, cost = 0.0, 0.01 * rate  # a tie goes to the slower decay
            for place in range(length):
                exponent = min(rate * place, _STEEPEST)
                size += np.exp(exponent) * sums[0, place]
                cost -= exponent * sums[1, place]
            size = min(max(size / count, _SMALLEST), _LARGEST)
            cost += count * np.log(size)
            if cost < best:
                best, amplitude[g], decay[g] = cost, size, rate
        total += count
    return total

"""ML-II for the noise and the amplitudes, by fixed-point updates on a Gram matrix."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.linalg.cholesky import factorise, inverse_diagonal, solve, whiten

_DECAYS = np.array([0.0, 0.02, 0.05, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.1, 1.6, 2.4])
_STEEPEST = 25.0  # the exponent at which a prior stops decaying
_AMPLITUDES = (1e-14, 1e5)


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
        exponent = np.minimum(self.decay[self.group] * self.position, _STEEPEST)
        return self.amplitude[self.group] * np.exp(-exponent)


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
            determined = np.clip(1.0 - ridge * inverse_diagonal(factor, prior.tied), 0.0, 1.0)
            steps = weights.copy()
            steps[prior.tied] -= weights[prior.tied + 1]
            squares = misfit - ridge @ steps**2
            noise = max(float(squares) / max(rows - determined.sum(), 1.0), floor)
            prior = _update(prior, steps, determined)
    # J at the best common scale of noise and prior, which leaves the weights as they are.
    level = max(misfit / rows, floor)
    occam = np.log(factor.diagonal()).sum() - 0.5 * np.log(ridge).sum()
    cost = 0.5 * (misfit / level + rows * np.log(2 * np.pi * level)) + occam
    return Evidence(prior, float(noise), factor, weights, float(cost), float(level))


def _update(prior: Prior, weights: Floats, determined: Floats) -> Prior:
    members = (prior.group[:, None] == np.arange(len(prior.amplitude))).astype(float)
    exponents = np.minimum(_DECAYS[:, None] * prior.position, _STEEPEST)
    counts = determined @ members + 1e-12
    amplitudes = np.clip((np.exp(exponents) * weights**2) @ members / counts, *_AMPLITUDES)
    costs = counts * np.log(amplitudes) - (exponents * determined) @ members
    best = (costs + 0.01 * _DECAYS[:, None]).argmin(axis=0)  # a tie goes to the slower decay
    return prior._replace(amplitude=amplitudes[best, np.arange(len(best))], decay=_DECAYS[best])

"""Dependence of a target on every lag of several signals, and the test of its relevance.

With a_i and b_j the rank polynomials of a signal and of the target,

    c_ij(lag) = mean of a_i(t - lag) b_j(t)          φ²(lag) = Σ c_ij(lag)²

φ² is the mean square contingency within those functions. One FFT gives c at every lag.

Autocorrelation inflates c. Its covariance V between unrelated signals is taken over all circular
shifts of one against the other, which keep each signal's own dynamics and come from the same
FFT. A lag is relevant when cᵀ V⁻¹ c is too large for a χ² variable.
"""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.dependence.ranks import DEGREE, polynomials
from streamgp.fields import Fields

TERMS = DEGREE**2
# Products of polynomials, lowest degrees first, so that the first 1, 4 and 16 make nested tests.
# The short tests find a weak, plain dependence that the long one would drown.
_NESTED = np.argsort(np.indices((DEGREE, DEGREE)).max(0).ravel(), kind="stable")
_TESTS = np.array([1, 4, TERMS])
_FEWEST_PAIRS = 20
_SQUARES = np.linspace(0, 1, 257)


class Spectrum(NamedTuple):
    """What the sums need to know of one series in one block."""

    polynomials: np.ndarray  # (degree, frequencies), in single precision for speed
    presence: np.ndarray  # (2, frequencies): of the root weights and of the weights
    weight: float
    kurtosis: Floats  # (degree,), zero for a polynomial that the series cannot carry


def spectrum(series: Floats, size: int) -> Spectrum:
    """Transform a result of `polynomials`, padded to an even `size`."""
    squares = series**2
    fourth = np.vecdot(squares, squares)
    return Spectrum(
        np.fft.rfft(series[1:].astype(np.float32), size),
        np.fft.rfft(np.array([series[0], squares[0]]), size),
        squares[0].sum(),
        fourth[1:] / max(fourth[0], 1e-300),
    )


class LagSums(NamedTuple):
    """Weighted sums over the pairs of one target with S signals at L lags."""

    products: Floats  # (S, TERMS, L): Σ w a_i b_j
    weights: Floats  # (S, L): Σ w
    square_weights: Floats  # (S, L): Σ w²
    # The last two are summed over blocks, each weighted by its mean Σ w².
    covariance: Floats  # (S, TERMS, TERMS): V for one pair
    kurtosis: Floats  # (S, TERMS): of a_i b_j

    def after(self, earlier: "LagSums | None", decay: float) -> "LagSums":
        """Add the sums of `earlier` samples, whose weights have shrunk by `decay`."""
        if earlier is None:
            return self
        factors = (decay, decay, decay**2, decay**2, decay**2)
        return LagSums(*(a + f * b for a, b, f in zip(self, earlier, factors, strict=True)))


def read_sums(given: Fields, signals: int, lags: int) -> LagSums:
    """From a model file."""
    shapes = (TERMS, lags), (lags,), (lags,), (TERMS, TERMS), (TERMS,)
    pairs = zip(LagSums._fields, shapes, strict=True)
    sums = LagSums(*(given.floats(key, (signals, *shape), -1e50, 1e50) for key, shape in pairs))
    least = np.linalg.eigvalsh(sums.covariance).min(axis=1)
    valid = least >= -1e-5 * np.abs(sums.covariance).max(axis=(1, 2))
    given.check(valid.all() and (sums.kurtosis >= 0).all(), "covariance", "be one")
    return sums


def block_sums(signals: list[Spectrum], target: Spectrum, lags: int) -> LagSums:
    """The sums of one block. The target must be zero on its first `lags - 1` rows."""
    count = len(signals)
    sums = LagSums(
        np.zeros((count, TERMS, lags)),
        np.zeros((count, lags)),
        np.zeros((count, lags)),
        np.zeros((count, TERMS, TERMS)),
        np.zeros((count, TERMS)),
    )
    for s, signal in enumerate(signals):
        if signal.weight * target.weight < 1e-6:
            continue
        cross = signal.polynomials.conj()[:, None] * target.polynomials
        shifted = np.fft.irfft(cross.reshape(-1, cross.shape[2]))
        presence = np.fft.irfft(signal.presence.conj() * target.presence)
        terms = len(shifted)
        sums.products[s, :terms] = shifted[:, :lags]
        sums.weights[s], sums.square_weights[s] = presence[:, :lags]
        share = sums.square_weights[s].mean()
        scale = share / (signal.weight * target.weight)
        sums.covariance[s, :terms, :terms] = scale * (shifted @ shifted.T)
        sums.kurtosis[s, :terms] = share * np.outer(signal.kurtosis, target.kurtosis).ravel()
    return sums


def evidence(sums: LagSums, chance: float, *, white: bool = False) -> Floats:
    """The test statistic over its limit, shape (S, L). It passes 1 with `chance` if unrelated.

    With `white`, the signals are taken to have no autocorrelation.
    """
    enough = _has_enough_pairs(sums)
    products = sums.products[:, _NESTED] * enough[:, None]
    square_weights = np.where(enough, sums.square_weights, 1.0)
    share = np.maximum(sums.square_weights.mean(1), 1e-9)[:, None]
    kurtosis = sums.kurtosis[:, _NESTED] / share
    live = kurtosis > 1e-3
    covariance = sums.covariance[:, _NESTED[:, None], _NESTED] / share[:, None]
    if white:
        covariance[:] = np.eye(TERMS)
    # Rare events, such as two trains of pulses, are far from normal. Adding the square of what
    # one coincidence would contribute keeps a few of them from passing the test.
    duration = np.maximum(np.einsum("sii->si", covariance), 1.0)
    coincidence = kurtosis * duration**2 / square_weights.max(1)[:, None]
    rounding = 1e-4 * duration
    covariance += np.eye(TERMS) * (np.where(live, coincidence, 1.0) + rounding)[:, None]

    whitened = np.linalg.inv(np.linalg.cholesky(covariance)) @ products
    statistics = (whitened**2).cumsum(1)[:, _TESTS - 1] / square_weights[:, None]
    freedom = np.maximum(live.cumsum(1)[:, _TESTS - 1], 1)
    return (statistics / _chi_square_limit(freedom, chance / len(_TESTS))[..., None]).max(1)


def scores_and_thresholds(sums: LagSums, support: Floats) -> Floats:
    """Shape (2, S, L), on the scale of |ρ|, given the `evidence` for each lag.

    The threshold of a lag is the score at which a dependence of its shape would just pass.
    """
    weights = np.where(_has_enough_pairs(sums), sums.weights, np.inf)
    contingency = (sums.products**2).sum(1) / weights**2
    needed = np.divide(contingency, support, np.full_like(support, np.inf), where=support > 0)
    out = np.array([contingency, needed])
    degrees = np.count_nonzero(sums.kurtosis[:, :: DEGREE + 1], axis=1)
    for s, degree in enumerate(np.maximum(degrees, 1).tolist()):
        out[:, s] = np.interp(out[:, s], _gaussian_contingency(degree), _SQUARES)
    return np.sqrt(out)


def _has_enough_pairs(sums: LagSums) -> Flags:
    return (sums.square_weights > 1e-6) & (sums.weights**2 >= _FEWEST_PAIRS * sums.square_weights)


def _chi_square_limit(freedom: Floats, chance: float) -> Floats:
    """What a χ² variable exceeds with the given chance (Wilson and Hilferty's cube)."""
    spread = 2 / (9 * freedom)
    return freedom * (1 - spread - NormalDist().inv_cdf(chance) * np.sqrt(spread)) ** 3


@cache
def _gaussian_contingency(degree: int) -> Floats:
    """φ² of a Gaussian pair at each ρ² of _SQUARES, to put scores on the scale of |ρ|.

    By Mehler's formula c = A diag(ρ^k) Aᵀ, where A expands the rank polynomials in Hermite's.
    """
    nodes, vectors = np.linalg.eigh(np.diag(np.sqrt(np.arange(1.0, 40)), -1))  # Golub and Welsch
    ranks = np.array([math.erf(node / math.sqrt(2)) for node in nodes])
    expansion = polynomials(ranks, vectors[0], degree)[1:] @ vectors.T
    powers = np.sqrt(_SQUARES)[:, None] ** np.arange(len(nodes))
    return (((expansion * powers[:, None]) @ expansion.T) ** 2).sum((1, 2))

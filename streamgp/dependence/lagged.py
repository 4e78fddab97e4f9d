"""Dependence of a target on every lag of several signals, and the test of its relevance.

With a_i and b_j the rank polynomials of a signal and of the target,

    c_ij(lag) = mean of a_i(t - lag) b_j(t)          φ²(lag) = Σ c_ij(lag)²

φ² is the mean square contingency within those functions. One FFT gives c at every lag.

Autocorrelation inflates c. Its covariance V between unrelated signals is taken over all circular
shifts of one against the other, which keep each signal's own dynamics and come from the same
FFT. A lag is relevant when cᵀ V⁻¹ c is too large for a χ² variable.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.dependence.ranks import DEGREE

TERMS = DEGREE**2
# Products of polynomials, lowest degrees first, so that the first 1, 4 and 16 make nested tests.
# The short tests find a weak, plain dependence that the long one would drown.
_SIGNAL_DEGREE, _TARGET_DEGREE = np.array(sorted(np.ndindex(DEGREE, DEGREE), key=max)).T
_TESTS = np.array([1, 4, TERMS])
_FEWEST_PAIRS = 20


class Spectrum(NamedTuple):
    """What the sums need to know of one series in one block."""

    polynomials: np.ndarray  # (DEGREE, frequencies)
    presence: np.ndarray  # (2, frequencies): of the root weights and of the weights
    weight: float
    kurtosis: Floats  # (DEGREE,), zero for a polynomial that the series cannot carry


def spectrum(polynomials: Floats, size: int) -> Spectrum:
    """Transform the result of `rank_polynomials`, padded to an even `size`."""
    squares = polynomials**2
    fourth = np.vecdot(squares, squares)
    transform = np.fft.rfft(np.vstack([polynomials[1:], polynomials[0], squares[0]]), size)
    kurtosis = fourth[1:] / max(fourth[0], 1e-300)
    return Spectrum(transform[:DEGREE], transform[DEGREE:], squares[0].sum(), kurtosis)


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


def block_sums(signals: list[Spectrum], target: Spectrum, lags: int) -> LagSums:
    """The sums of one block. The target must be zero on its first `lags - 1` rows."""
    count, frequencies = len(signals), target.presence.shape[1]
    size = 2 * (frequencies - 1)
    sums = LagSums(
        np.zeros((count, TERMS, lags)),
        np.zeros((count, lags)),
        np.zeros((count, lags)),
        np.zeros((count, TERMS, TERMS)),
        np.zeros((count, TERMS)),
    )
    right = np.vstack([target.polynomials[_TARGET_DEGREE], target.presence])
    cross, shifted = np.empty_like(right), np.empty((TERMS + 2, size))
    for s, signal in enumerate(signals):
        if signal.weight * target.weight < 1e-12:
            continue
        np.take(signal.polynomials.conj(), _SIGNAL_DEGREE, 0, cross[:TERMS], "clip")
        np.conjugate(signal.presence, out=cross[TERMS:])
        cross *= right
        np.fft.irfft(cross, size, out=shifted)
        products = shifted[:TERMS]
        sums.products[s] = products[:, :lags]
        sums.weights[s], sums.square_weights[s] = shifted[TERMS:, :lags]
        share = sums.square_weights[s].mean()
        sums.covariance[s] = products @ products.T * (share / (signal.weight * target.weight))
        sums.kurtosis[s] = signal.kurtosis[_SIGNAL_DEGREE] * target.kurtosis[_TARGET_DEGREE] * share
    return sums


def judge(sums: LagSums, chance: float) -> tuple[Floats, Floats, Flags]:
    """Scores, thresholds and verdicts, each (S, L); an unrelated lag passes with `chance`.

    The threshold of a lag is the score at which a dependence of its shape would just pass.
    """
    enough = (sums.square_weights > 1e-9) & (sums.weights**2 >= _FEWEST_PAIRS * sums.square_weights)
    products = sums.products * enough[:, None]
    square_weights = np.where(enough, sums.square_weights, 1.0)
    contingency = (products**2).sum(1) / np.where(enough, sums.weights, 1.0) ** 2

    share = np.maximum(sums.square_weights.mean(1), 1e-9)
    covariance = sums.covariance / share[:, None, None]
    kurtosis = sums.kurtosis / share[:, None]
    live = kurtosis > 1e-3
    # Rare events, such as two trains of pulses, are far from normal. Adding the square of what
    # one coincidence would contribute keeps a few of them from passing the test.
    duration = np.maximum(np.einsum("sii->si", covariance), 1.0)
    coincidence = kurtosis * duration**2 / square_weights.max(1)[:, None]
    covariance += np.eye(TERMS) * np.where(live, coincidence, 1.0)[:, None]
    whitened = np.linalg.inv(np.linalg.cholesky(covariance)) @ products
    statistics = (whitened**2).cumsum(1)[:, _TESTS - 1] / square_weights[:, None]
    freedom = np.maximum(live.cumsum(1)[:, _TESTS - 1], 1)
    evidence = (statistics / _chi_square_limit(freedom, chance / len(_TESTS))[..., None]).max(1)

    needed = np.divide(contingency, evidence, np.full_like(evidence, np.inf), where=evidence > 0)
    scores, thresholds = np.empty((2, *evidence.shape))
    for s, terms in enumerate(live[:, _SIGNAL_DEGREE == _TARGET_DEGREE].sum(1)):
        scores[s], thresholds[s] = _as_correlation(np.array([contingency[s], needed[s]]), terms)
    return scores, thresholds, evidence > 1


def _chi_square_limit(freedom: Floats, chance: float) -> Floats:
    """What a χ² variable exceeds with the given chance (Wilson and Hilferty's cube)."""
    spread = 2 / (9 * freedom)
    return freedom * (1 - spread - NormalDist().inv_cdf(chance) * np.sqrt(spread)) ** 3


_SQUARES = np.linspace(0, 1, 257)
_GAUSSIAN_CONTINGENCY = np.cumsum([_SQUARES**power for power in range(1, DEGREE + 1)], axis=0)


def _as_correlation(contingency: Floats, terms: int) -> Floats:
    """The ρ of a Gaussian pair with this φ², which is ρ² + ρ⁴ + ... over `terms` polynomials."""
    return np.sqrt(np.interp(contingency, _GAUSSIAN_CONTINGENCY[max(terms, 1) - 1], _SQUARES))

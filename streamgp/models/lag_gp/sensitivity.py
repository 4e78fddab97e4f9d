"""How a run along a record answers to small changes of the weights and of its own past."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats, kernel
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.simulation import Simulator

_PIECE = 2048  # samples at a time, which bounds the temporary arrays


class Linearisation(NamedTuple):
    """One output along n samples of a record."""

    rows: Floats  # (n, D): ∂mean / ∂weights, in standardised units
    novelty: Floats  # (n,): the prior variance that the active set cannot represent
    feedback: Floats  # (n, q, lags): ∂mean(t) / ∂output(t - lag), in the user's units


def feedback_lags(posteriors: Sequence[Posterior]) -> int:
    """One more than the longest lag at which any output is read."""
    reads = np.concatenate([posterior.structure.reads for posterior in posteriors])
    return 1 + int(reads[reads[:, 0] <= posteriors[-1].structure.output, 1].max())


def linearise(posterior: Posterior, filled: Floats, first: int, q: int, lags: int) -> Linearisation:
    """Along filled[first:], a record without gaps, with feedback from its first q signals."""
    structure, lead = posterior.structure, posterior.structure.depth - 1
    points = structure.points(filled, first - lead)
    phi, novelty = posterior.active.encode(points)
    rows = structure.design(filled, phi).rows(np.arange(lead, len(points)))[:, 1:]
    # Novelty below the threshold was there in training too, so the noise level holds it.
    excess = np.maximum(novelty - structure.threshold, 0.0)
    return Linearisation(
        np.ascontiguousarray(rows),
        np.convolve(excess, structure.lag_prior, "valid"),
        posterior.mean.jacobian(filled, first, q, lags),
    )


def derivatives(
    posteriors: Sequence[Posterior], simulator: Simulator, filled: Floats, first: int
) -> Floats:
    """∂mean(t) / ∂filled[t - lag, s], (n - first, q, S, lags), for a record without gaps."""
    signals, lags = filled.shape[1], simulator.memory + 1
    out = np.empty((len(filled) - first, len(posteriors), signals, lags))
    for start in range(0, len(out), _PIECE):
        piece = filled[: first + start + _PIECE]
        for o, posterior in enumerate(posteriors):
            slopes = posterior.mean.jacobian(piece, first + start, signals, lags)
            out[start : start + _PIECE, o] = slopes
    low, high = np.transpose([posterior.mean.limits for posterior in posteriors])
    if np.isfinite([low, high]).any():
        predicted = simulator.run(filled, first)
        out[(predicted <= low) | (predicted >= high)] = 0.0  # a saturated output does not move
    return out


@kernel
def propagate(feedback: Floats, known: Flags, time: int, past: Floats, effects: Floats) -> None:
    """s_o(t) = direct_o(t) + Σ feedback[t, o, p, lag] s_p(t - lag), where y_p was fed back.

    effects (n, q, D) holds the direct effects and becomes s. feedback is (n, q, q, lags) and
    known (n, q) marks measured outputs. past (lags, q, D) is a ring that carries s from one
    call to the next; `time` is the number of samples before this call.
    """
    lags, outputs, size = past.shape
    for t in range(effects.shape[0]):
        for o in range(outputs):
            for lag in range(1, lags):
                slot = (time + t - lag) % lags
                for p in range(outputs):
                    gain = feedback[t, o, p, lag]
                    if gain != 0.0:
                        for f in range(size):
                            effects[t, o, f] += gain * past[slot, p, f]
        slot = (time + t) % lags
        for o in range(outputs):
            for f in range(size):
                past[slot, o, f] = 0.0 if known[t, o] else effects[t, o, f]

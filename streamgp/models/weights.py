"""How much each member of an ensemble counts, and the moments of their mixture.

    weight(t) = λ(t) · one_step + (1 - λ(t)) · free_run

The recency λ of an output is 1 after a measured sample, and each unmeasured one multiplies it by
the handover. Below, K members predict n samples of q outputs. A member whose weight is zero has
no effect, even if it has diverged.
"""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Flags, Floats, kernel

SPENT = 1e-12  # a smaller recency is zero, so a long run is rid of the one-step members for good


@dataclass(frozen=True, eq=False)
class Weights:
    """Each column of the two weight matrices sums to 1."""

    one_step: Floats  # (K, q)
    free_run: Floats  # (K, q)
    handover: Floats  # (q,), in [0, 1)
    held_out: Floats  # (K, q): each member's validation error; NaN if unknown

    def __post_init__(self) -> None:
        shapes = {self.one_step.shape, self.free_run.shape, self.held_out.shape}
        if shapes != {(len(self.one_step), *self.handover.shape)} or self.handover.ndim != 1:
            raise ValueError("weights need a row for each member and a column for each output")
        both = np.array([self.one_step, self.free_run])
        if not ((both >= 0).all() and np.allclose(both.sum(axis=1), 1.0, rtol=0, atol=1e-9)):
            raise ValueError("each output's weights must be non-negative and sum to 1")
        if not ((self.handover >= 0) & (self.handover < 1)).all():
            raise ValueError("a handover must be at least 0 and below 1")

    @classmethod
    def single(cls, outputs: int) -> "Weights":
        """Of one member that predicts every output."""
        ones = np.ones((1, outputs))
        return cls(ones, ones, np.zeros(outputs), np.nan * ones)

    @property
    def used(self) -> Flags:
        """(K, q): which member ever counts for which output."""
        return self.one_step + self.free_run > 0

    def at(self, recency: Floats) -> Floats:
        """(K, n, q) for a recency (n, q)."""
        return _blend(self.one_step, self.free_run, recency)

    def recencies(self, recency: Floats, record: Floats) -> Floats:
        """λ (n + 1, q) before each sample of a record and after the last, given the first."""
        return _recencies(recency, self.handover, record)


@kernel
def _blend(one_step: Floats, free_run: Floats, recency: Floats) -> Floats:
    out = np.empty((one_step.shape[0], recency.shape[0], recency.shape[1]))
    for i, t, o in np.ndindex(out.shape):
        out[i, t, o] = free_run[i, o] + recency[t, o] * (one_step[i, o] - free_run[i, o])
    return out


@kernel
def _recencies(first: Floats, handover: Floats, record: Floats) -> Floats:
    out = np.empty((record.shape[0] + 1, first.size))
    for o in range(first.size):
        out[0, o] = first[o]
        for t in range(record.shape[0]):
            faded = out[t, o] * handover[o]
            out[t + 1, o] = 1.0 if not np.isnan(record[t, o]) else 0.0 if faded < SPENT else faded
    return out


@kernel
def mixture_mean(weights: Floats, means: Floats) -> Floats:
    """Σ_i w_i mean_i, (n, q), from arrays (K, n, q)."""
    out = np.zeros(weights.shape[1:])
    for i, t, o in np.ndindex(weights.shape):
        if weights[i, t, o] > 0.0:
            out[t, o] += weights[i, t, o] * means[i, t, o]
    return out


@kernel
def mixture_variance(weights: Floats, means: Floats, variances: Floats) -> Floats:
    """Σ_i w_i (variance_i + (mean_i - mean)²), likewise."""
    mean, out = mixture_mean(weights, means), np.zeros(weights.shape[1:])
    for i, t, o in np.ndindex(weights.shape):
        if weights[i, t, o] > 0.0:
            out[t, o] += weights[i, t, o] * (
                variances[i, t, o] + (means[i, t, o] - mean[t, o]) ** 2
            )
    return out

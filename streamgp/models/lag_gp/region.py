"""Where a record leaves the region that a model has learned."""

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.linalg.cholesky import whiten
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.signals.taps import tap_values

_WORK = 4e9  # multiplications spent on the weights' uncertainty
_PIECE = 8192


def widening(posterior: Posterior, filled: Floats, first: int) -> Floats:
    """The one-step standard deviation over the noise's, along filled[first:].

    That is sqrt(1 + novelty / noise + |R⁻ᵀ row|²). The last term costs D² a sample, so on a long
    record it is taken for each group of samples: at those farthest from the training data.
    """
    structure, active = posterior.structure, posterior.active
    lead, count = structure.depth - 1, len(filled) - first
    stride = int(np.ceil(count * (len(posterior.rotated) + 100) ** 2 / _WORK))
    pieces = []
    for start in range(first, len(filled), _PIECE):
        piece = filled[start - first : start + _PIECE]
        points = structure.points(piece, first - lead)
        phi, novelty = active.encode(points)
        excess = np.maximum(novelty - structure.threshold, 0.0)
        unexplained = np.convolve(excess, structure.lag_prior, "valid") / posterior.noise
        design = structure.design(piece, phi)
        # How far out z lies, and how far out the linear terms lie.
        places = [tap_values(piece, structure.linear, structure.scaling, first).T]
        if active.size and stride > 1:
            places.append(points[lead:] - active.centres[:, : active.size].mean(axis=1))
        rows = (design.rows(lead + _farthest(place, stride))[:, 1:] for place in places)
        whitened = (whiten(posterior.factor, np.ascontiguousarray(each)) for each in rows)
        leverage = np.max([np.square(each).sum(axis=1) for each in whitened], axis=0)
        pieces.append(unexplained + np.repeat(leverage, stride)[: len(unexplained)])
    return np.sqrt(1.0 + np.concatenate(pieces))


def _farthest(places: Floats, stride: int) -> Ints:
    """In each group of `stride` rows of places (n, k), the one farthest from the origin."""
    distance = np.pad(np.einsum("tk,tk->t", places, places), (0, -len(places) % stride))
    return distance.reshape(-1, stride).argmax(axis=1) + np.arange(0, len(places), stride)

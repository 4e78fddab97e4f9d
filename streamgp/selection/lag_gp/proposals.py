"""Guess new directions of z from what a fit leaves unexplained."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.selection.lag_gp import work
from streamgp.selection.lag_gp.fitting import Fit, Fitter
from streamgp.selection.lag_gp.structure import ordered
from streamgp.signals.taps import Tap

_MOST_ROWS = 2048


class Proposal(NamedTuple):
    """One direction or a pair, and the share of the residual that a cubic in it explains."""

    share: float
    directions: list[dict[Tap, float]]


def propose(fitter: Fitter, fit: Fit, pool: set[Tap]) -> list[Proposal]:
    """The proposals over a pool of taps that stand out from chance, best first.

    Tried are single taps, the linear part's own weights, the change of an existing direction,
    and the principal Hessian directions of the residual, which find products of taps.
    """
    structure, taps = fit.structure, ordered(pool | set(fit.structure.window))
    if not taps:
        return []
    rows = np.flatnonzero(fit.used)[:: 1 + fit.rows // _MOST_ROWS]
    values = fitter.data.values(taps)[:, rows]
    spread, values = values.std(axis=1) + 1e-12, _unit(values)
    residual = fit.residual[rows] - fit.residual[rows].mean()
    residual /= np.linalg.norm(residual) + 1e-150

    singles = np.array([tap in pool for tap in taps])
    curved = _principal_hessian(values, residual, singles)
    linear = dict(zip(structure.linear, fit.evidence.weights, strict=False))
    guesses = [np.array([linear.get(tap, 0.0) * (tap in pool) for tap in taps]) * spread]
    guesses += [
        delayed_direction(taps, structure.window, row) * spread for row in structure.directions
    ]
    vectors = np.vstack([curved, guesses, np.eye(len(taps))[singles]])
    z = vectors @ values
    existing = _unit(fit.points[rows].T)
    fitter.work += work.proposals(len(rows), len(z), len(existing))

    def named(vector: Floats) -> dict[Tap, float]:
        large = np.abs(vector) > 0.1 * np.abs(vector).max()
        return {taps[k]: float(vector[k] / spread[k]) for k in np.flatnonzero(large)}

    shares = _cubic_shares(z, existing, residual)
    proposals = [Proposal(float(s), [named(v)]) for s, v in zip(shares, vectors, strict=True)]
    if len(curved) == 2 and shares[:2].min() > 0.4 * shares[:2].max():
        proposals.append(Proposal(float(shares[:2].sum()), [named(v) for v in curved]))
    chance = (8 + 3 * len(existing)) / len(rows)
    # Each weight was chosen on these same rows.
    earned = [(p.share - sum(map(len, p.directions)) / len(rows), p) for p in proposals]
    return [p for share, p in sorted(earned, key=lambda pair: -pair[0]) if share > chance]


def _unit(rows: Floats) -> Floats:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / (centred.std(axis=1, keepdims=True) + 1e-12)


def delayed_direction(taps: tuple[Tap, ...], window: tuple[Tap, ...], direction: Floats) -> Floats:
    """The same direction, one sample later."""
    weights = dict(zip(window, direction, strict=True))
    return np.array([weights.get((signal, lag - 1, kind), 0.0) for signal, lag, kind in taps])


def _principal_hessian(values: Floats, residual: Floats, wanted: Flags) -> Floats:
    """The two directions along which E[e x xᵀ] is largest, for whitened taps x."""
    if wanted.sum() < 2:
        return np.zeros((0, len(values)))
    variances, axes = np.linalg.eigh(np.cov(values[wanted]))
    whitening = axes / np.sqrt(np.maximum(variances, 0.0) + 0.02)
    white = whitening.T @ values[wanted]
    curvatures, directions = np.linalg.eigh((white * residual) @ white.T)
    vectors = np.zeros((2, len(values)))
    vectors[:, wanted] = (whitening @ directions[:, np.argsort(-np.abs(curvatures))[:2]]).T
    # An eigenvector's sign is arbitrary, and the result must not depend on it.
    return vectors * np.sign(vectors[[0, 1], np.abs(vectors).argmax(axis=1)])[:, None]


def _cubic_shares(z: Floats, existing: Floats, residual: Floats) -> Floats:
    """For each row of z: R² of the residual on z², z³ and products with existing directions."""
    basis, unit = np.linalg.qr(existing.T)[0], _unit(z)
    new = unit - unit @ basis @ basis.T
    distinct = new.std(axis=1) > 0.03
    v = np.clip(_unit(new), -4.0, 4.0)
    square = v * v
    terms = np.stack(
        [v, square, square * v, *(v * e for e in existing), *(v * e**2 for e in existing)], 1
    )
    terms -= terms.mean(axis=2, keepdims=True)
    gram = terms @ terms.transpose(0, 2, 1) + 1e-6 * z.shape[1] * np.eye(terms.shape[1])
    overlap = terms @ residual
    explained = (overlap * np.linalg.solve(gram, overlap[..., None])[..., 0]).sum(axis=1)
    return explained * distinct

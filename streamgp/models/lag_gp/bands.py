"""Predictive variances, with fed-back uncertainty carried through the linearised model.

Two kinds of error enter each step. Shocks (noise and novelty) are independent from step to
step. The weights' error is one draw for the whole run, so its effects add up coherently.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from streamgp.compiled import Flags, Floats, summing_kernel
from streamgp.linalg.cholesky import whiten
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.sensitivity import feedback_lags, linearise, propagate

_PIECE = 1024  # samples at a time, which bounds the memory
_LARGEST = 1e300


def variance(
    posteriors: Sequence[Posterior],
    filled: Floats,
    known: Flags,
    horizon: int,
    earlier: Floats,
    opening: Floats,
) -> Floats:
    """Variance (n, q) of the predictions for the last n samples of `filled`.

    known (n, q) marks the outputs that were measured; the others hold their predictions.
    `earlier` is the covariance of the outputs before those, newest first. opening (q, j, L) holds
    the effects of further unit errors on the first j samples.
    """
    (n, q), lags = known.shape, feedback_lags(posteriors)
    first, overlap = len(filled) - n, min(horizon, n) - 1
    total, one_step = np.zeros((n, q)), np.zeros((n, q))
    covariance, places = np.zeros((lags * q, lags * q)), np.arange(len(earlier))
    slots = (lags - 1 - places // q) * q + places % q
    covariance[slots[:, None], slots] = earlier
    pasts = [
        np.zeros((lags, q, len(posterior.rotated) + opening.shape[2])) for posterior in posteriors
    ]
    times = np.arange(n)[:, None]
    unmeasured = times - np.maximum.accumulate(np.where(known, times, -1))  # samples in a row
    unmeasured = np.vstack([np.zeros(q, int), unmeasured[:-1]])
    with np.errstate(over="ignore", invalid="ignore"):  # an unstable run overflows to the ceiling
        for start, stop in _pieces(n, max(_PIECE, overlap)):
            back = min(overlap, start)
            gaps = lags > 1 and (covariance.any() or not known[start:stop].all())
            shocks, rows, feedback = _errors(
                posteriors,
                filled[: first + stop],
                first + start - back,
                lags if gaps or overlap else 0,
            )
            if opening.size:
                added, part = (
                    np.zeros((q, len(shocks), opening.shape[2])),
                    opening[:, start - back : stop],
                )
                added[:, : part.shape[1]] = part
                rows = list(map(np.hstack, zip(rows, added, strict=True)))
            own = shocks + np.column_stack([np.einsum("tf,tf->t", row, row) for row in rows])
            piece = total[start:stop]
            one_step[start:stop] = own[back:]
            if gaps:
                now = feedback[back:], known[start:stop], start
                _propagate_shocks(*now, shocks[back:], covariance, piece)
                # A measurement also corrects what the weights' error has added up to.
                lasting = np.arange(lags) <= unmeasured[start:stop, None, :, None]
                for source, past in enumerate(pasts):
                    effects = np.zeros((stop - start, *past.shape[1:]))
                    effects[:, source] = rows[source][back:]
                    propagate(now[0] * lasting, *now[1:], past, effects)
                    piece += np.einsum("tof,tof->to", effects, effects)
            else:
                piece[:] = own[back:]
            if overlap:
                ahead = np.zeros_like(piece)
                for source, row in enumerate(rows):
                    _add_ahead(feedback, shocks, row, source, overlap + 1, ahead)
                np.maximum(piece, ahead, out=piece)
        ceiling = one_step + _saturation(posteriors, filled[first:])
    return np.fmin(np.fmin(np.maximum(total, one_step), ceiling), _LARGEST)


def shock_variance(posteriors: Sequence[Posterior], filled: Floats, first: int) -> Floats:
    """Variance (n, q) of the noise plus the novelty along filled[first:]."""
    out = np.empty((len(filled) - first, len(posteriors)))
    for start, stop in _pieces(len(out), _PIECE):
        out[start:stop] = _errors(posteriors, filled[: first + stop], first + start, 0)[0]
    return out


def _pieces(n: int, length: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + length, n)) for start in range(0, n, length))


def _errors(
    posteriors: Sequence[Posterior], filled: Floats, first: int, lags: int
) -> tuple[Floats, list[Floats], Floats]:
    """Shock variances (n, q), the effect (n, D) of unit weight errors, and feedback, if lags."""
    shocks, rows, feedback = [], [], []
    outputs = [posterior.structure.output for posterior in posteriors]
    for posterior in posteriors:
        along = linearise(posterior, filled, first, outputs[-1] + 1 if lags else 0, lags)
        scale = posterior.structure.scale
        shocks.append((posterior.noise + along.novelty) * scale**2)
        rows.append(whiten(posterior.factor, along.rows) * (scale * np.sqrt(posterior.noise)))
        feedback.append(along.feedback.take(outputs, axis=1) if lags else along.feedback)
    return np.column_stack(shocks), rows, np.stack(feedback, axis=1)


def _saturation(posteriors: Sequence[Posterior], filled: Floats) -> Floats:
    """What feedback can add at most.

    Linearised errors of a chaotic plant grow without end, but two of its runs differ by twice
    its variance. Linear feedback and integrators have no such limit.
    """
    limits = np.full((len(filled), len(posteriors)), np.inf)
    outputs = [posterior.structure.output for posterior in posteriors]
    for limit, o, posterior in zip(limits.T, outputs, posteriors, strict=True):
        structure = posterior.structure
        if any(_bends_a_level(each, outputs) for each in posterior.mean.summands):
            limit[:] = 2 * structure.scale**2 + (filled[:, o] - structure.scaling[0, o]) ** 2
    return limits


def _bends_a_level(mean: MeanFunction, outputs: list[int]) -> bool:
    """Whether z moves when an output shifts at all its lags at once."""
    shifts = mean.projection @ (mean.reads[:, :1] == outputs)
    return bool((np.abs(shifts) > 1e-9 * np.abs(mean.projection).max(initial=0.0)).any())


@summing_kernel
def _propagate_shocks(
    feedback: Floats, known: Flags, time: int, shocks: Floats, covariance: Floats, out: Floats
) -> None:
    """Add the variance that shocks cause to out (n, q).

    covariance (lags q, lags q) is that of the last fed-back errors, kept as a ring over time.
    A measurement reduces it as in a Kalman filter.
    """
    outputs, lags, size = feedback.shape[1], feedback.shape[3], covariance.shape[0]
    gains, mixed = np.empty(size), np.empty(size)
    for t in range(out.shape[0]):
        for o in range(outputs):
            for lag in range(lags):
                for p in range(outputs):
                    gains[(time + t - lag) % lags * outputs + p] = feedback[t, o, p, lag]
            total = shocks[t, o]
            for i in range(size):
                product = 0.0
                for j in range(size):
                    product += covariance[i, j] * gains[j]
                mixed[i] = product
                total += product * gains[i]
            out[t, o] += total
            slot = (time + t) % lags * outputs + o
            mixed[slot] = total
            for i in range(size):
                covariance[slot, i] = covariance[i, slot] = mixed[i]
        for o in range(outputs):
            slot = (time + t) % lags * outputs + o
            for i in range(size):
                mixed[i] = covariance[slot, i]
            for i in range(size if known[t, o] else 0):
                share = mixed[i] / max(mixed[slot], shocks[t, o])
                for j in range(size if share else 0):
                    covariance[i, j] -= share * mixed[j]
            for i in range(size if known[t, o] else 0):
                covariance[slot, i] = covariance[i, slot] = 0.0


@summing_kernel
def _add_ahead(
    feedback: Floats, shocks: Floats, rows: Floats, source: int, horizon: int, out: Floats
) -> None:
    """Add what one output's errors over the last `horizon` steps cause to out (n, q).

    The other arrays start up to horizon - 1 samples earlier. reach[j, p] is the response, now,
    to a shock on output p that came j steps ago.
    """
    outputs, lags = feedback.shape[1], feedback.shape[3]
    back = feedback.shape[0] - out.shape[0]
    effect = np.empty(rows.shape[1])
    for t in range(back, feedback.shape[0]):
        for o in range(outputs):
            reach = np.zeros((horizon + lags, outputs))
            reach[0, o], total = 1.0, 0.0
            for f in range(effect.size):
                effect[f] = 0.0
            for j in range(min(horizon, t + 1)):
                for p in range(outputs):
                    for earlier in range(outputs):
                        for lag in range(1, lags):
                            reach[j + lag, earlier] += (
                                reach[j, p] * feedback[t - j, p, earlier, lag]
                            )
                gain = reach[j, source]
                total += gain**2 * shocks[t - j, source]
                for f in range(effect.size):
                    effect[f] += gain * rows[t - j, f]
            for f in range(effect.size):
                total += effect[f] ** 2
            out[t - back, o] += total

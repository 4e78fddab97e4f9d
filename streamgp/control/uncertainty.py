"""How far the plant's linear response may lie from the model's, given the retained samples.

The model's free-run error on those samples is regressed on each input through its `Basis`:

    error = Σ_i basis_i(u_i) · θ_i + offset + transients + curvature + disturbance

The posterior's second moment E[θ θᵀ] holds both what the samples cannot rule out and what they
show the model to have missed. It is averaged over shapes of the disturbance by their evidence,
since a slow disturbance and a wrong gain look alike. All signals are standardised.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from streamgp.compiled import Flags, Floats
from streamgp.control.basis import Basis
from streamgp.control.linear import triangle
from streamgp.control.paths import Path
from streamgp.models.disturbance import Disturbance, whiten

_SHAPES = (
    Disturbance(),
    *(
        Disturbance(pole, white)
        for pole in (0.5, 0.8, 0.93, 0.98, 0.995, 0.999)
        for white in (1e-3, 0.03, 0.25, 0.7)
    ),
)
_TRIAL_ROWS, _FINALISTS = 2048, 4
_OFFSET = 10.0  # its prior standard deviation; that of a filter's weight is 1
_BUMPS, _ALL_BUMPS = 10, 100  # that stand for the curvature: in one signal, and in all
_LEAST_NOISE = 1e-7
_LONGEST_MEMORY = 8  # of an autoregression on what the best shape leaves
_OPENINGS = 40  # records whose transients are fitted; those of any others count as disturbance


class Run(NamedTuple):
    """A free run of one output along a record, as deviations from the operating point."""

    inputs: Floats  # (n, m), without gaps
    simulated: Floats  # (n,)
    errors: Floats  # (n,); NaN where there is none
    from_rest: bool


def deviations(paths: Sequence[Path], runs: Sequence[Run]) -> list[Floats]:
    """For each input, a factor F (P, K) of E[θ θᵀ] = F Fᵀ."""
    bases = [path.basis for path in paths]
    ends = np.cumsum([basis.size for basis in bases])
    errors = np.concatenate([np.zeros(0), *(run.errors for run in runs)])
    if not (measured := ~np.isnan(errors)).any():
        return [np.eye(basis.size) for basis in bases]
    starts = np.concatenate([np.arange(len(run.errors)) == 0 for run in runs])
    linear, bends = _linear_terms(bases, runs), _bends(bases, runs)
    # A curved model knows its slope at one point less well than its average slope. Less curvature
    # than its own error is no sign of a curved plant, unless the evidence finds more in that error.
    simulated = np.concatenate([run.simulated for run in runs])
    bent = np.var(simulated - linear @ np.linalg.lstsq(linear, simulated)[0])
    curvatures = np.sqrt(np.maximum(bent + np.nanvar(errors) * np.array([-1, 1]), 0.0))
    if not curvatures[0]:  # so its slope here is judged, and not the bends that it has fitted
        tangent = [sum(map(Path.along, paths, run.inputs.T)) for run in runs]
        errors = errors + simulated - np.concatenate(tangent)
    priors = [np.repeat([1.0, each], [linear.shape[1], bends.shape[1]]) for each in curvatures]
    table = np.column_stack([linear, bends, np.nan_to_num(errors)])
    shapes: Sequence[Disturbance] = _SHAPES
    if len(rows := np.flatnonzero(measured)) > 2 * _TRIAL_ROWS:  # a part rules most of them out
        part = slice(rows[_TRIAL_ROWS])
        found = _posteriors(table[part], priors, measured[part], starts[part], shapes)
        shapes = list(dict.fromkeys(shape for shape, _ in found))[:_FINALISTS]
    found = _posteriors(table, priors, measured, starts, shapes)
    moments = [each.covariance + np.outer(each.mean, each.mean) for _, each in found]
    moment = np.tensordot(softmax([each.evidence for _, each in found]), moments, 1)
    factors = []
    for own in np.split(np.arange(ends[-1]), ends[:-1]):
        sizes, axes = np.linalg.eigh(moment[np.ix_(own, own)])
        factors.append(axes * np.sqrt(np.maximum(sizes, 0.0)))
    return factors


def _linear_terms(bases: Sequence[Basis], runs: Sequence[Run]) -> Floats:
    """(N, P + ...): the filters first. Each column is scaled so that its weight's prior is 1."""
    slowest = max(bases, key=lambda basis: abs(basis.poles[0]))
    lengths = [len(run.errors) for run in runs]
    ends, total = np.cumsum(lengths), sum(lengths)
    filters = np.vstack([np.hstack(list(map(Basis.along, bases, run.inputs.T))) for run in runs])
    openings = [
        np.pad(
            slowest.transients(n)[:, : max(slowest.size // 2, 1)], ((end - n, total - end), (0, 0))
        )
        for run, n, end in zip(runs, lengths, ends, strict=True)
        if not run.from_rest
    ]
    return np.column_stack([filters, np.full(total, _OFFSET), *openings[:_OPENINGS]])


def _bends(bases: Sequence[Basis], runs: Sequence[Run]) -> Floats:
    """(N, k): ways in which the plant may be curved, in its output and in each input."""
    simulated = np.concatenate([run.simulated for run in runs])
    ends = np.cumsum([len(run.errors) for run in runs])
    count = int(np.clip(_ALL_BUMPS // (len(bases) + 1), 2, _BUMPS))
    bends = [_bumps(simulated, count)]
    for basis, u in zip(bases, np.vstack([run.inputs for run in runs]).T, strict=True):
        bends.append(
            np.vstack([basis.shaped(own) for own in np.split(_bumps(u, count), ends[:-1])])
        )
    return np.hstack(bends)


def _bumps(values: Floats, count: int) -> Floats:
    """(n, count): Gaussians across the values' range, each less its tangent at 0."""
    low, high = values.min(initial=0.0), values.max(initial=0.0)
    width = (high - low) / count + 1e-9
    x, centres = values[:, None] / width, np.linspace(low, high, count) / width
    return np.exp(-((x - centres) ** 2) / 2) - np.exp(-(centres**2) / 2) * (1 + centres * x)


def _posteriors(
    table: Floats,
    priors: list[Floats],
    measured: Flags,
    starts: Flags,
    shapes: Sequence[Disturbance],
) -> list[tuple[Disturbance, "_Posterior"]]:
    """Of the weights with which the other columns explain the last, the likeliest first.

    There is one for each shape and each of the priors, which are standard deviations.
    """
    from scipy.signal import lfilter  # slow to import

    def whitened(shape: Disturbance, memory: Floats) -> tuple[Floats, float]:
        rows, gains = table.copy(), shape.gains(measured, starts)
        whiten(rows, gains)
        rows = lfilter(memory, 1.0, rows[measured], axis=0) if len(memory) > 1 else rows[measured]
        return rows, np.log(gains[measured, 2]).sum()

    def ranked(memory: Floats) -> list[tuple[Disturbance, _Posterior]]:
        found = []
        for shape in shapes:
            rows, log_scale = whitened(shape, memory)
            upper = triangle(np.vstack([rows, np.zeros((len(rows.T),) * 2)]))
            found += [(shape, _Posterior.of(upper, each, len(rows), log_scale)) for each in priors]
        return sorted(found, key=lambda pair: -pair[1].evidence)

    shape, best = (found := ranked(none := np.ones(1)))[0]
    memory = _autoregression(whitened(shape, none)[0] @ np.append(-best.mean, 1.0))
    return ranked(memory) if len(memory) > 1 else found


class _Posterior(NamedTuple):
    mean: Floats
    covariance: Floats
    evidence: float  # its logarithm

    @classmethod
    def of(cls, upper: Floats, prior: Floats, count: int, log_scale: float) -> "_Posterior":
        """From the factor of so many whitened rows [X, e], at the likeliest noise level."""
        left, sizes, axes = np.linalg.svd(upper[:-1, :-1] * prior)
        along, rest, axes = left.T @ upper[:-1, -1], upper[-1, -1] ** 2, axes * prior
        noise = (rest + along @ along) / count + _LEAST_NOISE**2
        for _ in range(8):  # MacKay's fixed point
            kept = noise / (noise + sizes**2)
            free = max(count - np.sum(1 - kept), 1.0)
            noise = (rest + np.sum((kept * along) ** 2)) / free + _LEAST_NOISE**2
        kept = noise / (noise + sizes**2)
        cost = count * np.log(noise) - np.log(kept).sum() + (rest + kept @ along**2) / noise
        mean = axes.T @ (sizes * along / (noise + sizes**2))
        return cls(mean, axes.T * kept @ axes, log_scale - cost / 2)


def _autoregression(series: Floats) -> Floats:
    """The filter [1, a1, ...] that whitens it, with the order by Schwarz's criterion."""
    longest = min(_LONGEST_MEMORY, len(series) // 20)
    windows = series[np.arange(longest, len(series))[:, None] - np.arange(longest + 1)]
    filters = [
        np.append(1.0, -np.linalg.lstsq(windows[:, 1 : k + 1], windows[:, 0])[0])
        for k in range(longest + 1)
    ]

    def cost(taps: Floats) -> float:
        left = np.mean((windows[:, : len(taps)] @ taps) ** 2) + _LEAST_NOISE**2
        return len(windows) * np.log(left) + len(taps) * np.log(len(windows))

    return min(filters, key=cost)

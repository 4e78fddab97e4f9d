"""Learn the directions of z by Levenberg-Marquardt with variable projection."""

from dataclasses import replace

import numpy as np

from streamgp.compiled import Flags, Floats, kernel
from streamgp.linalg.cholesky import regress, solve, whiten
from streamgp.models.lag_gp.mean import slopes
from streamgp.selection.lag_gp import work
from streamgp.selection.lag_gp.fitting import Fit, Fitter

# The prior on a direction: if its taps were independent, z would have this variance. It keeps
# weights small where a smooth signal does not excite them.
_PRIOR_POWER = 4.0
_SPAN = 1024  # samples a pass, so that its rows stay in the cache
_FIRST_DAMPING = 1e-3
_LONGEST_STEP = 0.7  # in standard deviations of z


def improve(fitter: Fitter, fit: Fit, steps: int, tolerance: float, needed: float = 0.0) -> Fit:
    """Take up to `steps` steps, while each lowers J a row by the tolerance.

    Gives up when even twice the promised gain would fall short of the `needed` one.
    """
    damping = _FIRST_DAMPING
    for _ in range(steps if len(fit.structure.window) > 1 else 0):
        hessian, gradient, metric = normal_equations(fitter, fit)
        weights = fit.structure.directions.ravel()
        precision = metric.diagonal() * len(fit.structure.window) / _PRIOR_POWER
        hessian += np.diag(fit.evidence.level * precision)
        gradient -= fit.evidence.level * precision * weights
        squares, start = max(float(fit.residual @ fit.residual), 1e-300), fit
        for _ in range(3):
            step = _step(hessian, gradient, metric, damping)
            promised = -0.5 * np.log(max(1.0 - float(step @ gradient) / squares, 1e-6))
            if promised < tolerance or 2 * promised < needed:
                return fit
            moved = fit.structure.directions + step.reshape(fit.structure.directions.shape)
            candidate = fitter.fit(
                replace(fit.structure, directions=moved), rounds=int(promised > 0.05)
            )
            if candidate is not None and _cost(candidate, precision) < _cost(fit, precision):
                fit, damping = candidate, damping / 10
                break
            damping = max(damping * 30, 1e-2)
        gain = (_cost(start, precision) - _cost(fit, precision)) / fit.rows
        if gain < tolerance:
            break
        needed -= gain
    return fit


def _cost(fit: Fit, precision: Floats) -> float:
    return float(fit.evidence.cost + 0.5 * precision @ fit.structure.directions.ravel() ** 2)


def _step(hessian: Floats, gradient: Floats, metric: Floats, damping: float) -> Floats:
    """Solve (H + λ C) δ = g. C is the taps' covariance, so damping limits the change of z."""
    scale = max(np.trace(hessian), 1e-300) / np.trace(metric)
    while True:
        step = regress(hessian + damping * scale * metric, gradient, 0.0)
        if step @ metric @ step <= _LONGEST_STEP**2:
            return step
        damping *= 5


def normal_equations(fitter: Fitter, fit: Fit) -> tuple[Floats, Floats, Floats]:
    """JᵀJ with J projected off the features, Jᵀ e, and the metric of a step."""
    structure, active = fit.structure, fit.active
    by_lag = fit.evidence.weights[len(structure.linear) :].reshape(active.size, structure.depth).T
    slope = slopes(fit.points, active.centres, solve(active.upper, by_lag))
    slope /= structure.length_scales[:, None, None]
    jacobian = np.empty((structure.directions.size, len(fit.used)))
    _fill_jacobian(slope, fit.shared.taps, fit.used, jacobian)
    explained = whiten(fit.evidence.factor, fit.matrix.cross(jacobian)[:, 1:])
    gram = jacobian @ jacobian.T
    hessian = gram - explained @ explained.T + np.diag(1e-11 * gram.diagonal())

    sizes = len(jacobian), active.size * len(slope), structure.depth, fit.n_features
    fitter.work += work.directions(len(fit.used), *sizes)
    metric, each = np.zeros(structure.directions.shape * 2), np.arange(len(slope))
    metric[each, :, each] = fit.shared.covariance
    return hessian, jacobian @ fit.residual, metric.reshape(hessian.shape)


@kernel
def _fill_jacobian(slope: Floats, taps: Floats, used: Flags, out: Floats) -> None:
    """out[d K + k, t] = Σ_h slope[d, h, t - h] taps[k, t - h], for slope (r, H, n), taps (K, n).

    It is zero where t is not used.
    """
    count, n = taps.shape
    for start in range(0, n, _SPAN):
        stop = min(start + _SPAN, n)
        for row in range(out.shape[0]):
            own, wanted = out[row, start:stop], used[start:stop]
            for t in range(own.size):
                own[t] = 0.0
            for h in range(min(slope.shape[1], stop)):
                first = max(start - h, 0)
                outer, tap = slope[row // count, h, first:], taps[row % count, first:]
                later = out[row, first + h : stop]
                for t in range(later.size):
                    later[t] += outer[t] * tap[t]
            for t in range(own.size):
                own[t] = own[t] if wanted[t] else 0.0

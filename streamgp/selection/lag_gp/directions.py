"""Learn the directions of z by Levenberg-Marquardt with variable projection."""

from dataclasses import replace

import numpy as np

from streamgp.compiled import Floats, kernel
from streamgp.linalg.cholesky import factorise, solve, whiten
from streamgp.models.lag_gp.mean import slopes
from streamgp.selection.lag_gp import work
from streamgp.selection.lag_gp.fitting import Fit, Fitter

# The prior on a direction: if its taps were independent, z would have this variance. It keeps
# weights small where a smooth signal does not excite them.
_PRIOR_POWER = 4.0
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
        factor = factorise(hessian + damping * scale * metric, np.zeros(len(gradient)))
        step = solve(factor, whiten(factor, gradient))
        if step @ metric @ step <= _LONGEST_STEP**2:
            return step
        damping *= 5


def normal_equations(fitter: Fitter, fit: Fit) -> tuple[Floats, Floats, Floats]:
    """JᵀJ with J projected off the features, Jᵀ e, and the metric of a step."""
    structure, active = fit.structure, fit.active
    taps = fitter.data.values(structure.window)
    by_lag = fit.evidence.weights[len(structure.linear) :].reshape(active.size, structure.depth).T
    slope = slopes(fit.points, active.centres, solve(active.upper, by_lag))
    slope = np.ascontiguousarray(
        (slope / structure.length_scales[:, None, None]).transpose(0, 2, 1)
    )
    jacobian = np.zeros((structure.directions.size, len(fit.used)))
    _fill_jacobian(slope, taps, jacobian)
    jacobian *= fit.used
    explained = whiten(fit.evidence.factor, fit.matrix.cross(jacobian)[:, 1:])
    gram = jacobian @ jacobian.T
    hessian = gram - explained @ explained.T + np.diag(1e-11 * gram.diagonal())

    covariance = np.cov(taps[:, np.flatnonzero(fit.used)[:: 1 + fit.rows // 1024]])
    covariance += np.diag(1e-4 * covariance.diagonal() + 1e-14)
    sizes = len(jacobian), active.size * len(slope), structure.depth, fit.n_features
    fitter.work += work.directions(len(fit.used), *sizes)
    metric = np.kron(np.eye(len(slope)), covariance).astype(float)
    return hessian, jacobian @ fit.residual, metric


@kernel
def _fill_jacobian(slope: Floats, taps: Floats, out: Floats) -> None:
    """out[d K + k, t] = Σ_h slope[d, h, t - h] taps[k, t - h], for slope (r, H, n), taps (K, n)."""
    count, n = taps.shape
    for d in range(slope.shape[0]):
        for k in range(count):
            tap = taps[k]
            for h in range(slope.shape[1]):
                outer, later = slope[d, h], out[d * count + k, h:]
                for t in range(n - h):
                    later[t] += outer[t] * tap[t]

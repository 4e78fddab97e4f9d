"""Learn the directions of z by Levenberg-Marquardt with variable projection."""

from dataclasses import replace

import numpy as np

from streamgp.compiled import Floats, kernel
from streamgp.linalg.cholesky import factorise, solve, whiten
from streamgp.sparse.mean import slopes
from streamgp.tuning.fitting import Fit, Fitter

_FIRST_DAMPING = 1e-3
_LONGEST_STEP = 0.7  # in standard deviations of z


def improve(fitter: Fitter, fit: Fit, steps: int, tolerance: float, needed: float = 0.0) -> Fit:
    """Take up to `steps` steps, while each lowers J a row by the tolerance.

    Gives up when even twice the promised gain would fall short of the `needed` one.
    """
    damping = _FIRST_DAMPING
    for _ in range(steps if len(fit.design.window) > 1 else 0):
        hessian, gradient, metric = _normal_equations(fitter, fit)
        squares, start = max(float(fit.residual @ fit.residual), 1e-300), fit
        for _ in range(3):
            step = _step(hessian, gradient, metric, damping)
            promised = -0.5 * np.log(max(1.0 - step @ gradient / squares, 1e-6))
            if promised < tolerance or 2 * promised < needed:
                return fit
            moved = fit.design.directions + step.reshape(fit.design.directions.shape)
            trial = fitter.fit(replace(fit.design, directions=moved), rounds=int(promised > 0.05))
            if trial is not None and trial.evidence.cost < fit.evidence.cost:
                fit, damping = trial, damping / 10
                break
            damping = max(damping * 30, 1e-2)
        gain = (start.evidence.cost - fit.evidence.cost) / fit.rows
        if gain < tolerance:
            break
        needed -= gain
    return fit


def _step(hessian: Floats, gradient: Floats, metric: Floats, damping: float) -> Floats:
    """Solve (H + λ C) δ = g. C is the taps' covariance, so damping limits the change of z."""
    scale = max(np.trace(hessian), 1e-300) / np.trace(metric)
    while True:
        factor = factorise(hessian + damping * scale * metric, np.zeros(len(gradient)))
        step = solve(factor, whiten(factor, gradient))
        if step @ metric @ step <= _LONGEST_STEP**2:
            return step
        damping *= 5


def _normal_equations(fitter: Fitter, fit: Fit) -> tuple[Floats, Floats, Floats]:
    """JᵀJ with J projected off the features, Jᵀ e, and the metric of a step."""
    design, active = fit.design, fit.active
    taps = fitter.sample.values(design.window)
    by_lag = fit.evidence.weights[len(design.linear) :].reshape(active.size, design.depth).T
    slope = slopes(fit.points, active.centres, solve(active.upper, by_lag))
    slope = np.ascontiguousarray((slope / design.widths[:, None, None]).transpose(0, 2, 1))
    jacobian = np.zeros((design.directions.size, len(fit.used)))
    _fill_jacobian(slope, taps, jacobian)
    jacobian *= fit.used
    explained = whiten(fit.evidence.factor, fit.matrix.cross(jacobian.T)[:, 1:])
    gram = jacobian @ jacobian.T
    hessian = gram - explained @ explained.T + np.diag(1e-11 * gram.diagonal())

    covariance = np.cov(taps[:, np.flatnonzero(fit.used)[:: 1 + fit.rows // 1024]])
    # The ridge keeps weights small in directions that a smooth signal does not excite.
    covariance += np.diag(1e-4 * covariance.diagonal() + 1e-14)
    count, size = jacobian.shape[0], fit.n_features
    per_row = (
        0.02 + 0.004 * active.size + count * (0.002 + 6e-5 * (size + count + 3 * design.depth))
    )
    fitter.work += 200 + len(fit.used) * per_row
    return hessian, jacobian @ fit.residual, np.kron(np.eye(len(slope)), covariance)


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

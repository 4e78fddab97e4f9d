"""Refine weights on the free-run error, which is what a simulation model is judged by.

One-step fitting is biased when the fed-back outputs are noisy or the plant is oversampled. With
δ = R (w - posterior mean), Gauss-Newton steps minimise

    λ · log(misfit + |δ|²) + log |free-run error|²

so a small λ gives up much one-step accuracy for free-run accuracy, and a large one little.
"""

from dataclasses import replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.linalg.cholesky import factorise, inverse_diagonal, regress, whiten
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.sensitivity import feedback_lags, linearise, propagate
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.runs import FreeRun

REGULARISATIONS = (10.0, 1.0, 0.1)
_STEPS = 3  # at each regularisation weight
_CONVERGED = 0.01
_PIECE = 4096
_RETREATS = ((1.0, 1.0), (10.0, 0.7), (100.0, 0.3), (1e4, 0.1))  # damping, length of the step


class Refinement:
    """One output's weights on their way from the one-step optimum towards the free-run one."""

    def __init__(self, data: EstimationData, fitted: Posterior) -> None:
        self.data, self.fitted, self.posterior = data, fitted, fitted
        self.run = FreeRun(data, [fitted.mean])
        self.freedom = 0.0  # how many weights the free run, and not the one-step fit, has set
        self.runs, self.linearisations = 1, 0
        self._equations: tuple[Floats, Floats] | None = None

    def loosen(self, regularisation: float) -> None:
        """Go on to the optimum for a regularisation weight, lower than the last."""
        for _ in range(_STEPS):
            before = self._objective(self.posterior, self.run, regularisation)
            if self._equations is None:
                with np.errstate(all="ignore"):  # an unstable run overflows, and is left as it is
                    self._equations = self._normal_equations()
            if not np.isfinite(self._equations[0]).all():
                return
            self._step(*self._equations, regularisation, before)
            if before - self._objective(self.posterior, self.run, regularisation) < _CONVERGED:
                return

    def _misfit(self, posterior: Posterior) -> float:
        shift = posterior.rotated - self.fitted.rotated
        return float(self.fitted.noise * max(self.fitted.rows, 1.0) + shift @ shift)

    def _objective(self, posterior: Posterior, run: FreeRun, regularisation: float) -> float:
        return float(regularisation * np.log(self._misfit(posterior)) + np.log(run.squares[0]))

    def _step(
        self, hessian: Floats, gradient: Floats, regularisation: float, before: float
    ) -> None:
        current, pull = self.posterior, regularisation / self._misfit(self.posterior)
        descent = gradient - pull * (current.rotated - self.fitted.rotated)
        factor = factorise(hessian, np.full(len(descent), pull))
        self.freedom = float(np.clip(1 - pull * inverse_diagonal(factor), 0, 1).sum())
        for damping, length in _RETREATS:
            step = regress(hessian, descent, pull * damping)
            if step @ descent < 0.2 * _CONVERGED:
                return
            moved = replace(current, rotated=current.rotated + length * step)
            run, self.runs = FreeRun(self.data, [moved.mean]), self.runs + 1
            if self._objective(moved, run, regularisation) < before:
                self.posterior, self.run, self._equations = moved, run, None
                return

    def _normal_equations(self) -> tuple[Floats, Floats]:
        """SᵀS / |e|² and Sᵀe / |e|², with S = ∂run / ∂δ."""
        data, posterior, run = self.data, self.posterior, self.run
        output, size = posterior.structure.output, len(posterior.rotated)
        lags = feedback_lags([posterior])
        saturated = np.isin(run.simulated, posterior.structure.limits)  # it answers to nothing
        fixed = ~np.isnan(data.free_run_task((output,))[0][:, output, None]) | saturated
        past, hessian, gradient = np.zeros((lags, 1, size)), np.zeros((size, size)), np.zeros(size)
        for start in range(data.reach, len(data), _PIECE):
            piece = slice(start, start + _PIECE)
            along = linearise(posterior, run.filled[: piece.stop], start, output + 1, lags)
            effects = whiten(posterior.factor, along.rows)
            feedback = np.ascontiguousarray(along.feedback[:, None, output:])
            propagate(feedback, fixed[piece], start, past, effects.reshape(-1, 1, size))
            effects *= run.scored[piece] & ~saturated[piece]
            hessian += effects.T @ effects
            gradient += run.errors[piece, 0] @ effects
        self.linearisations += 1
        return hessian / run.squares[0], gradient / run.squares[0]

"""Refine weights on the free-run error, which is what a simulation model is judged by.

One-step fitting is biased when the fed-back outputs are noisy or the plant is oversampled. With
δ = R (w - posterior mean), Gauss-Newton steps minimise

    trust · log(misfit + |δ|²) + Σ_outputs log |free-run error|²

so a small `trust` gives up much one-step accuracy for free-run accuracy, and a large one little.
"""

from dataclasses import replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.linalg.cholesky import factorise, solve, whiten
from streamgp.sparse.posterior import Posterior
from streamgp.sparse.sensitivity import feedback_lags, linearise, propagate
from streamgp.sparse.simulation import Simulator
from streamgp.tuning.sample import Sample

_PIECE = 2048


class FreeRun:
    """A free run of some outputs along a sample."""

    def __init__(self, sample: Sample, posteriors: list[Posterior]) -> None:
        self.sample, self.posteriors = sample, posteriors
        self.columns = [posterior.structure.output for posterior in posteriors]
        self.filled = sample.free_run_record(self.columns)
        self.known = ~np.isnan(self.filled[:, self.columns])
        self.scored = sample.free[:, None] & ~np.isnan(sample.record[:, self.columns])
        run = Simulator.of([posterior.mean for posterior in posteriors]).run(
            self.filled, sample.reach
        )
        low, high = np.array([posterior.structure.limits for posterior in posteriors]).T
        self.moving = np.ones_like(self.known)  # a saturated prediction answers to nothing
        self.moving[sample.reach :] = (run != low) & (run != high)
        self.known |= ~self.moving
        self.errors = np.zeros(self.known.shape)
        for index, column in enumerate(self.columns):
            rows = np.flatnonzero(self.scored[:, index])
            self.errors[rows, index] = sample.errors(column, rows, run[rows - sample.reach, index])
        self.squares = (self.errors**2).sum(axis=0) + 1e-30

    def normal_equations(self, source: int) -> tuple[Floats, Floats]:
        """Σ SᵀS / |e|² and Σ Sᵀe / |e|² over the outputs, with S = ∂run / ∂(one output's δ)."""
        sample, posteriors, posterior = self.sample, self.posteriors, self.posteriors[source]
        lags, size = feedback_lags(posteriors), len(posterior.rotated)
        past = np.zeros((lags, len(posteriors), size))
        hessian, gradient = np.zeros((size, size)), np.zeros(size)
        gains = sample.scaling[1, self.columns] / np.sqrt(self.squares)
        for start in range(sample.reach, len(sample), _PIECE):
            piece = slice(start, start + _PIECE)
            along = [
                linearise(each, self.filled[: piece.stop], start, self.columns[-1] + 1, lags)
                for each in posteriors
            ]
            feedback = np.stack([each.feedback[:, self.columns] for each in along], axis=1)
            effects = np.zeros((len(feedback), len(posteriors), size))
            effects[:, source] = whiten(posterior.factor, along[source].rows)
            propagate(
                np.ascontiguousarray(feedback), self.known[piece].copy(), start, past, effects
            )
            effects *= (self.scored[piece] * self.moving[piece] * gains * posterior.structure.scale)[:, :, None]
            rows = effects.reshape(-1, size)
            hessian += rows.T @ rows
            gradient += (self.errors[piece] / np.sqrt(self.squares)).ravel() @ rows
        return hessian, gradient


def refine(
    sample: Sample,
    fitted: list[Posterior],
    start: list[Posterior],
    trust: float,
    steps: int,
) -> list[Posterior]:
    """Move the weights of `start`, one output at a time. `fitted` holds the one-step optimum."""

    def objective(run: FreeRun) -> float:
        drift = [
            np.log(_misfit(best) + np.sum((now.rotated - best.rotated) ** 2))
            for now, best in zip(run.posteriors, fitted, strict=True)
        ]
        return float(trust * np.sum(drift) + np.log(run.squares).sum())

    run = FreeRun(sample, start)
    for _ in range(steps):
        before = objective(run)
        for source, best in enumerate(fitted):
            current = run.posteriors[source]
            with np.errstate(all="ignore"):  # an unstable run overflows, and is left as it is
                hessian, gradient = run.normal_equations(source)
            if not np.isfinite(hessian).all():
                continue
            shift = current.rotated - best.rotated
            pull = trust / (_misfit(best) + shift @ shift)
            for damping, length in ((1.0, 1.0), (10.0, 0.7), (100.0, 0.3), (1e4, 0.1)):
                factor = factorise(hessian, np.full(len(shift), pull * damping))
                step = length * solve(factor, whiten(factor, gradient - pull * shift))
                moved = list(run.posteriors)
                moved[source] = replace(current, rotated=current.rotated + step)
                if objective(trial := FreeRun(sample, moved)) < objective(run):
                    run = trial
                    break
        if before - objective(run) < 0.01:
            break
    return run.posteriors


def _misfit(posterior: Posterior) -> float:
    return posterior.noise * max(posterior.rows, 1.0)

"""Fit one output with each candidate kernel, and choose by J or by cross-validation."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.exact.options import Options
from streamgp.exact.posterior import Posterior
from streamgp.exact.search import OPTIMIZERS, Objective, Optimum, blas_threads, search, spread_rows
from streamgp.kernels.base import Kernel


class Candidate(NamedTuple):
    """What was found for one value of p (None for a kernel that has none)."""

    p: int | None
    theta: Floats
    J: float  # on the samples that θ was tuned on
    validation_rmse: float | None  # one step ahead, on the held-out folds


class Choice(NamedTuple):
    best: Candidate
    candidates: list[Candidate]
    posterior: Posterior
    cost: float  # J on all the training samples
    residuals: Floats


def choose(options: Options, windows: Floats, targets: Floats, unit: float) -> Choice:
    """The best kernel for windows (n, memory, signals) and targets (n,).

    Scores and residuals are in the output's own units, of which a target of 1 stands for `unit`.
    """
    kernels = options.kernels(windows.shape[2])
    # Every p is tuned on the same samples, or their J could not be compared.
    widest = max(kernels.values(), key=lambda kernel: kernel.terms)
    rows = _tuning_rows(options, widest, windows, targets)
    candidates = []
    for p, kernel in kernels.items():
        theta, cost = _tune(options, kernel, windows[rows], targets[rows])
        error = None
        if options.folds is not None:
            error = unit * _cross_validate(replace(options, theta=theta), kernel, windows, targets)
        candidates.append(Candidate(p, theta, cost + len(rows) * math.log(unit), error))
    best = min(candidates, key=lambda c: c.J if c.validation_rmse is None else c.validation_rmse)
    posterior = Objective(kernels[best.p], windows, targets).posterior(best.theta)
    cost = posterior.cost() + len(targets) * math.log(unit)
    return Choice(best, candidates, posterior, cost, unit * best.theta[-1] * posterior.alpha)


def _tuning_rows(options: Options, kernel: Kernel, windows: Floats, targets: Floats) -> Ints:
    rows = np.arange(len(targets))
    if isinstance(options.subset, slice):
        if len(rows[options.subset]) < 2:
            raise ValueError(f"subset={options.subset} leaves fewer than 2 of {len(rows)} samples")
        return np.sort(rows[options.subset])
    if options.memory and options.optimizer:
        # A system at perfect rest repeats one sample, which J would take as proof of no noise.
        moves = (targets[1:] != targets[:-1]) | (windows[1:] != windows[:-1]).any(axis=(1, 2))
        rows = rows[np.append(True, moves)]
    return rows[spread_rows(kernel, len(rows), options.subset or len(rows))]


def _tune(options: Options, kernel: Kernel, windows: Floats, targets: Floats) -> Optimum:
    with blas_threads(len(targets)):
        if options.theta is None:
            assert options.optimizer is not None
            return search(kernel, windows, targets, OPTIMIZERS[options.optimizer], options.starts)
        objective = Objective(kernel, windows, targets)
        if options.optimizer is None:
            return Optimum(options.theta, objective.cost(options.theta))
        return OPTIMIZERS[options.optimizer](objective, options.theta)


def _cross_validate(options: Options, kernel: Kernel, windows: Floats, targets: Floats) -> float:
    """The RMSE on each contiguous fold, with θ tuned again without it from `options.theta`."""
    assert options.folds is not None
    everything = np.arange(len(targets))
    errors = []
    for fold in np.array_split(everything, options.folds):
        kept = np.delete(everything, fold)
        rows = kept[_tuning_rows(options, kernel, windows[kept], targets[kept])]
        theta = _tune(options, kernel, windows[rows], targets[rows]).theta
        posterior = Objective(kernel, windows[kept], targets[kept]).posterior(theta)
        errors.append(targets[fold] - posterior.moments(windows[fold])[0])
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))

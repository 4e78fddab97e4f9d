"""What the search minimises: about the log of the error to expect on new data."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, kernel
from streamgp.selection.correlation import autocorrelation_time
from streamgp.selection.lag_gp import work
from streamgp.selection.lag_gp.fitting import Fit, Fitter
from streamgp.selection.lag_gp.refinement import REGULARISATIONS, Refinement
from streamgp.selection.lag_gp.runs import FreeRun
from streamgp.selection.lag_gp.structure import ModelStructure

_FREE_RUN_WEIGHT = 0.3
_REFINED_WEIGHT = 0.9
_RUNAWAY = 0.1
_MODERATE, _WIDE = 2.5, 21.0  # length-scales


class Rating(NamedTuple):
    cost: float
    one_step: float  # the one-step part of the cost, penalties included
    free_run: float  # RMS error along the data set, standardised
    autocorrelation_time: float  # of those errors
    regularisations: tuple[float, ...] = ()  # how far the weights were refined


def one_step_cost(fitter: Fitter, fit: Fit) -> float:
    """J a row, with penalties for what the evidence does not integrate over."""
    found, structure = fit.evidence, fit.structure
    occam = found.cost - 0.5 * fit.rows * (1 + math.log(2 * math.pi * found.level))
    free = int(np.count_nonzero(structure.directions)) + 0.5 * len(found.prior.amplitude)
    penalty = occam + 0.4 * math.log(fit.rows) * free + 0.3 * len(structure.linear)
    # The model will learn from more rows than it is tuned on, and can afford more detail.
    share = min(max(fitter.share, 3 * fit.n_features / fit.rows), 1.0)
    penalty = max(penalty * share + 0.5 * free * (1 - share), 0.0)
    # J takes the residuals as independent. With no output lags they may be far from it.
    return float(math.log(fit.one_step) + penalty * fit.repeats / fit.rows + _preference(fit))


def _preference(fit: Fit) -> float:
    """What breaks near-ties: 0.01 is worth 1% of error."""
    structure = fit.structure
    time = 0.003 * math.log2(fit.n_features) + 1e-4 * len(structure.linear)
    settling = 0.006 * math.log2(max(structure.memory, 16) / 16)  # from the start of every run
    return float(time + settling + extrapolation_risk(structure))


def extrapolation_risk(structure: ModelStructure) -> float:
    """What no error within the data's range can show, likewise.

    Fewer directions extrapolate better. So does a wide kernel in feedback, where restoring forces
    keep growing; what acts on an input tends to saturate instead.
    """
    own = [tap[0] == structure.target[0] for tap in structure.window]
    scales, risk = structure.length_scales.tolist(), 0.0
    for squares, scale in zip(np.square(structure.directions).tolist(), scales, strict=True):
        fed_back = 2 * sum(compress(squares, own)) > sum(squares)
        beyond = 0.0 if fed_back else max(math.log2(scale / _MODERATE), 0.0)
        risk += 0.02 * math.log2(_WIDE / scale) + 0.025 * beyond
    return risk + 0.03 * max(len(scales) - 1, 0)


def as_fitted(fitter: Fitter, fit: Fit) -> Rating:
    """Mostly the one-step cost, and partly the free run of the same weights."""
    one_step = free_run = fit.one_step
    repeats = fit.repeats
    if fit.feeds_back:
        errors = FreeRun(fitter.data, [fit.posterior.mean]).errors[:, 0]
        errors = errors[fit.used & fitter.data.free]
        repeats = autocorrelation_time(errors)
        free_run = max(math.sqrt(errors @ errors / max(len(errors), 1)), one_step)
        fitter.work += _run_work(fitter, fit)
    cost = one_step_cost(fitter, fit)
    risk = _RUNAWAY * (not fitter.data.short_runs and may_run_away(fit))
    return Rating(
        cost + risk + _FREE_RUN_WEIGHT * float(np.log(free_run / one_step)), cost, free_run, repeats
    )


def may_run_away(fit: Fit) -> bool:
    """Whether only the nonlinearity holds it stable. Far from the data, that fades to zero."""
    if not (fit.structure.window and fit.feeds_back):
        return False
    mean = fit.posterior.mean
    own = mean.reads[:, 0] == mean.output
    feedback = np.bincount(mean.reads[own, 1], mean.linear[own])[1:]
    return not _is_stable(feedback * (1 - 1e-6) ** np.arange(1, len(feedback) + 1))


@kernel
def _is_stable(feedback: Floats) -> bool:
    """The Schur-Cohn test of y(t) = Σ feedback[k] y(t - 1 - k). It overwrites the array."""
    for last in range(feedback.size - 1, -1, -1):
        reflection = feedback[last]
        if not abs(reflection) < 1.0:
            return False
        for k in range((last + 1) // 2):
            near, far = feedback[k], feedback[last - 1 - k]
            feedback[k] = (near + reflection * far) / (1.0 - reflection**2)
            feedback[last - 1 - k] = (far + reflection * near) / (1.0 - reflection**2)
    return True


def as_refined(fitter: Fitter, fit: Fit) -> Rating:
    """Mostly the free run after refinement, penalised as by Akaike for the weights that it set."""
    refinement, one_step = Refinement(fitter.data, fit.posterior), one_step_cost(fitter, fit)
    # The structure was chosen on these same rows, which counts as a few weights more.
    chosen, ratings = 0.25 * (fit.n_features**0.5 + np.count_nonzero(fit.structure.directions)), []
    for count, regularisation in enumerate(REGULARISATIONS, 1):
        refinement.loosen(regularisation)
        error = max(float(refinement.run.rms[0]), fit.one_step)
        freedom = refinement.freedom + chosen
        repeats = autocorrelation_time(refinement.run.errors[:, 0])
        penalty = freedom * repeats / fit.rows
        cost = _REFINED_WEIGHT * (np.log(error) + penalty) + (1 - _REFINED_WEIGHT) * one_step
        ratings.append(
            Rating(float(cost) + 0.01 * count, one_step, error, repeats, REGULARISATIONS[:count])
        )
    linearisation = work.sensitivity(len(fitter.data), fit.n_features)
    fitter.work += (
        refinement.runs * _run_work(fitter, fit) + refinement.linearisations * linearisation
    )
    return min(ratings)


def _run_work(fitter: Fitter, fit: Fit) -> float:
    return work.free_run(
        len(fitter.data), len(fit.output_prior.reads), fit.active.size, fit.n_features
    )

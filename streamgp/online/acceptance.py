"""Judge a refit against the running model, and a surprise against a change of plant."""

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.runs import FreeRun
from streamgp.selection.refit import Outcome, Task, refit

_CLEARLY_BETTER = 0.9  # ratios of free-run errors
_HOPELESS = 1.15
_CONFLICT = 1.5  # a ratio of mean square errors
_TRIMMED_GAUSSIAN = 0.759  # the mean square of the smallest 95% of unit Gaussian errors
_SURPRISE_WORK = 6e4


def run(task: Task, recent: EstimationData | None, running: LagGP) -> tuple[Outcome, str]:
    """A refit, and its reason: "schedule", or with recent samples "surprise" or "new plant".

    The plant has changed if no one model explains old and recent data: refitted to both, it errs
    on the recent far more than it used to, and far more than a model of the recent alone.
    Otherwise the old plant has only shown a new side, or the noise has grown.
    """
    with single_threaded_blas():
        if recent is None:
            return refit(task), "schedule"
        effort = task.effort._replace(allowance=_SURPRISE_WORK, fresh=True)
        joint = refit(task._replace(effort=effort))
        errors = _one_step_variance(_predictor(joint, running), recent)
        suspect = errors > _CONFLICT * _noise(running)
        if suspect.any():
            length, effort = (
                min(task.record_length, len(recent)),
                effort._replace(expected_rows=1024),
            )
            fresh = refit(Task(recent, task.options, task.warm_starts, length, effort, True))
            if (suspect & (errors > _CONFLICT * _noise(_predictor(fresh, running)))).any() and all(
                fresh.learners
            ):
                return fresh, "new plant"
        return joint, "surprise"


def compare(outcome: Outcome, running: MultiOutputLearner, has_all: bool) -> str:
    """Whether a refit's model is "better" than the running one, "close" to it or "worse".

    If it has learned from all the same data, validation has already chosen it. Otherwise its
    held-out error has to match the running model's on segments that one has seen.
    """
    if has_all:
        return "better"
    sample = outcome.sample.reaching(max(outcome.sample.reach, running.reference.memory))
    ratios = np.nan_to_num(outcome.weights.held_out[0] / _free_run_errors(running, sample), nan=1.0)
    if _geometric_mean(ratios) < _CLEARLY_BETTER and ratios.max() <= 1.0:
        return "better"
    return "close" if _geometric_mean(ratios) < _HOPELESS else "worse"


def _geometric_mean(values: Floats) -> float:
    return float(np.exp(np.log(values).mean()))


def _free_run_errors(core: MultiOutputLearner, sample: EstimationData) -> Floats:
    means = [each.mean for each in core.reference.posteriors]
    return FreeRun(sample, means).rms / sample.scaling[1, : len(means)]


def _predictor(outcome: Outcome, running: LagGP) -> LagGP:
    pairs = zip(outcome.learners, running.posteriors, strict=True)
    return LagGP([new.posterior() if new else old for new, old in pairs])


def _noise(predictor: LagGP) -> Floats:
    """What the residuals showed, in the outputs' own units."""
    return np.array([p.residual_noise * p.structure.scale**2 for p in predictor.posteriors])


def _one_step_variance(predictor: LagGP, sample: EstimationData) -> Floats:
    """Without the largest errors: a sharp edge causes a few, but a new plant causes many."""
    mean = predictor.fill(predictor.at_rest(sample.record, predictor.memory), sample.record)[0]
    variances = []
    for errors in (sample.record[:, : sample.outputs] - mean)[sample.age >= predictor.memory].T:
        sizes = np.sort(np.minimum(np.abs(errors[~np.isnan(errors)]), 1e120))
        kept = sizes[: int(0.95 * len(sizes))]
        variances.append(kept @ kept / max(len(kept), 1) / _TRIMMED_GAUSSIAN)
    return np.array(variances)

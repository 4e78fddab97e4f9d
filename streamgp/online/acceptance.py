"""Run a refit, and judge its model against the running one."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats, single_threaded_blas
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import Model
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.online.change import one_step_errors
from streamgp.selection.data import EstimationData, has_moved
from streamgp.selection.refit import Outcome, Task, refit
from streamgp.selection.validation import geometric_mean, run_errors

_CLEARLY_BETTER, _BETTER, _HOPELESS, _FAR_WORSE = 0.9, 0.99, 1.15, 2.0  # ratios of free-run errors
_APART = 2.5  # likewise
_CONFLICT = 1.5  # a ratio of mean square errors
_TRIMMED_GAUSSIAN = 0.759  # the mean square of the smallest 95% of unit Gaussian errors


class Request(NamedTuple):
    """A refit, and what it is for."""

    task: Task
    cause: str  # "schedule", "request", "alarm", "lost" or "lags"
    outputs: Flags  # (q,): those that may get a new model
    running: LagGP
    recent: EstimationData | None = None  # the latest samples, if they may be of a new plant
    widened: OutputLearner | None = None  # the running model, if it explains them when widened


class Result(NamedTuple):
    request: Request
    outcome: Outcome
    changed: bool = False  # whether the plant is new. Then the outcome may be of the recent alone


def run(request: Request) -> Result:
    """Refit, and with recent samples tell a new plant from a new side of the old one.

    The plant has changed if no one model explains old and recent data: refitted to both, it errs
    on the recent far more than it used to, and far more than a model of the recent alone.
    """
    task, recent, running = request.task, request.recent, request.running
    with single_threaded_blas():
        joint = refit(task)
        if recent is None:
            return Result(request, joint)
        output = int(request.outputs.argmax())
        both = _predictor(joint, running)
        error, drift = _one_step_variance(both, recent, output), _drift(both, recent, output)
        earlier = task.data.rows(np.flatnonzero(task.data.times < recent.times[0] - len(recent)))
        # A model that feeds its output back can hide an offset from the one-step error.
        offset = len(earlier) > len(recent) and drift > _APART * _drift(running, earlier, output)
        if error <= _CONFLICT * _noise(running.posteriors[output]) and not offset:
            return Result(request, joint)
        if request.widened is not None:
            return Result(request, joint, True)
        length, effort = min(task.record_length, len(recent)), task.effort
        effort = effort._replace(expected_rows=1024)
        fresh = refit(Task(recent, task.options, task.warm_starts, length, effort, True))
        alone = _predictor(fresh, running)
        better = error > _CONFLICT * _noise(alone.posteriors[output])
        better |= offset and drift > _APART * _drift(alone, recent, output)
        if better and fresh.learners[output] is not None:
            return Result(request, fresh, True)
        return Result(request, joint)


class Verdict(NamedTuple):
    core: str  # "better", "close" or "worse" than the running core
    members: bool = False  # whether the new members should run even beside the old core


def compare(result: Result, running: Ensemble, has_all: bool) -> Verdict:
    """Judge by free runs on the refit's samples, held out for the new model.

    If it has learned all the same data, validation has already chosen it, unless it is far worse.
    A model of a much narrower range of inputs can never replace one that knows more.
    """
    outcome, outputs, core = result.outcome, result.request.outputs, result.request.running
    sample = outcome.sample.reaching(max(outcome.sample.reach, core.memory))
    errors = outcome.weights.calibration.error
    errors = np.where(np.isnan(errors), outcome.weights.held_out[0], errors)
    if not all(_covers(sample, core.posteriors[output]) for output in np.flatnonzero(outputs)):
        return Verdict("worse")
    old = _free_run_errors(running, sample)
    ratios = np.nan_to_num(errors / old, nan=1.0)[outputs]
    if has_all:
        if ratios.max() > _FAR_WORSE:  # a fold may hold what the others cannot teach
            models = [each.model() for each in outcome.members]
            new = Ensemble([_predictor(outcome, core), *models], outcome.weights)
            ratios = (_free_run_errors(new, sample) / old)[outputs]
        return Verdict("worse" if geometric_mean(ratios) > _FAR_WORSE else "better")
    if geometric_mean(ratios) < _CLEARLY_BETTER and ratios.max() <= 1.0:
        return Verdict("better", True)
    alone = old if running.weights.alone else _free_run_errors(core, sample)
    cores = geometric_mean(np.nan_to_num(outcome.weights.held_out[0] / alone, nan=1.0)[outputs])
    # The old core, which has seen more, can stand in for a new one that is not clearly better.
    members = bool(outcome.members) and ratios.max() < _BETTER
    return Verdict("close" if cores < _HOPELESS else "worse", members)


def _covers(sample: EstimationData, running: Posterior) -> bool:
    """Whether the inputs that a model reads range in the sample over the middle of its own data."""
    structure = running.structure
    measured = sample.record[~np.isnan(sample.record[:, structure.output])]
    for signal in {int(s) for s in structure.reads[:, 0] if s >= sample.outputs}:
        values = (measured[:, signal] - structure.scaling[0, signal]) * structure.scaling[1, signal]
        values = values[~np.isnan(values)]
        known = len(values) and has_moved(*structure.scaling)[signal]
        if known and (np.ptp(values) < 1.5 or not values.min() <= 0 <= values.max()):
            return False
    return True


def _free_run_errors(model: Model, sample: EstimationData) -> Floats:
    """(q,), in the outputs' own units."""
    errors = run_errors(model, sample)
    scored = np.maximum(np.count_nonzero(~np.isnan(errors), axis=0), 1)
    squares = np.nansum(errors**2, axis=0) / scored
    return np.sqrt(np.where(scored > 1, squares + 1e-18, np.nan)) / sample.scaling[1, : len(scored)]


def _drift(predictor: LagGP, sample: EstimationData, output: int) -> float:
    """One output's free-run error."""
    return float(_free_run_errors(predictor, sample.reaching(predictor.memory))[output])


def _predictor(outcome: Outcome, running: LagGP) -> LagGP:
    pairs = zip(outcome.learners, running.posteriors, strict=True)
    return LagGP([new.posterior() if new else old for new, old in pairs])


def _noise(posterior: Posterior) -> float:
    """What the residuals showed, in the output's own units."""
    return posterior.residual_noise * posterior.structure.scale**2


def _one_step_variance(predictor: LagGP, sample: EstimationData, output: int) -> float:
    """Without the largest errors: a sharp edge causes a few, but a new plant causes many."""
    errors = one_step_errors(predictor, sample, output)
    sizes = np.sort(np.abs(errors[~np.isnan(errors)]))
    kept = sizes[: int(0.95 * len(sizes))]
    return float(kept @ kept / max(len(kept), 1) / _TRIMMED_GAUSSIAN)

"""One refit: search each output's lag GPs, fit state-space models, and weight them all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Ints
from streamgp.models.excitation import Excitation
from streamgp.models.interface import Learner
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.weights import Calibration, Weights
from streamgp.notices import Notice
from streamgp.options import Options
from streamgp.selection import feedback
from streamgp.selection.correlation import autocorrelation_time
from streamgp.selection.data import EstimationData
from streamgp.selection.diagnosis import excitation_notices
from streamgp.selection.lag_gp import isotropic
from streamgp.selection.lag_gp.finalists import Choice, Effort, Search, fitter_for
from streamgp.selection.lag_gp.folds import Folds, candidates
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.lag_gp.rating import as_fitted
from streamgp.selection.lag_gp.space import Space
from streamgp.selection.members import Selection, admissible, select
from streamgp.selection.state_space.candidates import state_space_candidates
from streamgp.selection.validation import Candidate, Stability
from streamgp.threads import in_parallel

__all__ = ["Choice", "Effort", "Outcome", "Task", "refit"]

_NEAR = 96  # the longest lag that is tried without a hint from the lag tracker
_SEARCH_ROWS = 6144
_WORTH_THREADS = 3000  # rows, from which most of a search is compiled code
_WORTH_VALIDATING = 0.05  # what the search has to gain on the running model's structure
_FEWEST_ROWS = 30  # to validate on
_MOST_INPUTS = 8  # of a state-space model, unless the lag GP reads more
_ONSET = 2  # samples by which a response may start before the lag GP sees it
# Under feedback the inputs carry the disturbance, so a biased model can win a free run. The core
# was also judged one step ahead, which has no such bias, and the others must beat it by this.
_FED_BACK = 0.15
_ROOM, _CLOSE, _BRIEF = 1.5, 0.04, 3.0  # a ratio of errors, a standardised error, and samples
_FEW_ROWS = 2048
_HANDOVER = 0.7
_OUTLYING = 2.0  # held-out errors
_UNSTABLE = "unstable without its controller, so a free run diverges and cannot judge the model"


class Task(NamedTuple):
    """What a refit is given."""

    data: EstimationData
    options: Options
    warm_starts: list[list[WarmStart]]  # for each output
    record_length: int
    effort: Effort
    has_all: bool  # whether the data set holds everything that the running model has learned
    has_members: bool = False  # whether the running model is an ensemble


class Outcome(NamedTuple):
    """What a refit returns. None stands for an output that gets no new core."""

    learners: list[OutputLearner | None]
    warm_starts: list[list[WarmStart]]
    choices: list[Choice | None]
    sample: EstimationData
    work: float
    members: list[Learner]  # beside the core
    weights: Weights  # of the core and of those
    notices: list[Notice]


class _Found(NamedTuple):
    """What is kept of one output's search. The first finalist is the best."""

    finalists: list[tuple[Choice, Folds]]
    warm_starts: list[WarmStart]
    coupled: bool  # whether the best reads other outputs
    space: Space
    limits: tuple[float, float]
    one_step: float  # the best one's standardised error
    choice: Choice | None
    work: float


def refit(task: Task) -> Outcome:
    if task.options.kernel is not None:
        return _refit_isotropic(task)
    options, effort, q = task.options, task.effort, task.data.outputs
    reach = _reach(task)
    data = task.data.after_rest(reach).reaching(reach)
    part = data.most_telling(_SEARCH_ROWS)
    first_lags, notices = feedback.first_lags(part, options), excitation_notices(task.data)
    if feedback.is_unstable(part, first_lags):
        data, part = replace(data, short_runs=True), replace(part, short_runs=True)
        effort = effort._replace(refining=False)
        notices.append(Notice(tuple(range(q)), _UNSTABLE))

    wanted = task.has_all or task.has_members or not effort.live or q > 1

    def searched(output: int) -> _Found:
        space = Space.of(data, output, options, first_lags, effort.live)
        fitter = fitter_for(replace(part), data, output, options, effort)
        search = Search.run(fitter, space, task.warm_starts[output], effort)
        best, work = search.best, fitter.work
        choice, one_step = (Choice.of(best.fit, fitter), best.fit.one_step) if best else (None, 0.0)
        given = best in search.coupled, space, fitter.limits, one_step, choice, work
        if not wanted and search.gain < _WORTH_VALIDATING:
            return _Found([], task.warm_starts[output], *given)
        finalists = search.finalists(data.reaching(fitter.data.reach), effort)
        return _Found(finalists, search.warm_starts, *given)

    found = in_parallel(searched, range(q), len(part) > _WORTH_THREADS)
    warm_starts, choices = [each.warm_starts for each in found], [each.choice for each in found]
    work = max(each.work for each in found)
    members: list[Learner] = []
    cores, weights = [each.finalists[:1] for each in found], Weights.single(q)
    if all(cores) and np.count_nonzero(data.scored) >= _FEWEST_ROWS:
        reach = max(each.finalists[0][1].data.reach for each in found)
        cores, members, weights = _ensemble(found, data.reaching(reach), task)
        choices = [
            replace(core[0][0], averaged=int(count), validation_rmse=float(error))
            for core, count, error in zip(
                cores, weights.used.sum(axis=0), weights.calibration.error, strict=True
            )
        ]
    learners = [core[0][1].learner if core else None for core in cores]
    return Outcome(learners, warm_starts, choices, task.data, work, members, weights, notices)


def _ensemble(
    found: list[_Found], data: EstimationData, task: Task
) -> tuple[list[list[tuple[Choice, Folds]]], list[Learner], Weights]:
    options, effort = task.options, task.effort
    best = [each.finalists[0][1] for each in found]
    if any(each.coupled for each in found):
        firsts = candidates(best, data)
    else:
        firsts = [candidates([each], data)[0] for each in best]
    long = len(data) > _WORTH_THREADS
    rivals = [
        in_parallel(lambda pair: candidates([pair[1]], data)[0], each.finalists[1:], long)
        for each in found
    ]
    cores = [each.finalists[:1] for each in found]
    # An average of chaotic or diverging runs is no run, and a low budget asks for a small model.
    single = data.short_runs or data.record.shape[1] == data.outputs
    single |= options.budget < Options.budget
    # The first refits of a stream are quick, unless that would leave no bounded model to choose.
    kinds = [min(each.stability for each in (a, *b)) for a, b in zip(firsts, rivals, strict=True)]
    single |= not effort.averaging and (effort.patient or max(kinds) == Stability.BOUNDED)
    if single:
        picks = _best_alone(found, firsts, rivals)
        cores = [[each.finalists[pick]] for each, pick in zip(found, picks, strict=True)]
        firsts = [[a, *b][pick] for a, b, pick in zip(firsts, rivals, picks, strict=True)]
    core = LagGP([each[0][1].learner.posterior() for each in cores])
    selections = []
    for output, each in enumerate(found):
        tried = [firsts[output], *(rivals[output] if not single else ())]
        free = not single and options.input_lags is None and options.output_lags is None
        if free and (effort.refining or (effort.state_space and _has_room(each, tried))):
            taps = _taps(each.space, core.reads(output))
            tried += state_space_candidates(
                data, each.space, taps, each.limits, options, tried, effort.refining
            )
        if not options.dead_time and any(each.space.lags[s][0] for s in each.space.inputs):
            tried[1:] = [one._replace(optimism=one.optimism + _FED_BACK) for one in tried[1:]]
        selections.append(select(tried, core.only([output]), data, output))
    return cores, [m for each in selections for m in each.learners], _weights(selections, data)


def _has_room(found: _Found, tried: list[Candidate]) -> bool:
    """Whether a stream should stop to improve on these.

    Not if their errors are small. Nor, on few rows, if they look like noise: brief, and hardly
    larger than one step ahead.
    """
    bounded = [each for each in tried if each.stability == Stability.BOUNDED]
    if (best := min(bounded, key=lambda each: each.error, default=None)) is None:
        return True
    brief = autocorrelation_time(best.errors[~np.isnan(best.errors)]) <= _BRIEF
    noise = brief and best.error <= _ROOM * found.one_step and len(best.errors) < _FEW_ROWS
    return best.error > _CLOSE and not noise


def _best_alone(
    found: list[_Found], firsts: list[Candidate], rivals: list[list[Candidate]]
) -> list[int]:
    """For each output, the place among its finalists of the one that simulates best.

    Outputs that read each other were validated together, so they stay or go together.
    """
    picks, gain = [], 1.0
    for first, others, each in zip(firsts, rivals, found, strict=True):
        both = [first, *others]
        errors = np.where(admissible(both), [one.error for one in both], 1e3)
        errors[0] *= 0.97  # the search preferred it
        picks.append(
            int(errors[1:].argmin()) + 1 if each.coupled and others else int(errors.argmin())
        )
        gain *= (errors[0] + 1e-12) / (errors[picks[-1]] + 1e-12)
    return picks if gain > 1.0 else [0] * len(picks)


def _taps(space: Space, read: set[tuple[int, int]]) -> Ints:
    """The inputs of a state-space model, each with the dead time that the lag GP shows."""
    taps = []
    for signal in space.inputs:
        lags = [lag for each, lag in read if each == signal]
        if lags or len(space.inputs) <= _MOST_INPUTS:
            taps.append((signal, max(space.lags[signal][0], min(lags, default=0) - _ONSET)))
    return np.array(taps[: 2 * _MOST_INPUTS], np.int64).reshape(-1, 2)


def _weights(selections: list[Selection], data: EstimationData) -> Weights:
    q, count = len(selections), 1 + sum(len(each.learners) for each in selections)
    one_step, free_run, held_out = np.zeros((3, count, q))
    held_out[:], first, units = np.nan, 1, 1.0 / data.scaling[1, :q]
    for output, each in enumerate(selections):
        rows = np.r_[0, first : first + len(each.learners)]
        one_step[rows, output], free_run[rows, output] = each.one_step, each.free_run
        held_out[rows, output], first = each.held_out * units[output], first + len(each.learners)
    errors, excess = np.array([(each.error, each.excess) for each in selections]).T
    # Integrators drift apart without any of them being wrong.
    outlying = np.where([each.bounded for each in selections], _OUTLYING * errors + 1e-9, np.inf)
    excitation = Excitation.of(data.record[data.real | (data.age < 0)], data.scaling, errors)
    calibration = Calibration(errors * units, excess * units**2, outlying * units, excitation)
    return Weights(one_step, free_run, np.full(q, _HANDOVER), held_out, calibration)


def _reach(task: Task) -> int:
    """How far back structures may look. A segment in motion loses that many rows to the search."""
    options, length = task.options, task.record_length
    stated = max(options.input_lags or 0, options.output_lags or 0)
    late = options.dead_time + 16 if options.dead_time else 0
    earlier = max((each.structure.memory for own in task.warm_starts for each in own), default=0)
    near = int(np.clip(max(length // 10, min(length // 5, 8)), 1, _NEAR))
    return max(near, min(max(stated, late, earlier), length // 2))


def _refit_isotropic(task: Task) -> Outcome:
    kernel, signals = task.options.kernel, task.data.record.shape[1]
    assert kernel is not None
    raw = np.array([np.zeros(signals), np.ones(signals)])
    data = replace(task.data, scaling=raw, reach=kernel.memory)
    learners: list[OutputLearner | None] = [None] * data.outputs
    choices: list[Choice | None] = [None] * data.outputs
    for output in range(data.outputs):
        fitter = fitter_for(data.most_telling(2048), data, output, task.options, task.effort)
        fitter.limits = (-np.inf, np.inf)
        if (fit := isotropic.best_fit(fitter, kernel, output)) is not None:
            folds = Folds(fit, as_fitted(fitter, fit), data)
            learners[output], error = folds.learner, None
            if data.outputs == 1 or not kernel.outputs:
                error = candidates([folds], data)[0]._replace(optimism=0.0).error
            choices[output] = replace(Choice.of(fit, fitter), validation_rmse=error)
    errors = [[each.validation_rmse if each else None for each in choices]]
    alone = replace(Weights.single(data.outputs), held_out=np.array(errors, float))
    return Outcome(learners, task.warm_starts, choices, data, 0.0, [], alone, [])

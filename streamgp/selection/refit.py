"""One refit: search each output's lag GPs, fit state-space models, and weight them all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Ints
from streamgp.models.core import Core
from streamgp.models.excitation import Excitation
from streamgp.models.interface import Learner
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.lag_gp.prior import OutputPrior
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
from streamgp.signals.taps import CONSTANT, tap_array
from streamgp.threads import in_parallel

__all__ = ["Choice", "Effort", "Fitted", "Outcome", "Task", "WarmStart", "first_core", "refit"]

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
    warm_starts: dict[int, list[WarmStart]]  # for each output that is to be refitted
    record_length: int
    effort: Effort
    has_all: bool  # whether the data set holds everything that the running model has learned
    has_members: bool = False  # whether the running model is an ensemble


class Fitted(NamedTuple):
    """One output's ensemble."""

    core: Core
    members: list[Learner]
    weights: Weights  # (1 + len(members), 1)


class Outcome(NamedTuple):
    """What a refit returns, by output."""

    fitted: dict[int, Fitted]  # without the outputs for which it found nothing new
    warm_starts: dict[int, list[WarmStart]]
    choices: dict[int, Choice | None]
    work: float
    notices: list[Notice]
    computed: list[int]  # the inputs that a controller computes from the present outputs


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


def first_core(options: Options, output: int, outputs: int, signals: int) -> Core:
    """A stated kernel; or before anything is known, that the next output is the last one."""
    if (kernel := options.kernel) is not None:
        isotropic.window_of(kernel, 1, outputs, signals)  # refuses a window with nothing in it
        if kernel.theta is not None:
            sizes = outputs, signals, options.budget
            return MultiOutputLearner.of([isotropic.stated_learner(kernel, output, *sizes)])
    scaling, nothing = np.array([np.zeros(signals), np.ones(signals)]), tap_array([])
    taps = tap_array([(output, 0, 1)]), tap_array([CONSTANT]), nothing
    prior = OutputPrior(
        scaling, *taps, np.zeros((0, 0)), np.array([1e-12]), np.ones(1), 1.0, 1.0, 0
    )
    return MultiOutputLearner.of([OutputLearner.start(prior)])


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
        if len(task.warm_starts) < q:  # outputs that read each other are validated together
            space = space.alone()
        fitter = fitter_for(replace(part), data, output, options, effort)
        search = Search.run(fitter, space, task.warm_starts[output], effort)
        best, work = search.best, fitter.work
        choice, one_step = (Choice.of(best.fit, fitter), best.fit.one_step) if best else (None, 0.0)
        given = best in search.coupled, space, fitter.limits, one_step, choice, work
        if not wanted and search.gain < _WORTH_VALIDATING:
            return _Found([], task.warm_starts[output], *given)
        finalists = search.finalists(data.reaching(fitter.data.reach), effort)
        return _Found(finalists, search.warm_starts, *given)

    outputs = list(task.warm_starts)
    found = dict(
        zip(outputs, in_parallel(searched, outputs, len(part) > _WORTH_THREADS), strict=True)
    )
    choices = {output: each.choice for output, each in found.items()}
    fitted = {o: _alone(each.finalists[0][1]) for o, each in found.items() if each.finalists}
    if len(fitted) == len(found) and np.count_nonzero(data.scored) >= _FEWEST_ROWS:
        reach = max(each.finalists[0][1].data.reach for each in found.values())
        chosen = _ensemble(list(found.values()), data.reaching(reach), task)
        for output, (choice, ensemble) in zip(outputs, chosen, strict=True):
            fitted[output], weights = ensemble, ensemble.weights
            error = float(weights.calibration.error[0])
            choices[output] = replace(
                choice, averaged=int(weights.used.sum()), validation_rmse=error
            )
    warm_starts = {output: each.warm_starts for output, each in found.items()}
    work = max(each.work for each in found.values())
    inputs = range(q, len(first_lags)) if options.feedthrough is None else ()
    computed = [s for s in inputs if feedback.is_computed(part, s, bool(first_lags[s]))]
    return Outcome(fitted, warm_starts, choices, work, notices, computed)


def _alone(folds: Folds) -> Fitted:
    return Fitted(MultiOutputLearner.of([folds.learner]), [], Weights.single(1))


def _ensemble(found: list[_Found], data: EstimationData, task: Task) -> list[tuple[Choice, Fitted]]:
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
    joint = MultiOutputLearner.of([each[0][1].learner for each in cores])
    core, selections = joint.reference, {}
    for each, first, others in zip(found, firsts, rivals, strict=True):
        output, tried = each.space.output, [first, *(others if not single else ())]
        free = not single and options.input_lags is None and options.output_lags is None
        if free and (effort.refining or (effort.state_space and _has_room(each, tried))):
            taps = _taps(each.space, core.reads(output))
            tried += state_space_candidates(
                data, each.space, taps, each.limits, options, tried, effort.refining
            )
        if not options.dead_time and any(each.space.lags[s][0] for s in each.space.inputs):
            tried[1:] = [one._replace(optimism=one.optimism + _FED_BACK) for one in tried[1:]]
        selections[output] = select(tried, core.only([output]), data, output)
    parts = zip(cores, joint.split(), selections.values(), _weights(selections, data), strict=True)
    return [(pick[0][0], Fitted(own, each.learners, weights)) for pick, own, each, weights in parts]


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


def _weights(selections: dict[int, Selection], data: EstimationData) -> list[Weights]:
    errors = np.full(data.outputs, min(each.error for each in selections.values()))
    errors[list(selections)] = [each.error for each in selections.values()]
    known = Excitation.of(data.record[data.real | (data.age < 0)], data.scaling, errors)
    found = []
    for output, each in selections.items():
        unit = 1.0 / data.scaling[1, [output]]
        # Integrators drift apart without any of them being wrong.
        outlying = _OUTLYING * each.error + 1e-9 if each.bounded else np.inf
        levels = each.error * unit, each.excess * unit**2, outlying * unit
        shares = each.one_step[:, None], each.free_run[:, None], np.array([_HANDOVER])
        calibration = Calibration(*levels, known.column(output))
        found.append(Weights(*shares, each.held_out[:, None] * unit, calibration))
    return found


def _reach(task: Task) -> int:
    """How far back structures may look. A segment in motion loses that many rows to the search."""
    options, length = task.options, task.record_length
    stated = max(options.input_lags or 0, options.output_lags or 0)
    late = options.dead_time + 16 if options.dead_time else 0
    starts = [each for own in task.warm_starts.values() for each in own]
    earlier = max((each.structure.memory for each in starts), default=0)
    near = int(np.clip(max(length // 10, min(length // 5, 8)), 1, _NEAR))
    return max(near, min(max(stated, late, earlier), length // 2))


def _refit_isotropic(task: Task) -> Outcome:
    kernel, signals = task.options.kernel, task.data.record.shape[1]
    assert kernel is not None
    raw = np.array([np.zeros(signals), np.ones(signals)])
    data = replace(task.data, scaling=raw, reach=kernel.memory)
    fitted, choices = {}, dict[int, Choice | None]()
    for output in task.warm_starts:
        fitter = fitter_for(data.most_telling(2048), data, output, task.options, task.effort)
        fitter.limits = (-np.inf, np.inf)
        if (fit := isotropic.best_fit(fitter, kernel, output)) is not None:
            folds, error = Folds(fit, as_fitted(fitter, fit), data), None
            if data.outputs == 1 or not kernel.outputs:
                error = candidates([folds], data)[0]._replace(optimism=0.0).error
            choices[output] = replace(Choice.of(fit, fitter), validation_rmse=error)
            weights = replace(Weights.single(1), held_out=np.array([[error]], float))
            fitted[output] = _alone(folds)._replace(weights=weights)
    return Outcome(fitted, task.warm_starts, choices, 0.0, [], [])

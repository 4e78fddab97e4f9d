"""One refit: search every output's structure on the kept segments, and choose."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp import isotropic, steering
from streamgp.selection.lag_gp.choice import Finalist, best_multi_output, best_of
from streamgp.selection.lag_gp.fitting import Fit, Fitter
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.moves import Context
from streamgp.selection.lag_gp.multistart import WarmStart, warm_starts_of
from streamgp.selection.lag_gp.output_error import output_error_search
from streamgp.selection.lag_gp.rating import as_fitted
from streamgp.selection.lag_gp.search import first_context, search
from streamgp.selection.lag_gp.space import Space
from streamgp.selection.lag_gp.starts import first_linear

_NEAR = 96  # the longest lag that is tried without a hint from the lag tracker
_SEARCH_ROWS = 6144
_OUTPUT_ERROR_WORK = 4e5  # work for the search among refined models
_WORTH_VALIDATING = 0.05  # what the search has to gain on the running model's structure


@dataclass(frozen=True)
class Choice:
    """What a refit chose for one output."""

    p: int  # the window length; 0 for a linear model
    depth: int  # H
    directions: int  # r
    features: int
    averaged: int  # how many candidates were averaged; the rest describes the first
    J: dict[int, float]  # the lowest negative log marginal likelihood found for each p
    validation_rmse: float | None  # free run on held-out segments, in the output's units


class Effort(NamedTuple):
    allowance: float  # work for each output
    expected_rows: float  # how many the model will have learned from while it is used
    fresh: bool  # open new starts of the local search
    refining: bool  # refine and average for the free run
    live: bool = True  # whether the stream asked for it


class Task(NamedTuple):
    """What a refit is given."""

    data: EstimationData
    options: Options
    warm_starts: list[list[WarmStart]]  # for each output
    record_length: int
    effort: Effort
    has_all: bool  # whether the data set holds everything that the running model has learned


class Outcome(NamedTuple):
    """What a refit returns. None stands for an output that gets no new model."""

    learners: list[OutputLearner | None]
    warm_starts: list[list[WarmStart]]
    choices: list[Choice | None]
    sample: EstimationData
    work: float


class _Search(NamedTuple):
    """One output's local searches: those that read no other output, and those that do."""

    fitter: Fitter
    own: list[LocalSearch]
    coupled: list[LocalSearch]

    @property
    def best(self) -> LocalSearch | None:
        return min(self.own + self.coupled, key=lambda start: start.cost, default=None)

    @property
    def gain(self) -> float:
        """How far the best start has got beyond the best of the warm starts."""
        resumed = [start.resumed_at for start in self.own + self.coupled]
        return min(resumed) - self.best.cost if self.best else 0.0


def refit(task: Task) -> Outcome:
    if task.options.kernel is not None:
        return _refit_isotropic(task)
    data = task.data
    part = data.reaching(_reach(task)).most_telling(_SEARCH_ROWS)
    first_lags = steering.first_lags(part, task.options)
    if _is_unstable(task, part, first_lags):
        data, part = replace(data, short_runs=True), replace(part, short_runs=True)
        task = task._replace(effort=task.effort._replace(refining=False))
    refining = task.effort.refining
    searches = [_search(task, part, output, first_lags) for output in range(data.outputs)]
    data = data.reaching(max(each.fitter.data.reach for each in searches))
    work = max(each.fitter.work for each in searches)

    if not task.has_all and max(each.gain for each in searches) < _WORTH_VALIDATING:
        found = [
            _description(each.best.fit, each.fitter) if each.best else None for each in searches
        ]
        return Outcome([None] * data.outputs, task.warm_starts, found, data, work)

    # Whoever lowers the budget wants a small model, which an average is not.
    alone, averaging = [], refining and task.options.budget >= Options.budget
    for each in searches:
        if each.best and len(data) > 3 * len(part):
            each.best.retune(replace(each.fitter, data=data, costs={}))
        refined = (
            output_error_search(each.own, _OUTPUT_ERROR_WORK / data.outputs**0.5)
            if refining
            else []
        )
        alone.append(best_of(each.own + refined, data, averaging))
    joint = best_multi_output(alone, [each.coupled for each in searches], data, averaging)
    learners = [member.learner() if member else None for member in joint]
    choices = [
        _choice(m, each.fitter) if m else None for m, each in zip(joint, searches, strict=True)
    ]
    warm_starts = [warm_starts_of(each.own) + warm_starts_of(each.coupled) for each in searches]
    return Outcome(learners, warm_starts, choices, data, work)


def _reach(task: Task) -> int:
    """How far back structures may look. Every segment loses that many rows to the search."""
    options, length = task.options, task.record_length
    stated = max(options.input_lags or 0, options.output_lags or 0)
    late = options.dead_time + 16 if options.dead_time else 0
    earlier = max(
        (
            warm_start.structure.memory
            for warm_starts in task.warm_starts
            for warm_start in warm_starts
        ),
        default=0,
    )
    near = int(np.clip(max(length // 10, min(length // 5, 8)), 1, _NEAR))
    return max(near, min(max(stated, late, earlier), length // 2))


def _fitter(task: Task, data: EstimationData, output: int) -> Fitter:
    floor = ((task.options.noise_std or 0.0) * data.scaling[1, output]) ** 2
    share = float(np.clip(len(data) / max(task.effort.expected_rows, 1), 0.25, 1.0))
    limits = steering.saturation(task.data, output)
    return Fitter(data, task.options.budget, floor, share, limits)


def _is_unstable(task: Task, part: EstimationData, first_lags: list[int]) -> bool:
    """Whether a model that predicts well one step ahead runs away along the data.

    Then a controller holds the plant, and only a model of the controller could pass a free run.
    """
    if part.short_runs or not any(first_lags[part.outputs :]):
        return False
    for output in range(part.outputs):
        space = Space.of(part, output, task.options, first_lags).within(part.reach)
        for start in first_linear(Context(Fitter(part, task.options.budget), space, [])):
            if start.rating.free_run > 1.5 and start.fit.evidence.level < 0.25:
                return True
    return False


def _search(task: Task, part: EstimationData, output: int, first_lags: list[int]) -> _Search:
    fitter, warm_starts, effort = _fitter(task, part, output), task.warm_starts[output], task.effort
    space = Space.of(task.data, output, task.options, first_lags, effort.live)
    context = first_context(fitter, space, warm_starts)
    others = set(range(part.outputs)) - {output}
    alone = replace(context, space=context.space.alone())
    contexts = [alone] if alone.space == context.space else [alone, context]
    starts = []
    for coupled, each in enumerate(contexts):
        earlier = [
            warm_start
            for warm_start in warm_starts
            if bool(warm_start.structure.signals & others) == coupled
        ]
        starts += search(
            each, earlier, effort.allowance / len(contexts), effort.fresh, effort.refining
        )
    own = [start for start in starts if not start.fit.structure.signals & others]
    return _Search(fitter, own, [start for start in starts if start not in own])


def _description(fit: Fit, fitter: Fitter) -> Choice:
    shape = fit.structure.p, fit.structure.depth, len(fit.structure.length_scales), fit.n_features
    return Choice(*shape, 1, dict(sorted(fitter.costs.items())), None)


def _choice(member: Finalist, fitter: Fitter) -> Choice:
    error = member.error * member.fit.output_prior.scale
    return replace(
        _description(member.fit, fitter), averaged=len(member.members), validation_rmse=error
    )


def _refit_isotropic(task: Task) -> Outcome:
    kernel, signals = task.options.kernel, task.data.record.shape[1]
    assert kernel is not None
    raw = np.array([np.zeros(signals), np.ones(signals)])
    data = replace(task.data, scaling=raw, reach=kernel.memory)
    learners: list[OutputLearner | None] = []
    choices: list[Choice | None] = []
    for output in range(data.outputs):
        fitter = replace(_fitter(task, data.most_telling(2048), output), limits=(-np.inf, np.inf))
        fit = isotropic.best_fit(fitter, kernel, output)
        member = Finalist.of(fit, as_fitted(fitter, fit), data) if fit else None
        learners.append(member.learner() if member else None)
        choices.append(_choice(member, fitter) if member else None)
    return Outcome(learners, task.warm_starts, choices, data, 0.0)

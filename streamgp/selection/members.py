"""From one output's candidates to the members of its ensemble, and their weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.interface import Learner, Model
from streamgp.selection.data import EstimationData
from streamgp.selection.stacking import Stack
from streamgp.selection.validation import Candidate, Stability, rms, run_errors

_MOST_MEMBERS, _LEAST_WEIGHT = 10, 0.03
_SHOWN, _SPOILT = 2.5, 1.5  # ratios of errors
_PARTS = 3
_OWN_FOLD = 0.75  # how much a fold's own errors count in the weights of its models
_CALIBRATION_ROWS = 2048


class Selection(NamedTuple):
    """One output's members. The core comes first in each array."""

    learners: list[Learner]  # the others
    one_step: Floats
    free_run: Floats
    held_out: Floats  # standardised errors
    error: float  # of the average, likewise
    excess: float  # the held-out variance that the members' own bands lack
    bounded: bool


def admissible(candidates: Sequence[Candidate]) -> Flags:
    """The bounded ones, unless the data show that the plant integrates or is unstable.

    That takes a far smaller error, and a smaller one in every part of the data.
    """
    kinds = np.array([each.stability for each in candidates])
    errors = np.array([each.errors for each in candidates])
    parts = np.array_split(errors[:, ~np.isnan(errors).any(axis=0)], _PARTS, axis=1)
    squares = np.array([np.square(part).sum(axis=1) for part in parts])
    shown = kinds.min()
    for kind in np.unique(kinds):
        new, old = (squares[:, kinds == each] for each in (kind, shown))
        far = _SHOWN**2 * new.sum(axis=0).min() < old.sum(axis=0).min()
        if far and (new.min(axis=1) < old.min(axis=1)).all():
            shown = kind
    return kinds == shown


def error_table(candidates: Sequence[Candidate], rows: slice = slice(None)) -> Floats:
    """(K, n) on the rows that all are scored on. An inadmissible one counts as far off."""
    errors = np.array([each.errors[rows] * np.exp(each.optimism) for each in candidates])
    errors = errors[:, ~np.isnan(errors).any(axis=0)]
    errors[~admissible(candidates)] = 1e3
    return errors


def select(
    candidates: Sequence[Candidate], core: Model, data: EstimationData, output: int
) -> Selection:
    """The first candidate stands for the core, which is always a member."""
    stack, members = Stack.of(error_table(candidates)), []
    for (number, make), weight in _shares(candidates, stack, data):
        learner = make() if number else None
        model, candidate = learner.model() if learner else core, candidates[number]
        # A last refinement, or the step from folds to all the data, may have spoilt it.
        if not number or rms(_errors(model, data, output)) <= _SPOILT * candidate.error + 1e-6:
            members.append((number, weight, learner, model))
    numbers, shares, learners, models = zip(*members, strict=True)
    free_run = np.array(shares) if sum(shares) else np.eye(len(shares))[0]
    free_run /= free_run.sum()

    part = data.most_telling(_CALIBRATION_ROWS)
    innovations = np.array([_errors(model, part, output, False) for model in models])
    one_step = Stack.of(innovations[:, ~np.isnan(innovations).any(axis=0)])
    ahead = one_step.weights() if one_step.gains_on(1) else np.eye(len(models))[0]
    ahead *= ahead >= _LEAST_WEIGHT

    errors = np.array([candidates[number].error for number in numbers])
    error = rms(free_run @ [candidates[n].errors * np.exp(candidates[n].optimism) for n in numbers])
    pairs = zip(free_run, models, strict=True)
    stated = sum(weight * _band(model, part, output) for weight, model in pairs if weight)
    excess = max(error**2 - stated, 0.0)
    bounded = candidates[numbers[free_run.argmax()]].stability == Stability.BOUNDED
    weights = ahead / ahead.sum(), free_run
    return Selection(list(learners[1:]), *weights, errors, error, excess, bounded)


def _shares(
    candidates: Sequence[Candidate], stack: Stack, data: EstimationData
) -> list[tuple[tuple[int, Callable[[], Learner]], float]]:
    """The weightiest (candidate's number, its maker) with their weights, after the core.

    A fold's models are weighted by that fold too, since each may have found another optimum.
    """
    core = 0, candidates[0].learners[0]
    shares = {core: 0.0}
    if not stack.gains_on(1):
        return [(core, 1.0)]
    usable = admissible(candidates)
    for k, fold in enumerate(data.folds):
        own = Stack.of(error_table(candidates, slice(*fold))).products
        both = [each / each.diagonal().min() for each in (own, stack.products)]
        weights = Stack(_OWN_FOLD * both[0] + (1 - _OWN_FOLD) * both[1], stack.ridge).weights()
        for number in np.flatnonzero(usable).tolist():
            key = number, candidates[number].learners[k]
            shares[key] = shares.get(key, 0.0) + weights[number] / len(data.folds)
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)[:_MOST_MEMBERS]
    kept = {key: shares[key] for key in ranked if shares[key] >= _LEAST_WEIGHT}
    return list(({core: 0.0} | kept).items())


def _errors(model: Model, data: EstimationData, output: int, free: bool = True) -> Floats:
    return run_errors(model, data, free)[:, model.outputs.index(output)]


def _band(model: Model, data: EstimationData, output: int) -> float:
    """The median variance, standardised, that a model states for a free run on the data."""
    rows = max(data.spans, key=lambda rows: rows.stop - rows.start)
    record = data.free_run_task(model.outputs)[0][rows]
    variances = model.moments(model.start(record), record)[1][:, model.outputs.index(output)]
    return (
        float(np.median(variances[-max(len(record) - data.reach, 1) :]))
        * data.scaling[1, output] ** 2
    )

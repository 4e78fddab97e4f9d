"""From one output's candidates to the members of its ensemble, and their weights."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.interface import Learner, Model
from streamgp.selection.correlation import autocorrelation_time
from streamgp.selection.data import EstimationData
from streamgp.selection.stacking import EXACT, Stack
from streamgp.selection.validation import Candidate, Stability, rms, run_errors
from streamgp.threads import FEWEST_ROWS, in_parallel

_MOST_MEMBERS, _LEAST_WEIGHT = 10, 0.03
_SHOWN, _SPOILT, _HOPELESS = 2.5, 1.5, 10.0  # ratios of errors
_OVERFIT = 100.0  # how much that of two training errors grows with the parameters for each row
_PARTS = 3
_ROUNDS, _SLIGHT = 4, 0.2  # weights are found anew if more than a slight share was unsound
_OWN_FOLD = 0.75  # how much a fold's own errors count in the weights of its models
_CALIBRATION_ROWS = 2048
_DOUBT = 0.1  # the power of its held-out error by which a member's one-step errors are raised

_Key = tuple[int, Callable[[], Learner]]  # a candidate's number, and one of its makers


class Selection(NamedTuple):
    """One output's members. The core comes first in each array."""

    learners: list[Learner]  # the others
    one_step: Floats
    free_run: Floats
    held_out: Floats  # standardised errors
    error: float  # of the average, likewise
    excess: float  # the held-out variance that the members' own bands lack
    bounded: bool


class _Member(NamedTuple):
    learner: Learner | None  # None for the core
    model: Model
    misfit: float  # its free-run error on the training data
    limit: float  # the training error from which another member is plainly worse
    sound: bool


def admissible(candidates: Sequence[Candidate]) -> Flags:
    """The bounded ones, unless the data show that the plant integrates or is unstable.

    That takes a far smaller error, and a clearly smaller one in every part of the data.
    """
    kinds = np.array([each.stability for each in candidates])
    if (kinds == kinds[0]).all():
        return kinds == kinds[0]
    parts = np.array_split(_scored([each.raised for each in candidates]), _PARTS, axis=1)
    squares = np.array([np.square(part).sum(axis=1) for part in parts])

    def refutes(riskier: int, safer: int) -> bool:
        new, old = (squares[:, kinds == each] for each in (riskier, safer))
        far = _SHOWN**2 * new.sum(axis=0).min() < old.sum(axis=0).min()
        return bool(far and (_SHOWN * new.min(axis=1) < old.min(axis=1)).all())

    present = np.unique(kinds).tolist()
    return kinds == next(k for k in present if not any(refutes(r, k) for r in present if r > k))


def error_table(
    candidates: Sequence[Candidate], usable: Flags | None = None, rows: slice = slice(None)
) -> Floats:
    """(K, n) on the rows that all are scored on. One that is not usable counts as far off."""
    errors = _scored([each.raised[rows] for each in candidates])
    errors[~(admissible(candidates) if usable is None else usable)] = 1e3
    return errors


def select(
    candidates: Sequence[Candidate], core: Model, data: EstimationData, output: int
) -> Selection:
    """The first candidate stands for the core, which is always a member."""
    sound = _sound_members(candidates, core, data, output)
    numbers = [key[0] for key in sound]
    learners = [each.learner for each, _ in sound.values() if each.learner]
    models = [each.model for each, _ in sound.values()]
    free_run = np.array([weight for _, weight in sound.values()])
    free_run /= free_run.sum()

    part = data.most_telling(_CALIBRATION_ROWS)
    errors = np.array([candidates[number].error for number in numbers])
    ahead = _one_step_weights(models, errors, part, int(data.scored.sum()), output)
    error = rms(free_run @ [candidates[number].raised for number in numbers])
    pairs = zip(free_run, models, strict=True)
    stated = sum(weight * _band(model, part, output) for weight, model in pairs if weight)
    excess = max(error**2 - stated, 0.0)
    bounded = candidates[numbers[free_run.argmax()]].stability == Stability.BOUNDED
    return Selection(learners, ahead, free_run, errors, error, excess, bounded)


def _one_step_weights(
    models: list[Model], held_out: Floats, part: EstimationData, rows: int, output: int
) -> Floats:
    """These errors are not held out, so each is raised to Akaike's final prediction error.

    A member that ran far off on held-out data may do so in one step too, on new inputs.
    """
    if len(models) == 1:
        return np.ones(1)
    sizes = np.array([[model.size(output)] for model in models])
    innovations = _scored([_errors(model, part, output, False) for model in models])
    doubt = (held_out[:, None] + EXACT) ** _DOUBT
    stack = Stack.of(innovations * np.exp(np.minimum(sizes / rows, 1.0)) * doubt / doubt.min())
    weights = stack.weights() if stack.gains_on(1) else np.eye(len(models))[0]
    weights *= weights >= _LEAST_WEIGHT
    return weights / weights.sum()


def _sound_members(
    candidates: Sequence[Candidate], core: Model, data: EstimationData, output: int
) -> dict[_Key, tuple[_Member, float]]:
    """The core, and the others that can simulate their training inputs, with their weights."""

    @cache
    def member(key: _Key) -> _Member:
        learner = key[1]() if key[0] else None
        model = learner.model() if learner else core
        return _Member(learner, model, *_trial(model, candidates[key[0]], data, output))

    def misfit(shares: dict[_Key, float]) -> float:
        total = sum(weight * member(key).misfit for key, weight in shares.items())
        return total / sum(shares.values()) if any(shares.values()) else np.inf

    usable = admissible(candidates)
    shares = first = _shares(candidates, usable, data)
    for _ in range(_ROUNDS):
        in_parallel(member, shares, len(data) > FEWEST_ROWS)
        limit = min(member(key).limit for key in shares if shares[key] or usable[key[0]])
        passed = {key: member(key).sound and member(key).misfit <= limit for key in shares}
        kept = {key: weight * passed[key] for key, weight in shares.items()}
        usable[list({key[0] for key in shares} - {key[0] for key in shares if passed[key]})] = False
        if sum(kept.values()) > 1 - _SLIGHT or not usable.any():
            break
        shares = _shares(candidates, usable, data)
    if misfit(kept) > _SPOILT * misfit(first):  # what would replace them is worse still
        kept = first
    return {key: (member(key), weight) for key, weight in kept.items() if weight or not key[0]}


def _shares(
    candidates: Sequence[Candidate], usable: Flags, data: EstimationData
) -> dict[_Key, float]:
    """The core and then the weightiest others, with their weights.

    A fold's models are weighted by that fold too, since each may have found another optimum.
    """
    core, errors = (0, candidates[0].learners[0]), error_table(candidates, usable)
    stack, shares = Stack.of(errors), {core: 0.0}
    if not stack.gains_on(1):
        return {core: 1.0}
    for k, fold in enumerate(data.folds):
        own = error_table(candidates, usable, slice(*fold))
        both = [each / each.diagonal().min() for each in (Stack.of(own).products, stack.products)]
        weights = Stack(_OWN_FOLD * both[0] + (1 - _OWN_FOLD) * both[1], stack.ridge).weights()
        for number in np.flatnonzero(usable).tolist():
            key = number, candidates[number].learners[k]
            shares[key] = shares.get(key, 0.0) + weights[number] * own.size / errors.size
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)[:_MOST_MEMBERS]
    kept = {key: shares[key] for key in ranked if shares[key] >= _LEAST_WEIGHT}
    return {core: 0.0} | {key: share / sum(kept.values()) for key, share in kept.items()}


def _trial(
    model: Model, candidate: Candidate, data: EstimationData, output: int
) -> tuple[float, float, bool]:
    """Its misfit and limit, and whether it keeps its promise and rests where the plant rested.

    A last refinement, or the step from folds to all the data, may have spoilt it. Folds that each
    hold another region show only how members extrapolate. Then the training errors have to tell
    them apart, as they can once the independent errors far outnumber the parameters.
    """
    errors = _errors(model, data, output)
    error = after_rest = rms(errors) + EXACT
    scored = errors[~np.isnan(errors)]
    freedom = model.size(output) * autocorrelation_time(scored) / max(len(scored), 1)
    if (waiting := data.unmeasured_rest()) is not data:
        after_rest = rms(_errors(model, waiting, output))
    sound = after_rest <= _SPOILT * error and error <= _SPOILT * (candidate.error + EXACT)
    misfit = max(error, after_rest)
    return misfit, misfit * min(_SPOILT + _OVERFIT * freedom, _HOPELESS), sound


def _scored(errors: Sequence[Floats]) -> Floats:
    """(K, n), on the rows that all are scored on."""
    table = np.array(errors)
    return table[:, ~np.isnan(table).any(axis=0)]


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

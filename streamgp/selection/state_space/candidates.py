"""The state-space models that a refit tries for one output, fitted afresh for each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.linalg.cholesky import factorise, whiten
from streamgp.models import disturbance
from streamgp.models.disturbance import Disturbance
from streamgp.models.state_space.kalman import SETTLING
from streamgp.models.state_space.learner import StateSpaceLearner
from streamgp.models.state_space.model import StateSpace
from streamgp.models.state_space.start import Start
from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.space import Space
from streamgp.selection.members import error_table
from streamgp.selection.stacking import WORTHWHILE, Stack
from streamgp.selection.state_space import starts
from streamgp.selection.state_space.estimation import Estimate, improve
from streamgp.selection.state_space.experiment import Experiment
from streamgp.selection.state_space.sensitivities import LARGEST_DENSE
from streamgp.selection.validation import Candidate, Fold, Stability, held_out_errors
from streamgp.threads import FEWEST_ROWS, cached_property, in_parallel

# How far the error may be whitened. No one choice suits every plant: whitening is efficient if
# the model is right, and the plain error keeps a wrong model's slow response true.
_PLAIN, _MILD, _FULL = None, Disturbance(0.9, 0.01), Disturbance(0.999, 0.02)
_SLOWEST = Disturbance(0.9999, 1e-4)  # for the disturbance that a finished model tracks
_ROWS = 8192
_FEWEST_MEASURED = 40
_UNITS = 6
_FAR_BEHIND = 5.0  # a ratio of errors
_WORTH_STREAMING = 0.15  # of the squared error; in a stream, members slow every sample down
_UNSURE = 0.15  # the stacking ridge from which one fold cannot rule the family out
_TRIAL, _LINEAR, _NONLINEAR, _FINAL = 4, 16, 40, 12  # iterations
_SAMPLES_A_PARAMETER = 8  # of the ARX model that a fit starts from


class Recipe(NamedTuple):
    order: int
    nonlinear: bool
    limit: Disturbance | None
    integrating: bool = False
    scratch: bool = False  # whether it starts from small random weights, not from a linear fit


# The probes show whether the family is worth the rest.
_PROBES = (Recipe(2, False, _FULL), Recipe(16, False, _PLAIN), Recipe(3, True, _FULL))
_OTHERS = (
    Recipe(1, False, _PLAIN),
    Recipe(4, False, _FULL),
    Recipe(32, False, _PLAIN),
    Recipe(2, True, _PLAIN),
    Recipe(2, True, _MILD),
    Recipe(2, True, _FULL),
    Recipe(4, True, _PLAIN),
    Recipe(4, True, _MILD),
    Recipe(3, True, _PLAIN, scratch=True),
)
_INTEGRATING = (Recipe(1, False, _FULL, True), Recipe(1, True, _FULL, True))


def state_space_candidates(
    data: EstimationData,
    space: Space,
    taps: Ints,
    limits: tuple[float, float],
    options: Options,
    rivals: list[Candidate],
    thorough: bool,
) -> list[Candidate]:
    """None at all if, on the last fold, a few probes add nothing to their rivals.

    Unless `thorough`, only the probes are tried. taps (m, 2) are the inputs' columns and delays.
    """
    if not len(taps):
        return []
    family = _Family(data, space.output, taps, np.array(limits), options)
    integrating = _INTEGRATING * (space.differenced and options.integrator is not False)
    probes, others = (
        (integrating, ())
        if options.integrator
        else (_PROBES + integrating[:1], _OTHERS + integrating[1:])
    )
    last = slice(*data.folds[-1])

    def race(recipes: tuple[Recipe, ...]) -> tuple[list[Recipe], Stack]:
        """Those that the data allow, and their errors on the last fold after the rivals'."""
        tried = family.candidates(recipes, data.folds[-1:])
        both = [each._replace(errors=each.errors[last]) for each in [*rivals, *tried.values()]]
        return list(tried), Stack.of(error_table(both))

    recipes, stack = race(probes)
    errors = np.sqrt(stack.products.diagonal())
    behind = errors[len(rivals) :].min(initial=np.inf) > _FAR_BEHIND * errors.min()
    unsure = thorough and not behind and Stack.of(error_table(rivals)).ridge > _UNSURE
    worthwhile = WORTHWHILE if thorough else _WORTH_STREAMING
    if recipes and not unsure and not stack.gains_on(len(rivals), worthwhile):
        return []
    if thorough or not recipes:
        recipes, stack = race(probes + others)
    # The other folds are for the better half. Integrators are judged by a rule of their own.
    order = np.argsort(stack.products.diagonal()[len(rivals) :], kind="stable")
    better = order[: max(len(order) * 3 // 5, len(_PROBES))]
    finalists = [each for k, each in enumerate(recipes) if k in better or each.integrating]
    return list(family.candidates(finalists, data.folds).values())


def linear_candidates(data: EstimationData, output: int, taps: Ints) -> list[Candidate]:
    """Every linear recipe that the data allow, for a baseline."""
    family = _Family(data, output, taps, np.array([-np.inf, np.inf]), Options())
    recipes = [each for each in _PROBES + _OTHERS + _INTEGRATING if not each.nonlinear]
    return list(family.candidates(recipes, data.folds).values())


@dataclass(eq=False)
class _Family:
    """Fits recipes for one output, and remembers the fits."""

    data: EstimationData
    output: int
    taps: Ints
    limits: Floats
    options: Options
    _locks: dict[tuple[Any, ...], Lock] = field(default_factory=dict)
    _results: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    @cached_property
    def experiment(self) -> Experiment:
        return Experiment.of(self.data, self.output, self.taps, self.limits, _ROWS)

    def candidates(self, recipes: Sequence[Recipe], folds: list[Fold]) -> dict[Recipe, Candidate]:
        """Of those recipes for which the data are enough."""
        slowest_first = sorted(recipes, key=lambda each: (each.nonlinear, each.order))[::-1]
        jobs = list(product(slowest_first, folds))
        long = len(self.experiment) > FEWEST_ROWS
        tests = in_parallel(lambda job: self._once(self._test, *job), jobs, long)
        errors, found = dict(zip(jobs, tests, strict=True)), {}
        for recipe in recipes:
            if any(errors[recipe, fold] is None for fold in folds):
                continue
            estimates = [self._estimate(recipe, fold) for fold in folds]
            if recipe.nonlinear:  # each fold has found another optimum
                learners = [partial(self._finished, [estimate]) for estimate in estimates]
            else:
                learners = [partial(self._finished, estimates)] * len(folds)
            joined = np.fmax.reduce([errors[recipe, fold] for fold in folds])
            found[recipe] = Candidate(joined, learners, Stability(recipe.integrating))
        return found

    def _once(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """A method's result, for which other threads wait rather than compute it again."""
        key = method.__name__, *arguments
        with self._locks.setdefault(key, Lock()):
            if key not in self._results:
                self._results[key] = method(*arguments)
        return self._results[key]

    def _test(self, recipe: Recipe, fold: Fold) -> Floats | None:
        if (estimate := self._estimate(recipe, fold)) is None:
            return None
        return held_out_errors(self._model(estimate), self.data, fold)[:, 0]

    def _estimate(self, recipe: Recipe, fold: Fold) -> Any:
        return self._once(self._nonlinear if recipe.nonlinear else self._linear, recipe, fold)

    def _nonlinear(self, recipe: Recipe, fold: Fold) -> Estimate | None:
        base = Recipe(1, False, _PLAIN) if recipe.scratch else recipe._replace(nonlinear=False)
        if (linear := self._estimate(base, fold)) is None:
            return None
        random = np.random.default_rng(
            [recipe.order, *map(int, 1e4 * np.array(recipe.limit or ()))]
        )
        random = random.spawn(1 + self.data.folds.index(fold))[-1]
        if recipe.scratch:
            return improve(
                starts.at_random(linear, recipe.order, _UNITS, random), 3 * _NONLINEAR // 2
            )
        return improve(starts.with_units(linear, _UNITS, random), _NONLINEAR)

    def _linear(self, recipe: Recipe, fold: Fold) -> Estimate | None:
        experiment, dense = self.experiment.without(*fold), recipe.order <= LARGEST_DENSE
        affordable = experiment.count // (_SAMPLES_A_PARAMETER * (len(self.taps) + 1))
        lags = int(np.clip(affordable, 4, 24 if dense else 80))
        if experiment.count < _FEWEST_MEASURED or 4 * recipe.order > 3 * lags:
            return None
        tried = (
            [starts.chain_of_lags(experiment, recipe.order, recipe.integrating)] if dense else []
        )
        if not recipe.integrating and (system := self._once(self._system, lags, fold)) is not None:
            tried.append(starts.truncated(system, recipe.order, experiment))
        tried = [improve(replace(each, limit=recipe.limit), _TRIAL) for each in tried]
        if (best := min(tried, key=lambda each: each.cost, default=None)) is None:
            return None
        return improve(starts.rescaled(best), _LINEAR if dense else _LINEAR // 2)

    def _system(self, lags: int, fold: Fold) -> Floats | None:
        return starts.balanced_arx(self.experiment.without(*fold), lags)

    def _finished(self, estimates: list[Estimate]) -> StateSpaceLearner:
        """The one that suits all the data best, refined on them."""
        whole = (replace(each, experiment=self.experiment) for each in estimates)
        estimate = improve(min(whole, key=lambda each: each.cost), _FINAL)
        model, (features, _), layout = self._model(estimate), estimate.run, estimate.layout
        rows = np.column_stack([np.zeros(len(features)), features])  # it is at its optimum
        disturbance.whiten(rows, estimate.gains)
        variance = estimate.variance(estimate.innovations(estimate.gains))
        precision = np.full(sum(each.size for each in model.network), 1e30)  # of what is fixed
        precision[layout.places] = estimate.precision()
        ridge = variance * precision[: model.network.weights.size][-features.shape[1] :]
        states = model.start(self.data.record[:0]), estimate.whitening.fresh(rows.shape[1])
        learner = StateSpaceLearner(model, estimate.whitening, ridge, rows.T @ rows, *states)
        unseen = self.data.record.copy()
        unseen[self.experiment.rows, self.output] = np.nan
        for span in self.data.spans:
            learner.begin(self.data.record[span])
            learner.follow(self.data.record[span][:SETTLING])
            learner.learn(unseen[span], SETTLING, 0, 1.0)
        return learner

    def _model(self, estimate: Estimate) -> StateSpace:
        (features, errors), experiment, network = (
            estimate.run,
            estimate.experiment,
            estimate.network,
        )
        shape = estimate.prefilter.fitted(errors, experiment.measured, experiment.starts, _SLOWEST)
        innovations = estimate.innovations(shape.gains(experiment.measured, experiment.starts))
        variance = float(innovations @ innovations) / experiment.count + 1e-14
        stated = ((self.options.noise_std or 0.0) * self.data.scaling[1, self.output]) ** 2
        noise, integrating = max(variance * shape.white, stated), estimate.form == "integrating"
        slopes = network.unit_slopes(features).mean(axis=0)
        given = network.jacobian(slopes), features, variance * (1 - shape.white), noise
        ridge = np.ones(features.shape[1])
        if integrating:  # no level is new to it
            ridge[network.order - 1] = 1e30
        return StateSpace(
            output=self.output,
            scaling=self.data.scaling,
            taps=self.taps,
            network=network,
            slopes=slopes,
            disturbance=np.array(
                [1.0 if integrating else shape.pole, variance * shape.shock, noise]
            ),
            opening=Start.of(*given, integrating),
            limits=self.limits,
            spread=whiten(factorise(features.T @ features, ridge), np.eye(len(ridge))).T.copy(),
            integrating=integrating,
        )

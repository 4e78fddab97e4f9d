"""One output's search for lag GPs, and the ones from it that are worth validating."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp import steering
from streamgp.selection.lag_gp.fitting import Fit, Fitter
from streamgp.selection.lag_gp.folds import Folds, optimism
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.multistart import WarmStart, by_cost, distinct, warm_starts_of
from streamgp.selection.lag_gp.output_error import output_error_search
from streamgp.selection.lag_gp.rating import may_run_away
from streamgp.selection.lag_gp.search import first_context, search
from streamgp.selection.lag_gp.space import Space

_OUTPUT_ERROR_WORK = 3e5  # work for the search among refined models
_MOST_FINALISTS = 6
_LUCK = 30.0  # over the number of independent errors: the log of a ratio that may be chance
_MARGIN = 0.01  # by which a nonlinear model has to cost less than a linear one


class Effort(NamedTuple):
    allowance: float  # work for each output
    expected_rows: float  # how many the model will have learned from while it is used
    fresh: bool  # open new starts of the local search
    refining: bool  # search broadly, and refine for the free run
    averaging: bool  # weight several members
    live: bool = True  # whether the stream asked for it
    patient: bool = True  # whether accuracy counts for more than keeping up with a stream
    state_space: bool = True  # whether that family may be among the members


@dataclass(frozen=True)
class Choice:
    """What a refit chose for one output. All but the last two describe its core lag GP."""

    p: int  # the window length; 0 for a linear model
    depth: int  # H
    directions: int  # r
    features: int
    averaged: int  # how many members the ensemble has
    J: dict[int, float]  # the lowest negative log marginal likelihood found for each p
    validation_rmse: (
        float | None
    )  # the ensemble's free run on held-out folds, in the output's units

    @classmethod
    def of(cls, fit: Fit, fitter: Fitter) -> "Choice":
        shape = fit.structure.p, fit.structure.depth, len(fit.structure.length_scales)
        return cls(*shape, fit.n_features, 1, dict(sorted(fitter.costs.items())), None)


class Search(NamedTuple):
    """One output's local searches: those that read no other output, and those that do."""

    fitter: Fitter
    space: Space
    own: list[LocalSearch]
    coupled: list[LocalSearch]

    @classmethod
    def run(
        cls, fitter: Fitter, space: Space, warm_starts: list[WarmStart], effort: Effort
    ) -> "Search":
        context = first_context(fitter, space, warm_starts)
        others = set(range(space.outputs)) - {space.output}
        alone = replace(context, space=context.space.alone())
        contexts, starts = [alone] if alone.space == context.space else [alone, context], []
        for coupled, each in enumerate(contexts):
            earlier = [w for w in warm_starts if bool(w.structure.signals & others) == coupled]
            allowance = effort.allowance / len(contexts)
            starts += search(each, earlier, allowance, effort.fresh, effort.refining)
        own = [start for start in starts if not start.fit.structure.signals & others]
        return cls(fitter, space, own, [start for start in starts if start not in own])

    @property
    def best(self) -> LocalSearch | None:
        return min(self.own + self.coupled, key=_preferring_linear, default=None)

    @property
    def gain(self) -> float:
        """How far the best start has got beyond the best of the warm starts."""
        resumed = [start.resumed_at for start in self.own + self.coupled]
        return min(resumed) - self.best.cost if self.best else 0.0

    @property
    def warm_starts(self) -> list[WarmStart]:
        return warm_starts_of(self.own) + warm_starts_of(self.coupled)

    def finalists(self, data: EstimationData, effort: Effort) -> list[tuple[Choice, Folds]]:
        """The best, then others that read no other output and may simulate better."""
        if (best := self.best) is None:
            return []
        if len(data) > 3 * len(self.fitter.data):
            best.enlarge(replace(self.fitter, data=data, costs={}), effort.patient)
        rivals = distinct(self.own)
        if effort.refining:
            rivals += output_error_search(self.own, _OUTPUT_ERROR_WORK / data.outputs**0.5)
        rivals.sort(key=_promise)
        repeats = np.median([each.rating.autocorrelation_time for each in [best, *rivals]])
        limit = min(map(_promise, rivals), default=0.0) + min(_LUCK * repeats / len(data), 1.0)
        kept = [each for each in rivals if _promise(each) <= limit][:_MOST_FINALISTS]
        kept += [each for each in rivals if not may_run_away(each.fit)][:1]
        kept += by_cost([each for each in self.own if not each.fit.structure.window])[:1]
        return [
            (Choice.of(each.fit, self.fitter), Folds(each.fit, each.rating, data))
            for each in dict.fromkeys([best, *kept])
        ]


def fitter_for(
    part: EstimationData, whole: EstimationData, output: int, options: Options, effort: Effort
) -> Fitter:
    floor = ((options.noise_std or 0.0) * part.scaling[1, output]) ** 2
    share = float(np.clip(len(part) / max(effort.expected_rows, 1), 0.25, 1.0))
    return Fitter(part, options.budget, floor, share, steering.saturation(whole, output))


def _preferring_linear(start: LocalSearch) -> float:
    return start.cost + _MARGIN * bool(start.fit.structure.window)


def _promise(start: LocalSearch) -> float:
    """The log of its free-run error on its own data, which validation will hardly beat."""
    return float(np.log(start.rating.free_run)) + optimism(start.fit, start.rating)

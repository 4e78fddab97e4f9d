"""Choose among the ends of the search by how they simulate segments they were not fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.averaging import average, averaged_learner
from streamgp.selection.lag_gp.fitting import Fit
from streamgp.selection.lag_gp.local_search import LocalSearch
from streamgp.selection.lag_gp.rating import Rating
from streamgp.selection.lag_gp.validation import Folds, cross_validate

_FREE_RUN_WEIGHT = 0.7
# Scores are about the log of an error, so 0.01 is 1%.
_MARGIN = 0.01  # by which a nonlinear, a refined or a coupled model has to win
_UNSTABLE = 0.3  # the penalty for a model that may run away on new inputs
_LINEAR_SLACK = 0.05
_LUCK = 10.0  # over the number of independent errors
_UNSURE = 0.01  # a standard error above this makes averaging worth its cost
_NEGLIGIBLE = 1e-3  # a standardised error that is not worth averaging for
_ALIKE = 0.003  # a standard error below this means that two candidates are the same
_MOST_AVERAGED = 10
_FEWEST_ROWS_TO_VALIDATE = 30


@dataclass(frozen=True, eq=False)
class Finalist:
    """One candidate, or the average of several, with its errors on held-out folds."""

    members: list[Folds]
    one_step: float  # its cost one step ahead
    penalty: float  # for what validation cannot see, and for being less simple
    squares: Floats  # mean square errors of a free run, on each part of the data set

    @classmethod
    def of(cls, fit: Fit, rating: Rating, data: EstimationData) -> "Finalist":
        folds, squares = Folds(fit, data, rating.regularisations), np.array([rating.free_run**2])
        if fit.rows >= _FEWEST_ROWS_TO_VALIDATE:
            squares = cross_validate(data, [folds.held_out])[:, 0]
        penalty = _penalty(fit, rating) + _UNSTABLE * (
            not data.short_runs and _runs_away(folds.held_out[-1])
        )
        return cls([folds], rating.one_step, penalty, squares)

    @classmethod
    def averaging(cls, finalists: list["Finalist"], data: EstimationData) -> "Finalist":
        members = [each.members[0] for each in finalists]
        one_step, penalty = np.mean([(each.one_step, each.penalty) for each in finalists], axis=0)
        unscored = cls(members, one_step, penalty, np.ones(1))
        return replace(unscored, squares=cross_validate(data, [unscored.held_out])[:, 0])

    @property
    def fit(self) -> Fit:
        return self.members[0].fit

    @property
    def held_out(self) -> list[MeanFunction]:
        folds = zip(*(member.held_out for member in self.members), strict=True)
        return [average(list(means)) for means in folds]

    @property
    def error(self) -> float:
        return float(np.sqrt(self.squares.mean()))

    @property
    def score(self) -> float:
        return _score(self.fit, self.one_step, self.error) + self.penalty

    def standard_error(self, other: "Finalist") -> float:
        """The standard error of the difference between two scores."""
        differences = self.squares / self.squares.mean() - other.squares / other.squares.mean()
        return float(0.5 * _FREE_RUN_WEIGHT * differences.std() / np.sqrt(len(differences)))

    def learner(self) -> OutputLearner:
        return averaged_learner([member.final() for member in self.members], self.members[0].data)


def _score(fit: Fit, one_step: float, error: float) -> float:
    """About the log of the error to expect."""
    free_run = np.log(max(error, fit.one_step))
    return float((1 - _FREE_RUN_WEIGHT) * one_step + _FREE_RUN_WEIGHT * free_run)


def _penalty(fit: Fit, rating: Rating) -> float:
    """The directions were tuned on every fold, which flatters them the more as errors correlate."""
    tuned = (
        np.count_nonzero(fit.structure.directions)
        * (1 + 0.1 * rating.autocorrelation_time)
        / fit.rows
    )
    return float(tuned + _MARGIN * (bool(fit.structure.window) + len(rating.regularisations)))


def _runs_away(mean: MeanFunction) -> bool:
    """Whether only the nonlinearity holds a model stable. Far from the data, that fades to zero."""
    own = mean.reads[:, 0] == mean.output
    if not mean.centres.size or not own.any():
        return False
    polynomial = np.append(1.0, np.zeros(mean.reads[own, 1].max()))
    polynomial[mean.reads[own, 1]] = -mean.linear[own]
    return bool(np.abs(np.roots(polynomial)).max(initial=0.0) > 1.001)


def _promise(start: LocalSearch) -> float:
    """A start's score on its own data, which validation will hardly beat."""
    rating = start.rating
    return _score(start.fit, rating.one_step, rating.free_run) + _penalty(start.fit, rating)


def best_of(
    starts: list[LocalSearch], data: EstimationData, averaging: bool, bar: float = np.inf
) -> Finalist | None:
    """The best by validation, or the average of those that it cannot tell apart.

    A linear model wins whenever it is within a standard error. Starts that cannot beat `bar` are
    skipped.
    """
    if not starts:
        return None
    # Scores this close may be luck, given how few independent errors the data set holds.
    independent = len(data) / np.median([start.rating.autocorrelation_time for start in starts])
    luck = min(_LUCK / independent, 0.5) * averaging
    finalists: list[Finalist] = []
    for start in sorted(starts, key=_promise):
        slack = luck + _LINEAR_SLACK * (not start.fit.structure.window)
        if _promise(start) < min([bar, *(each.score + slack for each in finalists)]):
            finalists.append(Finalist.of(start.fit, start.rating, data))
    if not finalists:
        return None
    finalists.sort(key=lambda each: each.score)
    best = finalists[0]
    linear = next((each for each in finalists if not each.fit.structure.window), None)
    if averaging and (blend := _blend(finalists, luck, data)) is not None:
        beaten = linear is not None and linear.score <= blend.score - linear.standard_error(blend)
        return linear if beaten else blend
    return linear if linear and linear.score <= best.score + linear.standard_error(best) else best


def _blend(finalists: list[Finalist], luck: float, data: EstimationData) -> Finalist | None:
    """The average of the best and of the different ones that are close to it, if that pays."""
    best, close = finalists[0], finalists[:1]
    for each in finalists[1:]:
        different = all(each.standard_error(other) > _ALIKE for other in close)
        if different and each.score <= best.score + luck + 3 * each.standard_error(best):
            close.append(each)
    if best.error < _NEGLIGIBLE or max(each.standard_error(best) for each in close) <= _UNSURE:
        return None
    blend = Finalist.averaging(close[:_MOST_AVERAGED], data)
    # The best single score is flattered by having been picked.
    return blend if blend.score <= best.score + 2 * blend.standard_error(best) else None


def best_multi_output(
    alone: list[Finalist | None],
    coupled: list[list[LocalSearch]],
    data: EstimationData,
    averaging: bool,
) -> list[Finalist | None]:
    """Let outputs read each other where the joint free run gains by it."""
    joint = [member for member in alone if member is not None]
    if len(joint) < len(alone) or any(m.fit.rows < _FEWEST_ROWS_TO_VALIDATE for m in joint):
        return alone
    offers: list[dict[int, Finalist]] = [{}, {}]  # the best of any kind, and the best linear
    for output, starts in enumerate(coupled):
        linear = [start for start in starts if not start.fit.structure.window]
        for offer, among in zip(offers, (starts, linear), strict=True):
            if (found := best_of(among, data, averaging, joint[output].score)) is not None:
                offer[output] = found
    swaps = [offer for offer in offers if len(offer) > 1]
    swaps += [{output: member} for offer in offers for output, member in offer.items()][:12]
    for swap in swaps:
        members = [swap.get(output, member) for output, member in enumerate(joint)]
        squares = cross_validate(data, [member.held_out for member in members]).T
        candidate = [replace(m, squares=errors) for m, errors in zip(members, squares, strict=True)]
        pairs = list(zip(joint, candidate, strict=True))
        standard_error = np.linalg.norm([old.standard_error(new) for old, new in pairs])
        if sum(old.score - new.score for old, new in pairs) > _MARGIN + 0.5 * standard_error:
            joint = candidate
    return list(joint)

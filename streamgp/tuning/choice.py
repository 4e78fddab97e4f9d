"""Choose among the ends of the search by how they simulate stretches they were not fitted to."""

from typing import NamedTuple

import numpy as np

from streamgp.tuning.climb import Climb
from streamgp.tuning.fitting import Fit
from streamgp.tuning.sample import Sample
from streamgp.tuning.validation import Folds, cross_validate

_FREE_RUN_WEIGHT = 0.7
_NONLINEAR_MARGIN = 0.01  # a nonlinear model has to beat a linear one by this much
_REFINEMENT_MARGIN = 0.03
_FEWEST_ROWS_TO_VALIDATE = 30


class Finalist(NamedTuple):
    folds: Folds
    error: float  # held-out free-run RMS, standardised
    trusts: tuple[float, ...] = ()

    @classmethod
    def of(cls, folds: Folds, refining: bool = False) -> "Finalist":
        """Validated on its own, at the best degree of refinement."""
        if folds.fit.rows < _FEWEST_ROWS_TO_VALIDATE:
            return cls(folds, folds.fit.free_run)
        options = cross_validate([folds], refining)
        best = min(options, key=lambda v: np.log(v.errors[0]) + _REFINEMENT_MARGIN * len(v.trusts))
        return cls(folds, float(best.errors[0]), best.trusts)

    @property
    def score(self) -> float:
        return _score(self.folds.fit, self.error)


def _score(fit: Fit, error: float) -> float:
    """About the log of the error to expect. The directions were tuned on every fold."""
    one_step = 0.5 * np.log(fit.evidence.level)
    free_run = max(np.log(error), one_step)
    mixed = (1 - _FREE_RUN_WEIGHT) * (one_step + fit.complexity) + _FREE_RUN_WEIGHT * free_run
    tuned = np.count_nonzero(fit.design.directions) / fit.rows
    return float(mixed + tuned + _NONLINEAR_MARGIN * bool(fit.design.window))


def best_alone(
    lines: list[Climb], sample: Sample, refining: bool, allowance: float
) -> Finalist | None:
    """Validate in order of promise, until the rest could not win even on their own data."""
    best: Finalist | None = None
    for fit in sorted((line.fit for line in lines), key=lambda fit: _score(fit, fit.free_run)):
        if best is not None and _score(fit, fit.free_run) > best.score:
            break
        affordable = len(sample) * (fit.n_features + 30) ** 2 * 1e-3 < allowance
        worthwhile = fit.free_run**2 > 2 * fit.evidence.level
        finalist = Finalist.of(Folds(fit, sample), refining and affordable and worthwhile)
        if best is None or finalist.score < best.score:
            best = finalist
    return best


def best_team(
    alone: list[Finalist | None], coupled: list[list[Climb]], sample: Sample
) -> list[Finalist | None]:
    """Let outputs read each other where the joint free run gains by it."""
    team = [member for member in alone if member is not None]
    if len(team) < len(alone) or any(m.folds.fit.rows < _FEWEST_ROWS_TO_VALIDATE for m in team):
        return alone
    offers: list[dict[int, Folds]] = [{}, {}]  # the best of any kind, and the best linear
    for output, lines in enumerate(coupled):
        fits = sorted((line.fit for line in lines), key=lambda fit: fit.cost)
        linear = [fit for fit in fits[1:] if not fit.design.window]
        for offer, ranked in zip(offers, (fits, linear), strict=True):
            if ranked and _score(ranked[0], ranked[0].free_run) < team[output].score:
                offer[output] = Folds(ranked[0], sample)
    swaps = [offer for offer in offers if len(offer) > 1]
    swaps += [{output: folds} for offer in offers for output, folds in offer.items()][:12]
    for swap in swaps:
        folds = [swap.get(output, member.folds) for output, member in enumerate(team)]
        errors = cross_validate(folds)[0].errors
        trial = [
            member if each is member.folds and member.trusts else Finalist(each, float(error))
            for member, each, error in zip(team, folds, errors, strict=True)
        ]
        if sum(m.score for m in trial) < sum(m.score for m in team) - _NONLINEAR_MARGIN:
            team = trial
    return list(team)

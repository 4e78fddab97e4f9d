"""Choose among the ends of the search by how they simulate stretches they were not fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.sparse.learner import Learner
from streamgp.sparse.mean import MeanFunction
from streamgp.tuning.averaging import average, averaged_learner
from streamgp.tuning.climb import Climb
from streamgp.tuning.fitting import Fit
from streamgp.tuning.rating import Rating
from streamgp.tuning.sample import Sample
from streamgp.tuning.validation import Folds, cross_validate

import os
_FREE_RUN_WEIGHT = 0.7
_MARGIN = 0.01  # by which a nonlinear, a refined or a coupled model has to win
_UNSTABLE = float(os.environ.get("UNS", 0.1))
_UNSURE = 0.01  # a doubt above this makes averaging worth its cost
_ALIKE = 0.003  # a doubt below this means that two candidates are the same
NEAR = float(os.environ.get("NEAR", 3))
_MOST_AVERAGED = int(os.environ.get("AVG", 6))
_FEWEST_ROWS_TO_VALIDATE = 30


@dataclass(frozen=True, eq=False)
class Finalist:
    """One candidate, or the average of several, with its errors on held-out folds."""

    members: list[Folds]
    one_step: float  # its cost one step ahead
    charge: float  # for what validation cannot see, and for being less simple
    squares: Floats  # mean square errors of a free run, on each part of the sample

    @classmethod
    def of(cls, fit: Fit, rating: Rating, sample: Sample) -> "Finalist":
        folds, squares = Folds(fit, sample, rating.trusts), np.array([rating.free_run**2])
        if fit.rows >= _FEWEST_ROWS_TO_VALIDATE:
            squares = cross_validate(sample, [folds.held_out])[:, 0]
        charge = _charge(fit, rating) + _UNSTABLE * _runs_away(folds.held_out[-1])
        return cls([folds], rating.one_step, charge, squares)

    @classmethod
    def averaging(cls, finalists: list["Finalist"], sample: Sample) -> "Finalist":
        members = [each.members[0] for each in finalists]
        one_step, charge = np.mean([(each.one_step, each.charge) for each in finalists], axis=0)
        unscored = cls(members, one_step, charge, np.ones(1))
        return replace(unscored, squares=cross_validate(sample, [unscored.held_out])[:, 0])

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
        return _score(self.fit, self.one_step, self.error) + self.charge

    def doubt(self, other: "Finalist") -> float:
        """The standard error of the difference between two scores."""
        differences = self.squares / self.squares.mean() - other.squares / other.squares.mean()
        return float(0.5 * _FREE_RUN_WEIGHT * differences.std() / np.sqrt(len(differences)))

    def learner(self) -> Learner:
        return averaged_learner([member.final() for member in self.members], self.members[0].sample)


def _score(fit: Fit, one_step: float, error: float) -> float:
    """About the log of the error to expect."""
    free_run = np.log(max(error, np.sqrt(fit.evidence.level)))
    return float((1 - _FREE_RUN_WEIGHT) * one_step + _FREE_RUN_WEIGHT * free_run)


def _charge(fit: Fit, rating: Rating) -> float:
    tuned = np.count_nonzero(fit.design.directions) / fit.rows  # on every fold
    tuned *= 1 + float(os.environ.get("TUN", 0.1)) * rating.persistence
    return float(tuned + _MARGIN * (bool(fit.design.window) + len(rating.trusts)))


def _runs_away(mean: MeanFunction) -> bool:
    """Whether only the nonlinearity holds a model stable. Far from the data, that fades to zero."""
    own = mean.reads[:, 0] == mean.output
    if not mean.centres.size or not own.any():
        return False
    polynomial = np.append(1.0, np.zeros(mean.reads[own, 1].max()))
    polynomial[mean.reads[own, 1]] = -mean.linear[own]
    return bool(np.abs(np.roots(polynomial)).max(initial=0.0) > 1.001)


def promise(line: Climb) -> float:
    """A line's score on its own data, which validation will hardly beat."""
    rating = line.rating
    return _score(line.fit, rating.one_step, rating.free_run) + _charge(line.fit, rating)


def best_of(
    lines: list[Climb], sample: Sample, averaging: bool, bar: float = np.inf
) -> Finalist | None:
    """The best by validation, or the average of those that it cannot tell apart.

    A linear model wins whenever it is within the doubt. Lines that cannot beat `bar` are skipped.
    """
    finalists: list[Finalist] = []
    # Scores this close may be luck, given how few independent errors the sample holds.
    luck = min(float(os.environ.get("LUCK", 10)) * np.median([c.rating.persistence for c in lines] or 0) / len(sample), 0.5)
    for line in sorted(lines, key=promise):
        slack = luck * averaging + 0.05 * (not line.fit.design.window)
        if promise(line) < min([bar, *(each.score + slack for each in finalists)]):
            finalists.append(Finalist.of(line.fit, line.rating, sample))
    if not finalists:
        return None
    finalists.sort(key=lambda each: each.score)
    best = finalists[0]
    close = [best]
    for each in finalists[1:] if averaging else ():
        new = all(each.doubt(other) > _ALIKE for other in close)
        if new and each.score <= best.score + luck + NEAR * each.doubt(best) and len(close) < _MOST_AVERAGED:
            close.append(each)
    shown = list(finalists)
    if max(each.doubt(best) for each in close) > _UNSURE:
        blend = Finalist.averaging(close, sample)
        shown.append(blend)
        # The best single score is flattered by having been picked.
        if blend.score <= best.score + 2 * blend.doubt(best):
            best = blend
    if os.environ.get("DBG") and len(sample) > int(os.environ.get("DBGN", 600)):
        from streamgp.tuning.space import lags_of
        for f in shown:
            d = f.fit.design; S = f.fit.structure.scale
            print("  fin", len(f.members), {s:(v[0],v[-1]) for s,v in lags_of(d.linear).items()},{s:(v[0],v[-1]) for s,v in lags_of(d.window).items()},'H',d.depth,d.widths.round(2),'D',f.fit.n_features, f.members[0].trusts, "1s %.3f cv %.4g score %.3f doubt %.3f"%(f.one_step, f.error*S, f.score, f.doubt(finalists[0])), TEST[0](f.learner()) if TEST else "")
    linear = [each for each in finalists if not each.fit.design.window][:1]
    doubt = -1.0 if len(best.members) > 1 else 1.0
    return next((each for each in linear if each.score <= best.score + doubt * each.doubt(best)), best)

TEST = []


def best_team(
    alone: list[Finalist | None], coupled: list[list[Climb]], sample: Sample, averaging: bool
) -> list[Finalist | None]:
    """Let outputs read each other where the joint free run gains by it."""
    team = [member for member in alone if member is not None]
    if len(team) < len(alone) or any(m.fit.rows < _FEWEST_ROWS_TO_VALIDATE for m in team):
        return alone
    offers: list[dict[int, Finalist]] = [{}, {}]  # the best of any kind, and the best linear
    for output, lines in enumerate(coupled):
        linear = [line for line in lines if not line.fit.design.window]
        for offer, among in zip(offers, (lines, linear), strict=True):
            if (found := best_of(among, sample, averaging, team[output].score)) is not None:
                offer[output] = found
    swaps = [offer for offer in offers if len(offer) > 1]
    swaps += [{output: member} for offer in offers for output, member in offer.items()][:12]
    for swap in swaps:
        members = [swap.get(output, member) for output, member in enumerate(team)]
        squares = cross_validate(sample, [member.held_out for member in members]).T
        trial = [replace(m, squares=errors) for m, errors in zip(members, squares, strict=True)]
        pairs = list(zip(team, trial, strict=True))
        doubt = np.linalg.norm([old.doubt(new) for old, new in pairs])
        if sum(old.score - new.score for old, new in pairs) > _MARGIN + 0.5 * doubt:
            team = trial
    return list(team)

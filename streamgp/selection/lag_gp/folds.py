"""A lag GP's weights, learned without each fold and from all the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.selection.correlation import autocorrelation_time
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.fitting import Fit
from streamgp.selection.lag_gp.rating import Rating, extrapolation_risk
from streamgp.selection.lag_gp.refinement import Refinement
from streamgp.selection.validation import Candidate, Stability, held_out_errors
from streamgp.threads import cached_property

# The search has chosen a nonlinear structure on every fold, as if by so many parameters.
_SEARCHED, _MOST_FLATTERED = 10.0, 0.7
_ROUNDING = 1e-8  # of an integrator's pole


class Folds:
    """A fit's structure on all the data, refined on the free run as far as its rating says."""

    def __init__(self, fit: Fit, rating: Rating, data: EstimationData) -> None:
        self.data, self._regularisations = data, rating.regularisations
        self.optimism, self.nonlinear = optimism(fit, rating), bool(fit.structure.window)
        self._parts = fold_learners(fit.output_prior, fit.active, data, data.record)
        self._whole = _total(self._parts)

    @cached_property
    def held_out(self) -> list[Posterior]:
        """For each fold, what the other folds teach."""
        return list(map(self._refined, leaving_out(self._parts), self.data.folds))

    @cached_property
    def learner(self) -> OutputLearner:
        """One that holds all the data."""
        learner = self._whole.copy()
        if self._regularisations:
            learner.move(self._refined(learner, (0, 0)).weights)
        return learner

    def _refined(self, learner: OutputLearner, without: tuple[int, int]) -> Posterior:
        if not self._regularisations:
            return learner.posterior()
        refinement = Refinement(self.data.without(*without), learner.posterior())
        for regularisation in self._regularisations:
            refinement.loosen(regularisation)
        return refinement.posterior


def candidates(joint: Sequence[Folds], data: EstimationData) -> list[Candidate]:
    """One for each of some outputs that are simulated together."""
    runs = [
        held_out_errors(LagGP([each.held_out[k] for each in joint]), data, fold)
        for k, fold in enumerate(data.folds)
    ]
    learner = MultiOutputLearner.of([each.learner for each in joint])
    kind = stability([each.mean for each in learner.reference.posteriors], len(data))
    makers = [lambda: learner] * len(runs)
    found = []
    for errors, each in zip(np.fmax.reduce(runs).T, joint, strict=True):
        scored = errors[~np.isnan(errors)]
        searched = _SEARCHED * autocorrelation_time(scored) / max(len(scored), 1) * each.nonlinear
        flattered = each.optimism + min(searched, _MOST_FLATTERED)
        found.append(Candidate(errors.copy(), makers, kind, flattered))
    return found


def optimism(fit: Fit, rating: Rating) -> float:
    """The directions were tuned on every fold, which flatters them the more as errors correlate."""
    tuned = np.count_nonzero(fit.structure.directions)
    flattered = tuned * (1 + 0.1 * rating.autocorrelation_time) / fit.rows
    return float(flattered + extrapolation_risk(fit.structure))


def stability(means: Sequence[MeanFunction], length: int) -> Stability:
    """That of the linear feedback, since the nonlinearity is bounded.

    A time constant beyond the data's length is as good as unstable: nothing has tested it.
    """
    columns = [mean.output for mean in means]
    reads = np.concatenate([mean.reads for mean in means])
    orders = np.array([reads[reads[:, 0] == column, 1].max(initial=1) for column in columns])
    heads = dict(zip(columns, np.cumsum(orders) - orders, strict=True))
    companion: Floats = np.eye(orders.sum(), k=-1)
    for mean in means:
        row = companion[heads[mean.output]]
        row[:] = 0.0
        for (signal, lag), weight in zip(mean.reads.tolist(), mean.linear, strict=True):
            if signal in heads:
                row[heads[signal] + lag - 1] = weight
    poles = np.linalg.eigvals(companion)
    sums = np.abs(poles - 1.0) < _ROUNDING
    if np.abs(poles[~sums]).max(initial=0.0) > 1.0 - 0.5 / length:
        return Stability.UNSTABLE
    return Stability.INTEGRATING if sums.any() else Stability.BOUNDED


def leaving_out(parts: list[OutputLearner]) -> list[OutputLearner]:
    """For each part, a learner of all the others."""
    whole = _total(parts)
    return [replace(whole, gram=whole.gram - p.gram, rows=whole.rows - p.rows) for p in parts]


def _total(parts: list[OutputLearner]) -> OutputLearner:
    gram = np.sum([part.gram for part in parts], axis=0)
    return replace(parts[0], gram=gram, rows=sum(part.rows for part in parts))


def fold_learners(
    prior: OutputPrior, windows: ActiveSet, data: EstimationData, record: Floats
) -> list[OutputLearner]:
    """A learner for each fold of a record. All hold the given windows and the novel ones."""
    active = windows.copy(prior.capacity)
    phi = active.extend(prior.points(record), prior.threshold, 0, prior.capacity)[0]
    added = slice(windows.size, active.size)
    active.origins[added] = data.times[active.origins[added]]
    matrix, used = prior.design(record, phi), prior.learnable(record) & data.real
    parts = []
    for first, stop in data.folds:
        part, rows = OutputLearner.start(prior, active), np.zeros_like(used)
        rows[first:stop] = used[first:stop]
        part.absorb(matrix, rows)
        parts.append(part)
    return parts

"""Cross-validate free runs on contiguous folds of the kept segments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.fitting import Fit
from streamgp.selection.lag_gp.refinement import Refinement
from streamgp.selection.lag_gp.runs import FreeRun

_PARTS = 12  # of the data set, whose errors show how sure a comparison is
_SHORT = range(600, 3000)  # rows; a short data set gets more folds, so that each leaves less out


class Folds:
    """A fit's structure, learned on each fold and refined with each of `regularisations`."""

    def __init__(
        self, fit: Fit, data: EstimationData, regularisations: tuple[float, ...] = ()
    ) -> None:
        self.fit, self.data, self.regularisations = fit, data, regularisations
        self._parts = learn_parts(fit.output_prior, fit.active, data, _edges(data))
        gram = np.sum([part.gram for part in self._parts], axis=0)
        self._whole = replace(self._parts[0], gram=gram, rows=sum(p.rows for p in self._parts))

    @cached_property
    def held_out(self) -> list[MeanFunction]:
        """For each fold, the mean that the other folds teach."""
        means, whole = [], self._whole
        for part, (start, stop) in zip(self._parts, _edges(self.data), strict=True):
            posterior = replace(
                whole, gram=whole.gram - part.gram, rows=whole.rows - part.rows
            ).posterior()
            if self.regularisations:
                posterior = self._refined(self.data.without(start, stop), posterior)
            means.append(posterior.mean)
        return means

    def final(self) -> OutputLearner:
        """A learner that holds the whole data set."""
        learner = self._whole.copy()
        if self.regularisations:
            learner.move(self._refined(self.data, learner.posterior()).weights)
        return learner

    def _refined(self, data: EstimationData, posterior: Posterior) -> Posterior:
        refinement = Refinement(data, posterior)
        for regularisation in self.regularisations:
            refinement.loosen(regularisation)
        return refinement.posterior


def learn_parts(
    output_prior: OutputPrior, start: ActiveSet, data: EstimationData, edges: list[tuple[int, int]]
) -> list[OutputLearner]:
    """A learner for each range of rows. All hold the same windows: `start` and the novel ones."""
    record, active = data.record, start.copy(output_prior.capacity)
    phi = active.extend(
        output_prior.points(record), output_prior.threshold, 0, output_prior.capacity
    )[0]
    added = slice(start.size, active.size)
    active.origins[added] = data.times[active.origins[added]]
    matrix = output_prior.design(record, phi)
    used = output_prior.learnable(record)
    parts = []
    for first, stop in edges:
        part, rows = OutputLearner.start(output_prior, active), np.zeros_like(used)
        rows[first:stop] = used[first:stop]
        part.absorb(matrix, rows)
        parts.append(part)
    return parts


def cross_validate(data: EstimationData, joint: Sequence[list[MeanFunction]]) -> Floats:
    """Mean square errors (parts, q) of outputs that are simulated together on held-out folds."""
    errors, scored = [], []
    for fold, (start, stop) in enumerate(_edges(data)):
        run = FreeRun(data.part(start - data.reach, stop), [means[fold] for means in joint])
        rows = run.scored.any(axis=1)
        errors.append(run.errors[rows])
        scored.append(run.scored[rows])
    parts = np.array_split(np.concatenate(errors) ** 2, _PARTS)
    counts = np.maximum(np.concatenate(scored).sum(axis=0), 1) / _PARTS
    return np.array([part.sum(axis=0) for part in parts]) / counts + 1e-30


def _edges(data: EstimationData) -> list[tuple[int, int]]:
    """Folds with equal numbers of scored rows."""
    counts, folds = np.cumsum(data.scored), 5 if len(data) in _SHORT else 3
    cuts = np.searchsorted(counts, counts[-1] * np.arange(1, folds) / folds)
    return list(pairwise([0, *cuts.tolist(), len(data)]))

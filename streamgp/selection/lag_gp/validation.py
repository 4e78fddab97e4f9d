"""Cross-validate free runs on contiguous folds of the kept segments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.learner import Learner
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.fitting import Fit
from streamgp.selection.lag_gp.refinement import Refinement
from streamgp.selection.lag_gp.runs import FreeRun

_PARTS = 12  # of the sample, whose errors show how sure a comparison is
_SHORT = range(600, 3000)  # rows; a short sample gets more folds, so that each leaves less out


class Folds:
    """A fit's structure, learned on each fold of a sample and refined as far as `trusts` goes."""

    def __init__(self, fit: Fit, sample: EstimationData, trusts: tuple[float, ...] = ()) -> None:
        self.fit, self.sample, self.trusts = fit, sample, trusts
        self._parts = learn_parts(fit.structure, fit.active, sample, _edges(sample))
        gram = np.sum([part.gram for part in self._parts], axis=0)
        self._whole = replace(self._parts[0], gram=gram, rows=sum(p.rows for p in self._parts))

    @cached_property
    def held_out(self) -> list[MeanFunction]:
        """For each fold, the mean that the other folds teach."""
        means, whole = [], self._whole
        for part, (start, stop) in zip(self._parts, _edges(self.sample), strict=True):
            posterior = replace(
                whole, gram=whole.gram - part.gram, rows=whole.rows - part.rows
            ).posterior()
            if self.trusts:
                posterior = self._refined(self.sample.without(start, stop), posterior)
            means.append(posterior.mean)
        return means

    def final(self) -> Learner:
        """A learner that holds the whole sample."""
        learner = self._whole.copy()
        if self.trusts:
            learner.move(self._refined(self.sample, learner.posterior()).weights)
        return learner

    def _refined(self, sample: EstimationData, posterior: Posterior) -> Posterior:
        refinement = Refinement(sample, posterior)
        for trust in self.trusts:
            refinement.loosen(trust)
        return refinement.posterior


def learn_parts(
    structure: OutputPrior, start: ActiveSet, sample: EstimationData, edges: list[tuple[int, int]]
) -> list[Learner]:
    """A learner for each range of rows. All hold the same windows: `start` and the novel ones."""
    record, active = sample.record, start.copy(structure.capacity)
    phi = active.extend(structure.points(record), structure.threshold, 0, structure.capacity)[0]
    added = slice(start.size, active.size)
    active.origins[added] = sample.times[active.origins[added]]
    matrix = structure.design(record, phi)
    used = structure.learnable(record)
    parts = []
    for first, stop in edges:
        part, rows = Learner.start(structure, active), np.zeros_like(used)
        rows[first:stop] = used[first:stop]
        part.absorb(matrix, rows)
        parts.append(part)
    return parts


def cross_validate(sample: EstimationData, team: Sequence[list[MeanFunction]]) -> Floats:
    """Mean square errors (parts, q) of outputs that are simulated together on held-out folds."""
    errors, scored = [], []
    for fold, (start, stop) in enumerate(_edges(sample)):
        run = FreeRun(sample.part(start - sample.reach, stop), [means[fold] for means in team])
        rows = run.scored.any(axis=1)
        errors.append(run.errors[rows])
        scored.append(run.scored[rows])
    parts = np.array_split(np.concatenate(errors) ** 2, _PARTS)
    counts = np.maximum(np.concatenate(scored).sum(axis=0), 1) / _PARTS
    return np.array([part.sum(axis=0) for part in parts]) / counts + 1e-30


def _edges(sample: EstimationData) -> list[tuple[int, int]]:
    """Folds with equal numbers of scored rows."""
    counts, folds = np.cumsum(sample.scored), 5 if len(sample) in _SHORT else 3
    cuts = np.searchsorted(counts, counts[-1] * np.arange(1, folds) / folds)
    return list(pairwise([0, *cuts.tolist(), len(sample)]))

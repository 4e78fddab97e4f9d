"""Cross-validate free runs on contiguous folds of the kept stretches."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.records.taps import complete_rows
from streamgp.sparse.learner import Learner
from streamgp.sparse.posterior import Posterior
from streamgp.tuning.fitting import Fit
from streamgp.tuning.refinement import FreeRun, refine
from streamgp.tuning.sample import Sample

TRUSTS = (10.0, 1.0, 0.1)
_FOLDS = 3
_STEPS = 3


class Folds:
    """A fit's structure and active set, with a Gram matrix for each fold of a sample."""

    def __init__(self, fit: Fit, sample: Sample) -> None:
        self.fit, self.sample = fit, sample
        structure, record = fit.structure, sample.record
        active = fit.active.copy(structure.capacity)
        phi = active.extend(structure.points(record), structure.threshold, 0, structure.capacity)[0]
        added = slice(fit.active.size, active.size)
        active.origins[added] = sample.times[active.origins[added]]
        matrix = structure.design(record, phi)
        used = complete_rows(record, structure.reads) & structure.unsaturated(record)
        self.parts = []
        for start, stop in _edges(sample):
            part, rows = Learner.start(structure, active), np.zeros_like(used)
            rows[start:stop] = used[start:stop]
            part.absorb(matrix, rows)
            self.parts.append(part)
        self._without: dict[int, Posterior] = {}

    def learner(self, without: int | None = None) -> Learner:
        """What all the folds but one teach."""
        parts = [part for index, part in enumerate(self.parts) if index != without]
        gram = np.sum([part.gram for part in parts], axis=0)
        return replace(parts[0], gram=gram, rows=sum(part.rows for part in parts))

    def posterior(self, without: int) -> Posterior:
        if without not in self._without:
            self._without[without] = self.learner(without).posterior()
        return self._without[without]


def _edges(sample: Sample) -> list[tuple[int, int]]:
    """Folds with equal numbers of scored rows."""
    counts = np.cumsum(sample.scored)
    cuts = np.searchsorted(counts, counts[-1] * np.arange(1, _FOLDS) / _FOLDS)
    return list(pairwise([0, *cuts.tolist(), len(sample)]))


class Validation(NamedTuple):
    """Held-out free-run RMS errors, standardised, for each output of a team."""

    errors: Floats
    trusts: tuple[float, ...] = ()  # the refinement that gave them


def cross_validate(team: list[Folds], refining: bool = False) -> list[Validation]:
    """Simulate the outputs together on each fold, as fitted and then refined ever further."""
    sample = team[0].sample
    levels = [TRUSTS[:count] for count in range(1 + refining * len(TRUSTS))]
    squares, counts = np.zeros((len(levels), len(team))), np.zeros(len(team))
    for fold, (start, stop) in enumerate(_edges(sample)):
        posteriors = fitted = [member.posterior(fold) for member in team]
        held_out, training = sample.part(start - sample.reach, stop), sample.without(start, stop)
        for level, trusts in enumerate(levels):
            if trusts:
                posteriors = refine(training, fitted, posteriors, trusts[-1], _STEPS)
            run = FreeRun(held_out, posteriors)
            squares[level] += run.squares
        counts += run.scored.sum(axis=0)
    errors = np.sqrt(squares / np.maximum(counts, 1))
    return [Validation(*pair) for pair in zip(errors, levels, strict=True)]


def final_learners(team: list[Folds], trusts: tuple[float, ...]) -> list[Learner]:
    """Learners that hold the whole sample, refined as far as `trusts` goes."""
    sample, learners = team[0].sample, [member.learner() for member in team]
    if trusts:
        posteriors = fitted = [learner.posterior() for learner in learners]
        for trust in trusts:
            posteriors = refine(sample, fitted, posteriors, trust, _STEPS)
        for learner, best, moved in zip(learners, fitted, posteriors, strict=True):
            learner.move(best, moved.rotated - best.rotated)
    return learners

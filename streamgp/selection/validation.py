"""The one validation score: the error of long free runs on folds that a model was not fitted to."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamgp.compiled import Floats
from streamgp.models.interface import Learner, Model
from streamgp.selection.data import EstimationData

Fold = tuple[int, int]  # rows start : stop
FAR_OFF = 30.0  # standard deviations: what a diverged run counts as


class Stability(IntEnum):
    """What a free run does on bounded inputs, from the safest on."""

    BOUNDED = 0  # and it forgets within the data's length
    INTEGRATING = 1
    UNSTABLE = 2


class Candidate(NamedTuple):
    """A way to model one output."""

    errors: Floats  # (n,): held out and standardised; NaN where there is no score
    learners: Sequence[Callable[[], Learner]]  # for each fold, what makes a member of all the data
    stability: Stability
    optimism: float = 0.0  # the log of the factor by which the errors flatter it

    @property
    def raised(self) -> Floats:
        """The errors to expect on new data."""
        return self.errors * math.exp(self.optimism)

    @property
    def error(self) -> float:
        return rms(self.raised)


def rms(errors: Floats) -> float:
    """Of those that are not NaN."""
    scored = errors[~np.isnan(errors)]
    return math.sqrt(scored @ scored / max(len(scored), 1))


def geometric_mean(values: ArrayLike) -> float:
    return float(np.exp(np.log(np.maximum(values, 1e-300)).mean()))


def run_errors(model: Model, data: EstimationData, free: bool = True) -> Floats:
    """(n, k): measured less simulated, or less predicted one step ahead, standardised.

    Each segment starts from the outputs in its first `reach` rows. NaN where there is no score.
    """
    record, scored = data.record.copy(), data.free if free else data.scored
    record[np.flatnonzero(scored & free)[:, None], model.outputs] = np.nan
    inputs = {s for o in model.outputs for s, _ in model.reads(o) if s >= data.outputs}
    scored = (scored & ~np.isnan(record[:, sorted(inputs)]).any(axis=1))[:, None]
    means = np.full((len(data), len(model.outputs)), np.nan)
    for rows in data.spans:
        means[rows] = model.run(model.start(record[rows]), record[rows])[0]
    measured, gains = data.record[:, model.outputs], data.scaling[1, model.outputs]
    errors = np.maximum(np.fmin(measured - means, FAR_OFF / gains), -FAR_OFF / gains) * gains
    return np.where(scored & ~np.isnan(measured), errors, np.nan)


def held_out_errors(model: Model, data: EstimationData, fold: Fold) -> Floats:
    """`run_errors` (n, k) within one fold, from the outputs just before it."""
    start, stop = fold
    errors, first = np.full((len(data), len(model.outputs)), np.nan), max(start - data.reach, 0)
    errors[first:stop] = run_errors(model, data.around(fold))
    return errors

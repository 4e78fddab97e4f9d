"""Rivals of the running model, which take over only on the evidence of later samples."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.online.schedule import Schedule
from streamgp.online.segments import RetainedSegments
from streamgp.selection.lag_gp.multistart import WarmStart

_ROUND = 2048  # scored samples between acceptance tests
_ROUNDS = 8
_AS_GOOD = 1.25  # a ratio of mean square errors
_RETURNED = 512  # samples
_GRACE = 16384  # samples
_SURE = 2.0  # standard errors


@dataclass(eq=False)
class ShadowEvaluation:
    """A refitted model that learns beside the running one, and the errors of both."""

    challenger: MultiOutputLearner
    squares: list[Floats]  # for each block (2, 2, q): model, one step or free run, output
    samples: int = 0

    def score(self, running: MultiOutputLearner, history: Floats, block: Floats) -> bool | None:
        """Score a block that neither has seen. True once the challenger has won, False if lost."""
        rivals = running, self.challenger
        self.squares.append(np.array([_squares(core.reference, history, block) for core in rivals]))
        self.samples += len(block)
        if self.samples < _ROUND or len(self.squares) % 4:
            return None
        squares = np.array(self.squares)
        # Each block's gain, relative to the mean error of its kind, averaged over the outputs.
        gains = ((squares[:, 0] - squares[:, 1]) / squares.mean(axis=(0, 1))).mean(axis=2)
        both = gains.mean(axis=1)
        margin = _SURE * both.std() / np.sqrt(len(both))
        if both.mean() > margin and gains[:, 1].mean() > 0:
            return True
        return False if both.mean() < -margin or self.samples >= _ROUNDS * _ROUND else None


@dataclass(eq=False)
class FormerPlant:
    """All that was known before the plant seemed to change, kept for a while in case it returns."""

    core: MultiOutputLearner
    kept: RetainedSegments
    warm_starts: list[list[WarmStart]]
    schedule: Schedule
    samples: int = 0
    matched: int = 0  # the latest samples, on which it did as well as the running model

    def score(self, running: MultiOutputLearner, history: Floats, block: Floats) -> bool | None:
        """Score a block. True if the former plant is back, False once it is given up."""
        old, new = (_squares(core.reference, history, block)[0] for core in (self.core, running))
        self.samples += len(block)
        self.matched = self.matched + len(block) if (old < _AS_GOOD * new).all() else 0
        return True if self.matched >= _RETURNED else False if self.samples >= _GRACE else None


def _squares(predictor: LagGP, history: Floats, block: Floats) -> Floats:
    outputs, unknown = len(predictor.posteriors), block.copy()
    if block.shape[1] > outputs:  # with no input, a long free run says nothing
        unknown[:, :outputs] = np.nan
    runs = np.array([predictor.fill(history, record)[0] for record in (block, unknown)])
    errors = np.fmin(np.abs(runs - block[:, :outputs]), 1e120)
    return np.where(np.isnan(block[:, :outputs]), 0.0, errors**2).sum(axis=1) + 1e-300

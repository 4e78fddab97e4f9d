"""Rivals of the running model, which take over only on the evidence of later samples."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.online.members import Members
from streamgp.online.outliers import units
from streamgp.online.screening import Screened
from streamgp.threads import cached_property

_ROUND = 2048  # scored samples between acceptance tests
_ROUNDS = 8
MOST_REGIMES = 4  # of one output
_AS_EVER, _CLEARLY = 1.5, 1.25  # ratios of mean square errors
_FEWEST_ROWS = 64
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
class Regime:
    """One output's whole model from before a change, in case that plant returns."""

    learner: OutputLearner
    members: Members

    @property
    def output(self) -> int:
        return self.learner.structure.output

    @cached_property
    def posterior(self) -> Posterior:
        return self.learner.posterior()

    def is_back(self, running: LagGP, screened: Screened) -> bool:
        """Whether it explains a block as it used to, and clearly better than the running model."""
        structure, first = self.learner.structure, screened.first
        driven = [
            (each.reads[:, 0] >= len(running.posteriors)).any()
            for each in (structure, running.posteriors[self.output].structure)
        ]
        if driven == [False, True]:  # it would explain a failed sensor
            return False
        rows = structure.learnable(screened.record)[first:]
        if rows.sum() < min(_FEWEST_ROWS, len(rows) / 4 + 16):
            return False
        means = running.with_posterior(self.posterior).fill(screened.filled[:first], screened.block)
        own = np.fmin(
            np.abs(screened.block[rows, self.output] - means[0][rows, self.output]), 1e120
        )
        theirs = screened.errors[rows, self.output] * units(running)[self.output]
        usual = self.posterior.residual_noise * structure.scale**2
        return bool(np.mean(own**2) < min(_AS_EVER * usual, np.mean(theirs**2) / _CLEARLY))


def remembered(regimes: list[Regime], new: Regime) -> list[Regime]:
    """With one more, and of its output's earlier ones those that have learned most."""
    own = sorted((r for r in regimes if r.output == new.output), key=lambda r: -r.learner.rows)
    return [r for r in regimes if r not in own[MOST_REGIMES - 1 :]] + [new]


def _squares(predictor: LagGP, history: Floats, block: Floats) -> Floats:
    outputs, unknown = len(predictor.posteriors), block.copy()
    if block.shape[1] > outputs:  # with no input, a long free run says nothing
        unknown[:, :outputs] = np.nan
    runs = np.array([predictor.fill(history, record)[0] for record in (block, unknown)])
    errors = np.fmin(np.abs(runs - block[:, :outputs]), 1e120)
    return np.where(np.isnan(block[:, :outputs]), 0.0, errors**2).sum(axis=1) + 1e-300

"""A refitted model learns beside the running one, and takes over only if it wins."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats
from streamgp.sparse.prediction import Predictor
from streamgp.sparse.team import Team

_ROUND = 2048  # scored samples between verdicts
_ROUNDS = 8
_SURE = 2.0  # standard errors


@dataclass(eq=False)
class Trial:
    """Block by block, the squared errors of both models on samples that neither had seen."""

    challenger: Team
    squares: list[Floats]  # for each block (2, 2, q): model, one step or free run, output
    samples: int = 0

    def score(self, running: Team, history: Floats, block: Floats) -> None:
        teams = running, self.challenger
        self.squares.append(np.array([_squares(team.reference, history, block) for team in teams]))
        self.samples += len(block)

    def verdict(self) -> bool | None:
        """True if the challenger has won, False if it has lost, None while that is open."""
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


def _squares(predictor: Predictor, history: Floats, block: Floats) -> Floats:
    outputs, unknown = len(predictor.posteriors), block.copy()
    if block.shape[1] > outputs:  # with no input, a long free run says nothing
        unknown[:, :outputs] = np.nan
    runs = np.array([predictor.run(history, record)[0] for record in (block, unknown)])
    errors = np.fmin(np.abs(runs - block[:, :outputs]), 1e120)
    return np.where(np.isnan(block[:, :outputs]), 0.0, errors**2).sum(axis=1) + 1e-300

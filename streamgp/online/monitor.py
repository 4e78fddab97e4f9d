"""One sequential test for each output: has its plant, or its noise level, changed?

With z an innovation over its full predictive standard deviation, each sample adds

    min(z², 9) / 4 - log(2) / 2

to a CUSUM. That is the log-likelihood ratio of a doubled variance, with a heavy tail. While the
sum rises, the output's blocks are held back, so that nothing is learned before it is judged.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.lag_gp import bands
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.step import Reading
from streamgp.online.outliers import on_new_ground
from streamgp.online.screening import MATURE, Screened

EVIDENCE = 768  # suspect samples, after which they are judged
MOST_BLOCKS = 16  # that are held back, or that a background refit catches up on
GROSS = 10.0  # a mean of z²
_SUSPECT, _ALARM = 10.0, 60.0  # levels of the CUSUM
_CLIP, _DRIFT = 9.0, np.log(2) / 2
_TOLERANCE_HALF_LIFE = 32768  # samples
_LEVEL_MEMORY = 1024  # samples


class Block(NamedTuple):
    record: Floats  # the samples before it, and then its own
    first: int
    time: int  # the number of record[first]

    @property
    def values(self) -> Floats:
        return self.record[self.first :]

    @property
    def times(self) -> np.ndarray:
        return self.time + np.arange(len(self.values))


@dataclass(eq=False)
class Monitor:
    """The test of one output."""

    level: float  # running mean of the log of the mean square error, in the output's units
    cusum: float = 0.0
    tolerance: float = 1.0  # the variance that counts as usual, over the model's
    suspects: list[Block] = field(default_factory=list)  # the latest blocks, if the sum rose in all
    worst: float = 0.0  # their highest mean of z²
    lost: int = (
        0  # samples in a row in which a gap, or new ground, left the model unable to predict
    )
    reading: Reading = Reading.SOUND

    @classmethod
    def of(cls, posterior: Posterior) -> "Monitor":
        return cls(float(np.log(posterior.noise) + 2 * np.log(posterior.structure.scale)))

    @property
    def judged(self) -> bool:
        """Whether the suspects are enough for a verdict."""
        return sum(len(block.values) for block in self.suspects) >= EVIDENCE

    @property
    def alarmed(self) -> bool:
        return self.judged and self.cusum > _ALARM

    def observe(self, predictor: LagGP, output: int, screened: Screened) -> bool:
        """Take in a block's innovations. True if it is suspect."""
        posterior, errors = predictor.posteriors[output], screened.errors[:, output]
        measured, count = ~np.isnan(errors), len(errors)
        used = measured & posterior.structure.learnable(screened.record)[screened.first :]
        squares, noise = errors[used] ** 2, posterior.residual_noise
        self.tolerance **= 0.5 ** (count / _TOLERANCE_HALF_LIFE)
        fed = len(squares) >= 0.1 * np.count_nonzero(measured)
        if not fed and _has_gone(screened, posterior):
            self.lost += count
        if not len(squares):
            return False
        self._follow_level(squares, posterior)
        ratios = squares / (noise * self.tolerance)
        rise, mean = _evidence(ratios), float(ratios.sum()) / len(ratios)
        surprising = rise > 0 or mean > GROSS
        if mean > GROSS:
            new = on_new_ground(posterior.structure, screened.record, screened.errors.shape[1])
            if ratios[new[screened.first :][used]].sum() > ratios.sum() / 2:
                self.lost += EVIDENCE  # nothing is contradicted, so there is nothing to wait for
                return False
        if posterior.rows < MATURE:
            return False
        if surprising:
            known = np.ones(screened.errors.shape, dtype=bool)
            variance = bands.variance(predictor.posteriors, screened.filled, known, 1)[used, output]
            ratios /= variance / (posterior.noise * posterior.structure.scale**2)
            rise, mean = _evidence(ratios), float(ratios.mean())
        self.cusum = max(self.cusum + rise if rise > 0 else min(self.cusum, _ALARM) + rise, 0.0)
        suspect = (rise > 0 and self.cusum > _SUSPECT) or mean > GROSS
        if suspect:
            self.worst = max(self.worst, mean)
        elif surprising and squares.mean() > 4 * noise * self.tolerance:
            self.lost += count  # on new ground, as the model knew
        elif fed:
            self.lost = 0
        return suspect

    def release(self) -> list[Block]:
        suspects, self.suspects, self.worst = self.suspects, [], 0.0
        return suspects

    def dismiss(self, ratio: float) -> None:
        """The alarm was no change of plant, though errors were `ratio` times their variance."""
        self.cusum, self.lost, self.tolerance = 0.0, 0, max(2 * self.tolerance, min(ratio, 1e6))

    def state_noise(self, learner: OutputLearner, posterior: Posterior) -> None:
        """Let the bands use the recent error level when it is far from the overall one."""
        level = float(np.exp(self.level)) / posterior.structure.scale**2
        # A young model's old weights err more than its current ones.
        mature = posterior.rows > max(4 * len(posterior.rotated), MATURE)
        usual = 0.5 < level / posterior.residual_noise < 1.5
        learner.stated_noise = level if mature and not usual else 0.0

    def _follow_level(self, squares: Floats, posterior: Posterior) -> None:
        if len(squares) >= 16:
            seen = math.log(max(squares.sum() / len(squares), 1e-100))
            seen += 2 * math.log(posterior.structure.scale)
            # One bad block may be chance, but a second in a row is followed at once.
            memory = _LEVEL_MEMORY * (0.3 if seen > self.level and self.suspects else 1.0)
            self.level += float(min(len(squares) / memory, 1.0) * (seen - self.level))


def _evidence(ratios: Floats) -> float:
    return float(np.minimum(ratios, _CLIP).sum() / 4 - _DRIFT * len(ratios))


def _has_gone(screened: Screened, posterior: Posterior) -> bool:
    """Whether an input that the model reads, or its own output, is mostly missing.

    Another output's failure is no reason to change this one's model.
    """
    signals, q = np.unique(posterior.structure.reads[:, 0]), screened.errors.shape[1]
    own: Flags = (signals >= q) | (signals == posterior.structure.output)
    return bool((np.isnan(screened.block[:, signals[own]]).mean(axis=0) >= 0.5).any())

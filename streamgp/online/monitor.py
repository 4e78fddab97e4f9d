"""Watch the innovations, block by block, for a plant or a noise level that has changed."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.lag_gp import bands
from streamgp.models.lag_gp.multi_output import MultiOutputLearner

_ALARM_RATIO = 1.8  # of mean square error to predictive variance
_ALARM_SAMPLES = 768
_TOLERANCE_HALF_LIFE = 32768  # samples
_LEVEL_MEMORY = 1024  # samples


@dataclass(eq=False)
class Monitor:
    """Counts how long the innovations have been larger than the model expects."""

    levels: Floats  # (q,): running mean of the log of the mean square error, in the outputs' units
    streak: int = 0  # samples in a row in blocks that were surprising
    tolerance: float = 1.0  # raised by each false alarm

    @classmethod
    def of(cls, core: MultiOutputLearner, tolerance: float = 1.0) -> "Monitor":
        return cls(2 * np.log(core.reference.noise_std), 0, tolerance)

    @property
    def alarmed(self) -> bool:
        return self.streak >= _ALARM_SAMPLES

    def observe(
        self, core: MultiOutputLearner, errors: Floats, complete: Flags, filled: Floats
    ) -> None:
        """Judge one block by its innovations (n, q) and by which of its rows were complete."""
        predictor, count, measured = core.reference, len(errors), ~np.isnan(errors)
        if not measured.any():
            return
        noise = np.array([posterior.residual_noise for posterior in predictor.posteriors])
        rows = complete.sum(axis=0)
        squares = np.where(complete & measured, errors, 0.0) ** 2
        ratios = squares.sum(axis=0) / np.maximum(rows, 1) / noise
        units = np.array([posterior.structure.scale for posterior in predictor.posteriors])
        change = np.log(np.maximum(ratios * noise, 1e-100)) + 2 * np.log(units) - self.levels
        # One bad block may be chance, but a second in a row is followed at once.
        memory = np.where((change > 0) & (self.streak > 0), 0.3, 1.0) * _LEVEL_MEMORY
        self.levels += np.minimum(rows / memory, 1.0) * (rows >= 16) * change
        self.state_noise(core)
        limit = _ALARM_RATIO * self.tolerance
        if (ratios > limit).any():  # the model may have known that it was on new ground
            variance = bands.variance(predictor.posteriors, filled, measured, 1) / units**2
            ratios = (squares / np.minimum(variance, 4 * noise)).sum(axis=0) / np.maximum(rows, 1)
        starved = rows < 0.1 * measured.sum(axis=0)  # a signal that the model reads has gone
        surprising = (ratios > limit).any() or (starved.any() and self.tolerance < 4)
        self.streak = self.streak + count if surprising else 0
        self.tolerance **= 0.5 ** (count / _TOLERANCE_HALF_LIFE)

    def state_noise(self, core: MultiOutputLearner) -> None:
        """Let the bands use the recent error level when it is far from the overall one."""
        for level, learner, posterior in zip(
            np.exp(self.levels).tolist(), core.learners, core.reference.posteriors, strict=True
        ):
            level /= posterior.structure.scale**2
            # A young model's old weights err more than its current ones.
            mature = posterior.rows > max(4 * len(posterior.rotated), _LEVEL_MEMORY / 2)
            usual = 0.5 < level / posterior.residual_noise < 1.5
            learner.stated_noise = level if mature and not usual else 0.0

    def dismiss(self) -> None:
        """The alarm was not a change of plant."""
        self.streak, self.tolerance = 0, 2 * self.tolerance

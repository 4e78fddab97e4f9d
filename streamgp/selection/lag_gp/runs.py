"""Free runs along a data set of kept segments."""

from collections.abc import Sequence

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.simulation import Simulator
from streamgp.selection.data import EstimationData
from streamgp.selection.validation import FAR_OFF


class FreeRun:
    """Some outputs simulated together; any others are taken as measured.

    errors (n, q) is measured minus simulated, standardised, and zero where `scored` is not set.
    """

    def __init__(self, data: EstimationData, means: Sequence[MeanFunction]) -> None:
        columns = tuple(mean.output for mean in means)
        unfilled, self.scored = data.free_run_task(columns)
        self.filled, self.simulated = unfilled.copy(), np.zeros(self.scored.shape)
        if len(data) > data.reach:
            self.simulated[data.reach :] = Simulator.of(means).run(self.filled, data.reach)
        gains = data.scaling[1, columns]
        errors = np.fmin(data.record[:, columns] - self.simulated, FAR_OFF / gains)
        self.errors = np.maximum(errors, -FAR_OFF / gains) * gains * self.scored
        self.squares = np.einsum("to,to->o", self.errors, self.errors) + 1e-30

    @property
    def rms(self) -> Floats:
        return np.sqrt(self.squares / np.maximum(np.count_nonzero(self.scored, axis=0), 1))

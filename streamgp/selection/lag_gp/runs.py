"""Free runs along a data set of kept segments."""

from collections.abc import Sequence

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.simulation import Simulator
from streamgp.selection.data import EstimationData

_FAR_OFF = 30.0  # standard deviations: what a diverged run counts as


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
        errors = np.fmin(data.record[:, columns] - self.simulated, _FAR_OFF / gains)
        self.errors = np.maximum(errors, -_FAR_OFF / gains) * gains * self.scored
        self.squares = np.einsum("to,to->o", self.errors, self.errors) + 1e-30

    @property
    def rms(self) -> Floats:
        return np.sqrt(self.squares / np.maximum(np.count_nonzero(self.scored, axis=0), 1))


def autocorrelation_time(errors: Floats) -> float:
    """How many consecutive errors count as one independent one.

    This is 1 + 2 Σ ρ(lag), summed over doubling lags until the correlation has died away.
    """
    power, estimate = errors @ errors + 1e-300, 1.0
    lag, chance = 1, 3 / np.sqrt(len(errors) + 1)
    while lag < len(errors) // 8:
        correlation = float(errors[lag:] @ errors[:-lag] / power)
        if correlation < max(0.05, chance):
            break
        estimate += 2 * correlation * lag * 0.75  # the trapezoid from this lag to twice it
        lag *= 2
    return float(estimate)

"""How much independent evidence a run of errors holds."""

import numpy as np

from streamgp.compiled import Floats, kernel
from streamgp.linalg.cholesky import dot


def autocorrelation_time(errors: Floats) -> float:
    """How many consecutive errors count as one independent one.

    This is 1 + 2 Σ ρ(lag), summed over doubling lags until the correlation has died away.
    """
    return _autocorrelation_time(np.ascontiguousarray(errors))


@kernel
def _autocorrelation_time(errors: Floats) -> float:
    power, estimate = dot(errors, errors) + 1e-300, 1.0
    lag, chance = 1, 3 / np.sqrt(len(errors) + 1)
    while lag < len(errors) // 8:
        correlation = dot(errors[lag:], errors) / power
        if correlation < max(0.05, chance):
            break
        estimate += 2 * correlation * lag * 0.75  # the trapezoid from this lag to twice it
        lag *= 2
    return estimate

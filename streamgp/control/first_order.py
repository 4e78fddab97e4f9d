"""The first-order lag with dead time that is nearest to a step response.

    y(t) = gain · (1 - exp(-(t - dead time) / time constant))    from the dead time on

Times are in samples.
"""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats

_GRID, _ZOOMS = 25, 10
_QUICKEST = 0.02


class FirstOrder(NamedTuple):
    time_constant: float
    dead_time: float

    @classmethod
    def nearest(cls, times: Floats, shape: Floats) -> "FirstOrder":
        """By least squares, to a step response that ends at 1.

        A grid is narrowed round its best point, as the cost has a kink at every sample.
        """
        limits = np.array([[np.log(_QUICKEST), 0.0], [np.log(times[-1]), times[-1]]])
        low, high = limits
        for _ in range(_ZOOMS):
            logs, delays = np.linspace(low, high, _GRID).T
            curves = _rise(times, np.exp(logs)[:, None, None], delays[:, None])
            i, j = divmod(int(np.square(curves - shape).sum(axis=2).argmin()), _GRID)
            best, reach = np.array([logs[i], delays[j]]), (high - low) / 5
            low, high = np.clip([best - reach, best + reach], *limits)
        return cls(float(np.exp(best[0])), float(best[1]))

    def shape(self, times: Floats) -> Floats:
        return _rise(times, *self)

    def changes(self, times: Floats, of_shape: Floats) -> Floats:
        """(2, K): how both times move with K small changes (n, K) of the shape."""
        # A lag shorter than a sample shows in no sample, so it is known to about one.
        lag, since = max(self.time_constant, 1.0), times - self.dead_time
        slope = np.exp(-np.maximum(since, 0.0) / lag) / lag * (since >= 0)
        return np.linalg.pinv(-np.column_stack([slope * since / lag, slope])) @ of_shape


def _rise(times: Floats, time_constant: Floats | float, dead_time: Floats | float) -> Floats:
    return -np.expm1(-np.maximum(times - dead_time, 0.0) / time_constant)

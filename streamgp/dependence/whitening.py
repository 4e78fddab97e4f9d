"""The part of a signal that its own past does not predict."""

import numpy as np

from streamgp.compiled import Floats

ORDER = 8
# Shares of the variance that count as noise. Without a floor, all that is left of a band-limited
# input is its measurement noise. An integrating output needs a far lower one.
INPUT_FLOOR, OUTPUT_FLOOR = 1e-4, 1e-8


def innovations(values: Floats, floor: float) -> Floats:
    """Errors of a least-squares autoregression on `values` (n,); NaN where a lag is missing.

    They are in units of the signal's standard deviation.
    """
    out = np.full(len(values), np.nan)
    if len(values) < 10 * ORDER:
        return out
    windows = np.array([values[lag : len(values) - ORDER + lag] for lag in range(ORDER + 1)])
    complete = ~np.isnan(windows.sum(0))
    if np.count_nonzero(complete) < 10 * ORDER:
        return out
    windows = windows.compress(complete, axis=1)
    windows -= windows[-1].mean()
    gram = windows @ windows.T
    if gram[-1, -1] > 0:
        deviation = np.sqrt(gram[-1, -1] / windows.shape[1])
        gram /= gram[-1, -1]
        taps = np.linalg.solve(gram[:-1, :-1] + floor * np.eye(ORDER), gram[:-1, -1])
        out[ORDER:][complete] = np.append(-taps, 1.0) @ windows / deviation
    return out

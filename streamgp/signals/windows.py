"""Lag windows of a record held in memory."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamgp.compiled import Floats


def pad_at_rest(signals: Floats, count: int) -> Floats:
    """Put `count` copies of the first sample before signals (n, k), as if they had been at rest."""
    return np.concatenate([np.repeat(signals[:1], count, axis=0), signals])


def lag_windows(signals: Floats, length: int) -> Floats:
    """Every run of `length` samples of signals (n, k), newest first, as a read-only view.

    windows[i, lag] = signals[i + length - 1 - lag], with shape (n - length + 1, length, k).
    """
    if len(signals) < length:
        return np.empty((0, length, signals.shape[1]))
    return sliding_window_view(signals, length, axis=0).transpose(0, 2, 1)[:, ::-1]

"""Error indices of a prediction."""

from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.signals.arrays import as_signals


class ErrorIndices(NamedTuple):
    """One value for each output, from the errors e = measured - predicted. NaN if undefined."""

    samples: Ints  # how many are known on both sides
    mean: Floats
    std: Floats
    rmse: Floats  # sqrt(mean(e²))
    fit: Floats  # 100 (1 - rmse / std(measured)): 100 is perfect, 0 no better than the mean


def error_indices(measured: Any, predicted: Any) -> ErrorIndices:
    """Compare two arrays of shape (n,) or (n, q), leaving out the gaps."""
    y, guess = as_signals(measured, "measured").values, as_signals(predicted, "predicted").values
    if y.shape != guess.shape:
        raise ValueError(f"measured has shape {y.shape}, but predicted has {guess.shape}")
    errors = y - guess
    known = ~np.isnan(errors)
    count = known.sum(axis=0)

    def mean(values: Floats) -> Floats:
        return np.sum(values, axis=0, where=known) / np.where(count, count, np.nan)

    def std(values: Floats) -> Floats:
        return np.sqrt(mean((values - mean(values)) ** 2))

    rmse, spread = np.sqrt(mean(errors**2)), std(y)
    varies = spread > 1e-12 * np.abs(mean(y))
    fit = 100 * (1 - rmse / np.where(varies, spread, np.nan))
    return ErrorIndices(count, mean(errors), std(errors), rmse, fit)

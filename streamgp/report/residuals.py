"""The autocorrelation and spectrum of series with gaps."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamgp.compiled import Floats

FALSE_ALARMS = 0.01  # over all the lags together
_FEWEST_PAIRS = 10
_LONGEST_FRAME, _MOST_FRAMES = 1024, 512


class Autocorrelation(NamedTuple):
    """At lags 1, 2, ...; NaN where there are too few pairs."""

    values: Floats
    bounds: Floats  # what chance gives an uncorrelated series


def autocorrelation(series: Floats, lags: int) -> Autocorrelation:
    """ρ(k) = mean(e(t) e(t - k)) / mean(e²), over the pairs that hold no gap.

    The bound is c · sqrt(Σ e(t)² e(t - k)²) / (pairs · mean(e²)). That is c / sqrt(pairs) for
    noise of one level, and stays right when the level changes along the record.
    """
    known = np.isfinite(series)
    centred = np.where(known, series - series.sum(where=known) / max(known.sum(), 1), 0.0)
    centred /= np.abs(centred).max(initial=0.0) or 1.0
    squares = centred**2
    products, spreads, pairs = (
        np.array([part[lag:] @ part[:-lag] for lag in range(1, lags + 1)])
        for part in (centred, squares, known.astype(float))
    )
    total = pairs * squares.sum() / max(known.sum(), 1)
    total[(pairs < _FEWEST_PAIRS) | (total == 0)] = np.nan
    critical = NormalDist().inv_cdf(1 - FALSE_ALARMS / (2 * lags))
    return Autocorrelation(products / total, critical * np.sqrt(spreads) / total)


def spectrum(series: Floats) -> tuple[Floats, Floats]:
    """Frequencies in cycles a sample, and the RMS in a band of unit width, by Welch's method.

    Gaps are bridged by straight lines, and only the frames with the fewest gaps are used.
    """
    known = np.isfinite(series)
    if known.sum() < 16:
        return np.zeros(0), np.zeros(0)
    times = np.arange(len(series))
    bridged = series if known.all() else np.interp(times, times[known], series[known])
    length = min(max(1 << (len(series).bit_length() - 3), 16), _LONGEST_FRAME)
    starts = times[: len(series) - length + 1 : max(length // 2, len(series) // _MOST_FRAMES)]
    counts = sliding_window_view(known, length)[starts].sum(axis=1)
    tolerated = (length - counts.max()) // 10 + (counts.max() < length)
    frames = sliding_window_view(bridged, length)[starts[counts >= counts.max() - tolerated]]
    taper = np.blackman(length)
    parts = np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * taper)[:, 1:-1]
    power = 2 * np.mean(np.abs(parts) ** 2, axis=0) / (taper @ taper)
    return np.arange(1, length // 2) / length, np.sqrt(power)

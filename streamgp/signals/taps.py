"""Taps: single lagged values of a record.

A record is an array (n, S) with the outputs first and NaN for gaps. A tap is three integers
(signal, lag, differenced). Its value at time t is (x[t - lag] - offset) / scale, or
(x[t - lag] - x[t - lag - 1]) / scale when differenced. The tap CONSTANT is always 1.
"""

from collections.abc import Iterable

import numpy as np

from streamgp.compiled import Flags, Floats, Ints, kernel

Tap = tuple[int, int, int]
CONSTANT: Tap = (-1, 0, 0)


def tap_array(taps: Iterable[Tap]) -> Ints:
    """The taps as an array (k, 3)."""
    return np.array(list(taps), dtype=np.int64).reshape(-1, 3)


def samples_read(taps: Iterable[Tap], depth: int = 1) -> set[tuple[int, int]]:
    """Every (signal, lag) that the taps read when each is delayed by 0 .. depth - 1."""
    return {
        (signal, lag + delay)
        for signal, lag, differenced in taps
        if signal >= 0
        for delay in range(depth + differenced)
    }


@kernel
def tap_values_at(record: Floats, t: int, taps: Ints, scaling: Floats, out: Floats) -> None:
    """Write the taps' values at time t to out[:k]. scaling (2, S) is offset and 1 / scale."""
    for k in range(taps.shape[0]):
        signal, at = taps[k, 0], t - taps[k, 1]
        if signal < 0:
            out[k] = 1.0
        elif at < taps[k, 2]:
            out[k] = np.nan
        else:
            base = record[at - 1, signal] if taps[k, 2] else scaling[0, signal]
            out[k] = (record[at, signal] - base) * scaling[1, signal]


@kernel
def _fill_tap_values(signals: Floats, taps: Ints, scaling: Floats, gap: float, out: Floats) -> None:
    first = signals.shape[1] - out.shape[1]
    for k in range(taps.shape[0]):
        signal, lag, differenced = taps[k]
        early = (
            min(max(lag + differenced - first, 0), out.shape[1]) if signal >= 0 else out.shape[1]
        )
        for i in range(early):
            out[k, i] = gap if signal >= 0 else 1.0
        row, start = out[k, early:], first + early - lag
        now, before = signals[signal, start:], signals[signal, start - differenced :]
        offset, gain = scaling[0, signal], scaling[1, signal]
        for i in range(row.size):
            value = (now[i] - (before[i] if differenced else offset)) * gain
            row[i] = value if value == value else gap


def tap_values(
    record: Floats, taps: Ints, scaling: Floats, first: int = 0, gap: float = np.nan
) -> Floats:
    """Values (k, n - first) of the taps from time `first` on, with `gap` where one is missing."""
    out = np.empty((len(taps), len(record) - first))
    needed = record[max(first - int(taps[:, 1].max(initial=0)) - 1, 0) :]
    _fill_tap_values(np.array(needed.T, order="C"), taps, scaling, gap, out)
    return out


@kernel
def complete_rows(record: Floats, reads: Ints) -> Flags:
    """Whether, at each time, every (signal, lag) in reads (k, 2) is in the record and no gap."""
    n = record.shape[0]
    complete = np.arange(n) >= reads[:, 1].max()
    for t in range(n):
        for signal in range(record.shape[1]):
            if np.isnan(record[t, signal]):
                for k in range(reads.shape[0]):
                    if reads[k, 0] == signal and t + reads[k, 1] < n:
                        complete[t + reads[k, 1]] = False
    return complete

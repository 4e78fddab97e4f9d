"""Quantile bins that keep equal values together."""

import numpy as np

from streamgp.compiled import Floats, Ints, kernel

BINS = 64  # a power of two, for `locate`


def even_shares(masses: Floats, parts: int) -> Floats:
    """Where the middle of each mass lies on (0, 1), once none counts for more than 1 / parts.

    Without the cap, a value that repeats (silence, say) would use up most of the bins. If there
    are no more masses than parts, all count the same. The masses must be positive.
    """
    if len(masses) <= parts:
        return (np.arange(len(masses)) + 0.5) / len(masses)
    if masses.max() * parts > masses.sum():
        ascending = np.sort(masses)
        caps = np.cumsum(ascending)[-parts:] / np.arange(1, parts + 1)
        masses = np.minimum(masses, caps.min())
    return (np.cumsum(masses) - masses / 2) / masses.sum()


def quantile_edges(values: Floats, weights: Floats) -> Floats:
    """The lowest value of every bin but the first, for at most BINS bins of similar weight."""
    levels, level_of = np.unique(values, return_inverse=True)
    bins = (even_shares(np.bincount(level_of, weights).astype(float), BINS) * BINS).astype(int)
    return levels[1:][np.diff(np.minimum(bins, BINS - 1)) > 0]


def too_coarse(edges: Floats, fresh: Floats) -> bool:
    """Whether a bin of `edges` now covers several of `fresh`, or a new level has appeared."""
    inside = np.searchsorted(edges, np.setdiff1d(fresh, edges, assume_unique=True))
    return bool(np.bincount(inside, minlength=1).max() > (3 if len(edges) > BINS // 2 else 0))


@kernel
def _search(padded: Floats, values: Floats, out: Ints) -> None:
    for t in range(values.size):
        low, step = 0, BINS // 2
        while step:  # no branch depends on the data: several times faster than searchsorted
            low += step * (padded[low + step - 1] <= values[t])
            step //= 2
        out[t] = low


def locate(edges: Floats, values: Floats) -> Ints:
    """The bin of each value."""
    padded, out = np.full(BINS, np.inf), np.empty(len(values), np.int64)
    padded[: len(edges)] = edges
    _search(padded, np.array(values), out)
    return out

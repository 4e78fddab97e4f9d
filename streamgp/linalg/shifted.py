"""Products with a matrix whose columns are delayed copies of a few channels.

    X[t, f] = channels[t - delay[f], channel[f]]

A column with delay d > 0 directly follows the same channel's column with delay d - 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from streamgp.compiled import Flags, Floats, Ints, kernel


class ShiftedMatrix(NamedTuple):
    """X (n, D), never formed whole. Rows before the longest delay are not defined."""

    channels: Floats  # (n, c), finite
    channel: Ints  # (D,)
    delay: Ints  # (D,)

    def rows(self, times: Ints) -> Floats:
        """X[times]."""
        out = np.empty((len(times), len(self.channel)))
        _gather(self.channels, self.channel, self.delay, times, out)
        return out

    def times(self, weights: Floats) -> Floats:
        """X @ weights, shape (n,)."""
        depth = int(self.delay.max()) + 1
        filters = np.zeros((depth, self.channels.shape[1]))
        filters[self.delay, self.channel] = weights
        parts = filters @ self.channels.T
        total = parts[0]
        for delay in range(1, min(depth, len(total))):
            total[delay:] += parts[delay, :-delay]
        return total

    def cross(self, other: Floats) -> Floats:
        """otherᵀ X, shape (k, D), for other (n, k) that is zero on the rows to leave out."""
        lead = int(self.delay.max())
        n, width = self.channels.shape
        row, item = self.channels.strides
        delayed = as_strided(self.channels[lead:], (lead + 1, n - lead, width), (-row, row, item))
        return np.ascontiguousarray((other[lead:].T @ delayed)[self.delay, :, self.channel].T)

    def add_gram(self, used: Flags, gram: Floats) -> None:
        """Add X[used]ᵀ X[used] to the upper triangle of gram (D, D); the rest is undefined.

        Delaying two columns by one sample changes their product only at the ends of each run
        of used rows. So only the undelayed columns need a matrix product: n c D operations
        instead of n D² / 2.
        """
        edges = np.flatnonzero(np.diff(used, prepend=False, append=False))
        if not len(edges):
            return
        starts, stops = edges[::2], edges[1::2]
        first, last, size = starts[0], stops[-1], len(self.channel)
        shifted_cost = 2 * (last - first) * self.channels.shape[1] + 4 * len(edges) * size
        if shifted_cost >= (stops - starts).sum() * (size + 24):
            for part in np.array_split(np.flatnonzero(used), 1 + (last - first) // 4096):
                rows = self.rows(part)
                gram += rows.T @ rows
            return
        span = slice(first - int(self.delay.max()), last)
        part_matrix = self._replace(channels=self.channels[span])
        undelayed = part_matrix.cross(part_matrix.channels * used[span, None])
        _add_diagonals(
            undelayed, self.rows(starts), self.rows(stops - 1), self.channel, self.delay, gram
        )


@kernel
def _gather(channels: Floats, channel: Ints, delay: Ints, times: Ints, out: Floats) -> None:
    for i in range(times.size):
        for f in range(channel.size):
            out[i, f] = channels[times[i] - delay[f], channel[f]]


@kernel
def _add_diagonals(
    undelayed: Floats, firsts: Floats, lasts: Floats, channel: Ints, delay: Ints, gram: Floats
) -> None:
    """G[f, g] = G[f-1, g-1] + Σ_runs (first[f] first[g] - last[f-1] last[g-1]), added to gram.

    undelayed (c, D) holds the rows of G with no delay; firsts and lasts (runs, D) hold the
    first and the last row of each run.
    """
    size = channel.size
    heads = np.empty(undelayed.shape[0], np.int64)
    for f in range(size):
        if delay[f] == 0:
            heads[channel[f]] = f
    band = np.empty(size)  # band[i] = G[f, f + i]: a step down a diagonal stays in place
    for f in range(size):
        if delay[f] == 0:
            source = undelayed[channel[f], f:]
            for i in range(source.size):
                band[i] = source[i]
        else:
            for run in range(firsts.shape[0]):
                first, last = firsts[run, f:], lasts[run, f - 1 :]
                gained, lost = first[0], last[0]
                for i in range(first.size):
                    band[i] += gained * first[i] - lost * last[i]
            for c in range(channel[f] + 1, heads.size):
                band[heads[c] - f] = undelayed[c, f]
        out = gram[f, f:]
        for i in range(out.size):
            out[i] += band[i]

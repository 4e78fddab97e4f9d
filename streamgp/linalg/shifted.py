"""Products with a matrix whose columns are delayed copies of a few channels.

    X[t, f] = channels[channel[f], t - delay[f]]

A column with delay d > 0 directly follows the same channel's column with delay d - 1.
"""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats, Ints, kernel, summing_kernel
from streamgp.threads import in_parallel, shares

_WORTH_THREADS = 2e7  # multiplications
_TILE = 4  # rows and delays whose products share one pass over the samples
_SPAN = 1024  # samples a pass, so that its rows stay in the cache


class ShiftedMatrix(NamedTuple):
    """X (n, D), never formed whole. Rows before the longest delay are not defined."""

    channels: Floats  # (c, n), finite
    channel: Ints  # (D,)
    delay: Ints  # (D,)

    def rows(self, times: Ints) -> Floats:
        """X[times]."""
        out = np.empty((len(times), len(self.channel)))
        _gather(
            self.channels.ravel(), self.channel * self.channels.shape[1] - self.delay, times, out
        )
        return out

    def times(self, weights: Floats) -> Floats:
        """X @ weights, shape (n,)."""
        depth = int(self.delay.max()) + 1
        filters = np.zeros((depth, len(self.channels)))
        filters[self.delay, self.channel] = weights
        parts = filters @ self.channels
        total = parts[0]
        for delay in range(1, min(depth, len(total))):
            total[delay:] += parts[delay, :-delay]
        return total

    def cross(self, other: Floats) -> Floats:
        """other @ X, shape (k, D), for other (k, n) that is zero on the rows to leave out."""
        if not self.delay.any():
            return other @ self.channels.T
        return self._cross(other, np.ones(other.shape[1], dtype=bool), 0, other.shape[1])

    def _cross(self, other: Floats, used: Flags, first: int, last: int) -> Floats:
        out = np.zeros((len(other), len(self.channel)))

        def fill(rows: slice) -> None:
            _add_products(other[rows], used, first, last, *self, out[rows])

        # Each row's sums are the same however the rows are shared out.
        work = (last - first) * out.size
        in_parallel(fill, shares(len(other), _TILE) if work > _WORTH_THREADS else [slice(None)])
        return out

    def add_gram(self, used: Flags, gram: Floats) -> None:
        """Add X[used]ᵀ X[used] to the upper triangle of gram (D, D); the rest is undefined.

        Delaying two columns by one sample changes their product only at the ends of each run
        of used rows. So only the undelayed columns need a matrix product: n c D operations
        instead of n D² / 2.
        """
        bordered = np.zeros(len(used) + 2, dtype=bool)
        bordered[1:-1] = used
        edges = (bordered[1:] != bordered[:-1]).nonzero()[0]
        if not len(edges):
            return
        first, last, size = int(edges[0]), int(edges[-1]), len(self.channel)
        shifted_cost = (last - first) * len(self.channels) + 4 * len(edges) * size
        if size > len(self.channels) > 1 and shifted_cost < np.count_nonzero(used) * (size + 24):
            undelayed = self._cross(self.channels, used, first, last)
            edges[1::2] -= 1
            _add_diagonals(undelayed, self.rows(edges), self.channel, self.delay, gram)
            return
        times = np.flatnonzero(used)
        for start in range(0, len(times), 4096):
            rows = self.rows(times[start : start + 4096])
            gram += rows.T @ rows


@kernel
def _gather(flat: Floats, places: Ints, times: Ints, out: Floats) -> None:
    for i in range(times.size):
        for f in range(places.size):
            out[i, f] = flat[np.uint64(times[i] + places[f])]


@summing_kernel
def _add_products(
    other: Floats,
    used: Flags,
    first: int,
    last: int,
    channels: Floats,
    channel: Ints,
    delay: Ints,
    out: Floats,
) -> None:
    """out[i, f] += Σ other[i, t] X[t, f] over the used t in first .. last - 1.

    The matrices are too thin for BLAS. Sixteen sums at once, of four rows with four delays of
    one channel, need only eight loads for sixteen multiplications, and run three times as fast.
    """
    longest = 0
    for f in range(delay.size):
        longest = max(longest, delay[f])
    a, sums = np.zeros((_TILE, _SPAN)), np.empty((_TILE, _TILE))
    flat, one = channels.reshape(channels.size), np.uint64(1)
    for start in range(max(first, longest), last, _SPAN):
        count = np.uint64(min(_SPAN, last - start))
        for i in range(0, other.shape[0], _TILE):
            rows, wanted = min(_TILE, other.shape[0] - i), used[start:]
            for k in range(rows):
                source = other[i + k, start:]
                for t in range(count):
                    a[k, t] = source[t] if wanted[t] else 0.0
            f = 0
            while f < delay.size:
                width = 1
                while width < _TILE and f + width < delay.size and delay[f + width]:
                    width += 1
                # x[t + j] is column f + width - 1 - j. Past the width it is surplus, so near
                # the end of the array the tile is moved back instead.
                at = channel[f] * channels.shape[1] + start - delay[f] - (width - 1)
                back = max(at + np.int64(count) + _TILE - 1 - flat.size, 0)
                x = flat[at - back :]
                s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
                s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
                for t in range(count):
                    x0, x1, x2, x3 = x[t], x[t + one], x[t + one + one], x[t + one + one + one]
                    a0, a1, a2, a3 = a[0, t], a[1, t], a[2, t], a[3, t]
                    s00, s01, s02, s03 = s00 + a0 * x0, s01 + a0 * x1, s02 + a0 * x2, s03 + a0 * x3
                    s10, s11, s12, s13 = s10 + a1 * x0, s11 + a1 * x1, s12 + a1 * x2, s13 + a1 * x3
                    s20, s21, s22, s23 = s20 + a2 * x0, s21 + a2 * x1, s22 + a2 * x2, s23 + a2 * x3
                    s30, s31, s32, s33 = s30 + a3 * x0, s31 + a3 * x1, s32 + a3 * x2, s33 + a3 * x3
                sums[0, 0], sums[0, 1], sums[0, 2], sums[0, 3] = s00, s01, s02, s03
                sums[1, 0], sums[1, 1], sums[1, 2], sums[1, 3] = s10, s11, s12, s13
                sums[2, 0], sums[2, 1], sums[2, 2], sums[2, 3] = s20, s21, s22, s23
                sums[3, 0], sums[3, 1], sums[3, 2], sums[3, 3] = s30, s31, s32, s33
                for k in range(rows):
                    for j in range(width):
                        out[i + k, f + width - 1 - j] += sums[k, back + j]
                f += width


@kernel
def _add_diagonals(
    undelayed: Floats, ends: Floats, channel: Ints, delay: Ints, gram: Floats
) -> None:
    """G[f, g] = G[f-1, g-1] + Σ_runs (first[f] first[g] - last[f-1] last[g-1]), added to gram.

    undelayed (c, D) holds the rows of G with no delay; ends (2 runs, D) holds the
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
            for run in range(0, ends.shape[0], 2):
                first, last = ends[run, f:], ends[run + 1, f - 1 :]
                gained, lost = first[0], last[0]
                for i in range(first.size):
                    band[i] += gained * first[i] - lost * last[i]
            for c in range(channel[f] + 1, heads.size):
                band[heads[c] - f] = undelayed[c, f]
        out = gram[f, f:]
        for i in range(out.size):
            out[i] += band[i]

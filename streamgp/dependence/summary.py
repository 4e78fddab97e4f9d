"""Weighted sums over a stream, taken on quantile bins that follow it.

The bins come from a bounded sample of the stream. While they still fit, every row adds to the
sums. When the signals have moved away from them, new bins are cut and the sums start again from
that sample, with an effective size that says so.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.dependence.bins import quantile_edges, too_coarse

_BLOCK = 4096
_KEPT = 4096
_REVIEW_SHARE = 0.1  # the bins are reviewed when this much of the weight is new
_FAINTEST = 1e-100
_FEWEST_ROWS = 10  # among fewer, some function of one signal always matches the other

# (rows (n, k), their weights (n,), the bin edges of each column) -> sums, linear in the weights
Summer = Callable[[Floats, Floats, list[Floats]], Floats]


class _Sample(NamedTuple):
    """A priority sample (Duffield, Lund and Thorup): the rows with the highest weight / uniform."""

    rows: Floats
    weights: Floats
    priorities: Floats
    cutoff: float  # the highest priority left out; a kept row stands for at least this weight

    def trimmed(self) -> "_Sample":
        if len(self.rows) <= _KEPT:
            return self
        cutoff = max(self.cutoff, np.partition(self.priorities, -_KEPT - 1)[-_KEPT - 1])
        kept = np.flatnonzero(self.priorities > cutoff)
        return _Sample(self.rows.take(kept, 0), self.weights[kept], self.priorities[kept], cutoff)


class _State(NamedTuple):
    sample: _Sample
    edges: list[Floats]
    sums: Floats
    weight: float
    square_weight: float
    unreviewed: float


class Summary:
    """The sums of `summer` over all complete rows so far, in constant memory."""

    def __init__(self, summer: Summer, columns: int, forgetting: float) -> None:
        self._summer, self._forgetting = summer, forgetting
        self._block = np.zeros((_BLOCK, columns))
        self._filled = self._blocks = 0
        nothing = _Sample(np.empty((0, columns)), np.empty(0), np.empty(0), 0.0)
        self._closed = _State(nothing, [], np.empty(0), 0.0, 0.0, 0.0)

    def add_pair(self, x: float, y: float) -> None:
        """Add one row of two finite numbers."""
        self._block[self._filled, 0] = x
        self._block[self._filled, 1] = y
        self._advance(1)

    def add(self, rows: Floats) -> None:
        """Add rows (n, k), leaving out those with a missing value."""
        missing = np.isnan(rows)
        if missing.any():
            rows = rows[~missing.any(1)]
        while len(rows):
            taken = rows[: _BLOCK - self._filled]
            self._block[self._filled : self._filled + len(taken)] = taken
            rows = rows[len(taken) :]
            self._advance(len(taken))

    def read(self) -> tuple[Floats, float]:
        """The sums and the effective number of rows, (Σ w)² / Σ w², or 0 if there are too few."""
        if not self._blocks and self._filled < _FEWEST_ROWS:
            return self._closed.sums, 0.0
        state = self._with_open_block() if self._filled else self._closed
        return state.sums, state.weight**2 / state.square_weight

    def _advance(self, count: int) -> None:
        self._filled += count
        if self._filled == _BLOCK:
            state, sample = self._with_open_block(), self._sample_with_open_block()
            self._closed = state._replace(sample=sample.trimmed())
            self._filled, self._blocks = 0, self._blocks + 1

    def _open_block(self) -> tuple[Floats, Floats, float]:
        """Its rows, their weights, and the factor by which it shrinks all earlier weights."""
        ages = np.arange(self._filled, -1.0, -1.0)
        weights = np.exp(np.maximum(ages * np.log(self._forgetting), np.log(_FAINTEST)))
        return self._block[: self._filled], weights[1:], weights[0]

    def _sample_with_open_block(self) -> _Sample:
        rows, weights, decay = self._open_block()
        earlier = self._closed.sample
        uniform = 1 - np.random.default_rng(self._blocks).random(len(rows))
        return _Sample(
            np.vstack([earlier.rows, rows]),
            np.append(earlier.weights * decay, weights),
            np.append(earlier.priorities * decay, weights / uniform),
            earlier.cutoff * decay,
        )

    def _with_open_block(self) -> _State:
        rows, weights, decay = self._open_block()
        old, added = self._closed, weights.sum()
        total, unreviewed = old.weight * decay + added, old.unreviewed * decay + added
        if unreviewed > _REVIEW_SHARE * total:
            unreviewed = 0.0
            sample = self._sample_with_open_block()
            shares = np.append(np.maximum(sample.weights[: -len(rows)], sample.cutoff), weights)
            edges = [quantile_edges(column, shares) for column in sample.rows.T]
            if not old.edges or any(map(too_coarse, old.edges, edges)):
                sums = self._summer(sample.rows, shares, edges)
                return _State(old.sample, edges, sums, shares.sum(), float(shares @ shares), 0.0)
        sums = old.sums * decay + self._summer(rows, weights, old.edges)
        square_weight = old.square_weight * decay**2 + float(weights @ weights)
        return _State(old.sample, old.edges, sums, total, square_weight, unreviewed)

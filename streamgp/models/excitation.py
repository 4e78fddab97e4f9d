"""What the training inputs never excited.

No model can know the response to a pattern of inputs that it has not met, however sure it is of
its own weights. So the band gets the variance of a Bayesian linear regression on some lags of the
inputs, in those directions that the training data left near their prior.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from streamgp.compiled import Floats, Ints
from streamgp.signals.taps import tap_array, tap_values

_LAGS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
MEMORY = _LAGS[-1]
_MOST_TAPS = 88
_PRIOR = 2.0  # the variance of a standardised output, were the inputs white
_UNKNOWN = 0.05  # the share of its prior variance from which a direction is kept


class Excitation(NamedTuple):
    taps: Ints  # (F, 3)
    directions: Floats  # (r, F), in standardised inputs
    variances: Floats  # (r, q): of each output's weight on them, in its own units

    @classmethod
    def complete(cls, outputs: int) -> "Excitation":
        return cls(tap_array([]), np.zeros((0, 0)), np.zeros((0, outputs)))

    @classmethod
    def of(cls, record: Floats, scaling: Floats, errors: Floats) -> "Excitation":
        """From a record (n, S), and the standardised errors (q,) with which it was explained."""
        q, inputs = len(errors), range(len(errors), record.shape[1])
        lags = _LAGS[: max(_MOST_TAPS // max(len(inputs), 1), 1)]
        taps = tap_array((signal, lag, 0) for signal in inputs for lag in lags)
        values = tap_values(record, taps, scaling)
        seen = ~np.isnan(values).all(axis=1)  # a gap, or a record's start, would look like a step
        values = np.nan_to_num(values[:, ~np.isnan(values[seen]).any(axis=0)])
        if not len(taps) or values.shape[1] < MEMORY:
            return cls.complete(q)
        energies, axes = np.linalg.eigh(values @ values.T)
        prior = _PRIOR / len(taps)
        left = 1.0 / (1.0 + prior * np.maximum(energies, 0.0)[:, None] / (errors**2 + 1e-10))
        kept = left.max(axis=1) > _UNKNOWN
        return cls(taps, axes.T[kept], prior * left[kept] / scaling[1, :q] ** 2)

    @classmethod
    def joined(cls, parts: Sequence["Excitation"]) -> "Excitation":
        """From one for each output. Those of one refit share their directions."""
        taps, directions, variances = zip(*parts, strict=True)
        if all(all(map(np.array_equal, each[:2], parts[0][:2])) for each in parts):
            return cls(taps[0], directions[0], np.hstack(variances))
        return cls(np.vstack(taps), block_diag(*directions), block_diag(*variances))

    def column(self, output: int) -> "Excitation":
        """The reverse."""
        rows = self.variances[:, output] > 0
        read = self.directions[rows].any(axis=0)
        return Excitation(
            self.taps[read], self.directions[np.ix_(rows, read)], self.variances[rows, output, None]
        )

    def variance(self, filled: Floats, scaling: Floats) -> Floats:
        """(n - MEMORY, q), for the samples after the first MEMORY of a record without gaps."""
        if (added := filled.shape[1] - scaling.shape[1]) > 0:  # inputs that the scaling has not met
            scaling = np.pad(scaling, ((0, 0), (0, added)))
        along = self.directions @ tap_values(filled, self.taps, scaling, MEMORY, 0.0)
        return np.square(along).T @ self.variances

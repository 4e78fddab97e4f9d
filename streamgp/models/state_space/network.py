"""The equations of a state-space model, in standardised units.

    z(t)               = [x(t); v(t); 1]                  n states, m delayed inputs
    φ(t)               = a / sqrt(1 + a²),  a = units · z    h bounded units
    [x(t + 1); y(t)]   = weights · [z(t); φ(t)]

The first n x n block of the weights is A. If it is stable, bounded inputs give a bounded run.
The features [z; φ] are w = n + m + 1 + h numbers.
"""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, summing_kernel
from streamgp.models.expressions import Expression, concat, sqrt


class Network(NamedTuple):
    weights: Floats  # (n + 1, w)
    units: Floats  # (h, n + m + 1)

    @property
    def order(self) -> int:
        return len(self.weights) - 1

    def simulate(self, first: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        """The features (N, w) and outputs (N,) from the state `first`, along inputs (N, m)."""
        features, outputs = self.blank(inputs), np.empty(len(inputs))
        simulate(self.weights, self.units, first, features, outputs)
        return features, outputs

    def blank(self, inputs: Floats) -> Floats:
        """Features (N, w) that hold only the inputs (N, m) and the 1 so far."""
        features, size = np.empty((len(inputs), self.weights.shape[1])), self.units.shape[1]
        features[:, self.order : size - 1], features[:, size - 1] = inputs, 1.0
        return features

    def unit_slopes(self, features: Floats) -> Floats:
        """∂φ / ∂a, (N, h)."""
        return np.maximum(1.0 - features[:, self.units.shape[1] :] ** 2, 0.0) ** 1.5

    def jacobian(self, slopes: Floats) -> Floats:
        """∂[x(t + 1); y] / ∂[x; v], (..., n + 1, n + m), for the units' slopes (..., h)."""
        size = self.units.shape[1]
        bent = (self.weights[:, size:] * slopes[..., None, :]) @ self.units[:, :-1]
        return self.weights[:, : size - 1] + bent

    def trace(self, state: Expression, inputs: Expression) -> Expression:
        """[x(t + 1); y], for the exports."""
        z = concat([state, inputs, 1.0])
        a = self.units @ z
        return self.weights @ concat([z, a / sqrt(1.0 + a * a)])


@summing_kernel
def evaluate(weights: Floats, units: Floats, features: Floats, t: int, out: Floats) -> None:
    """Complete features[t], whose z is given, and write [x(t + 1); y] to out."""
    row, size = np.uint64(t), units.shape[1]
    for j in range(units.shape[0]):
        a = 0.0
        for i in range(size):
            a += units[j, i] * features[row, i]
        features[row, np.uint64(size + j)] = a / np.sqrt(1.0 + a * a)
    for r in range(weights.shape[0]):
        total = 0.0
        for i in range(weights.shape[1]):
            total += weights[r, i] * features[row, i]
        out[r] = total


@summing_kernel
def simulate(
    weights: Floats, units: Floats, first: Floats, features: Floats, outputs: Floats
) -> None:
    """Fill in the states and units of features (N, w), which hold v and 1, and the outputs (N,)."""
    order, out = first.size, np.empty(first.size + 1)
    for i in range(order):
        out[i] = first[i]
    for t in range(features.shape[0]):
        for i in range(order):
            features[t, i] = out[i]
        evaluate(weights, units, features, t, out)
        outputs[t] = out[order]

"""Which entries of a network are fitted, and how a simulation answers to each."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.models.state_space.network import Network

# "modal": A has 2 x 2 blocks. "integrating": the last state is a sum that only the output reads.
Form = Literal["dense", "modal", "integrating"]
# Parameters that share a prior: the linear part, the units' weights on the states and on the
# output, and the weights within the units.
LINEAR, BENDS_STATE, BENDS_OUTPUT, WITHIN = range(4)
_WEIGHT, _UNIT, _FIRST_STATE = range(3)


class Layout(NamedTuple):
    """The columns of a Jacobian: P parameters and a segment's first state, in some order.

    Columns that move the same block of states are neighbours, so a modal form costs little.
    """

    entries: Ints  # (C, 3): what kind each column is, its row, and the feature that it multiplies
    spans: Ints  # (n, 4): for each state, the states that it reads and the columns that move it
    parameters: Ints  # (P,): their columns
    states: Ints  # (n,): the first state's
    places: Ints  # (P,): in the weights and then the units, flattened
    groups: Ints  # (P,)

    def values(self, network: Network) -> Floats:
        return np.concatenate([network.weights.ravel(), network.units.ravel()])[self.places]

    def network(self, like: Network, values: Floats) -> Network:
        flat, size = np.concatenate([like.weights.ravel(), like.units.ravel()]), like.weights.size
        flat[self.places] = values
        return Network(
            flat[:size].reshape(like.weights.shape), flat[size:].reshape(like.units.shape)
        )

    def sensitivities(self, network: Network, features: Floats, out: Floats) -> Floats:
        """Write ∂y / ∂column along a segment to out (N, C). Returns ∂(x(1) - x(0)) / ∂column."""
        moved = np.empty((network.order, len(self.entries)))
        _sensitivities(*network, features, self.entries, self.spans, out, moved)
        return moved


@cache
def layout_of(order: int, inputs: int, units: int, form: Form) -> Layout:
    size = order + inputs + 1
    free, read = np.ones((order + 1, size + units), bool), np.ones((units, size), bool)
    step = 2 if form == "modal" else order
    blocks = np.arange(order + 1) // step
    free[:order, :order] = blocks[:order, None] == blocks[:order]
    if form == "integrating":
        free[:, order - 1] = read[:, order - 1] = False
    elif not units:  # a stable linear model needs only the output's offset
        free[:order, size - 1] = False

    listed: list[tuple[int, int, int]] = []
    spans = np.zeros((order, 4), np.int64)
    for first in range(0, order, step):
        rows, begin = range(first, first + step), len(listed)
        listed += [(_WEIGHT, r, int(f)) for r in rows for f in np.flatnonzero(free[r])]
        listed += [(_FIRST_STATE, r, 0) for r in rows]
        listed += [(_UNIT, j, f) for j, f in np.argwhere(read).tolist()]
        spans[rows] = first, first + step, begin, len(listed)
    listed += [(_WEIGHT, order, int(f)) for f in np.flatnonzero(free[order])]

    entries = np.array(listed)
    parameters, states = (np.flatnonzero((entries[:, 0] == _FIRST_STATE) == f) for f in (0, 1))
    kind, row, feature = entries[parameters].T
    places = np.where(kind == _UNIT, free.size + row * size, row * (size + units)) + feature
    bends = np.where(row < order, BENDS_STATE, BENDS_OUTPUT)
    groups = np.where(kind == _UNIT, WITHIN, np.where(feature < size, LINEAR, bends))
    return Layout(entries, spans, parameters, states, places, groups)


@kernel
def _sensitivities(
    weights: Floats,
    units: Floats,
    features: Floats,
    entries: Ints,
    spans: Ints,
    out: Floats,
    moved: Floats,
) -> None:
    """S(t + 1) = A(t) S(t) + route · direct(t), with S = ∂x / ∂column, and the same for y.

    direct is the feature that a column multiplies, times the slope of its unit if it has one.
    route says how much of that reaches each state and the output.
    """
    order, (count, size), columns = weights.shape[0] - 1, units.shape, entries.shape[0]
    # Four spare states let the sums below take four at a time.
    both, local = np.zeros((2, order + 4, columns)), np.zeros((order + 1, order + 4))
    route, direct = np.zeros((order + 1, columns)), np.empty(columns)
    source, unit = np.empty(columns, np.uint64), np.empty(columns, np.uint64)
    for c in range(columns):
        kind, row = entries[c, 0], entries[c, 1]
        source[c], unit[c] = entries[c, 2], row if kind == _UNIT else count
        for r in range(order + 1):
            route[r, c] = weights[r, size + row] if kind == _UNIT else kind == _WEIGHT and r == row
        if kind == _FIRST_STATE:
            both[0, row, c] = 1.0
    for r in range(order + 1):
        for i in range(order):
            local[r, i] = weights[r, i]
    slopes, one, two, three = np.ones(count + 1), np.uint64(1), np.uint64(2), np.uint64(3)
    for t in range(features.shape[0]):
        now, later = np.uint64(t & 1), np.uint64(1 - (t & 1))
        for j in range(count):
            flat = max(1.0 - features[t, np.uint64(size + j)] ** 2, 0.0)
            slopes[j] = flat * np.sqrt(flat)
        for c in range(columns):
            direct[c] = features[t, source[c]] * slopes[unit[c]]
        for r in range(order + 1 if count else 0):
            for i in range(order):
                local[r, i] = weights[r, i]
            for j in range(count):
                through = weights[r, np.uint64(size + j)] * slopes[j]
                for i in range(order):
                    local[r, i] += through * units[j, i]
        for c in range(columns):
            out[t, c] = route[order, c] * direct[c]
        for r in range(order):
            low, high, seen = np.uint64(spans[r, 2]), np.uint64(spans[r, 3]), local[order, r]
            for c in range(low, high):
                out[t, c] += seen * both[now, r, c]
                both[later, r, c] = route[r, c] * direct[c]
            for first in range(spans[r, 0], spans[r, 1], 4):
                k = np.uint64(first)
                a, b, d, e = local[r, k], local[r, k + one], local[r, k + two], local[r, k + three]
                for c in range(low, high):
                    near = a * both[now, k, c] + b * both[now, k + one, c]
                    far = d * both[now, k + two, c] + e * both[now, k + three, c]
                    both[later, r, c] += near + far
        for r in range(order if t == 0 else 0):
            for c in range(columns):
                moved[r, c] = both[1, r, c] - both[0, r, c]

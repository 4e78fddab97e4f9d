"""Which entries of a network are fitted, and how a simulation answers to each."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.models.state_space.network import Network
from streamgp.selection.state_space.sensitivities import FIRST_STATE, UNIT, WEIGHT, sensitivities

# "modal": A has 2 x 2 blocks. "integrating": the last state is a sum that only the output reads.
Form = Literal["dense", "modal", "integrating"]
# Parameters that share a prior: the linear part, the units' weights on the states and on the
# output, and the weights within the units.
LINEAR, BENDS_STATE, BENDS_OUTPUT, WITHIN = range(4)


class Layout(NamedTuple):
    """The columns of a Jacobian: P parameters and a segment's first state, in some order."""

    entries: Ints  # (C, 3): what kind each column is, its row, and the feature that it multiplies
    blocks: Ints  # (C,): the first of the block of states that each column moves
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

    def sensitivities(
        self, network: Network, features: Floats, gains: Floats, answers: Flags, out: Floats
    ) -> Floats:
        """Write ∂y / ∂column along a segment to out, for its measured rows alone.

        They are whitened with `gains` (N, 3), and count as zero where `answers` (N,) is false.
        Returns ∂(x(1) - x(0)) / ∂column.
        """
        moved = np.zeros((network.order, len(self.entries)))
        given = *network, features, gains, answers, self.entries, self.blocks
        sensitivities(*given, out, moved)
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
    for first in range(0, order, step):
        rows = range(first, first + step)
        listed += [(WEIGHT, r, int(f)) for r in rows for f in np.flatnonzero(free[r])]
        listed += [(FIRST_STATE, r, 0) for r in rows]
        listed += [(UNIT, j, f) for j, f in np.argwhere(read).tolist()]
    listed += [(WEIGHT, order, int(f)) for f in np.flatnonzero(free[order])]

    entries = np.array(listed)
    parameters, states = (np.flatnonzero((entries[:, 0] == FIRST_STATE) == f) for f in (0, 1))
    kind, row, feature = entries[parameters].T
    places = np.where(kind == UNIT, free.size + row * size, row * (size + units)) + feature
    bends = np.where(row < order, BENDS_STATE, BENDS_OUTPUT)
    groups = np.where(kind == UNIT, WITHIN, np.where(feature < size, LINEAR, bends))
    return Layout(
        entries,
        entries[:, 1] % order // step * step * (form == "modal"),
        parameters,
        states,
        places,
        groups,
    )

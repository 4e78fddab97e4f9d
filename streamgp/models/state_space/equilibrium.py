"""Where a constant input holds a network, and the linear system around that point."""

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.models.interface import LinearSystem
from streamgp.models.state_space.network import Network
from streamgp.models.steady import newton

_SETTLING = (1, 512, 8192)  # free runs that lead Newton's method towards a stable point


def features(network: Network, first: Floats, inputs: Floats, integrating: bool) -> Floats | None:
    """The features (1, w) at a steady state near the state `first`, if there is one."""
    n = network.order
    free = np.arange(n) < n - integrating

    def at(state: Floats) -> Floats:
        return network.simulate(state, inputs[None])[0]

    def misfit(state: Floats) -> Floats:
        return (network.weights[:n] @ at(state)[0] - state)[free]

    def slopes(state: Floats) -> Floats:
        local = network.jacobian(network.unit_slopes(at(state))[0])[:n, :n] - np.eye(n)
        return local[np.ix_(free, free)]

    found = None
    for length in _SETTLING:
        first = network.simulate(first, np.tile(inputs, (length, 1)))[0][-1, :n].copy()
        if (state := newton(misfit, slopes, first, free, np.ones(n))) is not None:
            found = at(state)
            if np.abs(1.0 + np.linalg.eigvals(slopes(state))).max(initial=0.0) < 1.0:
                break
    return found


def with_delays(local: Floats, taps: Ints, inputs: int) -> LinearSystem:
    """[x(t + 1); y] = local · [x; v], where v_j is input taps[j, 0], taps[j, 1] samples ago.

    Each delay is a chain of further states.
    """
    n = len(local) - 1
    size = n + int(taps[:, 1].sum())
    whole = np.zeros((size + 1, size + inputs))  # [state; y] by [state; u]
    rows, place = np.r_[:n, size], n
    whole[rows, :n] = local[:, :n]
    for j, (column, delay) in enumerate(taps.tolist()):
        source = size + column
        for link in range(place, place + delay):
            whole[link, source], source = 1.0, link
        whole[rows, source], place = local[:, n + j], place + delay
    a, b = whole[:size, :size], whole[:size, size:]
    return LinearSystem(a, b, whole[size:, :size], whole[size:, size:], np.zeros((size, 1)))

"""Where a constant input holds a network, and the linear system around that point."""

from collections.abc import Callable

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.models.interface import LinearSystem
from streamgp.models.state_space.network import Network
from streamgp.models.steady import newton

_SETTLING = (1, 512, 8192)  # free runs that lead Newton's method towards a stable point
_HURRIED_STEPS, _STRIDE = 200, 0.1  # the stride is in standard deviations of the states
_Function = Callable[[Floats], Floats]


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
    if found is None:  # the run may be creeping past a near miss, which holds Newton's method too
        state = newton(misfit, slopes, _hurried(misfit, slopes, first, free), free, np.ones(n))
        return None if state is None else at(state)
    return found


def _hurried(misfit: _Function, slopes: _Function, state: Floats, free: Flags) -> Floats:
    """Follow a run by ever longer implicit Euler steps: pseudo-transient continuation."""
    state, samples = state.copy(), 1.0
    for _ in range(_HURRIED_STEPS):
        if not np.isfinite(local := slopes(state)).all():
            break
        # A longer step would run back against a mode that grows.
        samples = min(2 * samples, 0.5 / np.linalg.eigvals(local).real.max(initial=1e-12))
        step = np.linalg.solve(np.eye(len(local)) / samples - local, misfit(state))
        shrink = max(np.linalg.norm(step) / _STRIDE, 1.0)
        state[free] += step / shrink
        samples /= shrink
    return state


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

"""Fewer states with the same gain, by balanced singular perturbation.

In balanced coordinates each state is as easy to reach as to see, by its Hankel singular value.
The weakest are set to where they would settle, which leaves the gain exact. Poles that do not
decay are split off first, and lose only their duplicates.
"""

import numpy as np

from streamgp.compiled import Floats
from streamgp.control.linear import System, decays, triangle

TOLERANCE = 0.02  # of an output's largest response at any frequency
_NEGLIGIBLE = 1e-9  # a Hankel singular value, for signals of about unit size
_DOUBLINGS = 40
_ANGLES = 200


def reduced(system: System, order: int | None = None, tolerance: float = TOLERANCE) -> System:
    """With at most `order` states, or else the fewest that keep the error within the tolerance.

    The signals should be of about unit size.
    """
    stable, lasting = system.split(decays)
    radius = 2 * np.abs(lasting.poles).max(initial=1.0)  # shrunk by this, they decay too
    lasting = _balanced(lasting._replace(A=lasting.A / radius))[0]
    lasting = lasting._replace(A=lasting.A * radius)
    if order is not None and order < len(lasting.A):
        raise ValueError(
            f"order must be at least {len(lasting.A)}, to keep the integrating or unstable poles"
        )
    angles = np.append(np.pi * np.logspace(-5, 0, _ANGLES), np.abs(np.angle(stable.poles)))
    z = np.exp(1j * np.unique(angles))
    exact, ones = stable.at(z), np.ones(system.B.shape[1])
    peaks = np.maximum(np.abs(exact).max(axis=(0, 2)), _NEGLIGIBLE**0.5)
    stable, sizes = _balanced(stable.scaled(1 / peaks, ones))
    stable = stable.scaled(peaks, ones)
    if order is not None:
        return _settled(stable, order - len(lasting.A)).beside(lasting)
    # No system of k states errs by less than the next singular value.
    for k in range(np.count_nonzero(sizes > tolerance * np.sqrt(system.D.size)), len(sizes)):
        fewer = _settled(stable, k)
        if (np.abs(fewer.at(z) - exact).max(axis=(0, 2)) <= tolerance * peaks).all():
            return fewer.beside(lasting)
    return stable.beside(lasting)


def _balanced(system: System) -> tuple[System, Floats]:
    """A stable system without its negligible states, and the others' Hankel singular values."""
    a, b, c, d = system
    reach, sight = _gramian_root(a, b), _gramian_root(a.T, c.T)
    left, sizes, right = np.linalg.svd(sight.T @ reach, full_matrices=False)
    k = np.count_nonzero(sizes > _NEGLIGIBLE * sizes.max(initial=1.0))
    roots = np.sqrt(sizes[:k])
    into, back = (sight @ left[:, :k] / roots).T, reach @ right[:k].T / roots
    return System(into @ a @ back, into @ b, c @ back, d), sizes[:k]


def _gramian_root(a: Floats, b: Floats) -> Floats:
    """R with R Rᵀ = Σ Aᵏ B Bᵀ Aᵏᵀ. Each round doubles the number of terms."""
    for _ in range(_DOUBLINGS):
        if np.abs(a).max(initial=0.0) < _NEGLIGIBLE**2:
            break
        b, a = triangle(np.hstack([b, a @ b]).T).T, a @ a
    return b


def _settled(system: System, k: int) -> System:
    """With all states after the first k at their steady values."""
    a, b, c, d = system
    k = min(k, len(a))
    held = np.linalg.solve(np.eye(len(a) - k) - a[k:, k:], np.hstack([a[k:, :k], b[k:]]))
    whole = np.block([[a[:k, :k], b[:k]], [c[:, :k], d]]) + np.vstack([a[:k, k:], c[:, k:]]) @ held
    return System(whole[:k, :k], whole[:k, k:], whole[k:, :k], whole[k:, k:])

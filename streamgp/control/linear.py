"""Discrete linear systems as plain matrices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from streamgp.compiled import Flags, Floats

MARGIN = 1e-6  # a pole this near to the unit circle does not die away
_BLOCK = 256  # samples of a response that one product gives


class System(NamedTuple):
    """x(t + 1) = A x + B u,  y = C x + D u,  with m inputs and q outputs."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats

    @property
    def poles(self) -> np.ndarray:
        """The slowest first."""
        poles = np.linalg.eigvals(self.A).astype(complex)
        return poles[np.argsort(-np.abs(poles), kind="stable")]

    def scaled(self, outputs: Floats, inputs: Floats) -> "System":
        """diag(outputs) · G · diag(inputs)."""
        rows = outputs[:, None]
        return System(self.A, self.B * inputs, rows * self.C, rows * self.D * inputs)

    def beside(self, other: "System") -> "System":
        """The sum of the two."""
        b, c = np.vstack([self.B, other.B]), np.hstack([self.C, other.C])
        a = np.zeros((len(b), len(b)))
        a[: len(self.A), : len(self.A)], a[len(self.A) :, len(self.A) :] = self.A, other.A
        return System(a, b, c, self.D + other.D)

    def path(self, output: int, source: int) -> "System":
        """From one input to one output, with only the states that link them."""
        links, b, c = self.A != 0, self.B[:, [source]], self.C[[output]]
        kept = _reached(links, b[:, 0] != 0) & _reached(links.T, c[0] != 0)
        return System(
            self.A[np.ix_(kept, kept)], b[kept], c[:, kept], self.D[[output]][:, [source]]
        )

    def step(self, n: int) -> Floats:
        """(n, q, m): the outputs from the sample at which an input rises by 1."""
        with np.errstate(over="ignore", invalid="ignore"):
            seen, power = self.C[None], self.A
            while len(seen) < min(n, _BLOCK):
                seen, power = np.concatenate([seen, seen @ power]), power @ power
            pulses, state = [self.D[None]], self.B
            for _ in range(1, n, len(seen)):
                pulses.append(seen @ state)
                state = power @ state
            return np.concatenate(pulses)[:n].cumsum(axis=0)

    def at(self, z: np.ndarray) -> np.ndarray:
        """(k, q, m): C (z I - A)⁻¹ B + D at k points that are no poles."""
        upper, basis = linalg.schur(self.A.astype(complex))
        b, states = (
            basis.conj().T @ self.B,
            np.zeros((len(upper), len(z), self.B.shape[1]), complex),
        )
        for row in reversed(range(len(upper))):  # back substitution, at all points at once
            later = np.tensordot(upper[row, row + 1 :], states[row + 1 :], 1)
            states[row] = (b[row] + later) / (z - upper[row, row])[:, None]
        return np.tensordot(self.C @ basis, states, 1).transpose(1, 0, 2) + self.D

    def gain(self) -> Floats:
        """(q, m), if it has no pole at 1."""
        return self.C @ np.linalg.solve(np.eye(len(self.A)) - self.A, self.B) + self.D

    def split(self, wanted: Callable[[complex], bool]) -> tuple["System", "System"]:
        """As a sum of two: one with the wanted poles and D, and one with the other poles."""
        upper, basis, k = linalg.schur(self.A, sort=lambda re, im: wanted(complex(re, im)))
        if k == len(upper):
            return self, System(self.A[:0, :0], self.B[:0], self.C[:, :0], 0 * self.D)
        first, second, b, c = upper[:k, :k], upper[k:, k:], basis.T @ self.B, self.C @ basis
        link = linalg.solve_sylvester(first, -second, -upper[:k, k:]) if k else upper[:k]
        return (
            System(first, b[:k] - link @ b[k:], c[:, :k], self.D),
            System(second, b[k:], c[:, :k] @ link + c[:, k:], 0 * self.D),
        )


def decays(pole: complex) -> bool:
    return abs(pole) < 1 - MARGIN


def integrates(pole: complex) -> bool:
    return abs(pole - 1) <= MARGIN


def triangle(rows: Floats) -> Floats:
    """R with RᵀR = rowsᵀ rows."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _reached(links: Flags, reached: Flags) -> Flags:
    new = reached
    while new.any():
        new = links[:, new].any(axis=1) & ~reached
        reached = reached | new
    return reached

"""The active set: the few projected windows Z on which the Gaussian process is represented.

With UᵀU = k(Z, Z):    φ(z) = U⁻ᵀ k(Z, z),    novelty(z) = 1 - |φ(z)|².
"""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.kernels.gaussian import gaussian_matrix, gaussian_row
from streamgp.linalg.cholesky import dot, remove_column, whiten_columns, whiten_in_place

SMALLEST_THRESHOLD = 1e-11
# Rounding errs on a novelty by about eps |a|², with a = k(Z, Z)⁻¹ k(Z, z). Admitting only well
# above that bounds the condition number of U, in whatever order the windows arrive.
_SIGNIFICANT = 1e-14


@kernel
def encode(point: Floats, centres: Floats, factor: Floats, phi: Floats) -> float:
    """Write φ(point) to phi (M,) and return the novelty."""
    gaussian_row(point, centres, phi)
    whiten_in_place(factor, phi)
    return max(1.0 - dot(phi, phi), 0.0)


@kernel
def admit(point: Floats, novelty: float, centres: Floats, factor: Floats, phi: Floats) -> bool:
    """Append a window, if that is numerically safe.

    phi (M + 1,) holds φ(point), and its last entry gains the new feature.
    """
    size = phi.size - 1
    a = np.empty(size)
    for i in range(size - 1, -1, -1):
        a[i] = (phi[i] - dot(factor[i, i + 1 : size], a[i + 1 :])) / factor[i, i]
    if novelty <= max(_SIGNIFICANT * dot(a, a), SMALLEST_THRESHOLD):
        return False
    phi[size] = np.sqrt(novelty)
    for i in range(size + 1):
        factor[i, size] = phi[i]
    for d in range(point.size):
        centres[d, size] = point[d]
    return True


@kernel
def _admit_in_turn(
    points: Floats,
    times: Ints,
    centres: Floats,
    factor: Floats,
    size: int,
    capacity: int,
    threshold: float,
    admitted: Ints,
) -> int:
    """Admit those of points[times] that are still novel when their turn comes; returns the size."""
    phi = np.empty(capacity)
    for t in times:
        if size < capacity and not np.isnan(dot(points[t], points[t])):
            novelty = encode(points[t], centres, factor, phi[:size])
            if novelty > threshold and admit(points[t], novelty, centres, factor, phi[: size + 1]):
                admitted[size] = t
                size += 1
    return size


@kernel
def _pivot(points: Floats, threshold: float, columns: Floats, chosen: Ints) -> tuple[int, float]:
    """Pivoted Cholesky of k(points, points), points (r, n). columns (capacity, n) gets φ."""
    n = points.shape[1]
    novelty, point = np.empty(n), np.empty(points.shape[0])
    best, largest = 0, 1.0
    for t in range(n):
        novelty[t] = 1.0
    for m in range(chosen.size):
        if largest <= threshold:
            return m, largest
        chosen[m], column = best, columns[m]
        for d in range(point.size):
            point[d] = points[d, best]
        gaussian_row(point, points, column)
        for earlier in range(m):
            overlap, other = columns[earlier, best], columns[earlier]
            for t in range(n):
                column[t] -= overlap * other[t]
        gain, largest = 1.0 / np.sqrt(largest), 0.0
        for t in range(n):
            column[t] *= gain
            novelty[t] -= column[t] ** 2
        for t in range(n):
            # The margin keeps rounding from breaking ties, such as those between far points.
            if novelty[t] > largest * (1.0 + 1e-4):
                best, largest = t, novelty[t]
    return chosen.size, largest


@dataclass(eq=False)
class ActiveSet:
    """Up to `capacity` windows, of which the first `size` are in use."""

    centres: Floats  # (r, capacity)
    factor: Floats  # (capacity, capacity): U
    origins: Ints  # (capacity,): the sample that each window came from
    size: int = 0

    @classmethod
    def empty(cls, dimensions: int, capacity: int) -> "ActiveSet":
        origins = np.zeros(capacity, dtype=np.int64)
        return cls(np.zeros((dimensions, capacity)), np.zeros((capacity, capacity)), origins)

    @classmethod
    def covering(
        cls, points: Floats, times: Ints, threshold: float, capacity: int
    ) -> tuple["ActiveSet", float]:
        """Take the most novel of points (n, r) until none is; also returns the novelty left."""
        columns, chosen = np.empty((capacity, len(points))), np.empty(capacity, dtype=np.int64)
        size, left = _pivot(np.array(points.T, order="C"), threshold, columns, chosen)
        chosen, places = chosen[:size], np.arange(size)
        factor = np.where(places >= places[:, None], columns[:size].take(chosen, axis=1), 0.0)
        return cls(points.T.take(chosen, axis=1), factor, times[chosen], size), left

    def copy(self, capacity: int) -> "ActiveSet":
        """The same windows, with room for `capacity`."""
        other, size = self.empty(len(self.centres), capacity), self.size
        other.centres[:, :size], other.factor[:size, :size] = self.centres[:, :size], self.upper
        other.origins[:size], other.size = self.origins[:size], size
        return other

    @property
    def upper(self) -> Floats:
        """U (M, M)."""
        return self.factor[: self.size, : self.size]

    def encode(self, points: Floats) -> tuple[Floats, Floats]:
        """φ (n, M) and novelty (n,) of points (n, r); both are zero where a point has a gap."""
        if not self.size:
            return np.zeros((len(points), 0)), np.where(
                np.isnan(points.sum(axis=1)), 0.0, min(points.shape[1], 1)
            )
        kernels = gaussian_matrix(self.centres[:, : self.size].T, points)
        phi = whiten_columns(self.upper, kernels)
        novelty = np.maximum(1.0 - np.einsum("mt,mt->t", phi, phi), 0.0)
        if (gaps := np.isnan(novelty)).any():
            phi[:, gaps], novelty[gaps] = 0.0, 0.0
        return phi.T, novelty

    def extend(
        self, points: Floats, threshold: float, first_time: int, capacity: int
    ) -> tuple[Floats, Floats]:
        """Like `encode`, but admit each point whose novelty passes the threshold.

        A new window's feature is zero on earlier points, which the set explained without it.
        """
        phi, novelty = self.encode(points)
        novel, before = np.flatnonzero(novelty > threshold), self.size
        if before == capacity or not len(novel):
            return phi, novelty
        self.size = _admit_in_turn(
            points, novel, self.centres, self.factor, before, capacity, threshold, self.origins
        )
        phi, _ = self.encode(points)
        for window in range(before, self.size):
            phi[: self.origins[window], window] = 0.0
        self.origins[before : self.size] += first_time
        left = np.maximum(1.0 - np.einsum("tm,tm->t", phi, phi), 0.0)
        return phi, np.minimum(novelty, left)

    def remove(self, index: int) -> Floats:
        """Drop one window. Returns Q (M, M - 1): the new features are φ Q."""
        reduced, rotation = remove_column(self.upper, index)
        kept = np.delete(np.arange(self.size), index)
        self.size -= 1
        self.factor[:] = 0.0
        self.upper[:] = reduced
        self.centres[:, : self.size] = self.centres[:, kept]
        self.origins[: self.size] = self.origins[kept]
        return rotation

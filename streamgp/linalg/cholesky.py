"""Upper Cholesky factors R, with RᵀR = A: make one, solve with it, remove a column.

The compiled kernels use the leading block of a larger array, so that a factor can grow in place.
"""

import math

import numpy as np
from scipy.linalg import blas, lapack, qr_delete

from streamgp.compiled import Floats, Ints, kernel, summing_kernel

# Rounding leaves a Gram matrix indefinite by a few eps times its diagonal.
_JITTERS = (1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-3, 1.0)
NO_TIES = np.zeros(0, np.int64)


def factorise(gram: Floats, ridge: Floats, tied: Ints = NO_TIES) -> Floats:
    """R (D, D) with RᵀR = gram + Eᵀ diag(ridge) E. Only the upper triangle of gram is read.

    E w is w, except that each entry i in `tied` is w[i] - w[i + 1].
    """
    for jitter in _JITTERS:
        matrix = np.array(gram, order="C")
        _add_ridge(matrix, ridge, tied, jitter)
        lower, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        if not failed:
            return lower.T
    raise np.linalg.LinAlgError("the information matrix is not positive definite")


@kernel
def _add_ridge(matrix: Floats, ridge: Floats, tied: Ints, jitter: float) -> None:
    """In place, and with zeros below the diagonal."""
    for i in range(matrix.shape[0]):
        matrix[i, i] += jitter * abs(matrix[i, i]) + ridge[i]
        for j in range(i):
            matrix[i, j] = 0.0
    for i in tied:
        matrix[i + 1, i + 1] += ridge[i]
        matrix[i, i + 1] -= ridge[i]


def regress(gram: Floats, moments: Floats, ridge: Floats | float) -> Floats:
    """(gram + diag(ridge))⁻¹ b for each row b of moments (k, D), or for one vector."""
    factor = factorise(gram, ridge + np.zeros(len(gram)))
    return solve(factor, whiten(factor, moments))


def solve(factor: Floats, right: Floats) -> Floats:
    """R⁻¹ b for each row b of right (k, D), or for one vector."""
    return _solve(factor, right, transposed=False)


def whiten(factor: Floats, right: Floats) -> Floats:
    """R⁻ᵀ b for each row b of right (k, D), or for one vector."""
    return _solve(factor, right, transposed=True)


def whiten_columns(factor: Floats, columns: Floats) -> Floats:
    """R⁻ᵀ columns, for a C-ordered array (D, n) that is overwritten."""
    return (
        blas.dtrsm(1.0, factor, columns.T, side=1, overwrite_b=True).T if columns.size else columns
    )


def _solve(factor: Floats, right: Floats, transposed: bool) -> Floats:
    if right.size == 0:
        return right.copy()
    if right.ndim == 1:
        return blas.dtrsv(factor.T, right, lower=True, trans=not transposed)
    return blas.dtrsm(1.0, factor.T, right.T, lower=True, trans_a=not transposed).T


def inverse(factor: Floats) -> Floats:
    """(RᵀR)⁻¹, for a factor with zeros below its diagonal."""
    lower = lapack.dpotri(factor.T, lower=True)[0]
    return lower + np.tril(lower, -1).T


def inverse_diagonal(factor: Floats, tied: Ints = NO_TIES) -> Floats:
    """The diagonal of E (RᵀR)⁻¹ Eᵀ, with E as in `factorise`."""
    root = lapack.dtrtri(factor.T, lower=True)[0]
    if len(tied):
        root[:, tied] -= root[:, tied + 1]
    return np.einsum("ij,ij->j", root, root)


def negative_log_evidence(misfit: float, occam: float, rows: float, noise: float) -> float:
    """J = -log N(y; 0, noise · C), for misfit = yᵀ C⁻¹ y and occam = ½ log det C."""
    return float(0.5 * (misfit / noise + rows * math.log(2 * math.pi * noise)) + occam)


def occam_factor(factor: Floats, ridge: Floats) -> float:
    """½ log det C of a regression, from the factor that `factorise` made with this ridge."""
    return float(0.5 * np.log(factor.diagonal() ** 2 / ridge).sum())


def remove_column(factor: Floats, index: int) -> tuple[Floats, Floats]:
    """The factor of A without row and column `index`, and the rotation Q (M, M - 1) to it.

    R without that column equals Q R', so a vector R⁻ᵀ k becomes Qᵀ R⁻ᵀ k.
    """
    rotation, reduced = qr_delete(np.eye(len(factor)), factor, index, which="col")
    signs = np.where(np.diag(reduced) < 0, -1.0, 1.0)
    return reduced[:-1] * signs[:, None], rotation[:, :-1] * signs


@summing_kernel
def dot(a: Floats, b: Floats) -> float:
    """a · b[: len(a)]."""
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@kernel
def whiten_in_place(factor: Floats, vector: Floats) -> None:
    """vector (D,) becomes R⁻ᵀ vector, for the leading D x D block of factor."""
    size = np.uint64(vector.size)  # unsigned indices need no wrap-around, so the loops vectorise
    for i in range(size):
        value = vector[i] * (1.0 / factor[i, i])
        vector[i] = value
        for j in range(np.uint64(i + 1), size):
            vector[j] -= value * factor[i, j]

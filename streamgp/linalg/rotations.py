"""Add rows to a Cholesky factor R one at a time, with Givens rotations.

The time goes into passes over R, so there is only one a row. `plan_rotations` works out the
rotations from the solve that predicted the row, and the next `rotate_and_solve` applies them on
its way. Below its diagonal, R is scratch.
"""

import numpy as np

from streamgp.compiled import Floats, kernel

_LANES = 8  # numbers in a cache line; rows are padded to whole lines, so loops have no remainder

# Rows of `vectors`: R⁻ᵀ Xᵀ y, the new row x, R⁻ᵀ x, and the rotations that are still to be applied.
ROTATED, ROW, SOLVED, _OLD_ROW, _OLD_SOLVED, _COSINES, _GAINS, _REST, FIRST_SPARE = range(9)


def workspace(diagonal: Floats, spare_rows: int, width: int) -> tuple[Floats, Floats]:
    """A diagonal factor, and `vectors` with spare rows at least `width` long for the caller."""
    room = len(diagonal)
    factor = _aligned_zeros(room + _LANES, room)
    entries = np.einsum("ii->i", factor[: factor.shape[1]])
    entries[:room], entries[room:] = diagonal, 1.0
    vectors = _aligned_zeros(FIRST_SPARE + spare_rows, max(room, width) + 1)
    vectors[_COSINES] = 1.0
    return factor, vectors


def _aligned_zeros(rows: int, columns: int) -> Floats:
    """Zeros with at least that many columns, whose rows all start on a cache line."""
    size = rows * (columns + -columns % _LANES)
    memory = np.zeros(size + _LANES)
    return memory[-memory.ctypes.data // 8 % _LANES :][:size].reshape(rows, -1)


@kernel
def plan_rotations(vectors: Floats, size: int, target: float) -> float:
    """The Givens rotations that add the row x to R, from p = R⁻ᵀ x alone.

    With a_i = 1 + Σ_{k<i} p_k² and w_i = x - Σ_{k<i} p_k R_k, row i of R becomes

        cosine_i (R_i + gain_i w_i),    cosine_i = sqrt(a_i / a_{i+1}),    gain_i = p_i / a_i.

    The rotated targets are updated at once. Returns the part of the target that is left over.
    """
    solved, rotated, sums = vectors[SOLVED], vectors[ROTATED], vectors[_REST]
    cosines, gains = vectors[_COSINES], vectors[_GAINS]
    total = sums[0] = 1.0
    for i in range(size):
        total += solved[i] ** 2
        sums[i + 1] = total
    for i in range(size):
        cosines[i], gains[i] = np.sqrt(sums[i] / sums[i + 1]), solved[i] / sums[i]
    for i in range(size):
        vectors[_OLD_ROW, i], vectors[_OLD_SOLVED, i] = vectors[ROW, i], solved[i]
    for i in range(size):
        above = rotated[i]
        rotated[i] = cosines[i] * (above + gains[i] * target)
        target -= solved[i] * above
    return target / np.sqrt(total)


@kernel
def rotate_and_solve(factor: Floats, vectors: Floats, size: int) -> None:
    """Apply the planned rotations to R, and write R⁻ᵀ x, four rows of R at a time."""
    old_row, old_solved, rest = vectors[_OLD_ROW], vectors[_OLD_SOLVED], vectors[_REST]
    cosines, gains, solved = vectors[_COSINES], vectors[_GAINS], vectors[SOLVED]
    end = np.uint64(size + -size % _LANES)  # unsigned indices let the loops vectorise
    for j in range(end):
        rest[j] = vectors[ROW, j]
    for i in range(0, size, 4):
        first = np.uint64(i)
        for j in range(first, np.uint64(i + 4)):
            old, new = old_row[j], rest[j]
            for k in range(first, j):
                new -= solved[k] * (cosines[k] * (factor[k, j] + gains[k] * old))
                old -= old_solved[k] * factor[k, j]
            solved[j] = new * (1.0 / (cosines[j] * (factor[j, j] + gains[j] * old)))
        c, g = _four(cosines, i), _four(gains, i)
        p, q = _four(old_solved, i), _four(solved, i)
        for j in range(np.uint64(i - i % _LANES), end):
            old, new = old_row[j], rest[j]
            for h in range(4):
                at = np.uint64(i + h), j
                above = factor[at]
                factor[at] = after = c[h] * (above + g[h] * old)
                old -= p[h] * above
                new -= q[h] * after
            old_row[j], rest[j] = old, new
    for j in range(end):
        cosines[j], gains[j], old_row[j], old_solved[j] = 1.0, 0.0, 0.0, 0.0


@kernel
def _four(values: Floats, first: int) -> tuple[float, float, float, float]:
    """Four entries as a tuple, which stays in registers."""
    return values[first], values[first + 1], values[first + 2], values[first + 3]

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamgp.kernels.gaussian import gaussian_matrix
from streamgp.linalg import cholesky, rotations
from streamgp.linalg.shifted import ShiftedMatrix
from streamgp.models.lag_gp.active import ActiveSet

seeds = st.integers(0, 2**31)


@given(seeds, st.integers(1, 30), st.integers(1, 60), st.integers(0, 5))
def test_givens_updates_match_a_fresh_factorisation(seed, size, count, spare):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, size)) * (random.random((count, size)) > 0.2)
    targets, ridge = random.normal(size=count), random.uniform(0.01, 2, size)
    factor, vectors = rotations.workspace(np.sqrt(np.append(ridge, np.ones(spare))), 0, 0)
    left = []
    for row, target in zip(rows, targets, strict=True):
        vectors[rotations.ROW, :size] = row
        rotations.rotate_and_solve(factor, vectors, size)
        np.testing.assert_allclose(
            vectors[rotations.SOLVED, :size] @ np.triu(factor[:size, :size]), row, atol=1e-10
        )
        left.append(rotations.plan_rotations(vectors, size, target))
    rotations.rotate_and_solve(factor, vectors, size)
    factor, rotated = np.triu(factor[:size, :size]), vectors[rotations.ROTATED, :size]

    information = rows.T @ rows + np.diag(ridge)
    weights = np.linalg.solve(information, rows.T @ targets)
    np.testing.assert_allclose(factor, np.linalg.cholesky(information).T, atol=1e-10)
    np.testing.assert_allclose(cholesky.solve(factor, rotated), weights, atol=1e-9)
    misfit = np.sum((targets - rows @ weights) ** 2) + ridge @ weights**2
    np.testing.assert_allclose(np.sum(np.square(left)), misfit, rtol=1e-9)


@given(seeds, st.integers(2, 20))
def test_solves_and_column_removal_match_dense_algebra(seed, size):
    random = np.random.default_rng(seed)
    rows, right, index = random.normal(size=(30, size)), random.normal(size=size), seed % size
    matrix = rows.T @ rows + np.eye(size)
    factor = cholesky.factorise(np.triu(rows.T @ rows), np.ones(size))
    np.testing.assert_allclose(factor.T @ factor, matrix, atol=1e-10)
    np.testing.assert_allclose(cholesky.inverse_diagonal(factor), np.linalg.inv(matrix).diagonal())
    in_place = right.copy()
    cholesky.whiten_in_place(factor, in_place)
    for whitened in (
        in_place,
        cholesky.whiten(factor, right),
        cholesky.whiten(factor, right[None])[0],
    ):
        np.testing.assert_allclose(factor.T @ whitened, right, atol=1e-10)

    kept = np.arange(size) != index
    reduced, rotation = cholesky.remove_column(factor, index)
    np.testing.assert_allclose(reduced, np.linalg.cholesky(matrix[kept][:, kept]).T, atol=1e-10)
    np.testing.assert_allclose(reduced.T @ (rotation.T @ in_place), right[kept], atol=1e-10)


def test_ten_thousand_insertions_and_removals_leave_a_true_factor():
    random, active = np.random.default_rng(0), ActiveSet.empty(3, 20)
    changes = 0
    while changes < 10_000:
        if active.size == 20:
            active.remove(random.integers(20))
        before = active.size
        active.extend(random.normal(size=(1, 3)), 1e-4, 0, 20)
        changes += active.size - before
    centres = active.centres[:, : active.size].T
    fresh = np.linalg.cholesky(gaussian_matrix(centres, centres)).T
    np.testing.assert_allclose(active.upper, fresh, atol=1e-8)


@given(seeds, st.lists(st.integers(1, 12), min_size=1, max_size=8), st.sampled_from([0, 0.01, 0.5]))
def test_shifted_products_match_the_explicit_matrix(seed, depths, gaps):
    random, n = np.random.default_rng(seed), 300
    channel = np.repeat(np.arange(len(depths)), depths)
    delay = np.concatenate([np.arange(depth) for depth in depths])
    matrix = ShiftedMatrix(random.normal(size=(len(depths), n)), channel, delay)
    used = (random.random(n) >= gaps) & (np.arange(n) >= delay.max())
    dense = np.array([matrix.channels[channel, t - delay] for t in np.flatnonzero(used)])
    weights, other = random.normal(size=len(delay)), random.normal(size=(n, 3)) * used[:, None]

    gram = np.ones((len(delay), len(delay)))
    matrix.add_gram(used, gram)
    np.testing.assert_allclose(np.triu(gram), np.triu(1 + dense.T @ dense), atol=1e-9)
    np.testing.assert_allclose(matrix.times(weights)[used], dense @ weights, atol=1e-10)
    np.testing.assert_allclose(matrix.cross(other.T.copy()), other[used].T @ dense, atol=1e-10)


@given(seeds, st.integers(2, 12))
def test_a_tied_prior_penalises_the_differences_of_neighbours(seed, size):
    random = np.random.default_rng(seed)
    rows, ridge = random.normal(size=(20, size)), random.uniform(0.01, 2, size)
    tied, differences = np.flatnonzero(random.random(size - 1) < 0.6), np.eye(size)
    differences[tied, tied + 1] = -1.0
    information = rows.T @ rows + differences.T * ridge @ differences
    factor = cholesky.factorise(rows.T @ rows, ridge, tied)
    np.testing.assert_allclose(np.triu(factor).T @ np.triu(factor), information, atol=1e-10)
    expected = np.diag(differences @ np.linalg.inv(information) @ differences.T)
    np.testing.assert_allclose(cholesky.inverse_diagonal(factor, tied), expected, atol=1e-10)

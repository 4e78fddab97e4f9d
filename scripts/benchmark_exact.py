"""Time the exact GP beside a direct NumPy protocol and scikit-learn.

python scripts/benchmark_exact.py protocol --data WienerHammerBenchMark.mat
python scripts/benchmark_exact.py regression --samples 300 3000 [--data WienerHammerBenchMark.mat]
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from streamgp import ExactGP
from streamgp.benchmarks import offline
from streamgp.exact.search import SIMPLEX_TOLERANCES
from streamgp.records.files import RecordReader


def best_time(work, repeats):
    """The shortest of several runs, in seconds, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def read_record(path):
    u, y = RecordReader(path, ["uBenchMark"], ["yBenchMark"]).read()
    return u[:, 0], y[:, 0]


def direct_distances(a, b, p):
    """Squared distances (terms, n, m), by a running sum over the lags."""
    squares = (a.T[:, :, None] - b.T[:, None, :]) ** 2
    return sum(squares[i : offline.MEMORY - p + 1 + i] for i in range(p))


def direct_kernel(distances, theta):
    weights = theta[1] * np.exp(-theta[2] * np.arange(1, len(distances) + 1))
    terms = distances * (-1 / theta[0])
    return np.tensordot(weights, np.exp(terms, out=terms), 1)


def direct_cost(log_theta, distances, y):
    theta = np.exp(log_theta)
    covariance = direct_kernel(distances, theta) + theta[3] * np.eye(len(y))
    try:
        factor = cholesky(covariance, lower=True, check_finite=False)
    except np.linalg.LinAlgError:
        return np.inf
    a = solve_triangular(factor, y, lower=True, check_finite=False)
    return a @ a / 2 + np.log(factor.diagonal()).sum() + len(y) / 2 * np.log(2 * np.pi)


def direct_protocol(u, y):
    """J and the RMS errors for each p, from the formulas in vectorised NumPy.

    The search computes its distances once, and large matrices are built a few rows at a time so
    that the work stays in the cache.
    """
    windows = sliding_window_view(u, offline.MEMORY)[:, ::-1]
    train = offline.TRAIN_START + np.arange(offline.TRAIN_LENGTH)
    test = offline.TEST_START + np.arange(offline.TEST_LENGTH)
    both, tuning = np.concatenate([train, test]), train[: offline.TUNING_LENGTH]
    x_train, x_both, x_tuning = (
        np.asfortranarray(windows[rows - offline.MEMORY]) for rows in (train, both, tuning)
    )
    results = []
    for p in offline.ORDERS:
        found = minimize(
            direct_cost,
            offline.FIRST_LOG_THETA,
            args=(direct_distances(x_tuning, x_tuning, p), y[tuning]),
            method="Nelder-Mead",
            options=SIMPLEX_TOLERANCES,
        )
        theta = np.exp(found.x)
        blocks = np.split(x_both, len(both) // 4)
        cross = np.vstack([direct_kernel(direct_distances(x, x_train, p), theta) for x in blocks])
        covariance = cross[: len(train)] + theta[3] * np.eye(len(train))
        errors = y[both] - cross @ cho_solve(cho_factor(covariance), y[train])
        rms = [np.sqrt(np.mean(part**2)) for part in np.split(errors, [len(train)])]
        results.append([found.fun, *rms])
    return np.array(results)


def time_protocol(arguments):
    u, y = read_record(arguments.data)
    ours, outcome = best_time(lambda: offline.run_protocol(u, y), 5)
    with threadpool_limits(1):  # faster than two threads on these small matrices
        direct, expected = best_time(lambda: direct_protocol(u, y), 2)
    found = [[t.J, t.errors["train"].rms, t.errors["test"].rms] for t in outcome.trials.values()]
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    print(f"protocol: streamgp {ours:.3f} s, direct NumPy {direct:.3f} s, {direct / ours:.1f}x")
    full, _ = best_time(lambda: offline.full_length_errors(outcome), 2)
    print(f"full-length indices (186,000 predictions): {full:.3f} s")


def regression_problem(samples, data):
    """Standardised (X, y): ten input lags of the record, or a simulated function of five inputs."""
    if data:
        u, y = read_record(data)
        rows = 6_000 + 30 * np.arange(samples)
        x, y = u[rows[:, None] - np.arange(2, 32, 3)], y[rows]
    else:
        random = np.random.default_rng(1)
        x = random.uniform(-2, 2, (samples, 5))
        y = np.sin(x[:, 0] * x[:, 1]) + np.tanh(x[:, 2]) + 0.3 * x[:, 3] ** 2
        y += 0.1 * random.standard_normal(samples)
    return (x - x.mean(axis=0)) / x.std(axis=0), (y - y.mean()) / y.std()


def scikit_learn_cost(x, y, threads):
    """One search, from the first start that ExactGP takes, in scikit-learn's parameters."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    kernel = ConstantKernel(1.0) * RBF(np.sqrt(x.shape[1])) + WhiteKernel(0.03, (1e-10, 1e5))
    with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
        model = GaussianProcessRegressor(kernel, copy_X_train=False).fit(x, y)
    return -model.log_marginal_likelihood_value_


def exact_cost(x, y):
    return ExactGP("gaussian", memory=0).fit(x, y).J


def time_regression(arguments):
    exact_cost(*regression_problem(50, None))  # loads the compiled kernels
    for samples in arguments.samples:
        x, y = regression_problem(samples, arguments.data)
        repeats = 7 if samples <= 1000 else 1
        ours, our_cost = best_time(partial(exact_cost, x, y), repeats)
        peer, peer_cost = min(
            best_time(partial(scikit_learn_cost, x, y, threads), repeats)
            for threads in ([1, None] if samples <= 1000 else [None])
        )
        print(
            f"n = {samples}: streamgp {ours:.3f} s (J = {our_cost:.4f}), "
            f"scikit-learn {peer:.3f} s (J = {peer_cost:.4f}), {peer / ours:.1f}x"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = parser.add_subparsers(required=True)
    protocol = parts.add_parser("protocol")
    protocol.add_argument("--data", required=True)
    protocol.set_defaults(run=time_protocol)
    regression = parts.add_parser("regression")
    regression.add_argument("--data")
    regression.add_argument("--samples", type=int, nargs="+", default=[300, 3000])
    regression.set_defaults(run=time_regression)
    arguments = parser.parse_args()
    arguments.run(arguments)

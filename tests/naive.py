"""Slow, dense references that follow the formulas term by term and share no library code."""

import numpy as np


def windows(signals, targets, memory):
    """result[i, lag - 1] = signals[targets[i] - lag] for lags 1..memory; shape (n, memory, k)."""
    signals = np.asarray(signals, float).reshape(len(signals), -1)
    return np.array([[signals[t - lag] for lag in range(1, memory + 1)] for t in targets])


def gaussian_kernel(a, b, projection):
    """exp(-|W (a_i - b_j)|²) between windows, each flattened lag by lag."""
    differences = a.reshape(len(a), 1, -1) - b.reshape(1, len(b), -1)
    return np.exp(-((differences @ projection.T) ** 2).sum(axis=2))


def mixture_kernel(a, b, p, length2, amplitude, decay, projection=None):
    """Σ_h λ1² exp(-h λ2²) exp(-|lags h..h+p-1 of a_i - b_j|² / l²), or with W in place of I / l."""
    memory, channels = a.shape[1:]
    if projection is None:
        projection = np.eye(p * channels) / np.sqrt(length2)
    total = np.zeros((len(a), len(b)))
    for h in range(1, memory - p + 2):
        lags = slice(h - 1, h - 1 + p)
        total += (
            amplitude * np.exp(-h * decay) * gaussian_kernel(a[:, lags], b[:, lags], projection)
        )
    return total


def dense_gp(kernel, train, y, noise, test):
    """Posterior mean and covariance (without noise) at `test`, and J. kernel(a, b) is a matrix."""
    covariance = kernel(train, train) + noise * np.eye(len(y))
    cross = kernel(test, train)
    alpha = np.linalg.solve(covariance, y)
    posterior = kernel(test, test) - cross @ np.linalg.solve(covariance, cross.T)
    cost = 0.5 * (y @ alpha + np.linalg.slogdet(covariance)[1] + len(y) * np.log(2 * np.pi))
    return cross @ alpha, posterior, cost


def central_differences(function, point, step=1e-5):
    """The gradient of a scalar function of a vector."""
    moves = step * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / (
        2 * step
    )

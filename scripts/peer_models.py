"""Other libraries' models behind one interface, for benchmark_peers.py.

Each `fit_*` takes standardised u (n, m) and y (n,) and returns `run(u, y_init) -> y`, a free run.
"""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

MOST_CANDIDATES = 3000  # polynomial terms to select from


class Peer(NamedTuple):
    modules: tuple[str, ...]  # imported before the clock starts
    fit: Callable
    axes: dict[str, tuple]  # the values of each setting, in order
    starts: tuple[dict, ...]  # where the search begins


def selection_rows(u, lags, degree, terms, work):
    """How many rows a selection of polynomial terms can afford; ValueError if it is senseless."""
    candidates = math.comb(lags * (u.shape[1] + 1) + degree, degree)
    if candidates > MOST_CANDIDATES or terms >= 2 * candidates or terms > len(u) / 3:
        raise ValueError("too many terms")
    terms = min(terms, candidates - 1)
    return slice(max(int(work / (candidates * terms)), 2000)), terms


def fit_sysidentpy(u, y, final, lags, degree, terms):
    """FROLS selects polynomial terms; least squares then sets their weights on all the rows."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares
    from sysidentpy.utils.information_matrix import build_lagged_matrix

    rows, terms = selection_rows(u, lags, degree, terms, 5e8 if final else 4e7)
    model = FROLS(
        ylag=lags,
        xlag=lags if u.shape[1] == 1 else [list(range(1, lags + 1))] * u.shape[1],
        order_selection=False,
        n_terms=terms,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree=degree),
    )
    model.fit(X=u[rows], y=y[rows, None])
    if rows.stop < len(y):
        layout = model.ylag, model.xlag, model.model_type
        lagged = build_lagged_matrix(u, y[:, None], model.xlag, model.ylag, model.model_type)
        chosen = model.basis_function.fit(lagged, model.max_lag, *layout, model.pivv[:terms])
        model.theta = np.linalg.lstsq(chosen, y[model.max_lag :, None])[0]
    return from_last(model.max_lag, lambda u, start: model.predict(X=u, y=start[:, None])[:, 0])


def fit_fastcan(u, y, final, lags, degree, terms, multistep):
    """Canonical correlation selects polynomial terms; `multistep` refines on the free run."""
    from fastcan.narx import make_narx

    rows, terms = selection_rows(u, lags, degree, terms, 1.5e9 if final else 1e8)
    model = make_narx(u[rows], y[rows], terms, lags, degree, verbose=0).fit(u, y)
    if multistep:
        rows = slice(max((1_000_000 if final else 100_000) // terms, 1000))
        weights = np.append(model.coef_, model.intercept_)
        model.fit(u[rows], y[rows], coef_init=weights, max_nfev=30 if final else 15)
    return from_last(model.max_delay_, lambda u, start: model.predict(u, y_init=start))


def fit_sklearn(u, y, final, lags, whiten, length_scale, centres, ridge):
    """Ridge regression on the lags and on Nystroem features of a Gaussian kernel."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge

    x, target = lag_matrix(u, y, lags)
    metric = kernel_metric(x, whiten) / (length_scale * np.sqrt(x.shape[1]))
    kernel = Nystroem(gamma=1.0, n_components=min(centres, len(x)), random_state=0)
    features = np.hstack([1e3 * x, kernel.fit_transform(x @ metric)])  # the lags go unpenalised
    model = Ridge(ridge, copy_X=False).fit(features, target)
    linear, kernel_weights = np.split(model.coef_, [x.shape[1]])
    weights = model.intercept_, 1e3 * linear, kernel.normalization_.T @ kernel_weights
    return kernel_model(lags, metric, kernel.components_, *weights)


def fit_gpytorch(u, y, final, lags, whiten, centres):
    """SGPR with a length-scale for each lag and a linear mean, by L-BFGS on a subset of rows.

    The weights are then solved on all the rows, with a flat prior on the linear mean.
    """
    import gpytorch
    import torch

    x, target = lag_matrix(u, y, lags)
    ones = np.ones((len(x), 1))
    residual = target - np.hstack([ones, x]) @ np.linalg.lstsq(np.hstack([ones, x]), target)[0]
    metric = kernel_metric(x, whiten)
    rows = np.random.default_rng(0).permutation(len(x))[: 4000 if final else 1000]
    points, values = torch.tensor(x[rows] @ metric), torch.tensor(residual[rows] / residual.std())

    class SparseGP(gpytorch.models.ExactGP):
        def __init__(self):
            floor = gpytorch.constraints.GreaterThan(1e-6)
            super().__init__(
                points, values, gpytorch.likelihoods.GaussianLikelihood(noise_constraint=floor)
            )
            self.mean = gpytorch.means.LinearMean(x.shape[1])
            torch.nn.init.zeros_(self.mean.weights), torch.nn.init.zeros_(self.mean.bias)
            self.gaussian = gpytorch.kernels.RBFKernel(ard_num_dims=x.shape[1])
            self.gaussian.lengthscale = 1.5 * math.sqrt(x.shape[1])
            self.scaled = gpytorch.kernels.ScaleKernel(self.gaussian)
            self.kernel = gpytorch.kernels.InducingPointKernel(
                self.scaled, points[:centres].clone(), self.likelihood
            )

        def forward(self, inputs):
            return gpytorch.distributions.MultivariateNormal(self.mean(inputs), self.kernel(inputs))

    model = SparseGP().double()
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.LBFGS(
        model.parameters(), max_iter=200 if final else 50, line_search_fn="strong_wolfe"
    )

    def loss():
        optimiser.zero_grad()
        value = -evidence(model(points), values)
        value.backward()
        return value

    with contextlib.suppress(RuntimeError):  # a failed factorisation ends the optimisation there
        optimiser.step(loss)
    with torch.no_grad():
        inverse_length = 1 / (math.sqrt(2) * model.gaussian.lengthscale.numpy())
        inducing, ratio = (
            model.kernel.inducing_points,
            float(model.likelihood.noise / model.scaled.outputscale),
        )
        prior = model.gaussian(inducing).to_dense().numpy() + 1e-12 * np.eye(len(inducing))
        kernels = model.gaussian(torch.tensor(x @ metric), inducing).to_dense().numpy()
    penalty = np.pad(math.sqrt(ratio) * np.linalg.cholesky(prior).T, ((0, 0), (1 + x.shape[1], 0)))
    regressors = np.vstack([np.hstack([ones, x, kernels]), penalty])
    weights = np.linalg.lstsq(regressors, np.pad(target, (0, len(penalty))), rcond=1e-14)[0]
    linear, kernel_weights = np.split(weights[1:], [x.shape[1]])
    return kernel_model(
        lags,
        metric * inverse_length,
        inducing.detach().numpy() * inverse_length,
        weights[0],
        linear,
        kernel_weights,
    )


def fit_jax_sysid(u, y, states, seed):
    """A state-space model of all the outputs y (n, q), with a residual network of sigmoid units.

    It takes 1,000 steps of Adam and 1,000 of L-BFGS on the last 8,000 samples. In a new record,
    the library's own smoother finds the first state from the given outputs.
    """
    import jax
    from jax_sysid.models import Model

    random, (m, q), units = np.random.default_rng(seed), (u.shape[1], y.shape[1]), 6

    def following(x, u, params):
        bent = jax.nn.sigmoid(params[3] @ x + params[4] @ u + params[5])
        return params[0] @ x + params[1] @ u + params[6] @ bent + params[7]

    def output(x, u, params):
        return params[2] @ x + params[10] @ jax.nn.sigmoid(params[8] @ x + params[9]) + params[11]

    shapes = [(states, m), (q, states), (units, states), (units, m), units, (states, units), states]
    shapes += [(units, states), units, (q, units), q]
    sizes = 0.1, 0.1, 0.1, 0.5, 0.0, 0.5, 0.0, 0.5, 0.0, 0.5, 0.0
    weights = [size * random.normal(size=shape) for size, shape in zip(sizes, shapes, strict=True)]
    model = Model(states, q, m, state_fcn=jax.jit(following), output_fcn=jax.jit(output))
    model.init(params=[0.5 * np.eye(states), *weights])
    model.loss(rho_x0=1e-4, rho_th=1e-4)
    model.optimization(adam_epochs=1000, lbfgs_epochs=1000, iprint=-1)
    with contextlib.redirect_stdout(None):
        model.fit(y[-8000:], u[-8000:])

    def run(u, y_init):
        first = model.learn_x0(u[: len(y_init)], y_init, verbosity=False)
        return np.asarray(model.predict(first, u)[0])

    return run


def lag_matrix(u, y, lags):
    """Rows [y(t - lags .. t - 1), u(t - lags .. t)], and y(t)."""
    windows = np.lib.stride_tricks.sliding_window_view
    inputs = windows(u.ravel(), (lags + 1) * u.shape[1])[:: u.shape[1]]
    return np.hstack([windows(y[:-1], lags), inputs]), y[lags:]


def kernel_metric(x, whiten):
    """The identity, or the map to uncorrelated lags, which shows a kernel rates of change."""
    if not whiten:
        return np.eye(x.shape[1])
    variances, axes = np.linalg.eigh(np.cov(x.T))
    return axes / np.sqrt(variances + 1e-9)


def kernel_model(lags, *terms):
    """The free run of a kernel expansion, compiled: neither library has a fast one."""
    metric, centres, bias, linear, kernel_weights = terms
    arrays = [
        np.ascontiguousarray(each, float) for each in (metric.T, centres, linear, kernel_weights)
    ]
    return from_last(
        lags,
        lambda u, start: run_expansion(np.ascontiguousarray(u), start.copy(), float(bias), *arrays),
    )


@numba.njit("f8[:](f8[:, ::1], f8[::1], f8, f8[:, ::1], f8[:, ::1], f8[::1], f8[::1])", cache=True)
def run_expansion(u, start, bias, metric, centres, linear, kernel_weights):
    """y(t) = bias + linear · x + Σ kernel_weights exp(-|metric x - centre|²)."""
    lags, y, norms = len(start), np.empty(len(u)), (centres**2).sum(axis=1)
    y[:lags] = start
    for t in range(lags, len(u)):
        x = np.concatenate((y[t - lags : t], u[t - lags : t + 1].ravel()))
        z = metric @ x
        y[t] = bias + linear @ x + kernel_weights @ np.exp(2 * (centres @ z) - norms - z @ z)
    return y


def from_last(lags, run):
    """Start a free run from the last `lags` of the given outputs."""

    def from_window(u, y_init):
        first = len(y_init) - lags
        return np.concatenate([y_init[:first], run(u[first:], y_init[first:])])

    return from_window


LAGS = (1, 2, 3, 5, 8, 12, 20, 30)
POLYNOMIAL = {"lags": LAGS, "degree": (1, 2, 3, 4), "terms": (5, 10, 20, 40, 80, 160)}
POLYNOMIAL_STARTS = (
    {"lags": 3, "degree": 1, "terms": 10},
    {"lags": 3, "degree": 2, "terms": 20},
    {"lags": 5, "degree": 3, "terms": 20},
    {"lags": 12, "degree": 2, "terms": 40},
)
PEERS = {
    "SysIdentPy": Peer(
        ("sysidentpy.model_structure_selection",), fit_sysidentpy, POLYNOMIAL, POLYNOMIAL_STARTS
    ),
    "fastcan": Peer(
        ("fastcan.narx",),
        fit_fastcan,
        {"multistep": (False, True)} | POLYNOMIAL,
        tuple(start | {"multistep": False} for start in POLYNOMIAL_STARTS),
    ),
    "GPyTorch": Peer(
        ("gpytorch", "torch._dynamo"),
        fit_gpytorch,
        {"lags": LAGS, "whiten": (False, True), "centres": (30, 100, 200, 400)},
        tuple({"lags": lags, "whiten": False, "centres": 100} for lags in (3, 8)),
    ),
    "scikit-learn": Peer(
        ("sklearn.kernel_approximation", "sklearn.linear_model"),
        fit_sklearn,
        {
            "lags": LAGS,
            "ridge": (1e-10, 1e-8, 1e-6, 1e-4, 1e-2, 1.0, 100.0),
            "length_scale": (0.5, 1, 2, 4, 8, 16),
            "whiten": (False, True),
            "centres": (100, 300, 1000),
        },
        tuple(
            {"lags": lags, "ridge": ridge, "length_scale": 2, "whiten": False, "centres": 300}
            for lags in (3, 12)
            for ridge in (1e-6, 1.0)
        ),
    ),
}

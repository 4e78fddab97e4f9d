"""ML-II: the hyperparameters that minimise J for one kernel."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from streamgp.compiled import Floats, Ints, single_threaded_blas
from streamgp.exact.posterior import Posterior, SingularCovariance
from streamgp.kernels.base import Kernel

SIMPLEX_TOLERANCES = {"xatol": 1e-4, "fatol": 1e-4}
# σn² over the prior variance. Below the floor, rounding in K would pass for signal.
_NOISE_RATIO_LIMITS = (1e-12, 1e6)
# σn² over the targets' mean square. Without it, noise-free data would take the amplitude down
# along with the noise, and the error bars away from the data with it.
_LEAST_NOISE = 1e-10
_FIRST_NOISE_RATIO = 0.03
_FIRST_REACHES = (2.0, 0.2, 20.0)
_LOG_RANGE = 30.0  # how far a positive parameter may move from its start
_THREADED_FROM = 700  # samples


class Optimum(NamedTuple):
    theta: Floats
    cost: float


def blas_threads(samples: int) -> AbstractContextManager[Any]:
    """Several threads only where the factorisation is large enough to gain from them."""
    return single_threaded_blas() if samples < _THREADED_FROM else nullcontext()


def spread_rows(kernel: Kernel, count: int, wanted: int) -> Ints:
    """`wanted` of `count` rows from all over the record, in runs long enough to share pieces."""
    run = max(2 * (kernel.terms - 1), 1)
    firsts = run * np.random.default_rng(0).permutation(-(-count // run))
    rows = (firsts[:, None] + np.arange(run)).ravel()
    return np.sort(rows[rows < count][:wanted])


class Objective:
    """J on a set of windows, and two ways down it.

    Both work on coordinates: log θ where θ must be positive, otherwise θ.
    """

    def __init__(self, kernel: Kernel, windows: Floats, targets: Floats) -> None:
        self.kernel, self.train, self.targets = kernel, kernel.prepare(windows), targets
        self._positive = np.append(kernel.positive, True)
        self._power = float(np.mean(targets**2)) or 1.0
        self._range = np.where(self._positive, _LOG_RANGE, np.inf)
        # Rounding moves the eigenvalues of K by about √n ε.
        self._least_noise_ratio = _NOISE_RATIO_LIMITS[0] * math.sqrt(len(targets))

    def coordinates(self, theta: Floats) -> Floats:
        return np.log(theta, out=theta.copy(), where=self._positive)

    def theta(self, coordinates: Floats) -> Floats:
        return np.exp(coordinates, out=coordinates.copy(), where=self._positive)

    def posterior(self, theta: Floats) -> Posterior:
        return Posterior(self.kernel, theta, self.train, self.targets)

    def cost(self, theta: Floats) -> float:
        try:
            return self.posterior(theta).cost()
        except SingularCovariance:
            return math.inf

    def starts(self, count: int) -> list[Floats]:
        """Starts with short and long length-scales, at the size of the targets."""
        random = np.random.default_rng(0)
        reaches = [*_FIRST_REACHES, *10 ** random.uniform(-2, 2, count)][:count]
        starts = []
        for reach in reaches:
            theta = self.kernel.start(self.train, reach, random)
            level, _ = self.kernel.level(theta, self.train)
            theta[self.kernel.amplitude_index] *= self._power / level
            starts.append(np.append(theta, _FIRST_NOISE_RATIO * self._power))
        return starts

    def nelder_mead(self, start: Floats) -> Optimum:
        """The simplex method on all the coordinates."""
        first = self.coordinates(self._above_noise_floor(start))
        with np.errstate(all="ignore"):  # a vertex that overflows has an infinite J, and loses
            found = minimize(
                lambda coordinates: self.cost(self.theta(coordinates)),
                first,
                method="Nelder-Mead",
                options={**SIMPLEX_TOLERANCES, "maxfev": 500 * len(start)},
            )
        # Noise-free data lead the simplex to the edge of what can be factorised.
        last = np.clip(found.x, first - self._range, first + self._range)
        theta = self._above_noise_floor(self.theta(last))
        return Optimum(theta, self.cost(theta))

    def _above_noise_floor(self, theta: Floats) -> Floats:
        level, _ = self.kernel.level(theta[:-1], self.train)
        floor = max(self._least_noise_ratio * level, _LEAST_NOISE * self._power)
        return np.append(theta[:-1], max(theta[-1], floor))

    def profiled(self, point: Floats) -> tuple[Optimum, Floats]:
        """The best θ on a ray, and the gradient of its J by `point`.

        `point` is the coordinates without the amplitude, and with σn² as a share of the prior
        variance. The common scale of K and σn² has a closed form, yᵀΣ⁻¹y / n, and solving for it
        removes the narrowest valley of J.
        """
        amplitude = self.kernel.amplitude_index
        theta = self.theta(np.concatenate([point[:amplitude], [0.0], point[amplitude:]]))
        level, level_gradient = self.kernel.level(theta[:-1], self.train)
        theta[amplitude] /= level
        posterior = self.posterior(theta)
        scale = max(posterior.misfit / len(self.targets), _LEAST_NOISE * self._power / theta[-1])
        gradient = posterior.gradient(scale)
        # Where σn² is held at its least, raising its share lowers the amplitude. Elsewhere the
        # scale is at its best, and the two derivatives are opposite anyway.
        gradient[-1] = -gradient[amplitude]
        gradient[:-1] -= gradient[amplitude] * level_gradient
        theta[[amplitude, -1]] *= scale
        return Optimum(theta, posterior.cost(scale)), np.delete(gradient, amplitude)

    def gradient_descent(self, start: Floats) -> Optimum:
        """L-BFGS-B on `profiled`."""
        count, amplitude = len(self.targets), self.kernel.amplitude_index
        point = self.coordinates(start)
        point[-1] -= math.log(self.kernel.level(start[:-1], self.train)[0])
        low, high = point - self._range, point + self._range
        high[:-1] = np.minimum(high[:-1], np.log(self.kernel.largest))
        low[-1], high[-1] = np.log([self._least_noise_ratio, _NOISE_RATIO_LIMITS[1]])
        visited: list[Optimum] = []

        def per_sample(point: Floats) -> tuple[float, Floats]:
            # The first step is as long as the gradient, so that must not grow with n.
            optimum, gradient = self.profiled(point)
            visited.append(optimum)
            return optimum.cost / count, gradient / count

        minimize(
            per_sample,
            np.delete(point, amplitude),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(np.delete(np.minimum(low, high), amplitude), np.delete(high, amplitude)),
            options={"gtol": 3e-3 / count, "ftol": 1e-5 / count, "maxfun": 500, "maxls": 10},
        )
        return min(visited, key=lambda optimum: optimum.cost)


Optimizer = Callable[[Objective, Floats], Optimum]
OPTIMIZERS: dict[str, Optimizer] = {
    "gradient": Objective.gradient_descent,
    "nelder-mead": Objective.nelder_mead,
}


def search(
    kernel: Kernel, windows: Floats, targets: Floats, optimizer: Optimizer, starts: int
) -> Optimum:
    """The lowest J that `optimizer` reaches from several starts.

    J costs n³, so the starts compete on a pilot sample and only the winner goes on to all the data.
    """
    objective = Objective(kernel, windows, targets)
    thetas = objective.starts(starts)
    pilot_size = max(min(len(targets) // 3, 600), 25 * len(thetas[0]), 100)
    if 2 * pilot_size <= len(targets):
        rows = spread_rows(kernel, len(targets), pilot_size)
        pilot = Objective(kernel, windows[rows], targets[rows])
        with blas_threads(pilot_size):
            optima = [optimizer(pilot, theta) for theta in thetas]
        # A pilot that saw little but noise may end on a plateau, which no search leaves.
        telling = {
            round(cost, 1): theta
            for theta, cost in optima
            if cost < _white_noise_cost(pilot.targets) - 0.25 * pilot_size
        }
        if telling:
            thetas = list(telling.values())
            thetas = [min(thetas, key=objective.cost)] if len(thetas) > 1 else thetas
    return min((optimizer(objective, theta) for theta in thetas), key=lambda found: found.cost)


def _white_noise_cost(targets: Floats) -> float:
    variance = float(targets.var())
    return 0.5 * len(targets) * math.log(2 * math.pi * math.e * variance) if variance else -math.inf

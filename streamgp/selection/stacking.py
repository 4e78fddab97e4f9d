"""The one rule for comparing models: weights that minimise the held-out error of their average.

    minimise  wᵀ (G + ridge · diag G) w    over w ≥ 0 with Σ w = 1

G holds the mean products of the candidates' errors. The ridge is inversely proportional to the
number of independent errors. With many, the weight goes to whatever is best; with few, validation
cannot tell candidates apart, and the weight is spread by their inverse squared errors.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from streamgp.compiled import Floats
from streamgp.selection.correlation import autocorrelation_time

_RIDGE, _LARGEST_RIDGE = 10.0, 1.0
EXACT = 1e-5  # a standardised error below which more digits earn nothing
WORTHWHILE = 0.03  # the share of the objective that further members must take off


class Stack(NamedTuple):
    products: Floats  # G (K, K)
    ridge: float

    @classmethod
    def of(cls, errors: Floats) -> "Stack":
        """From errors (K, n)."""
        count = max(errors.shape[1], 1)
        products = errors @ errors.T / count + EXACT**2
        independent = count / autocorrelation_time(errors[products.diagonal().argmin()])
        return cls(products, min(_RIDGE / independent, _LARGEST_RIDGE))

    def objective(self, weights: Floats) -> float:
        return float(weights @ self._penalised @ weights)

    def weights(self) -> Floats:
        # The minimum of |R w|² + (Σ w - 1)² over w ≥ 0 is a multiple of the constrained one.
        root = np.linalg.cholesky(self._penalised / self.products.diagonal().min()).T
        target = np.append(np.zeros(len(root)), 1.0)
        weights = nnls(np.vstack([root, np.ones(len(root))]), target, maxiter=100 * len(root))[0]
        return weights / weights.sum()

    def gains_on(self, first: int, share: float = WORTHWHILE) -> bool:
        """Whether the candidates after the `first` ones are worth their cost."""
        alone = Stack(self.products[:first, :first], self.ridge)
        return self.objective(self.weights()) < (1 - share) * alone.objective(alone.weights())

    @property
    def _penalised(self) -> Floats:
        return self.products + self.ridge * np.diag(self.products.diagonal())

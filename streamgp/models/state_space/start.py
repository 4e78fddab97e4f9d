"""The state at the start of a record: at rest, unless the first output says otherwise."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.state_space import kalman
from streamgp.models.state_space.network import Network

_BREADTH = 2.0  # times the covariance of the training states
_JITTER = 0.01  # of their variances, for the directions that training never visited


class Start(NamedTuple):
    """What training showed of the states."""

    regression: Floats  # (n, m + 1): the typical state, given [v; 1]
    covariance: Floats  # (n + 1, n + 1): of [x; d] around it
    newton: Floats  # (n, n): (I - A)⁻¹ for the average A, without the integrator
    variances: Floats  # (2,): of the first output, at rest and in motion

    @classmethod
    def of(
        cls, average: Floats, features: Floats, colour: float, noise: float, integrating: bool
    ) -> "Start":
        """From the average Jacobian, the features, and the variances of d and of the noise."""
        n = len(average) - 1
        free, given = n - integrating, features[:, n : average.shape[1] + 1]
        states = features[:, :n] * (np.arange(n) < free)  # d takes up an integrator's level
        regression = np.linalg.lstsq(given, states, rcond=1e-6)[0]
        left = states - given @ regression
        covariance, newton = np.zeros((n + 1, n + 1)), np.zeros((n, n))
        covariance[:n, :n] = _BREADTH * left.T @ left / len(left)
        covariance += np.diag(np.append(_JITTER * states.var(axis=0), colour))
        newton[:free, :free] = np.linalg.pinv(np.eye(free) - average[:free, :free])
        moving = np.mean((left @ average[n, :n]) ** 2)
        variances = colour + noise + np.array([0.0, moving])
        return cls(np.array(regression.T, float, order="C"), covariance, newton, variances)

    def typical(self, inputs: Floats) -> Floats:
        return self.regression @ np.append(inputs, 1.0)

    def rest(self, network: Network, inputs: Floats) -> tuple[Floats, float]:
        """The state at which constant inputs v hold the network, and its output there."""
        z = np.concatenate([self.typical(inputs), inputs, np.ones(1 + len(network.units))])[None]
        output = kalman.rest(*network, self.newton, z)
        return z[0, : network.order], output

    def log_odds(self, off_rest: Any, off_typical: Any) -> Any:
        """That the plant is in motion, given how far its first output is from either guess."""
        resting, moving = self.variances.tolist()
        squares = off_rest * off_rest / resting - off_typical * off_typical / moving
        return 0.5 * (squares + math.log(resting / moving))

"""A whole model from one step and its derivatives, by plain loops."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.interface import LinearSystem, Model, OperatingPoint, State
from streamgp.models.steady import EXACT, input_by_steady_states, settle


class StepJacobians(NamedTuple):
    """Derivatives of a step that takes in its outputs, in coordinates x of the family's choice:

    dx(t + 1) = A dx + B dsample,    dmean(t) = C dx + D dsample

    B (d, S) and D (k, S) have a column for every signal. Those of the outputs are zero in D.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats


class StepModel(Model):
    """A family that gives `start`, `step`, `step_jacobians`, `trace`, `size` and `reads`.

    All else works from those, slowly. Replace whatever has to be fast by a compiled version.
    The variance takes the one-step errors as white, and the parameters as exact.
    """

    @abstractmethod
    def step(self, state: State, sample: Floats) -> tuple[Floats, State]:
        """`run` for one sample (S,): the mean (k,), and the next state."""

    @abstractmethod
    def step_jacobians(self, state: State, sample: Floats) -> StepJacobians:
        """At that step, as if any missing output had been measured at its prediction."""

    def run(self, state: State, record: Floats) -> tuple[Floats, State]:
        means = np.empty((len(record), len(self.outputs)))
        with np.errstate(over="ignore", invalid="ignore"):
            for t, sample in enumerate(record):
                means[t], state = self.step(state, sample)
        return means, state

    def ahead(self, state: State, record: Floats, horizon: int) -> Floats:
        if horizon == 1:
            return self.run(state, record)[0]
        unknown = self._unmeasured(record)
        means = np.empty((len(record), len(self.outputs)))
        # The first free run gives every time up to the horizon; each later one gives its last.
        means[:horizon] = self.run(state, unknown[:horizon])[0]
        for t in range(horizon, len(record)):
            state = self.run(state, record[t - horizon, None])[1]
            means[t] = self.run(state, unknown[t - horizon + 1 : t + 1])[0][-1]
        return means

    def moments(self, state: State, record: Floats, horizon: int = 1) -> tuple[Floats, Floats]:
        """Linearised along the record. An unmeasured output feeds its error back."""
        own, noise = list(self.outputs), self.noise_std**2
        missing, variances = np.isnan(record[:, own]), np.empty((len(record), len(own)))
        # The state's error covariance, were the last 0, 1, ... samples unmeasured.
        covariances: list[Floats] = []
        with np.errstate(over="ignore", invalid="ignore"):
            for t, (a, b, c, _) in enumerate(self._along(state, record)):
                covariances = covariances or [np.zeros_like(a)]
                variances[t] = noise + np.einsum("ki,ij,kj->k", c, covariances[-1], c)
                sources = [(covariances[0], b[:, own] * missing[t])]
                sources += [(earlier, b[:, own]) for earlier in covariances[: horizon - 1]]
                covariances = [
                    (a + gain @ c) @ earlier @ (a + gain @ c).T + (gain * noise) @ gain.T
                    for earlier, gain in sources
                ]
        return self.ahead(state, record, horizon), variances

    def paths(
        self, state: State, record: Floats, count: int, random: np.random.Generator
    ) -> Floats:
        own, unknown = list(self.outputs), self._unmeasured(record)
        paths = self.noise_std * random.standard_normal((count, len(record), len(own)))
        with np.errstate(over="ignore", invalid="ignore"):
            for path in paths:
                now = state
                for t, sample in enumerate(record.copy()):
                    drawn = self.step(now, unknown[t])[0] + path[t]
                    path[t] = sample[own] = np.where(np.isnan(sample[own]), drawn, sample[own])
                    now = self.step(now, sample)[1]
        return paths

    def jacobians(self, state: State, record: Floats) -> Floats:
        """Before the record, the derivatives of its first step stand in."""
        lags = self.jacobian_lags
        out = np.empty((len(record), len(self.outputs), record.shape[1], lags))
        effects: list[Floats] = []  # of the samples 1, 2, ... steps back on the state, (d, S) each
        for t, (a, b, c, d) in enumerate(self._along(state, record)):
            while len(effects) < lags - 1:
                effects.append(a @ effects[-1] if effects else b)
            out[t] = np.dstack([d, *(c @ effect for effect in effects)])
            effects = [b, *(a @ effect for effect in effects)][: lags - 1]
        return out

    def steady_state(self, point: OperatingPoint) -> OperatingPoint | None:
        settled = settle(self, point, EXACT)
        return settled[0] if settled and settled[1] else None

    def steady_input(self, point: OperatingPoint) -> OperatingPoint | None:
        return input_by_steady_states(self, point)

    def linearise(self, point: OperatingPoint, steady: bool) -> LinearSystem:
        record, q = point.record(self.memory + 1), len(point.y)
        state = self.run(self.start(record), record[:-1])[1]
        a, b, c, d = self.step_jacobians(state, record[-1])
        gain = b[:, list(self.outputs)]  # a free run takes in its own prediction
        return LinearSystem(a + gain @ c, (b + gain @ d)[:, q:], c, d[:, q:], gain)

    def _along(self, state: State, record: Floats) -> Iterator[StepJacobians]:
        for sample in record:
            yield self.step_jacobians(state, sample)
            state = self.step(state, sample)[1]

    def _unmeasured(self, record: Floats) -> Floats:
        unknown = record.copy()
        unknown[:, list(self.outputs)] = np.nan
        return unknown

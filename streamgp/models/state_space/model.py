"""A state-space model of one output, with its disturbance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from streamgp.compiled import Flags, Floats, Ints, bound
from streamgp.models.expressions import Expression
from streamgp.models.interface import (
    DIVERGED,
    LinearSystem,
    Model,
    OperatingPoint,
    Runner,
    first_values,
)
from streamgp.models.state_space import equilibrium, kalman, tracing
from streamgp.models.state_space.kalman import Filter
from streamgp.models.state_space.network import Network
from streamgp.models.state_space.start import Start
from streamgp.models.steady import input_by_steady_states
from streamgp.threads import cached_property

_NO_SHOCKS = np.empty(0)
_FORGOTTEN = 1e-3  # of a mode's first size
_MOST_LAGS = 256
_PIECE = 4096  # samples at a time, which bounds the memory


class FilterState(NamedTuple):
    hidden: Floats  # see `kalman`
    past: Floats  # (longest delay + 1, m): the inputs, newest first


@dataclass(frozen=True, eq=False)
class StateSpace(Model):
    """y(t) = the network's output + d(t) + noise, clipped to the limits.

    If it integrates, the last state is a plain sum that only the output reads, and d is a random
    walk.
    """

    family = "state_space"

    output: int
    scaling: Floats  # (2, S)
    taps: Ints  # (m, 2): each input's column and delay
    network: Network
    slopes: Floats  # (h,): the units' average slopes in training
    disturbance: Floats  # its pole, and the variances of its shock and of the noise
    opening: Start
    limits: Floats  # (2,)
    spread: Floats  # (w, w): |spread · features|² is the output weights' variance over the noise's
    integrating: bool

    @cached_property
    def outputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.output,)

    @cached_property
    def filter(self) -> Filter:
        (pole, shock, noise), n = self.disturbance.tolist(), self.network.order
        linear = np.zeros((n + 2, n + 1))
        average = self.network.jacobian(self.slopes)
        linear[:n, :n], linear[n + 1, :n] = average[:n, :n], average[n, :n]
        linear[n:, n] = pole, 1.0
        offset, gain = self.scaling[:, self.output].tolist()
        numbers = np.array([shock, noise, offset, 1.0 / gain, *self.limits])
        scaling = self.scaling.take(self.taps[:, 0], axis=1)
        return Filter(*self.network, self.taps, scaling, linear, numbers)

    @cached_property
    def noise_std(self) -> Floats:  # type: ignore[override]
        return np.sqrt(self._innovation[:1]) / self.scaling[1, self.output]

    @cached_property
    def longest_lag(self) -> int:  # type: ignore[override]
        return max(int(self.taps[:, 1].max()), 1)

    @cached_property
    def memory(self) -> int:  # type: ignore[override]
        """Until its slowest mode has died away, or the most that a Jacobian covers."""
        poles = np.abs(np.linalg.eigvals(self.filter.linear[:-2, :-1]))
        slowest = np.clip(max(poles.max(), self._innovation[1]), 0.1, 1 - 1e-9)
        fading = math.log(_FORGOTTEN) / math.log(slowest) + self.network.order
        return self.longest_lag + min(math.ceil(fading), _MOST_LAGS)

    @cached_property
    def _innovation(self) -> tuple[float, float]:
        """The settled one-step variance, and the pole of the disturbance's filter."""
        pole, shock, noise = self.disturbance.tolist()
        half = (shock + (pole**2 - 1) * noise) / 2
        variance = half + math.sqrt(half**2 + shock * noise) + noise
        return variance, pole * noise / variance

    def moved(self, change: Floats) -> "StateSpace":
        """With a change (w,) of the output weights."""
        weights = self.network.weights.copy()
        weights[-1] += change
        return replace(self, network=Network(weights, self.network.units))

    # Predicting

    def start(self, record: Floats) -> FilterState:
        inputs, n = self.resting(record)[self.taps[:, 0]], self.network.order
        offset, gain = self.scaling[:, self.output]
        output = (first_values(record)[self.output] - offset) * gain
        v = self.standardised(inputs)
        typical = self.opening.typical(v)
        resting, at_rest = self.opening.rest(self.network, v)
        hidden = np.zeros(kalman.hidden_size(n))
        hidden[:n], hidden[-3] = resting, 1.0
        hidden[n + 1 : (n + 1) * (n + 2)] = self.opening.covariance.ravel()
        if output == output and self.integrating:
            hidden[n] = output - at_rest
        elif output == output:
            usual = self.network.simulate(typical, v[None])[1][0]
            moving = expit(self.opening.log_odds(output - at_rest, output - usual))
            hidden[:n] += moving * (typical - resting)
        return FilterState(hidden, np.tile(inputs, (self.longest_lag + 1, 1)))

    def standardised(self, inputs: Floats) -> Floats:
        """v for values (..., m) of the inputs that it reads."""
        return (inputs - self.filter.scaling[0]) * self.filter.scaling[1]

    def run(self, state: FilterState, record: Floats) -> tuple[Floats, FilterState]:
        out, _, state = self.filtered(state, record, False)
        return out[:, :1], state

    def filtered(
        self,
        state: FilterState,
        record: Floats,
        with_features: bool,
        columns: int = 2,
        shocks: Floats = _NO_SHOCKS,
    ) -> tuple[Floats, Floats, FilterState]:
        """`out` and `features` of `kalman.run`, and the state after the record."""
        after = FilterState(state.hidden.copy(), state.past.copy())
        features = np.empty((len(record) if with_features else 1, self.network.weights.shape[1]))
        out, record = np.empty((len(record), columns)), np.ascontiguousarray(record)
        kalman.run(tuple(self.filter), *after, record, self.output, shocks, features, out)
        return out, features, after

    def ahead(self, state: FilterState, record: Floats, horizon: int) -> Floats:
        if horizon == 1:
            return self.run(state, record)[0]
        return self._ahead(state, record, horizon, 1)[0][:, :1]

    def moments(
        self, state: FilterState, record: Floats, horizon: int = 1
    ) -> tuple[Floats, Floats]:
        if horizon == 1:
            out, features, _ = self.filtered(state, record, True)
        else:
            out, features = self._ahead(state, record, horizon, len(record))
        return out[:, :1], out[:, 1:] * self._inflation(features)

    def paths(
        self, state: FilterState, record: Floats, count: int, random: np.random.Generator
    ) -> Floats:
        paths = np.empty((count, len(record), 1))
        for path in paths:
            shocks = random.standard_normal(len(record))
            path[:] = self.filtered(state, record, False, shocks=shocks)[0][:, :1]
        return paths

    def runner(self, state: FilterState) -> Runner:
        return _Runner(self, state)

    def widening(self, state: FilterState, record: Floats) -> Floats:
        return np.sqrt(self._inflation(self.filtered(state, record, True)[1]))

    def _inflation(self, features: Floats) -> Floats:
        """(N, 1): what the output weights' uncertainty multiplies the variance by."""
        whitened = features @ self.spread.T
        return 1.0 + np.einsum("tf,tf->t", whitened, whitened)[:, None]

    def _ahead(
        self, state: FilterState, record: Floats, horizon: int, rows: int
    ) -> tuple[Floats, Floats]:
        records = np.array([record, record])
        records[1, :, self.output] = np.nan
        out, features = np.empty((len(record), 2)), np.empty((rows, self.network.weights.shape[1]))
        copies = state.hidden.copy(), state.past.copy()
        kalman.ahead(tuple(self.filter), *copies, records, self.output, horizon, features, out)
        return out, features

    # Derivatives and steady states

    def jacobians(self, state: FilterState, record: Floats) -> Floats:
        lags, n, inputs = self.jacobian_lags, self.network.order, len(self.taps)
        out, features, _ = self.filtered(state, record, True, n + 3)
        result = np.zeros((len(record), 1, record.shape[1], lags))
        for start in range(0, len(record), _PIECE):
            rows, own = slice(max(start - lags, 0), start + _PIECE), result[start : start + _PIECE]
            local = self.network.jacobian(self.network.unit_slopes(features[rows]))
            found = np.zeros((len(local), inputs + 1, lags))
            kalman.lag_derivatives(local, out[rows, 2:].copy(), self.disturbance[0], found)
            found = found[-len(own) :]
            own[:, 0, self.output] = found[:, -1]
            for j, (column, delay) in enumerate(self.taps.tolist()):
                units = self.scaling[1, column] / self.scaling[1, self.output]
                own[:, 0, column, delay:] = found[:, j, : lags - delay] * units
        result[np.isin(out[:, 0], self.limits)] = 0.0
        return result

    @cached_property
    def integrates(self) -> Flags:
        return np.array([self.integrating])

    def steady_state(self, point: OperatingPoint) -> OperatingPoint | None:
        if (found := self._equilibrium(point)) is None:
            return None
        y, rate, (offset, gain) = point.y.copy(), point.rate.copy(), self.scaling[:, self.output]
        following = self.network.weights @ found[0]
        if self.integrating:
            rate[self.output] = (following[-2] - found[0, self.network.order - 1]) / gain
        else:
            y[self.output] = np.clip(offset + following[-1] / gain, *self.limits)
            rate[self.output] = 0.0
        return OperatingPoint(point.u, y, rate)

    def steady_input(self, point: OperatingPoint) -> OperatingPoint | None:
        return input_by_steady_states(self, point)

    def linearise(self, point: OperatingPoint, steady: bool) -> LinearSystem:
        """With the states where the constant input holds them, or nearest to it."""
        found, n, q = self._equilibrium(point), self.network.order, len(point.y)
        slopes = self.slopes if found is None else self.network.unit_slopes(found)[0]
        local, (offset, gain) = self.network.jacobian(slopes), self.scaling[:, self.output]
        local[:, n:] *= self.filter.scaling[1]
        local[n] /= gain
        if found is not None and not self.integrating:
            level = offset + self.network.weights[n] @ found[0] / gain
            local[n] *= self.limits[0] < level < self.limits[1]
        return equilibrium.with_delays(local, self.taps - (q, 0), len(point.u))

    def _equilibrium(self, point: OperatingPoint) -> Floats | None:
        v = self.standardised(point.u[self.taps[:, 0] - len(point.y)])
        first = self.opening.rest(self.network, v)[0]
        return equilibrium.features(self.network, first, v, self.integrating)

    # The flat state

    def hidden(self, state: FilterState) -> Floats:
        return state.hidden

    def trace(
        self, past: Sequence[Expression], hidden: Expression, measured: Expression
    ) -> tuple[Expression, Expression]:
        return tracing.step(self.filter, self.output, past, hidden, measured)

    def trace_start(self, first: Expression, measured: Expression) -> Expression:
        given = self.filter, self.opening, self.output, self.integrating
        return tracing.start(*given, first, measured)

    # Describing

    def size(self, output: int) -> int:
        return int(sum(map(np.count_nonzero, self.network)))

    def reads(self, output: int) -> set[tuple[int, int]]:
        return {(column, delay) for column, delay in self.taps.tolist()}

    def describe(self, output: int) -> list[str]:
        units = len(self.network.units)
        kind = f"nonlinear ({units} units)" if units else "linear"
        order = f"order {self.network.order}{', integrating' * self.integrating}"
        return [f"{kind}, {order}, {self.size(output)} parameters", *super().describe(output)[1:]]


class _Runner(Runner):
    model: StateSpace

    def __init__(self, model: StateSpace, state: FilterState) -> None:
        self.model, self._state = model, FilterState(state.hidden.copy(), state.past.copy())
        self._scout: tuple[Any, ...] | None = None  # a second runner's state and buffers

    @property
    def state(self) -> FilterState:
        return FilterState(self._state.hidden.copy(), self._state.past.copy())

    def bind(self, signals: int) -> tuple[Floats, Floats, Callable[[], float]]:
        model, record, out = self.model, np.full((1, signals), np.nan), np.zeros((1, 2))
        features = np.empty((1, model.network.weights.shape[1]))
        given = tuple(model.filter), *self._state, record, model.output, _NO_SHOCKS, features, out
        step = bound(kalman.run, *given)

        def advance() -> float:
            step()
            record.fill(np.nan)
            mean = out.item(0)
            return mean if abs(mean) < DIVERGED else math.nan

        return record[0], out[0, :1], advance

    def next_mean(self, sample: Floats) -> Floats:
        if self._scout is None:
            scout = _Runner(self.model, self._state)
            self._scout = *scout._state, *scout.bind(len(sample))
        hidden, past, given, mean, advance = self._scout
        (hidden[:], past[:]), given[:] = self._state, sample
        advance()
        return mean.copy()

"""The filter's start and step once more, as expressions for the exports."""

from collections.abc import Sequence

import numpy as np

from streamgp.models.expressions import (
    Expression,
    concat,
    constant,
    exp,
    maximum,
    minimum,
    repeated,
    where,
)
from streamgp.models.state_space.kalman import LOST, REST_STEPS, SETTLING, Filter
from streamgp.models.state_space.network import Network
from streamgp.models.state_space.start import Start


def step(
    model: Filter, output: int, past: Sequence[Expression], hidden: Expression, measured: Expression
) -> tuple[Expression, Expression]:
    """`kalman.run` for one sample, after taking in the last sample's measurement."""
    shock, noise, offset, scale, low, high = model.numbers.tolist()
    transition, observation, k = model.linear[:-1], model.linear[-1], model.linear.shape[1]
    cross, last, age = hidden[k + k * k : -3], past[output][1], hidden[-1]
    taken = measured[output] * (last > max(low, -1e300)) * (last < min(high, 1e300))
    innovation = (last - offset) / scale - hidden[-2]
    lost = taken * (age < SETTLING + 1) * (innovation * innovation > 1.0 + LOST * hidden[-3])
    gain, age = cross * ((taken - lost) / hidden[-3]), where(lost, SETTLING, age)
    state = hidden[:k] + gain * innovation
    covariance = hidden[k : k + k * k].reshape(k, k) - gain.reshape(k, 1) * cross
    only_disturbance = np.diag(np.eye(k)[-1])
    covariance = where(age < SETTLING, covariance, covariance * only_disturbance)

    inputs = concat(past[column][delay] for column, delay in model.taps.tolist())
    network = Network(model.weights, model.units)
    result = network.trace(state[:-1], (inputs - model.scaling[0]) * model.scaling[1])
    mean, seen = result[-1] + state[-1], covariance @ observation
    after = [
        result[:-1],
        state[-1] * transition[-1, -1],
        transition @ covariance @ transition.T + shock * only_disturbance,
        transition @ seen,
        observation @ seen + noise,
        mean,
        minimum(age, SETTLING) + 1.0,
    ]
    predicted = offset + scale * mean
    predicted = maximum(predicted, low) if np.isfinite(low) else predicted
    predicted = minimum(predicted, high) if np.isfinite(high) else predicted
    return concat([predicted]), concat(after)


def start(
    model: Filter,
    opening: Start,
    output: int,
    integrating: bool,
    first: Expression,
    measured: Expression,
) -> Expression:
    """`hidden` of `StateSpace.start`."""
    network, (offset, scale) = Network(model.weights, model.units), model.numbers[2:4].tolist()
    inputs = (first[model.taps[:, 0]] - model.scaling[0]) * model.scaling[1]
    typical, value = opening.regression @ concat([inputs, 1.0]), (first[output] - offset) / scale
    state, at_rest = _rest(network, opening, typical, inputs)
    level = constant(0.0)
    if integrating:
        level = where(measured[output], value - at_rest, 0.0)
    else:
        odds = opening.log_odds(value - at_rest, value - network.trace(typical, inputs)[-1])
        state = state + where(measured[output], 1.0 / (1.0 + exp(-odds)), 0.0) * (typical - state)
    return concat([state, level, opening.covariance, np.zeros(network.order + 1), [1.0, 0.0, 0.0]])


def _rest(
    network: Network, opening: Start, x: Expression, inputs: Expression
) -> tuple[Expression, Expression]:
    """`kalman.rest`. A linear network is at rest after one step."""
    n = len(x)

    def improved(carried: Expression) -> Expression:
        x, step, inputs = carried[:n], carried[n : 2 * n], carried[2 * n : -3]
        size, length, output = carried[-3], carried[-2], carried[-1]
        tried = x + length * step
        result = network.trace(tried, inputs)
        following = opening.newton @ (result[:-1] - tried)
        total = following @ following
        better = concat([tried, following, inputs, total, minimum(1.5 * length, 1.0), result[-1]])
        return where(total < size, better, concat([carried[:-2], 0.5 * length, output]))

    first = concat([x, np.zeros(n), inputs, [1e300, 1.0, 0.0]])
    last = repeated(improved, first, REST_STEPS if len(network.units) else 2)
    return last[:n], last[-1]

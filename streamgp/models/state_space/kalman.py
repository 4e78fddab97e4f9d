"""Run a state-space model along a record, with a Kalman filter that takes in measured outputs.

The filter's state is s = [x; d], with d the disturbance. Its covariance P follows the model's
average linearisation, so the gains depend on which samples were measured, and on no value. x has
no noise of its own: the filter corrects it during a record's first `SETTLING` samples, and from
then on it is a plain simulation and only d is tracked. Where the network differs much from its
average, the corrections can feed on themselves, so a wild innovation ends them at once.

Everything that changes is one vector, `hidden`:

    s (k)    P (k, k)    A P Cᵀ (k)    C P Cᵀ + R    the last prediction    the record's age

The entries after P are what a measurement of the last sample needs, so it may arrive a step late.
"""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel, summing_kernel
from streamgp.models.state_space.network import evaluate

SETTLING = 256  # samples
LOST = 100.0  # a squared innovation is wild beyond the output's variance and this many of its own
REST_STEPS = 24
# Entries of Filter.numbers.
SHOCK, NOISE, OFFSET, SCALE, LOW, HIGH = range(6)


class Filter(NamedTuple):
    """The arrays that the kernels read."""

    weights: Floats
    units: Floats
    taps: Ints  # (m, 2): each input's column and delay
    scaling: Floats  # (2, m): its offset and 1 / scale
    linear: Floats  # (k + 1, k): the average transition A of s, and then C
    numbers: Floats  # the variances of shock and noise; the output's offset, scale and limits


def hidden_size(order: int) -> int:
    return (order + 1) * (order + 3) + 3


@summing_kernel
def _predict_covariance(linear: Floats, hidden: Floats, work: Floats) -> float:
    """P becomes A P Aᵀ, and A P Cᵀ is stored. Returns C P Cᵀ."""
    k = linear.shape[1]
    for r in range(k + 1):
        for j in range(k):
            total = 0.0
            for i in range(k):
                total += linear[r, i] * hidden[np.uint64(k + j * k + i)]
            work[r, j] = total
    for r in range(k + 1):
        for j in range(r + 1):
            total = 0.0
            for i in range(k):
                total += work[r, i] * linear[j, i]
            if r < k:
                hidden[k + r * k + j] = hidden[k + j * k + r] = total
            elif j < k:
                hidden[k + k * k + j] = total
    return total


@kernel
def run(
    fields: tuple,
    hidden: Floats,
    past: Floats,
    record: Floats,
    output: int,
    shocks: Floats,
    features: Floats,
    out: Floats,
) -> None:
    """Move `hidden` and the inputs' `past` (lags, m) along a record, in place.

    out (N, 2 or 2 + k) gets the mean, its variance and the Kalman gain. features (N or 1, w) gets
    those of the network. If there are shocks (N,), a missing output is drawn with them, and `out`
    gets the draw.
    """
    weights, units, taps, scaling, linear, numbers = fields
    k, inputs = linear.shape[1], taps.shape[0]
    order, cross = k - 1, k + k * k
    result, work = np.empty(k), np.empty((k + 1, k))
    low, high, gain_y = numbers[LOW], numbers[HIGH], 1.0 / numbers[SCALE]
    for t in range(record.shape[0]):
        row = min(t, features.shape[0] - 1)
        for j in range(inputs):
            for lag in range(past.shape[0] - 1, 0, -1):
                past[lag, j] = past[lag - 1, j]
            if not np.isnan(record[t, taps[j, 0]]):
                past[0, j] = record[t, taps[j, 0]]
            features[row, order + j] = (past[taps[j, 1], j] - scaling[0, j]) * scaling[1, j]
        for i in range(order):
            features[row, i] = hidden[i]
        features[row, order + inputs] = 1.0
        evaluate(weights, units, features, row, result)
        mean = result[order] + hidden[order]
        for i in range(order):
            hidden[i] = result[i]
        hidden[order] *= linear[order, order]

        first = 0 if hidden[-1] < SETTLING else order
        if hidden[-1] == SETTLING:
            for i in range(k, cross + order):
                hidden[i] = hidden[i] if i == cross - 1 else 0.0
        if first:  # only d is uncertain
            variance, pole = hidden[cross - 1] + numbers[NOISE], linear[order, order]
            hidden[cross + order] = pole * hidden[cross - 1]
            hidden[cross - 1] *= pole * pole
        else:
            variance = _predict_covariance(linear, hidden, work) + numbers[NOISE]
        hidden[cross - 1] += numbers[SHOCK]
        hidden[-3], hidden[-2], hidden[-1] = variance, mean, min(hidden[-1], SETTLING) + 1.0

        value = record[t, output]
        predicted = numbers[OFFSET] + numbers[SCALE] * mean
        if shocks.size:
            if np.isnan(value):
                value = predicted + numbers[SCALE] * np.sqrt(variance) * shocks[t]
            predicted = value
        out[t, 0] = low if predicted < low else high if predicted > high else predicted
        out[t, 1] = variance * numbers[SCALE] ** 2
        taken = low < value < high  # a saturated output only says that the truth lies beyond
        innovation = (value - numbers[OFFSET]) * gain_y - mean
        if taken and first == 0 and innovation**2 > 1.0 + LOST * variance:
            taken, hidden[-1] = False, SETTLING
        for i in range(out.shape[1] - 2):
            out[t, 2 + i] = hidden[cross + i] / variance if taken else 0.0
        if taken:
            for i in range(first, k):
                gain = hidden[cross + i] / variance
                hidden[i] += gain * innovation
                for j in range(first, k):
                    hidden[k + i * k + j] -= gain * hidden[cross + j]
            for i in range(first, k):
                hidden[cross + i] = 0.0


@kernel
def ahead(
    fields: tuple,
    hidden: Floats,
    past: Floats,
    records: Floats,
    output: int,
    horizon: int,
    features: Floats,
    out: Floats,
) -> None:
    """`run` from the outputs `horizon` samples back. records (2, N, S): with them, and without."""
    n, none = out.shape[0], np.empty(0)
    steps = min(horizon, n)
    path, spare = np.empty((steps, 2)), np.empty((1, features.shape[1]))
    free = records[1, :steps]
    run(fields, hidden.copy(), past.copy(), free, output, none, features[:steps], out[:steps])
    for t in range(1, n - steps + 1):
        run(fields, hidden, past, records[0, t - 1 : t], output, none, spare, path[:1])
        free, last = records[1, t : t + steps], min(t + steps, features.shape[0]) - 1
        run(fields, hidden.copy(), past.copy(), free, output, none, features[last:][:1], path)
        out[t + steps - 1, 0], out[t + steps - 1, 1] = path[-1, 0], path[-1, 1]


@kernel
def rest(weights: Floats, units: Floats, newton: Floats, z: Floats) -> float:
    """Move the state in z (1, w) to where the inputs in it hold it. Returns the output there.

    Steps of newton · (x(t + 1) - x) are taken if they get shorter, and else halved. That needs no
    solver, so an export can do the same.
    """
    order = newton.shape[0]
    result, x, step = np.empty(order + 1), np.empty(order), np.zeros(order)
    size, length, output = np.inf, 1.0, 0.0
    for i in range(order):
        x[i] = z[0, i]
    for _ in range(REST_STEPS):
        for i in range(order):
            z[0, i] = x[i] + length * step[i]
        evaluate(weights, units, z, 0, result)
        following, total = np.zeros(order), 0.0
        for i in range(order):
            for j in range(order):
                following[i] += newton[i, j] * (result[j] - z[0, j])
            total += float(following[i]) ** 2
        if total < size:
            for i in range(order):
                x[i], step[i] = z[0, i], following[i]
            size, length, output = total, min(1.5 * length, 1.0), float(result[order])
        else:
            length *= 0.5
    for i in range(order):
        z[0, i] = x[i]
    return output


@kernel
def lag_derivatives(local: Floats, gains: Floats, pole: float, out: Floats) -> None:
    """out[t, :, lag] = ∂mean(t) / ∂[v; y](t - lag), with shape (N, m + 1, lags).

    local (N, n + 1, n + m) is the network's Jacobian along the run, and gains (N, k) the filter's.
    Before the run, those of its first step stand in.
    """
    order, inputs = gains.shape[1] - 1, out.shape[1] - 1
    reach, earlier = np.empty(order + 1), np.empty(local.shape[2])
    for t in range(out.shape[0]):
        # reach = ∂mean(t) / ∂s(t - lag + 1), carried back one step at a time.
        for i in range(order):
            reach[i] = local[t, order, i]
        reach[order] = 1.0
        for j in range(inputs):
            out[t, j, 0] = local[t, order, order + j]
        for lag in range(1, out.shape[2]):
            at, measured = max(t - lag, 0), 0.0
            for i in range(order + 1):
                measured += reach[i] * gains[at, i]
            for j in range(earlier.size):
                earlier[j] = -measured * local[at, order, j]
            for i in range(order):
                for j in range(earlier.size):
                    earlier[j] += reach[i] * local[at, i, j]
            for i in range(order):
                reach[i] = earlier[i]
            reach[order] = pole * reach[order] - measured
            for j in range(inputs):
                out[t, j, lag] = earlier[order + j]
            out[t, inputs, lag] = measured

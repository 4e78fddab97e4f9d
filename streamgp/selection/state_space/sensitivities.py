"""How a state-space simulation answers to each parameter, by forward recursion.

    S(t + 1) = A(t) S(t) + route · direct(t),    S = ∂x / ∂column,    and the same for y

direct is the feature that a column multiplies, times the slope of its unit if it has one. route
says how much of that reaches each state and the output. A column moves at most four states: all
those of a dense model, or the two of its own block in a modal one.
"""

import numpy as np

from streamgp.compiled import Flags, Floats, Ints, kernel

LARGEST_DENSE = 4  # the highest order with a full A
WEIGHT, UNIT, FIRST_STATE = range(3)  # kinds of column
# The work array has a row of this length for each quantity. At constant distances, the compiler
# can see that the rows never overlap, and vectorises the loops over the columns.
_W = np.uint64(136)
_S0, _S1, _S2, _S3, _R0, _R1, _R2, _R3, _RY, _DIRECT, _Y, _LEVEL = _W * np.arange(12, dtype="u8")
_A00, _A01, _A10, _A11, _C0, _C1, _END = _W * np.arange(12, 19, dtype="u8")  # of a modal block


@kernel
def sensitivities(
    weights: Floats,
    units: Floats,
    features: Floats,
    gains: Floats,
    answers: Flags,
    entries: Ints,
    blocks: Ints,
    out: Floats,
    moved: Floats,
) -> None:
    """See `Layout.sensitivities`."""
    order, (count, size) = weights.shape[0] - 1, units.shape
    modal, local, slopes = order > LARGEST_DENSE, np.zeros((5, 4)), np.ones(count + 1)
    source, unit = np.zeros(_W, np.uint64), np.zeros(_W, np.uint64)
    for first in range(0, entries.shape[0], np.int64(_W)):
        width, row = np.uint64(min(np.int64(_W), entries.shape[0] - first)), 0
        w, padded = np.zeros(_END), np.uint64((width + 7) // 8 * 8)
        for c in range(np.int64(width)):
            kind, own, block = entries[first + c, 0], entries[first + c, 1], blocks[first + c]
            source[c], unit[c] = entries[first + c, 2], own if kind == UNIT else count
            _start_column(weights, size, kind, own, block, w[c:])
        for t in range(features.shape[0]):
            if row == out.shape[0] and t:  # the rest is not measured
                break
            if count or not t:
                _linearise(weights, units, features, t, slopes, local)
            for c in range(width):
                w[_DIRECT + c] = features[t, source[c]] * slopes[unit[c]]
            if modal:
                _step_modal(w, padded)
            else:
                _step_dense(w, padded, local)
            pole, gain, scale, answer = gains[t, 0], gains[t, 1], gains[t, 2], 1.0 * answers[t]
            for c in range(padded):
                innovation = answer * w[_Y + c] - pole * w[_LEVEL + c]
                w[_LEVEL + c], w[_Y + c] = pole * w[_LEVEL + c] + gain * innovation, innovation
            if scale > 0.0:
                for c in range(width):
                    out[row, np.uint64(first) + c] = scale * w[_Y + c]
                row += 1
            for c in range(0 if t else np.int64(width)):
                for k in range(2 if modal else order):
                    state = blocks[first + c] + k
                    began = entries[first + c, 0] == FIRST_STATE and entries[first + c, 1] == state
                    moved[state, first + c] = w[k * np.int64(_W) + c] - began


@kernel
def _start_column(weights: Floats, size: int, kind: int, own: int, block: int, w: Floats) -> None:
    """Fill in the work array from a column's place on."""
    order, step = weights.shape[0] - 1, np.int64(_W)
    states = 2 if order > LARGEST_DENSE else order
    for k in range(states + 1):
        r, place = (block + k, np.int64(_R0) + k * step) if k < states else (order, np.int64(_RY))
        w[place] = weights[r, size + own] if kind == UNIT else 1.0 * (kind == WEIGHT and r == own)
        for i in range(2 if order > LARGEST_DENSE else 0):
            w[np.int64(_A00) + (2 * k + i) * step] = weights[r, block + i]
    if kind == FIRST_STATE:
        w[(own - block) * step] = 1.0


@kernel
def _linearise(
    weights: Floats, units: Floats, features: Floats, t: int, slopes: Floats, local: Floats
) -> None:
    """The units' slopes, and A(t) in local[:4] and C(t) in local[4] for a dense model."""
    order, (count, size) = weights.shape[0] - 1, units.shape
    for j in range(count):
        flat = max(1.0 - features[t, np.uint64(size + j)] ** 2, 0.0)
        slopes[j] = flat * np.sqrt(flat)
    for r in range(order + 1 if order <= LARGEST_DENSE else 0):
        a = b = c = d = 0.0
        for j in range(count):  # z is at least three long; what lies past the order meets zeros
            through = weights[r, np.uint64(size + j)] * slopes[j]
            a, b = a + through * units[j, 0], b + through * units[j, 1]
            c, d = c + through * units[j, 2], d + through * units[j, np.uint64(order - 1)]
        at, last = np.uint64(r if r < order else 4), np.uint64(order - 1)
        local[at, 0], local[at, 1] = a + weights[r, 0], b + weights[r, 1]
        local[at, 2], local[at, 3] = c + weights[r, 2], d + weights[r, last]


@kernel
def _step_dense(w: Floats, width: np.uint64, local: Floats) -> None:
    a0, a1, a2, a3 = local[0, 0], local[0, 1], local[0, 2], local[0, 3]
    b0, b1, b2, b3 = local[1, 0], local[1, 1], local[1, 2], local[1, 3]
    c0, c1, c2, c3 = local[2, 0], local[2, 1], local[2, 2], local[2, 3]
    d0, d1, d2, d3 = local[3, 0], local[3, 1], local[3, 2], local[3, 3]
    y0, y1, y2, y3 = local[4, 0], local[4, 1], local[4, 2], local[4, 3]
    for c in range(width):
        s0, s1, s2, s3, direct = w[_S0 + c], w[_S1 + c], w[_S2 + c], w[_S3 + c], w[_DIRECT + c]
        w[_S0 + c] = w[_R0 + c] * direct + a0 * s0 + a1 * s1 + a2 * s2 + a3 * s3
        w[_S1 + c] = w[_R1 + c] * direct + b0 * s0 + b1 * s1 + b2 * s2 + b3 * s3
        w[_S2 + c] = w[_R2 + c] * direct + c0 * s0 + c1 * s1 + c2 * s2 + c3 * s3
        w[_S3 + c] = w[_R3 + c] * direct + d0 * s0 + d1 * s1 + d2 * s2 + d3 * s3
        w[_Y + c] = w[_RY + c] * direct + y0 * s0 + y1 * s1 + y2 * s2 + y3 * s3


@kernel
def _step_modal(w: Floats, width: np.uint64) -> None:
    for c in range(width):
        s0, s1, direct = w[_S0 + c], w[_S1 + c], w[_DIRECT + c]
        w[_S0 + c] = w[_R0 + c] * direct + w[_A00 + c] * s0 + w[_A01 + c] * s1
        w[_S1 + c] = w[_R1 + c] * direct + w[_A10 + c] * s0 + w[_A11 + c] * s1
        w[_Y + c] = w[_RY + c] * direct + w[_C0 + c] * s0 + w[_C1 + c] * s1

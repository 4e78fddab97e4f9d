"""The compiled step of the one-sample path: predict a sample, then learn it."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.linalg.cholesky import dot
from streamgp.linalg.rotations import (
    FIRST_SPARE,
    ROTATED,
    ROW,
    SOLVED,
    plan_rotations,
    rotate_and_solve,
)
from streamgp.models.core import WILD
from streamgp.models.gaps import ACTIVE, MISSED, correct
from streamgp.models.lag_gp.active import admit, encode
from streamgp.models.lag_gp.posterior import noise_variance
from streamgp.signals.taps import tap_values_at

# Entries of State.numbers.
_NOISE, _LEAST, _STATED, _THRESHOLD, MISFIT, ROWS = range(6)
_MEAN, _VARIANCE, _LOW, _HIGH, BASE, _LAST_VALUE, _MOST_WILD, _LEAST_WILD, _UNSURE = range(6, 15)
# Entries of State.counts.
_OUTPUTS, _LINEAR, WINDOWS, _PREPARED, _LAST_GAP, _MEMORY, _COPIES, _WILD_RUN, _MISSED = range(9)
# Rows of State.vectors, after those of the rotations.
OWN_ROWS = 8
LAST_ROW, _PHI, _TAPS, _POINT = range(FIRST_SPARE, FIRST_SPARE + 4)
_INPUTS, LAST_NOVELTY, _NOVELTY, PRIOR = range(FIRST_SPARE + 4, FIRST_SPARE + OWN_ROWS)


class State(NamedTuple):
    """One output's view. Few, packed arrays, because each one costs time at every call."""

    given: Floats  # (n, S): the stream's buffer, read only
    records: Floats  # (2, n, S): as trusted, with NaN; and with gaps filled. Outputs share them.
    taps: Ints  # (1 + L + K, 3): target, linear and window
    reads: Ints  # (k, 2)
    scaling: Floats
    projection: Floats
    centres: Floats
    window_factor: Floats
    factor: Floats  # R, with room to grow; below the diagonal it is scratch
    vectors: Floats
    numbers: Floats
    counts: Ints
    depth: int
    moments: Floats  # as in `Core.live`. It and the filter for gaps are shared too
    feedback: Floats
    variances: Floats
    gaps: Floats


@kernel
def advance(fields: tuple, start: int, stop: int, predict: bool) -> bool:
    """Learn rows start .. stop - 1, then predict row `stop` if asked.

    Returns whether any row so far had a gap in this output.
    """
    state = State(*fields)  # Numba takes a plain tuple faster than a named one
    for t in range(start, stop + predict):
        _prepare(state, t)
        if t < stop:
            _learn(state, t)
            if state.taps[0, 0] + 1 == state.counts[_OUTPUTS]:
                _correct(state, t)
    return state.counts[_MISSED] > 0


@kernel
def _correct(state: State, t: int) -> None:
    """Once all outputs have taken in row t, let it correct the gaps before it."""
    outputs, gaps, filled = state.counts[_OUTPUTS], state.gaps, state.records[1]
    values = state.records[0, t, :outputs]
    if gaps[ACTIVE] + gaps[MISSED] or np.isnan(dot(values, values)):
        for o in range(outputs):
            if abs(state.moments[t, o, 0]) < 1e100:
                filled[t, o] = state.moments[t, o, 0]
        correct(state.feedback, state.variances, gaps, filled, t, np.arange(outputs), values)


@kernel
def _prepare(state: State, t: int) -> None:
    """Build the feature row at t and predict from it, unless that was just done."""
    counts, numbers, vectors, filled = state.counts, state.numbers, state.vectors, state.records[1]
    same = counts[_PREPARED] == t
    for signal in range(counts[_OUTPUTS], filled.shape[1]):
        value = state.given[t, signal]
        filled[t, signal] = filled[t - 1, signal] if np.isnan(value) else value
        same &= vectors[_INPUTS, signal] == filled[t, signal]
        vectors[_INPUTS, signal] = filled[t, signal]
    if same:
        return
    counts[_PREPARED] = t
    linear, windows, depth = counts[_LINEAR], counts[WINDOWS], state.depth
    size, dimensions = linear + windows * depth, state.projection.shape[0]
    taps, row, phi, novelty = vectors[_TAPS], vectors[ROW], vectors[_PHI], vectors[_NOVELTY]
    tap_values_at(filled, t, state.taps[1:], state.scaling, taps)
    for d in range(dimensions):
        vectors[_POINT, d] = dot(state.projection[d], taps[linear:])
    novelty[0] = 0.0
    if dimensions:
        point = vectors[_POINT, :dimensions]
        novelty[0] = encode(point, state.centres, state.window_factor, phi[:windows])
    for h in range(1, depth):
        novelty[h] = vectors[LAST_NOVELTY, h - 1]
    for f in range(size - 1):  # the shift register
        row[f + 1] = vectors[LAST_ROW, f]
    for f in range(linear):
        row[f] = taps[f]
    for m in range(windows):
        row[linear + m * depth] = phi[m]

    rotate_and_solve(state.factor, vectors, size)
    solved = vectors[SOLVED, :size]
    noise = noise_variance(
        numbers[_NOISE], numbers[_LEAST], numbers[_STATED], numbers[MISFIT], numbers[ROWS]
    )
    variance = noise * (1.0 + dot(solved, solved))
    for h in range(depth):
        variance += vectors[PRIOR, h] * max(novelty[h] - numbers[_THRESHOLD], 0.0)
    output = state.taps[0, 0]
    base = filled[t - 1, output] if state.taps[0, 2] else state.scaling[0, output]
    mean = base + (numbers[BASE] + dot(solved, vectors[ROTATED])) / state.scaling[1, output]
    numbers[_MEAN] = min(max(mean, numbers[_LOW]), numbers[_HIGH])
    numbers[_VARIANCE] = variance / state.scaling[1, output] ** 2
    state.moments[t, output, 0], state.moments[t, output, 1] = numbers[_MEAN], variance / noise


@kernel
def _learn(state: State, t: int) -> None:
    """Take in the prepared row t: fill or gate its output, admit its window, rotate it in."""
    counts, numbers, vectors = state.counts, state.numbers, state.vectors
    trusted, filled, output = state.records[0], state.records[1], state.taps[0, 0]
    for signal in range(trusted.shape[1]):
        if signal >= output:  # the earlier outputs have had their turn
            trusted[t, signal] = state.given[t, signal]
        if np.isnan(trusted[t, signal]):
            counts[_LAST_GAP] = t
    near_gap = t - counts[_LAST_GAP] <= counts[_MEMORY]
    complete = True
    if near_gap:
        for k in range(state.reads.shape[0]):
            complete &= not np.isnan(trusted[t - state.reads[k, 1], state.reads[k, 0]])
    value, error = trusted[t, output], abs(trusted[t, output] - numbers[_MEAN])
    wild = error**2 > WILD**2 * numbers[_VARIANCE]
    wild &= error * state.scaling[1, output] > numbers[_LEAST_WILD]
    if not np.isnan(value):
        copied, numbers[_LAST_VALUE] = counts[_COPIES] and value == numbers[_LAST_VALUE], value
        counts[_WILD_RUN] = (counts[_WILD_RUN] + 1) * wild
        if copied or (0 < counts[_WILD_RUN] <= numbers[_MOST_WILD] and _is_informed(state, t)):
            trusted[t, output], complete, counts[_LAST_GAP] = np.nan, False, t
    counts[_MISSED] += np.isnan(trusted[t, output])
    if wild and numbers[_MOST_WILD] and not np.isnan(trusted[t, output]):
        numbers[_UNSURE] = (
            t + counts[_MEMORY]
        )  # it is believed, but no row that reads it is learned
    if output + 1 < counts[_OUTPUTS]:
        counts[_LAST_GAP] = t  # a later output may yet be gated
    guess = numbers[_MEAN] if abs(numbers[_MEAN]) < 1e100 else state.scaling[0, output]
    filled[t, output] = guess if np.isnan(trusted[t, output]) else trusted[t, output]

    linear, windows, depth = counts[_LINEAR], counts[WINDOWS], state.depth
    size, row, novelty = linear + windows * depth, vectors[ROW], vectors[_NOVELTY]
    if novelty[0] > numbers[_THRESHOLD] and windows < state.window_factor.shape[0]:
        taps = vectors[_TAPS, : state.projection.shape[1]]
        tap_values_at(trusted, t, state.taps[1 + linear :], state.scaling, taps)
        window_complete = not np.isnan(dot(taps, taps))
        point, phi = vectors[_POINT, : state.projection.shape[0]], vectors[_PHI, : windows + 1]
        if window_complete and admit(point, novelty[0], state.centres, state.window_factor, phi):
            row[size], novelty[0] = phi[windows], 0.0
            vectors[SOLVED, size] = row[size] / state.factor[size, size]
            counts[WINDOWS], size = windows + 1, size + depth
    for h in range(depth):
        vectors[LAST_NOVELTY, h] = novelty[h]
    for f in range(size):
        vectors[LAST_ROW, f] = row[f]
    complete &= t > numbers[_UNSURE]
    if complete and trusted[t, output] != numbers[_LOW] and trusted[t, output] != numbers[_HIGH]:
        tap_values_at(trusted, t, state.taps[:1], state.scaling, vectors[_TAPS])
        left = plan_rotations(vectors, size, vectors[_TAPS, 0] - numbers[BASE])
        numbers[MISFIT] += left**2
        numbers[ROWS] += 1.0


@kernel
def _is_informed(state: State, t: int) -> bool:
    """Whether all that the prediction read was given. After a gap, an error may be the model's."""
    for k in range(state.reads.shape[0]):
        if np.isnan(state.given[t - state.reads[k, 1], state.reads[k, 0]]):
            return state.numbers[_MOST_WILD] == np.inf
    return True

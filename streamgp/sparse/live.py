"""The one-sample path: posteriors that Givens rotations keep current between block boundaries.

A live view starts from the learners' last block and takes in the samples since. It never writes
to the learners, so asking for a prediction cannot change what is learned.

The time goes into passes over the factor R, so there is only one a sample: `_learn` works out
the rotations, and the next `_solve` applies them on its way.
"""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, kernel
from streamgp.linalg.cholesky import dot
from streamgp.records.taps import tap_values_at
from streamgp.sparse.active import ActiveSet, admit, encode
from streamgp.sparse.posterior import Posterior, noise_variance
from streamgp.sparse.prediction import Predictor

WILD = 10.0  # an error of this many standard deviations may be an outlier
WILD_SHARE = 0.1  # if it is also this large, in units of the output's own spread
_LANES = 8  # numbers in a cache line; rows are padded to whole lines, so loops have no remainder

# Entries of State.numbers.
_NOISE, _LEAST, _STATED, _THRESHOLD, _MISFIT, _ROWS, _MEAN, _VARIANCE, _LOW, _HIGH, _BASE = range(
    11
)
# Entries of State.counts.
_OUTPUTS, _LINEAR, _WINDOWS, _PREPARED, _LAST_GAP, _MEMORY, _GATES = range(7)
# Rows of State.vectors.
(
    _ROTATED,
    _LAST_ROW,
    _ROW,
    _SOLVED,
    _PHI,
    _TAPS,
    _POINT,
    _INPUTS,
    _LAST_NOVELTY,
    _NOVELTY,
    _OLD_ROW,
    _OLD_SOLVED,
    _COSINES,
    _GAINS,
    _REST,
    _PRIOR,
) = range(16)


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


class Live:
    """All outputs, from the posteriors at a block boundary to the newest sample in `given`."""

    def __init__(self, start: Predictor, given: Floats, history: Floats, gates: int) -> None:
        """given[: len(history)] precedes the boundary.

        Up to `gates` wild outputs are treated as gaps, until the block path judges them.
        """
        self._start, self._done = start, len(history)
        self._records = np.empty((2, *given.shape))
        self._records[0, : self._done], self._records[1, : self._done] = (
            given[: self._done],
            history,
        )
        self._states = [self._state(posterior, given, gates) for posterior in start.posteriors]
        self._fields = [tuple(state) for state in self._states]
        self._predictor: Predictor | None = start
        pairs = zip(start.posteriors, self._states, strict=True)
        self._based = [(each.structure, state) for each, state in pairs if each.structure.base]

    def _state(self, posterior: Posterior, given: Floats, gates: int) -> State:
        structure, first = posterior.structure, self._done
        active, size = posterior.active.copy(structure.capacity), len(posterior.rotated)
        room = len(structure.linear) + structure.capacity * structure.depth
        factor = _aligned_zeros(room + _LANES, room)
        diagonal = np.einsum("ii->i", factor[: factor.shape[1]])
        diagonal[:room], diagonal[room:] = np.sqrt(structure.ridge(structure.capacity)), 1.0
        factor[:size, :size] = posterior.factor
        taps = np.concatenate([structure.target, structure.linear, structure.window])
        width = max(room, len(taps), given.shape[1], structure.depth, len(structure.projection))
        vectors = _aligned_zeros(_PRIOR + 1, width + 1)
        vectors[_COSINES] = 1.0
        filled = self._records[1, :first]
        phi, novelty = active.encode(structure.points(filled, first - structure.depth))
        vectors[_ROTATED, :size], vectors[_PRIOR, : structure.depth] = (
            posterior.rotated,
            structure.lag_prior,
        )
        vectors[_LAST_ROW, len(structure.linear) : size] = phi[::-1].T.ravel()
        vectors[_LAST_NOVELTY, : structure.depth] = novelty[::-1]
        last_gap = np.flatnonzero(np.isnan(given[:first]).any(axis=1)).max(initial=-1)
        noise = structure.noise, structure.least_noise, posterior.stated_noise
        fit = structure.threshold, posterior.misfit, posterior.rows
        numbers = *noise, *fit, 0.0, 0.0, *structure.limits, 0.0
        sizes = len(self._start.posteriors), len(structure.linear), active.size
        counts = *sizes, -1, last_gap, structure.memory, gates
        return State(
            *(given, self._records, taps, structure.reads, structure.scaling),
            *(structure.projection, active.centres, active.factor, factor, vectors),
            *(np.array(numbers), np.array(counts), structure.depth),
        )

    def predict(self, stop: int) -> list[tuple[float, float]]:
        """Each output's mean and variance at row `stop`, whose inputs stand in the buffer."""
        if len(self._states) == 1 and not self._based:  # one call, for speed
            done, self._done = self._done, stop
            if stop > done:
                self._predictor = None
            return [_advance(self._fields[0], done, stop, True)]
        self._catch_up(stop)
        self._set_bases(stop)
        return [_advance(fields, stop, stop, True) for fields in self._fields]

    def snapshot(self, stop: int) -> tuple[Predictor, Floats, Floats]:
        """The posteriors after given[:stop], and those rows as trusted and with gaps filled."""
        self._catch_up(stop)
        if self._predictor is None:
            pairs = zip(self._start.posteriors, self._states, strict=True)
            self._predictor = Predictor([_posterior(*pair) for pair in pairs])
        return self._predictor, self._records[0, :stop], self._records[1, :stop]

    def _set_bases(self, t: int) -> None:
        for structure, state in self._based:
            piece = np.vstack([self._records[1, t - structure.memory - 1 : t], state.given[t]])
            state.numbers[_BASE] = structure.base_values(piece, len(piece) - 1)[0]

    def _catch_up(self, stop: int) -> None:
        for t in range(self._done, stop):
            self._set_bases(t)
            for fields in self._fields:
                _advance(fields, t, t + 1, False)
            self._done, self._predictor = t + 1, None


def _aligned_zeros(rows: int, columns: int) -> Floats:
    """Zeros with at least that many columns, whose rows all start on a cache line."""
    size = rows * (columns + -columns % _LANES)
    memory = np.zeros(size + _LANES)
    return memory[-memory.ctypes.data // 8 % _LANES :][:size].reshape(rows, -1)


def _posterior(start: Posterior, state: State) -> Posterior:
    windows = int(state.counts[_WINDOWS])
    size = len(start.structure.linear) + windows * state.depth
    origins = np.zeros(len(state.window_factor), dtype=np.int64)
    active = ActiveSet(state.centres, state.window_factor, origins, windows).copy(windows)
    _solve(state.factor, state.vectors, size)  # applies the last rotations
    factor, rotated = np.triu(state.factor[:size, :size]), state.vectors[_ROTATED, :size].copy()
    misfit, rows = state.numbers[[_MISFIT, _ROWS]].tolist()
    return Posterior(start.structure, active, factor, rotated, misfit, rows, start.stated_noise)


@kernel
def _advance(fields: tuple, start: int, stop: int, predict: bool) -> tuple[float, float]:
    """Learn rows start .. stop - 1, then predict row `stop` if asked."""
    state = State(*fields)  # Numba takes a plain tuple faster than a named one
    for t in range(start, stop + predict):
        _prepare(state, t)
        if t < stop:
            _learn(state, t)
    return state.numbers[_MEAN], state.numbers[_VARIANCE]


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
    linear, windows, depth = counts[_LINEAR], counts[_WINDOWS], state.depth
    size, dimensions = linear + windows * depth, state.projection.shape[0]
    taps, row, phi, novelty = vectors[_TAPS], vectors[_ROW], vectors[_PHI], vectors[_NOVELTY]
    tap_values_at(filled, t, state.taps[1:], state.scaling, taps)
    for d in range(dimensions):
        vectors[_POINT, d] = dot(state.projection[d], taps[linear:])
    novelty[0] = 0.0
    if dimensions:
        point = vectors[_POINT, :dimensions]
        novelty[0] = encode(point, state.centres, state.window_factor, phi[:windows])
    for h in range(1, depth):
        novelty[h] = vectors[_LAST_NOVELTY, h - 1]
    for f in range(size - 1):  # the shift register
        row[f + 1] = vectors[_LAST_ROW, f]
    for f in range(linear):
        row[f] = taps[f]
    for m in range(windows):
        row[linear + m * depth] = phi[m]

    _solve(state.factor, vectors, size)
    solved = vectors[_SOLVED, :size]
    noise = noise_variance(
        numbers[_NOISE], numbers[_LEAST], numbers[_STATED], numbers[_MISFIT], numbers[_ROWS]
    )
    variance = noise * (1.0 + dot(solved, solved))
    for h in range(depth):
        variance += vectors[_PRIOR, h] * max(novelty[h] - numbers[_THRESHOLD], 0.0)
    output = state.taps[0, 0]
    base = filled[t - 1, output] if state.taps[0, 2] else state.scaling[0, output]
    mean = base + (numbers[_BASE] + dot(solved, vectors[_ROTATED])) / state.scaling[1, output]
    numbers[_MEAN] = min(max(mean, numbers[_LOW]), numbers[_HIGH])
    numbers[_VARIANCE] = variance / state.scaling[1, output] ** 2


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
    error = abs(trusted[t, output] - numbers[_MEAN])
    wild = error**2 > WILD**2 * numbers[_VARIANCE] and error * state.scaling[1, output] > WILD_SHARE
    if wild and complete and counts[_GATES] > 0:
        counts[_GATES] -= 1
        trusted[t, output], complete, counts[_LAST_GAP] = np.nan, False, t
    if output + 1 < counts[_OUTPUTS]:
        counts[_LAST_GAP] = t  # a later output may yet be gated
    guess = numbers[_MEAN] if abs(numbers[_MEAN]) < 1e100 else state.scaling[0, output]
    filled[t, output] = guess if np.isnan(trusted[t, output]) else trusted[t, output]

    linear, windows, depth = counts[_LINEAR], counts[_WINDOWS], state.depth
    size, row, novelty = linear + windows * depth, vectors[_ROW], vectors[_NOVELTY]
    if novelty[0] > numbers[_THRESHOLD] and windows < state.window_factor.shape[0]:
        taps = vectors[_TAPS, : state.projection.shape[1]]
        tap_values_at(trusted, t, state.taps[1 + linear :], state.scaling, taps)
        window_complete = not np.isnan(dot(taps, taps))
        point, phi = vectors[_POINT, : state.projection.shape[0]], vectors[_PHI, : windows + 1]
        if window_complete and admit(point, novelty[0], state.centres, state.window_factor, phi):
            row[size], novelty[0] = phi[windows], 0.0
            vectors[_SOLVED, size] = row[size] / state.factor[size, size]
            counts[_WINDOWS], size = windows + 1, size + depth
    for h in range(depth):
        vectors[_LAST_NOVELTY, h] = novelty[h]
    for f in range(size):
        vectors[_LAST_ROW, f] = row[f]
    if complete and trusted[t, output] != numbers[_LOW] and trusted[t, output] != numbers[_HIGH]:
        tap_values_at(trusted, t, state.taps[:1], state.scaling, vectors[_TAPS])
        left = _plan_rotations(vectors, size, vectors[_TAPS, 0] - numbers[_BASE])
        numbers[_MISFIT] += left**2
        numbers[_ROWS] += 1.0


@kernel
def _plan_rotations(vectors: Floats, size: int, target: float) -> float:
    """The Givens rotations that add the row x to R, from p = R⁻ᵀ x alone.

    With a_i = 1 + Σ_{k<i} p_k² and w_i = x - Σ_{k<i} p_k R_k, row i of R becomes

        cosine_i (R_i + gain_i w_i),    cosine_i = sqrt(a_i / a_{i+1}),    gain_i = p_i / a_i.

    The rotated targets are updated at once. Returns the part of the target that is left over.
    """
    solved, rotated, sums = vectors[_SOLVED], vectors[_ROTATED], vectors[_REST]
    cosines, gains = vectors[_COSINES], vectors[_GAINS]
    total = sums[0] = 1.0
    for i in range(size):
        total += solved[i] ** 2
        sums[i + 1] = total
    for i in range(size):
        cosines[i], gains[i] = np.sqrt(sums[i] / sums[i + 1]), solved[i] / sums[i]
    for i in range(size):
        vectors[_OLD_ROW, i], vectors[_OLD_SOLVED, i] = vectors[_ROW, i], solved[i]
    for i in range(size):
        above = rotated[i]
        rotated[i] = cosines[i] * (above + gains[i] * target)
        target -= solved[i] * above
    return target / np.sqrt(total)


@kernel
def _solve(factor: Floats, vectors: Floats, size: int) -> None:
    """Apply the planned rotations to R, and write R⁻ᵀ row to `solved`, four rows of R at a time."""
    old_row, old_solved, rest = vectors[_OLD_ROW], vectors[_OLD_SOLVED], vectors[_REST]
    cosines, gains, solved = vectors[_COSINES], vectors[_GAINS], vectors[_SOLVED]
    end = np.uint64(size + -size % _LANES)  # unsigned indices let the loops vectorise
    for j in range(end):
        rest[j] = vectors[_ROW, j]
    for i in range(0, size, 4):
        first = np.uint64(i)
        for j in range(first, np.uint64(i + 4)):
            old, new = old_row[j], rest[j]
            for k in range(first, j):
                new -= solved[k] * (cosines[k] * (factor[k, j] + gains[k] * old))
                old -= old_solved[k] * factor[k, j]
            solved[j] = new * (1.0 / (cosines[j] * (factor[j, j] + gains[j] * old)))
        c, g = _four(cosines, i), _four(gains, i)
        p, q = _four(old_solved, i), _four(solved, i)
        for j in range(np.uint64(i - i % _LANES), end):
            old, new = old_row[j], rest[j]
            for h in range(4):
                at = np.uint64(i + h), j
                above = factor[at]
                factor[at] = after = c[h] * (above + g[h] * old)
                old -= p[h] * above
                new -= q[h] * after
            old_row[j], rest[j] = old, new
    for j in range(end):
        cosines[j], gains[j], old_row[j], old_solved[j] = 1.0, 0.0, 0.0, 0.0


@kernel
def _four(values: Floats, first: int) -> tuple[float, float, float, float]:
    """Four entries as a tuple, which stays in registers."""
    return values[first], values[first + 1], values[first + 2], values[first + 3]

"""The one-sample path: posteriors that Givens rotations keep current between block boundaries.

A live view starts from the learners' last block and takes in the samples since. It never writes
to the learners, so asking for a prediction cannot change what is learned.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamgp.compiled import Floats, typed
from streamgp.linalg.rotations import ROTATED, rotate_and_solve, workspace
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.step import (
    BASE,
    LAST_NOVELTY,
    LAST_ROW,
    MISFIT,
    OWN_ROWS,
    PRIOR,
    ROWS,
    WINDOWS,
    Reading,
    State,
    advance,
)


class Live:
    """All outputs, from the posteriors at a block boundary to the newest sample in `given`."""

    def __init__(
        self,
        start: LagGP,
        given: Floats,
        history: Floats,
        readings: Sequence[Reading],
        pinned: bool = False,
    ) -> None:
        """given[: len(history)] precedes the boundary.

        `readings` say which values of each output are gaps. If `pinned`, no window is admitted.
        """
        self._start, self._done = start, len(history)
        self._records = np.empty((2, *given.shape))
        self._records[0, : self._done], self._records[1, : self._done] = (
            given[: self._done],
            history,
        )
        self._states = [
            self._state(posterior, given, reading, pinned)
            for posterior, reading in zip(start.posteriors, readings, strict=True)
        ]
        self._fields = [tuple(state) for state in self._states]
        self._advance = typed(advance, self._fields[0], 0, 0, True)
        self._predictor: LagGP | None = start
        pairs = zip(start.posteriors, self._states, strict=True)
        self._based = [(each.structure, state) for each, state in pairs if each.structure.base]

    def _state(self, posterior: Posterior, given: Floats, reading: Reading, pinned: bool) -> State:
        structure, first = posterior.structure, self._done
        capacity = posterior.active.size if pinned else structure.capacity
        active, size = posterior.active.copy(capacity), len(posterior.rotated)
        taps = np.concatenate([structure.target, structure.linear, structure.window])
        width = max(len(taps), given.shape[1], structure.depth, len(structure.projection))
        factor, vectors = workspace(np.sqrt(structure.ridge(capacity)), OWN_ROWS, width)
        factor[:size, :size] = posterior.factor
        filled = self._records[1, :first]
        phi, novelty = active.encode(structure.points(filled, first - structure.depth))
        vectors[ROTATED, :size], vectors[PRIOR, : structure.depth] = (
            posterior.rotated,
            structure.lag_prior,
        )
        vectors[LAST_ROW, len(structure.linear) : size] = phi[::-1].T.ravel()
        vectors[LAST_NOVELTY, : structure.depth] = novelty[::-1]
        last_gap = np.flatnonzero(np.isnan(given[:first]).any(axis=1)).max(initial=-1)
        noise = structure.noise, structure.least_noise, posterior.stated_noise
        fit = structure.threshold, posterior.misfit, posterior.rows
        values = given[:first, structure.output]
        latest = np.append(np.nan, values[~np.isnan(values)])[-1]
        numbers = *noise, *fit, 0.0, 0.0, *structure.limits, 0.0, latest
        sizes = len(self._start.posteriors), len(structure.linear), active.size
        counts = *sizes, -1, last_gap, structure.memory, int(reading), 0, 0
        # `typed` takes the arrays' order on trust.
        taps, reads = np.ascontiguousarray(taps), np.ascontiguousarray(structure.reads)
        scaling, projection = map(np.ascontiguousarray, (structure.scaling, structure.projection))
        return State(
            *(given, self._records, taps, reads, scaling, projection),
            *(active.centres, active.factor, factor, vectors),
            *(np.array(numbers), np.array(counts), structure.depth),
        )

    def predict(self, stop: int) -> list[tuple[float, float]]:
        """Each output's mean and variance at row `stop`, whose inputs stand in the buffer."""
        if len(self._states) == 1 and not self._based:  # one call, for speed
            done, self._done = self._done, stop
            if stop > done:
                self._predictor = None
            return [self._advance(self._fields[0], done, stop, True)]
        self._catch_up(stop)
        self._set_bases(stop)
        return [self._advance(fields, stop, stop, True) for fields in self._fields]

    def has_outputs(self, row: int) -> bool:
        """Whether all outputs of a row that it has taken in are measured and trusted."""
        for output in range(len(self._states)):
            if math.isnan(self._records.item(0, row, output)):
                return False
        return True

    @property
    def trusted(self) -> Floats:
        """The rows that it has taken in, with NaN for the outputs that it has gated."""
        return self._records[0, : self._done]

    @property
    def filled(self) -> Floats:
        """The same with gaps filled, and then the inputs of the row last predicted."""
        return self._records[1, : self._done + 1]

    def snapshot(self, stop: int) -> tuple[LagGP, Floats, Floats]:
        """The posteriors after given[:stop], and those rows as trusted and with gaps filled."""
        self._catch_up(stop)
        if self._predictor is None:
            pairs = zip(self._start.posteriors, self._states, strict=True)
            self._predictor = LagGP([_posterior(*pair) for pair in pairs])
        return self._predictor, self._records[0, :stop], self._records[1, :stop]

    def _set_bases(self, t: int) -> None:
        for structure, state in self._based:
            piece = np.vstack([self._records[1, t - structure.memory - 1 : t], state.given[t]])
            state.numbers[BASE] = structure.base_values(piece, len(piece) - 1)[0]

    def _catch_up(self, stop: int) -> None:
        for t in range(self._done, stop):
            self._set_bases(t)
            for fields in self._fields:
                self._advance(fields, t, t + 1, False)
            self._done, self._predictor = t + 1, None


def _posterior(start: Posterior, state: State) -> Posterior:
    windows = int(state.counts[WINDOWS])
    size = len(start.structure.linear) + windows * state.depth
    origins = np.zeros(len(state.window_factor), dtype=np.int64)
    active = ActiveSet(state.centres, state.window_factor, origins, windows).copy(windows)
    rotate_and_solve(state.factor, state.vectors, size)  # applies the last rotations
    factor, rotated = np.triu(state.factor[:size, :size]), state.vectors[ROTATED, :size].copy()
    misfit, rows = state.numbers[[MISFIT, ROWS]].tolist()
    return Posterior(start.structure, active, factor, rotated, misfit, rows, start.stated_noise)

"""The one-sample path: posteriors that Givens rotations keep current between block boundaries.

A live view starts from the learners' last block and takes in the samples since. It never writes
to the learners, so asking for a prediction cannot change what is learned.
"""

from collections.abc import Sequence

import numpy as np

from streamgp.compiled import Floats, typed
from streamgp.linalg.rotations import ROTATED, rotate_and_solve, workspace
from streamgp.models.core import Live, Trust
from streamgp.models.gaps import GapState
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.state import LagState
from streamgp.models.lag_gp.step import (
    BASE,
    LAST_NOVELTY,
    LAST_ROW,
    MISFIT,
    OWN_ROWS,
    PRIOR,
    ROWS,
    WINDOWS,
    State,
    advance,
)


class LiveLagGP(Live):
    """All outputs, from the posteriors at a block boundary to the newest sample in `given`."""

    def __init__(
        self,
        start: LagGP,
        state: LagState,
        given: Floats,
        history: Floats,
        trust: Sequence[Trust],
        moments: Floats,
        pinned: bool = False,
    ) -> None:
        """given[: len(history)] precedes the boundary. If `pinned`, no window is admitted."""
        self._start, self._first, self._done = start, len(history), len(history)
        self._records = np.empty((2, *given.shape))
        self.trusted, self.filled = self._records
        self.trusted[: self._done], self.filled[: self._done] = given[: self._done], history
        latest = state.history[-self._done :]
        self.filled[self._done - len(latest) : self._done] = latest
        self._opening = state
        gap_filter, self._gaps = start.filter_at(state)
        self._shared = moments, *gap_filter, self._gaps
        self._states = [
            self._state(posterior, given, each, pinned)
            for posterior, each in zip(start.posteriors, trust, strict=True)
        ]
        self._fields = [tuple(state) for state in self._states]
        self._advance = typed(advance, self._fields[0], 0, 0, True)
        self._predictor: LagGP | None = start
        pairs = zip(start.posteriors, self._states, strict=True)
        self._based = [(each.structure, state) for each, state in pairs if each.structure.base]

    def _state(self, posterior: Posterior, given: Floats, trust: Trust, pinned: bool) -> State:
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
        numbers = (
            *noise,
            *fit,
            0.0,
            0.0,
            *structure.limits,
            0.0,
            latest,
            trust.wild,
            trust.least,
            -1.0,
        )
        sizes = len(self._start.posteriors), len(structure.linear), active.size
        counts = *sizes, -1, last_gap, structure.memory, int(trust.copies), 0, 0
        # `typed` takes the arrays' order on trust.
        taps, reads = np.ascontiguousarray(taps), np.ascontiguousarray(structure.reads)
        scaling, projection = map(np.ascontiguousarray, (structure.scaling, structure.projection))
        return State(
            *(given, self._records),
            *(taps, reads),
            *(scaling, projection),
            *(active.centres, active.factor, factor, vectors),
            np.array(numbers),
            np.array(counts),
            structure.depth,
            *self._shared,
        )

    def predict(self, stop: int) -> bool:
        if len(self._states) == 1 and not self._based:  # one call, for speed
            done, self._done = self._done, stop
            if stop > done:
                self._predictor = None
            return self._advance(self._fields[0], done, stop, True)
        self._catch_up(stop)
        self._set_bases(stop)
        return any([self._advance(fields, stop, stop, True) for fields in self._fields])

    def snapshot(self, stop: int) -> tuple[LagGP, LagState]:
        self._catch_up(stop)
        if self._predictor is None:
            pairs = zip(self._start.posteriors, self._states, strict=True)
            self._predictor = LagGP([_posterior(*pair) for pair in pairs])
        model, rows = self._predictor, self.trusted[self._first : stop]
        filled = np.concatenate([self._opening.history[: -self._first], self.filled[:stop]])
        gaps = GapState(model.outputs, self._gaps.copy())
        return model, self._opening.after(rows, filled, gaps, model.memory)

    def rows(self, stop: int) -> list[float]:
        self._catch_up(stop)
        return [state.numbers[ROWS] for state in self._states]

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

"""One entry of each output's pool between block boundaries."""

from collections.abc import Sequence

import numpy as np

from streamgp.compiled import Floats, Ints, bound, kernel
from streamgp.models.core import Trust
from streamgp.models.ensemble import Ensemble, EnsembleState
from streamgp.models.interface import Model, State
from streamgp.models.weights import fade, mix
from streamgp.online.block import Block
from streamgp.online.entry import Entry, joined

MEAN, WIDENING, _AVERAGE = range(3)  # the last axis of `moments`


class LiveEnsemble:
    """The core learns the rows of the open block one by one. Other members keep their weights.

    `stop` is the row of the stream's buffer after the latest sample. `moments` (n, q, 3) gets each
    row's prediction at `column`, and the core's variance over its noise's.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        trust: Sequence[Trust],
        block: Block,
        buffer: Floats,
        moments: Floats,
    ) -> None:
        core, members, weights, recency = joined(entries)
        self._first, self._buffer, self.column = block.first, buffer, MEAN
        model, self._recency = core.model(), recency if block.age else np.ones(len(entries))
        self.core = core.live(model, block.state(model), buffer, block.filled, trust, moments)
        self.at_boundary = self._now = Ensemble(
            [model, *(each.model() for each in members)], weights
        )
        self._states = [state for entry in entries for state in entry.member_states(block)]
        self._table = np.zeros((len(buffer), len(weights.pairs)))
        self._rows = np.full(2, block.first)
        pairs = enumerate(zip(self.at_boundary.members[1:], self._states, strict=True), 1)
        self._followers = [
            _Follower(*pair, self, weights.columns(i, pair[0].outputs)) for i, pair in pairs
        ]
        # Members with no weight one step ahead catch up only once there is a gap.
        lasting = (self._recency < 1).any()
        pairs_used = zip(self._followers, weights.one_step[1:], strict=True)
        self._needed = [each for each, used in pairs_used if lasting or used.any()]
        given = weights.handover, self._recency.copy(), *weights.columns(0, model.outputs)
        self._mix = bound(
            _mix_rows, *weights.packed, *given, self.core.trusted, moments, self._table, self._rows
        )

    def predict(self, stop: int) -> None:
        if self.core.predict(stop):
            self._needed = self._followers
        if self._needed:
            for follower in self._needed:
                follower.predict(stop)
            self._rows[1], self.column = stop, _AVERAGE
            self._mix()

    def model(self, stop: int) -> Ensemble:
        if (core := self.core.snapshot(stop)[0]) is not self._now.members[0]:
            self._now = Ensemble([core, *self._now.members[1:]], self._now.weights)
        return self._now

    def snapshot(self, stop: int) -> tuple[Ensemble, EnsembleState]:
        model, rows = self.model(stop), self.core.trusted[self._first : stop]
        pairs = enumerate(zip(model.members[1:], self._states, strict=True), 1)
        states = {i: each.run(state, rows)[1] for i, (each, state) in pairs}
        recency = model.weights.recencies(self._recency, rows)[-1]
        past = self.core.filled[:stop][::-1][: model.kept_lags].copy()
        return model, EnsembleState({0: self.core.snapshot(stop)[1], **states}, recency, past)


class _Follower:
    """A member that writes its predictions into its columns of the table."""

    def __init__(
        self, model: Model, state: State, live: LiveEnsemble, places: tuple[Ints, Ints]
    ) -> None:
        self._given, self._trusted, self._table = live._buffer, live.core.trusted, live._table
        self._places, self._outputs = np.transpose(places).tolist(), live.at_boundary.outputs
        self._model, self._state, self._done = model, state, live._first
        self._sample: Floats | None = None

    def predict(self, stop: int) -> None:
        if self._sample is None:
            self._runner = self._model.runner(self._state)
            self._sample, self._means, self._advance = self._runner.bind(self._given.shape[1])
        sample, table = self._sample, self._table
        # Always sample by sample, so that not even rounding depends on when one asks.
        for t in range(self._done, stop):
            sample[:] = self._trusted[t]
            self._advance()
            for column, own in self._places:
                table[t, column] = self._means[own]
        self._done, means = stop, self._runner.next_mean(self._given[stop])
        for column, own in self._places:
            table[stop, column] = means[own]


@kernel
def _mix_rows(
    bounds: Ints,
    both: Floats,
    outlying: Floats,
    handover: Floats,
    recency: Floats,
    columns: Ints,
    outputs: Ints,
    trusted: Floats,
    moments: Floats,
    table: Floats,
    rows: Ints,
) -> None:
    """Average the members from row rows[0] to row rows[1], and move `recency` and rows[0] there."""
    mean, scratch = np.empty((1, recency.size)), np.empty((2, 0, 0))
    for t in range(rows[0], rows[1] + 1):
        for k in range(columns.size):
            table[t, columns[k]] = moments[t, outputs[k], MEAN]
        mix(bounds, both, outlying, recency.reshape(1, -1), table[t : t + 1], mean, scratch)
        for o in range(recency.size):
            moments[t, o, _AVERAGE] = mean[0, o]
            if t < rows[1]:
                recency[o] = fade(recency[o], handover[o], trusted[t, o])
    rows[0] = rows[1]

"""The data that one output's state-space models are fitted to."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.selection.data import EstimationData
from streamgp.threads import cached_property

_PIECE = 2048  # samples; what is taken of a long record comes in runs of this length
_SHORTEST, _MOST_SEGMENTS = 8, 24  # each segment brings a first state to be fitted


@dataclass(frozen=True, eq=False)
class Experiment:
    """Segments of standardised signals, one after the other."""

    inputs: Floats  # (N, m), delayed, without gaps
    outputs: Floats  # (N,), zero where not measured
    measured: Flags
    starts: Flags  # where a segment begins
    rows: Ints  # (N,): their places in the estimation data
    limits: Floats  # (2,): where the output saturates

    @classmethod
    def of(
        cls, data: EstimationData, output: int, taps: Ints, limits: Floats, count: int
    ) -> "Experiment":
        """About `count` rows of the data. taps (m, 2) are the inputs' columns and delays."""
        rows = data.telling_rows(count, _PIECE)
        rows = rows[data.real[rows]]
        runs = sorted(np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1), key=len)
        runs = [run for run in runs[-_MOST_SEGMENTS:] if len(run) >= _SHORTEST]
        rows = np.sort(np.concatenate([rows[:0], *runs]))
        # Before a segment, an input counts as having had its first value.
        times = rows[:, None] - np.minimum(taps[:, 1], data.age[rows, None])
        offsets, gains = data.scaling
        inputs = (data.held[times, taps[:, 0]] - offsets[taps[:, 0]]) * gains[taps[:, 0]]
        outputs = (data.record[rows, output] - offsets[output]) * gains[output]
        measured = ~np.isnan(outputs + data.record[times, taps[:, 0]].sum(axis=1))
        bounds = (limits - offsets[output]) * gains[output]
        starts = np.diff(rows, prepend=-2) > 1
        return cls(inputs, np.where(measured, outputs, 0.0), measured, starts, rows, bounds)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def count(self) -> int:
        """Of measured outputs."""
        return int(np.count_nonzero(self.measured))

    @cached_property
    def segments(self) -> list[slice]:
        return [slice(*pair) for pair in pairwise([*np.flatnonzero(self.starts), len(self)])]

    @cached_property
    def measured_rows(self) -> list[tuple[slice, Ints]]:
        """Each segment, and those of its rows that are measured."""
        return [(rows, rows.start + np.flatnonzero(self.measured[rows])) for rows in self.segments]

    @cached_property
    def seconds(self) -> Ints:
        """The second row of each segment."""
        return np.flatnonzero(self.starts) + 1

    @cached_property
    def saturates(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    def without(self, start: int, stop: int) -> "Experiment":
        """With the outputs in these rows of the estimation data unknown."""
        measured = self.measured & ((self.rows < start) | (self.rows >= stop))
        return replace(self, outputs=self.outputs * measured, measured=measured)

    def errors(self, simulated: Floats) -> Floats:
        """Zero in gaps, and where a saturated output is simulated beyond its limit."""
        errors = self.outputs - simulated
        if self.saturates:
            low, high = self.limits
            errors *= ((self.outputs > low) | (errors < 0)) & ((self.outputs < high) | (errors > 0))
        return errors * self.measured

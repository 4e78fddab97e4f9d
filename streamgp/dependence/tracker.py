"""Which lags of which signals an output depends on, kept up to date along a stream."""

import copy
import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.dependence.arguments import (
    checked_forgetting,
    gap_rows,
    in_order,
    many_rows,
    one_row,
    plain_numbers,
)
from streamgp.dependence.lagged import (
    LagSums,
    block_sums,
    evidence,
    read_sums,
    scores_and_thresholds,
    spectrum,
)
from streamgp.dependence.ranks import mid_ranks, polynomials
from streamgp.dependence.whitening import INPUT_FLOOR, ORDER, OUTPUT_FLOOR, innovations
from streamgp.fields import Fields
from streamgp.signals.arrays import Signals, check_lengths
from streamgp.signals.checks import check_count, output_position
from streamgp.signals.frames import Stamps
from streamgp.signals.placing import place, shared_stamps

LONGEST_LAG = 10_000
_SHORTEST_BLOCK = 4096
# Each output makes three targets. The last is its innovation, set against the inputs' innovations.
_OUTPUT, _RESIDUAL, _ONSET = range(3)
_CHANCE_NEXT_TO_RELEVANT = 0.01  # the lag before a relevant one is a single test, not one of many


class LagScores(NamedTuple):
    """Dependence of one target on each signal (rows: inputs, then outputs) at each lag from 0."""

    names: tuple[str, ...]
    scores: Floats  # in [0, 1]; about |ρ| for a Gaussian pair
    thresholds: Floats  # what chance alone can give; 1 where there is nothing to go by
    relevant: Flags  # where the score is above its threshold


class LagTracker:
    """Score the dependence of each output, and of a model's residual, on every lag at once.

    Inputs count from lag 0 and outputs from lag 1, up to `max_lag`. Each new sample multiplies
    the weight of the earlier ones by `forgetting`. `false_alarms` is the chance that any lag of
    any signal is called relevant to a target that depends on none, however autocorrelated.

    Signals are ranked within blocks of about 4,000 samples, on a grid that the caller's chunks do
    not move. A missing value loses only the pairs that hold it. A row in which every input and
    output is missing ends the record, as `new_record` does.

    >>> u = np.random.default_rng(0).normal(size=2000)
    >>> tracker = LagTracker(max_lag=20)
    >>> tracker.update_many(u[12:], u[:-12] ** 2)
    >>> tracker.relevant_lags()
    {'u0': [12]}
    """

    def __init__(
        self, max_lag: int = 50, *, forgetting: float = 1.0, false_alarms: float = 0.01
    ) -> None:
        check_count(max_lag, "max_lag", 0, LONGEST_LAG)
        if not 0 < false_alarms < 1:
            raise ValueError(f"false_alarms must be above 0 and below 1, not {false_alarms!r}")
        self.max_lag = int(max_lag)
        self.forgetting = checked_forgetting(forgetting)
        self.false_alarms = false_alarms
        self.input_names: tuple[str, ...] = ()
        self.output_names: tuple[str, ...] = ()
        # Columns hold inputs, outputs and residuals. The first rows repeat the last block's end.
        self._block = np.empty((0, 0))
        self._overlap = self._filled = self.max_lag + ORDER
        self._in_record = False
        self._sample_time: float | None = None  # as the times of frames have shown it
        self._latest: Stamps | None = None  # the last times, unless rows without any came since
        self.blocks = 0  # how many it has closed
        self._closed: list[LagSums | None] = []  # for each kind of target, for each output
        self._current: list[LagSums | None] | None = None  # the same, with the open block

    @property
    def names(self) -> tuple[str, ...]:
        """The inputs, then the outputs."""
        return self.input_names + self.output_names

    def update(self, u: Any, y: Any, residual: Any = None) -> None:
        """Add one sample. Each argument is a number, a sequence or a dict by name."""
        inputs, outputs = plain_numbers(u, self.input_names), plain_numbers(y, self.output_names)
        errors = plain_numbers(residual, self.output_names)
        if inputs is not None and outputs and (errors or residual is None):
            self._append(np.array([inputs + outputs + (errors or [np.nan] * len(outputs))]))
            self._in_record, self._latest = True, None
        else:
            self._add(one_row(u, "u"), one_row(y, "y"), one_row(residual, "residual"))

    def update_many(self, u: Any, y: Any, residual: Any = None) -> None:
        """Add the next samples: arrays (n,) or (n, k), frames or dicts of columns.

        `u` may be None. `residual` has the shape of `y`, with NaN where it is unknown. A frame's
        times are its clock, as for `Identifier.learn`: rows that are absent are missing.
        """
        self._add(
            None if u is None else many_rows(u, "u"),
            many_rows(y, "y"),
            None if residual is None else many_rows(residual, "residual"),
        )

    def new_record(self) -> None:
        """The next sample does not follow the last: no pair will span the two."""
        self._latest = None
        if self._in_record:
            self._append(np.full((max(self.max_lag, 1), self._block.shape[1]), np.nan))
            self._in_record = False

    def scores(self, output: int | str | None = None, *, residual: bool = False) -> LagScores:
        """Scores and thresholds for an output (by name or position), or for its residual."""
        position, inputs = self._position(output), len(self.input_names)
        sums = self._sums(position, _RESIDUAL if residual else _OUTPUT)
        if sums is None:
            nothing = np.zeros((len(self.names), self.max_lag + 1))
            return LagScores(self.names, nothing, nothing + 1, nothing > 0)
        support = evidence(sums, self._chance)
        support[inputs:, 0] = 0.0  # outputs count from lag 1
        unproven = support.max(1) <= 1
        if not residual:
            # Slow signals make too few swings for that test, but their innovations are many.
            slow = np.flatnonzero(unproven[:inputs])
            if len(slow):
                onsets = self._onsets(position, self._chance).max(1)[slow]
                support[slow] = np.where(onsets > 1, onsets, support[slow])
            # An output that does not depend on its own past is white, so that case is the test.
            if unproven[own := inputs + position]:
                support[own, 1:] = evidence(sums, self._chance, white=True)[own, 1:]
        scores, thresholds = scores_and_thresholds(sums, support)
        scores[inputs:, 0] = 0.0
        return LagScores(self.names, scores, thresholds, support > 1)

    def ranking(
        self, output: int | str | None = None, *, residual: bool = False
    ) -> list[tuple[str, int, float]]:
        """(signal, lag, score) for each relevant lag, strongest first."""
        names, scores, _, relevant = self.scores(output, residual=residual)
        found = [(names[s], int(lag), float(scores[s, lag])) for s, lag in np.argwhere(relevant)]
        return sorted(found, key=lambda entry: -entry[2])

    def relevant_lags(
        self, output: int | str | None = None, *, residual: bool = False
    ) -> dict[str, list[int]]:
        """The relevant lags of each signal that has any."""
        names, _, _, relevant = self.scores(output, residual=residual)
        rows = zip(names, relevant, strict=True)
        return {name: np.flatnonzero(row).tolist() for name, row in rows if row.any()}

    def dead_time(self, output: int | str | None = None) -> dict[str, int]:
        """The first lag at which each relevant input acts on the output.

        A smooth input looks relevant before it acts, because it resembles its own past. Its
        innovations do not, so their first relevant lag is taken (that of their size, if the
        input acts evenly), and never one after the input's strongest lag. A response that starts
        below the noise makes the estimate late.
        """
        _, scores, _, relevant = self.scores(output)
        position = self._position(output)
        certain = self._onsets(position, self._chance) > 1
        likely = self._onsets(position, _CHANCE_NEXT_TO_RELEVANT) > 1
        found = {}
        for s, name in enumerate(self.input_names):
            if not relevant[s].any():
                continue
            form = 0 if certain[s, 0].any() else 1
            onsets = certain[s, form] if certain[s, form].any() else relevant[s]
            first = int(min(np.argmax(onsets), np.argmax(scores[s] * relevant[s])))
            while first and likely[s, form, first - 1]:
                first -= 1
            found[name] = first
        return found

    def settled(self) -> "LagTracker":
        """A view for reading that leaves out the open block, and so costs next to nothing."""
        view = copy.copy(self)
        view._current = self._closed
        return view

    def arrays(self) -> dict[str, Any]:
        """All that it has taken in, for a model file."""
        sums = [each and each._asdict() for each in self._closed]
        rows = self._block[: self._filled]
        return {"rows": rows, "sums": sums, "in_record": self._in_record, "blocks": self.blocks}

    def restore(self, arrays: Fields) -> None:
        """The reverse, for a tracker with the same options and signals."""
        lengths, width = range(self._overlap, len(self._block)), self._block.shape[1]
        rows = arrays.floats("rows", (lengths, width), gaps=True)
        self._block[: len(rows)], self._filled = rows, len(rows)
        self._in_record, self.blocks = arrays.flag("in_record"), arrays.integer("blocks")
        self._current, lags = None, self.max_lag + 1
        for slot, given in enumerate(arrays.items("sums", len(self._closed))):
            onset = slot // len(self.output_names) == _ONSET
            count = 2 * len(self.input_names) if onset else len(self.names)
            self._closed[slot] = None if given is None else read_sums(Fields(given), count, lags)

    def _add(self, u: Signals | None, y: Signals | None, residual: Signals | None) -> None:
        if y is None or not y.values.shape[1]:
            raise ValueError("y must hold at least one output; use NaN for a missing value")
        u = u or Signals(np.empty((len(y.values), 0)), None, False)
        residual = residual or Signals(np.full(y.values.shape, np.nan), None, False)
        check_lengths(u.values, y.values)
        if residual.values.shape != y.values.shape:
            raise ValueError(
                f"residual has shape {residual.values.shape}, but y has {y.values.shape}"
            )
        inputs, outputs = (
            (self.input_names, self.output_names) if self.names else (u.labels("u"), y.labels("y"))
        )
        if set(residual.names or ()) != set(outputs):
            residual = residual._replace(names=None)
        sides = (u, inputs, "u"), (y, outputs, "y"), (residual, outputs, "residual")
        rows, stamps = (
            np.hstack([in_order(*side) for side in sides]),
            shared_stamps(u.stamps, y.stamps),
        )
        placed = place(rows, stamps, self._sample_time, is_chunk=True, after=self._latest)
        if not self.names:
            self._start(inputs, outputs)
        if not placed.follows:
            self.new_record()
        if len(rows):
            self.add_rows(placed.record)
            self._sample_time, self._latest = self._sample_time or placed.sample_time, placed.latest

    def add_rows(self, rows: Floats) -> None:
        """`update_many` with no checks, for rows of inputs, outputs and residuals."""
        count = len(rows)
        gaps = np.flatnonzero(self._is_gap(rows)).tolist() if math.isnan(rows.sum()) else []
        for before, after in pairwise([-1, *gaps, count]):
            if after > before + 1:
                self._append(rows[before + 1 : after])
                self._in_record = True
            if after < count:
                self.new_record()

    def _start(self, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        if shared := set(inputs) & set(outputs):
            raise ValueError(f"{min(shared)!r} names both an input and an output")
        self.input_names, self.output_names = inputs, outputs
        length = max(_SHORTEST_BLOCK, _power_of_two(4 * self._overlap))
        self._block = np.full((length, len(inputs) + 2 * len(outputs)), np.nan, order="F")
        self._closed = [None] * (3 * len(outputs))

    def _is_gap(self, rows: Floats) -> Flags:
        return gap_rows(rows[:, : len(self.names)])

    def _append(self, rows: Floats) -> None:
        self._current = None
        while len(rows):
            taken = rows[: len(self._block) - self._filled]
            self._block[self._filled : self._filled + len(taken)] = taken
            self._filled += len(taken)
            rows = rows[len(taken) :]
            if self._filled == len(self._block):
                self._closed, self.blocks = self._with_open_block(), self.blocks + 1
                self._block[: self._overlap] = self._block[-self._overlap :]
                self._filled = self._overlap

    def _with_open_block(self) -> list[LagSums | None]:
        """The sums so far. Nothing changes, so reading leaves later results as they were."""
        rows, inputs = self._block[: self._filled], len(self.input_names)
        clock = np.cumsum(~self._is_gap(rows))  # a gap makes nothing older
        elapsed = int(clock[-1] - clock[self._overlap - 1])
        if not elapsed:
            return self._closed
        root_weights = np.exp(np.maximum(np.log(self.forgetting) / 2 * (clock[-1] - clock), -15))
        size = _power_of_two(len(rows))
        ranked = [polynomials(mid_ranks(column), root_weights) for column in rows.T]
        signals = [spectrum(series, size) for series in ranked[: len(self.names)]]
        targets = [(signals, series) for series in ranked[inputs:]]
        # Not the ranks of an input's innovations: after a step, they give away the level before.
        surprises = [
            spectrum(polynomials(function, root_weights, 1), size)
            for errors in (innovations(column, INPUT_FLOOR) for column in rows.T[:inputs])
            for function in (errors, np.abs(errors))
        ]
        for column in rows.T[inputs : len(self.names)]:
            errors = innovations(column, OUTPUT_FLOOR)
            targets.append((surprises, polynomials(mid_ranks(errors), root_weights)))
        updated = []
        for (spectra, target), earlier in zip(targets, self._closed, strict=True):
            if spectra and (earlier is not None or target.any()):
                target[:, : self._overlap] = 0.0  # the last block has counted these
                sums = block_sums(spectra, spectrum(target, size), self.max_lag + 1)
                earlier = sums.after(earlier, self.forgetting**elapsed)
            updated.append(earlier)
        return updated

    def _sums(self, output: int, kind: int) -> LagSums | None:
        if self._current is None:
            self._current = self._with_open_block()
        return self._current[kind * len(self.output_names) + output]

    @property
    def _chance(self) -> float:
        """Of a false alarm in one test. A lag has up to three: itself, and two of `_onsets`."""
        return self.false_alarms / (3 * len(self.names) * (self.max_lag + 1))

    def _onsets(self, output: int, chance: float) -> Floats:
        """Evidence from each input's innovation and from its size, shape (inputs, 2, lags)."""
        sums, shape = self._sums(output, _ONSET), (len(self.input_names), 2, self.max_lag + 1)
        return np.zeros(shape) if sums is None else evidence(sums, chance).reshape(shape)

    def _position(self, output: int | str | None) -> int:
        names = self.output_names
        if not names:
            raise ValueError("the tracker has seen no samples yet")
        return 0 if output is None and len(names) == 1 else output_position(output, names)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()

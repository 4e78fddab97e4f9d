"""Which lags of which signals an output depends on, kept up to date along a stream."""

from collections.abc import Mapping
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.dependence import whitening
from streamgp.dependence.lagged import LagSums, block_sums, judge, spectrum
from streamgp.dependence.options import checked_forgetting
from streamgp.dependence.ranks import rank_polynomials
from streamgp.records.signals import Signals, as_signals

LONGEST_LAG = 10_000
_SHORTEST_BLOCK = 4096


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
        if not isinstance(max_lag, Integral) or not 0 <= max_lag <= LONGEST_LAG:
            raise ValueError(
                f"max_lag must be a whole number from 0 to {LONGEST_LAG:,}, not {max_lag!r}"
            )
        if not 0 < false_alarms < 1:
            raise ValueError(f"false_alarms must be above 0 and below 1, not {false_alarms!r}")
        self.max_lag = int(max_lag)
        self.forgetting = checked_forgetting(forgetting)
        self.false_alarms = false_alarms
        self.input_names: tuple[str, ...] = ()
        self.output_names: tuple[str, ...] = ()
        # Columns hold inputs, outputs and residuals. The first rows repeat the last block's end.
        self._block = np.empty((0, 0))
        self._overlap = self._filled = self.max_lag + whitening.ORDER
        self._in_record = False
        self._closed: list[LagSums | None] = []  # for each output, then for each residual
        self._current: list[LagSums | None] | None = None  # the same, with the open block

    @property
    def names(self) -> tuple[str, ...]:
        """The inputs, then the outputs."""
        return self.input_names + self.output_names

    def update(self, u: Any, y: Any, residual: Any = None) -> None:
        """Add one sample. Each argument is a number, a sequence or a dict by name."""
        self._add(*(_one_row(*given) for given in ((u, "u"), (y, "y"), (residual, "residual"))))

    def update_many(self, u: Any, y: Any, residual: Any = None) -> None:
        """Add the next samples: arrays (n,) or (n, k), or data frames. `u` may be None.

        `residual` has the shape of `y`, with NaN where it is unknown.
        """
        self._add(
            None if u is None else as_signals(u, "u"),
            as_signals(y, "y"),
            None if residual is None else as_signals(residual, "residual"),
        )

    def new_record(self) -> None:
        """The next sample does not follow the last: no pair will span the two."""
        if self._in_record:
            self._append(np.full((self.max_lag, self._block.shape[1]), np.nan))
            self._in_record = False

    def scores(self, output: int | str | None = None, *, residual: bool = False) -> LagScores:
        """Scores and thresholds for an output (by name or position), or for its residual."""
        return LagScores(self.names, *(a[: len(self.names)] for a in self._judge(output, residual)))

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
        innovations do not, so their first relevant lag is taken, unless it comes after the
        input's strongest lag or there is none.
        """
        scores, _, relevant = self._judge(output, residual=False)
        found = {}
        for s, name in enumerate(self.input_names):
            if relevant[s].any():
                whitened = relevant[len(self.names) + s]
                first = np.argmax(whitened if whitened.any() else relevant[s])
                found[name] = int(min(first, np.argmax(scores[s] * relevant[s])))
        return found

    def _add(self, u: Signals | None, y: Signals | None, residual: Signals | None) -> None:
        if y is None or not y.values.shape[1]:
            raise ValueError("y must hold at least one output; use NaN for a missing value")
        count = len(y.values)
        u = u or Signals(np.empty((count, 0)), None, False)
        residual = residual or Signals(np.full(y.values.shape, np.nan), None, False)
        if len(u.values) != count:
            raise ValueError(f"u has {len(u.values)} samples, but y has {count}")
        if residual.values.shape != y.values.shape:
            raise ValueError(
                f"residual has shape {residual.values.shape}, but y has {y.values.shape}"
            )
        if not self.names:
            self._start(_names(u, "u"), _names(y, "y"))
        if set(residual.names or ()) != set(self.output_names):
            residual = residual._replace(names=None)
        rows = np.hstack(
            [
                _in_order(u, self.input_names, "u"),
                _in_order(y, self.output_names, "y"),
                _in_order(residual, self.output_names, "residual"),
            ]
        )
        gaps = np.flatnonzero(self._is_gap(rows)).tolist()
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
        self._closed = [None] * (2 * len(outputs))

    def _is_gap(self, rows: Floats) -> Flags:
        return np.isnan(rows[:, : len(self.names)].T, order="C").all(0)

    def _append(self, rows: Floats) -> None:
        self._current = None
        while len(rows):
            taken = rows[: len(self._block) - self._filled]
            self._block[self._filled : self._filled + len(taken)] = taken
            self._filled += len(taken)
            rows = rows[len(taken) :]
            if self._filled == len(self._block):
                self._closed = self._with_open_block()
                self._block[: self._overlap] = self._block[-self._overlap :]
                self._filled = self._overlap

    def _with_open_block(self) -> list[LagSums | None]:
        """The sums so far. Their signals are the inputs, the outputs and the innovations."""
        rows, inputs = self._block[: self._filled], len(self.input_names)
        clock = np.cumsum(~self._is_gap(rows))  # a gap makes nothing older
        elapsed = int(clock[-1] - clock[self._overlap - 1])
        if not elapsed:
            return self._closed
        root_weights = np.exp(np.maximum(np.log(self.forgetting) / 2 * (clock[-1] - clock), -100))
        size = _power_of_two(len(rows))
        columns = [*rows.T, *map(whitening.innovations, rows.T[:inputs])]
        polynomials = [rank_polynomials(column, root_weights) for column in columns]
        signals = polynomials[: len(self.names)] + polynomials[rows.shape[1] :]
        spectra = [spectrum(signal, size) for signal in signals]
        updated = []
        for target, earlier in zip(polynomials[inputs:], self._closed, strict=False):
            if earlier is not None or target.any():
                target[:, : self._overlap] = 0.0  # the last block has counted these
                sums = block_sums(spectra, spectrum(target, size), self.max_lag + 1)
                earlier = sums.after(earlier, self.forgetting**elapsed)
            updated.append(earlier)
        return updated

    def _judge(self, output: int | str | None, residual: bool) -> tuple[Floats, Floats, Flags]:
        target = self._position(output) + residual * len(self.output_names)
        if self._current is None:
            self._current = self._with_open_block()
        sums = self._current[target]
        if sums is None:
            shape = (len(self.names) + len(self.input_names), self.max_lag + 1)
            return np.zeros(shape), np.ones(shape), np.zeros(shape, bool)
        candidates = len(self.names) * (self.max_lag + 1)
        scores, thresholds, relevant = judge(sums, self.false_alarms / candidates)
        present = np.s_[len(self.input_names) : len(self.names), 0]  # outputs count from lag 1
        scores[present], thresholds[present], relevant[present] = 0.0, 1.0, False
        return scores, thresholds, relevant

    def _position(self, output: int | str | None) -> int:
        names = self.output_names
        if not names:
            raise ValueError("the tracker has seen no samples yet")
        if output is None and len(names) == 1:
            return 0
        if isinstance(output, str) and output in names:
            return names.index(output)
        if isinstance(output, Integral) and 0 <= int(output) < len(names):
            return int(output)
        raise ValueError(f"output must be one of {list(names)} or its position, not {output!r}")


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _one_row(sample: Any, role: str) -> Signals | None:
    if sample is None:
        return None
    names = None
    if isinstance(sample, Mapping):
        names, sample = tuple(map(str, sample)), list(sample.values())
    return as_signals([sample], role)._replace(names=names)


def _names(signals: Signals, role: str) -> tuple[str, ...]:
    return signals.names or tuple(f"{role}{k}" for k in range(signals.values.shape[1]))


def _in_order(signals: Signals, names: tuple[str, ...], role: str) -> Floats:
    """The values with their columns in the order of `names`."""
    values, given, _ = signals
    if values.shape[1] != len(names):
        raise ValueError(f"{role} has {values.shape[1]} signals, but it had {len(names)} before")
    if not given or given == names:
        return values
    if set(given) != set(names):
        raise ValueError(f"{role} has the signals {list(given)}, but it had {list(names)} before")
    return values[:, [given.index(name) for name in names]]

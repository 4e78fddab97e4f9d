"""From a user's signals to scaled lag windows, and from scaled results back to their units."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.exact.options import Options
from streamgp.signals.columns import Columns
from streamgp.signals.windows import lag_windows, pad_at_rest


@dataclass(frozen=True)
class Layout:
    """A record (n, S) has the outputs first, as `columns` gives it. A window has them last."""

    options: Options
    columns: Columns
    flat: bool  # whether y was one-dimensional
    offsets: Floats  # (S,)
    units: Floats  # (S,)

    @classmethod
    def of(cls, options: Options, columns: Columns, flat: bool, record: Floats) -> "Layout":
        offsets, units = np.zeros(record.shape[1]), np.ones(record.shape[1])
        if options.standardise:
            measured = ~np.isnan(record).all(axis=0)
            offsets[measured] = np.nanmean(record[:, measured], axis=0)
            units[measured] = np.nanstd(record[:, measured], axis=0)
            units[units <= 1e-14 * np.abs(offsets)] = 1.0  # a constant's spread is rounding
        return cls(options, columns, flat, offsets, units)

    @property
    def outputs(self) -> int:
        return len(self.columns.outputs)

    @property
    def output_units(self) -> Floats:
        return self.units[: self.outputs]

    def scale(self, record: Floats) -> Floats:
        return (record - self.offsets) / self.units

    def table(self, record: Floats, at_rest: bool = True) -> Floats:
        """Scaled signals, arranged so that rows t to t + lags - 1 are the window of sample t.

        What came before the record is a state of rest, or else a gap.
        """
        options, inputs = self.options, len(self.columns.inputs)
        signals = np.roll(self.scale(record), inputs, axis=1)
        table = pad_at_rest(signals if options.feeds_back else signals[:, :inputs], options.lags)
        if not at_rest:
            table[: options.lags] = np.nan
        if options.input_delay == 0:
            table[:-1, :inputs] = table[1:, :inputs]
        return table

    def windows(self, table: Floats) -> tuple[Floats, Ints]:
        """The window of each sample, and the samples whose window touches no gap."""
        windows = lag_windows(table[:-1], self.options.lags)
        return windows, np.flatnonzero(~np.isnan(windows.sum(axis=(1, 2))))

    def check_free_run(self, record: Floats, known: int) -> None:
        """Refuse a gap that a run after `known` samples would feed back for ever."""
        lags, delay = self.options.lags, self.options.input_delay
        if not known:
            raise ValueError("y_init must hold at least one sample: the model uses past outputs")
        if np.isnan(record[:known, : self.outputs][-lags:]).any():
            raise ValueError(f"y_init has a gap in its last {lags} samples")
        gaps = np.flatnonzero(np.isnan(record[: len(record) - delay, self.outputs :]).any(axis=1))
        gaps = gaps[gaps > known - lags - delay]
        if len(gaps):
            raise ValueError(f"u has a gap at sample {gaps[0]}, which a free run cannot cross")

    def as_mean(self, scaled: Floats) -> Floats:
        return self._shaped(scaled * self.output_units + self.offsets[: self.outputs])

    def as_std(self, scaled_variance: Floats) -> Floats:
        return self._shaped(np.sqrt(scaled_variance) * self.output_units)

    def _shaped(self, values: Floats) -> Floats:
        return values[..., 0] if self.flat else values

"""The names, offsets and scales of the signals that a model was fitted to."""

from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.records.signals import Signals, as_signals


class Scaling(NamedTuple):
    names: tuple[str, ...] | None
    flat: bool
    offset: Floats
    unit: Floats

    @classmethod
    def of(cls, signals: Signals, standardise: bool) -> "Scaling":
        """Every column of `signals` must hold at least one number."""
        values = signals.values
        offset, unit = np.zeros(values.shape[1]), np.ones(values.shape[1])
        if standardise:
            offset, spread = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
            varies = spread > 1e-14 * np.abs(offset)  # a constant has a spread of rounding errors
            unit[varies] = spread[varies]
        return cls(signals.names, signals.flat, offset, unit)

    def scale(self, values: Floats) -> Floats:
        return (values - self.offset) / self.unit

    def read(self, data: Any, role: str) -> Floats:
        """Later samples of the same signals. Named columns are matched by name."""
        values, names, flat = as_signals(data, role)
        if self.names and names and not flat:
            if missing := [name for name in self.names if name not in names]:
                raise ValueError(f"{role} lacks the columns {missing} that the model was fitted to")
            values = values[:, [names.index(name) for name in self.names]]
        if values.shape[1] != len(self.unit):
            raise ValueError(
                f"{role} has {values.shape[1]} columns, but the model has {len(self.unit)}"
            )
        return values

"""Checks of the options and samples that several measures share."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.records.signals import LARGEST_VALUE, Signals, as_signals


def checked_forgetting(forgetting: float) -> float:
    """The factor by which each new sample shrinks the weight of the earlier ones."""
    if not isinstance(forgetting, Real) or not 0.9 <= forgetting <= 1:
        raise ValueError(
            f"forgetting must be between 0.9 and 1, not {forgetting!r}: 1 forgets nothing, "
            "and 0.999 remembers about 1,000 samples"
        )
    return float(forgetting)


def checked_fraction(value: float, name: str) -> float:
    """A number in [0, 1]."""
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
    return float(value)


def many_rows(data: Any, role: str) -> Signals:
    """`as_signals`, which here also takes a dict of columns by name."""
    if not isinstance(data, Mapping) or not data:
        return as_signals(data, role)
    columns = [as_signals(column, f"{role}[{name!r}]").values for name, column in data.items()]
    if any(column.shape != (len(columns[0]), 1) for column in columns):
        raise ValueError(f"each entry of {role} must be one signal, and all of one length")
    return Signals(np.hstack(columns), tuple(map(str, data)), False)


def one_row(sample: Any, role: str) -> Signals | None:
    """One sample, given as a number, a sequence or a dict by name. None stays None."""
    if sample is None:
        return None
    names = None
    if isinstance(sample, Mapping):
        names, sample = tuple(map(str, sample)), list(sample.values())
    return as_signals([sample], role)._replace(names=names)


def plain_numbers(sample: Any, names: tuple[str, ...]) -> list[float] | None:
    """The quick way for the usual sample, one finite number a name; None for any other."""
    values: list[Any]
    if isinstance(sample, dict):
        values = list(sample.values()) if tuple(sample) == names else [None]
    elif isinstance(sample, np.ndarray) and sample.ndim == 1:
        values = sample.tolist()
    elif isinstance(sample, (list, tuple)):
        values = list(sample)
    else:
        values = [] if sample is None else [sample]
    for value in values:
        if not (isinstance(value, (float, int)) and abs(value) < LARGEST_VALUE):
            return None
    return values if len(values) == len(names) else None


def gap_rows(rows: Floats) -> Flags:
    """The rows in which every value is missing. Such a row ends a record."""
    return np.asarray(np.isnan(rows.T, order="C").all(0))


def names_of(signals: Signals, role: str) -> tuple[str, ...]:
    """The given names, or u0, u1, ... for the role "u"."""
    return signals.names or tuple(f"{role}{k}" for k in range(signals.values.shape[1]))


def in_order(signals: Signals, names: tuple[str, ...], role: str) -> Floats:
    """The values with their columns in the order of `names`."""
    values, given, _ = signals
    if values.shape[1] != len(names):
        raise ValueError(f"{role} has {values.shape[1]} signals, but it had {len(names)} before")
    if not given or given == names:
        return values
    if set(given) != set(names):
        raise ValueError(f"{role} has the signals {list(given)}, but it had {list(names)} before")
    return values[:, [given.index(name) for name in names]]


def beside(x: Signals, y: Signals, role: str) -> Floats:
    """The columns of x, then the single signal y."""
    if y.values.shape[1] != 1:
        raise ValueError(f"y must be one signal, not {y.values.shape[1]}")
    if len(x.values) != len(y.values):
        raise ValueError(f"{role} has {len(x.values)} samples, but y has {len(y.values)}")
    return np.hstack([x.values, y.values])


def pairs(x: Any, y: Any) -> Floats:
    """Two single signals as the columns of one array."""
    rows = beside(as_signals(x, "x"), as_signals(y, "y"), "x")
    if rows.shape[1] != 2:
        raise ValueError(
            f"x must be one signal, not {rows.shape[1] - 1}; MultipleDependence takes several"
        )
    return rows


def named_columns(signals: Signals, role: str) -> dict[str, Floats]:
    """Each signal by its name."""
    return dict(zip(names_of(signals, role), signals.values.T, strict=True))

"""Checks of the options and samples that several measures share."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.signals.arrays import LARGEST_VALUE, Signals, as_signals, check_lengths
from streamgp.signals.checks import checked_number
from streamgp.signals.placing import place, shared_stamps


def checked_forgetting(forgetting: float) -> float:
    """The factor by which each new sample shrinks the weight of the earlier ones."""
    return checked_number(forgetting, "forgetting", 0.9, 1)


def many_rows(data: Any, role: str) -> Signals:
    """`as_signals`, which here also takes a dict of columns by name."""
    if not isinstance(data, Mapping) or not data:
        return as_signals(data, role)
    columns = [as_signals(column, f"{role}[{name!r}]") for name, column in data.items()]
    if any(each.values.shape != (len(columns[0].values), 1) for each in columns):
        raise ValueError(f"each entry of {role} must be one signal, and all of one length")
    stamps = reduce(shared_stamps, (each.stamps for each in columns))
    return Signals(
        np.hstack([each.values for each in columns]), tuple(map(str, data)), False, stamps
    )


def on_the_grid(u: Signals, y: Signals) -> tuple[Signals, Signals]:
    """With gaps for the rows that their times show to be absent, oldest first."""
    check_lengths(u.values, y.values)
    record = place(np.hstack([u.values, y.values]), shared_stamps(u.stamps, y.stamps)).record
    inputs, outputs = np.hsplit(record, [u.values.shape[1]])
    return u._replace(values=inputs, stamps=None), y._replace(values=outputs, stamps=None)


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


def in_order(signals: Signals, names: tuple[str, ...], role: str) -> Floats:
    """The values with their columns in the order of `names`."""
    if (count := signals.values.shape[1]) != len(names):
        raise ValueError(f"{role} has {count} signals, but it had {len(names)} before")
    return signals.ordered(names, role)


def beside(x: Signals, y: Signals, role: str) -> Floats:
    """The columns of x, then the single signal y."""
    if y.values.shape[1] != 1:
        raise ValueError(f"y must be one signal, not {y.values.shape[1]}")
    check_lengths(x.values, y.values, role)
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
    return dict(zip(signals.labels(role), signals.values.T, strict=True))

"""Turn what users pass as signals into checked arrays."""

from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats

LARGEST_VALUE = 1e100  # squares and their sums must stay finite


class Signals(NamedTuple):
    """Samples of one or more signals."""

    values: Floats  # (n, k), a fresh C-ordered array; NaN marks a gap
    names: tuple[str, ...] | None  # a data frame's column names, or a series' name
    flat: bool  # whether it was given in one dimension

    def labels(self, letter: str) -> tuple[str, ...]:
        """The given names, or u0, u1, ... for the letter "u"."""
        return self.names or tuple(f"{letter}{k}" for k in range(self.values.shape[1]))

    def ordered(self, names: tuple[str, ...], role: str, strict: bool = True) -> Floats:
        """The values, in the order of `names` if they bear those. `strict` refuses other names."""
        if not self.names or self.names == names:
            return self.values
        if set(self.names) == set(names):
            return self.values.take([self.names.index(name) for name in names], axis=1)
        if strict:
            raise ValueError(f"{role} has the columns {list(self.names)}, not {list(names)}")
        return self.values


def as_signals(data: Any, role: str) -> Signals:
    """Check an array, list, series or data frame of shape (n,) or (n, k).

    None, NaN, masked values and infinities become gaps. `role` names the argument in errors.
    """
    names = _names(data)
    if names is not None and len(set(names)) < len(names):
        raise ValueError(f"{role} has two columns with the same name: {list(names)}")
    values = _numbers(data, role)
    if values.ndim > 2:
        raise ValueError(f"{role} must have shape (n,) or (n, k), not {values.shape}")
    flat = values.ndim < 2
    if flat:
        values = values.reshape(-1, 1)
    huge = np.abs(values) > LARGEST_VALUE
    if huge.any():
        if np.isfinite(values[huge]).any():
            raise ValueError(f"{role} has values beyond ±{LARGEST_VALUE:g}; rescale it")
        values[huge] = np.nan
    return Signals(values, names, flat)


def check_lengths(inputs: Floats, outputs: Floats, role: str = "u") -> None:
    if len(inputs) != len(outputs):
        raise ValueError(
            f"{role} has {len(inputs)} samples, but y has {len(outputs)}: "
            "their lengths must be equal"
        )


def _names(data: Any) -> tuple[str, ...] | None:
    labels = list(data.columns) if hasattr(data, "columns") else [getattr(data, "name", None)]
    if labels and all(isinstance(label, str) and label for label in labels):
        return tuple(map(str, labels))
    return None


def _numbers(data: Any, role: str) -> Floats:
    if data is None:
        raise ValueError(f"{role} is None, but it must hold numbers")
    try:
        given = np.asarray(data)
    except ValueError:
        raise ValueError(f"{role} has rows of unequal length") from None
    if given.dtype.kind == "O":
        cells = [_number(cell, role) for cell in given.ravel()]
        return np.array(cells, dtype=float).reshape(given.shape)
    if given.dtype.kind not in "biuf":
        kind = {"U": "text", "S": "text", "c": "complex numbers"}.get(given.dtype.kind, given.dtype)
        raise ValueError(f"{role} must hold real numbers, not {kind}")
    values = np.array(given, dtype=float, order="C")
    if isinstance(data, np.ma.MaskedArray):
        values[np.ma.getmaskarray(data)] = np.nan
    return values


def _number(cell: Any, role: str) -> float:
    if cell is None or type(cell).__name__ == "NAType":  # pandas' missing value
        return np.nan
    if isinstance(cell, str | bytes):
        raise ValueError(f"{role} must hold real numbers, not text such as {cell!r}")
    try:
        return float(cell)
    except (TypeError, ValueError):
        raise ValueError(f"{role} must hold real numbers, not {type(cell).__name__}") from None

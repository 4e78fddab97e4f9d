"""Turn what users pass as signals into checked arrays."""

from typing import Any, NamedTuple

import numpy as np

from streamgp.signals.frames import Stamps, take_apart
from streamgp.signals.grid import Block

LARGEST_VALUE = 1e100  # squares and their sums must stay finite


class Signals(NamedTuple):
    """Samples of one or more signals."""

    values: Block  # (n, k), a fresh C-ordered array; NaN marks a gap
    names: tuple[str, ...] | None  # a data frame's column names, or a series' name, as text
    flat: bool  # whether it was given in one dimension
    stamps: Stamps | None = None  # from a frame's index or column of times
    numbered: bool = False  # whether it has pandas' default labels 0, 1, ..., which name nothing

    def labels(self, letter: str) -> tuple[str, ...]:
        """The given names, or u0, u1, ... for the letter "u"."""
        return self.names or tuple(f"{letter}{k}" for k in range(self.values.shape[1]))

    def ordered(self, names: tuple[str, ...], role: str, strict: bool = True) -> Block:
        """The values, in the order of `names` if they bear those. `strict` refuses other names."""
        numbers = tuple(map(str, range(self.values.shape[1])))
        own = numbers if self.numbered else self.names
        if not own or own == names:
            return self.values
        if set(own) != set(names):
            if strict and not self.numbered:
                raise ValueError(f"{role} has the columns {list(own)}, not {list(names)}")
            names = numbers if set(own) == set(numbers) else own
        return self.values.take([own.index(name) for name in names], axis=1)


def as_signals(data: Any, role: str) -> Signals:
    """Check an array, list, series or data frame of shape (n,) or (n, k).

    None, NaN, masked values and infinities become gaps. `role` names the argument in errors.
    """
    labels, given, stamps = take_apart(data, role)
    numbered = bool(labels) and all(str(n) == str(k) and n != str(k) for k, n in enumerate(labels))
    names = tuple(map(str, labels)) if labels and "" not in labels and not numbered else None
    values = _numbers(given, role)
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
    return Signals(values, names, flat, stamps, numbered)


def check_lengths(inputs: Block, outputs: Block, role: str = "u") -> None:
    if len(inputs) != len(outputs):
        raise ValueError(
            f"{role} has {len(inputs)} samples, but y has {len(outputs)}: "
            "their lengths must be equal"
        )


def _numbers(data: Any, role: str) -> Block:
    if data is None:
        raise ValueError(f"{role} is None, but it must hold numbers")
    try:
        given = np.asarray(data)
    except ValueError:
        raise ValueError(f"{role} has rows of unequal length") from None
    if given.dtype.kind == "O":
        given = np.reshape([_number(cell, role) for cell in given.flat], given.shape)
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

"""Checks of single arguments. Each raises a ValueError that names the argument."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any


def check_count(value: Any, name: str, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def checked_number(value: Any, name: str, low: float, high: float) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def output_position(output: Any, names: Sequence[str], role: str = "output") -> int:
    """The column of an output, or of a signal in another role, by its name or position."""
    if isinstance(output, str) and output in names:
        return names.index(output)
    if isinstance(output, Integral) and 0 <= int(output) < len(names):
        return int(output)
    raise ValueError(f"{role} must be one of {list(names)} or its position, not {output!r}")

"""Read a tree of plain values and arrays from a file, checking each value as it is taken."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamgp.compiled import Floats, Ints

LARGEST_COUNT = 2**62
_REQUIRED: Any = object()
Shape = tuple[int | range | None, ...]  # for each axis its length, its possible lengths, or any


class Fields:
    """One object of the tree. A key with a default may be absent, and unknown keys are ignored."""

    def __init__(self, values: Any, path: str = "") -> None:
        if not isinstance(values, Mapping):
            raise ValueError(f"{path.rstrip('/') or 'the content'} must be an object")
        self.values, self.path = values, path

    def check(self, condition: Any, key: str, demand: str) -> None:
        if not condition:
            raise ValueError(f"{self.path}{key} must {demand}")

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """A value that the caller checks."""
        self.check(self.has(key) or default is not _REQUIRED, key, "be there")
        return self.values[key] if self.has(key) else default

    def child(self, key: str, default: Any = _REQUIRED) -> "Fields":
        return Fields(self.get(key, default), f"{self.path}{key}/")

    def children(
        self, key: str, count: int | None = None, default: Any = _REQUIRED
    ) -> list["Fields"]:
        items = enumerate(self.items(key, count, default))
        return [Fields(item, f"{self.path}{key}/{index}/") for index, item in items]

    def items(self, key: str, count: int | None = None, default: Any = _REQUIRED) -> list[Any]:
        value = self.get(key, default)
        self.check(isinstance(value, list), key, "be a list")
        self.check(count in (None, len(value)), key, f"have {count} entries, not {len(value)}")
        return value

    def text(self, key: str) -> str:
        self.check(isinstance(value := self.get(key), str), key, "be a string")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        self.check(all(isinstance(each, str) for each in self.items(key)), key, "hold strings")
        return tuple(self.items(key))

    def flag(self, key: str, default: bool = False) -> bool:
        self.check(isinstance(value := self._scalar(key, default), bool), key, "be true or false")
        return value

    def integer(
        self, key: str, low: int = 0, high: int = LARGEST_COUNT, default: int = _REQUIRED
    ) -> int:
        value = self._scalar(key, default)
        valid = type(value) is int and low <= value <= high
        self.check(valid, key, f"be a whole number from {low} to {high}")
        return value

    def number(
        self, key: str, low: float = -1e300, high: float = 1e300, default: float = _REQUIRED
    ) -> float:
        value = self._scalar(key, default)
        valid = type(value) in (int, float) and low <= value <= high
        self.check(valid, key, f"be a number from {low:g} to {high:g}")
        return float(value)

    def any_number(self, key: str) -> float:
        """A figure that is only shown, and may be infinite or NaN."""
        value = self._scalar(key, _REQUIRED)
        return value if type(value) is float and not math.isfinite(value) else self.number(key)

    def floats(
        self, key: str, shape: Shape, low: float = -1e300, high: float = 1e300, gaps: bool = False
    ) -> Floats:
        """With `gaps`, NaN is allowed."""
        array = self._array(key, shape, np.float64)
        valid = (low <= array) & (array <= high) | gaps & np.isnan(array)
        self.check(valid.all(), key, f"hold numbers from {low:g} to {high:g}")
        return array

    def integers(self, key: str, shape: Shape, low: Any = 0, high: Any = LARGEST_COUNT) -> Ints:
        """The bounds may differ along the last axis."""
        array = self._array(key, shape, np.int64)
        self.check(((low <= array) & (array <= high)).all(), key, f"lie from {low} to {high}")
        return array

    def _scalar(self, key: str, default: Any) -> Any:
        value = self.get(key, default)
        return value.item() if isinstance(value, np.ndarray) and not value.ndim else value

    def _array(self, key: str, shape: Shape, dtype: type) -> np.ndarray:
        array = self.get(key)
        typed = isinstance(array, np.ndarray) and array.dtype == dtype
        self.check(typed, key, f"be an array of {np.dtype(dtype)}")
        fits = array.ndim == len(shape) and all(map(_allows, shape, array.shape))
        wanted = ", ".join(map(_describe, shape))
        self.check(fits, key, f"have the shape ({wanted}), not {array.shape}")
        return np.array(array, order="C")


def _allows(lengths: int | range | None, length: int) -> bool:
    return length in lengths if isinstance(lengths, range) else lengths in (None, length)


def _describe(lengths: int | range | None) -> str:
    if isinstance(lengths, range):
        return f"{lengths.start} to {lengths.stop - 1}"
    return "any" if lengths is None else str(lengths)

"""A small language of array expressions, in which a model describes its step for the exports.

An `Expression` behaves like a read-only NumPy array whose values are not known yet: it has
+ - * / @ < >, indexing by constants, `T` and `reshape`, and it broadcasts. Numbers and arrays mix
in freely. A comparison gives 1 or 0. A back end walks `in_order` and meets these operations:

    constant, variable         `detail` is the array, or the name
    take                       flat entries `detail` of the argument
    concat                     the arguments, flattened, one after the other
    matmul                     of two matrices
    + - * / < exp sqrt where   elementwise, on arguments of the result's shape
    gaussians                  its argument; see `gaussian_sums`
    delayed                    see `delayed_sum`
    corrected                  see `corrected`; only C has it
    repeated                   see `repeated`; only a model's start may use it
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np

_SERIALS = count()


class Expression:
    """The result of one operation on earlier expressions."""

    __array_ufunc__ = None  # so that NumPy leaves `array * expression` to this class

    def __init__(
        self,
        operation: str,
        shape: tuple[int, ...],
        arguments: Sequence["Expression"] = (),
        detail: Any = None,
    ) -> None:
        self.shape, self.size, self.serial = shape, math.prod(shape), next(_SERIALS)
        if not self.size:  # no back end has to deal with an empty result
            operation, arguments, detail = "constant", (), np.zeros(shape)
        self.operation, self.arguments, self.detail = operation, tuple(arguments), detail

    @property
    def places(self) -> np.ndarray:
        """The flat index of each entry."""
        return np.arange(self.size).reshape(self.shape)

    def take(self, places: Any) -> "Expression":
        """The entries with these flat indices, in their shape."""
        places = np.asarray(places)
        if self.operation == "constant":
            return constant(self.detail.ravel()[places])
        if self.operation == "take":
            return self.arguments[0].take(self.detail.ravel()[places])
        if np.array_equal(places, self.places):
            return self
        return Expression("take", places.shape, [self], places)

    def reshape(self, *shape: int) -> "Expression":
        return self.take(self.places.reshape(shape))

    @property
    def T(self) -> "Expression":
        return self.take(self.places.T)

    def __getitem__(self, index: Any) -> "Expression":
        return self.take(self.places[index])

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value yet: choose with `where`")

    def __neg__(self) -> "Expression":
        return -1.0 * self

    def __add__(self, other: Any) -> "Expression":
        return _elementwise("+", self, other)

    def __sub__(self, other: Any) -> "Expression":
        return _elementwise("-", self, other)

    def __rsub__(self, other: Any) -> "Expression":
        return _elementwise("-", other, self)

    def __mul__(self, other: Any) -> "Expression":
        return _elementwise("*", self, other)

    def __truediv__(self, other: Any) -> "Expression":
        return _elementwise("/", self, other)

    def __rtruediv__(self, other: Any) -> "Expression":
        return _elementwise("/", other, self)

    def __lt__(self, other: Any) -> "Expression":
        return _elementwise("<", self, other)

    def __gt__(self, other: Any) -> "Expression":
        return _elementwise("<", other, self)

    def __matmul__(self, other: Any) -> "Expression":
        return _product(self, constant(other))

    def __rmatmul__(self, other: Any) -> "Expression":
        return _product(constant(other), self)

    __radd__, __rmul__ = __add__, __mul__


def constant(values: Any) -> Expression:
    """A number or an array as an expression. An expression stays as it is."""
    if isinstance(values, Expression):
        return values
    array = np.array(values, dtype=float)
    return Expression("constant", array.shape, detail=array)


def variable(name: str, size: int) -> Expression:
    """A vector that a back end supplies."""
    return Expression("variable", (size,), detail=name)


def concat(parts: Iterable[Any]) -> Expression:
    """One vector of all the parts' entries, row by row."""
    filled = [part for part in map(constant, parts) if part.size]
    return Expression("concat", (sum(part.size for part in filled),), filled)


def exp(values: Any) -> Expression:
    return _elementwise("exp", values)


def sqrt(values: Any) -> Expression:
    return _elementwise("sqrt", values)


def where(condition: Any, chosen: Any, otherwise: Any) -> Expression:
    """`chosen` where the condition is not zero. The other value may be infinite or NaN."""
    return _elementwise("where", condition, chosen, otherwise)


def minimum(values: Any, limit: Any) -> Expression:
    """NaN in `values` stays NaN."""
    return where(constant(values) > limit, limit, values)


def maximum(values: Any, limit: Any) -> Expression:
    """NaN in `values` stays NaN."""
    return where(constant(values) < limit, limit, values)


def gaussian_sums(heights: np.ndarray, centres: np.ndarray, z: Expression) -> Expression:
    """Σ_m heights[h, m] exp(-|z - centres[:, m]|²) for each h.

    The terms may nearly cancel, so `detail` keeps all three for a back end with few digits.
    """
    apart = z[:, None] - centres
    sums = heights @ exp(-np.ones(len(apart)) @ (apart * apart))
    return Expression("gaussians", sums.shape, [sums], (heights, centres, z))


def delayed_sum(
    terms: Callable[[Sequence[Expression], slice], Expression],
    past: Sequence[Expression],
    depth: int,
    settled: bool = True,
) -> Expression:
    """Σ_{h<depth} f_h(the past as it stood h samples ago), where terms(past, hs) = f[hs].

    A back end with a memory of its own computes its argument, every f_h of the present, and keeps
    each until it is due. One without calls `detail` for the sum written out. Unless the
    past that it reads is `settled`, it is always written out.
    """

    def written_out() -> Expression:
        each = (terms([signal[h:] for signal in past], slice(h, h + 1)) for h in range(depth))
        return np.ones(depth) @ concat(each)

    if depth == 1:
        return terms(past, slice(None))[0]
    if not settled:
        return written_out()
    return Expression("delayed", (), [terms(past, slice(None))], written_out)


def repeated(step: Callable[[Expression], Expression], first: Expression, times: int) -> Expression:
    """step(step(... first)) for a vector, as a loop. The step may read nothing but its argument."""
    return Expression("repeated", first.shape, [first], (step, times))


def corrected(
    gap_filter: Any, carried: Expression, values: Expression, measured: Expression
) -> Expression:
    """`gaps.correct`. `carried` and the result are the past outputs (kL) and the filter's state."""
    given = concat([carried, values, measured, np.zeros(gap_filter.feedback.size)])
    return Expression("corrected", given.shape, [given], gap_filter)[: carried.size]


def in_order(results: Iterable[Expression]) -> list[Expression]:
    """All that the results depend on, each after its arguments."""
    found, waiting = set(), list(results)
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += each.arguments
    return sorted(found, key=lambda each: each.serial)


def _elementwise(operation: str, *values: Any) -> Expression:
    arguments = [constant(each) for each in values]
    shape = np.broadcast_shapes(*(each.shape for each in arguments))
    spread = [each.take(np.broadcast_to(each.places, shape)) for each in arguments]
    return Expression(operation, shape, spread)


def _product(left: Expression, right: Expression) -> Expression:
    """Of vectors and matrices, as in NumPy."""
    shape = (np.zeros(left.shape) @ np.zeros(right.shape)).shape
    if not left.size or not right.size:
        return constant(np.zeros(shape))
    left, right = left.reshape(-1, len(right)), right.reshape(len(right), -1)
    return Expression("matmul", (len(left), right.shape[1]), [left, right]).reshape(*shape)

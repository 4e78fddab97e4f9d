"""Expressions as C statements: loops over local arrays and constant tables.

Every loop runs over a grid, and `places` gives the flat entry of an expression that is wanted at
each of its points. So a `take` costs nothing: it only changes the places.
"""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamgp.models.expressions import Expression, concat, in_order, variable

_LANES = 4  # partial sums, since a compiler may not reorder one long sum to vectorise it
_DEEPEST = 8  # operations nested in one statement
_INDICES = "ijkl"
_FORMS = {
    **{sign: f"({{}} {sign} {{}})" for sign in "+-*/"},
    "<": "({} < {} ? 1.0{f} : 0.0{f})",
    "where": "({} != 0.0{f} ? {} : {})",
    "gaussians": "{}",
    "exp": "exp{f}({})",
    "sqrt": "sqrt{f}({})",
}
_SINGLE = np.finfo(np.float32)


class Precision(NamedTuple):
    """A floating-point type of C."""

    kind: str
    suffix: str  # of its literals and functions

    def literal(self, value: float) -> str:
        """The shortest digits that read back as the same number."""
        if isinstance(value, int) or not math.isfinite(value):
            infinity = f"HUGE_VAL{self.suffix.upper()}"
            return repr(value).replace("inf", infinity).replace("nan", "NAN")
        if not self.suffix:
            return repr(value)
        size = min(abs(value), float(_SINGLE.max)) * (abs(value) >= float(_SINGLE.tiny))
        return str(np.float32(math.copysign(size, value))) + self.suffix


DOUBLE, SINGLE = Precision("double", ""), Precision("float", "f")


class Tables:
    """The constant arrays of a file. Equal ones are written once."""

    def __init__(self, prefix: str, precision: Precision = DOUBLE) -> None:
        self.prefix, self.precision = prefix, precision
        self._names: dict[tuple[str, tuple[str, ...]], str] = {}

    def name(self, values: np.ndarray) -> str:
        kind = self.precision.kind if values.dtype.kind == "f" else "long"
        key = kind, tuple(map(self.precision.literal, values.ravel().tolist()))
        return self._names.setdefault(key, f"{self.prefix}_table{len(self._names)}")

    def __str__(self) -> str:
        texts = []
        for (kind, numbers), name in self._names.items():
            rows = (", ".join(numbers[start : start + 4]) for start in range(0, len(numbers), 4))
            body = textwrap.indent(",\n".join(rows), "    ")
            texts.append(f"static const {kind} {name}[{len(numbers)}] = {{\n{body}\n}};")
        return "\n".join(texts)


class Body:
    """The statements that write each result to the array that it is named by.

    A variable's name is the C array that holds it. A delayed sum keeps its terms in `state->due`.
    """

    def __init__(self, results: dict[str, Expression], tables: Tables, stem: str = "v") -> None:
        self._stem = stem  # of the local arrays' names
        self.reach: Counter[str] = Counter()  # how many entries of each variable are read
        self.delays: list[int] = []  # the length of each delay line
        self._tables, (self._real, self._f) = tables, tables.precision
        self._lines: list[str] = []
        self._homes: dict[Expression, str] = {}
        self._sizes: dict[str, int] = {}  # of the local arrays
        self._spare: dict[int, list[str]] = defaultdict(list)
        order = in_order(results.values())
        self._uses = Counter([*results.values(), *(a for each in order for a in each.arguments)])
        inlined = _inlined(order, self._uses)
        for each in order:
            if each.operation == "variable":
                self._homes[each] = each.detail
            elif each.operation not in ("constant", "take") and each not in inlined:
                self._compute(each)
        for target, result in results.items():
            self._assign(target, result)

    def __str__(self) -> str:
        arrays = [f"{self._real} {name}[{size}];" for name, size in self._sizes.items()]
        return textwrap.indent("\n".join(arrays + self._lines), "    ")

    def _compute(self, value: Expression) -> None:
        spare = self._spare[value.size]
        home = spare.pop() if spare else f"{self._stem}{len(self._sizes)}"
        self._sizes[home] = value.size
        if value.operation == "matmul":
            self._multiply(home, *value.arguments)
        elif value.operation == "delayed":
            self._delay(home, *value.arguments)
        elif value.operation == "repeated":
            self._assign(home, value.arguments[0])
            self._repeat(variable(home, value.size), *value.detail)
        elif value.operation == "corrected":
            self._assign(home, value.arguments[0])
            given = *map(self._tables.name, value.detail), *value.detail.feedback.shape, home
            self._lines.append(f"{self._tables.prefix}_correct({', '.join(map(str, given))});")
        elif value.operation == "paired":
            self._sum_in_pairs(home, value.arguments[0], *value.detail[:2])
        elif value.operation == "concat":
            start = 0
            for part in value.arguments:
                self._assign(home, part, start)
                start += part.size
        else:
            self._assign(home, value)
        self._homes[value] = home
        self._release(value)

    def _release(self, value: Expression) -> None:
        """Its arguments have been read: arrays that nothing else needs can be used again."""
        for argument in value.arguments:
            self._uses[argument] -= 1
            if self._uses[argument]:
                continue
            if argument not in self._homes:
                self._release(argument)
            elif argument.operation != "variable":
                self._spare[argument.size].append(self._homes[argument])

    def _assign(self, target: str, value: Expression, start: int = 0) -> None:
        if value.size:
            place, entry = self._address(start + value.places), self._entry(value, value.places)
            self._loop(value.shape, f"{target}[{place}] = {entry};")

    def _multiply(self, target: str, left: Expression, right: Expression) -> None:
        (rows, inner), columns = left.shape, right.shape[1]

        def term(i: np.ndarray, j: np.ndarray, k: np.ndarray) -> str:
            return f"{self._entry(left, i * inner + k)} * {self._entry(right, k * columns + j)}"

        def add_terms(first: int) -> None:
            k, i, j = np.indices((inner - first, rows, columns))
            place = self._address(i * columns + j)
            self._loop(k.shape, f"{target}[{place}] += {term(i, j, first + k)};")

        if inner < 2 * _LANES or inner <= rows * columns:  # the results vectorise side by side
            entry = "i" if rows * columns > 1 else 0
            self._loop((rows * columns,), f"{target}[{entry}] = 0.0{self._f};")
            return add_terms(0)
        i, j, k, lane = np.indices((rows, columns, inner // _LANES, _LANES))
        total = " + ".join(f"sums[{each}]" for each in range(_LANES))
        lines = [
            f"{self._real} sums[{_LANES}] = {{0.0{self._f}}};",
            _looped(k.shape, f"sums[l] += {term(i, j, k * _LANES + lane)};", 2),
            f"{target}[{self._address((i * columns + j)[:, :, 0, 0])}] = {total};",
        ]
        self._loop((rows, columns), "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}")
        if inner % _LANES:
            add_terms(inner - inner % _LANES)

    def _delay(self, target: str, terms: Expression) -> None:
        """Entry h of a line is what earlier terms add h steps from now. Its last stays zero."""
        line, later = sum(self.delays) + terms.places, terms.places[1:]
        self.delays.append(terms.size)
        now = self._entry(terms, np.array(0))
        self._lines.append(f"{target}[0] = state->due[{line[0]}] + {now};")
        ahead, behind = (f"state->due[{self._address(part)}]" for part in (line[:-1], line[1:]))
        self._loop(later.shape, f"{ahead} = {behind} + {self._entry(terms, later)};")

    def _repeat(
        self, carried: Expression, step: Callable[[Expression], Expression], times: int
    ) -> None:
        # A concatenation has an array of its own, so the old values are read before they go.
        body = Body({carried.detail: concat([step(carried), []])}, self._tables, self._stem + "r")
        self._lines.append(f"for (int turn = 0; turn < {times}; turn++) {{\n{body}\n}}")

    def _sum_in_pairs(
        self, target: str, z: Expression, heights: np.ndarray, centres: np.ndarray
    ) -> None:
        """A call of the function in pairs.c."""
        at, weights = (self._tables.name(_pairs(each.T)) for each in (centres, heights))
        (depth, count), function = heights.shape, f"{self._tables.prefix}_gaussians"
        self._lines.append(f"{{\n    float z[{z.size}], lows[{depth}];")
        self._assign("z", z)
        call = f"{function}(z, {z.size}, {at}, {count}, {weights}, {depth}, {target}, lows);"
        self._lines.append(textwrap.indent(f"{self._lines.pop()}\n{call}", "    ") + "\n}")

    def _entry(self, value: Expression, places: np.ndarray) -> str:
        if home := self._homes.get(value):
            self.reach[home] = max(self.reach[home], int(places.max()) + 1)
            return f"{home}[{self._address(places)}]"
        if value.operation == "constant":
            return self._look_up(value.detail.ravel()[places])
        if value.operation == "take":
            return self._entry(value.arguments[0], value.detail.ravel()[places])
        entries = (self._entry(argument, places) for argument in value.arguments)
        return _FORMS[value.operation].format(*entries, f=self._f)

    def _address(self, places: np.ndarray) -> str:
        """A sum of strides if there is one, or else a table."""
        grid, start = np.indices(places.shape), int(places.flat[0])
        steps = [np.diff(places, axis=axis).ravel()[:1].sum() for axis in range(places.ndim)]
        strided = start + sum(step * along for step, along in zip(steps, grid, strict=True))
        if not np.array_equal(strided, places):
            return self._look_up(places)
        named = zip(steps, _INDICES, strict=False)
        terms = [index if step == 1 else f"{step} * {index}" for step, index in named if step]
        return " + ".join(terms + [str(start)] * (start != 0 or not terms))

    def _look_up(self, values: np.ndarray) -> str:
        """From a table in the order of the loops, without those that make no difference."""
        table = values
        for axis in range(values.ndim):
            if (table == table.take([0], axis)).all():
                table = table.take([0], axis)
        if table.size == 1:
            return self._tables.precision.literal(table.item())
        places = np.broadcast_to(np.arange(table.size).reshape(table.shape), values.shape)
        return f"{self._tables.name(table)}[{self._address(places)}]"

    def _loop(self, shape: tuple[int, ...], statement: str) -> None:
        self._lines.append(_looped(shape, statement))


def use_pairs(results: Iterable[Expression], largest: float) -> bool:
    """Have sums of Gaussians whose terms add up to more be done on pairs of floats. Any found?"""
    found = False
    for each in in_order(results):
        if each.operation == "gaussians" and np.abs(each.detail[0]).sum() > largest:
            each.operation, each.arguments, found = "paired", each.detail[2:], True
    return found


def _pairs(values: np.ndarray) -> np.ndarray:
    """(..., 2): the nearest float, and what it lacks."""
    high = values.astype(np.float32).astype(float)
    return np.stack([high, values - high], axis=-1)


def _inlined(order: Sequence[Expression], uses: Counter[Expression]) -> set[Expression]:
    """Elementwise results whose entries are each read once, and so need no array."""
    inlined: set[Expression] = set()
    depths: Counter[Expression] = Counter()
    for each in order:
        once = list(each.arguments)
        if each.operation == "take":
            once = []
        elif each.operation == "matmul":
            once = [a for a, repeats in zip(once, each.shape[::-1], strict=True) if repeats == 1]
        for argument in once:
            if argument.operation in _FORMS and uses[argument] == 1 and depths[argument] < _DEEPEST:
                inlined.add(argument)
                depths[each] = max(depths[each], depths[argument] + 1)
    return inlined


def _looped(shape: tuple[int, ...], statement: str, first_axis: int = 0) -> str:
    for size, index in reversed([*zip(shape, _INDICES, strict=False)][first_axis:]):
        if size > 1:
            head = f"for (int {index} = 0; {index} < {size}; {index}++)\n"
            statement = head + textwrap.indent(statement, "    ")
    return statement

"""Match what a user passes to the inputs and outputs that a model was started with."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.signals.arrays import LARGEST_VALUE, Signals, as_signals, check_lengths
from streamgp.signals.checks import check_count
from streamgp.signals.frames import Stamps
from streamgp.signals.placing import Placed, place, shared_stamps, starting_rows

MOST_SIGNALS = 256
MOST_OUTPUTS = 32
LONGEST_RUN = 100_000_000


class FreeRun(NamedTuple):
    """What a simulation is asked to do."""

    record: Floats  # (n, S)
    rows: Ints | slice  # those of the record that stand for the rows of u
    known: int  # the samples up to the last of y_init
    flat: bool | None  # whether y_init was one-dimensional, if there was one


@dataclass(frozen=True)
class Columns:
    """The names of a model's signals. Named signals are matched by name, others by position."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    named_inputs: bool
    named_outputs: bool

    def __post_init__(self) -> None:
        if not self.outputs:
            raise ValueError("y has no columns")
        if len(self.names) > MOST_SIGNALS or len(self.outputs) > MOST_OUTPUTS:
            raise ValueError(
                f"{len(self.inputs)} inputs and {len(self.outputs)} outputs are too many: the "
                f"limits are {MOST_OUTPUTS} outputs and {MOST_SIGNALS} signals. Samples go in "
                "rows and signals in columns; is an array transposed?"
            )
        for name in self.names:
            if self.names.count(name) > 1:
                raise ValueError(f"{name!r} names more than one signal")

    @classmethod
    def of(
        cls, u: Any, y: Any, inputs: Sequence[str] | None, outputs: Sequence[str] | None
    ) -> "Columns":
        """From the first samples, and the names that the user stated."""
        given_y = as_signals(y, "y")
        given_u = as_signals(given_y.values[:, :0] if u is None else u, "u")
        check_lengths(given_u.values, given_y.values)
        return cls(
            tuple(inputs or given_u.labels("u")),
            tuple(outputs or given_y.labels("y")),
            bool(inputs or given_u.names),
            bool(outputs or given_y.names),
        )

    @property
    def names(self) -> tuple[str, ...]:
        """In the order of a record's columns."""
        return self.outputs + self.inputs

    def record(self, u: Any, y: Any) -> tuple[Floats, bool]:
        """The record (n, S) of u and y on the time grid, and whether y was one-dimensional."""
        placed, flat = self.placed(u, y)
        return placed.record, flat

    def placed(self, u: Any, y: Any, sample_time: float | None = None) -> tuple[Placed, bool]:
        """The same, with where each row went. Times have to show the `sample_time`."""
        rows, stamps, flat = self.stamped(u, y)
        return place(rows, stamps, sample_time), flat

    def stamped(self, u: Any, y: Any) -> tuple[Floats, Stamps | None, bool]:
        """The rows (n, S) as they were given, their times, and whether y was one-dimensional."""
        outputs = _ordered(y, "y", self.outputs, self.named_outputs)
        inputs = self._inputs(u, len(outputs.values))
        check_lengths(inputs.values, outputs.values)
        rows = np.concatenate([outputs.values, inputs.values], axis=1)
        return rows, shared_stamps(inputs.stamps, outputs.stamps), outputs.flat

    def free_run(
        self, u: Any, y_init: Any, steps: int | None, sample_time: float | None = None
    ) -> FreeRun:
        """The record of u on the time grid, with no outputs but y_init."""
        if steps is not None:
            check_count(steps, "steps", 0, LONGEST_RUN)
        elif u is None and not self.inputs:
            raise ValueError("with no input, give the number of samples as steps=")
        inputs, q = self._inputs(u, steps or 0), len(self.outputs)
        count = len(inputs.values)
        if steps is not None and steps != count:
            raise ValueError(f"steps is {steps}, but u has {count} samples")
        rows = np.concatenate([np.full((count, q), np.nan), inputs.values], axis=1)
        placed = place(rows, inputs.stamps, sample_time)
        if y_init is None:
            return FreeRun(placed.record, placed.rows, 0, None)
        given = _ordered(y_init, "y_init", self.outputs, self.named_outputs)
        if (known := len(given.values)) > count:
            raise ValueError(f"y_init has {known} samples, but the whole run has only {count}")
        at = starting_rows(placed, inputs.stamps, known, given.stamps)
        placed.record[at, :q] = given.values
        return FreeRun(placed.record, placed.rows, at.max(initial=-1) + 1, given.flat and q == 1)

    def _inputs(self, u: Any, count: int) -> Signals:
        if u is None and self.inputs:
            raise ValueError(f"u is None, but the model has the inputs {list(self.inputs)}")
        u = np.zeros((count, 0)) if u is None else u
        return _ordered(u, "u", self.inputs, self.named_inputs)


_PLAIN = (float, np.float64)


def one_sample(given: Any, role: str, names: tuple[str, ...]) -> list[float]:
    """One value for each name, from a number, a sequence or a mapping."""
    if type(given) in _PLAIN:  # plain floats need none of the checks below
        if len(names) == 1 and not abs(given) > LARGEST_VALUE:
            return [given]
    elif type(given) is list and len(given) == len(names):
        for value in given:
            if type(value) not in _PLAIN or abs(value) > LARGEST_VALUE:
                break
        else:
            return given
    if given is None:
        return [math.nan] * len(names)
    if is_labelled(given, names):
        given = {str(key): value for key, value in given.items()}
        if unknown := [key for key in given if key not in names]:
            raise ValueError(f"{role} has the key {unknown[0]!r}, but the model has {list(names)}")
        given = [given.get(name) for name in names]
    row = as_signals(given, role).values.ravel()
    if len(row) != len(names):
        raise ValueError(f"{role} has {len(row)} values, but the model has {list(names)}")
    return row.tolist()


def is_labelled(sample: Any, names: Sequence[str] | None) -> bool:
    """Whether one sample is a mapping, or a frame's row whose labels are text or the `names`."""
    if isinstance(sample, Mapping) or not hasattr(sample, "keys"):
        return isinstance(sample, Mapping)
    keys = list(sample.keys())
    if all(isinstance(key, str) for key in keys):
        return True
    if names is None:  # a slice of one signal has one label, which is no name
        return len(keys) > 1 and keys != list(range(len(keys)))
    return set(map(str, keys)) == set(names)


def checked_names(names: Iterable[str] | None, role: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{role} must be text, not {listed!r}")
    return listed


def _ordered(data: Any, role: str, names: tuple[str, ...], named: bool) -> Signals:
    signals = as_signals(data, role)
    values = signals.ordered(names, role, strict=named and not signals.flat)
    if signals.flat and not len(values):
        values = np.zeros((0, len(names)))
    if values.shape[1] != len(names):
        shape = (len(values),) if signals.flat else values.shape
        raise ValueError(
            f"{role} has shape {shape}, but the model needs {len(names)} columns: {list(names)}"
        )
    return signals._replace(values=values)

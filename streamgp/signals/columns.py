"""Match what a user passes to the inputs and outputs that a model was started with."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.signals.arrays import LARGEST_VALUE, Signals, as_signals, check_lengths
from streamgp.signals.checks import check_count

MOST_SIGNALS = 256
MOST_OUTPUTS = 32
LONGEST_RUN = 100_000_000
_NO_SIGNALS = Signals(np.zeros((0, 0)), None, False)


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
        given_u = _NO_SIGNALS if u is None else as_signals(u, "u")
        given_y = as_signals(y, "y")
        if u is not None:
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
        """The record (n, S) of u and y, and whether y was one-dimensional."""
        outputs, flat = self.output_values(y, "y")
        inputs = self.input_values(u, len(outputs) if u is None else None)
        check_lengths(inputs, outputs)
        return np.concatenate([outputs, inputs], axis=1), flat

    def free_run(self, u: Any, steps: int | None) -> Floats:
        """The record (n, S) of u, with every output unknown."""
        if steps is not None:
            check_count(steps, "steps", 0, LONGEST_RUN)
        elif u is None and not self.inputs:
            raise ValueError("with no input, give the number of samples as steps=")
        inputs = self.input_values(u, steps)
        if steps is not None and steps != len(inputs):
            raise ValueError(f"steps is {steps}, but u has {len(inputs)} samples")
        return np.concatenate([np.full((len(inputs), len(self.outputs)), np.nan), inputs], axis=1)

    def input_values(self, u: Any, count: int | None) -> Floats:
        if u is None and self.inputs:
            raise ValueError(f"u is None, but the model has the inputs {list(self.inputs)}")
        if u is None:
            return np.zeros((count or 0, 0))
        return _ordered(as_signals(u, "u"), "u", self.inputs, self.named_inputs)

    def output_values(self, y: Any, role: str) -> tuple[Floats, bool]:
        signals = as_signals(y, role)
        return _ordered(signals, role, self.outputs, self.named_outputs), signals.flat


def one_sample(given: Any, role: str, names: tuple[str, ...]) -> list[float]:
    """One value for each name, from a number, a sequence or a mapping."""
    values = [given] if type(given) is float else given
    if type(values) is list and len(values) == len(names):
        for value in values:  # plain floats need none of the checks below
            if type(value) is not float or abs(value) > LARGEST_VALUE:
                break
        else:
            return values
    if given is None:
        return [math.nan] * len(names)
    if is_labelled(given):
        if unknown := [key for key in list(given.keys()) if key not in names]:
            raise ValueError(f"{role} has the key {unknown[0]!r}, but the model has {list(names)}")
        given = [given.get(name) for name in names]
    row = as_signals(given, role).values.ravel()
    if len(row) != len(names):
        raise ValueError(f"{role} has {len(row)} values, but the model has {list(names)}")
    return row.tolist()


def is_labelled(sample: Any) -> bool:
    """Whether one sample is a mapping, or a row of a data frame with names."""
    if isinstance(sample, Mapping):
        return True
    return hasattr(sample, "keys") and all(isinstance(key, str) for key in list(sample.keys()))


def checked_names(names: Iterable[str] | None, role: str) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{role} must be text, not {listed!r}")
    return listed


def _ordered(signals: Signals, role: str, names: tuple[str, ...], named: bool) -> Floats:
    values = signals.ordered(names, role, strict=named and not signals.flat)
    if signals.flat and not len(values):
        return np.zeros((0, len(names)))
    if values.shape[1] != len(names):
        shape = (len(values),) if signals.flat else values.shape
        raise ValueError(
            f"{role} has shape {shape}, but the model needs {len(names)} columns: {list(names)}"
        )
    return values

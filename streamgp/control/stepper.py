"""A simulation that advances one sample at a time."""

from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.errors import DivergenceError
from streamgp.models.interface import Runner
from streamgp.signals.angles import Angles
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.signals.columns import Columns, one_sample

_NUMPY = (np.ndarray, np.floating)


class Stepper:
    """The mean prediction of a model as it stood, with a state of its own.

    `Identifier.stepper` makes one.
    """

    def __init__(
        self,
        runner: Runner,
        columns: Columns,
        angles: Angles,
        steps: int = 0,
        diverged: bool = False,
    ) -> None:
        self._columns, self._inputs, self._outputs = columns, columns.inputs, columns.outputs
        self._one_input = len(columns.inputs) == 1
        self._runner, self._angles = runner, angles
        self._sample, self._means, self._advance = self._runner.bind(len(columns.names))
        self.steps, self._diverged = steps, diverged

    def step(self, u: Any = None, y: Any = None) -> Any:
        """Predict the output that goes with the input u, and move on: a float, or an array (q,).

        Later steps build on the measured y where it is given, and otherwise on the prediction.
        Each of u and y is a number, a sequence or a dict by name. A NaN input keeps its value.
        """
        if y is None and isinstance(u, float) and self._one_input and abs(u) <= LARGEST_VALUE:
            self._sample[-1] = u  # the commonest call needs no list
        elif u is None and self._inputs:
            raise ValueError(f"u is None, but the model has the inputs {list(self._inputs)}")
        else:
            # `one_sample` is quickest on Python's own numbers.
            u = u.tolist() if isinstance(u, _NUMPY) else u
            y = y.tolist() if isinstance(y, _NUMPY) else y
            self._sample[:] = one_sample(y, "y", self._outputs) + one_sample(u, "u", self._inputs)
            if self._angles.found and y is not None:
                q = len(self._outputs)
                self._sample[:q] = self._angles.nearest(self._sample[:q], self.state[:q])
        first = np.nan if self._diverged else self._advance()
        if first != first:
            self._diverged = True
            raise DivergenceError(self.steps)
        self.steps += 1
        if self._angles.found:
            means = self._angles.wrapped(self._means)
            return means.item() if len(means) == 1 else means
        return first if len(self._outputs) == 1 else self._means.copy()

    @property
    def state(self) -> Floats:
        """The x of the CasADi export: [y(t-1), u(t-1), y(t-2), u(t-2), ...], then hidden states."""
        model, state = self._runner.model, self._runner.state
        past, hidden = model.past(state), model.hidden(state)
        # The export takes in a y(t-1) that differs from these last entries. This one is in already.
        taken_in = past[0, : len(self._outputs) if len(hidden) else 0]
        return np.concatenate([past.ravel(), hidden, taken_in])

    def copy(self) -> "Stepper":
        """An independent stepper in the same state, to try inputs on."""
        return Stepper(self._runner.copy(), self._columns, self._angles, self.steps, self._diverged)

    def __reduce__(self) -> tuple[Any, ...]:
        """The bound step cannot be pickled, and is made again."""
        return Stepper, (
            self._runner.copy(),
            self._columns,
            self._angles,
            self.steps,
            self._diverged,
        )

"""A simulation that advances one sample at a time."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
import numpy as np

from streamgp.compiled import Floats, kernel
from streamgp.control.derivatives import without_gaps
from streamgp.errors import DivergenceError
from streamgp.models.lag_gp.prediction import DIVERGED, Predictor
from streamgp.models.lag_gp.simulation import Simulator, advance
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.signals.columns import Columns, one_sample

_NUMPY = (np.ndarray, np.floating)


class Stepper:
    """The mean prediction of a model as it stood, with a past of its own.

    `Identifier.stepper` makes one. It starts after `history` and `record`, as `Predictor.run`
    takes them.
    """

    def __init__(
        self, predictor: Predictor, columns: Columns, history: Floats, record: Floats
    ) -> None:
        self._simulator = predictor.simulator
        self._inputs, self._outputs = columns.inputs, columns.outputs
        self._one_input = len(columns.inputs) == 1
        filled = without_gaps(predictor, history, record)
        # The last row is the sample in hand, unknown until a step writes to it.
        self._window = np.concatenate([filled[-predictor.memory :], np.nan * filled[-1:]])
        self._out = np.zeros((1, len(columns.outputs)))
        depth = self._simulator.heights.shape[1]
        self._due = np.zeros((len(columns.outputs), 2 * depth + 1))
        advance(self._simulator, self._window[:-1], self._out[:0], self._due, depth - 1)
        self.steps, self._diverged = 0, False

    def step(self, u: Any = None, y: Any = None) -> Any:
        """Predict the output that goes with the input u, and move on: a float, or an array (q,).

        Later steps build on the measured y where it is given, and otherwise on the prediction.
        Each of u and y is a number, a sequence or a dict by name. A NaN input keeps its value.
        """
        if y is None and isinstance(u, float) and self._one_input and abs(u) <= LARGEST_VALUE:
            self._window[-1, -1] = u  # the commonest call needs no list
        elif u is None and self._inputs:
            raise ValueError(f"u is None, but the model has the inputs {list(self._inputs)}")
        else:
            # `one_sample` is quickest on Python's own numbers.
            u = u.tolist() if isinstance(u, _NUMPY) else u
            y = y.tolist() if isinstance(y, _NUMPY) else y
            self._window[-1] = one_sample(y, "y", self._outputs) + one_sample(u, "u", self._inputs)
        arguments = self._simulator, self._window, self._due, self._out
        first = np.nan if self._diverged else self._kernel(*arguments)
        if first != first:
            self._diverged = True
            raise DivergenceError(self.steps)
        self.steps += 1
        return first if len(self._outputs) == 1 else self._out[0].copy()

    @property
    def state(self) -> Floats:
        """[y(t-1), u(t-1), y(t-2), u(t-2), ...]: the x of the CasADi export."""
        return self._window[-2::-1][: max(self._simulator.memory, 1)].flatten()

    def copy(self) -> "Stepper":
        """An independent stepper in the same state, to try inputs on."""
        other = copy.copy(self)
        other._window, other._due, other._out = map(np.copy, (self._window, self._due, self._out))
        other._kernel = self._kernel
        return other

    @cached_property
    def _kernel(self) -> Callable[..., float]:
        """`_step` for these types. Numba would spend half of each call working them out again."""
        arguments = self._simulator, self._window, self._due, self._out
        return _step.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernel"}


@kernel
def _step(model: Simulator, window: Floats, due: Floats, out: Floats) -> float:
    """Predict the window's last row, and shift. Returns the first output, or NaN on divergence."""
    for o in range(out.shape[1]):
        out[0, o] = 0.0
    advance(model, window, out, due, 0)
    for o in range(out.shape[1]):
        if not abs(out[0, o]) < DIVERGED:
            return np.nan
    _shift(window.reshape(-1), window.shape[1])
    for signal in range(window.shape[1]):
        window[-1, signal] = np.nan
    for o in range(out.shape[1]):
        _shift(due[o], 1)  # its last entry is never written, so zeros come in
    return out[0, 0]


@kernel
def _shift(values: Floats, distance: int) -> None:
    later = values[distance:]
    for i in range(later.size):
        values[i] = later[i]

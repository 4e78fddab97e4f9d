"""The lag GP's mean, one sample at a time."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from streamgp.compiled import Floats, bound, kernel
from streamgp.models.gaps import GapFilter, GapState
from streamgp.models.interface import DIVERGED, Model, Runner
from streamgp.models.lag_gp.simulation import Simulator, advance
from streamgp.models.lag_gp.state import LagState


class LagRunner(Runner):
    """Keeps what earlier windows add to the coming predictions, so a step needs only one."""

    def __init__(
        self, model: Model, simulator: Simulator, history: Floats, gaps: tuple[GapFilter, Floats]
    ) -> None:
        self.model, self._simulator, self._gaps = model, simulator, (*gaps[0], gaps[1])
        # The last row is the sample in hand, unknown until a caller writes to it.
        self._window = np.concatenate([history, np.full_like(history[-1:], np.nan)])
        self._out = np.zeros((1, len(model.outputs)))
        depth = simulator.heights.shape[1]
        self._due = np.zeros((len(model.outputs), 2 * depth + 1))
        advance(simulator, self._window[:-1], self._out[:0], self._due, depth - 1, self._gaps)

    @property
    def state(self) -> LagState:
        history = self._window[:-1].copy()
        return LagState(history, history[:0], GapState(self.model.outputs, self._gaps[2].copy()))

    def copy(self) -> Runner:
        other = copy.copy(self)
        other._window, other._due = self._window.copy(), self._due.copy()
        other._out, other._gaps = self._out.copy(), (*self._gaps[:2], self._gaps[2].copy())
        return other

    def bind(self, signals: int) -> tuple[Floats, Floats, Callable[[], float]]:
        arguments = self._simulator, self._window, self._due, self._out, self._gaps
        return self._window[-1], self._out[0], bound(_step, *arguments)

    def next_mean(self, sample: Floats) -> Floats:
        window, out = self._window.copy(), np.zeros(self._out.shape)
        window[-1] = sample
        advance(
            self._simulator, window, out, self._due.copy(), 0, (*self._gaps[:2], self._gaps[2][:0])
        )
        return out[0]


class OpeningRunner(Runner):
    """Takes the first samples of a record by `run`, and then hands over to a fast runner."""

    def __init__(self, model: Model, state: LagState, fast: Callable[[LagState], Runner]) -> None:
        super().__init__(model, state)
        self._make, self._fast = fast, list[Runner]()

    @property
    def state(self) -> LagState:
        return self._fast[0].state if self._fast else self._state

    def bind(self, signals: int) -> tuple[Floats, Floats, Callable[[], float]]:
        (sample, means, slow), buffers = super().bind(signals), list[Any]()

        def advance() -> float:
            if self._state.opening:
                return slow()
            if not buffers:
                self._fast.append(self._make(self._state))
                buffers.extend(self._fast[0].bind(signals))
            buffers[0][:], sample[:] = sample, np.nan
            first = buffers[2]()
            means[:] = buffers[1]
            return first

        return sample, means, advance


@kernel
def _step(model: Simulator, window: Floats, due: Floats, out: Floats, gaps: tuple) -> float:
    """Predict the window's last row, and shift. Returns the first output, or NaN on divergence."""
    for o in range(out.shape[1]):
        out[0, o] = 0.0
    outdated = advance(model, window, out, due, 0, gaps) < 0
    _shift(window.reshape(-1), window.shape[1])
    for signal in range(window.shape[1]):
        window[-1, signal] = np.nan
    first = out[0, 0]
    for o in range(out.shape[1]):
        _shift(due[o], 1)  # its last entry is never written, so zeros come in
        if not abs(out[0, o]) < DIVERGED:
            first = np.nan
    if outdated:
        due[:] = 0.0
        advance(model, window[:-1], out[:0], due, model.heights.shape[1] - 1, gaps)
    return first


@kernel
def _shift(values: Floats, distance: int) -> None:
    later = values[distance:]
    for i in range(later.size):
        values[i] = later[i]

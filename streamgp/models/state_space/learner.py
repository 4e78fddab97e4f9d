"""A state-space model in the stream: given the states, its output weights are linear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from streamgp.compiled import Floats
from streamgp.fields import Fields
from streamgp.linalg.cholesky import regress
from streamgp.models.disturbance import Disturbance
from streamgp.models.interface import Learner, register
from streamgp.models.state_space import schema
from streamgp.models.state_space.kalman import SETTLING
from streamgp.models.state_space.model import FilterState, StateSpace


@register
@dataclass(eq=False)
class StateSpaceLearner(Learner):
    """Bayesian linear regression of the fitted model's error on its features. Refits move the rest.

    Rows are whitened as they were in the fit, by a filter that runs on from block to block.
    """

    family = StateSpace.family

    fitted: StateSpace
    prefilter: Disturbance
    ridge: Floats  # (w,): noise over prior variance, for a change of each output weight
    gram: Floats  # (1 + w, 1 + w), of [error, features]
    state: FilterState
    whitening: Floats  # (2 + w,): the prefilter's state
    _model: StateSpace | None = field(default=None, init=False, repr=False)

    def model(self) -> StateSpace:
        if self._model is None:
            change = regress(self.gram[1:, 1:], self.gram[0, 1:], self.ridge)
            self._model = self.fitted.moved(change)
        return self._model

    def begin(self, record: Floats) -> None:
        super().begin(record)
        self.whitening = self.prefilter.fresh(len(self.gram))

    def follow(self, block: Floats) -> None:
        self._rows(block)

    def learn(self, record: Floats, first: int, time: int, forgetting: float) -> None:
        rows, count = self._rows(record[first:])
        if count:
            self.gram, self._model = forgetting**count * self.gram + rows.T @ rows, None

    def _rows(self, block: Floats) -> tuple[Floats, int]:
        """Move past a block. Returns its whitened [error, features], and how many rows count."""
        fitted, age = self.fitted, self.state.hidden[-1]
        _, features, self.state = self.model().filtered(self.state, block, True)
        values, (offset, gain) = block[:, fitted.output], fitted.scaling[:, fitted.output]
        used = (fitted.limits[0] < values) & (values < fitted.limits[1])
        used &= ~np.isnan(block[:, fitted.taps[:, 0]].sum(axis=1))
        used[: max(SETTLING - int(age), 0)] = False  # the states are still being found
        errors = np.where(used, values - offset, 0.0) * gain - features @ fitted.network.weights[-1]
        rows = np.column_stack([errors, features])
        if fitted.integrating and used.any():  # its level has drifted by an unknown amount
            rows -= rows[used.argmax()]
            self.whitening = self.prefilter.fresh(len(self.gram))
        self.whitening = self.prefilter.carry_on(rows, used, self.whitening)
        return rows, int(np.count_nonzero(used))

    def copy(self) -> Self:
        return replace(self)  # no array is ever changed in place

    def cleared(self) -> Self:
        return replace(self, gram=np.zeros_like(self.gram))

    def merged(self, fork: Self) -> Self:
        return replace(self, gram=self.gram + fork.gram, whitening=fork.whitening)

    def mismatch(self, fork: Self, names: Sequence[str]) -> str | None:
        if all(map(np.array_equal, self.fitted.network, fork.fitted.network)):
            return None
        return (
            f"it has another state-space model for {names[self.fitted.output]!r}. Make it with "
            "fork(model), and refit neither before the merge"
        )

    def arrays(self) -> dict[str, Any]:
        learned = {"prefilter": np.array(self.prefilter), "ridge": self.ridge, "gram": self.gram}
        live = self.state._asdict() | {"whitening": self.whitening}
        return schema.write_model(self.fitted) | learned | live

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], outputs: int, signals: int) -> Self:
        given = Fields(arrays)
        fitted = schema.read_model(given, outputs, signals)
        size = fitted.network.weights.shape[1]
        prefilter = Disturbance(*given.floats("prefilter", (2,), 0, 1).tolist())
        given.check(prefilter.white > 0, "prefilter", "have some white noise")
        learned = given.floats("ridge", (size,), 1e-300), given.floats("gram", (size + 1, size + 1))
        whitening = given.floats("whitening", (size + 2,))
        given.check(whitening[0] >= 0, "whitening", "start with a variance")
        return cls(fitted, prefilter, *learned, schema.read_state(given, fitted), whitening)

"""Fit the error model of rarely measured outputs, and bring its filter up to the present."""

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.core import WILD
from streamgp.models.corrected import REACH, Corrected, CorrectedState, ErrorModel, error_rows
from streamgp.models.disturbance import Disturbance, innovations
from streamgp.models.ensemble import Ensemble
from streamgp.online.block import BLOCK
from streamgp.online.screening import typical
from streamgp.selection.data import EstimationData

_MOST_VALUES, _FEWEST_VALUES = 200, 4
_USUAL_WHITE, _USUAL_VALUES = 0.3, 3.0  # the noise's share, and a time constant in values


class Correction:
    """It holds for as long as the model and the retained samples stay as they are.

    It is a function of those and of the samples since, so nothing of it needs saving.
    """

    def __init__(self, model: Ensemble, rare: list[int], data: EstimationData, joins: bool) -> None:
        """`joins`: whether later samples continue the data."""
        self._model, self.rare = Corrected(model, rare, {}), rare
        counts = np.cumsum(~np.isnan(data.record[::-1, rare]), axis=0)[::-1].min(axis=1)
        first = int(np.argmax(counts <= _MOST_VALUES)) - BLOCK
        self._parts: list[tuple[Floats, Floats, Flags]] = []  # errors, features and starts
        self._state: CorrectedState | None = None
        for span in (each for each in data.spans if each.stop > first):
            record = data.record[max(span.start, first) : span.stop]
            means, features, self._state = self._model.simulate(self._model.start(record), record)
            errors = record[:, : data.outputs] - means
            errors[: min(model.memory, REACH) // 2] = np.nan  # the run has not settled
            self._parts.append((errors, features, np.arange(len(record)) == 0))
        self._state, self._joins = self._state if joins else None, joins
        self._means, self._features = means[:0], features[:0]  # of the samples since
        self._fitted: dict[int, tuple[bytes, int, ErrorModel, Floats]] = {}

    def at(self, since: Floats) -> tuple[Corrected, CorrectedState] | None:
        """After the samples (n, S) that follow the data. They may grow, and gain outputs."""
        if self._state is None and not len(since):
            return None
        state = self._state or self._model.start(since[:1])
        if len(new := since[len(self._means) :]):
            means, features, state = self._model.simulate(state, new)
            self._means = np.concatenate([self._means, means])
            self._features = np.concatenate([self._features, features])
        self._state, models, filters = state, {}, {}
        for o in self.rare:
            errors = since[:, o] - self._means[:, o]
            known = np.flatnonzero(~np.isnan(errors))
            stop, key = int(known.max(initial=-1)) + 1, since[known, o].tobytes() + known.tobytes()
            if self._fitted.get(o, [None])[0] != key and (found := self._fit(o, errors[:stop])):
                self._fitted[o] = key, stop, *found
            if o in self._fitted:
                _, stop, models[o], earlier = self._fitted[o]
                rows = error_rows(errors[stop:], self._features[stop:, o])
                filters[o] = models[o].disturbance.predict(*rows, earlier)[2]
        return Corrected(self._model.ensemble, self.rare, models), state._replace(filters=filters)

    def _fit(self, output: int, lately: Floats) -> tuple[ErrorModel, Floats] | None:
        """The error model, and its filter's state after the errors since the data."""
        opens = (np.arange(len(lately)) == 0) & (not self._joins)
        own = [
            (errors[:, output], features[:, output], starts)
            for errors, features, starts in self._parts
        ]
        own.append((lately, self._features[: len(lately), output], opens))
        errors, features, starts = map(np.concatenate, zip(*own, strict=True))
        rows, measured = error_rows(errors, features)
        measured[np.flatnonzero(measured)[:-_MOST_VALUES]] = False
        if len(times := np.flatnonzero(measured)) < _FEWEST_VALUES:
            return None
        spacing = np.diff(times[-2 * _FEWEST_VALUES :]).mean()
        usual = Disturbance(np.exp(-1 / (_USUAL_VALUES * spacing)), _USUAL_WHITE)
        _drop_bad_values(rows[:, 0].copy(), measured, starts, usual)
        model = ErrorModel.fitted(rows, measured, starts, usual)
        last = int(np.flatnonzero(starts)[-1]) if self._joins or len(lately) else len(rows)
        fresh = model.disturbance.fresh(rows.shape[1])
        return model, model.disturbance.predict(rows[last:], measured[last:], fresh)[2]


def _drop_bad_values(errors: Floats, measured: Flags, starts: Flags, shape: Disturbance) -> None:
    """The stream's rule: a wild value is bad if the next is explained without it.

    So a slip of the pen is ignored, and a true jump counts from its second value.
    """
    sizes = np.abs(innovations(errors, shape.gains(measured, starts)))
    limit = WILD * typical(sizes[measured]) if measured.sum() > 2 * _FEWEST_VALUES else np.inf
    for t in np.flatnonzero(sizes > limit):
        if sizes[t] > limit:
            measured[t] = False
            without = np.abs(innovations(errors, shape.gains(measured, starts)))
            measured[t] = (without[t:][measured[t:]][:1] > limit / 2).any()
            sizes = sizes if measured[t] else without

"""The free run that a monitor compares the plant with."""

from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats
from streamgp.fields import Fields
from streamgp.models import free_run
from streamgp.models.ensemble import Ensemble, EnsembleState
from streamgp.signals.arrays import LARGEST_VALUE

_WARM_UP = 16, 50  # samples, at least and at most, unless the model reads further back
_PIECE = 256  # samples, for which `widening` is still exact


class Trace(NamedTuple):
    """Each is (n, q)."""

    means: Floats  # NaN while it warms up
    widening: Floats  # infinite where the run diverged


class Twin:
    """Takes in the outputs of a record's first samples, and from then on the inputs alone.

    A run that diverges starts anew. How the record is cut into chunks changes nothing.
    """

    def __init__(self, model: Ensemble) -> None:
        self._model, self.age = model, 0
        self.warm_up = max(int(np.clip(model.memory, *_WARM_UP)), model.longest_lag)
        self._state: EnsembleState | None = None
        self._opening: Floats | None = None  # the record so far, while it warms up

    def follow(self, record: Floats) -> Trace:
        """Move along a record (n, S)."""
        means, widening = np.empty((2, len(record), len(self._model.outputs)))
        done = 0
        while done < len(record):
            part = self._piece(record[done : done + _PIECE].copy())
            rows = slice(done, done := done + len(part.means))
            means[rows], widening[rows] = part
        return Trace(means, widening)

    def _piece(self, rows: Floats) -> Trace:
        """Up to the first sample that diverges."""
        model, q = self._model, len(self._model.outputs)
        state = self._state if self.age and self._state else model.start(rows[:1])
        warming = max(self.warm_up - self.age, 0)
        rows[warming:, :q] = np.nan
        earlier = self._opening if self.age else rows[:0]
        self._opening = (
            np.vstack([earlier, rows]) if earlier is not None and len(rows) < warming else None
        )
        means, after = model.run(state, rows)
        bounded = (np.abs(means) < LARGEST_VALUE).all(axis=1)
        count = len(rows) if bounded.all() else int(bounded.argmin())
        widening = np.zeros((0, q))
        if count:
            widening = free_run.widening(model, state, rows[:count], means[:count])
        means[:warming] = means[count:] = np.nan
        if count < len(rows):
            self.age = 0
            return Trace(means[: count + 1], np.vstack([widening, np.full(q, np.inf)]))
        self._state = self._compact(after)
        self.age = min(self.age + count, self.warm_up)
        return Trace(means, widening)

    def _compact(self, state: EnsembleState) -> EnsembleState:
        """Without what only bands need, so that its arrays always have the same shapes."""
        members = self._model.running.items()
        return state._replace(members={i: m.runner(state.members[i]).state for i, m in members})

    def arrays(self) -> dict[str, Any]:
        """For a file."""
        parts: list[Floats] = []
        _mapped(self._state if self.age else [], parts.append)
        state = np.concatenate([[], *map(np.ravel, parts)])
        return {"age": self.age, "state": state, "opening": self._opening if self.age else None}

    def restore(self, given: Fields, signals: int) -> None:
        """The reverse."""
        self.age = given.integer("age", 0, self.warm_up)
        if given.has("opening"):  # how sure the run is of its start is in no array
            rows = given.floats(
                "opening", (self.age, signals), -LARGEST_VALUE, LARGEST_VALUE, gaps=True
            )
            self.age = 0
            self.follow(rows)
        elif self.age:
            blank, sizes = self._compact(self._model.start(np.zeros((0, signals)))), []
            _mapped(blank, lambda part: sizes.append(part.size))
            parts = iter(np.split(given.floats("state", (sum(sizes),)), np.cumsum(sizes)))
            self._state = _mapped(blank, lambda part: next(parts).reshape(part.shape))


def _mapped(state: Any, function: Any) -> Any:
    """A state of any family, with the function applied to each of its arrays in turn."""
    if isinstance(state, dict):
        return {key: _mapped(part, function) for key, part in state.items()}
    if isinstance(state, list | tuple):
        return getattr(state, "_make", type(state))([_mapped(part, function) for part in state])
    return function(np.asarray(state)) if isinstance(state, np.ndarray | Number) else state

"""A stream whose outputs may be measured long before they are known."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.models.corrected import Corrected
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import Forecaster, State
from streamgp.online.correction import Correction
from streamgp.online.entry import joined
from streamgp.online.forecast import Forecast
from streamgp.online.live import Moments
from streamgp.online.stream import Stream
from streamgp.signals.checks import check_count

LONGEST_AGE = 10_000  # samples
_LATELY, _DENSE = 16, 0.6  # an output is rare with a smaller share of so many samples


@dataclass(eq=False)
class LateStream(Stream):
    """Learning stays behind by the greatest age so far, so a late value finds its sample waiting.

    Predictions run from there through the pending samples to the present. A rarely measured
    output leaves no lags to build on, and gets a `Correction` instead.
    """

    wait: int = field(kw_only=True)  # how many samples are held back
    pending: Floats = field(kw_only=True)  # (at most wait, S): the latest ones

    def __post_init__(self) -> None:
        super().__post_init__()
        self._correction: Correction | None = None

    @classmethod
    def of(cls, stream: Stream, wait: int = 0, pending: Floats | None = None) -> "LateStream":
        """The stream itself if it is one. Otherwise it takes over what that has learned."""
        if isinstance(stream, LateStream):
            return stream
        saved = stream.saved()
        parts = (getattr(saved, each.name) for each in fields(Stream))
        return cls(*parts, wait=wait, pending=stream.lead[:0] if pending is None else pending)

    def __reduce__(self) -> tuple[Any, ...]:
        kind, parts = super().__reduce__()
        return LateStream.of, (kind(*parts), self.wait, self.pending)

    @property
    def n_samples(self) -> int:
        return super().n_samples + len(self.pending)

    # Learning

    def extend(self, samples: Floats) -> None:
        self.pending = np.concatenate([self.pending, samples])
        self._release(len(self.pending) - self.wait)

    def append(self, sample: list[float]) -> None:
        self.extend(np.array([sample]))

    def amend(self, values: list[float], age: int) -> None:
        """Put outputs (q,), where they are not NaN, into the sample `age` before the latest."""
        check_count(age, "age", 0, min(self.n_samples - 1, LONGEST_AGE))
        outputs = np.flatnonzero(~np.isnan(values))
        self.wait, known = max(self.wait, int(age) + 1), np.take(values, outputs)
        if (row := len(self.pending) - 1 - age) >= 0:
            self.pending = self.pending.copy()  # a copy of the stream may share it
            self.pending[row, outputs] = known
            return
        # Later than any before it. In the open block nothing is lost; before it, the value serves
        # as a lag and in the correction now, and the weights get it from the next refit.
        time = self.n_samples - 1 - int(age)
        if (row := self._first + time - self.time) >= max(self._first - self.age, 0):
            self._buffer[row, outputs], self._live = known, None
            if time < self.time:
                self.lead, self.filled = self._buffer[: self._first].copy(), self.filled.copy()
                self.filled[row, outputs] = known
        if time < self.time:
            for output, value in zip(outputs.tolist(), known.tolist(), strict=True):
                self.kept.put(output, np.array([time]), value)
            self._correction = self._live = None

    def close_block(self) -> None:
        if self._stop < self._limit:  # not a point of the grid: the caller wants all learned
            self._release(len(self.pending))
        super().close_block()
        self._correction = None

    def with_inputs(self, count: int) -> Stream:
        wider = super().with_inputs(count)
        assert isinstance(wider, LateStream)
        wider.pending = np.pad(self.pending, ((0, 0), (0, count)), constant_values=np.nan)
        return wider

    def _release(self, count: int) -> None:
        if count > 0:
            due, self.pending = self.pending[:count], self.pending[count:].copy()
            super().extend(due)

    # Predicting

    def snapshot(self) -> tuple[Forecaster, State]:
        if corrected := self._corrected():
            return corrected
        model, state = self.live.leaders.snapshot(self._stop)
        if not self.age and self._stop == self._first and len(self.pending):
            state = model.start(self.pending[:1])
        return model, model.run(state, self.pending)[1]

    def predict_next(self, inputs: list[float], with_variance: bool, pooled: bool) -> Moments:
        return self._first_step(inputs, with_variance, pooled)

    def forecast(self, future: Floats, with_variance: bool, pooled: bool) -> Forecast:
        both = np.empty((2, len(future), self._count))
        with single_threaded_blas():
            corrected = self._corrected()
            own = list(corrected[0].errors) if corrected else []
            if not (pooled and (self.age or self._stop > self._first)):
                return super().forecast(future, with_variance, False)
            if len(own) < self._count:
                ahead = np.concatenate([self.pending, future])
                mean, variance = super().forecast(ahead, with_variance, True)
                both[0] = mean[len(self.pending) :]
                both[1] = np.nan if variance is None else variance[len(self.pending) :]
            if corrected:
                model, state = corrected
                found = (model.moments if with_variance else model.run)(state, future)
                both[:, :, own] = np.array(found[: 1 + with_variance])[:, :, own]
        return both[0], both[1] if with_variance else None

    def _corrected(self) -> tuple[Corrected, State] | None:
        """If any output is rare, and has enough values."""
        count = max(min(_LATELY, self.age + self._stop - self._first), 1)
        lately = ~np.isnan(self._buffer[self._stop - count : self._stop, : self._count])
        rare = np.flatnonzero(lately.mean(axis=0) < _DENSE).tolist()
        if not rare or not self.kept.segments:
            return None
        if self._correction is None or self._correction.rare != rare:
            core, members, weights, _ = joined(self.leaders)
            model = Ensemble([each.model() for each in (core, *members)], weights)
            joins = self.age > 0 and self.kept.segments[-1].stop == self.time
            self._correction = Correction(model, rare, self.kept.sample(self._count), joins)
        found = self._correction.at(np.concatenate([self._open_rows, self.pending]))
        return found if found and found[0].errors else None

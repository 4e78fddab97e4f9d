"""A stream whose outputs may be measured long before they are known."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from streamgp.compiled import Flags, Floats, single_threaded_blas
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import State
from streamgp.online.correction import Correction
from streamgp.online.free_run import simulating
from streamgp.online.segments import spread_of
from streamgp.online.stream import Stream
from streamgp.signals.checks import check_count

LONGEST_AGE = 10_000  # samples
_LATELY, _DENSE = 16, 0.6  # an output is rare with a smaller share of so many samples
_GAPS = 8  # the latest, which show the spacing of an output's values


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
        self._corrections: dict[int, tuple[int, Correction]] = {}  # by output, with the spacing

    @classmethod
    def of(cls, stream: Stream, wait: int = 0, pending: Floats | None = None) -> "LateStream":
        """The stream itself if it is one. Otherwise it takes over the stream's supervisor."""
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
                self.lead, self.history = self._buffer[: self._first].copy(), self.history.copy()
                self.history[row, outputs] = known
        segments = self.supervisor.kept.segments
        for i, segment in enumerate(segments):
            if segment.start <= time < segment.stop:
                amended = segment.values.copy()  # a merged model shares its segments
                amended[time - segment.start, outputs] = known
                segments[i] = replace(segment, values=amended, spread=spread_of(amended))
                self._corrections = {}

    def close_block(self) -> None:
        if self._stop < self._limit:  # not a point of the grid: the caller wants all learned
            self._release(len(self.pending))
        super().close_block()
        self._corrections = {}

    def widened(self, count: int) -> Stream:
        wider = super().widened(count)
        assert isinstance(wider, LateStream)
        wider.pending = np.pad(self.pending, ((0, 0), (0, count)), constant_values=np.nan)
        return wider

    def _release(self, count: int) -> None:
        if count > 0:
            due, self.pending = self.pending[:count], self.pending[count:].copy()
            super().extend(due)

    # Predicting

    def snapshot(self) -> tuple[Ensemble, State]:
        model, state = super().snapshot()
        if not self.age and self._stop == self._first and len(self.pending):
            state = model.start(self.pending[:1])
        return model, model.run(state, self.pending)[1]

    def predict_next(self, inputs: list[float], with_variance: bool) -> list[tuple[float, float]]:
        with single_threaded_blas():
            sample = np.array([[np.nan] * self._outputs + inputs])
            mean, variance = self.forecast(sample, with_variance)
        variance = mean if variance is None else variance
        return list(zip(mean[0].tolist(), variance[0].tolist(), strict=True))

    def forecast(self, future: Floats, with_variance: bool) -> tuple[Floats, Floats | None]:
        measured = ~np.isnan(self._buffer[: self._stop, : self._outputs])
        lately = measured[-max(min(_LATELY, self.age + self._stop - self._first), 1) :]
        since, corrected = np.concatenate([self._open_rows, self.pending]), {}
        for output in np.flatnonzero(lately.mean(axis=0) < _DENSE).tolist():
            correction = self._correction(output, _spacing(measured[:, output]))
            if found := correction and correction.moments(since, future, with_variance):
                corrected[output] = found
        mean, variance = np.empty((2, len(future), self._outputs))
        if len(corrected) < self._outputs:
            mean, own = super().forecast(future, with_variance)
            variance = variance if own is None else own
        for output, found in corrected.items():
            mean[:, output], variance[:, output] = found
        return mean, variance if with_variance else None

    def _correction(self, output: int, spacing: int) -> Correction | None:
        supervisor, segments = self.supervisor, self.supervisor.kept.segments
        if not segments:
            return None
        if self._corrections.get(output, [0])[0] != spacing:
            models = (each.model() for each in (supervisor.core, *supervisor.members.learners))
            model = simulating(Ensemble(list(models), supervisor.members.weights))
            joins = self.age > 0 and segments[-1].stop == self.time
            data = supervisor.kept.sample(self._outputs)
            self._corrections[output] = spacing, Correction(model, data, joins, output, spacing)
        return self._corrections[output][1]


def _spacing(measured: Flags) -> int:
    """The distance between the latest values, down to a power of 4 so that it seldom changes."""
    times = np.flatnonzero(measured)[-_GAPS:]
    distance = (len(measured) - times[0]) // len(times) if len(times) > 1 else len(measured) // 2
    return 4 ** ((int(distance).bit_length() - 1) // 2)

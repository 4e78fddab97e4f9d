"""The stream: cuts samples into blocks on a fixed grid, and takes every decision there."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.models import excitation
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import State
from streamgp.models.lag_gp.live import Live
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.state import LagState
from streamgp.models.lag_gp.step import Reading
from streamgp.online.members import LiveMembers
from streamgp.online.screening import MATURE, can_judge, screen
from streamgp.online.supervisor import Supervisor
from streamgp.options import Options
from streamgp.selection.data import has_moved
from streamgp.signals.taps import complete_rows

BLOCK = 256
_FEWEST_ROWS = 4  # to tell the size of the errors


def room_in_block(time: int) -> int:
    """The samples from `time` to the grid's next point."""
    step = min(1 << max(time.bit_length() - 1, 1), BLOCK)
    return step - time % step


@dataclass(eq=False)
class Stream:
    """Buffers samples until the grid's next point, then hands the block to the supervisor.

    The grid counts from the stream's first sample: 2, 4, 8, ..., 256, 512, 768, ... So how the
    caller cuts the record into chunks changes nothing.
    """

    supervisor: Supervisor
    lead: Floats  # (longest lag + 2, S): the samples before the open block; NaN before the record
    history: Floats  # the same with gaps filled; empty at the start of a record
    waiting: Floats  # (n, S): the open block; set only in a saved stream
    time: int = 0  # samples in closed blocks
    age: int = 0  # those of them that belong to the current record
    skipped: int = 0

    def __post_init__(self) -> None:
        self._first = len(self.lead)
        self._stop = self._first + len(self.waiting)
        self._buffer = np.full((self._first + BLOCK + 1, self.lead.shape[1]), np.nan)
        self._buffer[: self._stop] = np.concatenate([self.lead, self.waiting])
        self._cells: Any = self._buffer.reshape(-1).data
        self._outputs, self._signals = len(self.supervisor.core.learners), self.lead.shape[1]
        self._live: Live | None = None
        self._live_members: LiveMembers | None = None  # made when first needed
        self._open_block()

    @classmethod
    def start(cls, options: Options, outputs: int, signals: int) -> "Stream":
        lead, none = np.full((options.longest_lag + 2, signals), np.nan), np.zeros((0, signals))
        return cls(Supervisor.start(options, outputs, signals), lead, none, none)

    def saved(self) -> "Stream":
        """The same stream, with the open block in its fields."""
        return replace(self, waiting=self._open_rows.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        counts = self.time, self.age, self.skipped
        return Stream, (self.supervisor, self.lead, self.history, self._open_rows.copy(), *counts)

    @property
    def n_samples(self) -> int:
        return self.time + self._stop - self._first

    @property
    def n_skipped(self) -> int:
        """Samples that some output could not learn from: near a gap, or set aside."""
        return (
            self.skipped
            + self.supervisor.withdrawn
            + self._count_skipped(self._buffer[: self._stop])
        )

    def extend(self, samples: Floats) -> None:
        """Learn samples (n, S)."""
        while len(samples):
            room = self._limit - self._stop
            taken, samples = samples[:room], samples[room:]
            self._buffer[self._stop : self._stop + len(taken)] = taken
            self._moved_on(len(taken))
            if len(samples) >= BLOCK:
                self.supervisor.keep_up(len(samples), self.time)

    def append(self, sample: list[float]) -> None:
        """Learn one sample: its outputs, then its inputs."""
        self._write(sample, 0)
        if self._first < self._stop < self._limit - 1:  # the usual case, without another call
            self._stop += 1
        else:
            self._moved_on(1)

    def _write(self, values: list[float], column: int) -> None:
        """Into the next sample, from a column on. NumPy would take three times as long."""
        cells, place = self._cells, self._stop * self._signals + column
        for value in values:
            cells[place] = value
            place += 1

    def predict_next(self, inputs: list[float], with_variance: bool) -> list[tuple[float, float]]:
        """Each output's mean and variance at the next sample, were the fed-back outputs exact."""
        self._write(inputs, self._outputs)
        live = self._live or self._view()
        moments = live.predict(self._stop)
        weights = self.supervisor.members.weights
        if not (weights.alone or (weights.core_predicts and live.has_outputs(self._stop - 1))):
            rows = live.trusted[self._first :]
            moments = self._members.predict(moments, rows, inputs, with_variance)
        if with_variance and len((known := weights.calibration.excitation).directions):
            latest = live.filled[self._stop - excitation.MEMORY : self._stop + 1]
            added = known.variance(latest, self.supervisor.core.reference.scaling)[0].tolist()
            moments = [(mean, own + more) for (mean, own), more in zip(moments, added, strict=True)]
        return moments

    def forecast(self, future: Floats, with_variance: bool) -> tuple[Floats, Floats | None]:
        """Mean and variance (n, q) of a free run from the latest sample along future (n, S)."""
        model, state = self.snapshot()
        if with_variance:
            return model.moments(state, future)
        return model.ahead(state, future, 1), None

    def uninformed(self) -> list[int]:
        """The outputs whose errors could be of any size: hardly measured yet, or never changed."""
        core = self.supervisor.core
        young = [o for o, learner in enumerate(core.learners) if learner.rows < MATURE]
        if not young or not self.supervisor.tunes:
            return []
        moved, found = has_moved(*core.reference.scaling), []
        for output in young:
            if core.learners[output].rows < _FEWEST_ROWS or not moved[output]:
                values = self._buffer[: self._stop, output]
                varies = moved[output] or np.fmax.reduce(values) > np.fmin.reduce(values)
                if not varies or self.core().posteriors[output].rows < _FEWEST_ROWS:
                    found.append(output)
        return found

    @property
    def _members(self) -> LiveMembers:
        """The other members' side of the live view."""
        if self._live_members is None:
            opening = None if self.age else self._open_rows[:1].copy()
            with single_threaded_blas():
                self._live_members = LiveMembers(
                    self.supervisor.members, opening, self.lead.shape[1]
                )
        return self._live_members

    def core(self) -> LagGP:
        """The core's posteriors now."""
        return (self._live or self._view()).snapshot(self._stop)[0]

    def model(self) -> Ensemble:
        """The model now."""
        core = self.core()
        return self._members.model(core)

    def snapshot(self) -> tuple[Ensemble, State]:
        """That model, and its state after the latest sample."""
        core, trusted, filled = (self._live or self._view()).snapshot(self._stop)
        # Missing outputs that still add to the uncertainty are predicted afresh.
        start, earliest = self._stop, max(core.memory, self._first - self.age)
        for t in np.flatnonzero(np.isnan(trusted[:, : self._outputs]).any(axis=1))[::-1]:
            if t >= earliest and start - t < core.memory:
                start = int(t)
        history = filled[start - core.memory : start]
        state = LagState(core.fill(history, trusted[start:])[1], trusted[start:].copy())
        model = self._members.model(core)
        return model, self._members.state(model, state, trusted[self._first :], filled)

    def outputs_missing_lately(self) -> bool:
        """Whether a prediction of the next sample has to feed back earlier predictions."""
        memory = min(self.supervisor.core.reference.memory, self.age + self._stop - self._first)
        total = self._buffer[self._stop - memory : self._stop, : self._outputs].sum()
        return total != total

    def new_record(self) -> None:
        self.close_block()
        with single_threaded_blas():
            self.supervisor.settle()
        self.lead, self.history, self.age = np.full_like(self.lead, np.nan), self.history[:0], 0
        self._buffer[: self._first] = np.nan
        self._live = None

    def refit(self) -> None:
        self.close_block()
        supervisor, members = self.supervisor, self.supervisor.members
        with single_threaded_blas():
            supervisor.refit_on_request(self.time)
            if supervisor.members is not members and supervisor.kept.segments[-1].stop < self.time:
                # The segments of a merged model need not reach the end of its record.
                latest = self.lead[max(self._first - self.age, 0) :]
                supervisor.members.begin(latest)
                supervisor.members.follow(latest)
        self._live = None

    def widened(self, count: int) -> "Stream":
        """This stream with more inputs, which have been missing so far."""

        def pad(values: Floats, value: float) -> Floats:
            return np.pad(values, ((0, 0), (0, count)), constant_values=value)

        self.supervisor.widen(self.lead.shape[1], count)
        lead, waiting = pad(self.lead, np.nan), pad(self._open_rows, np.nan)
        return replace(self, lead=lead, history=pad(self.history, 0.0), waiting=waiting)

    def close_block(self) -> None:
        """Learn the samples that are waiting."""
        count, supervisor = self._stop - self._first, self.supervisor
        if not count:
            return
        record, history = self._buffer[: self._stop], self._history(supervisor.core.reference)
        with single_threaded_blas():
            screened = screen(
                supervisor.core.reference, history, record, self.time, supervisor.ledger
            )
            self.skipped += self._count_skipped(
                np.concatenate([record[: self._first], screened.retained])
            )
            supervisor.learn(screened, self.time, self.age == 0)
        self.time, self.age = self.time + count, self.age + count
        self.lead, self.history = record[count:].copy(), screened.filled[count:].copy()
        if not (np.abs(self.history) < 1e100).all():  # an unstable model ran through a long gap
            self.history = supervisor.core.reference.at_rest(self.lead, self._first)
        self._buffer[: self._first], self._stop, self._live = self.lead, self._first, None
        self._open_block()

    def _open_block(self) -> None:
        self._limit = self._first + room_in_block(self.time)

    def _moved_on(self, count: int) -> None:
        if self._stop == self._first and not self.age:
            self._live = None  # the record's first sample shows where it was at rest
        self._stop += count
        if self._stop == self._limit:
            self.close_block()

    @property
    def _open_rows(self) -> Floats:
        return self._buffer[self._first : self._stop]

    def _history(self, predictor: LagGP) -> Floats:
        if self.age:
            return self.history
        return predictor.at_rest(self._open_rows[:1], self._first)

    def _view(self) -> Live:
        with single_threaded_blas():
            core = self.supervisor.core
            current, judges = core.model(), can_judge(core.reference)
            readings = [m.reading if judges else Reading.EXACT for m in self.supervisor.monitors]
            self._live_members = None
            self._live = Live(current, self._buffer, self._history(current), readings, core.pinned)
        return self._live

    def _count_skipped(self, record: Floats) -> int:
        if not math.isnan(record.sum()):
            return 0
        structures = [learner.structure for learner in self.supervisor.core.learners]
        ages = np.arange(len(record) - self._first) + self.age
        missed = [
            ~complete_rows(record, s.reads)[self._first :] & (ages >= s.memory) for s in structures
        ]
        return int(np.any(missed, axis=0).sum())

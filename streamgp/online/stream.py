"""The stream: cuts samples into blocks, has each screened, and hands it to every output."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.dependence.tracker import LagTracker
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import Forecaster, Model, State
from streamgp.models.weights import Weights
from streamgp.notices import Notice
from streamgp.online.block import BLOCK, Block, room_in_block
from streamgp.online.entry import MATURE, Entry
from streamgp.online.forecast import Forecast, PoolForecast
from streamgp.online.ledger import Ledger
from streamgp.online.live import LiveView, Moments
from streamgp.online.output import Output
from streamgp.online.pool import Pool
from streamgp.online.refits import Job, Occasion, Refit
from streamgp.online.review import Screened, review, screen_block
from streamgp.online.screening import Finding
from streamgp.online.segments import RetainedSegments
from streamgp.options import Options
from streamgp.selection.data import has_moved, standardisation
from streamgp.selection.refit import first_core
from streamgp.signals.taps import complete_rows

_FEWEST_ROWS = 4  # to tell the size of the errors
_HISTORY = 200  # refits
_SOONEST_BACKGROUND, _LONGEST_BACKLOG = 64, 4096  # samples
_TRACKED = 8192  # the lag tracker's memory in samples, unless the model itself forgets sooner
_MOST_PAIRS = 2**15  # of an output and a lag of a signal, which bounds its size


def start_tracker(options: Options, outputs: int, signals: int) -> LagTracker:
    lags = int(np.clip(_MOST_PAIRS // (outputs * signals), 4, options.longest_lag))
    forgetting = max(min(options.forgetting, 1 - 1 / _TRACKED), 1 - 8 / _TRACKED)
    tracker = LagTracker(lags, forgetting=forgetting)
    tracker.update_many(np.zeros((0, signals - outputs)), np.zeros((0, outputs)))
    return tracker


def _record(kept: RetainedSegments, outputs: int) -> Floats:
    return kept.sample(outputs).record


@dataclass(eq=False)
class Stream:
    """Buffers samples until the grid's next point. All that is learned, is learned there."""

    options: Options
    outputs: list[Output]
    input_ledgers: list[Ledger]
    kept: RetainedSegments
    tracker: LagTracker
    lead: Floats  # (longest lag + 2, S): the samples before the open block; NaN before the record
    filled: Floats  # the same without gaps; empty at the start of a record
    waiting: Floats  # (n, S): the open block; set only in a saved stream
    time: int = 0  # samples in closed blocks
    age: int = 0  # those of them that belong to the current record
    skipped: int = 0
    frozen: bool = False  # whether it makes no refits, and keeps its leaders
    batch: bool = False  # whether its records are one plant, and a refit will be requested
    filters_from: int = 0  # the first sample that the linear filters may learn
    computed: list[int] = field(default_factory=list)  # the inputs that give the outputs away
    history: list[Refit] = field(default_factory=list)
    findings: list[Notice] = field(default_factory=list)  # of the latest refit, on its data

    def __post_init__(self) -> None:
        self._first = len(self.lead)
        self._stop = self._first + len(self.waiting)
        self._buffer = np.full((self._first + BLOCK + 1, self.lead.shape[1]), np.nan)
        self._buffer[: self._stop] = np.concatenate([self.lead, self.waiting])
        self._cells: Any = self._buffer.reshape(-1).data
        self._count, self._signals = len(self.outputs), self.lead.shape[1]
        self._limit = self._first + room_in_block(self.time)
        self._live: LiveView | None = None  # made when first asked for
        self._forecast: tuple[Any, Any] = None, None  # a view, and what forecasts from it
        self._for_records: tuple[Any, Any] = None, None
        self._job: Job | None = None
        self._judged: tuple[list[Model], Model] | None = None

    @classmethod
    def start(
        cls,
        options: Options,
        outputs: int,
        signals: int,
        leaders: Sequence[Entry] = (),
        **rest: Any,
    ) -> "Stream":
        cores = (first_core(options, output, outputs, signals) for output in range(outputs))
        leaders = leaders or [Entry(core, [], Weights.single(1)) for core in cores]
        lead, none = np.full((options.longest_lag + 2, signals), np.nan), np.zeros((0, signals))
        return cls(
            options,
            [Output(Pool([leader], signals > outputs)) for leader in leaders],
            [Ledger() for _ in range(outputs, signals)],
            RetainedSegments.start(options.seed, options.forgetting),
            start_tracker(options, outputs, signals),
            *(lead, none, none),
            **rest,
        )

    def saved(self) -> "Stream":
        """The same stream, with the open block in its fields. A background refit is left behind."""
        return replace(self, waiting=self._open_rows.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        saved = self.saved()
        return Stream, tuple(getattr(saved, each.name) for each in fields(Stream))

    # What it holds

    @property
    def n_samples(self) -> int:
        return self.time + self._stop - self._first

    @property
    def n_skipped(self) -> int:
        """Samples that some output could not learn from: near a gap, or set aside."""
        return self.skipped + self._count_skipped(self._buffer[: self._stop])

    @property
    def leaders(self) -> list[Entry]:
        return [output.leader for output in self.outputs]

    @property
    def ledgers(self) -> list[Ledger]:
        """One for each signal."""
        return [output.ledger for output in self.outputs] + self.input_ledgers

    @property
    def notices(self) -> list[Notice]:
        ledgers = enumerate(self.ledgers)
        return self.findings + [Notice((s,), text) for s, each in ledgers for text in each.texts()]

    @property
    def tunes(self) -> bool:
        """False for a kernel with stated hyperparameters, which is run exactly as given."""
        return self.options.kernel is None or self.options.kernel.theta is None

    @property
    def _judges_later(self) -> bool:
        """A batch leaves bad values to a model that has seen enough to tell them from extremes."""
        return self.batch and self.time < MATURE

    # Learning

    def extend(self, samples: Floats) -> None:
        """Learn samples (n, S)."""
        while len(samples):
            room = self._limit - self._stop
            taken, samples = samples[:room], samples[room:]
            self._buffer[self._stop : self._stop + len(taken)] = taken
            self._moved_on(len(taken))
            if self._job and len(samples) >= np.clip(self._job.time, BLOCK, _LONGEST_BACKLOG):
                self._collect(wait=True)  # the samples at hand would outrun it

    def append(self, sample: list[float]) -> None:
        """Learn one sample: its outputs, then its inputs."""
        self._write(sample, 0)
        if self._first < self._stop < self._limit - 1:  # the usual case, without another call
            self._stop += 1
        else:
            self._moved_on(1)

    def close_block(self) -> None:
        """Learn the samples that are waiting."""
        if not (count := self._stop - self._first):
            return
        with single_threaded_blas():
            leaders = self.leaders if self.tunes and not self._judges_later else []
            screened = screen_block(self._judge(), leaders, self._block())
            self.skipped += self._count_skipped(screened.record)
            self._learn(screened)
            for finding in screened.findings:
                self._set_aside(finding)
            self.time, self.age = self.time + count, self.age + count
            self.lead, self.filled = screened.record[count:].copy(), screened.filled[count:].copy()
            if not (np.abs(self.filled) < 1e100).all():  # an unstable model ran through a long gap
                self.filled[:] = self._judge().resting(self.lead)
            self._buffer[: self._first], self._stop, self._live = self.lead, self._first, None
            self._limit = self._first + room_in_block(self.time)
            if self.tunes and not self.frozen:
                self._decide(screened.block.time)

    def new_record(self) -> None:
        self.close_block()
        self.lead, self.filled, self.age = np.full_like(self.lead, np.nan), self.filled[:0], 0
        self._buffer[: self._first], self._live = np.nan, None

    def refit(self) -> None:
        """On request, with more effort. It ends a batch."""
        self.close_block()
        if self.tunes and self.kept.segments:
            with single_threaded_blas():
                self._start_job(requested=True)
        self.batch = False

    def configure(self, options: Options, frozen: bool) -> None:
        """The options may differ only in what does not shape the model."""
        self.options, self.frozen = options, frozen
        if frozen:
            self._job, self._live = None, None
            for output in self.outputs:
                output.pool.add([])
            self._end_trials()

    def fit(self, records: Iterable[Iterable[Floats]], places: Sequence[int] = ()) -> None:
        """Learn records of one plant, which come in blocks (n, S), and refit.

        `places` are their positions as the user gave them, by which notices count.
        """
        frozen, self.frozen, self.batch, ends = self.frozen, False, True, [0]
        for record in records:
            self.new_record()
            for block in record:
                self.extend(block)
            ends.append(self.n_samples)
        self.refit()
        for ledger in self.ledgers if places else ():
            ledger.reorder(np.diff(ends).tolist(), places)
        self.configure(self.options, frozen)

    def with_inputs(self, count: int) -> "Stream":
        """This stream with more inputs, which have been missing so far."""

        def pad(values: Floats, value: float) -> Floats:
            return np.pad(values, ((0, 0), (0, count)), constant_values=value)

        self.kept.add_signals(count)
        for output in self.outputs:
            output.add_inputs(self._signals, count)
        return replace(
            self,
            input_ledgers=self.input_ledgers + [Ledger() for _ in range(count)],
            tracker=start_tracker(self.options, self._count, self._signals + count),
            lead=pad(self.lead, np.nan),
            filled=pad(self.filled, 0.0),
            waiting=pad(self._open_rows, np.nan),
        )

    # Predicting

    def predict_next(self, inputs: list[float], with_variance: bool, pooled: bool) -> Moments:
        """Each output's mean and variance at the next sample: the pool's, or the leader's."""
        if with_variance and self._outputs_missing_lately():
            return self._first_step(inputs, True, pooled)
        self._write(inputs, self._count)
        return (self._live or self.live).predict(self._stop, with_variance, pooled)

    def forecast(self, future: Floats, with_variance: bool, pooled: bool) -> Forecast:
        """Mean and variance (n, q) from the latest sample along future (n, S)."""
        with single_threaded_blas():
            if not pooled or not len(future):
                model, state = self.snapshot()
                if with_variance:
                    return model.moments(state, future)
                return model.run(state, future)[0], None
            self._write(future[0, self._count :].tolist(), self._count)
            if self._forecast[0] is not (view := self.live):
                self._forecast = view, PoolForecast(view)
            mean, variance = self._forecast[1].moments(self._stop, future, with_variance)
            if variance is not None and not self._outputs_missing_lately():
                variance[0] = [each for _, each in view.predict(self._stop, True, True)]
        return mean, variance

    def model(self) -> Ensemble:
        """The leaders as they stand."""
        return self.live.leaders.model(self._stop)

    def model_for_records(self) -> Ensemble:
        """The same, with what the retained samples show of how a record can start."""
        if (model := self.model()) is not self._for_records[0]:
            kept = replace(self.kept, segments=[replace(each) for each in self.kept.segments])
            training = partial(_record, kept, self._count)
            knows = kept.segments and self.options.kernel is None  # batch mode starts at rest
            self._for_records = model, model.knowing(training) if knows else model
        return self._for_records[1]

    def snapshot(self) -> tuple[Forecaster, State]:
        """That model, and its state after the latest sample."""
        return self.live.leaders.snapshot(self._stop)

    def uninformed(self) -> list[int]:
        """The outputs whose errors could be of any size: hardly measured yet, or never changed."""
        found = []
        for output, leader in enumerate(self.leaders):
            if not (leader.is_mature or leader.can_judge) and self.tunes:
                values, scaling = self._buffer[: self._stop, output], leader.core.reference.scaling
                varies = np.fmax.reduce(values) > np.fmin.reduce(values)
                rows = self.live.leaders.core.rows(self._stop)[output]
                if rows < _FEWEST_ROWS or not (varies or has_moved(*scaling[:, output])):
                    found.append(output)
        return found

    def _first_step(self, inputs: list[float], with_variance: bool, pooled: bool) -> Moments:
        future = np.array([[np.nan] * self._count + inputs])
        mean, variance = self.forecast(future, with_variance, pooled)
        variance = mean if variance is None else variance
        return list(zip(mean[0].tolist(), variance[0].tolist(), strict=True))

    def _outputs_missing_lately(self) -> bool:
        """Whether a prediction of the next sample has to feed back earlier predictions."""
        memory = min(self._judge().memory, self.age + self._stop - self._first)
        return math.isnan(self._buffer[self._stop - memory : self._stop, : self._count].sum())

    @property
    def live(self) -> LiveView:
        if self._live is None:
            with single_threaded_blas():
                given = self.options, self.kept, self.filters_from, self.computed
                self._live = LiveView(self.outputs, self._block(), self._buffer, *given)
        return self._live

    # Blocks

    @property
    def _open_rows(self) -> Floats:
        return self._buffer[self._first : self._stop]

    def _write(self, values: list[float], column: int) -> None:
        """Into the next sample, from a column on. NumPy would take three times as long."""
        cells, place = self._cells, self._stop * self._signals + column
        for value in values:
            cells[place] = value
            place += 1

    def _moved_on(self, count: int) -> None:
        if self._stop == self._first and not self.age:
            self._live = None  # the record's first sample shows where it was at rest
        self._stop += count
        if self._stop == self._limit:
            self.close_block()

    def _block(self) -> Block:
        filled = self.filled
        if not self.age:
            filled = np.tile(self._judge().resting(self._open_rows[:1]), (self._first, 1))
        return Block(self._buffer[: self._stop], filled, self.time, self.age)

    def _judge(self) -> Model:
        """The references of the leaders' cores, as one model."""
        cores = [output.leader.core for output in self.outputs]
        if self._judged is None or self._judged[0] != [core.reference for core in cores]:
            self._judged = [c.reference for c in cores], type(cores[0]).joined(cores).reference
        return self._judged[1]

    def _learn(self, screened: Screened) -> None:
        block, values = screened.block, screened.record[self._first :]
        if not block.age:
            self.tracker.new_record()
        q, unknown = self._count, np.full(screened.errors.shape, np.nan)
        self.tracker.add_rows(np.concatenate([values[:, q:], values[:, :q], unknown], axis=1))
        if not self.tunes:
            for leader in self.leaders:
                leader.learn(block, 1.0, self.options.forgetting)
            return
        for o, output in enumerate(self.outputs):
            watching = not (self.frozen or self.batch)
            output.learn(screened, o, self.options.forgetting, watching)
        sources = np.concatenate([leader.core.origins for leader in self.leaders])
        self.kept.add(values, block.time, not block.age, sources, q)

    def _set_aside(self, finding: Finding) -> None:
        """The gaps that it leaves in the open block count as skipped by themselves."""
        signal, reason, samples = finding
        self.ledgers[signal].set_aside(reason, samples)
        self.kept.put(signal, samples, np.nan)
        self.skipped += int(np.count_nonzero((samples < self.time) | (reason == "disturbed")))

    def _count_skipped(self, record: Floats) -> int:
        if not math.isnan(record.sum()):
            return 0
        ages, missed = np.arange(len(record) - self._first) + self.age, []
        for output, leader in enumerate(self.leaders):
            reads = np.array([(output, 0), *leader.core.reference.reads(output)])
            complete = complete_rows(record, reads)[self._first :]
            missed.append(~complete & (ages >= reads[:, 1].max()))
        return int(np.any(missed, axis=0).sum())

    # Refits

    def _decide(self, latest: int) -> None:
        """After the block that started at sample `latest`: change leads, and refit what is due."""
        self._change_leads(latest)
        if self._job is not None:
            self._collect(wait=False)
        elif any(output.wants_refit(self.time) for output in self.outputs):
            self._start_job(requested=False)

    def _start_job(self, requested: bool) -> None:
        now, outputs = self.time, enumerate(self.outputs)
        wanted = {o: output for o, output in outputs if requested or output.wants_refit(now)}
        for output in wanted.values():
            output.forget_outdated(self.kept, self._count)
        sample = self.kept.sample(self._count)
        found = review(self._judge(), self.leaders, sample, whole=self.batch or requested)
        for finding in found:
            sample.record[np.isin(sample.times, finding.rows), finding.signal] = np.nan
            # Open values may yet prove good, and a batch may show that its upset is most of it.
            if requested or not (self._judges_later or finding.reason in ("open", "upset")):
                self._set_aside(finding)
        sample = replace(sample, scaling=standardisation(sample.record)) if found else sample
        previous = self.history[-1].sample if self.history else 0
        occasion = Occasion(now, previous, requested, self.batch, spoilt=bool(found))
        waits = occasion.final or now <= _SOONEST_BACKGROUND or not self.options.background
        self._job = Job(wanted, self.kept, sample, self.options, occasion, background=not waits)
        self._collect(wait=waits)

    def _collect(self, wait: bool) -> None:
        if (job := self._job) is None or job.process != os.getpid():
            self._job = None  # a forked process has the job, but not its thread
        elif wait or job.done:
            self._job = self._live = None
            outcome = job.conclude(self.outputs, self.kept, self.time)
            choices = [outcome.choices.get(o) for o in range(self._count)]
            entry = Refit(job.time, job.reason, "on trial", choices)
            self.history = [*self.history[1 - _HISTORY :], entry]
            self.findings, self.computed = outcome.notices, outcome.computed
            self._change_leads(self.time)

    def _change_leads(self, latest: int) -> None:
        for output in self.outputs:
            if outcome := output.change_lead(self.kept, self._count, latest, self.time):
                for entry in self.history:
                    if entry.sample == output.leader.refit and entry.outcome != "new plant":
                        entry.outcome = outcome
        self._end_trials()

    def _end_trials(self) -> None:
        tried = {entry.refit for output in self.outputs for entry in output.pool.entries[1:]}
        for entry in self.history:
            if entry.outcome == "on trial" and entry.sample not in tried:
                entry.outcome = "kept the old model"

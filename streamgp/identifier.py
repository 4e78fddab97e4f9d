"""The public streaming model."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from streamgp import control, storage
from streamgp.compiled import Floats, Ints, single_threaded_blas
from streamgp.errors import DivergenceError
from streamgp.models.interface import Forecaster, Model, State, check_bounded
from streamgp.monitoring import FALSE_ALARM_RATE, Monitor
from streamgp.online.late import LateStream
from streamgp.online.refits import Refit
from streamgp.online.stream import Stream
from streamgp.options import Isotropic, Options
from streamgp.signals.angles import Angles
from streamgp.signals.checks import check_count
from streamgp.signals.columns import Columns, FreeRun, checked_names, is_labelled, one_sample
from streamgp.signals.frames import Stamps
from streamgp.signals.order import record_key
from streamgp.signals.placing import Placed, common_sample_time, place
from streamgp.signals.retained import Retained
from streamgp.signals.units import checked_units
from streamgp.summary import Member, describe, describe_response, lags_read, members_of

LONGEST_HORIZON = 10_000
MOST_PATH_SAMPLES = 100_000_000


class Identifier:
    """Learn a nonlinear dynamic system from its inputs u and outputs y, in one pass.

    Signals are arrays (n,) or (n, k), lists or data frames; NaN is a gap. No option is needed.
    A frame's index or column of times is its clock: rows that are absent are gaps too.

    budget        the most features of one output's model; time a sample grows with its square
    sample_time   seconds between samples; by default from the times of a frame
    input_lags    the longest input lag that may be used
    output_lags   the longest output lag that may be used; 0 gives a model on inputs alone
    dead_time     samples before any input can act
    feedthrough   whether inputs act at lag 0; by default only if there is no sign of feedback
    noise_std     the measurement noise: the model never claims to predict better
    integrator    whether the outputs integrate; by default that is tried for smooth ones
    forgetting    each sample multiplies the weight of the earlier ones by this
    refit_period  the most samples between refits; by default their distance doubles
    background    run refits in a thread, so that no call waits for one
    kernel        an `Isotropic`, to run that kernel instead of searching for a structure
    seed          decides which segments of a long record are kept for refits
    input_names, output_names   by default a data frame's columns, or u0, u1, ... and y0, ...
    units         by signal name, for summaries and plots, and to check later files against
    """

    def __init__(
        self,
        *,
        budget: int = Options.budget,
        sample_time: float | None = None,
        input_lags: int | None = None,
        output_lags: int | None = None,
        dead_time: int | None = None,
        feedthrough: bool | None = None,
        noise_std: float | None = None,
        integrator: bool | None = None,
        forgetting: float = Options.forgetting,
        refit_period: int | None = None,
        background: bool = False,
        kernel: Isotropic | None = None,
        seed: int = 0,
        input_names: Iterable[str] | None = None,
        output_names: Iterable[str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        given = locals()
        self.options = Options(**{each.name: given[each.name] for each in fields(Options)})
        self._stated_names = (
            checked_names(input_names, "input_names"),
            checked_names(output_names, "output_names"),
        )
        self._has_found_sample_time = False  # as opposed to one that was stated
        self.units = checked_units(units)
        self._latest: tuple[int, Stamps] | None = None  # the last times, at so many samples
        self._columns: Columns | None = None
        self._stream: Stream | None = None
        self._flat = True  # whether y has been one-dimensional
        self._frozen = False
        self.angles = Angles(1)  # which outputs wrap; the stream has those unwrapped

    # Learning

    def learn(self, u: Any, y: Any) -> None:
        """Learn the next chunk of the record. u is None for a system with no input."""
        columns = self._columns or Columns.of(u, y, *self._stated_names)
        rows, stamps, flat = columns.stamped(u, y)
        placed = self.placed_next(rows, stamps)
        if len(placed.record):
            with single_threaded_blas():
                stream = self._stream or self.begin(columns, flat)
                if not placed.follows:
                    self.new_record()
                stream.extend(self.angles.unwrapped(placed.record))
            self.keep_time(placed)

    def learn_one(self, u: Any, y: Any) -> None:
        """Learn one sample. Each of u and y is a number, a sequence, a dict by name, or None."""
        columns = self._columns or self._columns_of_sample(u, y)
        outputs, inputs = one_sample(y, "y", columns.outputs), one_sample(u, "u", columns.inputs)
        stream = self._stream or self.begin(columns, len(outputs) == 1)
        stream.append(self.angles.unwrapped_one(outputs) + inputs)

    def learn_late(self, y: Any, age: int) -> None:
        """Learn outputs that were measured `age` samples before the latest learned sample.

        y is as for `learn_one`. Values may come in any order, up to 10,000 samples late.
        """
        angles = Angles(self.angles.state)  # a copy, in case the age is refused
        values = angles.unwrapped_one(one_sample(y, "y", self.columns.outputs))
        stream = LateStream.of(self.stream)
        stream.amend(values, age)
        self._stream, self.angles = stream, angles

    def new_record(self) -> None:
        """The next chunk does not follow the last. What was learned stays."""
        self._latest, self.angles = None, self.angles.restarted(learns=True)
        if self._stream is not None:
            self._stream.new_record()

    def refit(self) -> None:
        """Run a full search now, and refine the result for simulation where that pays."""
        self.stream.refit()

    def fit(self, u: Any, y: Any) -> "Identifier":
        """Start afresh, learn the record and refit."""
        return self.fit_records([(u, y)])

    def fit_records(self, records: Iterable[tuple[Any, Any]]) -> "Identifier":
        """`fit` for several experiments (u, y) on one plant. Their order changes nothing."""
        pairs = [tuple(pair) if isinstance(pair, tuple | list) else () for pair in records]
        if not pairs or any(len(pair) != 2 for pair in pairs):
            raise ValueError("records must be a list of one or more pairs (u, y)")
        columns = Columns.of(pairs[0][0], pairs[0][1], *self._stated_names)
        stated = None if self._has_found_sample_time else self.options.sample_time
        found, flats = zip(*(columns.placed(u, y, stated) for u, y in pairs), strict=True)
        sample_time = stated or common_sample_time([each.sample_time for each in found])
        places = sorted(range(len(found)), key=lambda k: record_key([found[k].record]))
        tables = [found[k].record for k in places]
        counts = np.sum([np.count_nonzero(~np.isnan(table), axis=0) for table in tables], axis=0)
        for name, count in zip(columns.outputs, counts, strict=False):
            if count < 2:
                raise ValueError(f"y needs at least 2 samples, and {name!r} has fewer")
        self.fit_blocks(columns, all(flats), ([table] for table in tables), places)
        self._set_sample_time(sample_time)
        self.keep_time(found[places[-1]])
        return self

    def freeze(self, frozen: bool = True) -> None:
        """Stop automatic refits, or with False resume them. The weights go on learning."""
        self._frozen = bool(frozen)
        self._configure()

    def refit_in_background(self, background: bool = True) -> None:
        """Change the `background` option, for instance of a loaded model."""
        self.options = replace(self.options, background=background)
        self._configure()

    def add_inputs(self, names: Iterable[str]) -> None:
        """Append inputs in mid-stream. They count as missing so far; a refit soon tries them."""
        added, stream, columns = checked_names(names, "names") or (), self.stream, self.columns
        self._columns = replace(columns, inputs=columns.inputs + added)
        self._stream = stream.with_inputs(len(added))

    # Predicting

    def predict_one(self, u: Any = None, return_std: bool = False, *, pooled: bool = True) -> Any:
        """The next output, given the input that goes with it: a float, or an array if several.

        It is the pool's average. With `pooled=False` it is the prediction of the leading model,
        which is slower to follow a fault.
        """
        stream, columns = self._stream or self.stream, self._columns or self.columns
        inputs = one_sample(u, "u", columns.inputs)
        moments = stream.predict_next(inputs, return_std, pooled)
        if self.angles.found:
            means, variances = np.array(moments).T
            moments = list(zip(self.angles.wrapped(means).tolist(), variances, strict=True))
        if not return_std and len(moments) == 1 and math.isfinite(mean := moments[0][0]):
            return mean
        for output in stream.uninformed() if return_std else ():
            moments[output] = moments[output][0], math.inf
        if len(moments) > 1:
            means, variances = np.array(moments).T
            bounded = np.isfinite(means).all()
            result: Any = (means, np.sqrt(variances)) if return_std else means
        else:
            mean, variance = moments[0]
            bounded, result = math.isfinite(mean), (mean, math.sqrt(variance))
        if not bounded:
            raise DivergenceError(0)
        return result

    def forecast(
        self,
        u_future: Any = None,
        *,
        steps: int | None = None,
        return_std: bool = False,
        pooled: bool = True,
    ) -> Any:
        """Run free from the live state, for as many samples as u_future has.

        It is the pool's average, or with `pooled=False` the leading model's run.
        """
        run = self._free_run(u_future, None, steps)
        with single_threaded_blas():
            mean, variance = self.stream.forecast(run.record, return_std, pooled)
        check_bounded(mean)
        mean = self.angles.wrapped(mean)
        if variance is not None:
            variance[:, self.stream.uninformed()] = np.inf
        return _shaped(mean, None if variance is None else np.sqrt(variance), run.rows, self._flat)

    def predict(self, u: Any, y: Any, horizon: int = 1, return_std: bool = False) -> Any:
        """Predict each sample of another record from its outputs up to `horizon` samples back."""
        check_count(horizon, "horizon", 1, LONGEST_HORIZON)
        placed, flat = self.placed(u, y)
        with single_threaded_blas():
            model, record = self.predictor(), placed.record
            mean, std = _predict(model, model.start(record), record, int(horizon), return_std)
        return _shaped(self.angles.wrapped(mean), std, placed.rows, flat)

    def simulate(
        self, u: Any, y_init: Any = None, *, steps: int | None = None, return_std: bool = False
    ) -> Any:
        """Run free along u. The result is as long as u and starts with y_init."""
        record, rows, _, flat = self._free_run(u, y_init, steps)
        with single_threaded_blas():
            model = self.predictor()
            mean, std = _predict(model, model.start(record), record, 1, return_std)
        given = record[:, : mean.shape[1]]
        np.copyto(mean, given, where=~np.isnan(given))
        if std is not None:
            np.copyto(std, model.noise_std, where=~np.isnan(given))
        return _shaped(self.angles.wrapped(mean), std, rows, bool(flat))

    def sample_paths(
        self,
        u: Any,
        y_init: Any = None,
        *,
        count: int = 100,
        steps: int | None = None,
        seed: int | None = 0,
    ) -> Floats:
        """Random free runs (count, n) or (count, n, q), noise included.

        They start from y_init like `simulate`, or without it from the live state like `forecast`.
        """
        record, rows, _, flat = self._free_run(u, y_init, steps)
        check_count(count, "count", 1, MOST_PATH_SAMPLES // max(len(record), 100))
        with single_threaded_blas():
            model, state = self.stream.snapshot() if y_init is None else self._started(record)
            check_bounded(model.run(state, record)[0])
            paths = model.paths(state, record, count, np.random.default_rng(seed))
        for path in paths:
            check_bounded(path)
        paths = self.angles.wrapped(paths)
        return paths[:, rows, 0] if flat else paths[:, rows]

    def predictor(self) -> Model:
        """The model as it stands; later learning does not change it."""
        return self.stream.model_for_records()

    def monitor(self, false_alarm_rate: float = FALSE_ALARM_RATE) -> Monitor:
        """Watch the plant for changes against the model as it stands. The monitor never learns.

        The rate is that of false alarms for each output and measured sample.
        """
        return Monitor(self._saved(), false_alarm_rate)

    # For control

    def jacobians(self, u: Any, y: Any) -> control.Jacobians:
        """Derivatives of `predict(u, y)` by each lag of each signal, in the signals' own units."""
        with single_threaded_blas():
            placed = self.placed(u, y)[0]
            found = control.jacobians(self.predictor(), placed.record)
        return control.Jacobians(*(part[placed.rows] for part in found))

    def linearize(self, u: Any = None, y: Any = None, *, order: int | str | None = None) -> Any:
        """A discrete `scipy.signal.StateSpace` for small deviations from constant u and y.

        Whichever is left out is found as a steady state; with neither, u is its training mean.
        The system's `operating_point` holds both. `order`, a number of states or "auto", reduces
        the system and keeps its gain.
        """
        period = self.options.sample_time
        return control.state_space(self.predictor(), self.columns, u, y, period, order)

    def response(self, u: Any = None, y: Any = None) -> control.Response:
        """Gain, time constant, dead time, and step and frequency responses, with their bands.

        The operating point is that of `linearize`.
        """
        given = self.stream.model(), self.columns, self.retained()
        return control.Response(*given, u, y, self.options.sample_time, self.units)

    def stepper(self, u_init: Any = None, y_init: Any = None) -> control.Stepper:
        """A simulation to advance sample by sample, after u_init and y_init or the live state."""
        if u_init is None and y_init is None:
            model, state = self.stream.snapshot()
        else:
            alone = y_init is None
            run = self._free_run(u_init, None, None) if alone else self.placed(u_init, y_init)[0]
            model, state = self._started(run.record)
            means, state = model.run(state, run.record)
            check_bounded(means)
        return control.Stepper(model.runner(state), self.columns, self.angles.restarted())

    # Inspecting

    @property
    def columns(self) -> Columns:
        """The signals' names, and how arguments are matched to them."""
        if self._columns is None:
            raise ValueError(_UNTRAINED)
        return self._columns

    @property
    def input_names(self) -> tuple[str, ...]:
        return self._columns.inputs if self._columns else self._stated_names[0] or ()

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._columns.outputs if self._columns else self._stated_names[1] or ()

    @property
    def n_samples(self) -> int:
        """Samples seen."""
        return self._stream.n_samples if self._stream else 0

    @property
    def n_skipped(self) -> int:
        """Samples that were set aside, or whose window touched a gap."""
        return self._stream.n_skipped if self._stream else 0

    @property
    def n_features(self) -> int:
        """Features of the largest output's lag GP."""
        if self._stream is None:
            return 0
        core = self._stream.model().members[0]
        return max(map(core.size, core.outputs))

    @property
    def history(self) -> list[Refit]:
        """The latest 200 refits: when, why, J for each p, what was chosen, and what came of it."""
        return list(self._stream.history) if self._stream else []

    @property
    def relevant_lags(self) -> dict[str, dict[str, list[int]]]:
        """For each output, the lags of each signal that its model reads."""
        if self._stream is None:
            return {}
        model, columns = self.predictor(), self.columns
        return {name: lags_read(model, columns, o) for o, name in enumerate(columns.outputs)}

    @property
    def tracked_lags(self) -> dict[str, dict[str, list[int]]]:
        """For each output, the lags of each signal on which it depends in the recent data."""
        if self._stream is None:
            return {}
        tracker, found = self._stream.tracker, {}
        for output, name in enumerate(self.output_names):
            rows = zip(
                self.input_names + self.output_names, tracker.scores(output).relevant, strict=True
            )
            found[name] = {
                signal: np.flatnonzero(row).tolist() for signal, row in rows if row.any()
            }
        return found

    @property
    def members(self) -> dict[str, list[Member]]:
        """For each output, the models that are averaged: family, size, weight, held-out error."""
        if self._stream is None:
            return {}
        ensemble = self._stream.model()
        return {name: members_of(ensemble, o) for o, name in enumerate(self.columns.outputs)}

    @property
    def notices(self) -> list[str]:
        """Short texts on what the data could not tell, or what was done with them."""
        if self._stream is None:
            return []
        found = [notice.worded(self.columns.names) for notice in self._stream.notices]
        return found + self._wrapping_notices()

    def retained(self) -> list[Retained]:
        """The training samples that it keeps for refits: all of a short record, some of a long."""
        if not len(kept := self.stream.kept):
            return []
        data = kept.sample(len(self.output_names)).after_rest(1)
        return [Retained(data.record[s][data.real[s]], not data.real[s.start]) for s in data.spans]

    def summary(self) -> str:
        """A few lines on what was learned."""
        if self._stream is None:
            return "No samples learned yet."
        counts = f"{self.n_skipped:,} skipped at gaps or outliers, {len(self.history)} refits"
        apart = f" {period:g} s apart" if (period := self.options.sample_time) else ""
        lines = [f"{self.n_samples:,} samples{apart}, {counts}"]
        model = self.predictor()
        for output in model.outputs:
            lines += describe(model, self.columns, self.units, output)
        lines += describe_response(self.response, self.columns)
        return "\n".join(lines + [f"Note on {notice}" for notice in self.notices])

    def __repr__(self) -> str:
        values = ((each, getattr(self.options, each.name)) for each in fields(Options))
        options = ", ".join(f"{f.name}={value!r}" for f, value in values if value != f.default)
        if self._stream is None:
            return f"Identifier({options})"
        signals = f"{', '.join(self.input_names) or 'no input'} -> {', '.join(self.output_names)}"
        return f"<Identifier({options}): {signals}, {self.n_samples:,} samples>"

    # For code that teaches a model by other means, as `streamgp.distributed` does

    @property
    def stream(self) -> Stream:
        """All that the model has learned."""
        if self._stream is None:
            raise ValueError(_UNTRAINED)
        return self._stream

    def begin(self, columns: Columns, flat: bool) -> Stream:
        """Start afresh on these signals. `flat` says whether results are one-dimensional."""
        self.adopt(Stream.start(self.options, len(columns.outputs), len(columns.names)))
        self._columns, self._flat, self.angles = columns, flat, Angles(len(columns.outputs))
        return self.stream

    def fit_blocks(
        self, columns: Columns, flat: bool, records: Iterable[Iterable[Floats]], places: list[int]
    ) -> None:
        """`fit` on records that come in blocks (n, S), outputs first, in the order given.

        `places` are their positions as the user gave them, by which notices count.
        """
        counts = len(columns.outputs), len(columns.names)
        stream = Stream.start(self.options, *counts, frozen=self._frozen)
        angles, (first, *others) = Angles(len(columns.outputs)), records

        def unwrapped(record: Iterable[Floats]) -> Iterable[Floats]:
            nonlocal angles
            angles = angles.restarted(learns=True)
            return map(angles.unwrapped, record)

        with single_threaded_blas():
            stream.fit(map(unwrapped, (angles.foreseen(first), *others)), places)
        self._columns, self._stream, self._flat, self._latest = columns, stream, flat, None
        self.angles = angles

    def placed(self, u: Any, y: Any) -> tuple[Placed, bool]:
        """Another record on the model's time grid, unwrapped, and whether y was one-dimensional."""
        placed, flat = self.columns.placed(u, y, self.options.sample_time)
        return placed._replace(record=self.angles.restarted().unwrapped(placed.record)), flat

    def placed_next(self, rows: Floats, stamps: Stamps | None) -> Placed:
        """The next chunk on the time grid, with gaps for the time since the last."""
        count, latest = self._latest or (0, None)
        after = latest if count == self.n_samples else None  # samples with no time came between
        return place(rows, stamps, self.options.sample_time, is_chunk=True, after=after)

    def keep_time(self, learned: Placed) -> None:
        """Note the times of the chunk that was learned last."""
        if learned.latest is not None:
            self._latest = self.n_samples, learned.latest
            self._set_sample_time(self.options.sample_time or learned.sample_time)

    def adopt(self, stream: Stream) -> None:
        """Go on with another stream of the same signals."""
        self._stream, self.angles = stream, Angles(self.angles.state)  # a copied model shares them
        self._configure()

    # Saving

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state, atomically. `streamgp.load` resumes from it."""
        storage.write(path, self._saved())

    def _saved(self) -> storage.Saved:
        settings = self.options, self._stated_names, self._frozen
        learned = self._columns, self._flat, self._stream
        return storage.Saved(*settings, *learned, self.units, self._latest, angles=self.angles)

    def _wrapping_notices(self) -> list[str]:
        """Inputs stay as they are, since a plant may answer the angle or its sine."""
        q, inputs = len(self.output_names), Angles(len(self.input_names))
        for segment in self.retained():
            (inputs := inputs.restarted(learns=True)).unwrapped(segment.record[:, q:])
        notices = self.angles.notices(self.output_names, "it is learned unwrapped")
        return notices + inputs.notices(self.input_names, "unwrap it, or give its sine and cosine")

    def _set_sample_time(self, sample_time: float | None) -> None:
        if sample_time != self.options.sample_time:
            self.options = replace(self.options, sample_time=sample_time)
            self._has_found_sample_time = True
            self._configure()

    def _started(self, record: Floats) -> tuple[Forecaster, State]:
        model = self.predictor()
        return model, model.start(record)

    def _configure(self) -> None:
        if self._stream is not None:
            self._stream.configure(self.options, self._frozen)

    def _columns_of_sample(self, u: Any, y: Any) -> Columns:
        rows, names = [], []
        for given, stated, role in zip((u, y), self._stated_names, "uy", strict=True):
            keys = tuple(map(str, given.keys())) if is_labelled(given, stated) else None
            names.append(stated or keys)
            count = np.size(given) if given is not None or role == "y" else 0
            rows.append(np.zeros((1, count if names[-1] is None else len(names[-1]))))
        return Columns.of(rows[0], rows[1], names[0], names[1])

    def _free_run(self, u: Any, y_init: Any, steps: int | None) -> FreeRun:
        run = self.columns.free_run(u, y_init, steps, self.options.sample_time)
        run = run._replace(record=self.angles.restarted().unwrapped(run.record))
        return run._replace(flat=self._flat) if run.flat is None else run


_UNTRAINED = "the model has not seen any data: call learn or fit first"


def load(path: str | os.PathLike[str]) -> Identifier:
    """Open a saved model. It predicts, and goes on learning, as if it had never been saved."""
    model, saved = Identifier(), storage.read(path)
    model.options, model._stated_names, model._frozen = (
        saved.options,
        saved.stated_names,
        saved.frozen,
    )
    model._columns, model._flat, model._stream = saved.columns, saved.flat, saved.stream
    model.units, model._latest = dict(saved.units), saved.latest
    model.angles = saved.angles or model.angles
    return model


def _predict(
    model: Model, state: State, record: Floats, horizon: int, with_std: bool
) -> tuple[Floats, Floats | None]:
    """Mean and std (n, q) from the outputs up to `horizon` samples back."""
    if with_std:
        mean, variance = model.moments(state, record, horizon)
    else:
        mean = model.ahead(state, record, horizon)
    check_bounded(mean)
    return mean, np.sqrt(variance) if with_std else None


def _shaped(mean: Floats, std: Floats | None, rows: Ints | slice, flat: bool) -> Any:
    part = np.s_[rows, 0] if flat else np.s_[rows, :]
    return mean[part] if std is None else (mean[part], std[part])

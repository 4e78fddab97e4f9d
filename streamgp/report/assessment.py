"""The numbers behind a report: one model, run along one record."""

import hashlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamgp.benchmarks.arx import ARX
from streamgp.benchmarks.indices import ErrorIndices, error_indices
from streamgp.benchmarks.linear import Baseline, baselines, from_arx
from streamgp.compiled import Floats, single_threaded_blas
from streamgp.control import Response
from streamgp.control.answer import BAND
from streamgp.control.operating import operating_point
from streamgp.dependence import LagTracker
from streamgp.errors import DivergenceError
from streamgp.models.interface import State, without_gaps
from streamgp.report.relevance import RelevanceHistory, relevance_history
from streamgp.report.residuals import FALSE_ALARMS, Autocorrelation, autocorrelation
from streamgp.signals.checks import check_count, output_position
from streamgp.signals.columns import LONGEST_RUN
from streamgp.signals.retained import TRAINING, training_share
from streamgp.threads import cached_property

if TYPE_CHECKING:
    from streamgp.identifier import Identifier

OUTSIDE = 2**0.5  # a widening beyond which the model's own uncertainty is larger than the noise
_BAND_WORK = 1e10  # multiplications spent on the band by default
_RUNAWAY = 1e6  # a prediction this many times the outputs' range away has diverged
_MOST_TRACKED = 262_144  # samples that the tests of dependence read
_MOST_SWEPT = 6  # inputs with a steady-state curve


class Run(NamedTuple):
    """Predictions (n, q), which are NaN from the sample at which they diverged, if they did."""

    values: Floats
    diverged: int | None


class Assessment:
    """How a model does on a record. Each result is computed on first use; the model is only read.

    init     measured outputs that start the free run and are not scored
    linear   the `ARX` model to compare with; by default the best of the linear models that
             the library can fit to the model's own training samples
    band     for how many samples the band is computed; by default as many as take half a second
    """

    def __init__(
        self,
        model: "Identifier",
        u: Any,
        y: Any,
        *,
        init: int = 50,
        linear: ARX | None = None,
        band: int | None = None,
        model_hash: str | None = None,  # of its file, if it was loaded from one
    ) -> None:
        self.predictor, self.columns = model.predictor(), model.columns
        self.summary, self.history = model.summary(), model.history
        self.notices, self.n_learned = model.notices, model.n_samples
        self.model_hash, self._retained = model_hash or _saved_hash(model), model.retained()
        self._ensemble = model.stream.model()
        self.held_out = self._ensemble.weights.calibration.error
        self.sample_time, self.units = model.options.sample_time, model.units
        self.record = model.placed(u, y)[0].record
        self.y, inputs = np.hsplit(self.record, [len(self.columns.outputs)])
        self.u = inputs if self.columns.inputs else None
        check_count(init, f"init, for {len(self.y):,} samples,", 0, max(len(self.y) - 1, 0))
        if np.isnan(self.y[init:]).all():
            raise ValueError(f"no output is measured after the first {init} samples")
        if band is not None:
            check_count(band, "band", 1, LONGEST_RUN)
        self.init, self._band, self._given_linear = init, band, linear
        # Until here, the model's memory reaches before the record, into an assumed rest.
        self._lead_in = min(self.predictor.memory, len(self.y) // 2)
        self.centre, self.spread = self.predictor.scales(self.record.shape[1])

    def position(self, output: int | str | None) -> int:
        """An output's column, from its name or number. None is the first."""
        return 0 if output is None else output_position(output, self.columns.outputs)

    @property
    def judged_by(self) -> str:
        """No model's free run can follow a plant that has no input, or needs its controller."""
        unstable = any("unstable" in notice for notice in self.notices)
        return "one step ahead" if self.u is None or unstable else "free run"

    # What the model was learned from

    @cached_property
    def training_share(self) -> float:
        """How much of the scored record is among the samples that the model has kept."""
        return training_share(self._retained, self.y[self.init :], self.y.shape[1])

    @property
    def is_training_data(self) -> bool:
        return self.training_share >= TRAINING

    @property
    def retained_share(self) -> float:
        """Of the samples that were learned. Only those can be recognised."""
        return sum(len(each.record) for each in self._retained) / max(self.n_learned, 1)

    @cached_property
    def response(self) -> Response | None:
        """At the inputs' training means; None with no input or no steady state there."""
        try:
            given = self._ensemble, self.columns, self._retained
            return Response(*given, None, None, self.sample_time, self.units)
        except ValueError:
            return None

    # Predictions

    @cached_property
    def simulated(self) -> Run:
        """The model's free run."""
        return self._checked(self.predictor.ahead(*self._free, 1))

    @cached_property
    def predicted(self) -> Run:
        """The model's predictions one step ahead."""
        return self._checked(self.predictor.ahead(self._start, self.record, 1))

    @cached_property
    def std(self) -> Floats:
        """(k, q): the free run's standard deviation over its first k samples."""
        model, q = self.predictor, self.y.shape[1]
        sizes, fed_back = np.array([model.size(o) for o in range(q)]), q * model.memory
        work = sizes @ sizes + q * fed_back * (4 * sizes.sum() + fed_back) + 20_000 * q
        count = self._band or max(int(_BAND_WORK / work), self.init + 1000)
        diverged = self.simulated.diverged
        count = min(count, len(self.y) if diverged is None else diverged)
        state, record = self._free
        with single_threaded_blas():
            return np.sqrt(model.moments(state, record[:count])[1]) if count else self.y[:0]

    @property
    def linear(self) -> list[str]:
        """For each output, the kind of linear model that it is compared with; none if none fits."""
        return self._linear[0]

    @cached_property
    def runs(self) -> dict[tuple[str, str], Run]:
        """By ("model" or "linear", "free run" or "one step ahead")."""
        runs = {("model", "free run"): self.simulated, ("model", "one step ahead"): self.predicted}
        return runs | {("linear", kind): run for kind, run in self._linear[1].items()}

    @cached_property
    def _linear(self) -> tuple[list[str], dict[str, Run]]:
        """Each output takes the baseline that does best on this record, which favours them."""
        given, q = self._given_linear, self.y.shape[1]
        tried = [from_arx(given)] if given else baselines(self.predictor, self._retained)
        if {o for each in tried for o in each.outputs} != set(range(q)):
            return [], {}
        records = {"free run": self._free[1], "one step ahead": self.record}
        values = {
            kind: np.array([self._tried(each, record) for each in tried])
            for kind, record in records.items()
        }
        errors = np.abs(values[self.judged_by] - self.y)[:, self.init :].clip(max=1e100)
        costs = np.where(
            np.isinf(values[self.judged_by]).any(axis=1), np.inf, np.nansum(errors**2, 1)
        )
        best = costs.argmin(axis=0)
        runs = {kind: self._checked(each[best, :, range(q)].T) for kind, each in values.items()}
        return [tried[k].kind for k in best], runs

    # Scores

    @cached_property
    def indices(self) -> dict[tuple[str, str], ErrorIndices]:
        """The error indices after `init` of each of the `runs` that did not diverge."""
        return {
            key: error_indices(self.y[self.init :], run.values[self.init :])
            for key, run in self.runs.items()
            if run.diverged is None
        }

    @cached_property
    def coverage(self) -> Floats:
        """(q,): the share of measured samples inside the 95% band, where that was computed."""
        errors = np.abs(self.y - self.simulated.values)[self.init : len(self.std)]
        count = np.isfinite(errors).sum(axis=0)
        return (errors <= BAND * self.std[self.init :]).sum(axis=0) / np.where(count, count, np.nan)

    @cached_property
    def residuals(self) -> Floats:
        """(n, q): one-step errors, NaN at the very start."""
        errors = self.y - self.predicted.values
        errors[: self._lead_in] = np.nan
        return errors

    @property
    def max_lag(self) -> int:
        """The longest lag that is tested."""
        return max(min(max(self.predictor.memory + 10, 25), len(self.y) // 4, 250), 1)

    @cached_property
    def autocorrelations(self) -> list[Autocorrelation]:
        """Of each output's residuals."""
        with single_threaded_blas():
            return [autocorrelation(errors, self.max_lag) for errors in self.residuals.T]

    @cached_property
    def tracker(self) -> LagTracker:
        """Holds the dependence of the residuals on each lag of each signal."""
        tracker = LagTracker(self.max_lag, false_alarms=FALSE_ALARMS)
        with single_threaded_blas():
            tracker.update_many(*self._by_name, self.residuals[: self.n_tracked])
        return tracker

    @cached_property
    def relevance(self) -> RelevanceHistory:
        """Which lags the measured outputs depend on along the record, for `plot_relevance`."""
        with single_threaded_blas():
            return relevance_history(*self._by_name, self.max_lag)

    @property
    def n_tracked(self) -> int:
        """How many samples, from the start, `tracker` and `relevance` read."""
        return min(len(self.y), _MOST_TRACKED)

    @cached_property
    def widening(self) -> Floats:
        """(k, q): the one-step standard deviation over the noise's, up to any divergence."""
        record = self.filled[self.predictor.memory :]
        if not len(record):
            return self.y[:0]
        with single_threaded_blas():
            widening = self.predictor.widening(self._start, record)
        widening[: self._lead_in] = 1.0
        return widening

    @cached_property
    def filled(self) -> Floats:
        """`predictor.memory` samples at rest, then the record with its gaps filled."""
        (means, stop), rest = self.predicted, self.predictor.resting(self.record)
        record = without_gaps(self.record[:stop], means[:stop], rest)
        return np.vstack([np.tile(rest, (self.predictor.memory, 1)), record])

    @cached_property
    def steady_states(self) -> dict[str, tuple[Floats, Floats, Floats]]:
        """For each input, its levels (k,), and the steady outputs and their rates (k, q).

        The other inputs stay at their training means. NaN where there is no steady state.
        """
        q, curves = self.y.shape[1], {}
        read = {s for o in range(q) for s, _ in self.predictor.reads(o) if s >= q}
        for s in sorted(read)[:_MOST_SWEPT]:
            # Passing peaks show little of what a constant input of that size would do.
            low, high = np.percentile(self.filled[:, s], [5, 95])
            levels = np.linspace(low, high, 25)
            found = np.full((len(levels), 2, q), np.nan)
            for level, row in zip(levels, found, strict=True):
                u = np.where(np.arange(len(self.centre)) == s, level, self.centre)[q:]
                try:
                    row[:] = operating_point(self.predictor, self.columns, u, None)[1:]
                except ValueError:
                    continue
            curves[self.columns.names[s]] = levels, found[:, 0], found[:, 1]
        return curves

    @cached_property
    def _free(self) -> tuple[State, Floats]:
        """The start and the record of the free run."""
        hidden = self.record.copy()
        hidden[self.init :, : self.y.shape[1]] = np.nan
        return self.predictor.start(hidden), hidden

    @cached_property
    def _start(self) -> State:
        return self.predictor.start(self.record)

    @property
    def _by_name(self) -> tuple[dict[str, Floats] | None, dict[str, Floats]]:
        named = dict(zip(self.columns.names, self.record[: self.n_tracked].T, strict=True))
        inputs = {name: named.pop(name) for name in self.columns.inputs}
        return inputs or None, named

    def _checked(self, values: Floats) -> Run:
        q = self.y.shape[1]
        reach = np.fmax(np.fmax.reduce(np.abs(self.y - self.centre[:q])), self.spread[:q])
        bounded = (np.abs(values - self.centre[:q]) < _RUNAWAY * reach).all(axis=1)
        if bounded.all():
            return Run(values, None)
        step = int(bounded.argmin())
        return Run(np.where(np.arange(len(values))[:, None] < step, values, np.nan), step)

    def _tried(self, baseline: Baseline, record: Floats) -> Floats:
        """(n, q): infinite for the outputs that it lacks, and throughout if it diverges."""
        values = np.full(self.y.shape, np.inf)
        with suppress(DivergenceError), single_threaded_blas():
            values[:, list(baseline.outputs)] = baseline.predict(record)
        return np.where(np.isnan(values), np.inf, values)


def _saved_hash(model: "Identifier") -> str:
    """The SHA-256 of the file that `save` writes."""
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return file_hash(path)


def file_hash(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

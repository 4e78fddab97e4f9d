"""The present value of a rarely measured output: a free run, corrected by its latest errors."""

import copy

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import DIVERGED, without_gaps
from streamgp.online.free_run import inputs_alone, widening
from streamgp.online.residual import ResidualPosterior, ResidualPrior, Residuals
from streamgp.selection.data import EstimationData

_EDGES = np.array([0, 1, 2, 4, 8, 16, 32, 64])  # lags between which each input is averaged
_REACH = int(_EDGES[-1])
_MOST_VALUES, _FEWEST_VALUES = 200, 4
_RETUNE = 4  # values, after which the prior is chosen anew
_LATEST_STEPS = 16  # between values, which set the scale of its time constants
_RUN_IN = 1024  # samples before the first value that counts
_APART = 1e10  # samples, between the clocks of two segments
_OWN, _CONSTANT = 0.5, 0.3  # the sizes of those two features, beside 1 for all the inputs
_FARTHEST = 1e4  # the size of a feature, from which its square swamps the noise
_PIECE = 512


class _Simulation:
    """A simulation from the start of a record (n, S), and the features of its error."""

    def __init__(self, model: Ensemble, record: Floats) -> None:
        self._model, self._outputs = model, len(model.outputs)
        self._centre, self._spread = model.scales(record.shape[1])
        self.state = model.start(record)
        self._latest = np.tile(model.resting(record), (_REACH, 1))

    def follow(self, rows: Floats) -> Floats:
        """Move on. Returns (_REACH + n, S): the rows with simulated outputs, after earlier ones."""
        rows = inputs_alone(rows, self._model)
        means, self.state = self._model.run(self.state, rows)
        filled = np.vstack([self._latest, without_gaps(rows, means, self._latest[-1])])
        self._latest = filled[-_REACH:]
        return filled

    def features(self, filled: Floats, rows: Ints, output: int) -> Floats:
        """(k, F) at some of the n rows: averages of the inputs, the simulated output, and 1."""
        standard = (
            filled[rows[:, None] + _REACH - np.arange(_REACH)] - self._centre
        ) / self._spread
        sums = np.add.reduceat(standard[:, :, self._outputs :], _EDGES[:-1], axis=1)
        count = sums.shape[1] * sums.shape[2]
        inputs = (sums / np.diff(_EDGES)[:, None]).reshape(len(rows), count) / np.sqrt(count or 1)
        own = _OWN * standard[:, 0, output]
        return np.column_stack([inputs, own, np.full(len(rows), _CONSTANT)])

    def residuals(
        self, filled: Floats, values: Floats, rows: Ints, output: int, time: float
    ) -> Residuals:
        """At some rows of the output's values (n,), whose first is at `time`."""
        errors = values[rows] - filled[_REACH + rows, output]
        return Residuals(rows.astype(float) + time, self.features(filled, rows, output), errors)


class Correction:
    """One output's estimate, for as long as the model and the retained samples stay as they are.

    It is a function of those and of the samples since, so nothing of it needs saving.
    """

    def __init__(
        self, model: Ensemble, data: EstimationData, joins: bool, output: int, spacing: int
    ) -> None:
        """`joins`: whether later samples continue the data. Values are about `spacing` apart."""
        self._model, self._output = model, output
        wanted = _latest_values(data, output, spacing)
        parts, runs = [], []
        for number, span in enumerate(data.spans, 1 - len(data.spans)):
            rows = wanted[(span.start <= wanted) & (wanted < span.stop)]
            if len(rows) or not number:
                start = max(span.start, rows.min(initial=span.stop) - _RUN_IN)
                record, time = data.record[start : span.stop], start - span.stop
                runs.append(run := _Simulation(model, record))
                rows = rows[rows - start >= min(model.memory, _REACH) // 2] - start
                clock = time + _APART * (number - (not joins))
                parts.append(
                    run.residuals(run.follow(record), record[:, output], rows, output, clock)
                )
        self._earlier, self._run = _joined(parts), runs[-1] if joins else None
        self._spacing = spacing
        self._priors: dict[bytes, ResidualPrior] = {}  # the latest, by the values that it rests on
        self._filled = np.zeros((0, data.record.shape[1]))
        self._values: bytes | None = None
        self._posterior: ResidualPosterior | None = None

    def moments(
        self, since: Floats, future: Floats, with_variance: bool
    ) -> tuple[Floats, Floats] | None:
        """Mean and variance (n,) along future (n, S); None if there is too little to go by.

        `since` holds all the samples after the data. From call to call it may grow, and gain
        outputs.
        """
        if not len(future) or not (self._run or len(since)):
            return None
        run = self._run = self._run or _Simulation(
            self._model, inputs_alone(since[:1], self._model)
        )
        done = max(len(self._filled) - _REACH, 0)
        self._filled = np.vstack([self._filled[:done], run.follow(since[done:])])
        if (posterior := self._given(run, since[:, self._output])) is None:
            return None
        ahead, parts = copy.copy(run), []
        for start in range(0, len(future), _PIECE):
            state, filled = ahead.state, ahead.follow(future[start : start + _PIECE])
            if not (np.abs(filled) < DIVERGED).all():
                return None
            rows = np.arange(len(filled) - _REACH)
            features = run.features(filled, rows, self._output)
            shift, variance = posterior.moments(rows.astype(float) + len(since) + start, features)
            if with_variance:  # what the model itself doubts, away from its data
                means = filled[_REACH:, : len(self._model.outputs)]
                wider = widening(
                    self._model, state, inputs_alone(filled[_REACH:], self._model), means
                )
                variance += ((wider**2 - 1) * self._model.noise_std**2)[:, self._output]
            parts.append((filled[_REACH:, self._output] + shift, variance))
        mean, variance = np.hstack(parts)
        return mean, variance

    def _given(self, run: _Simulation, values: Floats) -> ResidualPosterior | None:
        """Given the values (n,) since the data."""
        rows = np.flatnonzero(~np.isnan(values))
        if (key := rows.tobytes() + values[rows].tobytes()) == self._values:
            return self._posterior
        newest, rows = len(rows) % _RETUNE, rows[-_MOST_VALUES:]
        lately = run.residuals(self._filled, values, rows, self._output, 0.0)
        known, self._values, self._posterior = _joined([self._earlier, lately]), key, None
        # False after a run that diverged, or with signals far beyond those of the training.
        sound = (np.abs(known.features) < _FARTHEST).all()
        if sound and len(known.times) >= _FEWEST_VALUES:
            prior = self._prior(known.chosen(slice(-_MOST_VALUES - newest, -newest or None)))
            self._posterior = ResidualPosterior(prior, known.chosen(slice(-_MOST_VALUES, None)))
        return self._posterior

    def _prior(self, known: Residuals) -> ResidualPrior:
        if (key := known.times.tobytes() + known.errors.tobytes()) not in self._priors:
            steps = np.diff(known.times)[-_LATEST_STEPS:]
            steps = steps[steps < _APART / 2]
            usual = float(steps.mean()) if len(steps) else self._spacing
            self._priors = {key: ResidualPrior.fitted(known, usual)}
        return self._priors[key]


def _latest_values(data: EstimationData, output: int, spacing: int) -> Ints:
    """Their rows. Where there are many, those much closer than the spacing are thinned out."""
    rows = np.flatnonzero(~np.isnan(data.record[:, output]))
    if len(rows) > _MOST_VALUES:
        rows = rows[np.diff(rows // spacing, append=-1) != 0]
    return rows[-_MOST_VALUES:]


def _joined(parts: list[Residuals]) -> Residuals:
    return Residuals(*map(np.concatenate, zip(*parts, strict=True)))

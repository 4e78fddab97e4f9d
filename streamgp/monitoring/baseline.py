"""What a healthy plant looks like, from the samples that the model has retained."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.disturbance import Disturbance, whiten
from streamgp.models.ensemble import Ensemble
from streamgp.models.free_run import inputs_alone
from streamgp.monitoring import cusum
from streamgp.monitoring.twin import Trace, Twin
from streamgp.selection.data import EstimationData
from streamgp.selection.validation import rms

_FEWEST = 20  # residuals
_FIRST, _LIMIT, _ROUNDS = Disturbance(0.9, 0.1), Disturbance(0.999, 1e-4), 3
_UNVALIDATED = 1.5  # the error on new data over that in training, if validation did not tell
_FINEST, _LOST = 1e-3, 10.0  # errors, in the output's standard deviations
_WANDER = 3.0  # a step must be this many times the slow part of the usual error
_USUAL_SHARE, _BEYOND = 0.9, 2.0  # of the widening in training: a quantile; times its greatest
_MARGIN = 0.1  # of an input's range
_FELT = 0.3  # of the innovations' std
_DROPOUTS = 20  # that are tried
_EXCURSION, _LONGEST_SETTLING = 256, 2048  # samples
_FAR = 5.0  # how many times further than in training the inputs go in that excursion
_PRESENT = 0.5  # the share of samples with an input, from which it is missed when absent


class Baseline(NamedTuple):
    """Of one output."""

    unit: float  # of the residual in `noise` and `faults`
    noise: Floats  # (4,), for `cusum`
    faults: Floats  # (3, TESTS), likewise
    usual: float  # the widening up to which the error is taken as usual
    dropout: int  # samples for which the run is off after a sample without inputs
    settling: int  # the most for which it is off after the inputs have been outside
    widest: float  # that beyond which the inputs have left the learned region

    @classmethod
    def of(
        cls,
        errors: Floats,
        widening: Floats,
        effects: list[Floats],
        model: Ensemble,
        output: int,
        rate: float,
    ) -> "Baseline":
        """From the errors and the widening (n,) of a free run on the training data.

        `effects` are the output's columns of `_dropout_effects` and `_excursion_effects`.
        The errors are raised to the size of the held-out ones. Were they as `noise` says, a sum
        would pass h less than once in exp(h) samples. If it rose further in training than that
        allows, its threshold is raised in proportion.
        """
        measured, starts = ~np.isnan(errors), np.zeros(len(errors), bool)
        known, shape = np.nan_to_num(errors), _FIRST
        for _ in range(_ROUNDS):
            shape = shape.fitted(known, measured, starts, _LIMIT)
        whiten(known[:, None], shape.gains(measured, starts))
        floor = _FINEST / model.scaling[1, output]
        spread, error = (np.hypot(rms(each[measured]), floor) for each in (known, errors))
        held_out = model.weights.calibration.error[output]
        raised = _UNVALIDATED if np.isnan(held_out) else max(held_out / error, 1.0)

        pole = 1.0 if model.integrates[output] else shape.pole
        noise = np.array([pole, shape.shock, shape.white, error / spread])
        least_step = max(_WANDER * np.sqrt(1.0 - shape.white), 1.0) * error / spread
        faults = cusum.faults_of(least_step, error / spread)
        usual = float(np.quantile(widening[measured], _USUAL_SHARE))
        felt = (np.flatnonzero(~(each <= _FELT * raised * spread)) for each in effects)
        dropout, settling = (int(each.max(initial=-1)) + 1 for each in felt)
        settling *= not model.integrates[output]  # it never does, and its level is found anew
        widest = _BEYOND * widening[measured].max()
        own = cls(raised * spread, noise, faults, usual, dropout, settling, widest)
        sums = cusum.advance(
            noise, faults, errors / spread, own.doubts(widening), *cusum.at_start(noise)
        )
        excess = sums[:, :-1].max(axis=0) / np.log(np.count_nonzero(measured))
        faults[cusum.THRESHOLD] = np.log(cusum.TESTS / rate) * np.maximum(excess, 1.0)
        return own

    def doubts(self, widening: Floats) -> Floats:
        """The error's std over the usual one."""
        return np.fmax(widening / self.usual, 1.0)


class Region(NamedTuple):
    """Of the inputs (m,) that the model reads, or that never moved."""

    low: Floats
    high: Floats
    needed: Flags

    @classmethod
    def of(cls, data: EstimationData, model: Ensemble) -> "Region":
        inputs, members = data.record[:, data.outputs :], model.running.values()
        signals = [s for each in members for o in each.outputs for s, _ in each.reads(o)]
        read = np.isin(np.arange(data.outputs, data.record.shape[1]), signals)
        low, high = np.fmin.reduce(inputs), np.fmax.reduce(inputs)
        margin = np.where(read | (low == high), _MARGIN * (high - low) + 1e-6 * abs(high), np.inf)
        return cls(low - margin, high + margin, read & (np.mean(inputs == inputs, 0) > _PRESENT))

    def lacks(self, inputs: Floats) -> Flags:
        """(n,) for inputs (n, m)."""
        return np.any(np.isnan(inputs[:, self.needed]), axis=1)

    def distance(self, inputs: Floats) -> Floats:
        """(n,): how far the farthest input is outside, in widths of the region."""
        apart = np.fmax(self.low - inputs, inputs - self.high) / (self.high - self.low + 1e-100)
        return np.fmax.reduce(apart, axis=1, initial=0.0)


def baselines(
    data: EstimationData, model: Ensemble, names: tuple[str, ...], rate: float
) -> list[Baseline]:
    """One for each output. A ValueError says why a model cannot be monitored."""
    trace, found = Trace(*np.full((2, len(data), data.outputs), np.nan)), []
    for rows in data.spans:
        trace.means[rows], trace.widening[rows] = Twin(model).follow(data.record[rows])
    effects = _dropout_effects(data, model, trace.means), _excursion_effects(data, model)
    for output, name in enumerate(names):
        errors, widening = (
            data.record[:, output] - trace.means[:, output],
            trace.widening[:, output],
        )
        measured = errors[~np.isnan(errors)]
        if np.isinf(widening).any() or rms(measured) * model.scaling[1, output] > _LOST:
            raise ValueError(f"a monitor needs a free run, and that of {name!r} diverges")
        if len(measured) < _FEWEST:
            raise ValueError(
                f"a monitor needs {_FEWEST} learned values of {name!r} beyond the start of a "
                f"record, and the model has retained {len(measured)}"
            )
        found.append(
            Baseline.of(
                errors, widening, [each[:, output] for each in effects], model, output, rate
            )
        )
    return found


def _dropout_effects(data: EstimationData, model: Ensemble, means: Floats) -> Floats:
    """(warm-up, q): how far the free run's means (n, q) move, by the time since absent inputs."""
    twin, span = Twin(model), max(data.spans, key=lambda rows: rows.stop - rows.start)
    period = twin.warm_up
    count = min((span.stop - span.start) // period, _DROPOUTS + 1)
    if count < 2:
        return np.full((period, data.outputs), np.inf)
    rows = slice(span.start, span.start + count * period)
    record = data.record[rows].copy()
    record[period::period, data.outputs :] = np.nan
    moved = (twin.follow(record).means - means[rows]).reshape(count, period, -1)[1:]
    return np.sqrt(np.square(moved).mean(axis=0))


def _excursion_effects(data: EstimationData, model: Ensemble) -> Floats:
    """(n, q): how far a free run at the mean inputs is off, by the time since they were large."""
    resting = inputs_alone(np.tile(data.scaling[0], (_EXCURSION + _LONGEST_SETTLING, 1)), model)
    driven, state = resting.copy(), model.start(resting[:1])
    driven[:_EXCURSION] += _FAR * (np.fmax.reduce(data.record) - data.scaling[0])
    with np.errstate(invalid="ignore"):  # a run that diverges never settles
        return np.abs(model.run(state, driven)[0] - model.run(state, resting)[0])[_EXCURSION:]

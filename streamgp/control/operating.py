"""Operating points: the steady state of a constant input, or the input that holds an output."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.control.derivatives import derivatives
from streamgp.models.lag_gp.prediction import Predictor
from streamgp.signals.columns import Columns, one_sample

_SETTLING = (128, 512, 2048, 8192)  # free runs that find the steady state which the model goes to
_NEWTON_STEPS, _HALVINGS = 30, 10
# Both in standard deviations of the outputs. Rounding may keep the first out of reach.
_EXACT, _ACCEPTED = 1e-13, 1e-8
_FARTHEST = 1e6


class OperatingPoint(NamedTuple):
    """Constant inputs u (m,), and outputs y (q,) that change by `rate` (q,) each sample.

    The rate is zero except for an integrating output that the input keeps moving.
    """

    u: Floats
    y: Floats
    rate: Floats

    def record(self, length: int) -> Floats:
        """(length, S): the signals up to and including the present."""
        ramp = np.arange(1.0 - length, 1.0)[:, None] * np.append(self.rate, np.zeros(len(self.u)))
        return np.append(self.y, self.u) + ramp


def operating_point(predictor: Predictor, columns: Columns, u: Any, y: Any) -> OperatingPoint:
    """Complete one sample of u or y to a steady state. With neither, u is its training mean."""
    q, inputs = len(columns.outputs), len(columns.inputs)
    u, y = _levels(u, "u", columns.inputs), _levels(y, "y", columns.outputs)
    centre, spread = signal_scales(predictor, q + inputs)
    if y is not None and (u is not None or not inputs):
        return OperatingPoint(np.zeros(0) if u is None else u, y, np.zeros(q))
    # The unknowns are some of [y, u, rate].
    known = np.concatenate([centre[:q] if y is None else y, centre[q:] if u is None else u])
    known, units = np.append(known, np.zeros(q)), np.append(spread, spread[:q])
    if y is None:
        ramps = _integrating(predictor)
        free = np.concatenate([~ramps, np.zeros(inputs, bool), ramps])
    else:
        free = np.repeat([False, True, False], [q, inputs, q])
    for start in _starts(predictor, known, free, units, settle=y is None):
        if (found := _newton(predictor, start, free, units)) is not None:
            return _point(found, q)
    if y is None:
        raise ValueError(
            f"the model has no steady state for u = {known[q:-q].tolist()}: give y as well"
        )
    raise ValueError(f"no constant input holds the model at y = {y.tolist()}: give u as well")


def signal_scales(predictor: Predictor, signals: int) -> tuple[Floats, Floats]:
    """Each signal's training mean and standard deviation, outputs first."""
    centre, spread = np.zeros(signals), np.ones(signals)
    scaling = predictor.posteriors[0].structure.scaling  # inputs added later are not in it
    centre[: scaling.shape[1]], spread[: scaling.shape[1]] = scaling[0], 1.0 / scaling[1]
    return centre, spread


def _levels(given: Any, role: str, names: tuple[str, ...]) -> Floats | None:
    if given is None:
        return None
    values = np.array(one_sample(given, role, names))
    if np.isnan(values).any():
        raise ValueError(f"{role} needs a finite value for {names[np.isnan(values).argmax()]!r}")
    return values


def _point(values: Floats, q: int) -> OperatingPoint:
    return OperatingPoint(values[q:-q], values[:q], values[-q:])


def _integrating(predictor: Predictor) -> Flags:
    """The outputs whose level matters to nothing: shifting its past only shifts its prediction."""
    flags = np.ones(len(predictor.posteriors), bool)
    for o, posterior in enumerate(predictor.posteriors):
        parts = posterior.mean.summands
        for p in range(len(flags)):
            # The predictions' weights on y_p sum to 1 for y_p itself, and all else sums to 0.
            linear = [part.linear[part.reads[:, 0] == p] for part in parts]
            rows = [row[part.reads[:, 0] == p] for part in parts for row in part.projection]
            for weights in (np.concatenate([*linear, [-float(o == p)]]), *rows):
                flags[p] &= abs(weights.sum()) <= 1e-13 * np.abs(weights).sum()
    return flags


def _starts(
    predictor: Predictor, known: Floats, free: Flags, units: Floats, settle: bool
) -> Iterator[Floats]:
    """Where a free run ends up, then the middle of the training data, then points around it."""
    if settle and (settled := _settled(predictor, known, free, units)) is not None:
        yield settled
    for distance in (0.0, 1.0, -1.0, 2.0, -2.0):
        yield known + distance * units * free


def _settled(predictor: Predictor, known: Floats, free: Flags, units: Floats) -> Floats | None:
    """The unknowns' averages late in a free run, which goes on until they are nearly still."""
    q, memory = len(predictor.posteriors), predictor.memory
    run = _point(known, q).record(memory)
    for length in _SETTLING:
        run = np.concatenate([run[-memory:], np.tile(known[:-q], (length, 1))])
        run[memory:, :q] = np.nan
        late = predictor.simulator.run(run, memory)[length // 2 :]
        if not (np.abs(late - known[:q]) < _FARTHEST * units[:q]).all():
            return None
        moving = np.where(free[:q], late[1:] - known[:q], np.diff(late, axis=0))
        mean = moving.mean(axis=0)
        if (np.ptp(moving, axis=0) <= 0.01 * np.abs(mean) + _EXACT * units[:q]).all():
            break
    return known + free * np.concatenate([mean, known[q:-q], mean])


def _newton(predictor: Predictor, values: Floats, free: Flags, units: Floats) -> Floats | None:
    """Solve prediction = y by damped Newton steps, each the shortest that does it."""
    q, memory = len(predictor.posteriors), predictor.memory

    def misfit(values: Floats) -> tuple[Floats, Floats]:
        record = _point(values, q).record(memory + 1)
        return (predictor.simulator.run(record, memory)[0] - values[:q]) / units[:q], record

    error, record = misfit(values)
    for _ in range(_NEWTON_STEPS):
        size = np.linalg.norm(error)
        if size < _EXACT:
            break
        gains = derivatives(predictor, record, memory)[0]
        by_level = gains.sum(axis=2) - np.eye(q, record.shape[1])
        by_rate = -gains[:, :q] @ np.arange(gains.shape[2])
        slopes = (np.hstack([by_level, by_rate]) * units / units[:q, None])[:, free]
        step = np.zeros(len(values))
        step[free] = np.clip(np.linalg.lstsq(slopes, -error)[0], -_FARTHEST, _FARTHEST)
        for halving in range(_HALVINGS if size > _ACCEPTED else 1):
            trial = values + step * units / 2**halving
            result = misfit(trial)
            if np.linalg.norm(result[0]) < size:
                values, (error, record) = trial, result
                break
        else:
            break
    return values if np.linalg.norm(error) < _ACCEPTED else None

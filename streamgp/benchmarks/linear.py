"""The linear models that the library can fit to a model's own training samples."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from streamgp.benchmarks.arx import ARX
from streamgp.compiled import Floats, single_threaded_blas
from streamgp.models.interface import Model
from streamgp.selection.data import EstimationData, ages, standardisation
from streamgp.selection.members import admissible
from streamgp.selection.state_space.candidates import linear_candidates
from streamgp.signals.retained import Retained

_ROWS, _REACH = 4096, 20
_ONSET = 2  # samples by which a response may start before the model reads its input
_MOST_INPUTS = 16


class Baseline(NamedTuple):
    """A linear model of some outputs."""

    kind: str  # in words
    outputs: tuple[int, ...]
    predict: Callable[[Floats], Floats]  # (n, k) along a record (n, S), through its gaps


def from_arx(linear: ARX) -> Baseline:
    q, orders = len(linear.weights), linear.orders

    def predict(record: Floats) -> Floats:
        return linear.predict(record[:, q:] if record.shape[1] > q else None, record[:, :q])

    kind = f"ARX with outputs to lag {orders.output_lags}"
    kind += f" and inputs to lag {orders.input_lags}" * bool(orders.input_lags)
    return Baseline(kind, tuple(range(q)), predict)


def baselines(model: Model, retained: Sequence[Retained]) -> list[Baseline]:
    """ARX, and for each output the state-space model with the least held-out free-run error.

    Those that the samples are too few for are left out. The model lends only its dead times.
    """
    if not retained:
        return []
    q, found = len(model.outputs), []
    parts = [np.vstack([np.nan * each.record[:1], each.record]) for each in retained]
    record = np.vstack(parts)[1:]
    with suppress(ValueError):
        found.append(
            from_arx(ARX.fit(record[:, q:] if record.shape[1] > q else None, record[:, :q]))
        )
    joint, reach = np.isnan(record).all(axis=1), min(_REACH, len(record) // 10 + 1)
    data = EstimationData(record, ages(joint), np.arange(len(record)), standardisation(record), q)
    data = data.after_rest(reach).reaching(reach).most_telling(_ROWS)
    for output in range(q):
        if len(taps := _taps(model, output, record.shape[1])):
            with single_threaded_blas():
                found += _state_space(data, output, taps)
    return found


def _state_space(data: EstimationData, output: int, taps: np.ndarray) -> list[Baseline]:
    if not (tried := linear_candidates(data, output, taps)):
        return []
    errors = np.where(admissible(tried), [each.error for each in tried], np.inf)
    best = tried[errors.argmin()].learners[0]().model()
    order = best.describe(output)[0].split(", ")[1]
    return [Baseline(f"a state-space model of {order}", (output,), partial(_predicted, best))]


def _predicted(model: Model, record: Floats) -> Floats:
    return model.ahead(model.start(record), record, 1)


def _taps(model: Model, output: int, signals: int) -> np.ndarray:
    """(m, 2): the inputs and their delays, first those that the model reads."""
    reads, inputs = model.reads(output), range(len(model.outputs), signals)
    firsts = {s: min((lag for each, lag in reads if each == s), default=None) for s in inputs}
    taps = [(s, max(lag - _ONSET, min(lag, 1))) for s, lag in firsts.items() if lag is not None]
    taps += [(s, 1) for s, lag in firsts.items() if lag is None]
    return np.array(taps[:_MOST_INPUTS], np.int64).reshape(-1, 2)

"""The linear baseline: an ARX model whose orders are chosen on its training data.

    y(t) = c + Σ_{k=1}^{na} A_k y(t-k) + Σ_{k=0 or 1}^{nb} B_k u(t-k) + e(t)

A record is one array (n, q + m), outputs first.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, Ints, single_threaded_blas, summing_kernel
from streamgp.errors import DivergenceError
from streamgp.signals.columns import Columns

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
_MOST_TERMS = 400
_ROWS_PER_TERM = 3
_SEARCH_ROWS = 16_384
_HELD_OUT = 0.25
_HORIZON_WITHOUT_INPUT = 10  # a longer free run with no input only decays to the mean
_DIVERGED = 1e100


class Orders(NamedTuple):
    output_lags: int  # na
    input_lags: int  # nb
    feedthrough: bool  # whether inputs act at lag 0

    def offsets(self, n_outputs: int, n_signals: int) -> Ints:
        """How far each regressor lies from the start of row t, in the flattened record."""
        outputs = [(k, s) for k in range(1, self.output_lags + 1) for s in range(n_outputs)]
        input_lags = range(0 if self.feedthrough else 1, self.input_lags + 1)
        inputs = [(k, s) for k in input_lags for s in range(n_outputs, n_signals)]
        return np.array([s - k * n_signals for k, s in outputs + inputs], dtype=np.int64)

    @property
    def memory(self) -> int:
        return max(self.output_lags, self.input_lags)


@dataclass(frozen=True, eq=False)
class ARX:
    """A fitted model. `ARX.fit(u, y)` makes one; its methods mirror those of `Identifier`."""

    orders: Orders
    weights: Floats  # (q, terms + 1) on standardised signals, the constant last
    _columns: Columns
    _centre: Floats  # (q + m,)
    _scale: Floats
    _flat: bool

    @classmethod
    def fit(cls, u: Any, y: Any) -> "ARX":
        """Fit by least squares, with the orders that best simulate the last quarter of the record.

        u may be None. A row of NaN separates two records.
        """
        columns = Columns.of(u, y, None, None)
        record, flat = columns.record(u, y)
        if (np.isfinite(record).sum(axis=0) < 2).any():
            raise ValueError("a linear model needs at least 2 samples of every signal")
        centre, scale = np.nanmean(record, axis=0), np.nanstd(record, axis=0)
        scale[scale <= 1e-12 * np.abs(centre)] = 1.0
        with single_threaded_blas():
            orders, weights = _best_model((record - centre) / scale, len(columns.outputs))
        return cls(orders, weights, columns, centre, scale, flat)

    def simulate(self, u: Any, y_init: Any = None, *, steps: int | None = None) -> Floats:
        """Run free along u. The result is as long as u and starts with y_init."""
        record, rows, _, flat = self._columns.free_run(u, y_init, steps)
        given = record[:, : len(self.weights)]
        outputs = np.where(np.isnan(given), self._predictions(record), given)[rows]
        return outputs[:, 0] if (self._flat if flat is None else flat) else outputs

    def predict(self, u: Any, y: Any) -> Floats:
        """Predict each sample of y one step ahead."""
        placed, flat = self._columns.placed(u, y)
        outputs = self._predictions(placed.record)[placed.rows]
        return outputs[:, 0] if flat else outputs

    def _predictions(self, record: Floats) -> Floats:
        outputs = _run((record - self._centre) / self._scale, self.orders, self.weights)
        bounded = (np.abs(outputs) < _DIVERGED).all(axis=1)
        if not bounded.all():
            raise DivergenceError(int(bounded.argmin()))
        return outputs * self._scale[: len(self.weights)] + self._centre[: len(self.weights)]


def _best_model(record: Floats, n_outputs: int) -> tuple[Orders, Floats]:
    split = len(record) - min(int(_HELD_OUT * len(record)), 2 * _SEARCH_ROWS)

    def error(orders: Orders) -> float:
        weights = _least_squares(record[:split], n_outputs, orders, _SEARCH_ROWS)
        return np.inf if weights is None else _held_out_error(record, split, orders, weights)

    candidates = _candidates(n_outputs, record.shape[1])
    errors = np.array([error(orders) for orders in candidates])
    # Take the smallest within 1% of the best. Lag 0, which can mimic a controller, must earn 5%.
    first = int(np.argmax(errors <= 1.01 * errors.min()))
    best = candidates[first]
    if best.feedthrough and error(best._replace(feedthrough=False)) <= 1.05 * errors[first]:
        best = best._replace(feedthrough=False)
    weights = _least_squares(record, n_outputs, best, len(record))
    if weights is None:
        raise ValueError("there are too few complete samples for a linear model")
    return best, weights


def _candidates(n_outputs: int, n_signals: int) -> list[Orders]:
    """Models from the constant upwards, in order of size."""
    found = {Orders(0, 0, False)}
    for n in _ORDERS:
        if n_signals == n_outputs:
            found.add(Orders(n, 0, False))
        else:
            found.update(Orders(na, n, True) for na in (0, 1, 2, 4, n) if na <= min(2 * n, 64))
    sizes = {orders: len(orders.offsets(n_outputs, n_signals)) for orders in found}
    return sorted((o for o in found if sizes[o] <= _MOST_TERMS), key=lambda o: (sizes[o], o))


def _least_squares(record: Floats, n_outputs: int, orders: Orders, most_rows: int) -> Floats | None:
    """Weights (q, terms + 1) from the rows with no gap, or None if those are too few."""
    n_signals = record.shape[1]
    offsets = np.concatenate([orders.offsets(n_outputs, n_signals), [0], np.arange(n_outputs)])
    size = len(offsets) - n_outputs
    times = orders.memory + np.flatnonzero(~np.isnan(record[orders.memory :, 0]))
    if len(times) > most_rows:
        times = np.sort(np.random.default_rng(0).choice(times, most_rows, replace=False))
    gram, count = np.zeros((len(offsets), len(offsets))), 0
    for start in range(0, len(times), 2048):
        rows = record.ravel()[times[start : start + 2048, None] * n_signals + offsets]
        rows[:, size - 1] = 1.0
        rows = rows[~np.isnan(rows.sum(axis=1))]
        gram += rows.T @ rows
        count += len(rows)
    if count < _ROWS_PER_TERM * (size - 1) + 1:
        return None
    ridge = 1e-13 * count * np.eye(size)  # a constant or repeated signal leaves the rest solvable
    weights = np.linalg.solve(gram[:size, :size] + ridge, gram[:size, size:])
    return np.ascontiguousarray(weights.T, dtype=np.float64)


def _held_out_error(record: Floats, split: int, orders: Orders, weights: Floats) -> float:
    """The RMS error of a free run from sample `split` on; with no input, of many short ones."""
    n_outputs, lead = len(weights), min(orders.memory, split)
    measured = record[split:, :n_outputs]
    hidden = record[split - lead :].copy()
    hidden[lead:, :n_outputs] = np.nan
    if record.shape[1] == n_outputs:
        seen = np.arange(len(measured)) // _HORIZON_WITHOUT_INPUT % 5 > 0
        hidden[lead:][seen] = measured[seen]
    simulated = _run(hidden, orders, weights)[lead:]
    if not (np.abs(simulated) < _DIVERGED).all() or np.isnan(measured).all():
        return np.inf
    return float(np.sqrt(np.nanmean((simulated - measured) ** 2)))


def _run(record: Floats, orders: Orders, weights: Floats) -> Floats:
    """Predictions (n, q) along a record that was at rest at its first values."""
    n_signals, lead = record.shape[1], orders.memory + 1
    rest = np.zeros(n_signals)
    if len(record):
        rest = np.nan_to_num(record[np.isnan(record).argmin(axis=0), np.arange(n_signals)])
    padded = np.concatenate([np.tile(rest, (lead, 1)), record])
    predictions = np.empty((len(record), len(weights)))
    _recurse(
        padded.ravel(), orders.offsets(len(weights), n_signals), weights, n_signals, predictions
    )
    return predictions


@summing_kernel
def _recurse(
    record: Floats, offsets: Ints, weights: Floats, n_signals: int, predictions: Floats
) -> None:
    """Predict the last rows of the flat `record`. A missing output takes its prediction and a
    missing input its last value."""
    count, n_outputs = predictions.shape
    for t in range(count):
        row = len(record) - (count - t) * n_signals
        for at in range(row + n_outputs, row + n_signals):
            if np.isnan(record[at]):
                record[at] = record[at - n_signals]
        for output in range(n_outputs):
            total = weights[output, -1]
            for term in range(len(offsets)):
                total += weights[output, term] * record[np.uint64(row + offsets[term])]
            predictions[t, output] = total
            if np.isnan(record[row + output]):
                record[row + output] = total

"""The start of a record, where a lag GP reads samples that nobody has seen.

They are first taken to equal the record's first sample. That makes the one-step errors v of the
first L samples large, but they are strongly correlated. Their covariance G Gᵀ is measured by
starting in the same way at many places in the training data:

    v = G ξ,    ξ ~ N(0, I),    G lower triangular

Each measured sample reveals one more ξ, which corrects the coming predictions as a Kalman filter
would. That ends at the first missing output. After `KNOWN` measured samples the unseen ones matter
little, and the correction is dropped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Floats, kernel
from streamgp.linalg.cholesky import factorise
from streamgp.models.expressions import Expression, concat, constant, where
from streamgp.models.lag_gp.simulation import UNFILTERED, Simulator, fill

KNOWN = 16  # samples
_PLACES, _FEWEST_PLACES = 192, 2 * KNOWN


class Opening(NamedTuple):
    """A run's state within the first L samples of a record, for k outputs."""

    factors: Floats  # (k, L, L): G
    revealed: Floats  # (k, j): ξ
    age: int = 0  # samples so far; more than j once an output was missing

    def after(self, errors: Floats) -> "Opening":
        """With the uncorrected errors (n, k) of the next samples, of which KNOWN would do."""
        known, revealed = self.revealed.shape[1], self.revealed
        for row in errors[: min(KNOWN, len(self.factors[0])) - known] if self.age == known else ():
            if np.isnan(row).any():
                break
            line = self.factors[:, revealed.shape[1], : revealed.shape[1] + 1]
            news = (row - (line[:, :-1] * revealed).sum(axis=1)) / line[:, -1]
            revealed = np.column_stack([revealed, news])
        return self._replace(revealed=revealed)

    def corrections(self, count: int) -> Floats:
        """(count, k): of the next predictions, each by the ξ before it."""
        known, out = self.revealed.shape[1], np.zeros((count, len(self.factors)))
        earlier = np.tril(self.factors[:, :, :known], -1)[:, : KNOWN if known == KNOWN else None]
        own = np.einsum("ktj,kj->tk", earlier, self.revealed)[self.age : self.age + count]
        out[: len(own)] = own
        return out

    def effects(self, noise: Floats) -> Floats:
        """(k, L, L): what each ξ still unknown adds to each error, beyond the noise (k,)."""
        effects, known = np.tril(self.factors, -1), self.revealed.shape[1]
        effects[:, :, :known] = 0.0
        diagonal = np.einsum("ktt->kt", effects)
        diagonal[:] = np.sqrt(
            np.maximum(np.einsum("ktt->kt", self.factors) ** 2 - noise[:, None], 0)
        )
        return effects

    def moved(self, count: int) -> "Opening | None":
        return self._replace(age=age) if (age := self.age + count) < len(self.factors[0]) else None


def error_factors(model: Simulator, record: Floats, noise: Floats) -> Floats | None:
    """G (k, L, L) from a record (n, S), if it has enough stretches without gaps."""
    length, read = model.memory + 1, np.union1d(model.columns, model.reads[:, :, 0])
    gaps = np.append(0, np.cumsum(np.isnan(record[:, read]).any(axis=1)))
    places = np.flatnonzero(gaps[length:] == gaps[:-length]) if len(record) >= length else gaps[:0]
    if len(places) < _FEWEST_PLACES or not model.memory:
        return None
    places = np.unique(places[np.linspace(0, len(places) - 1, _PLACES).astype(int)])
    errors = np.zeros((len(places), length, len(noise)))
    _errors_from_rest(model, np.nan_to_num(record), places, errors, UNFILTERED)
    if not (np.abs(errors) < 1e100).all():
        return None
    pairs = zip(errors.transpose(2, 0, 1), noise, strict=True)
    # Half the noise is added, since few places make the errors look more alike than they are.
    return np.array([factorise(v.T @ v / len(v), np.full(length, each / 2)).T for v, each in pairs])


@kernel
def _errors_from_rest(
    model: Simulator, record: Floats, places: np.ndarray, out: Floats, gaps: tuple
) -> None:
    length = out.shape[1]
    piece = np.empty((2 * length, record.shape[1]))
    for i, place in enumerate(places):
        for t in range(2 * length):
            for signal in range(record.shape[1]):
                piece[t, signal] = record[place + max(t - length, 0), signal]
        fill(model, piece, out[i], gaps)
        for t in range(length):
            for o, column in enumerate(model.columns):
                out[i, t, o] = piece[length + t, column] - out[i, t, o]


def flat_start(factors: Floats) -> Floats:
    """For `trace`: the coming corrections (k, L), the last plain predictions, and the age."""
    return np.append(np.zeros(len(factors) * (len(factors[0]) + 1)), -1.0)


def trace(
    factors: Floats, hidden: Expression, values: Sequence[Expression], measured: Expression
) -> tuple[Expression, Expression]:
    """The corrections (k, L) and the age after the last sample's values, for the C export."""
    k, length = factors.shape[:2]
    coming, last, age = hidden[: k * length].reshape(k, length), hidden[-k - 1 : -1], hidden[-1]
    count = min(KNOWN, length)
    open_still = (measured @ np.ones(k) > k - 0.5) + (age < 0.0)
    place = (
        (constant(np.arange(count)) > age - 0.5)
        * (constant(np.arange(count)) < age + 0.5)
        * open_still
    )
    rows = []
    for o, factor in enumerate(factors):
        gains = np.array(
            [np.pad(factor[j + 1 :, j] / factor[j, j], (0, j + 1)) for j in range(count)]
        )
        error = where(open_still, values[o] - last[o] - coming[o, 0], 0.0)
        rows.append(concat([coming[o, 1:], 0.0]) + error * (place @ gains))
    kept = 1.0 - (place[count - 1] if count == KNOWN else 0.0)
    return (concat(rows) * kept).reshape(k, length), where(
        open_still * (age < KNOWN), age + 1.0, KNOWN
    )

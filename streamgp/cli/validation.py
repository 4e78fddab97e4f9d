"""What `streamgp fit` says of a model on samples that it was not fitted to."""

from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np

from streamgp.signals.grid import Block
from streamgp.signals.spool import put_aside, take_back

if TYPE_CHECKING:
    from streamgp.identifier import Identifier

_LEAD = 256  # measured samples before the held-out ones, which set the model's state


class HeldOut:
    """The end of each record, kept from the model."""

    def __init__(self, fraction: float) -> None:
        self._fraction = fraction
        self._ends: list[tuple[Block, int]] = []  # each with the length of its lead

    def rest_of(self, record: Iterable[Block]) -> Iterator[Block]:
        """Yield the blocks that are to be learned. The record's length shows only at its end."""
        with TemporaryFile() as spool:
            places = put_aside(record, spool)
            total = sum(map(len, take_back(places, spool)))
            kept, seen, end = total - round(self._fraction * total), 0, []
            if not 2 <= kept < total:
                raise ValueError(f"--validate {self._fraction:g} cannot split {total} samples")
            lead = min(kept, _LEAD)
            for block in take_back(places, spool):
                end.append(block[max(kept - lead - seen, 0) :].copy())
                if seen < kept:
                    yield block[: kept - seen]
                seen += len(block)
        self._ends.append((np.concatenate(end), lead))

    def lines(self, model: "Identifier") -> Iterator[str]:
        from streamgp.benchmarks.indices import error_indices  # Numba is slow to import
        from streamgp.cli.scoring import UNSTABLE_HORIZON, error_kind, free_run, score_lines

        q, horizon = len(model.output_names), None
        parts = [
            (end[:, q:] if model.input_names else None, end[:, :q], k) for end, k in self._ends
        ]
        runs = [run for part in parts if (run := free_run(model, *part)) is not None]
        if len(runs) < len(parts) or not model.input_names:  # a long run cannot judge it
            horizon = UNSTABLE_HORIZON
            runs = [model.predict(u, y, horizon) for u, y, _ in parts]
        both = [np.hstack([y, run])[lead:] for (_, y, lead), run in zip(parts, runs, strict=True)]
        measured, predicted = np.hsplit(np.vstack(both), 2)
        indices = error_indices(measured, model.angles.nearest(predicted, measured))
        records = "each" if len(parts) > 1 else "the"
        which = f"held out, the last {100 * self._fraction:g}% of {records} record"
        return score_lines(model.output_names, indices, error_kind(horizon), which)


def cross_validated(model: "Identifier") -> Iterator[str]:
    """For the outputs whose summary lacks a held-out error: that of the last search, if any."""
    known = model.stream.model().weights.calibration.error
    for o in np.flatnonzero(np.isnan(known)):
        choices = (refit.choices[o] for refit in reversed(model.history))
        error = next((each.validation_rmse for each in choices if each), None)
        if error is None:
            yield f"{model.output_names[o]}: too few samples for a held-out error"
        else:
            yield f"{model.output_names[o]}: held-out free-run error {error:.3g}"

"""Samples that a model has kept of its training data, and how to recognise them in a record."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats

TRAINING = 0.02  # the share from which a record counts as training data
_WINDOW = 32  # samples
_FEWEST_CHANGES = 6  # within a window: a plant at rest, or a coarse sensor, repeats by chance


class Retained(NamedTuple):
    """One unbroken segment."""

    record: Floats  # (n, S), outputs first
    from_rest: bool  # whether the plant seems to have rested before it


def training_share(retained: Sequence[Retained], record: Floats, outputs: int) -> float:
    """How much of a record (n, S) is among the retained samples, of the part that could tell."""
    window = min(_WINDOW, len(record))
    marks, telling = _marks(record, outputs, window)
    known = [_marks(each.record, outputs, window)[0] for each in retained]
    found = np.isin(marks[telling], np.concatenate([marks[:0], *known]))
    return float(found.mean()) if len(found) else 0.0


def _marks(record: Floats, outputs: int, window: int) -> tuple[np.ndarray, Flags]:
    """A hash of each window of the outputs, and whether they move enough in it."""
    if len(record) < max(window, 2):
        return np.zeros(0, np.uint64), np.zeros(0, bool)
    # Single precision lets a copy with fewer digits match.
    values = np.nan_to_num(record[:, :outputs]).clip(-1e38, 1e38).astype(np.float32) + 0
    factors = np.random.default_rng(0).integers(2**63, size=outputs + window, dtype=np.uint64)
    rows = values.view(np.uint32).astype(np.uint64) @ factors[:outputs]
    changes = np.convolve(rows[1:] != rows[:-1], np.ones(window - 1), "valid")
    return np.convolve(rows, factors[outputs:], "valid"), changes >= _FEWEST_CHANGES

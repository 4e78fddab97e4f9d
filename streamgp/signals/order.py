"""An order of records that does not depend on the one in which they were given."""

import hashlib
from collections.abc import Iterable

import numpy as np

from streamgp.signals.grid import Block

_OPENING = 1024  # samples


def record_key(chunks: Iterable[Block]) -> tuple[int, bytes, bytes]:
    """Sorts the shortest record first, and others by their values, however they are cut."""
    length, opening, digest = 0, b"", hashlib.sha256()
    for chunk in chunks:
        values = np.where(np.isnan(chunk), np.nan, chunk)  # NaN has many patterns of bits
        opening += values[: max(_OPENING - length, 0)].tobytes()
        digest.update(values.tobytes())
        length += len(chunk)
    return length, opening, digest.digest()

"""Blocks that wait in a temporary file, so that memory does not grow with a record."""

import os
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from streamgp.signals.grid import Block


def put_aside(blocks: Iterable[Block], file: IO[bytes]) -> list[int]:
    """Append the blocks to the file. Returns where each one starts."""
    places = []
    for block in blocks:
        places.append(file.seek(0, os.SEEK_END))
        np.save(file, block)
    return places


def take_back(places: Iterable[int], file: IO[bytes]) -> Iterator[Block]:
    for place in places:
        file.seek(place)
        yield np.load(file)

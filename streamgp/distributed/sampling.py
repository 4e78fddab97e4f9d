"""A bounded sample of a record's segments, which can be gathered piece by piece."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.online.segments import CAPACITY, SEGMENT, Segment, are_quiet, by_worth, spread_of

SAMPLE_ROWS = (CAPACITY - 1) * SEGMENT
_EXTREME_SHARE = 1 / 3
_NEIGHBOURS = 2  # segments that draw one lot, so that a slow plant gets longer runs


@dataclass(eq=False)
class Excerpt:
    """Some of the segments of `length` consecutive samples, with starts counted from the first."""

    outputs: int
    length: int = 0
    segments: list[Segment] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return _rows(self.segments) == self.length

    def add(self, values: Floats, start: int, seed: Sequence[int]) -> None:
        """Append the segment that begins at sample `start` of the record that `seed` stands for."""
        lot = np.random.default_rng([*seed, start // (_NEIGHBOURS * SEGMENT)]).random()
        breaks = [] if start else [self.length]
        self.segments.append(Segment(self.length, values, breaks, lot, spread_of(values)))
        self.length += len(values)
        if _rows(self.segments) > 4 * SAMPLE_ROWS:
            self.segments = _most_telling(self.segments, self.outputs)

    @classmethod
    def joined(cls, excerpts: Sequence["Excerpt"]) -> "Excerpt":
        """The excerpts one after the other, cut down to about SAMPLE_ROWS."""
        length, segments = 0, []
        for excerpt in excerpts:
            segments += [
                replace(each, start=length + each.start, breaks=[length + t for t in each.breaks])
                for each in excerpt.segments
            ]
            length += excerpt.length
        return cls(excerpts[0].outputs, length, _most_telling(segments, excerpts[0].outputs))


def _rows(segments: Sequence[Segment]) -> int:
    return sum(len(each.values) for each in segments)


def _most_telling(segments: list[Segment], outputs: int) -> list[Segment]:
    """The segments in which signals go highest and lowest, then others by lot, quiet ones last.

    The active set is chosen on the sample, so the sample has to hold the rare large swings.
    """
    if _rows(segments) <= SAMPLE_ROWS:
        return segments
    lengths = np.array([len(each.values) for each in segments])
    spreads = np.array([each.spread for each in segments])
    largest = np.sort(spreads, axis=0)[-min(3, len(spreads))]
    quiet = are_quiet(segments, largest, outputs)
    reaches = np.array([_reach(each.values) for each in segments])
    ranks = np.argsort(-reaches, axis=0, kind="stable").argsort(axis=0)
    ranks[reaches == reaches.min(axis=0)] = len(segments)  # a constant signal has no extremes
    extreme = np.lexsort((np.array([each.lot for each in segments]) + quiet, ranks.min(axis=1)))
    extreme = extreme[np.cumsum(lengths[extreme]) <= _EXTREME_SHARE * SAMPLE_ROWS]
    order = by_worth(segments, extreme, quiet)
    chosen = order[np.cumsum(lengths[order]) <= SAMPLE_ROWS]
    return [segments[index] for index in np.sort(chosen)]


def _reach(values: Floats) -> Floats:
    """(2 S,): each signal's second highest value, and its negative's; the first may be wild."""
    both = np.fmax(np.concatenate([values.T, -values.T]), -np.inf)
    second = max(len(values) - 2, 0)
    return np.partition(both, second, axis=1)[:, second]

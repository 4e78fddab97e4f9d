"""The bounded store of raw record on which refits are run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.selection.data import EstimationData, ages, standardisation

SEGMENT = 1024  # samples
CAPACITY = 33  # segments
_LATEST = 2
_MOST_SOURCES = 12
_QUIET, _UNDRIVEN = 0.03, 0.25  # shares of a signal's largest range


@dataclass(eq=False)
class Segment:
    """Consecutive samples of the stream."""

    start: int  # the number of the first sample
    values: Floats  # (n, S)
    breaks: list[int]  # the samples at which a new record begins
    lot: float  # drawn at random: the lowest lots make a uniform sample of the stream
    spread: Floats  # (S,): each signal's range

    @property
    def stop(self) -> int:
        return self.start + len(self.values)

    def takes(self, time: int) -> bool:
        """Whether a block that starts at sample `time` goes into this segment."""
        return self.stop == time and len(self.values) < SEGMENT


@dataclass(eq=False)
class RetainedSegments:
    """The latest segments, those that active windows came from, and a uniform reservoir."""

    seed: int
    capacity: int = CAPACITY
    forgetful: bool = False  # whether the oldest segment goes first
    segments: list[Segment] = field(default_factory=list)
    complete: bool = True  # whether nothing that counts has been dropped

    @classmethod
    def start(cls, seed: int, forgetting: float) -> "RetainedSegments":
        """With forgetting, only about twice its time constant is kept."""
        span = 2.0 / max(1.0 - forgetting, 1e-12)
        return cls(
            seed, int(min(CAPACITY, 2 + span / SEGMENT)), forgetful=span < 4 * CAPACITY * SEGMENT
        )

    def __len__(self) -> int:
        return sum(len(segment.values) for segment in self.segments)

    def add(self, block: Floats, time: int, new_record: bool, sources: Ints, outputs: int) -> None:
        """Keep a block that starts at sample `time`. `sources` are the active windows' samples."""
        if not self.segments or not self.segments[-1].takes(time):
            if self.segments and len((ended := self.segments[-1]).values) < SEGMENT:
                ended.spread = spread_of(ended.values)
            lot = np.random.default_rng([self.seed, time]).random()
            self.segments.append(Segment(time, block[:0], [], lot, np.zeros(block.shape[1])))
            self._make_room(sources, outputs)
        last = self.segments[-1]
        last.values = np.concatenate([last.values, block])
        if len(last.values) >= SEGMENT:  # it is asked for only once the segment is closed
            last.spread = spread_of(last.values)
        if new_record:
            last.breaks.append(time)

    def put(self, signal: int, times: Ints, value: float) -> None:
        """Overwrite a signal at these rising sample numbers."""
        for i, segment in enumerate(self.segments):
            first, last = times.searchsorted([segment.start, segment.stop])
            if last > first:
                values = segment.values.copy()  # a merged model shares its segments
                values[times[first:last] - segment.start, signal] = value
                self.segments[i] = replace(segment, values=values, spread=spread_of(values))

    def drop_unmeasured(self, outputs: int, before: int) -> None:
        """Drop what lies before a sample, up to the first row of each segment with an output."""
        for i, segment in reversed(list(enumerate(self.segments))):
            wanted = np.isnan(segment.values[:, :outputs]).sum(axis=1) < outputs
            wanted[max(before - segment.start, 0) :] = True
            if not wanted.any():
                del self.segments[i]
            elif skipped := int(wanted.argmax()):
                start, values = segment.start + skipped, segment.values[skipped:].copy()
                breaks = [time for time in segment.breaks if time >= start]
                self.segments[i] = Segment(start, values, breaks, segment.lot, spread_of(values))

    def add_signals(self, count: int) -> None:
        """Append signals that have been missing so far."""
        for segment in self.segments:
            segment.values = np.pad(segment.values, ((0, 0), (0, count)), constant_values=np.nan)
            segment.spread = np.pad(segment.spread, (0, count))

    @property
    def spread(self) -> Floats:
        """(S,): each signal's largest range within a segment."""
        return np.max([segment.spread for segment in self.segments] or [np.zeros(1)], axis=0)

    @property
    def record_length(self) -> int:
        """How long a record is on average, as far as the segments show."""
        return len(self) // max(sum(len(segment.breaks) for segment in self.segments), 1)

    def latest(self) -> tuple[int, Floats]:
        """The last unbroken run of samples (n, S), and the number of its first."""
        run = self.segments[-1:]
        for earlier in reversed(self.segments[:-1]):
            if run[0].breaks or earlier.stop != run[0].start:
                break
            run.insert(0, earlier)
        start = max([run[0].start, *run[0].breaks])
        return start, np.concatenate([each.values for each in run])[start - run[0].start :]

    def between(self, start: int, stop: int, signals: int) -> Floats:
        """The samples (stop - start, S), with gaps for those that are not kept or open a record."""
        values = np.full((max(stop - max(start, 0), 0), signals), np.nan)
        start = stop - len(values)
        for each in self.segments:
            if (first := max(each.start, start)) < (last := min(each.stop, stop)):
                own = each.values[first - each.start : last - each.start]
                values[first - start : last - start] = own
                values[[t - start for t in each.breaks if first <= t < last]] = np.nan
        return values

    def sample(self, outputs: int, since: int = 0) -> EstimationData:
        """The segments from sample `since` on, joined where one follows the other."""
        pieces, times, stop = [], [], None
        for segment in self.segments:
            first = max(segment.start, since)
            edges = sorted({first, *(t for t in segment.breaks if t > first), segment.stop})
            for start, end in pairwise(edges if first < segment.stop else []):
                if stop is not None and (start != stop or start in segment.breaks):
                    pieces.append(np.full((1, segment.values.shape[1]), np.nan))
                    times.append(np.array([-1]))
                pieces.append(segment.values[start - segment.start : end - segment.start])
                times.append(np.arange(start, end))
                stop = end
        record, time = np.concatenate(pieces), np.concatenate(times)
        return EstimationData(record, ages(time < 0), time, standardisation(record), outputs)

    def _make_room(self, sources: Ints, outputs: int) -> None:
        while len(self.segments) > self.capacity:
            older, last = self.segments[:-_LATEST], 0
            if not self.forgetful:
                ends = np.searchsorted(np.sort(sources), [(s.start, s.stop) for s in older])
                held = ends[:, 1] - ends[:, 0]
                richest = np.argsort(-held, kind="stable")[:_MOST_SOURCES]
                quiet = are_quiet(older, self.spread, outputs)
                last = by_worth(older, richest[(held > 0)[richest] & ~quiet[richest]], quiet)[-1]
                self.complete &= bool(quiet[last])
            del self.segments[last]


def by_worth(segments: Sequence[Segment], telling: Ints, quiet: Flags) -> Ints:
    """The segments' places: the telling ones, then the others by lot, and the quiet ones last.

    Of those the earliest comes first, since the start of a rest holds the transient.
    """
    ranks = np.where(quiet, 1.0, [each.lot for each in segments])
    ranks[telling] = -1.0
    return np.argsort(ranks, kind="stable")


def are_quiet(segments: Sequence[Segment], largest: Floats, outputs: int) -> Flags:
    """Whether each hardly moves beside the signals' largest ranges (S,).

    With the inputs at rest, a disturbance may still move the outputs.
    """
    disturbed = largest[outputs:].any() & (np.arange(len(largest)) < outputs)
    limits = largest * np.where(disturbed, _UNDRIVEN, _QUIET)
    return np.asarray((np.array([each.spread for each in segments]) <= limits).all(axis=1))


def spread_of(values: Floats) -> Floats:
    """(S,): each signal's range, without its two most extreme values; zero if it is missing."""
    ordered = np.sort(values.T, axis=1)  # gaps go last
    counts = len(values) - np.isnan(ordered).sum(axis=1)
    trim, signals = np.where(counts > 64, 1, 0), np.arange(len(ordered))
    return np.fmax(ordered[signals, counts - 1 - trim] - ordered[signals, trim], 0.0)

"""The bounded store of raw record on which refits are run."""

from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.selection.data import EstimationData, ages, standardisation

SEGMENT = 1024  # samples
CAPACITY = 33  # segments
_LATEST = 2
_MOST_SOURCES = 12
_CALM = 0.4
QUIET = 0.03  # a segment is quiet if no signal moves more than this, relative to its most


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
    complete: bool = True  # whether nothing that counts has been dropped since `retire`

    @classmethod
    def start(cls, seed: int, forgetting: float) -> "RetainedSegments":
        """With forgetting, only about twice its time constant is kept."""
        span = 2.0 / max(1.0 - forgetting, 1e-12)
        return cls(
            seed, int(min(CAPACITY, 2 + span / SEGMENT)), forgetful=span < 4 * CAPACITY * SEGMENT
        )

    def __len__(self) -> int:
        return sum(len(segment.values) for segment in self.segments)

    def add(self, block: Floats, time: int, new_record: bool, sources: Ints) -> None:
        """Keep a block that starts at sample `time`. `sources` are the active windows' samples."""
        if not self.segments or not self.segments[-1].takes(time):
            lot = np.random.default_rng([self.seed, time]).random()
            self.segments.append(Segment(time, block[:0], [], lot, np.zeros(block.shape[1])))
            self._make_room(sources)
        last = self.segments[-1]
        last.values = np.concatenate([last.values, block])
        last.spread = spread_of(last.values)
        if new_record:
            last.breaks.append(time)

    def retire(self, before: int) -> None:
        """Drop everything before a sample."""
        self.segments = [segment for segment in self.segments if segment.stop > before]
        self.complete = True
        if self.segments and (first := self.segments[0]).start < before:
            first.values, first.start = first.values[before - first.start :].copy(), before
            first.breaks = [time for time in first.breaks if time >= before]
            first.spread = spread_of(first.values)

    def until(self, time: int) -> "RetainedSegments":
        """A copy without the samples from `time` on."""
        earlier = [
            replace(s, values=s.values[: time - s.start], breaks=[t for t in s.breaks if t < time])
            for s in self.segments
            if s.start < time
        ]
        return replace(self, segments=earlier)

    def put_after(self, earlier: "RetainedSegments") -> None:
        self.segments, self.complete = earlier.segments + self.segments, earlier.complete

    def end_of_silence(self, block: Floats, spread: Floats, outputs: int) -> int | None:
        """Where the silence ends, if most of what is kept is a silent start beside a new block.

        The inputs and all outputs must have woken: a failing sensor is no awakening.
        """

        def was_silent(segment: Segment) -> bool:
            driven = len(spread) > outputs  # then an output's noise need not be small
            calm = segment.spread[:outputs] < (_CALM if driven else QUIET) * spread[:outputs]
            inputs, now = segment.spread[outputs:], QUIET * spread[outputs:]
            return bool(calm.all() and (inputs <= now).all() and (now.any() or not driven))

        silent = list(takewhile(was_silent, self.segments))
        if 2 * sum(len(segment.values) for segment in silent) <= len(self):
            return None
        steps = np.abs(np.diff(block[:, :outputs], axis=0))
        lively = np.mean(steps > silent[-1].spread[:outputs]) > 0.1 or block.shape[1] > outputs
        return silent[-1].stop if lively else None

    def widen(self, count: int) -> None:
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
        _drop_gross_values(record)
        return EstimationData(record, ages(time < 0), time, standardisation(record), outputs)

    def _make_room(self, sources: Ints) -> None:
        """Quiet segments go first, and may never make up much of a sample."""
        limit = QUIET * self.spread
        quiet = [segment for segment in self.segments[:-1] if (segment.spread <= limit).all()]
        allowed = max((len(self.segments) - len(quiet)) // 4, 1)
        for segment in quiet[: max(len(quiet) - allowed, len(self.segments) - self.capacity, 0)]:
            self.segments.remove(segment)
        while len(self.segments) > self.capacity:
            del self.segments[self._most_dispensable(sources)]

    def _most_dispensable(self, sources: Ints) -> int:
        older = self.segments[:-_LATEST]
        if self.forgetful:
            return 0
        self.complete = False
        ends = np.searchsorted(np.sort(sources), [(s.start, s.stop) for s in older])
        held = ends[:, 1] - ends[:, 0]
        lots = np.array([segment.lot for segment in older])
        richest = np.argsort(-held, kind="stable")[:_MOST_SOURCES]
        lots[richest[held[richest] > 0]] = -1.0
        return int(lots.argmax())


def spread_of(values: Floats) -> Floats:
    """(S,): each signal's range, without its two most extreme values; zero if it is missing."""
    ordered = np.sort(values.T, axis=1)  # gaps go last
    counts = len(values) - np.isnan(ordered).sum(axis=1)
    trim, signals = np.where(counts > 64, 1, 0), np.arange(len(ordered))
    return np.fmax(ordered[signals, counts - 1 - trim] - ordered[signals, trim], 0.0)


def _drop_gross_values(record: Floats) -> None:
    """Blank one or two values far outside all the rest: they may have come before any model."""
    for values in record.T:
        known = values[~np.isnan(values)]
        if len(known) >= 16:
            low, high = np.partition(known, (2, -3))[[2, -3]]
            if high > low:
                values[(values < low - 10 * (high - low)) | (values > high + 10 * (high - low))] = (
                    np.nan
                )

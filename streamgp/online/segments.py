"""The bounded store of raw record on which refits are run."""

from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.selection.data import Sample, ages, standardisation

STRETCH = 1024  # samples
CAPACITY = 33  # stretches
_LATEST = 2
_MOST_SOURCES = 12
_CALM = 0.4
QUIET = 0.03  # a stretch is quiet if no signal moves more than this, relative to its most


@dataclass(eq=False)
class Stretch:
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
        """Whether a block that starts at sample `time` goes into this stretch."""
        return self.stop == time and len(self.values) < STRETCH


@dataclass(eq=False)
class KeptStretches:
    """The latest stretches, those that active windows came from, and a uniform reservoir."""

    seed: int
    capacity: int = CAPACITY
    forgetful: bool = False  # whether the oldest stretch goes first
    stretches: list[Stretch] = field(default_factory=list)
    complete: bool = True  # whether nothing that counts has been dropped since `retire`

    @classmethod
    def start(cls, seed: int, forgetting: float) -> "KeptStretches":
        """With forgetting, only about twice its time constant is kept."""
        span = 2.0 / max(1.0 - forgetting, 1e-12)
        return cls(
            seed, int(min(CAPACITY, 2 + span / STRETCH)), forgetful=span < 4 * CAPACITY * STRETCH
        )

    def __len__(self) -> int:
        return sum(len(stretch.values) for stretch in self.stretches)

    def add(self, block: Floats, time: int, new_record: bool, sources: Ints) -> None:
        """Keep a block that starts at sample `time`. `sources` are the active windows' samples."""
        if not self.stretches or not self.stretches[-1].takes(time):
            lot = np.random.default_rng([self.seed, time]).random()
            self.stretches.append(Stretch(time, block[:0], [], lot, np.zeros(block.shape[1])))
            self._make_room(sources)
        last = self.stretches[-1]
        last.values = np.concatenate([last.values, block])
        last.spread = spread_of(last.values)
        if new_record:
            last.breaks.append(time)

    def retire(self, before: int) -> None:
        """Drop everything before a sample."""
        self.stretches = [stretch for stretch in self.stretches if stretch.stop > before]
        self.complete = True
        if self.stretches and (first := self.stretches[0]).start < before:
            first.values, first.start = first.values[before - first.start :].copy(), before
            first.breaks = [time for time in first.breaks if time >= before]
            first.spread = spread_of(first.values)

    def until(self, time: int) -> "KeptStretches":
        """A copy without the samples from `time` on."""
        earlier = [
            replace(s, values=s.values[: time - s.start], breaks=[t for t in s.breaks if t < time])
            for s in self.stretches
            if s.start < time
        ]
        return replace(self, stretches=earlier)

    def put_after(self, earlier: "KeptStretches") -> None:
        self.stretches, self.complete = earlier.stretches + self.stretches, earlier.complete

    def end_of_silence(self, block: Floats, spread: Floats, outputs: int) -> int | None:
        """Where the silence ends, if most of what is kept is a silent start beside a new block.

        The inputs and all outputs must have woken: a failing sensor is no awakening.
        """

        def was_silent(stretch: Stretch) -> bool:
            driven = len(spread) > outputs  # then an output's noise need not be small
            calm = stretch.spread[:outputs] < (_CALM if driven else QUIET) * spread[:outputs]
            inputs, now = stretch.spread[outputs:], QUIET * spread[outputs:]
            return bool(calm.all() and (inputs <= now).all() and (now.any() or not driven))

        silent = list(takewhile(was_silent, self.stretches))
        if 2 * sum(len(stretch.values) for stretch in silent) <= len(self):
            return None
        steps = np.abs(np.diff(block[:, :outputs], axis=0))
        lively = np.mean(steps > silent[-1].spread[:outputs]) > 0.1 or block.shape[1] > outputs
        return silent[-1].stop if lively else None

    def widen(self, count: int) -> None:
        """Append signals that have been missing so far."""
        for stretch in self.stretches:
            stretch.values = np.pad(stretch.values, ((0, 0), (0, count)), constant_values=np.nan)
            stretch.spread = np.pad(stretch.spread, (0, count))

    @property
    def spread(self) -> Floats:
        """(S,): each signal's largest range within a stretch."""
        return np.max([stretch.spread for stretch in self.stretches] or [np.zeros(1)], axis=0)

    @property
    def record_length(self) -> int:
        """How long a record is on average, as far as the stretches show."""
        return len(self) // max(sum(len(stretch.breaks) for stretch in self.stretches), 1)

    def sample(self, outputs: int, since: int = 0) -> Sample:
        """The stretches from sample `since` on, joined where one follows the other."""
        pieces, times, stop = [], [], None
        for stretch in self.stretches:
            first = max(stretch.start, since)
            edges = sorted({first, *(t for t in stretch.breaks if t > first), stretch.stop})
            for start, end in pairwise(edges if first < stretch.stop else []):
                if stop is not None and (start != stop or start in stretch.breaks):
                    pieces.append(np.full((1, stretch.values.shape[1]), np.nan))
                    times.append(np.array([-1]))
                pieces.append(stretch.values[start - stretch.start : end - stretch.start])
                times.append(np.arange(start, end))
                stop = end
        record, time = np.concatenate(pieces), np.concatenate(times)
        _drop_gross_values(record)
        return Sample(record, ages(time < 0), time, standardisation(record), outputs)

    def _make_room(self, sources: Ints) -> None:
        """Quiet stretches go first, and may never make up much of a sample."""
        limit = QUIET * self.spread
        quiet = [stretch for stretch in self.stretches[:-1] if (stretch.spread <= limit).all()]
        allowed = max((len(self.stretches) - len(quiet)) // 4, 1)
        for stretch in quiet[: max(len(quiet) - allowed, len(self.stretches) - self.capacity, 0)]:
            self.stretches.remove(stretch)
        while len(self.stretches) > self.capacity:
            del self.stretches[self._most_dispensable(sources)]

    def _most_dispensable(self, sources: Ints) -> int:
        older = self.stretches[:-_LATEST]
        if self.forgetful:
            return 0
        self.complete = False
        ends = np.searchsorted(np.sort(sources), [(s.start, s.stop) for s in older])
        held = ends[:, 1] - ends[:, 0]
        lots = np.array([stretch.lot for stretch in older])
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

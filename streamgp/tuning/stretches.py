"""The bounded store of raw record on which refits are run."""

from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.tuning.sample import Sample, ages, standardisation

STRETCH = 1024  # samples
CAPACITY = 33  # stretches
_LATEST = 2
_MOST_SOURCES = 12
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
        return cls(seed, int(min(CAPACITY, 2 + span / STRETCH)), forgetful=span < 4 * CAPACITY * STRETCH)

    def __len__(self) -> int:
        return sum(len(stretch.values) for stretch in self.stretches)

    def add(self, block: Floats, time: int, new_record: bool, sources: Ints) -> None:
        """Keep a block that starts at sample `time`. `sources` are the active windows' samples."""
        if not self.stretches or len(self.stretches[-1].values) >= STRETCH or self.stretches[-1].stop < time:
            lot = np.random.default_rng([self.seed, time]).random()
            self.stretches.append(Stretch(time, block[:0], [], lot, np.zeros(block.shape[1])))
            while len(self.stretches) > self.capacity:
                del self.stretches[self._most_dispensable(sources)]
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

    def end_of_silence(self, spread: Floats) -> int | None:
        """Where the silence ends, if most of what is kept is a silent start beside this spread.

        spread (q,) is that of the outputs in a new block.
        """
        silent = list(takewhile(lambda s: (s.spread[: len(spread)] < QUIET * spread).all(), self.stretches))
        return silent[-1].stop if 2 * sum(len(s.values) for s in silent) > len(self) else None

    def widen(self, count: int) -> None:
        """Append signals that have been missing so far."""
        for stretch in self.stretches:
            stretch.values = np.pad(stretch.values, ((0, 0), (0, count)), constant_values=np.nan)
            stretch.spread = np.pad(stretch.spread, (0, count))

    @property
    def spread(self) -> Floats:
        """(S,): each signal's largest range within a stretch."""
        return np.max([stretch.spread for stretch in self.stretches] or [0.0], axis=0)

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

    def _most_dispensable(self, sources: Ints) -> int:
        older, limit = self.stretches[:-_LATEST], QUIET * self.spread
        quiet = [index for index, s in enumerate(self.stretches[:-1]) if (s.spread <= limit).all()]
        if quiet:
            return quiet[0]
        if self.forgetful:
            return 0
        self.complete = False
        held = np.array(
            [np.count_nonzero((s.start <= sources) & (sources < s.stop)) for s in older]
        )
        lots = np.array([stretch.lot for stretch in older])
        richest = np.argsort(-held, kind="stable")[:_MOST_SOURCES]
        lots[richest[held[richest] > 0]] = -1.0
        return int(lots.argmax())


def spread_of(values: Floats) -> Floats:
    """(S,): each signal's range, without its two most extreme values; zero if it is missing."""
    ordered = np.sort(values.T, axis=1)  # gaps go last
    counts = len(values) - np.isnan(ordered).sum(axis=1)
    trim, signals = np.where(counts > 64, 1, 0), np.arange(len(ordered))
    return np.nan_to_num(ordered[signals, counts - 1 - trim] - ordered[signals, trim])


def _drop_gross_values(record: Floats) -> None:
    """Blank one or two values that lie far outside all the rest: no model could have vetted them."""
    for values in record.T:
        known = values[~np.isnan(values)]
        if len(known) >= 16:
            low, high = np.partition(known, (2, -3))[[2, -3]]
            if high > low:
                values[(values < low - 10 * (high - low)) | (values > high + 10 * (high - low))] = (
                    np.nan
                )

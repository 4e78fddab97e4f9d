"""What was set aside and why, and when the plant changed, in bounded space."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Ints
from streamgp.notices import Notice

REASONS = {
    "outlier": "as outliers",
    "glitch": "as wild values that no output answered",
    "held": "as copies of the reading before",
    "failed": "as from a failed sensor, which did not answer the inputs",
    "disturbed": "as a disturbance while the inputs were at rest",
    "upset": "as an upset that disagrees with the rest",
}
MOST_RANGES, MOST_EVENTS = 6, 8


class Entry(NamedTuple):
    """The samples of one signal that were set aside for one reason."""

    total: int
    ranges: list[tuple[int, int]]  # the longest runs, as start and stop


class Event(NamedTuple):
    output: int
    sample: int
    text: str


@dataclass(eq=False)
class Ledger:
    entries: dict[tuple[int, str], Entry] = field(default_factory=dict)  # by signal and reason
    events: list[Event] = field(default_factory=list)  # the latest

    def set_aside(self, signal: int, reason: str, samples: Ints) -> None:
        """`samples` are rising sample numbers."""
        if len(samples):
            cuts = np.flatnonzero(np.diff(samples) > 1)
            starts, stops = samples[np.append(0, cuts + 1)], samples[np.append(cuts, -1)] + 1
            ranges = list(zip(starts.tolist(), stops.tolist(), strict=True))
            self._add((signal, reason), Entry(len(samples), ranges))

    def count_since(self, signal: int, reason: str, sample: int) -> int:
        """How many samples from one on it still lists as set aside."""
        ranges = self.entries.get((signal, reason), Entry(0, [])).ranges
        return sum(max(stop - max(start, sample), 0) for start, stop in ranges)

    def note(self, output: int, sample: int, text: str) -> None:
        self.events = [*self.events[1 - MOST_EVENTS :], Event(output, sample, text)]

    def extend(self, other: "Ledger", shift: int) -> None:
        """Add another's entries, whose sample 0 is number `shift` here."""
        for key, (total, ranges) in other.entries.items():
            self._add(key, Entry(total, [(a + shift, b + shift) for a, b in ranges]))
        for output, sample, text in other.events:
            self.note(output, sample + shift, text)

    def reorder(self, lengths: Sequence[int], places: Sequence[int]) -> None:
        """Count as if the records, of these lengths, had each come at its place."""
        starts, order = np.cumsum([0, *lengths]).tolist(), np.argsort(places)
        moved = np.cumsum([0, *np.take(lengths, order)])[:-1][order.argsort()].tolist()
        records = list(zip(starts, starts[1:], moved, strict=False))
        entries, self.entries = self.entries, {}
        for key, (total, ranges) in entries.items():
            pieces = [
                (max(a, start) - start + new, min(b, stop) - start + new)
                for (a, b), (start, stop, new) in product(ranges, records)
                if a < stop and start < b
            ]
            self._add(key, Entry(total, pieces))

    def notices(self) -> list[Notice]:
        found = []
        for (signal, reason), (total, ranges) in sorted(self.entries.items()):
            places = ", ".join(f"{a}-{b - 1}" if b - a > 1 else str(a) for a, b in ranges)
            others = " and others" * (sum(b - a for a, b in ranges) < total)
            count = f"{total:,} sample{'s' * (total > 1)}"
            found.append(
                Notice((signal,), f"{count} set aside {REASONS[reason]}: {places}{others}")
            )
        return found + [Notice((o,), f"near sample {t}, {text}") for o, t, text in self.events]

    def _add(self, key: tuple[int, str], new: Entry) -> None:
        old, joined = self.entries.get(key, Entry(0, [])), list[tuple[int, int]]()
        for start, stop in sorted(old.ranges + new.ranges):
            if joined and start <= joined[-1][1]:
                start, stop = joined[-1][0], max(stop, joined.pop()[1])
            joined.append((start, stop))
        # The last one stays however short it is, since it may go on in the next block.
        longest = sorted(joined[:-1], key=lambda each: each[0] - each[1])[: MOST_RANGES - 1]
        self.entries[key] = Entry(old.total + new.total, sorted(longest) + joined[-1:])

"""What was set aside of one signal and why, and when its plant changed, in bounded space."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Ints

REASONS = {
    "outlier": "as outliers",
    "glitch": "as wild values that no output answered",
    "held": "as copies of the reading before",
    "failed": "as from a failed sensor, which did not answer the inputs",
    "disturbed": "as a disturbance while the inputs were at rest",
    "upset": "as an upset that disagrees with the rest",
}
MOST_RANGES, MOST_EVENTS = 6, 8


class SetAside(NamedTuple):
    total: int
    ranges: list[tuple[int, int]]  # the longest runs of samples, as start and stop


@dataclass(eq=False)
class Ledger:
    by_reason: dict[str, SetAside] = field(default_factory=dict)
    events: list[tuple[int, str]] = field(default_factory=list)  # the latest, with their samples

    def set_aside(self, reason: str, samples: Ints) -> None:
        """`samples` are rising sample numbers."""
        if len(samples):
            cuts = np.flatnonzero(np.diff(samples) > 1)
            starts, stops = samples[np.append(0, cuts + 1)], samples[np.append(cuts, -1)] + 1
            self._add(reason, len(samples), list(zip(starts.tolist(), stops.tolist(), strict=True)))

    def note(self, sample: int, text: str) -> None:
        self.events = [*self.events[1 - MOST_EVENTS :], (sample, text)]

    def extend(self, other: "Ledger", shift: int) -> None:
        """Add what another holds, whose sample 0 is number `shift` here."""
        for reason, (total, ranges) in other.by_reason.items():
            self._add(reason, total, [(a + shift, b + shift) for a, b in ranges])
        for sample, text in other.events:
            self.note(sample + shift, text)

    def reorder(self, lengths: Sequence[int], places: Sequence[int]) -> None:
        """Count as if the records, of these lengths, had each come at its place."""
        starts, order = np.cumsum([0, *lengths]).tolist(), np.argsort(places)
        moved = np.cumsum([0, *np.take(lengths, order)])[:-1][order.argsort()].tolist()
        records = list(zip(starts, starts[1:], moved, strict=False))
        earlier, self.by_reason = self.by_reason, {}
        for reason, (total, ranges) in earlier.items():
            pieces = [
                (max(a, start) - start + new, min(b, stop) - start + new)
                for (a, b), (start, stop, new) in product(ranges, records)
                if a < stop and start < b
            ]
            self._add(reason, total, pieces)

    def texts(self) -> list[str]:
        found = []
        for reason, (total, ranges) in sorted(self.by_reason.items()):
            places = ", ".join(f"{a}-{b - 1}" if b - a > 1 else str(a) for a, b in ranges)
            others = " and others" * (sum(b - a for a, b in ranges) < total)
            count = f"{total:,} sample{'s' * (total > 1)}"
            found.append(f"{count} set aside {REASONS[reason]}: {places}{others}")
        return found + [f"near sample {sample}, {text}" for sample, text in self.events]

    def _add(self, reason: str, total: int, ranges: list[tuple[int, int]]) -> None:
        old, joined = self.by_reason.get(reason, SetAside(0, [])), list[tuple[int, int]]()
        for start, stop in sorted(old.ranges + ranges):
            if joined and start <= joined[-1][1]:
                start, stop = joined[-1][0], max(stop, joined.pop()[1])
            joined.append((start, stop))
        # The last one stays however short it is, since it may go on in the next block.
        longest = sorted(joined[:-1], key=lambda each: each[0] - each[1])[: MOST_RANGES - 1]
        self.by_reason[reason] = SetAside(old.total + total, sorted(longest) + joined[-1:])

"""Short texts on what a user should know about the data."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_EXAMPLES = 5


class Notice(NamedTuple):
    signals: tuple[int, ...]  # the columns that it concerns
    text: str

    def worded(self, names: Sequence[str]) -> str:
        return f"{' and '.join(names[signal] for signal in self.signals)}: {self.text}"


class Tally:
    """Counts what was done to odd values among the chosen `rows`, with a few examples."""

    def __init__(self) -> None:
        self.rows = range(sys.maxsize)
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)

    def add(self, what: str, example: str) -> None:
        self._counts[what] += 1
        if len(known := self._examples[what]) < _EXAMPLES and example not in known:
            known.append(example)

    def notes(self) -> list[str]:
        counts = self._counts.items()
        return [f"{what}: {n:,} ({', '.join(self._examples[what])})" for what, n in counts]

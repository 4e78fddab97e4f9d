"""Short texts on what a user should know about the data."""

from collections.abc import Sequence
from typing import NamedTuple


class Notice(NamedTuple):
    signals: tuple[int, ...]  # the columns that it concerns
    text: str

    def worded(self, names: Sequence[str]) -> str:
        return f"{' and '.join(names[signal] for signal in self.signals)}: {self.text}"

"""Which columns of a table are the inputs, the outputs and the time."""

import re
from collections.abc import Sequence

import numpy as np

from streamgp.records.tables import Block, Table, bare_name
from streamgp.records.timeline import Timeline

# In order of preference: beside a "time", a "date" holds only the day.
_TIME_NAMES = (r"timestamp|date/?time", r"time(/?(s|sec|seconds|ms|us|min|h))?", "t", "date")


class ChosenColumns:
    """The arguments are those of `RecordReader`."""

    def __init__(
        self,
        table: Table,
        inputs: Sequence[str | int],
        outputs: Sequence[str | int],
        time: str | int | bool,
    ) -> None:
        u, y = ([c for wanted in side for c in table.find(wanted)] for side in (inputs, outputs))
        self.input_names = tuple(name for name, _ in u)
        self.output_names = tuple(name for name, _ in y)
        self.numbers = [number for _, number in u + y]
        if not self.numbers:
            raise ValueError("no columns were chosen")
        for name, number in u + y:
            if self.numbers.count(number) > 1:
                raise ValueError(f"column {name!r} is chosen twice")
        self._table, self._time_is_guess = table, time is True
        self.time: int | None
        if isinstance(time, bool):
            self.time = self._guess_time() if time else None
        else:
            self.time = table.find(time)[0][1]
        self.time_name = "" if self.time is None else table.names[self.time]

    def take_other_columns(self) -> None:
        """Make the columns of numbers that were not chosen the first inputs."""
        names = self._table.names
        others = [number for number in self._table.numeric_columns() if self._is_free(number)]
        self.input_names = tuple(names[number] for number in others) + self.input_names
        self.numbers = others + self.numbers

    def timeline(self, head: Block, column: int, first_row: int) -> Timeline | None:
        """From the first rows, whose times are in `column`. None if that is a time in name only."""
        if self._time_is_guess and not _looks_like_time(head[:, column], self.time_name):
            return None
        return Timeline(head, column, first_row, self.time_name)

    def _guess_time(self) -> int | None:
        for pattern in _TIME_NAMES:
            for labels in self._table.headers:
                for number, label in enumerate(labels):
                    if re.fullmatch(pattern, bare_name(label)) and self._is_free(number):
                        return number
        return None

    def _is_free(self, number: int) -> bool:
        """Whether a column is not chosen yet, and as long as those that are."""
        length = self._table.estimate_rows
        return number not in self.numbers and length(number) == length(self.numbers[0])


def _looks_like_time(times: np.ndarray, name: str) -> bool:
    """A column named T may be a temperature, and a "date" may stay the same all day."""
    steps = np.diff(times[~np.isnan(times)])
    if bare_name(name) not in ("t", "date") or not steps.any():
        return bool(steps.any())
    usual = np.median(steps)
    regular = np.abs(steps - usual) < 0.3 * abs(usual) if name[0] == "T" else steps * usual > 0
    return bool(regular.mean() > 0.7)

"""Which columns of a table are the inputs, the outputs and the time."""

from collections.abc import Sequence

from streamgp.records.rows import RowParser
from streamgp.records.tables import Table
from streamgp.signals.clocks import TimeColumn, as_clock
from streamgp.signals.units import SPOILT, split_time_unit

Wanted = Sequence[str | int]


class ChosenColumns:
    """The arguments are those of `RecordReader`."""

    def __init__(
        self, table: Table, inputs: Wanted, outputs: Wanted, time: str | int | bool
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
        self._table, self.time = table, find_time(table, time, self.numbers)

    def parser(self) -> RowParser:
        """Of the signals, and then the time."""
        time = self.time and self.time.number
        return RowParser(self._table, self.numbers + ([] if time is None else [time]), time)

    @property
    def units(self) -> dict[str, str]:
        """By name, for the signals whose unit the file states legibly."""
        pairs = zip(self.input_names + self.output_names, self.numbers, strict=True)
        found = {name: self._table.unit(number, name) for name, number in pairs}
        return {name: unit for name, unit in found.items() if unit and SPOILT not in unit}

    def take_other_columns(self) -> None:
        """Make the columns of numbers that were not chosen the first inputs."""
        table = self._table
        others = [n for n in table.numeric_columns() if _is_free(table, n, self.numbers)]
        self.input_names = tuple(table.names[number] for number in others) + self.input_names
        self.numbers = others + self.numbers


def find_time(table: Table, time: str | int | bool, chosen: Sequence[int]) -> TimeColumn | None:
    """The column that is named, or with True the likeliest beside the `chosen` ones."""
    # In a file of structures, a signal's time is in its own structure or around it.
    own = table.names[chosen[0]] if chosen else ""
    found = [
        (rank, -len(structure), n, label, proof)
        for labels in table.headers or [[""] * table.width]
        for n, (structure, label) in enumerate(map(table.within, labels))
        if time is True and own.startswith(structure) and _is_free(table, n, chosen)
        for rank, proof in as_clock(label, table.unit(n, label), table.is_dated(n), table.sample(n))
    ]
    if not isinstance(time, bool):
        found = [(0, 0, n, table.within(table.names[n])[1], "") for _, n in table.find(time)]
    if not found:
        return None
    *_, number, label, proof = min(found)
    unit = table.hints.time_unit or split_time_unit(label)[1] or table.unit(number, label)
    dated = table.is_dated(number) or bool(table.hints.time_format)
    return TimeColumn(number, table.names[number], unit, dated, proof)


def _is_free(table: Table, number: int, chosen: Sequence[int]) -> bool:
    """Whether a column is not chosen yet, and as long as those that are."""
    length = table.estimate_rows
    return number not in chosen and (not chosen or length(number) == length(chosen[0]))

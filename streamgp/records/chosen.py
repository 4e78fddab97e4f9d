"""Which columns of a table are the inputs, the outputs and the time."""

from collections.abc import Sequence

from streamgp.records.tables import Table
from streamgp.signals.clocks import TimeColumn, as_clock
from streamgp.signals.units import SPOILT, split_time_unit

Wanted = Sequence[str | int]


class ChosenColumns:
    """The arguments are those of `RecordReader`. `units` are those that the file states legibly."""

    def __init__(
        self, table: Table, inputs: Wanted, outputs: Wanted, time: str | int | bool, others: bool
    ) -> None:
        u, y = ([c for wanted in side for c in table.find(wanted)] for side in (inputs, outputs))
        if not (named := [number for _, number in u + y]):
            raise ValueError("no columns were chosen")
        if twice := [name for name, number in u + y if named.count(number) > 1]:
            raise ValueError(f"column {twice[0]!r} is chosen twice")
        free = [n for n in table.numeric_columns() if _is_free(table, n, named)] if others else []
        u = [(table.names[number], number) for number in free] + u
        self.input_names, self.output_names = (tuple(name for name, _ in side) for side in (u, y))
        self.numbers, self.time = free + named, find_time(table, time, named)
        found = {name: table.unit(number, name) for name, number in u + y}
        self.units = {name: unit for name, unit in found.items() if unit and SPOILT not in unit}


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
    lengths = table.lengths
    return number not in chosen and (not chosen or lengths[number] == lengths[chosen[0]])

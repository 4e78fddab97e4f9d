"""Which columns of a table are the inputs, the outputs and the time."""

from collections.abc import Sequence

from streamgp.records.arrays import ArrayTable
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
        free = [n for n in sorted(table.numeric) if _is_free(table, n, named)] if others else []
        u = [(table.names[number], number) for number in free] + u
        self.input_names, self.output_names = (tuple(name for name, _ in side) for side in (u, y))
        self.numbers, self.time = free + named, find_time(table, time, named)
        found = {name: table.unit(number, name) for name, number in u + y}
        self.units = {name: unit for name, unit in found.items() if unit and SPOILT not in unit}


def find_time(table: Table, time: str | int | bool, chosen: Sequence[int]) -> TimeColumn | None:
    """The column that is named, or with True the likeliest beside the `chosen` ones."""
    # In a file of structures, a signal's time is in its own structure or around it.
    own, is_nested = table.names[chosen[0]] if chosen else "", isinstance(table, ArrayTable)
    stated = None if isinstance(time, bool) else table.find(time)[0][1]
    found: list[tuple[int, int, int, str, str]] = []
    for labels in table.headers or [[""] * table.width]:
        for n, label in enumerate(labels):
            structure, point, label = label.rpartition(".") if is_nested else ("", "", label)
            if n == stated and not found:
                found.append((0, 0, n, label, ""))
            elif time is True and own.startswith(structure + point) and _is_free(table, n, chosen):
                reasons = as_clock(label, table.unit(n, label), n in table.dated, table.sample(n))
                found += [(rank, -len(structure), n, label, proof) for rank, proof in reasons]
    if not found:
        return None
    *_, number, label, proof = min(found)
    unit = table.hints.time_unit or split_time_unit(label)[1] or table.unit(number, label)
    dated = number in table.dated or bool(table.hints.time_format)
    return TimeColumn(number, table.names[number], unit, dated, proof)


def _is_free(table: Table, number: int, chosen: Sequence[int]) -> bool:
    """Whether a column is not chosen yet, and as long as those that are."""
    lengths = table.lengths
    return number not in chosen and (not chosen or lengths[number] == lengths[chosen[0]])

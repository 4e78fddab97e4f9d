"""Long format, as historians export it: each row holds a time, a tag and a value."""

import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamgp.records import cells as text
from streamgp.records.chosen import ChosenColumns, Wanted, find_time
from streamgp.records.rows import CellTable, RowParser
from streamgp.records.tables import Table, UnknownColumnError
from streamgp.signals.clocks import TimeColumn
from streamgp.signals.grid import Block
from streamgp.signals.names import find_name, listed
from streamgp.signals.units import bare_name, folded

_TAG = re.compile(r"(tag|entity|item|point|signal|sensor|channel|variable|metric|field|name)+(id)?")
_VALUE = re.compile(r"(tag)?(value|val|state|reading)")
_MOST_TAGS = 10_000  # that are remembered, for messages


class Shape(NamedTuple):
    """The columns of a table in long format."""

    table: CellTable
    time: TimeColumn
    tag: int
    value: int


def choose(
    table: Table, u: Wanted, y: Wanted, time: str | int | bool, all_tags: bool, can_scan: bool
) -> tuple[Table, ChosenColumns]:
    """The table and its columns. Names that are not those of columns may be tags."""
    wanted = [str(each) for each in (*u, *y)]
    shape = _shape(table, wanted, time)
    if shape is None:
        return table, ChosenColumns(table, u, y, time)
    with suppress(UnknownColumnError):
        if not table.hints.long:
            chosen = ChosenColumns(table, u, y, time)
            if chosen.numbers == [shape.value] and time is not False:
                _refuse_mixed_tags(shape, can_scan)
            return table, chosen
    table = LongTable(shape, wanted, all_tags)
    return table, ChosenColumns(table, u, y, time is not False and shape.time.name)


def _shape(table: Table, wanted: Sequence[str], time: str | int | bool) -> Shape | None:
    """Where the tags and values are, if the table looks long or is said to be."""
    cells, stated = table.as_cells(), table.hints.long
    clock = cells and find_time(cells, True if time is False else time, [])
    if not isinstance(cells, CellTable) or not clock:
        if stated:
            raise ValueError("--long needs a table of rows with a time column; see --time")
        return None
    if stated:
        return Shape(cells, clock, *(cells.find(each)[0][1] for each in stated))
    others = [n for n in range(cells.width) if n != clock.number and not cells.is_dated(n)]
    numeric = [n for n in cells.numeric_columns() if n in others]
    keys, names = set(map(folded, wanted)), list(map(bare_name, cells.names))
    texts = [n for n in others if n not in numeric and cells.sample(n)]
    tags = [n for n in texts if keys & set(map(bare_name, cells.sample(n)))]
    tags += [n for n in others if _TAG.fullmatch(names[n]) and (n in texts or len(numeric) > 1)]
    tags += [n for n in texts if _shares_times(cells, n, clock.number)] + texts * (len(others) == 2)
    values = [n for n in others if _VALUE.fullmatch(names[n])] or numeric
    if not tags or len(values := [n for n in values if n != tags[0]]) != 1:
        return None
    return Shape(cells, clock, tags[0], values[0])


def _shares_times(table: CellTable, tag: int, time: int) -> bool:
    """Whether the first rows have times again and again, each time under another tag."""
    pairs = [(row[time], row[tag]) for row in table.layout.sample if len(row) > max(time, tag)]
    return len(set(pairs)) == len(pairs) > 1.5 * len({stamp for stamp, _ in pairs})


def _refuse_mixed_tags(shape: Shape, can_scan: bool) -> None:
    """The column of values is not one signal if its rows have several tags."""
    table, clock, tag, value = shape
    if not (_TAG.fullmatch(bare_name(table.names[tag])) or _shares_times(table, tag, clock.number)):
        return
    tags, parser = set(table.sample(tag)), RowParser(table, [value], None)
    for number, line in table.lines() if can_scan and len(tags) < 2 else ():
        tags.update(filter(None, parser.whole_row(line, number, tag)[tag : tag + 1]))
        if len(tags) > 1:
            break
    if len(tags) > 1:
        raise ValueError(
            f"column {table.names[value]!r} holds several signals in long format; give -u and -y "
            f"the tags in column {table.names[tag]!r}, such as {listed(sorted(tags))}"
        )


class LongTable(Table):
    """The `wanted` tags as columns, or with `all_tags` every one, beside the time."""

    def __init__(self, shape: Shape, wanted: Sequence[str], all_tags: bool) -> None:
        import pandas as pd

        self._shape = shape
        self._tags: dict[str, int | None] = {}  # the column of each, if it is kept
        self._units: dict[str, str] = {}
        rows = np.frombuffer(self._read(set(map(folded, wanted)), all_tags)).reshape(-1, 3)
        frame = pd.DataFrame(rows, columns=["tag", "value", "time"]).dropna(subset="time")
        frame["turn"] = frame.groupby(["time", "tag"]).cumcount()  # repeats are for the grid
        wide = frame.pivot(index=["time", "turn"], columns="tag", values="value")
        kept = [tag for tag, code in self._tags.items() if code is not None]
        wide = wide.reindex(columns=np.arange(len(kept), dtype=float))
        self._values = np.column_stack([wide.to_numpy(), wide.index.get_level_values("time")])
        super().__init__([[*kept, shape.time.name]], len(kept) + 1, shape.table.hints)
        self.tally = shape.table.tally

    def _read(self, keys: set[str], all_tags: bool) -> array:
        """The code, value and time of each row with a chosen tag. The rest may hold anything."""
        table, clock, tag, value = self._shape
        parser, rows = RowParser(table, [value, clock.number], clock.number), array("d")
        names = list(map(bare_name, table.names))
        quality = [n for n, name in enumerate(names) if name in ("quality", "status")]
        unit = [n for n, name in enumerate(names) if re.fullmatch("(eng)?units?|uom", name)]
        count = 0
        for number, line in table.lines():
            cells = parser.whole_row(line, number, max(tag, value, clock.number))
            if not cells or not (name := cells[tag]):
                continue
            is_new = name not in self._tags
            if is_new and (all_tags or keys & {folded(name), bare_name(name)}):
                self._tags[name], count = count, count + 1
                self._units[name] = "".join(cells[n] for n in unit[:1] if n < len(cells))
            elif is_new and len(self._tags) < _MOST_TAGS:
                self._tags[name] = None
            if (code := self._tags.get(name)) is not None:
                flags = [cells[n] for n in quality if n < len(cells) and text.is_status(cells[n])]
                cells[value] = flags[0] if flags else cells[value]
                if parsed := parser.parse(cells, number, name):
                    rows.extend([code, *parsed])
        return rows

    def find(self, wanted: str | int) -> list[tuple[str, int]]:
        if found := find_name(self.headers, str(wanted)):
            return found
        table, _, tag, _ = self._shape
        raise UnknownColumnError(
            f"no column {wanted!r}; the columns are {listed(table.names)}, and the tags in "
            f"{table.names[tag]!r} are {listed(list(self._tags))}"
        )

    def unit(self, column: int, name: str) -> str:
        if column == self.width - 1:
            return self._shape.time.unit
        return super().unit(column, name) or self._units[self.headers[0][column]]

    def is_dated(self, column: int) -> bool:
        return column == self.width - 1 and self._shape.time.dated

    def numeric_columns(self) -> list[int]:
        return list(range(self.width - 1))

    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        yield self._values[:, columns]

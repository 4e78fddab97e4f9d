"""Long format, as historians export it: each row holds a time, a tag and a value."""

import re
from array import array
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np

from streamgp.notices import Tally
from streamgp.records import cells as text
from streamgp.records.arrays import ArrayTable
from streamgp.records.chosen import ChosenColumns, Wanted, find_time
from streamgp.records.rows import RowParser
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

    table: Table
    time: TimeColumn
    tag: int
    value: int


def choose(
    table: Table, u: Wanted, y: Wanted, time: str | int | bool, others: bool
) -> tuple[Table, ChosenColumns]:
    """The table and its columns. Names that are not those of columns may be tags."""
    wanted = [str(each) for each in (*u, *y)]
    shape = _shape(table, wanted, time)
    if not table.hints.long:
        with suppress(UnknownColumnError) if shape else nullcontext():
            chosen = ChosenColumns(table, u, y, time, others)
            if shape and chosen.numbers[-len(wanted) :] == [shape.value] and time is not False:
                _refuse_mixed_tags(shape)
            return table, chosen
    if shape is None:
        raise ValueError("--long needs a table of rows with a time column; see --time")
    wide = _widened(shape, wanted, others)
    chosen = ChosenColumns(wide, wanted[: len(u)], wanted[len(u) :], False, others)
    chosen.time = None if time is False else shape.time._replace(number=wide.width - 1, proof="")
    return wide, chosen


def _shape(table: Table, wanted: Sequence[str], time: str | int | bool) -> Shape | None:
    """Where the tags and values are, if the table looks long or is said to be."""
    stated, clock = table.hints.long, find_time(table, True if time is False else time, [])
    if not clock or (type(table) is ArrayTable and not stated):
        return None
    if stated:
        return Shape(table, clock, *(table.find(each)[0][1] for each in stated))
    others = [n for n in range(table.width) if n != clock.number and n not in table.dated]
    numeric = [n for n in others if n in table.numeric]
    keys, names = set(map(folded, wanted)), list(map(bare_name, table.names))
    texts = [n for n in others if n not in numeric and table.sample(n)]
    tags = [n for n in texts if keys & set(map(bare_name, table.sample(n)))]
    tags += [n for n in others if _TAG.fullmatch(names[n]) and (n in texts or len(numeric) > 1)]
    tags += [n for n in texts if _shares_times(table, n, clock.number)] + texts * (len(others) == 2)
    values = [n for n in others if _VALUE.fullmatch(names[n])] or numeric
    if not tags or len(values := [n for n in values if n != tags[0]]) != 1:
        return None
    return Shape(table, clock, tags[0], values[0])


def _shares_times(table: Table, tag: int, time: int) -> bool:
    """Whether the first rows have times again and again, each time under another tag."""
    pairs = [(row[time], row[tag]) for row in table.layout.sample if len(row) > max(time, tag)]
    return len(set(pairs)) == len(pairs) > 1.5 * len({stamp for stamp, _ in pairs})


def _refuse_mixed_tags(shape: Shape) -> None:
    """The column of values is not one signal if its rows have several tags."""
    table, clock, tag, value = shape
    if not (_TAG.fullmatch(bare_name(table.names[tag])) or _shares_times(table, tag, clock.number)):
        return
    tags = set(table.sample(tag))
    if table.length and len(tags) < 2:  # a stream cannot be read twice
        tags, table.tally = set(_read(shape, set(), False)[2]), Tally()  # no row counts twice
    if len(tags) > 1:
        raise ValueError(
            f"column {table.names[value]!r} holds several signals in long format; give -u and -y "
            f"the tags in column {table.names[tag]!r}, such as {listed(sorted(tags))}"
        )


def _widened(shape: Shape, wanted: Sequence[str], all_tags: bool) -> Table:
    """The `wanted` tags as columns, or with `all_tags` every one, and then the time."""
    import pandas as pd

    rows, units, seen = _read(shape, set(map(folded, wanted)), all_tags)
    if unknown := [name for name in wanted if not find_name([list(units)], name)]:
        raise UnknownColumnError(
            f"no column {unknown[0]!r}; the columns are {listed(shape.table.names)}, and the tags "
            f"in {shape.table.names[shape.tag]!r} are {listed(seen)}"
        )
    frame = pd.DataFrame(rows, columns=["tag", "value", "time"]).dropna(subset="time")
    frame["turn"] = frame.groupby(["time", "tag"]).cumcount()  # repeats are for the grid
    wide = frame.pivot(index=["time", "turn"], columns="tag", values="value")
    values = wide.reindex(columns=np.arange(len(units), dtype=float)).to_numpy()
    columns = [*values.T, wide.index.get_level_values("time").to_numpy()]
    labels = [[*units, shape.time.name], [*units.values(), ""]]
    table = ArrayTable(labels, columns, shape.table.hints._replace(time_format=None))
    table.tally = shape.table.tally
    return table


def _read(shape: Shape, keys: set[str], all_tags: bool) -> tuple[Block, dict[str, str], list[str]]:
    """The code, value and time of each row with a chosen tag, their units, and the tags seen.

    The other rows may hold anything.
    """
    table, clock, tag, value = shape
    parser, rows = RowParser(table, [value], clock), array("d")
    parser.fewest_cells = max(parser.fewest_cells, tag + 1)
    names = list(map(bare_name, table.names))
    quality = [n for n, name in enumerate(names) if name in ("quality", "status")]
    unit = [n for n, name in enumerate(names) if re.fullmatch("(eng)?units?|uom", name)]
    codes: dict[str, int | None] = {}  # None for a tag that is not chosen
    units: dict[str, str] = {}
    for number, line in table.lines():
        if not (cells := parser.cells(line, number)) or not (name := cells[tag]):
            continue
        if name not in codes and (all_tags or keys & {folded(name), bare_name(name)}):
            codes[name] = len(units)
            units[name] = "".join(cells[n] for n in unit[:1] if n < len(cells))
        elif len(codes) < _MOST_TAGS:
            codes.setdefault(name, None)
        if (code := codes.get(name)) is not None:
            flags = [cells[n] for n in quality if n < len(cells) and text.is_status(cells[n])]
            cells[value] = flags[0] if flags else cells[value]
            rows.extend([code, *parser.values(cells, number, name)])
    return np.frombuffer(rows).reshape(-1, 3), units, list(codes)

"""A record that streams past with a column of times, put on the grid in bounded memory."""

from collections.abc import Iterator
from itertools import chain, islice
from math import nan
from tempfile import TemporaryFile

import numpy as np

from streamgp.signals.clocks import TimeColumn
from streamgp.signals.grid import FIRST_STAMPS, JITTER, Block, Grid, direction, spread, usual_step
from streamgp.signals.resampling import on_even_grid
from streamgp.signals.spool import put_aside, take_back

_BATCH = 256  # rows that arrive evenly spaced go to the grid together, which is faster


class Timeline:
    """Takes blocks of signals, then the time if there is a `column` for that, then row numbers.

    stated: a sample time and its source, for a record without a clock.
    advice: what to do about times that fit no grid.
    """

    def __init__(
        self, column: TimeColumn | None, stated: tuple[float, str] | None, advice: str
    ) -> None:
        self._column, self._advice = column, advice
        self._signals = slice(-2 if column else -1)
        self.sample_time = stated[0] if stated else None  # in seconds
        self.source = stated[1] if stated else ""  # where that came from, in words
        self.has_clock = False  # whether the column has turned out to be one
        self._grid: Grid | None = None
        self._unit: float | None = None
        self._newest_first, self._doubt = False, ""
        self._waiting: list[float] = []  # the times of single rows that the grid has not seen
        self._last_time = nan

    def even(self, blocks: Iterator[Block], first_row: int, lookahead: int) -> Iterator[Block]:
        """Yield the signals oldest first, with gaps. `lookahead` rows may be held back."""
        head, wanted = [next(blocks)], max(lookahead, FIRST_STAMPS)
        while self._column and sum(map(len, head)) < wanted and (more := list(islice(blocks, 1))):
            head += more
        grid = self._grid = self._begin(np.concatenate([each[:, -2] for each in head])[:wanted])
        blocks = _reversed(chain(head, blocks)) if self._newest_first else chain(head, blocks)
        start = 0 if grid else first_row
        for block in _whole_stamps(blocks) if grid and lookahead > 1 else blocks:
            values, numbers = block[:, self._signals], block[:, -1].astype(np.int64)
            slots = grid.slots(block[:, -2], values, numbers) if grid else numbers
            yield from spread(values, slots, start)
            start = slots.item(-1) + 1

    def resampled(self, blocks: Iterator[Block], seconds: float, inputs: int) -> Block:
        """The whole record on a new grid. Its first signals are so many `inputs`."""
        rows = np.concatenate(list(blocks))
        self._begin(rows[:, -2])
        if self.sample_time is None:
            raise ValueError("resampling needs a time column with a known unit; see --time")
        times: Block = rows[:, -2 if self.has_clock else -1] * (self._unit or self.sample_time)
        steps = np.diff(times[~np.isnan(times)])
        # Stretches that overlap, as when the clocks go back, must not be averaged together.
        if len(steps) and min(steps.max(), -steps.min()) > max(seconds, self.sample_time) / 2:
            raise ValueError("time goes both back and forth; sort the rows, or choose with --rows")
        signals = [(times, column) for column in rows.T[self._signals]]
        result = on_even_grid(signals, [n < inputs for n in range(len(signals))], seconds)[1]
        self.sample_time, self.source = seconds, f"resampling by {self.source}"
        return result

    def absent_before(self, time: float, row: int) -> int:
        """For rows that come one by one; -1 for a repeat. The first few are taken as even."""
        step, self._last_time, grid = time - self._last_time, time, self._grid
        self._waiting.append(time)
        if grid is None:
            if len(self._waiting) < FIRST_STAMPS:
                return 0
        elif abs(step / grid.step - 1) < JITTER and len(self._waiting) < _BATCH:
            return 0
        times, self._waiting = np.array(self._waiting), []
        numbers = np.arange(row + 1 - len(times), row + 1)
        found = grid or self._begin(times)
        if found is None:
            return 0
        self._grid, before = None, found.length  # after an error, the next rows start a new grid
        found.slots(times, numbers[:, None].astype(float), numbers)  # as if all differed
        self._grid = found
        return found.length - before - len(times) if grid else 0

    def age_of(self, time: float) -> int | None:
        """For rows that come one by one: how many samples before the latest a time is, if it is."""
        step = self._grid.step if self._grid else usual_step(np.array(self._waiting))
        age = (self._last_time - time) / step if step else nan
        return round(min(age, 1e18)) if age > -0.5 else None

    def notes(self) -> list[str]:
        """What was done with the rows so far."""
        doubts = [f"{self._doubt}; taken as seconds, but see --time-unit"] * bool(self._doubt)
        if (grid := self._grid) is None:
            return doubts
        found = {
            "the rows are newest first, and were reversed": self._newest_first,
            f"{grid.absent:,} of {grid.length:,} samples have no row, and are gaps": grid.absent,
            f"rows that repeat a time are one sample, whose last values count: {grid.repeated:,}"
            f" ({grid.replaced:,} with other values)": grid.repeated,
        }
        return doubts + [text for text, applies in found.items() if applies]

    def _begin(self, times: Block) -> Grid | None:
        """The grid that the first times show, if they are those of a clock."""
        column, known = self._column, times[~np.isnan(times)]
        if column is None or not column.is_a_clock(times):
            return None
        if len(known) < 2:
            raise ValueError(
                f"the time column {column.name!r} has fewer than two values; see --no-time"
            )
        self.has_clock, self._newest_first = True, direction(times) < 0
        times = times[:: direction(times)]
        self._unit, self.source = column.unit_in_seconds(known[0])
        self._doubt, is_likely = column.days_in_doubt(known)
        if is_likely:
            raise ValueError(f"{self._doubt}; give --time-unit d or s")
        step = usual_step(times) or 1.0
        self.sample_time = self._unit and (usual_step(times * self._unit) or self._unit)
        return Grid(step, len(known), f"time in column {column.name!r}", self._advice)


def _reversed(blocks: Iterator[Block]) -> Iterator[Block]:
    with TemporaryFile() as file:
        yield from (block[::-1] for block in take_back(put_aside(blocks, file)[::-1], file))


def _whole_stamps(blocks: Iterator[Block]) -> Iterator[Block]:
    """Cut so that rows with one stamp stay together, unless there is nothing else in a block."""
    held = next(blocks)
    for block in blocks:
        cut = len(held) - int(np.cumprod(held[::-1, -2] == block[0, -2]).sum()) or len(held)
        yield held[:cut]
        held = np.concatenate([held[cut:], block]) if cut < len(held) else block
    yield held

"""A record that streams past with a column of times, put on the grid in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import chain
from math import nan
from tempfile import TemporaryFile

import numpy as np

from streamgp.signals.clocks import TimeColumn
from streamgp.signals.grid import (
    CHUNK_ROWS,
    DRIFT_STEPS,
    FIRST_STAMPS,
    JITTER,
    Block,
    Grid,
    Slots,
    UnevenTimeError,
    is_newest_first,
    spread,
    usual_step,
)
from streamgp.signals.resampling import on_even_grid
from streamgp.signals.spool import put_aside, take_back

_BATCH = 256  # rows that arrive evenly spaced go to the grid together, which is faster


class Timeline:
    """Takes blocks of signals, whose last column is the time if there is a `column` for that.

    stated: a sample time and its source, for a record without a clock.
    advice: what to do about times that fit no grid.
    """

    def __init__(
        self, column: TimeColumn | None, stated: tuple[float, str] | None, advice: str
    ) -> None:
        self._column, self._advice = column, advice
        self.sample_time = stated[0] if stated else None  # in seconds
        self.source = stated[1] if stated else ""  # where that came from, in words
        self.has_clock = False  # whether the column has turned out to be one
        self._grid: Grid | None = None
        self._unit: float | None = None
        self._newest_first = False
        self._waiting: list[float] = []  # the times of single rows that the grid has not seen
        self._last_time = nan

    def even(self, blocks: Iterator[Block], first_row: int, lookahead: int) -> Iterator[Block]:
        """Yield the signals oldest first, with gaps. `lookahead` rows may be held back."""
        blocks = self._after_a_look(blocks, lookahead)
        if self._grid is None:
            yield from (block[:, :-1] if self._column else block for block in blocks)
            return
        blocks = _numbered(blocks, first_row)
        blocks = _reversed(blocks) if self._newest_first else blocks
        for block in _whole_stamps(blocks) if lookahead > 1 else blocks:
            start, values = self._grid.length, block[:, :-2]
            slots = self._slots(self._grid, block[:, -2], values, block[:, -1].astype(np.int64))
            yield from spread(values, slots, start)

    def resampled(self, blocks: Iterator[Block], seconds: float, inputs: int) -> Block:
        """The whole record on a new grid. Its first signals are so many `inputs`."""
        rows = np.concatenate(list(blocks))
        self._after_a_look(iter([rows]), len(rows))
        if self.sample_time is None:
            raise ValueError("resampling needs a time column with a known unit; see --time")
        ticks = rows[:, -1] if self.has_clock else np.arange(len(rows), dtype=float)
        times: Block = ticks * (self._unit or self.sample_time)
        steps = np.diff(times[~np.isnan(times)])
        # Stretches that overlap, as when the clocks go back, must not be averaged together.
        if len(steps) and min(steps.max(), -steps.min()) > max(seconds, self.sample_time) / 2:
            raise ValueError("time goes both back and forth; sort the rows, or choose with --rows")
        signals = [(times, column) for column in rows.T[: -1 if self._column else None]]
        result = on_even_grid(signals, [n < inputs for n in range(len(signals))], seconds)[1]
        self.sample_time, self.source = seconds, f"resampling by {self.source}"
        self._grid = None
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
        self._slots(found, times, numbers[:, None].astype(float), numbers)  # as if all differed
        self._grid = found
        return found.length - before - len(times) if grid else 0

    def age_of(self, time: float) -> int | None:
        """For rows that come one by one: how many samples before the latest a time is, if it is."""
        step = self._grid.step if self._grid else usual_step(np.array(self._waiting))
        age = (self._last_time - time) / step if step else nan
        return round(min(age, 1e18)) if age > -0.5 else None

    def notes(self) -> list[str]:
        """What was done with the rows so far."""
        if (grid := self._grid) is None:
            return []
        found = {
            "the rows are newest first, and were reversed": self._newest_first,
            f"{grid.absent:,} of {grid.length:,} samples have no row, and are gaps": grid.absent,
            f"rows that repeat a time are one sample, whose last values count: {grid.repeated:,}"
            f" ({grid.replaced:,} with other values)": grid.repeated,
        }
        return [text for text, applies in found.items() if applies]

    def _after_a_look(self, blocks: Iterator[Block], lookahead: int) -> Iterator[Block]:
        """The same blocks, once their first rows have shown the sample time."""
        head: list[Block] = []
        wanted = max(lookahead, FIRST_STAMPS)
        while self._column and sum(map(len, head)) < wanted:
            if (block := next(blocks, None)) is None:
                break
            head.append(block)
        if head:
            first = np.concatenate(head)[:wanted]
            self._grid = self._begin(first[~np.isnan(first).all(axis=1), -1])
        return chain(head, blocks)

    def _begin(self, times: Block) -> Grid | None:
        column, known = self._column, times[~np.isnan(times)]
        if column is None or not column.is_a_clock(times):
            return None
        if len(known) < 2:
            raise ValueError(
                f"the time column {column.name!r} has fewer than two values; see --no-time"
            )
        self.has_clock, self._newest_first = True, is_newest_first(times)
        step = usual_step(times[:: -1 if self._newest_first else 1]) or 1.0
        self._unit, self.source = column.unit_in_seconds(known[0])
        self.sample_time = self._unit and float(f"{step * self._unit:.6g}")
        return Grid(step, precise=len(known) > DRIFT_STEPS)

    def _slots(self, grid: Grid, times: Block, values: Block, numbers: Slots) -> Slots:
        try:
            return grid.slots(times, values, numbers)
        except UnevenTimeError as error:
            name = self._column and self._column.name
            raise ValueError(f"time in column {name!r} {error}; {self._advice}") from None


def _numbered(blocks: Iterable[Block], row: int) -> Iterator[Block]:
    """With each row's number, and without empty rows: the times say whether those are gaps."""
    for block in blocks:
        numbered, row = np.column_stack([block, row + np.arange(len(block))]), row + len(block)
        if np.isnan(block[:, -1]).any():
            numbered = numbered[~np.isnan(block).all(axis=1)]
        if len(numbered):
            yield numbered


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


def without_empty_end(blocks: Iterable[Block]) -> Iterator[Block]:
    """Turn infinities into gaps, and hold rows of gaps back until data follow them."""
    held = 0
    for block in blocks:
        end = len(block)
        finite = np.isfinite(block)
        if not finite.all():
            block[~finite] = np.nan
            end = int(np.flatnonzero(finite.any(axis=1)).max(initial=-1)) + 1
        if end:
            for start in range(0, held, CHUNK_ROWS):
                yield np.full((min(CHUNK_ROWS, held - start), block.shape[1]), np.nan)
            held = 0
            yield block[:end]
        held += len(block) - end

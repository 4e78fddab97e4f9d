"""The kept segments as one array, as the search reads them."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.signals.taps import Tap, tap_array, tap_values
from streamgp.threads import cached_property

_SHORT_RUN = 8  # samples
_PIECE, _STRETCH = 1024, 128  # rows
_SHORT = range(600, 3000)  # rows; a short data set gets more folds, so that each leaves less out
_OPENING = 8  # samples that show whether a segment starts at rest
_STILL = 0.1  # standard deviations
_ASSUMED = -2  # the time of a row that stands for the rest before a segment


@dataclass(eq=False)
class EstimationData:
    """Segments of record joined by rows of NaN."""

    record: Floats  # (n, S)
    age: Ints  # (n,): samples since the segment began; -1 on the joints
    times: Ints  # (n,): each row's sample number in the stream
    scaling: Floats  # (2, S)
    outputs: int
    reach: int = 1  # younger rows are not scored, so that structures compete on equal rows
    short_runs: bool = False  # a long free run says nothing with no input, or if it is unstable
    _columns: dict[Tap, Floats] = field(default_factory=dict, init=False)
    _tasks: dict[tuple[int, ...], tuple[Floats, Flags]] = field(default_factory=dict, init=False)
    _around: dict[tuple[int, int], "EstimationData"] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.age)

    @cached_property
    def scored(self) -> Flags:
        return (self.age >= self.reach) & self.real

    @cached_property
    def real(self) -> Flags:
        """The rows that are samples of the stream."""
        return (self.age >= 0) & (self.times != _ASSUMED)

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of each segment."""
        edges = np.flatnonzero(np.diff(self.age >= 0, prepend=False, append=False)).tolist()
        return list(map(slice, edges[::2], edges[1::2]))

    @cached_property
    def folds(self) -> list[tuple[int, int]]:
        """Contiguous ranges of rows with equal numbers of samples, whatever the reach.

        Large signals amid many small ones are shared out, or no fold could be predicted.
        """
        pieces = np.array_split(self.held[:, self.outputs :], -(-len(self) // _STRETCH))
        motion = np.array([np.ptp(each, axis=0) for each in pieces])
        lively = (motion > 0.03 * motion.max(axis=0)).any(axis=1).repeat([*map(len, pieces)])
        rare = _SHORT.start <= lively.sum() < len(self) / 3 and motion.any(axis=1).mean() > 0.9
        counts = np.cumsum(self.real & lively if rare else self.real)
        folds = 5 if counts[-1] in _SHORT else 3
        cuts = np.searchsorted(counts, counts[-1] * np.arange(1, folds) / folds)
        return list(pairwise([0, *cuts.tolist(), len(self)]))

    @cached_property
    def held(self) -> Floats:
        """The record with each gap holding the value before it, or at first the mean."""
        last = np.where(np.isnan(self.record), 0, np.arange(len(self))[:, None])
        held = np.take_along_axis(self.record, np.maximum.accumulate(last), axis=0)
        return np.where(np.isnan(held), self.scaling[0], held)

    @cached_property
    def free(self) -> Flags:
        """The rows on which a validation run gets no measured output."""
        if not self.short_runs and self.record.shape[1] > self.outputs:
            return self.scored
        return self.scored & ((self.age - self.reach) % (3 * _SHORT_RUN) < _SHORT_RUN)

    def free_run_task(self, outputs: tuple[int, ...]) -> tuple[Floats, Flags]:
        """A record that leaves the given outputs to a simulator, and where they are scored."""
        if outputs not in self._tasks:
            record, measured = self.held.copy(), ~np.isnan(self.record[:, outputs])
            unknown = self.free[:, None] | ~measured & (self.age >= 0)[:, None]
            unknown[: self.reach] = False
            record[:, outputs] = np.where(unknown, np.nan, record[:, outputs])
            self._tasks[outputs] = record, measured & self.free[:, None]
        return self._tasks[outputs]

    def values(self, taps: tuple[Tap, ...]) -> Floats:
        """(K, n): the taps' values, with zero for gaps."""
        missing = [tap for tap in taps if tap not in self._columns]
        if missing:
            columns = tap_values(self.record, tap_array(missing), self.scaling, gap=0.0)
            self._columns.update(zip(missing, columns, strict=True))
        return np.array([self._columns[tap] for tap in taps]).reshape(len(taps), len(self))

    def reaching(self, reach: int) -> "EstimationData":
        return self if reach == self.reach else replace(self, reach=reach)

    def most_telling(self, count: int) -> "EstimationData":
        rows = self.telling_rows(count, _PIECE)
        return self if len(rows) == len(self) else self.rows(rows)

    def telling_rows(self, count: int, length: int) -> Ints:
        """About `count` rows: pieces with the widest swings, and pieces spread over the rest."""
        if len(self) <= 1.15 * count:
            return np.arange(len(self))
        pieces = np.array_split(np.arange(len(self)), round(len(self) / length))
        size = np.nan_to_num((self.record - self.scaling[0]) * self.scaling[1])
        motion = np.array([np.ptp(size[piece], axis=0).sum() for piece in pieces])
        swing = np.array([np.abs(size[piece]).max(axis=0).sum() for piece in pieces])
        whole = np.array([np.mean(~np.isnan(self.record[piece]), axis=0).min() for piece in pieces])
        motion *= whole >= 0.5 * whole.max()
        wanted, moving = count // length, np.flatnonzero(motion >= 0.03 * motion.max())
        chosen = moving[np.argsort(-swing[moving], kind="stable")[: wanted // 3]]
        rest = np.setdiff1d(moving, chosen)
        if len(rest):
            spaced = np.linspace(len(rest) - 1, 0, wanted - len(chosen)).round().astype(int)
            chosen = np.union1d(chosen, rest[spaced])
        return np.concatenate([pieces[index] for index in np.sort(chosen)])

    def after_rest(self, length: int) -> "EstimationData":
        """With so many assumed rows before each segment that starts at rest.

        Its opening can then be learned through any window, and in a step test that is all there is.
        """
        places: list[int] = []
        levels: list[Floats] = []
        for span in self.spans:
            opening = self.record[span][:_OPENING]
            if len(opening) == _OPENING and not np.isnan(opening).any():
                count = length * _is_at_rest(opening * self.scaling[1], self.outputs)
                level = np.append(
                    opening[:, : self.outputs].mean(axis=0), opening[0, self.outputs :]
                )
                places, levels = places + [span.start] * count, levels + [level] * count
        if not places:
            return self
        joint, times = (
            np.insert(self.age < 0, places, False),
            np.insert(self.times, places, _ASSUMED),
        )
        record = np.insert(self.record, places, levels, axis=0)
        return replace(self, record=record, age=ages(joint), times=times)

    def unmeasured_rest(self) -> "EstimationData":
        """With the outputs unknown during each assumed rest, after its first row."""
        if not (assumed := (self.times == _ASSUMED) & (self.age > 0)).any():
            return self
        record = self.record.copy()
        record[assumed, : self.outputs] = np.nan
        return replace(self, record=record)

    def around(self, fold: tuple[int, int]) -> "EstimationData":
        """A fold, after the `reach` rows before it."""
        if fold not in self._around:
            self._around[fold] = self.rows(np.arange(max(fold[0] - self.reach, 0), fold[1]))
        return self._around[fold]

    def without(self, start: int, stop: int) -> "EstimationData":
        return self.rows(np.r_[:start, stop : len(self)])

    def rows(self, chosen: Ints) -> "EstimationData":
        """The given rows, in order. Where rows are skipped, the first one left becomes a joint."""
        joint = (self.age[chosen] < 0) | (np.diff(chosen, prepend=chosen[:1] - 1) > 1)
        record = np.where(joint[:, None], np.nan, self.record[chosen])
        return replace(self, record=record, age=ages(joint), times=self.times[chosen])


def ages(joint: Flags) -> Ints:
    """For each row, the rows since the last joint; -1 on a joint."""
    index = np.arange(len(joint))
    return index - 1 - np.maximum.accumulate(np.where(joint, index, -1))


def standardisation(record: Floats) -> Floats:
    """(2, S): each signal's mean and 1 / std. A signal that never moves gets its size as unit."""
    known = ~np.isnan(record)
    counts = np.maximum(known.sum(axis=0), 1)
    mean = np.where(known, record, 0.0).sum(axis=0) / counts
    spread = np.sqrt((np.where(known, record - mean, 0.0) ** 2).sum(axis=0) / counts)
    moving = spread > 1e-12 * np.abs(mean) + 1e-150
    return np.array([mean, 1.0 / np.where(moving, spread, _size(mean))])


def has_moved(means: Floats, gains: Floats) -> Flags:
    """Whether each signal of a standardisation got its unit from its spread."""
    return gains != 1.0 / _size(means)


def _size(means: Floats) -> Floats:
    return np.where(np.abs(means) > 1e-150, np.abs(means), 1.0)


def _is_at_rest(opening: Floats, outputs: int) -> bool:
    """Whether standardised outputs show only noise, and inputs hardly move or step just once."""
    changes, ranges = np.diff(opening, axis=0), np.ptp(opening, axis=0)
    still = ranges <= 3 * np.sqrt(np.mean(changes**2, axis=0))
    steps = np.count_nonzero(changes, axis=0) <= 1
    quiet = (still & (ranges <= _STILL)) | steps
    return bool(still[:outputs].all() and quiet[outputs if outputs < len(quiet) else 0 :].all())

"""Which taps the search may use for one output."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Flags
from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.structure import ModelStructure, ordered
from streamgp.signals.taps import CONSTANT, Tap

_OVERSAMPLED = 0.01  # var(Δy) / var(y) below which differences keep the algebra well conditioned
_OFTEN_THERE = 0.25
_GONE = 512  # samples


@dataclass(frozen=True)
class Space:
    """The lags allowed for each signal, and the form of the output's own taps.

    An oversampled output is modelled by its change: its taps are the last level and the earlier
    differences. An integrator leaves the level out.
    """

    output: int
    outputs: int
    lags: dict[int, tuple[int, int]]  # signal: first and last lag
    differenced: bool
    integrator: bool
    may_integrate: bool

    @classmethod
    def of(
        cls,
        data: EstimationData,
        output: int,
        options: Options,
        first_lags: list[int],
        live: bool = False,
    ) -> "Space":
        """Every signal that moves and is often there, with the lags that the options leave.

        A `live` model has to go on learning, so it does without signals that have gone.
        """
        targets = np.flatnonzero(~np.isnan(data.record[:, output]))
        lags = {}
        for signal, values in enumerate(data.record.T):
            known = ~np.isnan(values)
            there = known[targets - (signal < data.outputs)]
            stated = options.output_lags if signal < data.outputs else options.input_lags
            first, last = first_lags[signal], options.longest_lag if stated is None else stated
            moves = known.any() and np.ptp(values[known]) > 0
            if moves and first <= last and _usable(there, live):
                lags[signal] = first, last
        changes = np.diff(data.record[:, output]) * data.scaling[1, output]
        changes = changes[~np.isnan(changes)]
        smooth = len(changes) > 0 and np.mean(changes**2) < _OVERSAMPLED
        integrator = bool(options.integrator) and output in lags
        differenced = bool(output in lags and smooth) or integrator
        return cls(output, data.outputs, lags, differenced, integrator, options.integrator is None)

    @property
    def target(self) -> Tap:
        return self.output, 0, int(self.differenced)

    @property
    def inputs(self) -> list[int]:
        return [signal for signal in self.lags if signal >= self.outputs]

    def taps(self, signal: int, lags: Iterable[int]) -> set[Tap]:
        """The allowed taps that together hold the given lags of a signal."""
        first, last = self.lags.get(signal, (1, 0))
        lags = [lag for lag in lags if first <= lag <= last]
        if signal != self.output or not self.differenced:
            return {(signal, lag, 0) for lag in lags}
        level = {(signal, 1, 0)} if 1 in lags and not self.integrator else set()
        return level | {(signal, lag - 1, 1) for lag in lags if lag > 1}

    def leading(self, signals: Iterable[int], count: int) -> set[Tap]:
        """The first `count` allowed lags of each signal."""
        firsts = [(signal, self.lags[signal][0]) for signal in signals if signal in self.lags]
        return set().union(*(self.taps(s, range(first, first + count)) for s, first in firsts))

    def linear(self, taps: set[Tap]) -> ModelStructure:
        return ModelStructure(self.target, ordered(taps | {CONSTANT}))

    def allows(self, structure: ModelStructure) -> bool:
        return (
            structure.target == self.target
            and all(self._allows(tap, 1) for tap in structure.linear)
            and all(self._allows(tap, structure.depth) for tap in structure.window)
        )

    def _allows(self, tap: Tap, depth: int) -> bool:
        signal, lag, differenced = tap
        first, last = self.lags.get(signal, (1, 0))
        level = self.integrator and signal == self.output and not differenced
        return signal < 0 or (first <= lag <= last - differenced - depth + 1 and not level)

    def restrict(self, structure: ModelStructure) -> ModelStructure | None:
        """The structure in this form and on these taps alone, or None if that changes its kind."""

        def allowed(taps: tuple[Tap, ...], depth: int) -> set[Tap]:
            return {tap for tap in taps if self._allows(tap, depth)}

        if structure.target != self.target:  # the output has come to look smooth, or ceased to
            own = self.taps(self.output, [1, *lags_of(structure.linear).get(self.output, ())])
            others = {tap for tap in structure.linear if tap[0] != self.output}
            structure = replace(structure.with_linear(own | others), target=self.target)
        kept = structure.with_linear(allowed(structure.linear, 1))
        if structure.window:
            kept = kept.with_window(allowed(structure.window, structure.depth))
        return (
            kept
            if not structure.window or (kept.window and kept.directions.any(axis=1).all())
            else None
        )

    def within(self, reach: int) -> "Space":
        lags = {s: (a, min(b, reach)) for s, (a, b) in self.lags.items() if a <= reach}
        return replace(self, lags=lags)

    def alone(self) -> "Space":
        """Without the other outputs."""
        return self._keeping([self.output, *self.inputs])

    def narrower(self) -> list["Space"]:
        """An integrator, and inputs alone: a local search would not find its way into these."""
        spaces = []
        if self.differenced and not self.integrator and self.may_integrate:
            spaces.append(replace(self, integrator=True))
        if self.inputs and len(self.lags) > len(self.inputs) and not self.integrator:
            spaces.append(replace(self._keeping(self.inputs), differenced=False))
        return spaces

    def _keeping(self, signals: list[int]) -> "Space":
        return replace(self, lags={s: lags for s, lags in self.lags.items() if s in signals})


def _usable(there: Flags, live: bool) -> bool:
    if not there[-_GONE if live else 0 :].any():
        return False
    return bool(max(there.mean(), there[-_GONE // 2 :].mean()) >= _OFTEN_THERE)


def lags_of(taps: Iterable[Tap]) -> dict[int, list[int]]:
    """For each signal, the lags that its taps stand for, in order: the inverse of Space.taps."""
    lags: dict[int, list[int]] = {}
    for signal, lag, differenced in taps:
        if signal >= 0:
            lags.setdefault(signal, []).append(lag + differenced)
    return {signal: sorted(values) for signal, values in lags.items()}

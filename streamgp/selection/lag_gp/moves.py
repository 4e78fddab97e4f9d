"""The steps of the structure search: each yields structures that differ a little from a fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamgp.linalg.cholesky import inverse_diagonal
from streamgp.models.lag_gp.mean import slopes
from streamgp.selection.lag_gp.fitting import Fit, Fitter
from streamgp.selection.lag_gp.proposals import delayed_direction, propose
from streamgp.selection.lag_gp.rating import Rating, as_fitted
from streamgp.selection.lag_gp.space import Space, lags_of
from streamgp.selection.lag_gp.structure import NONLINEAR, ModelStructure
from streamgp.signals.taps import CONSTANT, Tap

FIRST_LENGTH_SCALE = 2.0
_MOST_DIRECTIONS = 5
_LENGTH_SCALES = (0.15, 22.0)
_MOST_WINDOW_TAPS = 96
_SMOOTHABLE = 6  # input lags in a row
_MOST_LAGS = 64  # a signal with this many lags gets no more
_ENOUGH_LAGS = 28  # nor with this many, when all of a nonlinear model grows at once
_ALWAYS_AFFORDABLE, _DEEPEST = 11, 32  # values of H


@dataclass(frozen=True)
class Context:
    """What the moves need to know."""

    fitter: Fitter
    space: Space
    peaks: list[tuple[int, int]]  # (signal, lag) that the lag tracker points to
    rate: Callable[[Fitter, Fit], Rating] = as_fitted

    feedback_in_window: bool = True
    length_scales_only: bool = False

    @property
    def rows(self) -> int:
        return self.fitter.measured(self.space.output)

    def pool(self, structure: ModelStructure) -> set[Tap]:
        """Taps from which a new direction may be made."""
        space, used = self.space, lags_of(structure.linear)
        count = int(np.clip(24 // max(len(space.lags), 1), 2, 10))
        pool = space.leading(space.lags, count)
        for signal, lag in [*self.peaks, *((signal, lags[0] + 1) for signal, lags in used.items())]:
            pool |= space.taps(signal, range(lag - 1, lag + 2))
        return {tap for tap in pool if self.feedback_in_window or tap[0] >= space.outputs}


class Move(NamedTuple):
    structures: (
        Callable[[Context, Fit], Iterator[ModelStructure]] | None
    )  # None changes only the directions
    share: float  # how much expected improvement a gain elsewhere gives it
    rounds: int = 1  # of evidence updates
    steps: int = 0  # of Levenberg-Marquardt


def _grown(
    space: Space, taps: tuple[Tap, ...], signals: list[int], both_ways: bool, most: int = _MOST_LAGS
) -> set[Tap]:
    """Each run of the signals' lags made about 60% longer."""
    grown = set(taps)
    for signal, lags in lags_of(taps).items():
        if signal in signals and len(lags) < most:
            extra = (3 * len(lags) + 4) // 5
            for lag in lags:
                grown |= space.taps(signal, range(lag - extra * both_ways, lag + extra + 1))
    return grown


def _deeper(context: Context, fit: Fit) -> int:
    structure = fit.structure
    deepest = max(_deepest(context, structure, fit.active.size), structure.depth)
    return min(structure.depth * 3 // 2 + 1, deepest) if structure.window else 1


def _deepest(context: Context, structure: ModelStructure, windows: float) -> int:
    """A long filter may not take the room that later, wider swings need for their windows."""
    room = (context.fitter.budget - len(structure.linear)) / max(1.25 * windows, 1)
    return int(np.clip(room, _ALWAYS_AFFORDABLE, _DEEPEST))


def longer_memory(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    """More of every lag at once: noise at the output needs them all."""
    structure, space = fit.structure, context.space
    taps = _grown(
        space,
        structure.linear,
        list(space.lags),
        False,
        _ENOUGH_LAGS if structure.window else _MOST_LAGS,
    )
    yield replace(structure.with_linear(taps), depth=_deeper(context, fit))


def longer_linear(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    structure, space = fit.structure, context.space
    outputs = [signal for signal in space.lags if signal < space.outputs]
    yield structure.with_linear(_grown(space, structure.linear, space.inputs, True))
    yield structure.with_linear(
        _grown(space, structure.linear, outputs, True) | space.leading(outputs, 2)
    )


def other_smoothness(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    if len(replace(fit.structure, smooth=True).ties(context.space.outputs)) >= _SMOOTHABLE:
        yield replace(fit.structure, smooth=not fit.structure.smooth)


def other_depth(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    if fit.structure.window:
        yield replace(fit.structure, depth=_deeper(context, fit))
        yield replace(fit.structure, depth=max(fit.structure.depth * 2 // 3, 1))


def tracked_lags(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    """Bring in the lags that the tracker points to, and signals that were left out."""
    structure, space = fit.structure, context.space
    for signal, lag in context.peaks:
        if signal != space.output and lag not in lags_of(structure.linear).get(signal, ()):
            yield structure.with_linear(
                {*structure.linear} | space.taps(signal, range(lag - 3, lag + 5))
            )
    yield structure.with_linear(
        {*structure.linear} | space.leading({*space.lags} - structure.signals, 3)
    )


def fewer_lags(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    """Drop the taps at either end of each signal's lags whose weights may well be zero."""
    structure, found, count = fit.structure, fit.evidence, len(fit.structure.linear)
    errors = found.noise * inverse_diagonal(found.factor)[:count]
    strength = dict(zip(structure.linear, found.weights[:count] ** 2 / errors, strict=True))
    for needed in (9.0, 2.0) if count < 40 else (2.0,):
        strong = lags_of(tap for tap in structure.linear if strength[tap] > needed)
        spans = [context.space.taps(s, range(lags[0], lags[-1] + 1)) for s, lags in strong.items()]
        yield structure.with_linear(set().union(*spans) & {*structure.linear} | {CONSTANT})
    by_signal = lags_of(structure.linear)
    if len(by_signal) > 2:
        weakest = min(by_signal, key=lambda s: sum(v for t, v in strength.items() if t[0] == s))
        yield structure.with_linear({tap for tap in structure.linear if tap[0] != weakest})
    yield structure.with_linear(_heads(context.space, structure.linear) | {CONSTANT})


def longer_window(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    structure = fit.structure
    taps = _grown(context.space, structure.window, list(context.space.lags), True)
    room = {tap for tap in taps if _fits_window(context.space, tap, structure.depth)}
    if structure.window and len(room) <= _MOST_WINDOW_TAPS:
        yield structure.with_window(room | {*structure.window})


def _fits_window(space: Space, tap: Tap, depth: int) -> bool:
    return tap[1] + tap[2] + depth - 1 <= space.lags[tap[0]][1]


def more_signals_in_window(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    structure, space = fit.structure, context.space
    absent = structure.signals - {tap[0] for tap in structure.window}
    if not context.feedback_in_window:
        absent -= {*range(space.outputs)}
    if structure.window and absent:
        used = lags_of(structure.linear)
        added = [space.taps(signal, used[signal][:3]) for signal in absent]
        yield structure.with_window({*structure.window}.union(*added))


def shorter_window(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    """Drop the taps that hardly count in any direction."""
    structure = fit.structure
    if len(structure.window) > len(structure.length_scales):
        sizes = np.abs(structure.directions) * context.fitter.data.values(structure.window).std(
            axis=1
        )
        shares = (sizes / sizes.max(axis=1, keepdims=True)).max(axis=0)
        for least in (0.25, 0.06) if structure.p < 20 else ():
            yield structure.with_window(
                {t for t, s in zip(structure.window, shares, strict=True) if s > least}
            )
        yield _projected(context, fit, _heads(context.space, structure.window))


def _projected(context: Context, fit: Fit, taps: set[Tap]) -> ModelStructure:
    """The structure over fewer taps, with the directions that come closest to the present z."""
    structure, shorter = fit.structure, fit.structure.with_window(taps)
    old, new = (context.fitter.data.values(d.window)[:, fit.used] for d in (structure, shorter))
    gram = new @ new.T
    gram += np.diag(1e-6 * gram.diagonal() + 1e-12)
    missing = structure.directions @ old - shorter.directions @ new
    return replace(
        shorter, directions=shorter.directions + np.linalg.solve(gram, new @ missing.T).T
    )


def _heads(space: Space, taps: tuple[Tap, ...]) -> set[Tap]:
    """The first three quarters of each signal's lags."""
    heads = [space.taps(s, lags[: (3 * len(lags) + 2) // 4]) for s, lags in lags_of(taps).items()]
    return set().union(*heads)


def other_length_scales(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    structure = fit.structure
    for index in range(len(structure.length_scales)):
        for factor in (0.65, 1.6):
            length_scales = structure.length_scales.copy()
            length_scales[index] *= factor
            if _LENGTH_SCALES[0] <= length_scales[index] <= _LENGTH_SCALES[1]:
                # A wider kernel needs a much larger amplitude to bend as far.
                amplitude, decay = structure.priors[NONLINEAR]
                prior = amplitude * factor ** (3 / len(length_scales)), decay
                depth = min(
                    structure.depth, _deepest(context, structure, fit.active.size / factor**0.7)
                )
                priors = structure.priors | {NONLINEAR: prior}
                yield replace(structure, length_scales=length_scales, depth=depth, priors=priors)


def new_direction(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    structure = fit.structure
    if 0 < len(structure.length_scales) < _MOST_DIRECTIONS:
        proposals = propose(context.fitter, fit, context.pool(structure))
        for proposal in [p for p in proposals if len(p.directions) == 1][:2]:
            yield structure.with_direction(
                proposal.directions[0], max(1.5 * FIRST_LENGTH_SCALE, structure.length_scales.max())
            )


def with_rate(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    """z(t - 1) as a second, gentle direction: a nonlinear part with some dynamics of its own."""
    structure = fit.structure
    if len(structure.length_scales) == 1 and structure.p > 2:
        delayed = delayed_direction(structure.window, structure.window, structure.directions[0])
        weights = dict(zip(structure.window, delayed, strict=True))
        richer = structure.with_direction(weights, _LENGTH_SCALES[1])
        room = (context.fitter.budget - len(structure.linear)) // (2 * fit.active.size)
        yield replace(richer, depth=int(np.clip(room, 1, structure.depth)))


def fewer_directions(context: Context, fit: Fit) -> Iterator[ModelStructure]:
    """Leave out the combination of directions along which the nonlinearity changes least."""
    structure = fit.structure
    if len(structure.length_scales) > 1:
        rows = np.flatnonzero(fit.used)[:: 1 + fit.rows // 1024]
        slope = slopes(fit.points[rows], fit.active.centres, fit.posterior.mean.heights)
        bends = (slope - slope.mean(axis=2, keepdims=True)).reshape(len(slope), -1)
        spread = np.linalg.cholesky(np.cov(fit.points[rows].T) + 1e-9 * np.eye(len(slope)))
        axes = np.linalg.eigh(spread.T @ bends @ bends.T @ spread)[1][:, :0:-1]
        axes *= np.where(axes[0] < 0, -1.0, 1.0)
        directions = np.linalg.solve(spread.T, axes).T @ fit.output_prior.projection
        yield replace(
            structure, directions=directions, length_scales=np.sort(structure.length_scales)[:-1]
        )


LINEAR_MOVES = (
    Move(longer_memory, 0.5),
    Move(tracked_lags, 0.4, 2),
    Move(longer_linear, 0.2),
    Move(other_smoothness, 0.2, 3),
    Move(fewer_lags, 0.1),
)
LENGTH_SCALE_MOVES = (Move(other_length_scales, 0.3, 2),)
MOVES = (
    Move(None, 0.7, 0, 3),  # first, or the other moves would be credited with its gain
    Move(longer_window, 0.5, 1, 3),
    Move(longer_memory, 0.45),
    Move(other_length_scales, 0.3, 2),
    Move(more_signals_in_window, 0.2, 1, 3),
    Move(fewer_directions, 0.15, 1, 3),
    Move(other_depth, 0.1),
    Move(tracked_lags, 0.08, 2),
    Move(new_direction, 0.06, 2, 3),
    Move(longer_linear, 0.05),
    Move(shorter_window, 0.06, 1, 2),
    Move(fewer_lags, 0.07),
    Move(other_smoothness, 0.04, 3),
)

"""Judge one block before it is learned. Nothing is remembered, so partitions are judged alike."""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.step import LONGEST_GLITCH, WILD, WILD_SHARE, Reading
from streamgp.online import sensors
from streamgp.online.ledger import Ledger
from streamgp.online.outliers import (
    EXTREME,
    FAR,
    Residuals,
    deviations,
    least_limits,
    typical,
    units,
)
from streamgp.selection.data import has_moved

MATURE = 512  # rows from which on a model knows what to expect of the plant
_FEWEST_ROWS = 12  # to call a value wrong
_CHANCE = 0.1  # the share of repeated values that any digitised signal may have
_STILL = 0.1  # a signal's range at rest, in its standard deviations
_DISTURBED = 2.0  # a ratio of mean square errors


class Screened(NamedTuple):
    """A block after the screening. What was wrong in it has become gaps."""

    record: Floats  # the samples before the block, and then the block (n, S)
    filled: Floats  # the same with its gaps filled
    errors: Floats  # (n, q): the innovations, in each output's standard deviations
    resting: bool  # whether it can teach the weights nothing new
    retained: Floats  # (n, S): the block as refits should see it
    readings: list[Reading]  # how to take each output's next values

    @property
    def first(self) -> int:
        return len(self.record) - len(self.errors)

    @property
    def block(self) -> Floats:
        return self.record[self.first :]


def can_judge(predictor: LagGP) -> bool:
    """Whether the model has seen enough to call a value wrong."""
    posteriors = predictor.posteriors
    moved = has_moved(*predictor.scaling[:, : len(posteriors)]).any()
    return bool(moved) and max(posterior.rows for posterior in posteriors) >= _FEWEST_ROWS


def screen(
    predictor: LagGP, history: Floats, record: Floats, time: int, ledger: Ledger
) -> Screened:
    """Blank what is wrong in the block: record[len(history):], which starts at sample `time`."""
    found, q = Residuals.of(predictor, history, record), len(predictor.posteriors)
    block, readings = found.block, [Reading.SOUND] * q
    if not can_judge(predictor):
        return Screened(record, found.filled, found.errors, _is_constant(record), block, readings)

    def blank(wrong: Flags, reason: str) -> Residuals:
        if not wrong.any():
            return found
        for signal in np.flatnonzero(wrong.any(axis=0)).tolist():
            ledger.set_aside(signal, reason, time + np.flatnonzero(wrong[:, signal]))
            if reason == "held":
                readings[signal] = Reading.HELD
            elif reason == "failed" and wrong[-LONGEST_GLITCH:, signal].any():
                readings[signal] = Reading.FAILED
        block[:, : wrong.shape[1]][wrong] = np.nan
        return Residuals.of(predictor, history, record)

    noise = np.sqrt([posterior.noise for posterior in predictor.posteriors])
    # A young model is trusted only with lone, gross values; the review does the rest.
    young = np.array([posterior.rows < MATURE for posterior in predictor.posteriors])
    repeats = np.count_nonzero(block[1:, :q] == block[:-1, :q])
    if repeats > _CHANCE * len(block) or (repeats and np.isnan(record[:, :q]).any()):
        copies = [sensors.held(record, output, q)[len(history) :] for output in range(q)]
        found = blank(np.column_stack(copies), "held")
        found = blank(_stuck(found, noise) & ~young, "failed")
    if (np.abs(found.errors) > least_limits(noise)).any():  # rare, so costly tests wait until here
        found = blank(_unanswered(found, noise, bool(young.any())), "glitch")
        found = blank(_dead(found, noise) & ~young, "failed")
        found = blank(_outliers(found, noise, young), "outlier")

    resting, retained = _is_at_rest(found), block
    if resting:
        retained, squares = block.copy(), np.square(found.errors)
        for output, (measured, level) in enumerate(zip(~np.isnan(squares.T), noise, strict=True)):
            limit = max(_DISTURBED * level**2, (WILD_SHARE / WILD) ** 2)
            if squares[measured, output].sum() > limit * measured.sum():
                ledger.set_aside(output, "disturbed", time + np.flatnonzero(measured))
                retained[:, output] = np.nan
    resting = resting or _is_constant(record)
    return Screened(record, found.filled, found.errors, resting, retained, readings)


def free_run(found: Residuals, start: int, output: int | slice) -> Floats:
    """What the model expects of an output in the block, were it missing from row `start` on."""
    block = found.block.copy()
    block[start:, : found.errors.shape[1]][:, output] = np.nan
    return found.predictor.fill(found.history, block)[0][:, output]


def _stuck(found: Residuals, noise: Floats) -> Flags:
    """Long runs of one value from which the model's free run is far, and not as if clipped."""
    wrong, (_, q) = np.zeros(found.errors.shape, dtype=bool), found.errors.shape
    for output, unit in enumerate(units(found.predictor)):
        values, signal = found.block[:, output], found.record[:, output]
        for start, stop in sensors.constant_runs(values):
            limit, level = max(found.limits(noise)[output], 0.5), values[start]
            apart = (free_run(found, start, output)[start:stop] - level) / unit
            if level == np.nanmax(signal):
                apart = np.minimum(apart, 0.0) if level > np.nanmin(signal) else apart
            elif level == np.nanmin(signal):
                apart = np.maximum(apart, 0.0)
            driven = (np.abs(np.diff(found.block[start:stop, q:], axis=0)) > 0).any()
            far = np.quantile(np.abs(apart), 0.9) > (limit if driven else max(limit, EXTREME))
            known = not found.excuses(output)[start:stop].all()
            if far and known and _may_be_coarse(found, output, start):
                far = np.median(np.abs(found.errors[start:stop, output])) > limit / 2
            wrong[start:stop, output] = far and known
    return wrong


def _may_be_coarse(found: Residuals, output: int, start: int) -> bool:
    """Whether the output came to row `start` of the block by about its resolution, if at all."""
    before = found.record[: len(found.history) + start + 1]
    steps = np.abs(np.diff(before[:, output]))
    if not (steps > 0).any():  # after a gap, the sensor has been out already
        return bool(np.isnan(before[:-1]).all() or not np.isnan(steps).all())
    return bool(steps[steps > 0][-1] <= sensors.COARSE * sensors.resolution(before[:, output]))


def _unanswered(found: Residuals, noise: Floats, young: bool) -> Flags:
    """An input's few or equal values that make the model err wildly, as no output answers them.

    To a young model, or short of absurd in an input that moves by steps, equal values may as well
    be a step that a slow plant has yet to answer.
    """
    wrong, q, predictor = np.zeros(found.block.shape, dtype=bool), len(noise), found.predictor
    sizes = deviations(predictor.scaling, found.block)
    if (typical(sizes[:, :q]) > FAR).any():
        return wrong
    wild = np.abs(found.errors) > least_limits(noise)
    read = {signal for output in range(q) for signal, _ in predictor.reads(output) if signal >= q}
    for signal in read:
        values, extreme = found.block[:, signal], sizes[:, signal] > EXTREME
        for start, stop in sensors.runs(extreme):
            after = slice(start, stop + predictor.memory)
            before = found.record[: len(found.history) + start, signal]
            absurd = sizes[start, signal] > EXTREME**2
            step = young or (not absurd and sensors.constant_runs(before))
            if stop - start <= LONGEST_GLITCH or (not step and np.ptp(values[start:stop]) == 0):
                felt = wild[after].any() or absurd
                others = deviations(predictor.scaling, found.filled)[:, signal]
                usual = others[others <= EXTREME].max(initial=_STILL * extreme.all())
                apart = _STILL <= usual < sizes[start, signal] / FAR
                answered = (sizes[after, :q] > FAR).any()
                wrong[start:stop, signal] = felt and apart and not answered
    return wrong


def _dead(found: Residuals, noise: Floats) -> Flags:
    """Long runs of mostly wild values that are mere noise, where the model expects a response."""
    wrong, limits = np.zeros(found.errors.shape, dtype=bool), found.limits(noise)
    wild, q = np.abs(found.filtered(limits)) > limits, len(noise)
    for output, unit in enumerate(units(found.predictor)):
        for start, stop in sensors.runs(wild[:, output], bridge=sensors.LONG // 4):
            if wild[start:stop, output].sum() < max(sensors.LONG, (stop - start) / 3):
                continue
            rows = start + np.flatnonzero(~np.isnan(found.errors[start:stop, output]))
            expected = free_run(found, start, output)[rows].std() / unit > limits[output] / 3
            values = found.block[rows, output] - np.median(found.block[rows, output])
            white = np.mean(np.sign(values[1:]) != np.sign(values[:-1])) > 0.35
            if expected and white and not found.excuses(output)[rows].all():
                everywhere = len(found.history) + rows
                wrong[rows, output] = sensors.is_noise(found.record, output, q, everywhere, True)
    return wrong


def _outliers(found: Residuals, noise: Floats, young: Flags) -> Flags:
    """Bursts that are wild beside the block's other errors, and beyond what the model doubts."""
    lately = np.minimum(typical(found.errors), typical(found.filtered(found.limits(noise))))
    wrong = found.bursts(np.maximum(found.limits(np.maximum(noise, lately)), young * FAR))
    for output in np.flatnonzero(young):
        for start, stop in sensors.runs(wrong[:, output]):
            wrong[start:stop, output] = stop - start <= LONGEST_GLITCH
    return found.beyond_doubt(wrong, noise)


def _is_at_rest(found: Residuals) -> bool:
    """Whether inputs that once moved have long stood still, and the model expects no motion."""
    predictor, q = found.predictor, found.errors.shape[1]
    inputs, (offsets, gains) = found.filled[:, q:], predictor.scaling[:, q:]
    if len(gains) < inputs.shape[1] or (np.abs(inputs[0] - inputs[-1]) * gains > _STILL).any():
        return False
    if not has_moved(offsets, gains).any() or (np.ptp(inputs, axis=0) * gains > _STILL).any():
        return False
    mature = min(posterior.rows for posterior in predictor.posteriors) >= MATURE
    if not mature or np.isnan(found.record[:, q:]).all(axis=1).mean() > 0.25:
        return False
    late = free_run(found, 0, slice(None))[len(found.errors) // 2 :]
    return bool((np.ptp(late, axis=0) <= _STILL / 10 * units(predictor)).all())


def _is_constant(record: Floats) -> bool:
    return bool((record[-1] == record[0]).all() and (record == record[0]).all())

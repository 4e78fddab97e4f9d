"""The screening of a new block, and of the retained samples with hindsight before a refit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.core import WILD, WILD_SHARE
from streamgp.models.interface import Model, without_gaps
from streamgp.online import sensors
from streamgp.online.block import BLOCK, Block
from streamgp.online.entry import Entry
from streamgp.online.screening import EXTREME, Finding, Screen, usual
from streamgp.selection.data import EstimationData, has_moved

_STILL = 0.1  # a signal's range at rest, in its standard deviations
_DISTURBED = 2.0  # a ratio of mean square errors


class Screened(NamedTuple):
    """A block in which what was bad has become gaps."""

    block: Block  # to learn. Wild values at its end, which may yet prove good, are gaps too
    record: Floats  # the same with those values
    filled: Floats  # that record without gaps
    errors: Floats  # (n, q): the leaders' cores', one step ahead
    resting: Flags  # (q,): whether it can teach an output nothing
    findings: list[Finding]  # with sample numbers for rows; some may lie before the block


def screen_block(judge: Model, leaders: Sequence[Entry], block: Block) -> Screened:
    """The end of the block before is judged again, now that what followed it is known.

    With no `leaders`, every value is believed.
    """
    first, q, record = block.first, len(judge.outputs), block.record.copy()
    back = max(min(BLOCK // 2, first - judge.memory, block.age), 0)
    screen = Screen(judge, block.state(judge, back), record, first - back)
    centre, spread = judge.scales(record.shape[1])
    judges = [output for output, leader in enumerate(leaders) if leader.can_judge]
    inputs = np.abs(record[first - back :, q:] - centre[q:]) > EXTREME * spread[q:]
    if judges and inputs.any():
        moved = np.flatnonzero(has_moved(*judge.scaling))
        settled = all(leader.is_mature for leader in leaders)
        screen.stray_values(np.array([centre, spread]), moved[moved >= q].tolist(), settled)
    for output in judges:
        values, noise = record[first - back :, output], leaders[output].noise_std
        if repeats := (values[1:] == values[:-1]).any():
            screen.copies(output)
        large = np.abs(screen.errors[:, output]) > WILD / 3 * noise
        if leaders[output].is_mature and (repeats or large.sum() >= sensors.LONG):
            screen.failed_sensor(output, noise)
        if large.any() and (np.abs(screen.errors[:, output]) > WILD * noise).any():
            screen.bad_values(output, noise)

    rows = slice(first - back, None)
    latest = without_gaps(record[rows], screen.means, block.filled[max(rows.start - 1, 0)])
    filled = np.concatenate([block.filled[: rows.start], latest])
    resting, disturbed = _resting(screen, leaders, block._replace(record=record), filled)
    kept, findings = record.copy(), []
    for signal, reason, places in screen.findings:
        if reason == "open":
            kept[places, signal] = block.record[places, signal]
        else:
            findings.append(Finding(signal, reason, places + block.time - first))
    for output in np.flatnonzero(disturbed).tolist():  # these values stay, but are not retained
        measured = np.flatnonzero(~np.isnan(kept[first:, output]))
        findings.append(Finding(output, "disturbed", block.time + measured))
    filled = np.where(np.isnan(kept), filled, kept)
    learned = Block(record, filled[:first], block.time, block.age)
    return Screened(learned, kept, filled, screen.errors[first:], resting, findings)


def _resting(
    screen: Screen, leaders: Sequence[Entry], block: Block, filled: Floats
) -> tuple[Flags, Flags]:
    """Whether inputs that once moved have long stood still, and the model expects no motion.

    Weights that went on learning there would take a slow disturbance for the plant. A disturbed
    block is set aside, so that no refit does either.
    """
    q, record, (centre, gains) = len(screen.judge.outputs), block.record, screen.judge.scaling
    resting = np.full(q, (record[-1] == record[0]).all() and (record == record[0]).all())
    disturbed = np.zeros(q, dtype=bool)
    inputs = filled[:, q : len(gains)] * gains[q:]
    if block.age < block.first or (np.abs(inputs[0] - inputs[-1]) > _STILL).any():
        return resting, disturbed
    if len(gains) < filled.shape[1] or not has_moved(centre, gains)[q:].any():
        return resting, disturbed
    if (np.ptp(inputs, axis=0) > _STILL).any() or np.isnan(record[:, q:]).all(axis=1).mean() > 0.25:
        return resting, disturbed
    for output, leader in enumerate(leaders):
        late = screen.free_run(output, block.first, len(record))[len(block.values) // 2 :]
        if leader.is_mature and np.ptp(late) * gains[output] <= _STILL / 10:
            resting[output], errors = True, screen.errors[block.first :, output]
            limit = max(_DISTURBED * leader.noise_std**2, (_STILL / 10 / gains[output]) ** 2)
            disturbed[output] = np.nansum(errors**2 - limit) > 0
    return resting, disturbed


def review(
    judge: Model, leaders: Sequence[Entry], sample: EstimationData, whole: bool
) -> list[Finding]:
    """What is bad in the retained samples, by sample number.

    The first of them met a model too young to judge them. A `whole` record is one plant, so a long
    stretch that disagrees with the rest is bad too. A live stream leaves that to its change test.
    """
    record, screens = sample.record.copy(), []
    low, centre, high = _ranges(record)
    for span in sample.spans:
        # At rest at the median, since the first value may be the wrong one.
        opening = np.sort(record[span][:3], axis=0)[min(1, span.stop - span.start - 1), None]
        screens.append(screen := Screen(judge, judge.start(opening), record[span], 0))
        screen.stray_values(
            np.array([centre, (high - low) / 2]), np.flatnonzero(high > low).tolist()
        )
    spoilt = any(screen.findings for screen in screens)  # such values have ruined the judge
    for output, leader in enumerate(leaders):
        for screen in screens:
            screen.copies(output)
        if leader.can_judge and not spoilt:
            _review_output(screens, output, whole)
    return [
        Finding(signal, reason, sample.times[span][rows])
        for screen, span in zip(screens, sample.spans, strict=True)
        for signal, reason, rows in screen.findings
        if not (whole and reason == "open")
    ]


def _review_output(screens: list[Screen], output: int, whole: bool) -> None:
    judge = screens[0].judge
    errors = np.concatenate([screen.errors[:, output] for screen in screens])
    noise = usual(errors, spread := 1.0 / judge.scaling[1, output])
    limit, q = max(WILD / 2 * noise, WILD_SHARE * spread), len(judge.outputs)
    calm = [screen.record[:, q:].copy() for screen in screens]
    for inputs, screen in zip(calm, screens, strict=True):
        for start, stop in screen.stretches(output, limit):
            inputs[max(start - sensors.LONG, 0) : stop] = np.nan  # an output answers late
    for screen in screens:
        screen.failed_sensor(output, noise)
        screen.bad_values(output, noise)
        for start, stop in screen.stretches(output, limit) if whole else ():
            if sensors.within(screen.record[start:stop, q:], np.concatenate(calm)):
                screen.blank(output, "upset", np.arange(start, stop))


def _ranges(record: Floats) -> Floats:
    """(3, S): each signal's third lowest level, its median and its third highest level."""
    found = np.zeros((3, record.shape[1]))
    for column, values in zip(found.T, record.T, strict=True):
        if len(levels := np.unique(values[~np.isnan(values)])):
            column[:] = levels[len(levels) // 2]
            column[::2] = levels[[2, -3]] if len(levels) >= 16 else levels[[0, -1]]
    return found

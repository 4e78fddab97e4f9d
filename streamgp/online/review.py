"""Judge the retained samples again before a refit, with hindsight.

The first samples met a model too young to judge them, and one block cannot show what a whole
record does. The samples count as one plant: only a small part can disagree with the rest.
"""

from collections.abc import Iterator

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.step import WILD, WILD_SHARE
from streamgp.online import sensors
from streamgp.online.outliers import Residuals, least_limits, typical, units
from streamgp.online.screening import MATURE, can_judge
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.folds import fold_learners, leaving_out

_PIECE = 1000  # rows after which the filter believes the record again; off the blocks' grid
_MEMORABLE = range(MATURE, 8 * MATURE + 1)  # rows, of which a model can learn a burst by heart
_CHUNK = 32  # rows
_FEWEST_CHUNKS = 3  # of an upset
# A ratio of typical errors, and the least error in standard deviations, that make an upset. A
# stream can spare its opening more easily than a record any of its parts.
_IN_A_RECORD, _IN_AN_OPENING = (3.5, WILD_SHARE), (2.0, WILD_SHARE / 10)


def review(
    predictor: LagGP, sample: EstimationData, untested: int | None
) -> Iterator[tuple[Flags, str]]:
    """Flags (n, S) or (n, q) of what to set aside, each with its reason.

    Upsets are sought before sample `untested`. The later ones have passed the test for a change.
    With None, the plant may just have changed, and only values that stand still are sought.
    """
    record, q = sample.record.copy(), sample.outputs

    def blanked(wrong: Flags) -> Flags:
        wrong &= ~np.isnan(record[:, : wrong.shape[1]])
        record[:, : wrong.shape[1]][wrong] = np.nan
        return wrong

    if (record[1:, :q] == record[:-1, :q]).any():
        for test, reason in ((sensors.held, "held"), (sensors.frozen, "failed")):
            yield blanked(np.column_stack([test(record, o, q) for o in range(q)])), reason
    if untested is None:
        return
    gross, is_output = blanked(sensors.gross(record, q)), np.arange(record.shape[1]) < q
    yield gross & is_output, "outlier"
    yield gross & ~is_output, "glitch"
    if not can_judge(predictor) or gross.any():  # those have spoilt the model
        return
    pieces = list(_residuals(predictor, record, sample))
    errors = np.full((len(record), q), np.nan)
    for rows, piece in pieces:
        errors[rows] = piece.errors
    errors[sample.age < predictor.memory] = np.nan  # there the lags are only guessed
    early, upsets = (sample.times < untested) & (sample.times >= 0), np.zeros(errors.shape, bool)
    ratio, least = _IN_A_RECORD if early[-1] else _IN_AN_OPENING
    for output, unit in enumerate(units(predictor) if early.any() else ()):
        floor = max(least, sensors.resolution(record[:, output]) / unit)
        found = _upsets(errors[:, output], record[:, q:], ratio, floor)
        upsets[:, output] = found if early[-1] else early & np.logical_and.accumulate(found)
    outliers, noise = np.zeros(errors.shape, dtype=bool), _noise(errors)
    for rows, piece in pieces:
        if (np.abs(piece.errors) > least_limits(noise)).any():
            outliers[rows] = piece.bursts(piece.limits(np.maximum(noise, typical(piece.errors))))
    yield blanked(upsets), "upset"
    yield blanked(outliers), "outlier"
    if len(sample) in _MEMORABLE:
        yield blanked(_masked(predictor, record, sample)), "outlier"


def _masked(predictor: LagGP, record: Floats, sample: EstimationData) -> Flags:
    """Bursts that the model has learned by heart: each fold is judged by the others' weights."""
    pairs = [(each.structure, each.active) for each in predictor.posteriors]
    learners = [leaving_out(fold_learners(*pair, sample, record)) for pair in pairs]
    found = np.zeros((len(record), sample.outputs), dtype=bool)
    for (start, stop), *others in zip(sample.folds, *learners, strict=True):
        judge = LagGP([each.posterior() for each in others])
        noise = np.sqrt([each.noise for each in judge.posteriors])
        for rows, piece in _residuals(judge, record, sample):
            wild = (np.abs(piece.errors) > least_limits(noise)).any()
            if wild and rows.start < stop and start < rows.stop:
                limits = piece.limits(np.maximum(noise, typical(piece.errors)))
                found[rows] |= piece.beyond_doubt(piece.bursts(limits), noise)
    return found


def _residuals(
    predictor: LagGP, record: Floats, sample: EstimationData
) -> Iterator[tuple[slice, Residuals]]:
    lead = max(predictor.memory, sensors.LONG)
    for span in sample.spans:
        # At rest at the median, since the first value may be the wrong one.
        opening = np.sort(record[span][:3], axis=0)[min(1, span.stop - span.start - 1), None]
        history = predictor.at_rest(opening, lead)
        before = np.full_like(history, np.nan)
        for start in range(span.start, span.stop, _PIECE):
            rows = slice(start, min(start + _PIECE, span.stop))
            piece = Residuals.of(predictor, history, np.concatenate([before, record[rows]]))
            before = piece.record[-lead:]
            history = np.clip(np.nan_to_num(piece.filled[-lead:]), -1e100, 1e100)
            yield rows, piece


def _noise(errors: Floats) -> Floats:
    """(q,): the root mean square of those errors that are not wild beside it.

    From the median upwards, it takes in a heavy tail, and stops where wild values stand apart.
    """
    noise, sizes = typical(errors), np.abs(errors)
    for _ in range(8):
        tame = sizes <= np.maximum(WILD / 2 * noise, WILD_SHARE)
        squares = np.where(tame, sizes, 0.0) ** 2
        noise = np.sqrt(squares.sum(axis=0) / np.maximum(tame.sum(axis=0), 1))
    return noise


def _upsets(errors: Floats, inputs: Floats, ratio: float, least: float) -> Flags:
    """Stretches that the model explains far worse than twice as many rows with inputs alike."""
    found, count = np.zeros(len(errors), dtype=bool), len(errors) // _CHUNK
    if count < 3 * _FEWEST_CHUNKS or not inputs.shape[1]:
        return found
    chunks = np.sort(np.abs(errors[: count * _CHUNK]).reshape(count, _CHUNK), axis=1)
    measured = np.count_nonzero(~np.isnan(chunks), axis=1)
    sizes = np.where(measured >= _CHUNK // 4, chunks[np.arange(count), measured // 2], np.nan)
    if np.isnan(sizes).all():
        return found
    bad = sizes > max(ratio * np.nanmedian(sizes), least)
    if not bad.any() or bad.sum() > count / 3:
        return found
    steps = np.nan_to_num(np.abs(np.diff(inputs, axis=0, prepend=inputs[:1])))
    motion = steps[: count * _CHUNK].reshape(count, _CHUNK, -1).mean(axis=1)
    for first, last in sensors.runs(bad, bridge=1):
        if bad[first:last].sum() < _FEWEST_CHUNKS:
            continue
        own = motion[first:last].mean(axis=0)
        alike = (motion >= 0.7 * own).all(axis=1) & ~np.isnan(sizes)
        if (alike & ~bad).sum() < 2 * (last - first):
            continue
        good = inputs[: count * _CHUNK][np.repeat(alike & ~bad, _CHUNK)]
        known = sensors.familiar(inputs[first * _CHUNK : last * _CHUNK], good).mean() > 0.9
        if known and np.nanmedian(sizes[first:last]) > ratio * np.median(sizes[alike]):
            # Its ends lie within the neighbours, and unscored rows next to it may belong to it.
            scored = np.flatnonzero(~np.isnan(sizes[: max(first - 1, 0)]))
            start = (scored[-1] + 1) * _CHUNK if len(scored) else 0
            found[start : (last + 1) * _CHUNK if last + 1 < count else None] = True
    return found

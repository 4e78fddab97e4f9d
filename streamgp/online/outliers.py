"""Turn values that no plant produced into gaps: outliers, error codes and frozen sensors."""

from itertools import pairwise

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.models.lag_gp import bands
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.step import WILD, WILD_SHARE
from streamgp.selection.data import EstimationData, has_moved
from streamgp.signals.taps import complete_rows

MOST_OUTLIERS = 6  # in one block; more than that is the plant, not the sensor
_EXTREME = 8.0  # standard deviations
_ABSURD = 50.0  # standard deviations
_LONGEST_GLITCH = 3  # wrong values close together
_LONGEST_BURST = 128  # samples of a block
_FROZEN = 32  # equal values in a row
_CHUNK, _START_UP = 64, 512  # samples


def screen(
    predictor: LagGP, history: Floats, record: Floats, active: bool
) -> tuple[Floats, Floats]:
    """If `active`, blank what is wrong in the part of `record` after the history's length.

    A value is blamed for a wild error only if the errors that follow are ordinary without it.
    Returns the innovations (n, q), standardised, and the record with its gaps filled.
    """
    first = len(history)
    if active:
        _blank_input_codes(predictor, record[first:])
    errors, filled, wild = _innovations(predictor, history, record)
    if active and _blank_frozen(predictor, record, errors):
        errors, filled, wild = _innovations(predictor, history, record)
    repaired, unproven = record, 0
    for _ in range(MOST_OUTLIERS * active):
        if not wild.any() or unproven == _LONGEST_GLITCH:
            break
        t, output = map(int, np.argwhere(wild)[0])
        row, column = _suspect(predictor, repaired, first + t, output)
        repaired, unproven = repaired.copy(), unproven + 1
        scaling = predictor.posteriors[output].structure.scaling
        repaired[_burst(scaling, record, min(first, row), row, column), column] = np.nan
        # Errors after a blanked output can be checked; those after a blanked input cannot.
        *outcome, wild = _innovations(
            predictor, history, repaired, record if column == output else None
        )
        if not wild[t : t + predictor.memory + 2].any() and wild.sum() <= 4 * MOST_OUTLIERS:
            record[:], (errors, filled), unproven = repaired, outcome, 0
    return errors, filled


def _blank_input_codes(predictor: LagGP, block: Floats) -> None:
    """Blank an input's absurd and equal values, if the outputs take no notice of them."""
    outputs, (offsets, gains) = len(predictor.posteriors), predictor.posteriors[0].structure.scaling
    size = np.abs(block[:, : len(gains)] - offsets) * gains
    if (size > _ABSURD).any() and not (size[:, :outputs] > _EXTREME).any():
        for column in outputs + np.flatnonzero(has_moved(offsets, gains)[outputs:]):
            absurd = size[:, column] > _ABSURD
            if absurd.sum() > 1 and np.ptp(block[absurd, column]) == 0:
                block[absurd, column] = np.nan


def _innovations(
    predictor: LagGP, history: Floats, record: Floats, complete_as: Floats | None = None
) -> tuple[Floats, Floats, Flags]:
    first, posteriors = len(history), predictor.posteriors
    mean, filled = predictor.fill(history, record[first:])
    gains = np.array([1.0 / posterior.structure.scale for posterior in posteriors])
    errors = np.clip((record[first:, : len(gains)] - mean) * gains, -1e100, 1e100)
    least = [max(WILD * np.sqrt(posterior.noise), WILD_SHARE) for posterior in posteriors]
    wild = np.abs(errors) > least
    if wild.any():  # rare, so the costly predictive variance can wait until here
        source = record if complete_as is None else complete_as
        for flags, posterior in zip(wild.T, posteriors, strict=True):
            flags &= complete_rows(source, posterior.structure.reads)[first:]
        spread = np.sqrt(bands.variance(posteriors, filled, ~np.isnan(errors), 1)) * gains
        wild &= np.abs(errors) > WILD * np.minimum(spread, 1.0)
    return errors, filled, wild


def _suspect(predictor: LagGP, record: Floats, t: int, output: int) -> tuple[int, int]:
    """An extreme input in the window, if there is one; otherwise the output itself."""
    outputs, start = len(predictor.posteriors), t + 1 - predictor.memory
    scaling = predictor.posteriors[output].structure.scaling[:, outputs:]
    inputs = record[start : t + 1, outputs : outputs + scaling.shape[1]]
    size = np.nan_to_num(np.abs(inputs - scaling[0]) * scaling[1])
    if size.max(initial=0.0) < _EXTREME:
        return t, output
    row, column = np.unravel_index(size.argmax(), size.shape)
    return start + int(row), outputs + int(column)


def _burst(scaling: Floats, record: Floats, first: int, row: int, column: int) -> Ints:
    """The suspect's row; or if its value is absurd, as from a failed sensor, all such rows."""
    offset, gain = scaling[:, column]
    absurd = first + np.flatnonzero(np.abs(record[first:, column] - offset) * gain > _ABSURD)
    one_code = (record[absurd, column] == record[row, column]).all()
    return (
        absurd if row in absurd and (one_code or len(absurd) <= _LONGEST_BURST) else np.array([row])
    )


def _blank_frozen(predictor: LagGP, record: Floats, errors: Floats) -> bool:
    """Blank runs of equal outputs through which the model expects them to move. True if any."""
    found, first = False, len(record) - len(errors)
    for output, posterior in enumerate(predictor.posteriors):
        values = record[first:, output]
        repeats = values[1:] == values[:-1]
        if np.count_nonzero(repeats) < _FROZEN:
            continue
        edges = np.flatnonzero(np.concatenate(([True], ~repeats, [True])))
        low, high = np.nanmin(record[:, output]), np.nanmax(record[:, output])
        for start, stop in pairwise(edges.tolist()):
            # At an end of its range, a sensor that stands still may be saturated.
            if stop - start > _FROZEN and (low == high or low < values[start] < high):
                typical = np.median(np.abs(errors[start:stop, output]))
                if typical > max(3 * np.sqrt(posterior.noise), WILD_SHARE):
                    values[start:stop], found = np.nan, True
    return found


def end_of_start_up(predictor: LagGP, sample: EstimationData) -> int | None:
    """The sample after an opening part that the model explains far worse than all the rest.

    The first samples met a model too young to tell an outlier or a change of plant.
    """
    record, outputs = sample.record, sample.outputs
    mean = predictor.fill(predictor.at_rest(record, predictor.memory), record)[0]
    errors = np.clip((record[:, :outputs] - mean) * sample.scaling[1, :outputs], -1e100, 1e100)
    # Just after a start the lags are only guessed, and errors have to be gross to count.
    errors[(sample.age < predictor.memory)[:, None] & (np.abs(errors) < 5)] = np.nan
    chunks = errors[: len(errors) // _CHUNK * _CHUNK].reshape(-1, _CHUNK, outputs) ** 2
    measured = np.maximum(np.count_nonzero(~np.isnan(chunks), axis=1), 1)
    squares = np.nansum(chunks, axis=1) / measured
    for count in range(min(_START_UP // _CHUNK, len(squares) // 2), 0, -1):
        opening, rest = squares[:count], squares[count:]
        usual = np.maximum(np.median(rest, axis=0), 1e-6)
        worse = (opening[-1] > 4 * usual) & (
            opening.mean(axis=0) > 2 * np.maximum(rest.max(axis=0), 2 * usual)
        )
        if worse.any():
            return int(sample.times[: count * _CHUNK + 16].max()) + 1
    return None

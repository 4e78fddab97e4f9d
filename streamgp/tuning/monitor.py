"""Watch the innovations, block by block, for outliers and for a plant that has changed."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.records.taps import complete_rows
from streamgp.sparse import bands
from streamgp.sparse.prediction import Predictor
from streamgp.sparse.step import WILD, WILD_SHARE
from streamgp.sparse.team import Team

MOST_OUTLIERS = 2  # in one block; more than that is the plant, not the sensor
_EXTREME_INPUT = 8.0  # standard deviations
_ABSURD = 50.0  # standard deviations
_LONGEST_BURST = 128  # samples of a block
_ALARM_RATIO = 1.8  # of mean square error to predictive variance
_ALARM_SAMPLES = 768
_TOLERANCE_HALF_LIFE = 32768  # samples
_LEVEL_MEMORY = 1024  # samples


def screen(
    predictor: Predictor, history: Floats, record: Floats, most: int
) -> tuple[Floats, Floats]:
    """Blank up to `most` lone outliers in the part of `record` after the history's length.

    A value is blamed for a wild error only if the errors that follow are ordinary without it.
    Returns the innovations (n, q), standardised, and the record with its gaps filled.
    """
    first = len(history)
    errors, filled, wild = _innovations(predictor, history, record)
    for _ in range(most):
        if not wild.any():
            break
        t, output = map(int, np.argwhere(wild)[0])
        repaired, (row, column) = record.copy(), _suspect(predictor, record, first + t, output)
        repaired[_burst(predictor, record, row, column), column] = np.nan
        outcome = _innovations(predictor, history, repaired, complete_as=record)
        if outcome[2][t : t + predictor.memory + 2].any() or outcome[2].sum() > 16:
            break
        record[:], (errors, filled, wild) = repaired, outcome
    return errors, filled


def _innovations(
    predictor: Predictor, history: Floats, record: Floats, complete_as: Floats | None = None
) -> tuple[Floats, Floats, Flags]:
    first, posteriors = len(history), predictor.posteriors
    mean, filled = predictor.run(history, record[first:])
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


def _suspect(predictor: Predictor, record: Floats, t: int, output: int) -> tuple[int, int]:
    """An extreme input in the window, if there is one; otherwise the output itself."""
    outputs, start = len(predictor.posteriors), t + 1 - predictor.memory
    scaling = predictor.posteriors[output].structure.scaling[:, outputs:]
    inputs = record[start : t + 1, outputs : outputs + scaling.shape[1]]
    size = np.nan_to_num(np.abs(inputs - scaling[0]) * scaling[1])
    if size.max(initial=0.0) < _EXTREME_INPUT:
        return t, output
    row, column = np.unravel_index(size.argmax(), size.shape)
    return start + int(row), outputs + int(column)


def _burst(predictor: Predictor, record: Floats, row: int, column: int) -> Ints:
    """The suspect's row; or if its value is absurd, as from a failed sensor, all such rows."""
    offset, gain = predictor.posteriors[0].structure.scaling[:, column]
    absurd = row + np.flatnonzero(np.abs(record[row:, column] - offset) * gain > _ABSURD)
    return absurd if row in absurd and len(absurd) <= _LONGEST_BURST else np.array([row])


@dataclass(eq=False)
class Monitor:
    """Counts how long the innovations have been larger than the model expects."""

    levels: Floats  # (q,): running mean of the log of the mean square error
    streak: int = 0  # samples in a row in blocks that were surprising
    tolerance: float = 1.0  # raised by each false alarm

    @classmethod
    def of(cls, team: Team, tolerance: float = 1.0) -> "Monitor":
        return cls(np.log([each.noise for each in team.reference.posteriors]), 0, tolerance)

    @property
    def alarmed(self) -> bool:
        return self.streak >= _ALARM_SAMPLES

    def observe(self, team: Team, errors: Floats, complete: Flags, filled: Floats) -> None:
        """Judge one block by its innovations (n, q) and by which of its rows were complete."""
        predictor, count, measured = team.reference, len(errors), ~np.isnan(errors)
        if not measured.any():
            return
        noise = np.array([posterior.residual_noise for posterior in predictor.posteriors])
        rows = complete.sum(axis=0)
        squares = np.where(complete & measured, errors, 0.0) ** 2
        ratios = squares.sum(axis=0) / np.maximum(rows, 1) / noise
        self._follow_noise(team, ratios * noise, rows)
        limit = _ALARM_RATIO * self.tolerance
        if (ratios > limit).any():  # the model may have known that it was on new ground
            units = np.array([posterior.structure.scale for posterior in predictor.posteriors])
            variance = bands.variance(predictor.posteriors, filled, measured, 1) / units**2
            ratios = (squares / np.minimum(variance, 4 * noise)).sum(axis=0) / np.maximum(rows, 1)
        starved = rows < 0.1 * measured.sum(axis=0)  # a signal that the model reads has gone
        surprising = (ratios > limit).any() or (starved.any() and self.tolerance < 4)
        self.streak = self.streak + count if surprising else 0
        self.tolerance **= 0.5 ** (count / _TOLERANCE_HALF_LIFE)

    def _follow_noise(self, team: Team, squares: Floats, rows: Ints) -> None:
        """Let the bands use the recent error level when it is far from the overall one."""
        weights = np.minimum(rows / _LEVEL_MEMORY, 1.0) * (rows >= 16)
        self.levels += weights * (np.log(np.maximum(squares, 1e-300)) - self.levels)
        for level, learner, posterior in zip(
            np.exp(self.levels).tolist(), team.learners, team.reference.posteriors, strict=True
        ):
            # A young model's old weights err more than its current ones.
            mature = posterior.rows > max(4 * len(posterior.rotated), _LEVEL_MEMORY / 2)
            usual = 0.5 < level / posterior.residual_noise < 1.5
            learner.stated_noise = level if mature and not usual else 0.0

    def dismiss(self) -> None:
        """The alarm was not a change of plant."""
        self.streak, self.tolerance = 0, 2 * self.tolerance

"""The test for a change of one output's plant, and which retained samples a change outdates."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Flags, Floats, kernel
from streamgp.models.cusum import evidence
from streamgp.online.entry import Entry
from streamgp.online.sensors import within
from streamgp.selection.data import EstimationData
from streamgp.selection.validation import rms

_ALARM, _LARGEST = 50.0, 60.0  # levels of the sum
# The scale of the innovations when all is well, over their std, and the factor on it that is
# looked for. The sum rises where Gaussian innovations are over about 1.15 times the usual.
_SCALE, _WIDER = 0.75, 1.5
_FEWEST = 192  # samples since the onset, for a refit
_LEVEL_MEMORY = 1024  # samples
_PIECE, _CONFLICT = 512, 1.15  # rows, and a ratio of RMS errors on them


@dataclass(eq=False)
class ChangeTest:
    """A CUSUM on the leader's innovations. It decides nothing: an alarm only adds entries."""

    total: float = 0.0
    onset: int = 0  # the sample after the sum was last low
    answered: int = 0  # the sample of the latest refit for an alarm
    level: float = 0.0  # the innovations' std, if a refit could not bring it down to the usual

    @property
    def raised(self) -> bool:
        return self.total >= _ALARM

    def wants_refit(self, now: int) -> bool:
        """While the alarm lasts, again whenever the samples since the onset have doubled."""
        return self.raised and now - self.onset >= max(_FEWEST, 2 * (self.answered - self.onset))

    def update(self, errors: Floats, noise_std: float, time: int) -> None:
        """Take in the innovations (n,) of a block that starts at sample `time`."""
        self.total, calm = _add_up(self.total, errors / (_SCALE * noise_std))
        self.onset = time + calm if calm else self.onset
        if 0 < _CONFLICT * rms(errors) < self.level:  # were it to rise too, it would hide a drift
            share = min(np.count_nonzero(~np.isnan(errors)) / _LEVEL_MEMORY, 1.0)
            self.level = self.level ** (1 - share) * rms(errors) ** share

    def reset(self, now: int) -> None:
        self.total, self.onset = 0.0, now


@kernel
def _add_up(total: float, innovations: Floats) -> tuple[float, int]:
    """The sum after them, and how many had come when it was last under half the alarm.

    The last zero would often lie before the change, and a few old samples spoil a new model.
    """
    calm = 0
    for t, z in enumerate(innovations):
        if not np.isnan(z):
            total = min(max(total + evidence(z, z, _WIDER), 0.0), _LARGEST)
        if total < _ALARM / 2:
            calm = t + 1
    return total, calm


def outdated(sample: EstimationData, entry: Entry, since: int) -> Flags:
    """(n,): the retained rows before sample `since` that belong to another plant than the later.

    The entry errs on them clearly more than on the later ones, at the same levels of the inputs.
    """
    measured, inputs = ~np.isnan(sample.record[:, entry.output]), sample.record[:, sample.outputs :]
    earlier, later = measured & (sample.times < since), measured & (sample.times >= since)
    found = np.zeros(len(sample), dtype=bool)
    if not (earlier.any() and later.any() and within(inputs[later], inputs[earlier])):
        return found
    errors = entry.errors_on(sample.reaching(entry.core.reference.memory), free=False)
    usual = max(rms(errors[later]), entry.noise_std * sample.scaling[1, entry.output])
    for rows in np.array_split(np.flatnonzero(earlier), -(-earlier.sum() // _PIECE)):
        found[rows] = rms(errors[rows]) > _CONFLICT * usual and within(inputs[rows], inputs[later])
    return found

"""One output's ensembles, and the one rule by which their lead changes.

An entry's score is the log of its RMS error, averaged over one step and the free run, and over
blocks with fading weights. Its deficit is its score less the leader's. It takes the lead when

    deficit + MARGIN + UNCERTAINTY · (1 / sqrt(its rows) - 1 / sqrt(the leader's rows)) < 0

since a model that has learned less must be clearly better on the latest samples. Only a former
plant gains by having learned more: a rival's rows may be of two plants.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Floats
from streamgp.online.block import BLOCK, Block
from streamgp.online.entry import Entry
from streamgp.selection.data import EstimationData
from streamgp.selection.validation import rms

MARGIN, UNCERTAINTY = 0.01, 4.0
MOST_FORMER = 4
_MEMORY = 1024  # samples
HOPELESS = 0.5  # the largest deficit, so that a plant that returns is soon back in the lead
_TRIAL = range(2048, 16384)  # samples for which a rival is kept: if it is behind, and at most
_LOOK_BACK = 8 * BLOCK  # samples between trials of former plants, while all is well
_SETBACK = 0.1  # in the score
_TELLING = 4096  # retained rows on which a newcomer is compared with the leader


@dataclass(eq=False)
class Pool:
    entries: list[Entry]  # the leader, then former plants, then rivals
    driven: bool  # whether the plant has inputs

    @property
    def leader(self) -> Entry:
        return self.entries[0]

    @property
    def contenders(self) -> list[Entry]:
        """The entries that may predict the next samples well."""
        return [self.leader, *(each for each in self.entries[1:] if each.deficit < HOPELESS)]

    @property
    def predicting(self) -> list[Entry]:
        """The leader, and the entries that are ahead of it although they do not lead."""
        return [self.leader, *(each for each in self.entries[1:] if each.deficit <= 0)]

    def learn(self, block: Block, errors: Floats, forgetting: float, alert: bool) -> None:
        """Score a block and then learn it. `errors` (n,) are those of the leader's core.

        Unless `alert`, former plants that were far off are tried on few blocks.
        """
        awake = self.entries if alert or not block.time % _LOOK_BACK else self.contenders
        found = {entry: entry.errors(block, False) for entry in awake if len(awake) > 1}
        if found and (count := np.count_nonzero(~np.isnan(errors))):
            scores = [self._score(entry, block, own) for entry, own in found.items()]
            for entry, score in zip(awake, scores, strict=True):
                change = (score - scores[0] - entry.deficit) * -math.expm1(-count / _MEMORY)
                entry.deficit = min(entry.deficit + change, HOPELESS)
        for entry in awake:
            own = errors if entry is self.leader else found[entry][0]
            weight = entry.weight_of(block, own)
            if weight < 1:  # it may be the nearest to the plant, but it is not this plant
                entry.deficit = HOPELESS if entry.former else max(entry.deficit, 0.0)
            entry.learn(block, 0.0 if entry.former else weight, forgetting)
        self._drop_rivals(block.stop)

    def winner(self) -> Entry | None:
        """The entry that should take the lead, if any."""

        def cost(entry: Entry) -> float:
            rows = entry.core.rows if entry.former else min(entry.core.rows, self.leader.core.rows)
            handicap = UNCERTAINTY / math.sqrt(rows + 1.0)
            return entry.deficit + handicap + MARGIN * (entry is not self.leader)

        best = min(self.entries, key=cost)
        return None if best is self.leader else best

    def promote(self, entry: Entry, now: int, frozen: bool) -> None:
        """The leader becomes a former plant if `frozen`, and otherwise a rival."""
        old, lead = self.leader, entry.deficit
        if frozen:
            old.core.expect(0.0)
        old.former, old.joined, old.refit, entry.former = bool(frozen), now, -1, False
        earlier = sorted((e for e in self.entries[1:] if e.former), key=lambda e: -e.core.rows)
        dropped = [entry, *earlier[MOST_FORMER - frozen :]]
        others = [each for each in self.entries if each not in dropped]
        self.entries = [entry, *sorted(others, key=lambda each: not each.former)]
        for each in self.entries:
            each.deficit = min(each.deficit - lead, HOPELESS)
        self._drop_rivals(now)

    def add(self, entries: list[Entry]) -> None:
        """Newcomers take the place of all earlier rivals."""
        self.entries[1:] = [each for each in self.entries[1:] if each.former] + entries

    def keep_better_mean(self, tuned: Entry, data: EstimationData) -> None:
        """Take the weights of an entry with the leader's features, if they are clearly better.

        Weights that were refined on the free run can beat least squares on any amount of data.
        """
        leader = self.leader
        if deficit_on(data, tuned, leader, (True,)) < -_SETBACK:
            leader.core.keep_mean(tuned.core)
            for ours, theirs in zip(leader.members, tuned.members, strict=True):
                theirs.state = ours.state
            leader.members = tuned.members

    def _drop_rivals(self, now: int) -> None:
        self.entries[1:] = [each for each in self.entries[1:] if _stays(each, now)]

    def _score(self, entry: Entry, block: Block, one_step: Floats) -> float:
        unit = max(1.0 / each.core.reference.scaling[1, entry.output] for each in self.entries)
        runs = [entry.combined(one_step, False, unit)]
        if self.driven:  # with no input, a long free run says nothing
            runs.append(entry.combined(entry.errors(block, True), True, unit))
        return _score(runs)


def deficit_on(
    data: EstimationData, entry: Entry, leader: Entry, free: Sequence[bool] = (False, True)
) -> float:
    """An entry's deficit on the most telling of some retained samples."""
    data = data.most_telling(_TELLING)
    reach = max(each.core.reference.memory for each in (entry, leader))
    data = data.reaching(min(reach, int(data.age.max()) // 2))
    ours, theirs = ([e.errors_on(data, each) for each in free] for e in (entry, leader))
    return min(_score(ours) - _score(theirs), HOPELESS)


def _score(runs: list[Floats]) -> float:
    return sum(math.log(rms(errors) + 1e-12) for errors in runs) / len(runs)


def _stays(entry: Entry, now: int) -> bool:
    longest = _TRIAL.start if entry.deficit > 0 else _TRIAL.stop
    return entry.former or (entry.deficit < HOPELESS and now - entry.joined < longest)

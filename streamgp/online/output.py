"""All that the stream keeps for one output. Nothing here touches another output."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamgp.models.core import LONGEST_GLITCH, WILD_SHARE, Trust
from streamgp.online.change import ChangeTest, outdated
from streamgp.online.entry import Entry
from streamgp.online.ledger import Ledger
from streamgp.online.pool import Pool
from streamgp.online.review import Screened
from streamgp.online.schedule import Schedule
from streamgp.online.screening import FAR
from streamgp.online.segments import RetainedSegments
from streamgp.online.sensors import LONG
from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.selection.refit import WarmStart

_SETTLING = 2048  # samples after a change, in which a former plant is tried on every block
_CHANGED = "the plant changed or drifted; the earlier model is kept in case it returns"
_RETURNED = "an earlier plant returned, and its model with it"


@dataclass(eq=False)
class Output:
    pool: Pool
    test: ChangeTest = field(default_factory=ChangeTest)
    schedule: Schedule = field(default_factory=Schedule)
    ledger: Ledger = field(default_factory=Ledger)
    warm_starts: list[WarmStart] = field(default_factory=list)
    changed: int = 0  # the sample at which its plant last changed

    @property
    def leader(self) -> Entry:
        return self.pool.leader

    def trust(self, now: int) -> Trust:
        """Until their block is screened, values are judged by what was found in the latest ones.

        One value cannot show whether it is a spike or a jump. It is believed unless it is far
        out, or there have lately been spikes.
        """
        found = self.ledger.by_reason.items()
        ago = {reason: now - ranges[-1][1] for reason, (_, ranges) in found if ranges}
        if ago.get("failed", np.inf) < LONG:
            return Trust(np.inf, WILD_SHARE, True)
        least = WILD_SHARE if ago.get("outlier", np.inf) < _SETTLING else FAR
        return Trust(LONGEST_GLITCH * self.leader.can_judge, least, ago.get("held", np.inf) < LONG)

    def learn(self, screened: Screened, number: int, forgetting: float, watching: bool) -> None:
        """Take in a block as the output of that number. If `watching`, test it for a change."""
        block, test, leader = screened.block, self.test, self.leader
        errors, resting = screened.errors[:, number], bool(screened.resting[number])
        signals = [number, *range(len(screened.resting), block.record.shape[1])]
        self.schedule.watch(screened.record[block.first :, signals], block.stop, resting)
        if resting:
            for entry in self.pool.contenders:
                entry.learn(block, 0.0, forgetting)
            return
        errors = np.where(leader.has_inputs(block), errors, np.nan)  # a gap is no change of plant
        if watching and leader.can_judge:
            test.update(errors, leader.noise_std, block.time)
        alert = test.raised or block.time - self.schedule.origin < _SETTLING
        self.pool.learn(block, errors, forgetting, alert and watching)
        if test.raised:  # an old reference lacks what the latest blocks have taught
            leader.core.renew()
        self.expect(test.level)

    def add_inputs(self, signals: int, count: int) -> None:
        """Append inputs to so many signals."""
        self.pool.driven = True
        self.schedule.add_signals(len(self.schedule.lately) or signals, count)
        for entry in self.pool.entries:
            for member in entry.members:
                member.widen(count)

    def holding(self, taught: Entry, ledger: Ledger, now: int, options: Options) -> "Output":
        """One whose leader has learned only what a fork of it was taught, in so many samples."""
        leader = replace(self.leader.cleared().merged(taught), time=now)  # a fork only if it is one
        leader.core.renew()
        self.schedule.advance(now, options)
        pool = Pool([leader, *self.pool.entries[1:]], self.pool.driven)
        return replace(self, pool=pool, ledger=ledger, test=ChangeTest(onset=now))

    def wants_refit(self, now: int) -> bool:
        return self.schedule.is_due(now) or self.test.wants_refit(now)

    def expect(self, level: float) -> None:
        """Take innovations of this std as usual, if that is more than the leader has learned."""
        if level:
            stated = [entry.core.expect(level) for entry in self.pool.entries if not entry.former]
            self.test.level = level * stated[0]

    def holds_all(self, kept: RetainedSegments, sample: EstimationData) -> bool:
        """Whether the retained samples hold about all that the leader has learned."""
        measured = np.count_nonzero(~np.isnan(sample.record[:, self.leader.output]))
        return (kept.complete and not self.changed) or bool(measured >= 0.9 * self.leader.core.rows)

    def forget_outdated(
        self, kept: RetainedSegments, outputs: int, entry: Entry | None = None
    ) -> bool:
        """Blank the retained samples of plants before the leader's, or before an entry's.

        Returns whether there were any.
        """
        entry, since = (entry, entry.since) if entry else (self.leader, self.changed)
        if not since or kept.segments[0].start >= since:
            return False
        sample = kept.sample(outputs)
        if len(times := sample.times[outdated(sample, entry, since)]):
            kept.put(entry.output, times, np.nan)
            kept.drop_unmeasured(outputs, since)
        return len(times) > 0

    def change_lead(
        self, kept: RetainedSegments, outputs: int, latest: int, now: int
    ) -> str | None:
        """Let the best entry lead. Returns what to call that in the history, if it was another."""
        if (entry := self.pool.winner()) is None:
            return None
        returned = entry.former
        onset = self.test.onset if self.test.raised else latest * returned
        since = entry.since = max(entry.since, onset)
        mature = self.leader.is_mature  # the errors of a young model may be its own
        changed = self.forget_outdated(kept, outputs, entry) and mature
        self.pool.promote(entry, now, frozen=changed or returned)
        self.test.reset(now)
        if changed or returned:
            self.changed = since
            self.ledger.note(since, _RETURNED if returned else _CHANGED)
        if since and (mature or returned):
            # The refits start anew, but a plant that returns is as old as what it has learned.
            age = max(now - since, int(entry.core.rows) * returned)
            self.schedule.restart(max(now - age, 0), now + age)
        entry.since = 0
        return "new plant" if changed else "adopted" if entry.joined == now else "won its trial"

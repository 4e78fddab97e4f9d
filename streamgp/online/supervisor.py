"""Which model runs: block by block, learn, watch, refit and hand over."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.lag_gp.learner import Learner
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.online import acceptance
from streamgp.online.monitor import Monitor
from streamgp.online.outliers import end_of_start_up
from streamgp.online.schedule import Schedule, presence_of
from streamgp.online.segments import QUIET, RetainedSegments, spread_of
from streamgp.online.shadow import FormerPlant, ShadowEvaluation
from streamgp.options import Options
from streamgp.selection.data import has_moved
from streamgp.selection.lag_gp import isotropic
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.refit import Choice, Effort, Outcome, Task, refit
from streamgp.signals.taps import CONSTANT, tap_array

_RECENT = 512  # the samples on which a suspected new plant is fitted
_BACKLOG = 16  # blocks that a background refit catches up on
_SHORT_BLOCK = 64  # samples; too few to tell silence by
_HISTORY = 200


@dataclass
class Refit:
    """An entry in a model's history."""

    sample: int  # how many samples had been seen
    reason: str  # "schedule", "request" or "surprise"
    outcome: str  # "adopted", "new plant", "on trial", "won its trial" or "kept the old model"
    choices: list[Choice | None]  # for each output


@dataclass(eq=False)
class Supervisor:
    """The running model, its rivals if there are any, and the data for refits."""

    options: Options
    team: MultiOutputLearner
    kept: RetainedSegments
    monitor: Monitor
    warm_starts: list[list[WarmStart]]
    schedule: Schedule = field(default_factory=Schedule)
    history: list[Refit] = field(default_factory=list)
    trial: ShadowEvaluation | None = None
    former: FormerPlant | None = None
    frozen: bool = False

    def __post_init__(self) -> None:
        self._job: Future[tuple[Outcome, str]] | None = None
        self._backlog: list[tuple[Floats, int, int]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy leaves a background refit behind, and starts it again."""
        return Supervisor, tuple(getattr(self, each.name) for each in fields(self))

    @classmethod
    def start(cls, options: Options, outputs: int, signals: int) -> "Supervisor":
        kernel = options.kernel
        if kernel is not None:
            isotropic.window_of(kernel, 1, outputs, signals)  # refuses a window with nothing in it
        if kernel is not None and kernel.theta is not None:
            sizes = outputs, signals, options.budget
            team = MultiOutputLearner.of(
                [isotropic.stated_learner(kernel, o, *sizes) for o in range(outputs)]
            )
        else:
            team = MultiOutputLearner.of(
                [_persistence(output, signals) for output in range(outputs)]
            )
        kept = RetainedSegments.start(options.seed, options.forgetting)
        return cls(options, team, kept, Monitor.of(team), [[] for _ in range(outputs)])

    @property
    def tunes(self) -> bool:
        """False for a kernel with stated hyperparameters, which is run exactly as given."""
        return self.options.kernel is None or self.options.kernel.theta is None

    @property
    def screens(self) -> bool:
        """Whether the model has seen enough to call a value wrong."""
        posteriors = self.team.reference.posteriors
        moved = has_moved(*posteriors[0].structure.scaling[:, : len(posteriors)]).any()
        return bool(moved) and max(posterior.rows for posterior in posteriors) >= 12

    def learn(
        self, record: Floats, filled: Floats, errors: Floats, time: int, new_record: bool
    ) -> None:
        """Take in a block: the last len(errors) rows of record, which start at sample `time`."""
        first, now = len(record) - len(errors), time + len(errors)
        if not self.tunes:
            self.team.learn(record, first, time, self.options.forgetting)
            return
        block = record[first:]
        spread, long = spread_of(block), len(block) > _SHORT_BLOCK
        if spread.any() or not (record == record[0]).all():  # signals at rest teach nothing new
            idle = long and bool((spread <= QUIET * self.kept.spread).all())
            self._learn(record, filled, errors, time, idle)
        if long and (end := self.kept.end_of_silence(block, spread, len(self.warm_starts))):
            self._restart(max(end, time - len(block)), now)
        self.schedule.notice(block, now)
        self.kept.add(block, time, new_record, self.team.origins)
        self._refit_if_due(now)

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        if frozen:
            self._job = self.former = None
            self._end_trial()

    def widen(self, signals: int, count: int) -> None:
        """Append inputs that have been missing so far."""
        self._job = self.former = None
        self.kept.widen(count)
        self.schedule.presence = [*(self.schedule.presence or [1.0] * signals), *[0.0] * count]

    def refit_on_request(self, now: int) -> None:
        if self.tunes and self.kept.segments:
            self._job = None
            self._drop_start_up()
            self._conclude(refit(self._task(self.schedule.requested(now))), "request", now)

    def _learn(self, record: Floats, filled: Floats, errors: Floats, time: int, idle: bool) -> None:
        first, forgetting = len(record) - len(errors), self.options.forgetting
        history, block = filled[:first], record[first:]
        complete = self.team.learn(record, first, time, forgetting)
        if self._job is not None:
            self._backlog = [*self._backlog[1 - _BACKLOG :], (record.copy(), first, time)]
        if not idle:
            self.monitor.observe(self.team, errors, complete, filled)
        if (trial := self.trial) is not None:
            won = None if idle else trial.score(self.team, history, block)
            trial.challenger.learn(record, first, time, forgetting)
            trial.challenger.renew_if_stale()
            if won:
                self._end_trial("won its trial")
                self._run(trial.challenger)
            elif won is not None:
                self._end_trial()
        if self.former is not None and not idle:
            self._look_back(self.former, history, block, time + len(block))
        if not self.monitor.streak or self.frozen:  # a changed plant is measured against the old
            self.team.renew_if_stale()

    def _look_back(self, former: FormerPlant, history: Floats, block: Floats, now: int) -> None:
        """If the change of plant was a passing upset, return to all that was learned before."""
        if (back := former.score(self.team, history, block)) is not None:
            self.former = None
        if back:
            self.kept.retire(now - former.matched // 2)  # the first block may hold the upset's end
            self.kept.put_after(former.kept)
            self.warm_starts, self.schedule, self._job = former.warm_starts, former.schedule, None
            self.schedule.due = now
            self._run(former.team)

    def _refit_if_due(self, now: int) -> None:
        monitor = self.monitor
        if self._job is not None:
            if self._job.done():
                job, self._job = self._job, None
                self._conclude(*job.result(), now)
            return
        # While a change may be under way, a scheduled refit would learn a mix of two plants.
        undecided = monitor.streak and now - self.schedule.origin > _RECENT
        if self.frozen or (not monitor.alarmed and (undecided or now < self.schedule.due)):
            return
        self._drop_start_up()
        effort = self.schedule.routine(now, self.options, self.warm_starts, self.kept.complete)
        recent = self.kept.sample(len(self.warm_starts), now - _RECENT) if monitor.alarmed else None
        arguments = self._task(effort), recent, self.team.reference
        if self.options.background and now > _SHORT_BLOCK:
            pool = ThreadPoolExecutor(1, "streamgp-refit")
            self._job, self._backlog = pool.submit(acceptance.run, *arguments), []
            pool.shutdown(wait=False)
        else:
            self._conclude(*acceptance.run(*arguments), now)

    def _drop_start_up(self) -> None:
        young = self.kept.complete and _RECENT <= len(self.kept) <= 9 * _RECENT
        if young and (
            end := end_of_start_up(self.team.reference, self.kept.sample(len(self.warm_starts)))
        ):
            self.kept.retire(end)

    def _task(self, effort: Effort) -> Task:
        kept = self.kept
        sample = kept.sample(len(self.warm_starts))
        return Task(
            sample, self.options, self.warm_starts, kept.record_length, effort, kept.complete
        )

    def _conclude(self, outcome: Outcome, reason: str, now: int) -> None:
        """Adopt the refit's model, put it on trial or drop it, and set the next refit."""
        seen = int(outcome.sample.times[-1]) + 1
        entry = Refit(seen, reason, "kept the old model", outcome.choices)
        self.history = [*self.history[1 - _HISTORY :], entry]
        if reason == "new plant":
            since = int(outcome.sample.times[0])
            before = self.kept.until(since - _RECENT)
            self.former = FormerPlant(self.team, before, self.warm_starts, self.schedule)
            self._restart(since, now)
        elif reason == "surprise":
            self.monitor.dismiss()
        self.warm_starts, self.schedule.work = (
            outcome.warm_starts,
            self.schedule.work + outcome.work,
        )
        self.schedule.presence = presence_of(outcome.sample.record[-_RECENT:])
        if reason != "request" and now >= self.schedule.due:
            self.schedule.advance(now, self.options)
        backlog, self._backlog = [block for block in self._backlog if block[2] >= seen], []
        if not any(outcome.learners):
            return

        pairs = zip(outcome.learners, self.team.learners, strict=True)
        challenger = MultiOutputLearner.of([new or old.copy() for new, old in pairs])
        for block in backlog:
            challenger.learn(*block, self.options.forgetting)
        if reason == "new plant":
            entry.reason, entry.outcome = "surprise", reason
            self._run(challenger)
            return
        has_all = self.kept.complete and (not backlog or backlog[0][2] == seen)
        standing = acceptance.standing(outcome, challenger, self.team, has_all, reason == "request")
        if standing == "better":
            levels = self.monitor.levels
            self._run(challenger)
            entry.outcome = "adopted"
            if reason == "surprise":  # more noise, perhaps, which the new model has averaged away
                self.monitor.levels = levels
                self.monitor.state_noise(challenger)
        elif standing == "close" and not self.frozen:
            self._end_trial()
            entry.outcome, self.trial = "on trial", ShadowEvaluation(challenger, [])

    def _run(self, team: MultiOutputLearner) -> None:
        self._end_trial()
        self.team, self.monitor = team, Monitor.of(team, self.monitor.tolerance)

    def _end_trial(self, outcome: str = "kept the old model") -> None:
        for entry in self.history:
            if entry.outcome == "on trial":
                entry.outcome = outcome
        self.trial = None

    def _restart(self, since: int, now: int) -> None:
        """What came before a sample says nothing about the plant any more."""
        self.kept.retire(since)
        self.schedule = Schedule(since, now, refining=self.schedule.refining)
        self.warm_starts, self._job = [[] for _ in self.warm_starts], None
        self.monitor = replace(self.monitor, streak=0, tolerance=1.0)


def _persistence(output: int, signals: int) -> Learner:
    """Before anything is known: the next output is the last one."""
    scaling, nothing = np.array([np.zeros(signals), np.ones(signals)]), tap_array([])
    taps = tap_array([(output, 0, 1)]), tap_array([CONSTANT]), nothing
    priors = np.array([1e-12]), np.ones(1)
    return Learner.start(OutputPrior(scaling, *taps, np.zeros((0, 0)), *priors, 1.0, 1.0, 0))

"""Which model runs: block by block, learn, watch, refit and hand over."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.interface import Learner
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.models.weights import Weights
from streamgp.notices import Notice
from streamgp.online import acceptance
from streamgp.online.members import Members
from streamgp.online.monitor import Monitor
from streamgp.online.outliers import end_of_start_up
from streamgp.online.schedule import Schedule, presence_of
from streamgp.online.segments import QUIET, RetainedSegments, spread_of
from streamgp.online.shadow import FormerPlant, ShadowEvaluation
from streamgp.options import Options
from streamgp.selection.data import has_moved
from streamgp.selection.lag_gp import isotropic
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.lag_gp.runs import FreeRun
from streamgp.selection.refit import Choice, Effort, Outcome, Task, refit
from streamgp.signals.taps import CONSTANT, tap_array

_RECENT = 512  # the samples on which a suspected new plant is fitted
_BACKLOG = 16  # blocks that a background refit catches up on
_SHORT_BLOCK = 64  # samples; too few to tell silence by
_HISTORY = 200
_SETBACK = 1.1  # a ratio of free-run errors


@dataclass
class Refit:
    """An entry in a model's history."""

    sample: int  # how many samples had been seen
    reason: str  # "schedule", "request" or "surprise"
    outcome: str  # "adopted", "new plant", "on trial", "won its trial" or "kept the old model"
    choices: list[Choice | None]  # for each output


@dataclass(eq=False)
class Supervisor:
    """The running model, its rivals if there are any, and the data for refits.

    The core is the lag GP of all outputs. Outliers, changes and rivals are judged by it alone.
    """

    options: Options
    core: MultiOutputLearner
    members: Members
    kept: RetainedSegments
    monitor: Monitor
    warm_starts: list[list[WarmStart]]
    schedule: Schedule = field(default_factory=Schedule)
    history: list[Refit] = field(default_factory=list)
    trial: ShadowEvaluation | None = None
    former: FormerPlant | None = None
    frozen: bool = False
    findings: list[Notice] = field(default_factory=list)  # of the latest refit, on its data

    def __post_init__(self) -> None:
        self._job: Future[tuple[Outcome, str]] | None = None
        self._job_process = 0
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
            core = MultiOutputLearner.of(
                [isotropic.stated_learner(kernel, o, *sizes) for o in range(outputs)]
            )
        else:
            core = MultiOutputLearner.of(
                [_persistence(output, signals) for output in range(outputs)]
            )
        kept = RetainedSegments.start(options.seed, options.forgetting)
        warm_starts: list[list[WarmStart]] = [[] for _ in range(outputs)]
        return cls(options, core, Members.none(outputs), kept, Monitor.of(core), warm_starts)

    @property
    def tunes(self) -> bool:
        """False for a kernel with stated hyperparameters, which is run exactly as given."""
        return self.options.kernel is None or self.options.kernel.theta is None

    @property
    def screens(self) -> bool:
        """Whether the model has seen enough to call a value wrong."""
        posteriors = self.core.reference.posteriors
        moved = has_moved(*posteriors[0].structure.scaling[:, : len(posteriors)]).any()
        return bool(moved) and max(posterior.rows for posterior in posteriors) >= 12

    def learn(
        self, record: Floats, filled: Floats, errors: Floats, time: int, new_record: bool
    ) -> None:
        """Take in a block: the last len(errors) rows of record, which start at sample `time`."""
        first, now = len(record) - len(errors), time + len(errors)
        block, forgetting = record[first:], self.options.forgetting
        if new_record:
            self.members.begin(block)
        if not self.tunes:
            self.core.absorb(record, first, time, forgetting)
            self.members.learn(record, first, time, forgetting)
            return
        spread, long = spread_of(block), len(block) > _SHORT_BLOCK
        if spread.any() or not (record == record[0]).all():  # signals at rest teach nothing new
            idle = long and bool((spread <= QUIET * self.kept.spread).all())
            self._learn(record, filled, errors, time, idle)
            self.members.learn(record, first, time, forgetting)
        else:
            self.members.follow(block)
        if long and (end := self.kept.end_of_silence(block, spread, len(self.warm_starts))):
            self._restart(max(end, time - len(block)), now)
        self.schedule.notice(block, now)
        self.kept.add(block, time, new_record, self.core.origins)
        self._refit_if_due(now)

    def install(self, learners: list[Learner], weights: Weights, seen: int | None = None) -> None:
        """Run these learners beside the core from this block boundary on, instead of any others.

        Row 0 of the weights is the core's. The learners' states catch up on the latest kept
        samples. If they have only `seen` so many of the stream's samples, they learn the rest.
        """
        members = Members(learners, weights, np.ones(len(weights.handover)))
        start, latest = self.kept.latest()
        known = len(latest) if seen is None else int(np.clip(seen - start, 0, len(latest)))
        members.begin(latest)
        members.follow(latest[:known])
        if known < len(latest):
            lead = self.options.longest_lag + 2
            record = np.pad(latest, ((lead, 0), (0, 0)), constant_values=np.nan)
            members.learn(record[known:], lead, start + known, self.options.forgetting)
        self.members = members

    def take_over(self, core: MultiOutputLearner, members: Members) -> None:
        """Run learners that were taught elsewhere, and judge outliers by them from now on."""
        core.renew()
        self.core, self.members, self.monitor = core, members, Monitor.of(core)

    def keep_refinement(self, tuned: MultiOutputLearner) -> None:
        """Where an earlier core's weights simulate the kept segments better, they stay the mean.

        Weights that were refined on the free run can beat least squares on any amount of data.
        """
        old, new = tuned.reference, self.core.reference
        sample = self.kept.sample(len(old.outputs)).reaching(old.memory)
        before, after = (
            FreeRun(sample, [p.mean for p in each.posteriors]).rms for each in (old, new)
        )
        for output in np.flatnonzero(after > _SETBACK * before):
            self.core.learners[output].move(old.posteriors[output].weights)
        self.core.renew()

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        if frozen:
            self._job = self.former = None
            self._end_trial()

    def widen(self, signals: int, count: int) -> None:
        """Append inputs that have been missing so far."""
        self._job = self.former = None
        self.kept.widen(count)
        for learner in self.members.learners:
            learner.widen(count)
        self.schedule.presence = [*(self.schedule.presence or [1.0] * signals), *[0.0] * count]

    def refit_on_request(self, now: int) -> None:
        if self.tunes and self.kept.segments:
            self._job = None
            self._drop_start_up()
            self._conclude(refit(self._task(self.schedule.requested(now))), "request", now)

    def _learn(self, record: Floats, filled: Floats, errors: Floats, time: int, idle: bool) -> None:
        first, forgetting = len(record) - len(errors), self.options.forgetting
        history, block = filled[:first], record[first:]
        complete = self.core.absorb(record, first, time, forgetting)
        if self._job is not None:
            self._backlog = [*self._backlog[1 - _BACKLOG :], (record.copy(), first, time)]
        if not idle:
            self.monitor.observe(self.core, errors, complete, filled)
        if (trial := self.trial) is not None:
            won = None if idle else trial.score(self.core, history, block)
            trial.challenger.absorb(record, first, time, forgetting)
            trial.challenger.renew_if_stale()
            if won:
                self._end_trial("won its trial")
                self._run(trial.challenger)
            elif won is not None:
                self._end_trial()
        if self.former is not None and not idle:
            self._look_back(self.former, history, block, time + len(block))
        if not self.monitor.streak or self.frozen:  # a changed plant is measured against the old
            self.core.renew_if_stale()

    def _look_back(self, former: FormerPlant, history: Floats, block: Floats, now: int) -> None:
        """If the change of plant was a passing upset, return to all that was learned before."""
        if (back := former.score(self.core, history, block)) is not None:
            self.former = None
        if back:
            self.kept.retire(now - former.matched // 2)  # the first block may hold the upset's end
            self.kept.put_after(former.kept)
            self.warm_starts, self.schedule, self._job = former.warm_starts, former.schedule, None
            self.schedule.due = now
            self._run(former.core)
            self.members = Members.none(len(self.warm_starts))

    def _refit_if_due(self, now: int) -> None:
        monitor = self.monitor
        if self._job_process != os.getpid():  # a fork copies the job, but not its thread
            self._job = None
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
        arguments = self._task(effort), recent, self.core.reference
        if self.options.background and now > _SHORT_BLOCK:
            pool = ThreadPoolExecutor(1, "streamgp-refit")
            self._job, self._backlog = pool.submit(acceptance.run, *arguments), []
            self._job_process = os.getpid()
            pool.shutdown(wait=False)
        else:
            self._conclude(*acceptance.run(*arguments), now)

    def _drop_start_up(self) -> None:
        young = self.kept.complete and _RECENT <= len(self.kept) <= 9 * _RECENT
        if young and (
            end := end_of_start_up(self.core.reference, self.kept.sample(len(self.warm_starts)))
        ):
            self.kept.retire(end)

    def _task(self, effort: Effort) -> Task:
        kept = self.kept
        sample = kept.sample(len(self.warm_starts))
        running = kept.complete, not self.members.weights.alone
        return Task(sample, self.options, self.warm_starts, kept.record_length, effort, *running)

    def _conclude(self, outcome: Outcome, reason: str, now: int) -> None:
        """Adopt the refit's model, put it on trial or drop it, and set the next refit."""
        seen = int(outcome.sample.times[-1]) + 1
        entry = Refit(seen, reason, "kept the old model", outcome.choices)
        self.history = [*self.history[1 - _HISTORY :], entry]
        if reason == "new plant":
            since = int(outcome.sample.times[0])
            before = self.kept.until(since - _RECENT)
            self.former = FormerPlant(self.core, before, self.warm_starts, self.schedule)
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
        self.findings = outcome.notices
        if not any(outcome.learners):
            return

        pairs = zip(outcome.learners, self.core.learners, strict=True)
        challenger = MultiOutputLearner.of([new or old.copy() for new, old in pairs])
        for block in backlog:
            challenger.absorb(*block, self.options.forgetting)
        if reason == "new plant":
            entry.reason, entry.outcome = "surprise", reason
            self._run(challenger)
            self.install(outcome.members, outcome.weights, seen)
            return
        has_all = self.kept.complete and (not backlog or backlog[0][2] == seen)
        result = acceptance.compare(outcome, self.core, has_all)
        if result == "better" or outcome.members:
            self.install(outcome.members, outcome.weights, seen)
        if result == "better":
            levels = self.monitor.levels
            self._run(challenger)
            entry.outcome = "adopted"
            if reason == "surprise":  # more noise, perhaps, which the new model has averaged away
                self.monitor.levels = levels
                self.monitor.state_noise(challenger)
        elif result == "close" and not self.frozen:
            self._end_trial()
            entry.outcome, self.trial = "on trial", ShadowEvaluation(challenger, [])

    def _run(self, core: MultiOutputLearner) -> None:
        self._end_trial()
        self.core, self.monitor = core, Monitor.of(core, self.monitor.tolerance)

    def _end_trial(self, outcome: str = "kept the old model") -> None:
        for entry in self.history:
            if entry.outcome == "on trial":
                entry.outcome = outcome
        self.trial = None

    def _restart(self, since: int, now: int) -> None:
        """What came before a sample says nothing about the plant any more."""
        self.kept.retire(since)
        self.members = Members.none(len(self.warm_starts))
        self.schedule = Schedule(
            since, now, refining=self.schedule.refining, batch=self.schedule.batch
        )
        self.warm_starts, self._job = [[] for _ in self.warm_starts], None
        self.monitor = replace(self.monitor, streak=0, tolerance=1.0)


def _persistence(output: int, signals: int) -> OutputLearner:
    """Before anything is known: the next output is the last one."""
    scaling, nothing = np.array([np.zeros(signals), np.ones(signals)]), tap_array([])
    taps = tap_array([(output, 0, 1)]), tap_array([CONSTANT]), nothing
    priors = np.array([1e-12]), np.ones(1)
    return OutputLearner.start(OutputPrior(scaling, *taps, np.zeros((0, 0)), *priors, 1.0, 1.0, 0))

"""When to refit, and which model runs."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.options import Options
from streamgp.records.taps import CONSTANT, tap_array
from streamgp.sparse.learner import Learner
from streamgp.sparse.structure import Structure
from streamgp.sparse.team import Team
from streamgp.tuning import isotropic, verdicts
from streamgp.tuning.monitor import MOST_OUTLIERS, Monitor, screen
from streamgp.tuning.refit import Choice, Outcome, Task, refit
from streamgp.tuning.search import Lead
from streamgp.tuning.stretches import CAPACITY, STRETCH, KeptStretches, spread_of
from streamgp.tuning.trial import Trial

_AWAKENING = 30.0  # outputs that move this much more than ever before were silent until now
_IDLE = 0.03  # a block is idle if no signal moves more than this, relative to its most
_RECENT = 512  # the samples on which a suspected new plant is fitted
_FULL_SEARCH = 1.3e6  # the work, in microseconds, that a requested refit tops the search up to
_BACKLOG = 16  # blocks that a background refit catches up on


@dataclass
class Refit:
    """An entry in a model's history."""

    sample: int  # how many samples had been seen
    reason: str  # "schedule", "request" or "surprise"
    outcome: str  # "adopted", "new plant", "on trial", "won its trial" or "kept the old model"
    choices: list[Choice | None]  # for each output


@dataclass(eq=False)
class Supervisor:
    """The running model, a challenger if there is one, and the data for refits."""

    options: Options
    team: Team
    kept: KeptStretches
    monitor: Monitor
    leads: list[list[Lead]]
    history: list[Refit] = field(default_factory=list)
    trial: Trial | None = None
    origin: int = 0  # the sample from which the doubling of refits counts
    due: int = 2  # the sample at which the next refit is run
    work: float = 0.0  # spent on the search for this plant
    frozen: bool = False

    def __post_init__(self) -> None:
        self._job: Future[tuple[Outcome, str]] | None = None
        self._backlog: list[tuple[Floats, int, int]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Supervisor, tuple(getattr(self, each.name) for each in fields(self))

    @classmethod
    def start(cls, options: Options, outputs: int, signals: int) -> "Supervisor":
        kernel = options.kernel
        if kernel is not None:
            isotropic.window_of(kernel, 1, outputs, signals)
        if kernel is not None and kernel.theta is not None:
            sizes = outputs, signals, options.budget
            learners = [isotropic.stated_learner(kernel, o, *sizes) for o in range(outputs)]
        else:
            learners = [_persistence(output, signals) for output in range(outputs)]
        span = 2.0 / max(1.0 - options.forgetting, 1e-12)
        capacity = int(min(CAPACITY, 2 + span / STRETCH))
        kept = KeptStretches(options.seed, capacity, forgetful=options.forgetting < 1.0)
        team = Team.of(learners)
        return cls(options, team, kept, Monitor.of(team), [[] for _ in learners])

    @property
    def tunes(self) -> bool:
        """False for a kernel with stated hyperparameters, which is run exactly as given."""
        return self.options.kernel is None or self.options.kernel.theta is None

    def learn(
        self, record: Floats, filled: Floats, errors: Floats, time: int, new_record: bool
    ) -> None:
        """Take in a block: the last len(errors) rows of record, which start at sample `time`."""
        first, now = len(record) - len(errors), time + len(errors)
        if not self.tunes:
            self.team.learn(record, first, time, self.options.forgetting)
            return
        block = record[first:]
        spread = spread_of(block)
        most = self.kept.spread if self.kept.stretches else spread
        if spread.any() or not (record == record[0]).all():  # a signal at rest teaches nothing new
            idle = len(block) > 64 and bool((spread <= _IDLE * most).all())
            self._learn(record, filled, errors, time, idle)
        outputs = slice(len(self.team.learners))
        if len(block) > 64 and (spread[outputs] > _AWAKENING * most[outputs]).all():
            self._restart(time, now)
        sources = [learner.active.origins[: learner.active.size] for learner in self.team.learners]
        self.kept.add(block, time, new_record, np.concatenate(sources))
        self._refit_if_due(now)

    def _learn(self, record: Floats, filled: Floats, errors: Floats, time: int, idle: bool) -> None:
        first, forgetting = len(record) - len(errors), self.options.forgetting
        complete = self.team.learn(record, first, time, forgetting)
        if self._job is not None:
            self._backlog = [*self._backlog[1 - _BACKLOG :], (record.copy(), first, time)]
        if not idle:
            self.monitor.observe(self.team, errors, complete, filled)
        if (trial := self.trial) is not None:
            if not idle:
                trial.score(self.team, filled[:first], record[first:])
            trial.challenger.learn(record, first, time, forgetting)
            trial.challenger.renew_if_stale()
            if not idle and (won := trial.verdict()) is not None:
                self._end_trial("won its trial" if won else "kept the old model")
                self._run(trial.challenger if won else self.team)
        if not self.monitor.streak or self.frozen:  # a changed plant is measured against the old
            self.team.renew_if_stale()

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        if frozen:
            self._job = None
            self._end_trial()

    def widen(self, count: int, now: int) -> None:
        """More inputs have appeared: look at them soon."""
        self._job = None
        self.kept.widen(count)
        self.due = min(self.due, max(now + _RECENT, 2))
        self.origin = max(self.origin, now - _RECENT)

    def refit_on_request(self, now: int) -> None:
        if self.tunes and self.kept.stretches:
            self._job = None
            allowance = max(_FULL_SEARCH - self.work, 0.1 * _FULL_SEARCH)
            task = self._task(now, allowance)._replace(thorough=True, refining=True)
            self._conclude(
                refit(task._replace(expected_rows=max(now - self.origin, len(self.kept)))),
                "request",
                now,
            )

    def _refit_if_due(self, now: int) -> None:
        if self._job is not None:
            if self._job.done():
                job, self._job = self._job, None
                self._conclude(*job.result(), now)
            return
        if self.frozen or (self.monitor.streak and not self.monitor.alarmed and now > _RECENT):
            return
        if self.monitor.alarmed or now >= self.due:
            self._screen_the_start(now)
            task = self._task(now, self._allowance(now))
            recent = (
                self.kept.sample(len(self.leads), now - _RECENT) if self.monitor.alarmed else None
            )
            arguments = task, recent, self.team.reference
            if self.options.background and now > 64:
                pool = ThreadPoolExecutor(1, "streamgp-refit")
                self._job, self._backlog = pool.submit(verdicts.run, *arguments), []
                pool.shutdown(wait=False)
            else:
                self._conclude(*verdicts.run(*arguments), now)

    def _screen_the_start(self, now: int) -> None:
        """The first samples met a model too young to tell an outlier; look at them again."""
        first, reference = self.kept.stretches[0], self.team.reference
        if first.start == self.origin and 256 <= now - self.origin <= 2048:
            stop = min([256, *(time - first.start for time in first.breaks if time > first.start)])
            history = reference.at_rest(first.values, reference.memory)
            record = np.concatenate([history, first.values[:stop]])
            screen(reference, history, record, MOST_OUTLIERS)
            first.values[:stop] = record[len(history) :]

    def _allowance(self, now: int) -> float:
        """Work for a refit that nobody asked for: it grows with the data, until those are many."""
        count = now - self.origin
        return 1500.0 * np.sqrt(count if self.kept.complete and count <= 40_000 else 2048)

    def _task(self, now: int, allowance: float) -> Task:
        sample, count = self.kept.sample(len(self.leads)), now - self.origin
        expected = 2 * max(count, len(sample))
        if self.options.forgetting < 1.0:
            expected = min(expected, int(1 / (1 - self.options.forgetting)))
        thorough = count <= 2048
        return Task(
            sample, self.options, self.leads, self.kept.record_length, expected, allowance, thorough
        )

    def _conclude(self, outcome: Outcome, reason: str, now: int) -> None:
        """Adopt the refit's model, put it on trial or drop it, and set the next refit."""
        seen = int(outcome.sample.times[-1]) + 1
        entry = Refit(seen, reason, "adopted", outcome.choices)
        if reason == "new plant":
            entry.reason, entry.outcome = "surprise", reason
            self._restart(int(outcome.sample.times[0]), now)
        elif reason == "surprise":
            self.monitor.dismiss()
        self.history = [*self.history[-199:], entry]
        self.leads, self.work = outcome.leads, self.work + outcome.work
        self._schedule(now, reason)

        pairs = zip(outcome.learners, self.team.learners, strict=True)
        challenger = Team.of([new or old.copy() for new, old in pairs])
        backlog, self._backlog = [b for b in self._backlog if b[2] >= seen], []
        for block in backlog:
            challenger.learn(*block, self.options.forgetting)
        has_all = self.kept.complete and (not backlog or backlog[0][2] <= seen)
        standing = (
            "better" if has_all or reason == "new plant" else verdicts.standing(outcome, self.team)
        )
        if standing == "better":
            self._run(challenger)
        elif standing == "close" and not self.frozen:
            self._end_trial()
            entry.outcome, self.trial = "on trial", Trial(challenger, [])
        else:
            entry.outcome = "kept the old model"

    def _schedule(self, now: int, reason: str) -> None:
        if reason != "request" and now >= self.due or reason == "new plant":
            step = max(now - self.origin, 2)
            if self.options.forgetting < 1.0:
                step = min(step, 4 * self.kept.capacity * STRETCH)
            self.due = now + min(step, self.options.refit_period or step)

    def _run(self, team: Team) -> None:
        self._end_trial()
        if team is not self.team:
            self.team, self.monitor = team, Monitor.of(team, self.monitor.tolerance)

    def _end_trial(self, outcome: str = "kept the old model") -> None:
        for entry in self.history:
            if entry.outcome == "on trial":
                entry.outcome = outcome
        self.trial = None

    def _restart(self, since: int, now: int) -> None:
        """What came before a sample says nothing about the plant any more."""
        self.kept.retire(since)
        self.origin, self.due, self.work = since, now, 0.0
        self.leads, self._job = [[] for _ in self.leads], None
        self.monitor.streak, self.monitor.tolerance = 0, 1.0


def _persistence(output: int, signals: int) -> Learner:
    """Before anything is known: the next output is the last one."""
    scaling, nothing = np.array([np.zeros(signals), np.ones(signals)]), tap_array([])
    taps = tap_array([(output, 0, 1)]), tap_array([CONSTANT]), nothing
    priors = np.array([1e-12]), np.ones(1)
    return Learner.start(Structure(scaling, *taps, np.zeros((0, 0)), *priors, 1.0, 1.0, 0))

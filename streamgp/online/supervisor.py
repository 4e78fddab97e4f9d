"""The decisions: block by block, what to learn, when to refit, and which model runs."""

import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamgp.compiled import Flags
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.models.lag_gp.step import Reading
from streamgp.notices import Notice
from streamgp.online import acceptance, sensors
from streamgp.online.acceptance import Request, Result
from streamgp.online.change import Suspects
from streamgp.online.members import Members
from streamgp.online.monitor import EVIDENCE, GROSS, MOST_BLOCKS, Block, Monitor
from streamgp.online.relevance import Relevance
from streamgp.online.running import Running
from streamgp.online.schedule import Schedule
from streamgp.online.screening import MATURE, Screened
from streamgp.online.segments import RetainedSegments
from streamgp.online.shadow import Regime, ShadowEvaluation
from streamgp.options import Options
from streamgp.selection.lag_gp import isotropic
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.refit import Choice, Task
from streamgp.signals.taps import CONSTANT, tap_array

_RECENT = 512  # the samples on which a suspected new plant is fitted
_LATELY = 8192  # those in which a lag has appeared or faded
_LOOK_BACK = 2048  # samples between trials of the former plants, while nothing is suspect
_SHORT_BLOCK = 64  # samples
_HISTORY = 200
_MILD = 3.0  # a ratio of mean square errors that widening may answer without a refit
_PROVEN = 2048  # samples after which a structure is trusted so far
_CALMER = 4.0  # a ratio of noise variances
_SHORT_MEMORY = 2048  # samples; a model that forgets sooner cannot wait for a verdict
_SURELY_FAILED = 48  # swings that the model expected, and that the output did not answer
_SURPRISE_WORK = 6e4
_HELD_BACK = "disagree with the model, and are held back until it is clear why"
_CHANGED = "the plant changed; the earlier model is kept in case it returns"
_DRIFTED = "the plant had drifted, and the model followed"
_RETURNED = "an earlier plant returned, and its model with it"


@dataclass
class Refit:
    """An entry in a model's history."""

    sample: int  # how many samples had been seen
    reason: str  # "schedule", "request" or "surprise"
    outcome: str  # "adopted", "new plant", "on trial", "won its trial" or "kept the old model"
    choices: list[Choice | None]  # for each output


@dataclass(eq=False)
class Supervisor(Running):
    """Decides on each screened block. A batch, being one plant, is never tested for a change."""

    relevance: Relevance
    warm_starts: list[list[WarmStart]]
    schedule: Schedule = field(default_factory=Schedule)
    history: list[Refit] = field(default_factory=list)
    frozen: bool = False
    findings: list[Notice] = field(default_factory=list)  # of the latest refit, on its data

    def __post_init__(self) -> None:
        self._job: Future[Result] | None = None
        self._job_process = self._job_time = 0
        self._backlog: list[tuple[Block, Flags]] = []

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves a background refit behind, and starts it again."""
        return vars(self) | {"_job": None, "_backlog": []}

    @classmethod
    def start(cls, options: Options, outputs: int, signals: int) -> "Supervisor":
        kernel = options.kernel
        if kernel is not None:
            isotropic.window_of(kernel, 1, outputs, signals)  # refuses a window with nothing in it
        if kernel is not None and kernel.theta is not None:
            sizes = outputs, signals, options.budget
            learners = [isotropic.stated_learner(kernel, o, *sizes) for o in range(outputs)]
        else:
            learners = [persistence(output, signals) for output in range(outputs)]
        core = MultiOutputLearner.of(learners)
        return cls(
            options,
            core,
            Members.none(outputs),
            RetainedSegments.start(options.seed, options.forgetting),
            [Monitor.of(posterior) for posterior in core.reference.posteriors],
            Relevance.start(options, outputs, signals),
            [[] for _ in range(outputs)],
        )

    @property
    def tunes(self) -> bool:
        """False for a kernel with stated hyperparameters, which is run exactly as given."""
        return self.options.kernel is None or self.options.kernel.theta is None

    @property
    def notices(self) -> list[Notice]:
        waiting = [
            Notice((output,), f"the samples from {monitor.suspects[0].time} on {_HELD_BACK}")
            for output, monitor in enumerate(self.monitors)
            if monitor.suspects and self._holds_back and (monitor.alarmed or monitor.worst > GROSS)
        ]
        return self.findings + self.ledger.notices() + waiting

    def learn(self, screened: Screened, time: int, new_record: bool) -> None:
        """Take in a block that starts at sample `time`."""
        block, now = Block(screened.record, screened.first, time), time + len(screened.errors)
        if new_record:
            self.members.begin(block.values)
        if not self.tunes:
            self.relevance.update(screened.retained, screened.errors, new_record)
            self.core.absorb(*block, self.options.forgetting)
            self.members.learn(*block, self.options.forgetting)
            return
        learning = self._watch(screened, block)
        errors = np.where(learning, screened.errors, np.nan)  # the rest is the change test's
        shifted = self.relevance.update(screened.retained, errors, new_record)
        if self.trial is not None and learning.all():
            self._score_trial(self.trial, screened)
        self._absorb(block, learning)
        self.members.learn(*block, self.options.forgetting, learning)
        self.core.renew_if_stale()
        self.schedule.notice(block.values, now, screened.resting, bool(self.regimes))
        self.kept.add(screened.retained, time, new_record, self.core.origins, self.outputs)
        if self._is_live and not screened.resting:
            self._look_back(screened, time)
        self._decide(now, shifted)

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen
        if frozen:
            self._job = None
            self._end_trial()

    def settle(self) -> None:
        """Hold nothing back any longer."""
        for output in range(self.outputs):
            self._pass_verdict(output)

    def keep_up(self, ahead: int, now: int) -> None:
        """Wait for a background refit if the samples that are at hand would outrun it."""
        outrun = ahead >= min(self._job_time, MOST_BLOCKS * 256)
        if outrun and self._job is not None and self._job_process == os.getpid():
            wait([self._job])
            self._decide(now, np.zeros(self.outputs, dtype=bool))

    def widen(self, signals: int, count: int) -> None:
        """Append inputs that have been missing so far."""
        self._job = None
        self.settle()
        self.kept.widen(count)
        for members in (self.members, *(regime.members for regime in self.regimes)):
            for learner in members.learners:
                learner.widen(count)
        self.relevance = Relevance.start(self.options, self.outputs, signals + count)
        self.schedule.presence = [*(self.schedule.presence or [1.0] * signals), *[0.0] * count]
        self.schedule.lately = self.schedule.presence

    def refit_on_request(self, now: int) -> None:
        if self.tunes and self.kept.segments:
            self._job = None
            self.settle()
            request = self._request("request", np.ones(self.outputs, dtype=bool), now)
            self._conclude(acceptance.run(request), now)

    # Holding back

    @property
    def _is_live(self) -> bool:
        return not (self.frozen or self.schedule.batch or self.core.pinned)

    @property
    def _holds_back(self) -> bool:
        return self.options.forgetting > 1 - 1 / _SHORT_MEMORY

    def _watch(self, screened: Screened, block: Block) -> Flags:
        """Test each output on the block. Returns those that may learn it now."""
        learning, reference = np.full(self.outputs, not screened.resting), self.core.reference
        for output, monitor in enumerate(self.monitors):
            monitor.reading = screened.readings[output]
            suspect = not screened.resting and monitor.observe(reference, output, screened)
            learner, posterior = self.core.learners[output], reference.posteriors[output]
            monitor.state_noise(learner, posterior)
            # An old model's reference is seldom renewed, and would go on excusing wild values.
            level = learner.stated_noise or posterior.residual_noise
            if posterior.stated_noise > _CALMER * level:
                self.core.renew()
            if suspect and not (self.schedule.batch or self.core.pinned):
                held = block._replace(record=block.record.copy())
                monitor.suspects = [*monitor.suspects[1 - MOST_BLOCKS :], held]
                learning[output] = not self._holds_back
            elif monitor.suspects:
                self._pass_verdict(output)
        return learning

    def _absorb(self, block: Block, outputs: Flags) -> None:
        if outputs.any():
            self.absorb(block, outputs)
            if self._job is not None:
                copy = block._replace(record=block.record.copy())
                self._backlog = [*self._backlog[1 - MOST_BLOCKS :], (copy, outputs)]

    def _suspects(self, output: int) -> Suspects:
        return Suspects.of(self.core.reference, output, self.monitors[output].suspects)

    def _pass_verdict(self, output: int) -> None:
        """The surprise has ended with no alarm. It was an upset if gross and on known ground."""
        monitor = self.monitors[output]
        gross = monitor.suspects and monitor.worst > GROSS and self._holds_back
        if gross and self._suspects(output).are_an_upset(self.kept.sample(self.outputs)):
            self._withdraw(output, "upset")
        self._release(output)

    def _release(self, output: int) -> None:
        for block in self.monitors[output].release():
            self._absorb(block, self.only(output) & self._holds_back)

    def _withdraw(self, output: int, reason: str) -> None:
        monitor = self.monitors[output]
        for block in monitor.release():
            self.set_aside(output, reason, block.times[~np.isnan(block.values[:, output])])
        learner, posterior = self.core.learners[output], self.core.reference.posteriors[output]
        usual = posterior.residual_noise * posterior.structure.scale**2
        monitor.cusum, monitor.level, learner.stated_noise = 0.0, float(np.log(usual)), 0.0

    # Changes of plant

    def _look_back(self, screened: Screened, time: int) -> None:
        """If a former plant explains the block, return to all that was learned of it."""
        unsettled = time - self.schedule.origin < _LOOK_BACK  # before a refit can take its place
        for regime in reversed(self.regimes):
            output = regime.output
            due = unsettled or self.monitors[output].suspects or not time % _LOOK_BACK
            if due and regime.is_back(self.core.reference, screened):
                self.regimes.remove(regime)
                now = time + len(screened.errors)
                self._switch(regime, time, True, _RETURNED)
                self.schedule.origin = max(now - int(regime.learner.rows), 0)
                self.schedule.advance(now, self.options)
                return

    def _switch(self, regime: Regime, since: int, everywhere: bool, text: str) -> None:
        self._job = None
        self._end_trial()
        self.switch(regime, since, everywhere)
        self.schedule.restart([regime.output], self.outputs, since, since + 2 * _RECENT)
        self.ledger.note(regime.output, since, text)

    def _answer(self, output: int, now: int) -> Request | None:
        """Act on an output's suspects once they are enough, or ask for the refit that will tell."""
        monitor = self.monitors[output]
        if not monitor.alarmed:
            self._release(output)
            return None
        suspects = self._suspects(output)
        if suspects.are_over and len(monitor.suspects) < MOST_BLOCKS // 4:
            return None
        swings = suspects.unanswered_swings()
        # What the screening has let through between a failed sensor's values is no better.
        failing = self.ledger.count_since(output, "failed", suspects.blocks[0].time) > EVIDENCE / 2
        if failing or swings >= _SURELY_FAILED:
            self._withdraw(output, "failed")
            return None
        if swings * MOST_BLOCKS >= _SURELY_FAILED * len(monitor.suspects):  # more will tell
            return None
        if not self._is_live:
            self._release(output)
            return None
        if not suspects.contradict(self.kept.sample(self.outputs)):
            return self._request("alarm", self.only(output), now)
        widened = suspects.widened(self.core.learners[output]) if self._holds_back else None
        lasted = now - self.schedule.origin
        if widened is not None and monitor.worst < _MILD and lasted > _PROVEN:
            regime = Regime(widened, Members.none(self.outputs))
            self._switch(regime, suspects.blocks[1].time, False, _DRIFTED)
            self.schedule.due += min(lasted, 2 * _LATELY)  # its structure still holds
            return None
        recent = self.kept.sample(self.outputs, now - _RECENT)
        request = self._request("alarm", self.only(output), now)
        return request._replace(recent=recent, widened=widened)

    def _change(self, result: Result, entry: Refit, now: int) -> None:
        """Run the model of a new plant: the old one widened if that will do, or else a new one."""
        request, outcome, _ = result
        output = int(request.outputs.argmax())
        assert request.recent is not None
        since, seen = int(request.recent.times[0]), int(request.recent.times[-1]) + 1
        learner, members = request.widened, Members.none(self.outputs)
        if learner is None:
            learner = outcome.learners[output]
            members = Members(outcome.members, outcome.weights, np.ones(self.outputs))
        assert learner is not None
        for block in self.monitors[output].suspects:
            if block.time >= seen:
                learner.absorb(*learner.encode(*block))
        # A second alarm so soon shows that the samples of other regions were in conflict too.
        again = any(
            e.output == output and e.sample > since - 8 * _RECENT for e in self.ledger.events
        )
        self._switch(Regime(learner, members), since, again, _CHANGED)
        self.schedule.due, entry.outcome = now + _RECENT, "new plant"

    # Refits

    def _decide(self, now: int, shifted: Flags) -> None:
        if self._job_process != os.getpid():  # a fork copies the job, but not its thread
            self._job = None
        if self._job is not None:
            if self._job.done():
                job, self._job = self._job, None
                self._conclude(job.result(), now)
            return
        if (request := self._next_request(now, shifted)) is None:
            return
        if self.options.background and now > _SHORT_BLOCK:
            pool = ThreadPoolExecutor(1, "streamgp-refit")
            self._job, self._backlog = pool.submit(acceptance.run, request), []
            self._job_process, self._job_time = os.getpid(), now - self.schedule.origin
            pool.shutdown(wait=False)
        else:
            self._conclude(acceptance.run(request), now)

    def _next_request(self, now: int, shifted: Flags) -> Request | None:
        for output, monitor in enumerate(self.monitors):
            if monitor.judged and (request := self._answer(output, now)):
                return request
        if self.frozen:
            return None
        # While a change may be under way, or a sensor is out, a refit would learn the wrong thing.
        sound = np.array([not m.suspects and m.reading != Reading.FAILED for m in self.monitors])
        lost = sound & [m.lost >= EVIDENCE * m.tolerance for m in self.monitors]
        if self._is_live and lost.any() and self.schedule.due - now > _RECENT // 2:
            return self._request("lost", lost, now)
        wanted = sound & self.schedule.wanted(self.outputs, now)
        if wanted.any() and not any(m.suspects for m in self.monitors):
            return self._request("schedule", wanted, now)
        calm = now - max([self.schedule.origin, *(each.sample for each in self.ledger.events)])
        if self._is_live and calm > _LATELY and (shifted & sound).any():
            return self._request("lags", shifted & sound, now)
        return None

    def _request(self, cause: str, outputs: Flags, now: int) -> Request:
        if cause == "alarm":  # hindsight would take the new plant for an upset
            sample, spoilt = self.reviewed(0, None)
        else:
            # A batch is searched for upsets once, or they could nibble away any share of it.
            untested = (now if cause == "request" else 0) if self.schedule.batch else MATURE
            sample, spoilt = self.reviewed(now - _LATELY if cause == "lags" else 0, untested)
        has_all = cause != "lags" and (
            self.kept.complete
            or all(self.holds_all(sample, int(o)) for o in np.flatnonzero(outputs))
        )
        if cause == "request":
            effort = self.schedule.requested(now)
        else:
            driven = sample.record.shape[1] > self.outputs
            effort = self.schedule.routine(now, self.options, self.warm_starts, has_all, driven)
        if cause not in ("request", "schedule"):
            effort = effort._replace(allowance=_SURPRISE_WORK, fresh=True)
        if spoilt and has_all:  # so the warm starts were tuned to bad values
            effort = effort._replace(fresh=True)
        # State-space fits take time by the retained rows, which new samples have to pay for.
        doubled = not self.history or now.bit_length() > self.history[-1].sample.bit_length()
        paid = doubled or (cause == "schedule" and now - self.schedule.origin >= len(sample) / 2)
        in_use = any(each.family != self.core.family for each in self.members.learners)
        effort = effort._replace(state_space=paid or in_use)
        running = has_all, not self.members.weights.alone or cause != "schedule"
        length = self.kept.record_length
        task = Task(sample, self.options, self.warm_starts, length, effort, *running)
        return Request(task, cause, outputs, self.core.reference)

    def _conclude(self, result: Result, now: int) -> None:
        """Adopt the refit's model, put it on trial or drop it, and set the next refit."""
        request, outcome, changed = result
        cause, seen = request.cause, int(outcome.sample.times[-1]) + 1
        reason = cause if cause in ("schedule", "request") else "surprise"
        entry = Refit(seen, reason, "kept the old model", outcome.choices)
        self.history = [*self.history[1 - _HISTORY :], entry]
        backlog, self._backlog = [each for each in self._backlog if each[0].time >= seen], []
        outputs = np.flatnonzero(request.outputs).tolist()
        if cause == "alarm" and not self.monitors[outputs[0]].alarmed:
            return  # it passed while the refit ran
        for output in outputs:
            self.warm_starts = [*self.warm_starts]
            self.warm_starts[output] = outcome.warm_starts[output]
        self.schedule.refitted(outcome.work)
        self.findings = outcome.notices + sensors.wrapping_notices(request.task.data.record)
        if changed:
            self._change(result, entry, now)
            return
        if cause != "request" and now >= self.schedule.due:
            self.schedule.advance(now, self.options, not any(outcome.learners))
        levels = {output: self.monitors[output].level for output in outputs}
        for output in outputs if cause in ("alarm", "lost") else ():
            monitor = self.monitors[output]
            backlog += [(b, self.only(output)) for b in monitor.suspects if b.time >= seen]
            if request.recent is not None:  # the model is about to learn what contradicts it
                self.remember(output)
            monitor.dismiss(monitor.worst)
            self._release(output)
        new = {o: learner for o in outputs if (learner := outcome.learners[o]) is not None}
        if new:
            self._hand_over(result, new, backlog, entry)
        # On new ground there is more to learn soon.
        if cause == "lost" and entry.outcome == "adopted" and now > self.schedule.origin + _RECENT:
            self.schedule.restart(
                outputs, self.outputs, max(now - _RECENT // 2, 0), now + _RECENT // 2
            )
        if cause == "alarm":  # more noise, perhaps, which a new model has averaged away
            monitor, posterior = (
                self.monitors[outputs[0]],
                self.core.reference.posteriors[outputs[0]],
            )
            monitor.level = levels[outputs[0]]
            monitor.state_noise(self.core.learners[outputs[0]], posterior)
            usual = posterior.residual_noise * posterior.structure.scale**2
            monitor.tolerance = min(monitor.tolerance, max(2 * np.exp(monitor.level) / usual, 1.0))

    def _hand_over(
        self,
        result: Result,
        new: dict[int, OutputLearner],
        backlog: list[tuple[Block, Flags]],
        entry: Refit,
    ) -> None:
        request, outcome, _ = result
        outputs = np.isin(np.arange(self.outputs), list(new))
        has_all = request.task.has_all and (not backlog or backlog[0][0].time == entry.sample)
        young = min(learner.rows for learner in self.core.learners) < _RECENT
        gone = request.cause == "lost" and not all(self._is_fed(output) for output in new)
        if gone or (has_all and (self.schedule.batch or not request.task.effort.live or young)):
            verdict = acceptance.Verdict("better")
        else:
            judged = result._replace(request=request._replace(outputs=outputs))
            verdict = acceptance.compare(judged, self.ensemble(), has_all)
        for output in new if gone or (request.cause, verdict.core) == ("lags", "better") else ():
            self.remember(output)
        for block, taught in backlog:
            for output in np.flatnonzero(taught & outputs).tolist():
                new[output].absorb(*new[output].encode(*block))
        if verdict.core == "better" or verdict.members:
            members = Members(outcome.members, outcome.weights, np.ones(self.outputs))
            self.install_for(outputs, members, entry.sample)
        if verdict.core == "better":
            self._end_trial()
            self.run(new)
            entry.outcome = "adopted"
        elif verdict.core == "close" and not self.frozen:
            self._end_trial()
            challenger = self.core.copy().replaced(new)
            entry.outcome, self.trial = "on trial", ShadowEvaluation(challenger, [])

    def _is_fed(self, output: int) -> bool:
        """Whether the latest samples have held the rows that an output's core needs."""
        latest = self.kept.latest()[1][-_RECENT:]
        rows = self.core.learners[output].structure.learnable(latest)
        return bool(rows.sum() >= 0.1 * np.count_nonzero(~np.isnan(latest[:, output])))

    def _score_trial(self, trial: ShadowEvaluation, screened: Screened) -> None:
        trial.challenger.renew_if_stale()
        won = trial.score(self.core, screened.filled[: screened.first], screened.block)
        if won is not None:
            self._end_trial("won its trial" if won else "kept the old model")
        if won:
            self.run(dict(enumerate(trial.challenger.learners)))

    def _end_trial(self, outcome: str = "kept the old model") -> None:
        for entry in self.history:
            if entry.outcome == "on trial":
                entry.outcome = outcome
        self.trial = None


def persistence(output: int, signals: int) -> OutputLearner:
    """Before anything is known: the next output is the last one."""
    scaling, nothing = np.array([np.zeros(signals), np.ones(signals)]), tap_array([])
    taps = tap_array([(output, 0, 1)]), tap_array([CONSTANT]), nothing
    priors = np.array([1e-12]), np.ones(1)
    return OutputLearner.start(OutputPrior(scaling, *taps, np.zeros((0, 0)), *priors, 1.0, 1.0, 0))

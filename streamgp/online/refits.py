"""Ask for refits, run them, and turn their results into entries of the pools."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from streamgp.compiled import single_threaded_blas
from streamgp.online.entry import Entry
from streamgp.online.output import Output
from streamgp.online.pool import deficit_on
from streamgp.online.segments import RetainedSegments
from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.selection.refit import Choice, Effort, Outcome, Task, refit

_RECENT = 1024  # the most samples on which a new plant is first fitted
_HEAD_START = 0.2  # in the score, for a model that validation has chosen on all the leader's data
_CERTAIN = 1e3  # the same where the leader is young, or no later samples may come


@dataclass
class Refit:
    """An entry in a model's history."""

    sample: int  # how many samples had been seen
    reason: str  # "schedule", "request" or "surprise"
    outcome: str  # "adopted", "new plant", "on trial", "won its trial" or "kept the old model"
    choices: list[Choice | None]  # for each output


class Occasion(NamedTuple):
    time: int
    previous: int  # the sample of the last refit
    requested: bool
    batch: bool
    spoilt: bool  # whether the warm starts were tuned to values that are now set aside

    @property
    def final(self) -> bool:
        """Whether a model of all the data takes the lead without a trial."""
        return self.requested or self.batch


class Job:
    """Refits of some outputs, on this thread or on one of their own.

    One is on all the retained samples. After an alarm, another is on those since its onset.
    """

    def __init__(
        self,
        outputs: dict[int, Output],
        kept: RetainedSegments,
        sample: EstimationData,
        options: Options,
        occasion: Occasion,
        background: bool,
    ) -> None:
        self.time, self.process, self._occasion = occasion.time, os.getpid(), occasion
        self._has_all = {o: output.holds_all(kept, sample) for o, output in outputs.items()}
        tests = {} if occasion.requested else {o: output.test for o, output in outputs.items()}
        self._alarmed = [o for o, test in tests.items() if test.wants_refit(self.time)]
        routine = "surprise" if self._alarmed else "schedule"
        self.reason = "request" if occasion.requested else routine
        effort, whole = self._effort(outputs, sample, options), all(self._has_all.values())
        starts, length = {o: each.warm_starts for o, each in outputs.items()}, kept.record_length
        has_members = bool(self._alarmed) or any(each.leader.members for each in outputs.values())
        self._tasks = [Task(sample, options, starts, length, effort, whole, has_members)]
        if self._alarmed:
            onset = min(tests[o].onset for o in self._alarmed)
            data = kept.sample(sample.outputs, max(onset, self.time - _RECENT))
            effort = effort._replace(expected_rows=_RECENT, state_space=False)
            starts = {o: starts[o] for o in self._alarmed}
            self._tasks.append(Task(data, options, starts, min(length, len(data)), effort, True))
        self._outcomes: Future[list[Outcome]] = Future()
        if background:
            with suppress(RuntimeError):  # no thread can start while the interpreter shuts down
                threading.Thread(target=self._run, name="streamgp-refit").start()
                return
        self._run()

    @property
    def done(self) -> bool:
        return self._outcomes.done()

    def conclude(self, outputs: Sequence[Output], kept: RetainedSegments, now: int) -> Outcome:
        """Wait for the models, add them to their pools, and set the next refits."""
        outcomes, options = self._outcomes.result(), self._tasks[0].options
        outcome, (start, latest), lead = outcomes[0], kept.latest(), options.longest_lag + 2
        for o, warm_starts in outcome.warm_starts.items():
            (output := outputs[o]).warm_starts = warm_starts
            output.schedule.refitted(outcome.work)
            if not self._occasion.requested:
                in_vain = o not in outcome.fitted
                output.schedule.advance(now, options, self._occasion.batch, in_vain)
            fitted = [each.fitted[o] for each in outcomes if o in each.fitted]
            entries = [Entry(*each, joined=now, refit=self.time) for each in fitted]
            for entry in entries:
                entry.catch_up(start, latest, self.time, lead, options.forgetting)
            proven = output.schedule.refining  # the leader stems from a requested refit
            young = not (proven or output.leader.is_mature)
            if o in self._alarmed:
                # No refit can bring errors below those of a model of the recent samples alone.
                level = entries[-1].noise_std if o in outcomes[1].fitted else output.test.level
                since = max(int(self._tasks[1].data.times[0]), output.test.onset)
                entries.append(output.leader.widened(latest, since - start, lead, now))
                for entry in entries:
                    entry.since, entry.refit = since, self.time
                output.test.answered, output.test.level = now, level
            elif entries and self._has_all[o] and (self._occasion.final or young):
                entries[0].deficit = -_CERTAIN
            elif entries and not output.test.raised:
                sample = kept.sample(len(outputs), min(output.changed, kept.segments[-1].start))
                head_start = _HEAD_START * (self._has_all[o] and not proven)
                entries[0].deficit = deficit_on(sample, entries[0], output.leader) - head_start
            if entries:
                output.pool.add(entries)
            output.expect(output.test.level)
        return outcome

    def _effort(self, outputs: dict[int, Output], data: EstimationData, options: Options) -> Effort:
        """The most that any of the outputs is due."""
        (now, previous, requested, batch, spoilt), efforts = self._occasion, []
        for o, output in outputs.items():
            state = self._has_all[o], output.pool.driven, batch, o in self._alarmed
            if requested:
                efforts.append(output.schedule.requested(now))
            else:
                efforts.append(output.schedule.routine(now, options, output.warm_starts, *state))
        effort = Effort(*map(max, zip(*efforts, strict=True)))
        # State-space fits take time by the retained rows, which new samples have to pay for.
        age = now - min(output.schedule.origin for output in outputs.values())
        doubled = now.bit_length() > previous.bit_length()
        paid = doubled or (not self._alarmed and 2 * age >= len(data))
        leaders = [output.leader for output in outputs.values()]
        in_use = any(m.family != each.core.family for each in leaders for m in each.members)
        fresh = effort.fresh or (spoilt and all(self._has_all.values()))
        return effort._replace(fresh=fresh, state_space=paid or in_use)

    def _run(self) -> None:
        try:
            with single_threaded_blas():
                self._outcomes.set_result([refit(task) for task in self._tasks])
        except BaseException as error:
            self._outcomes.set_exception(error)

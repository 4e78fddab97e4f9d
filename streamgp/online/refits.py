"""Ask for refits, run them, and turn their results into entries of the pools."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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
_CERTAIN = 1e3  # the same in a batch and on request, where no later samples may come


@dataclass
class Refit:
    """An entry in a model's history."""

    sample: int  # how many samples had been seen
    reason: str  # "schedule", "request" or "surprise"
    outcome: str  # "adopted", "new plant", "on trial", "won its trial" or "kept the old model"
    choices: list[Choice | None]  # for each output


class Request(NamedTuple):
    reason: str
    time: int
    task: Task  # on all the retained samples
    recent: Task | None  # on the samples since the onset, for the outputs with an alarm
    has_all: dict[int, bool]  # by output: whether the retained samples hold all that it learned
    final: bool  # whether a model of all that takes the lead without a trial


class Job:
    """A request's refits, on this thread or on one of their own."""

    def __init__(self, request: Request, background: bool) -> None:
        self.request, self.process = request, os.getpid()
        self._result: tuple[Outcome, Outcome | None] | BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="streamgp-refit")
        if background:
            with suppress(RuntimeError):  # no thread can start while the interpreter shuts down
                self._thread.start()
                return
        self._run()

    @property
    def done(self) -> bool:
        return self._result is not None

    def result(self) -> tuple[Outcome, Outcome | None]:
        """It waits for them."""
        if self._result is None:
            self._thread.join()
        if not isinstance(self._result, tuple):
            raise self._result or RuntimeError("the refit was stopped")
        return self._result

    def _run(self) -> None:
        try:
            with single_threaded_blas():
                recent = self.request.recent
                self._result = refit(self.request.task), recent and refit(recent)
        except BaseException as error:
            self._result = error


def request(
    outputs: Sequence[Output],
    wanted: Sequence[int],
    kept: RetainedSegments,
    sample: EstimationData,
    options: Options,
    now: int,
    *,
    requested: bool,
    batch: bool,
    spoilt: bool,
    previous: int,
) -> Request:
    """For the wanted outputs. If `spoilt`, the warm starts were tuned to values that are now gone.

    `previous` is the sample of the last refit.
    """
    own = {o: outputs[o] for o in wanted}
    has_all = {o: output.holds_all(kept, sample) for o, output in own.items()}
    alarmed = [o for o, output in own.items() if output.test.wants_refit(now) and not requested]
    given = {"driven": sample.record.shape[1] > sample.outputs, "batch": batch}
    efforts = [
        output.schedule.requested(now)
        if requested
        else output.schedule.routine(
            now, options, output.warm_starts, has_all=has_all[o], alarm=o in alarmed, **given
        )
        for o, output in own.items()
    ]
    effort = Effort(*map(max, zip(*efforts, strict=True)))
    # State-space fits take time by the retained rows, which new samples have to pay for.
    origin, leaders = min(e.schedule.origin for e in own.values()), [e.leader for e in own.values()]
    paid = now.bit_length() > previous.bit_length() or (
        not alarmed and 2 * (now - origin) >= len(sample)
    )
    in_use = any(m.family != each.core.family for each in leaders for m in each.members)
    whole = all(has_all.values())
    effort = effort._replace(fresh=effort.fresh or (spoilt and whole), state_space=paid or in_use)
    starts, length = {o: output.warm_starts for o, output in own.items()}, kept.record_length
    has_members = bool(alarmed) or any(each.members for each in leaders)
    task, recent = Task(sample, options, starts, length, effort, whole, has_members), None
    if alarmed:
        data = kept.sample(
            sample.outputs, max(min(own[o].test.onset for o in alarmed), now - _RECENT)
        )
        effort = effort._replace(expected_rows=_RECENT, state_space=False)
        starts = {o: starts[o] for o in alarmed}
        recent = Task(data, options, starts, min(length, len(data)), effort, True)
    reason = "request" if requested else "surprise" if alarmed else "schedule"
    return Request(reason, now, task, recent, has_all, requested or batch)


def conclude(job: Job, number: int, output: Output, kept: RetainedSegments, now: int) -> None:
    """Add a finished job's models of one output to its pool, and set its next refit."""
    (request, (outcome, recent)), schedule, test = (
        (job.request, job.result()),
        output.schedule,
        output.test,
    )
    options, leader, entries = request.task.options, output.leader, []
    output.warm_starts = outcome.warm_starts[number]
    schedule.refitted(outcome.work)
    if request.reason != "request":
        schedule.advance(now, options, request.final, in_vain=number not in outcome.fitted)
    start, latest = kept.latest()
    lead, level = options.longest_lag + 2, test.level
    for each in (outcome, recent):
        if each and number in each.fitted:
            entries.append(entry := Entry(*each.fitted[number], joined=now, refit=request.time))
            entry.catch_up(start, latest, request.time, lead, options.forgetting)
    if request.recent and number in request.recent.warm_starts:
        since = max(int(request.recent.data.times[0]), test.onset)
        record = np.pad(latest, ((lead, 0), (0, 0)), constant_values=np.nan)
        record = record[int(np.clip(since - start, 0, len(latest) - 1)) :]
        widened = leader.core.widened(record, lead, now - len(record) + lead)
        # No refit can bring errors below those of a model of the recent samples alone.
        level = entries[-1].noise_std if recent and number in recent.fitted else level
        entries.append(
            Entry(widened, [], leader.weights.first_alone(), joined=now, refit=request.time)
        )
        for entry in entries:
            entry.since = since
        test.answered = now
    elif entries and request.has_all[number] and request.final:
        entries[0].deficit = -_CERTAIN
    elif entries and not test.raised:
        sample = kept.sample(
            request.task.data.outputs, min(output.changed, kept.segments[-1].start)
        )
        entries[0].deficit = (
            deficit_on(sample, entries[0], leader) - _HEAD_START * request.has_all[number]
        )
    if entries:
        output.pool.add(entries)
    output.expect(level)

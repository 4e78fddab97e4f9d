"""Fork a model, and merge what its forks have learned."""

import copy
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any
from weakref import WeakSet

import numpy as np

from streamgp.compiled import single_threaded_blas
from streamgp.distributed.sampling import Excerpt
from streamgp.distributed.shares import Share, pinned_team
from streamgp.identifier import Identifier
from streamgp.models.lag_gp.learner import Learner
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.online.monitor import Monitor
from streamgp.online.stream import Stream
from streamgp.options import Options


def fork(model: Identifier) -> Identifier:
    """A model with the same structure, scaling and active set, which has seen no data.

    It learns like any other, but never refits by itself nor admits a window, so it can be merged.
    """
    stream = settled(model)
    blank = Stream.start(model.options, len(model.output_names), stream.lead.shape[1])
    _run(blank, pinned_team(stream.supervisor.team.reference))
    forked = _with_stream(model, blank)
    forked.freeze()
    return forked


def merge(model: Identifier, forks: Iterable[Identifier]) -> Identifier:
    """A new model that has learned the data of `model` and then those of each of its forks."""
    stream = settled(model)
    total, seen = share_of(stream), WeakSet([model])  # forks may be loaded one at a time
    for number, other in enumerate([forks] if isinstance(forks, Identifier) else forks):
        forked = settled(other)
        if other in seen:
            raise ValueError(f"fork {number} is given twice, so its data would count twice")
        if reason := _obstacle(model, stream, other, forked):
            raise ValueError(f"fork {number} cannot be merged exactly: {reason}")
        total = Share.joined([total, share_of(forked)])
        seen.add(other)
    return holding(model, stream, total)


def check_mergeable(options: Options) -> None:
    if options.forgetting < 1.0:
        raise ValueError(
            f"a model with forgetting={options.forgetting} cannot be learned in parts: the weight "
            "of each sample depends on all the samples after it"
        )


def settled(model: Identifier) -> Stream:
    """A copy of the model's stream that has learned its waiting samples, with no refit."""
    if not isinstance(model, Identifier):
        raise ValueError(f"only an Identifier can be merged, not {type(model).__name__}")
    check_mergeable(model.options)
    stream = copy.deepcopy(model._running())
    stream.supervisor.freeze(True)
    stream.close_block()
    _teach(stream, stream.supervisor.team.learners)
    return stream


def share_of(stream: Stream) -> Share:
    return Share.of(stream, Excerpt(stream.time, stream.supervisor.kept.segments))


def holding(model: Identifier, stream: Stream, share: Share) -> Identifier:
    """A copy of the model that holds only the share. It takes over the settled stream."""
    supervisor, excerpt, (lead, history, age) = stream.supervisor, share.excerpt, share.end
    learners = [
        replace(learner, gram=gram, rows=rows, stated_noise=0.0)
        for learner, gram, rows in zip(
            supervisor.team.learners, share.grams, share.rows.tolist(), strict=True
        )
    ]
    _teach(stream, learners)
    supervisor.kept.segments, supervisor.kept.complete = excerpt.segments, excerpt.complete
    if excerpt.length >= supervisor.schedule.due:
        supervisor.schedule.advance(excerpt.length, model.options)
    counts: dict[str, Any] = {"time": excerpt.length, "age": age, "skipped": share.skipped}
    return _with_stream(model, replace(stream.saved(), lead=lead, history=history, **counts))


def _teach(stream: Stream, learners: list[Learner]) -> None:
    """Run these learners, and unless they are a fork's, judge outliers by them from now on."""
    team = stream.supervisor.team
    with single_threaded_blas():
        _run(
            stream,
            replace(team, learners=learners)
            if learners[0].pinned
            else MultiOutputLearner.of(learners),
        )


def _run(stream: Stream, team: MultiOutputLearner) -> None:
    stream.supervisor.team, stream.supervisor.monitor = team, Monitor.of(team)


def _with_stream(model: Identifier, stream: Stream) -> Identifier:
    other = copy.copy(model)
    other._stream = stream
    other.freeze(model._frozen)
    return other


def _obstacle(model: Identifier, stream: Stream, other: Identifier, forked: Stream) -> str | None:
    """Why `other` cannot be added to `model`, if it cannot."""
    signals = [f"{list(m.input_names)} -> {list(m.output_names)}" for m in (other, model)]
    if signals[0] != signals[1]:
        return f"its signals are {signals[0]}, not {signals[1]}"
    learners = stream.supervisor.team.learners, forked.supervisor.team.learners
    for name, ours, theirs in zip(model.output_names, *learners, strict=True):
        if not _equal(ours.structure, theirs.structure):
            return (
                f"it has another structure or scaling for {name!r}. Make it with fork(model), "
                "and refit neither before the merge"
            )
        if not theirs.pinned:
            return "it was not made by fork(model), so data that both have seen would count twice"
        if not _equal(_windows(ours), _windows(theirs)):
            return f"it has another active set for {name!r}: the model grew after the fork"
    return None


def _windows(learner: Learner) -> tuple[Any, ...]:
    return learner.active.centres[:, : learner.active.size], learner.active.upper


def _equal(a: Any, b: Any) -> bool:
    if is_dataclass(a):
        return all(_equal(getattr(a, each.name), getattr(b, each.name)) for each in fields(a))
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_equal, a, b))
    return np.array_equal(a, b)

"""Fork a model, and merge what its forks have learned."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from streamgp.compiled import single_threaded_blas
from streamgp.distributed.partitions import check_unwrapped
from streamgp.distributed.sampling import Excerpt
from streamgp.distributed.shares import Share, learners_of
from streamgp.identifier import Identifier
from streamgp.online.stream import Stream
from streamgp.options import Options


def fork(model: Identifier) -> Identifier:
    """A model with the same structure, scaling and active set, which has seen no data.

    It learns like any other, but never refits by itself nor admits a window, so it can be merged.
    """
    stream = settled(model)
    blank = Stream.start(model.options, len(model.output_names), stream.lead.shape[1])
    blank.supervisor.take_over(stream.supervisor.core.fork(), stream.supervisor.members.fork())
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
    stream = copy.deepcopy(model.stream)
    check_unwrapped(model.angles, model.output_names)
    stream.supervisor.freeze(True)
    stream.close_block()
    with single_threaded_blas():
        stream.supervisor.settle()
        stream.supervisor.take_over(stream.supervisor.core, stream.supervisor.members)
    return stream


def share_of(stream: Stream) -> Share:
    supervisor = stream.supervisor
    return Share.of(stream, Excerpt(supervisor.outputs, stream.time, supervisor.kept.segments))


def holding(model: Identifier, stream: Stream, share: Share) -> Identifier:
    """A copy of the model that holds only the share. It takes over the settled stream."""
    supervisor, excerpt, end = stream.supervisor, share.excerpt, share.end
    learners: list[Any] = []
    for own, taught, state in zip(learners_of(stream), share.learners, end.states, strict=True):
        learners.append(own.cleared().merged(taught))  # a fork only if the model is one
        learners[-1].state = state
    members = replace(supervisor.members, learners=learners[1:], recency=end.recency)
    with single_threaded_blas():
        supervisor.take_over(learners[0], members)
    supervisor.kept.segments, supervisor.kept.complete = excerpt.segments, excerpt.complete
    supervisor.ledger, supervisor.withdrawn = share.ledger, 0
    if excerpt.length >= supervisor.schedule.due:
        supervisor.schedule.advance(excerpt.length, model.options)
    stream = replace(stream.saved(), lead=end.lead, history=end.history, age=end.age)
    return _with_stream(model, replace(stream, time=excerpt.length, skipped=share.skipped))


def _with_stream(model: Identifier, stream: Stream) -> Identifier:
    other = copy.copy(model)
    other.adopt(stream)
    return other


def _obstacle(model: Identifier, stream: Stream, other: Identifier, forked: Stream) -> str | None:
    """Why `other` cannot be added to `model`, if it cannot."""
    signals = [f"{list(m.input_names)} -> {list(m.output_names)}" for m in (other, model)]
    if signals[0] != signals[1]:
        return f"its signals are {signals[0]}, not {signals[1]}"
    both = learners_of(stream), learners_of(forked)
    kinds = [[learner.family for learner in learners] for learners in both]
    for ours, theirs in zip(*both, strict=False):
        if ours.family == theirs.family and (reason := ours.mismatch(theirs, model.output_names)):
            return reason
    if kinds[0] != kinds[1]:
        return f"its members are {kinds[1]}, not {kinds[0]}: refit neither before the merge"
    return None

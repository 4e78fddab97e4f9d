"""Fork a model, and merge what its forks have learned."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakSet

from streamgp.compiled import single_threaded_blas
from streamgp.distributed.partitions import check_unwrapped
from streamgp.distributed.sampling import Excerpt
from streamgp.distributed.shares import Share
from streamgp.identifier import Identifier
from streamgp.online.stream import Stream
from streamgp.options import Options


def fork(model: Identifier) -> Identifier:
    """A model with the same structure, scaling and active set, which has seen no data.

    It learns like any other, but never refits by itself nor admits a window, so it can be merged.
    """
    stream = settled(model)
    forks = [leader.fork() for leader in stream.leaders]
    blank = Stream.start(model.options, len(forks), stream.lead.shape[1], forks)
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
    stream.configure(model.options, frozen=True)
    stream.close_block()
    with single_threaded_blas():
        for leader in stream.leaders:
            leader.core.renew()
    return stream


def share_of(stream: Stream) -> Share:
    return Share.of(stream, Excerpt(len(stream.outputs), stream.time, stream.kept.segments))


def holding(model: Identifier, stream: Stream, share: Share) -> Identifier:
    """A copy of the model that holds only the share. It takes over the settled stream."""
    excerpt, q = share.excerpt, len(stream.outputs)
    with single_threaded_blas():
        parts = zip(stream.outputs, share.entries, share.ledgers, strict=False)
        outputs = [
            each.holding(entry, ledger, excerpt.length, model.options)
            for each, entry, ledger in parts
        ]
    merged = replace(
        stream.saved(),
        outputs=outputs,
        input_ledgers=share.ledgers[q:],
        kept=replace(stream.kept, segments=excerpt.segments, complete=excerpt.complete),
        time=excerpt.length,
        skipped=share.skipped,
        **share.end._asdict(),
    )
    return _with_stream(model, merged)


def _with_stream(model: Identifier, stream: Stream) -> Identifier:
    other = copy.copy(model)
    other.adopt(stream)
    return other


def _obstacle(model: Identifier, stream: Stream, other: Identifier, forked: Stream) -> str | None:
    """Why `other` cannot be added to `model`, if it cannot."""
    signals = [f"{list(m.input_names)} -> {list(m.output_names)}" for m in (other, model)]
    if signals[0] != signals[1]:
        return f"its signals are {signals[0]}, not {signals[1]}"
    both = [[m for e in each.leaders for m in (e.core, *e.members)] for each in (stream, forked)]
    kinds = [[learner.family for learner in learners] for learners in both]
    for ours, theirs in zip(*both, strict=False):
        if ours.family == theirs.family and (reason := ours.mismatch(theirs, model.output_names)):
            return reason
    if kinds[0] != kinds[1]:
        return f"its members are {kinds[1]}, not {kinds[0]}: refit neither before the merge"
    return None

"""Tune on a sample, learn the partitions in parallel, and merge."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.distributed.merging import check_mergeable, holding, settled, share_of
from streamgp.distributed.partitions import (
    Names,
    Partition,
    Paths,
    check_unwrapped,
    even_rows,
    first_rows,
    split_files,
    split_rows,
)
from streamgp.distributed.sampling import Excerpt
from streamgp.distributed.shares import Share, learn_partition, sample_partition
from streamgp.distributed.workers import Workers
from streamgp.identifier import Identifier
from streamgp.online.stream import Stream
from streamgp.records.files import Hints
from streamgp.signals.angles import Angles
from streamgp.signals.columns import Columns


def fit(u: Any, y: Any, *, client: Any = None, **options: Any) -> Identifier:
    """Learn one long record in parallel. `options` are those of `Identifier`.

    u and y are arrays, data frames or Dask arrays. `client` is a `dask.distributed.Client`;
    without one, threads of this process do the work.
    """
    model, workers = Identifier(**options), Workers(client)
    first = first_rows(u, y)
    columns = Columns.of(*first, model.input_names, model.output_names)
    flat = columns.record(*first)[1]
    u, y, sample_time = even_rows(u, y, columns, model.options.sample_time)
    model.options = replace(model.options, sample_time=sample_time)
    partitions = split_rows(u, y, len(columns.names), model.options.longest_lag, workers.count)
    return _fit(model, columns, flat, partitions, workers)


def fit_files(
    paths: Paths,
    inputs: Names,
    outputs: Names,
    *,
    client: Any = None,
    time: str | int | bool = True,
    hints: Hints | None = None,
    **options: Any,
) -> Identifier:
    """Learn files in parallel, each as a record of its own, which a worker reads by its path.

    `inputs`, `outputs`, `time` and `hints` are as for `RecordReader`.
    """
    model, workers = Identifier(**options), Workers(client)
    files, first = split_files(paths, inputs, outputs, time, hints, None)
    names = model.input_names or first.input_names, model.output_names or first.output_names
    sample_time = model.options.sample_time or first.sample_time
    model.options = replace(model.options, sample_time=sample_time)
    own = zip(first.input_names + first.output_names, names[0] + names[1], strict=False)
    model.units = {name: first.units[n] for n, name in own if n in first.units} | model.units
    return _fit(model, Columns(*names, True, True), len(names[1]) == 1, files, workers)


def learn(model: Identifier, u: Any, y: Any, *, client: Any = None) -> None:
    """Teach a model one more record in parallel, with its structure and active set as they are."""
    stream, workers = settled(model), Workers(client)
    signals = model.columns.record(*first_rows(u, y))[0].shape[1]
    u, y, _ = even_rows(u, y, model.columns, model.options.sample_time)
    if len(y):
        _add(
            model,
            stream,
            split_rows(u, y, signals, model.options.longest_lag, workers.count),
            workers,
        )


def learn_files(
    model: Identifier,
    paths: Paths,
    inputs: Names = None,
    outputs: Names = None,
    *,
    client: Any = None,
    time: str | int | bool = True,
    hints: Hints | None = None,
) -> None:
    """The same for files. By default their columns bear the model's names."""
    stream, workers = settled(model), Workers(client)
    names = (
        model.input_names if inputs is None else inputs,
        model.output_names if outputs is None else outputs,
    )
    _add(
        model,
        stream,
        split_files(paths, *names, time, hints, model.options.sample_time)[0],
        workers,
    )


def _fit(
    model: Identifier,
    columns: Columns,
    flat: bool,
    partitions: Sequence[Partition],
    workers: Workers,
) -> Identifier:
    check_mergeable(model.options)
    job = columns, model.options.seed
    excerpt = workers.reduce(sample_partition, job, partitions, Excerpt.joined)
    for output, name in enumerate(columns.outputs):
        if sum(np.isfinite(each.values[:, output]).sum() for each in excerpt.segments) < 2:
            raise ValueError(f"y needs at least 2 samples, and {name!r} has fewer")
    angles = Angles(len(columns.outputs))
    for segment in excerpt.segments:
        (angles := angles.restarted(learns=True)).unwrapped(segment.values)
    check_unwrapped(angles, columns.outputs)
    _tune(model.begin(columns, flat), excerpt)
    if excerpt.complete:
        return model
    stream = settled(model)
    times = np.concatenate([np.arange(each.start, each.stop) for each in excerpt.segments])
    for tuned in stream.leaders:
        tuned.core.renumber(times)
    merged = holding(model, stream, _learned(model, stream, partitions, workers))
    with single_threaded_blas():
        data = merged.stream.kept.sample(len(stream.outputs))
        for each, tuned in zip(merged.stream.outputs, stream.leaders, strict=True):
            each.pool.keep_better_mean(tuned, data)
    return merged


def _tune(stream: Stream, excerpt: Excerpt) -> None:
    """Learn the excerpt and refit, as `Identifier.fit` does with a whole record."""
    records: list[list[Floats]] = []
    stop = -1
    for segment in excerpt.segments:
        if segment.breaks or segment.start > stop:
            records.append([])
        records[-1].append(segment.values)
        stop = segment.stop
    with single_threaded_blas():
        stream.fit(records)


def _add(
    model: Identifier, stream: Stream, partitions: Sequence[Partition], workers: Workers
) -> None:
    share = Share.joined([share_of(stream), _learned(model, stream, partitions, workers)])
    model.adopt(holding(model, stream, share).stream)


def _learned(
    model: Identifier, stream: Stream, partitions: Sequence[Partition], workers: Workers
) -> Share:
    job = model.columns, model.options, [leader.fork() for leader in stream.leaders]
    return workers.reduce(learn_partition, job, partitions, Share.joined)

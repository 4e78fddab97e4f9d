"""Tune on a sample, learn the partitions in parallel, and merge."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamgp.compiled import single_threaded_blas
from streamgp.distributed.merging import check_mergeable, holding, settled, share_of
from streamgp.distributed.partitions import File, Partition, Rows, split_rows
from streamgp.distributed.sampling import Excerpt
from streamgp.distributed.shares import Share, Template, learn_partition, sample_partition
from streamgp.distributed.workers import Workers, workers_of
from streamgp.identifier import Identifier
from streamgp.records.columns import Columns
from streamgp.records.files import Hints, RecordReader
from streamgp.sparse.team import Team
from streamgp.tuning.runs import FreeRun
from streamgp.tuning.stream import Stream

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Names = Sequence[str | int]
_SETBACK = 1.1  # a ratio of free-run errors


def fit(u: Any, y: Any, *, client: Any = None, **options: Any) -> Identifier:
    """Learn one long record in parallel. `options` are those of `Identifier`.

    u and y are arrays, data frames or Dask arrays. `client` is a `dask.distributed.Client`;
    without one, threads of this process do the work.
    """
    model, workers = Identifier(**options), workers_of(client)
    columns = Columns.of(*_first_rows(u, y), model.input_names, model.output_names)
    model = _fit(model, columns, _rows(model, columns, u, y, workers), workers)
    model._flat = np.ndim(_first_rows(u, y)[1]) == 1
    return model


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
    model, workers = Identifier(**options), workers_of(client)
    files, first = _files(paths, inputs, outputs, time, hints, None)
    names = model.input_names or first.input_names, model.output_names or first.output_names
    model.options = replace(
        model.options, sample_time=model.options.sample_time or first.sample_time
    )
    return _fit(model, Columns(*names, True, True), files, workers)


def learn(model: Identifier, u: Any, y: Any, *, client: Any = None) -> None:
    """Teach a model one more record in parallel, with its structure and active set as they are."""
    stream, workers = settled(model), workers_of(client)
    _add(model, stream, _rows(model, model._named(), u, y, workers), workers)


def learn_files(
    model: Identifier,
    paths: Paths,
    inputs: Names | None = None,
    outputs: Names | None = None,
    *,
    client: Any = None,
    time: str | int | bool = True,
    hints: Hints | None = None,
) -> None:
    """The same for files. By default their columns bear the model's names."""
    stream, workers = settled(model), workers_of(client)
    names = inputs or model.input_names, outputs or model.output_names
    _add(model, stream, _files(paths, *names, time, hints, model.options.sample_time)[0], workers)


def _fit(
    model: Identifier, columns: Columns, partitions: Sequence[Partition], workers: Workers
) -> Identifier:
    check_mergeable(model.options)
    job = columns, model.options.seed
    excerpt = (
        workers.reduce(sample_partition, job, partitions, Excerpt.joined)
        if partitions
        else Excerpt()
    )
    _tune(model, columns, excerpt)
    if excerpt.complete:
        return model
    stream = settled(model)
    tuned = stream.supervisor.team
    times = np.concatenate([np.arange(each.start, each.stop) for each in excerpt.stretches])
    for learner in tuned.learners:
        learner.active.origins[:] = times.take(learner.active.origins, mode="clip")
    merged = holding(model, stream, _learned(model, stream, partitions, workers))
    with single_threaded_blas():
        _keep_refinement(merged._running(), tuned)
    return merged


def _tune(model: Identifier, columns: Columns, excerpt: Excerpt) -> None:
    """Fit the model to the excerpt, as `Identifier.fit` does to a whole record."""
    known = sum(
        ((~np.isnan(each.values)).sum(axis=0) for each in excerpt.stretches),
        np.zeros(len(columns.names)),
    )
    if known[: len(columns.outputs)].min() < 2:
        name = columns.outputs[known[: len(columns.outputs)].argmin()]
        raise ValueError(f"y needs at least 2 samples, and {name!r} has fewer")
    options, stop = model.options, 0
    stream = model._start(columns, len(columns.outputs) == 1)
    stream.supervisor.options = replace(options, background=False)
    with single_threaded_blas():
        for stretch in excerpt.stretches:
            if stretch.breaks or stretch.start > stop:
                stream.new_record()
            stream.extend(stretch.values)
            stop = stretch.stop
    stream.refit()
    stream.supervisor.options = options


def _keep_refinement(stream: Stream, tuned: Team) -> None:
    """Weights that were refined on the free run can simulate far better than least squares on any
    amount of data. Where they do on the kept stretches, they stay the mean."""
    supervisor, old = stream.supervisor, tuned.reference
    new = supervisor.team.reference
    sample = supervisor.kept.sample(len(tuned.learners)).reaching(old.memory)
    before, after = (FreeRun(sample, [p.mean for p in each.posteriors]).rms for each in (old, new))
    for output in np.flatnonzero(after > _SETBACK * before):
        supervisor.team.learners[output].move(old.posteriors[output].weights)
    supervisor.team = Team.of(supervisor.team.learners)


def _add(
    model: Identifier, stream: Stream, partitions: Sequence[Partition], workers: Workers
) -> None:
    if partitions:
        share = Share.joined([share_of(stream), _learned(model, stream, partitions, workers)])
        model._stream = holding(model, stream, share)._stream


def _learned(
    model: Identifier, stream: Stream, partitions: Sequence[Partition], workers: Workers
) -> Share:
    predictor = stream.supervisor.team.reference
    template = Template(
        model._named(), model.options.seed, predictor, stream.supervisor.tunes, len(stream.lead)
    )
    return workers.reduce(learn_partition, template, partitions, Share.joined)


def _first_rows(u: Any, y: Any) -> tuple[Any, Any]:
    """The first sample of each. A Dask array is computed, and thereby loses its random name."""
    for signals, role in ((y, "y"), (y if u is None else u, "u")):
        if not hasattr(signals, "__len__") or isinstance(signals, dict):
            raise ValueError(
                f"{role} must be an array or a data frame, not {type(signals).__name__}"
            )
    if u is not None and len(u) != len(y):
        raise ValueError(f"u has {len(u)} samples, but y has {len(y)}: their lengths must be equal")
    heads = (None if each is None else each[:1] for each in (u, y))
    first_u, first_y = (np.asarray(each) if hasattr(each, "dask") else each for each in heads)
    return first_u, first_y


def _rows(model: Identifier, columns: Columns, u: Any, y: Any, workers: Workers) -> list[Rows]:
    columns.record(*_first_rows(u, y))  # wrong shapes are refused before any task starts
    return split_rows(u, y, len(columns.names), model.options.longest_lag, workers.count)


def _files(
    paths: Paths,
    inputs: Names,
    outputs: Names,
    time: str | int | bool,
    hints: Hints | None,
    sample_time: float | None,
) -> tuple[list[File], RecordReader]:
    """A partition for each file, and the reader of the first, which knows its sample time."""
    listed = [
        os.path.abspath(path)
        for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]
    if not listed:
        raise ValueError("no files were given")
    for path in listed:
        if not os.path.isfile(path):
            raise ValueError(f"{path} is not a file")
    chosen = (
        [names] if isinstance(names, str | int) else names for names in (inputs or (), outputs)
    )
    reading: dict[str, Any] = dict(
        zip(("inputs", "outputs"), chosen, strict=True), time=time, hints=hints
    )
    first = RecordReader(listed[0], **reading)
    next(first.chunks())
    expected = sample_time or first.sample_time
    return [File(path, reading, expected, number) for number, path in enumerate(listed)], first

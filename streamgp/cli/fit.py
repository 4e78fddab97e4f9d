"""`streamgp fit`: learn a model from files, chunk by chunk."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from tempfile import TemporaryFile
from typing import IO

import numpy as np

import streamgp
from streamgp.cli.options import (
    add_model_arguments,
    add_record_arguments,
    fraction,
    stated_model_options,
)
from streamgp.cli.output import check_writable, progress_bar
from streamgp.cli.reading import check_sample_time, open_records, print_notes, shared_units
from streamgp.cli.validation import HeldOut, cross_validated
from streamgp.records.files import RecordReader
from streamgp.signals.grid import Block
from streamgp.signals.order import record_key
from streamgp.signals.placing import common_sample_time
from streamgp.signals.spool import put_aside, take_back

_STEP = 8192  # samples between updates of the progress bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_record_arguments(parser)
    parser.add_argument("-o", "--model", required=True, help="the model file to write")
    parser.add_argument(
        "--validate",
        type=fraction,
        metavar="FRACTION",
        help="keep this last part of each file from the model, and score it there",
    )
    add_model_arguments(parser, "what you know about the system (found from the data if not)")


def run(arguments: argparse.Namespace) -> None:
    check_writable(arguments.model, arguments.files)
    _check_replaceable(arguments.model)
    if arguments.resample and arguments.sample_time:
        raise ValueError("--resample sets the sample time, so --sample-time cannot")
    streamgp.Identifier(**stated_model_options(arguments))  # before any file is read
    readers = open_records(arguments)
    if not arguments.inputs:
        print("No inputs were named with -u: learning from past outputs alone.", file=sys.stderr)
    held_out = arguments.validate and HeldOut(arguments.validate)
    with TemporaryFile() as spool:
        model = _learn(readers, arguments, spool, held_out)
    for reader in readers:
        print_notes(reader)
    model.save(arguments.model)
    print(
        model.summary(), *(held_out.lines(model) if held_out else cross_validated(model)), sep="\n"
    )
    print(f"Saved the model to {arguments.model}", file=sys.stderr)


def _check_replaceable(path: str) -> None:
    """A slip of the hand must not cost a record."""
    if os.path.isfile(path) and os.path.getsize(path) and not path.endswith(".model"):
        try:
            streamgp.load(path)
        except ValueError:
            raise ValueError(f"{path} exists and is not a model; choose another name") from None


def _learn(
    readers: Sequence[RecordReader],
    arguments: argparse.Namespace,
    spool: IO[bytes],
    held_out: HeldOut | None,
) -> "streamgp.Identifier":
    from streamgp.signals.columns import Columns  # Numba is slow to import

    first, units = readers[0], shared_units(readers, arguments)
    columns = Columns(first.input_names, first.output_names, bool(first.input_names), True)
    options = stated_model_options(arguments)
    records, places = _records(readers, spool, keep_order=options.get("forgetting", 1) < 1)
    if held_out:
        records = [held_out.rest_of(record) for record in records]
    options["sample_time"] = _sample_time(readers, arguments.sample_time)
    model = streamgp.Identifier(
        input_names=columns.inputs, output_names=columns.outputs, units=units, **options
    )
    known = np.zeros(len(columns.names), dtype=int)
    sizes = [reader.expected_rows or 0 for reader in readers]

    def counted(record: Iterable[Block]) -> Iterator[Block]:
        for block in record:
            known[:] += np.isfinite(block).sum(axis=0)
            for start in range(0, len(block), _STEP):
                yield (piece := block[start : start + _STEP])
                bar.update(len(piece))
        if record is records[-1]:
            if known.min() < 2:
                name = columns.names[known.argmin()]
                raise ValueError(f"column {name!r} has fewer than 2 numbers")
            bar.total = bar.n
            bar.set_description("refitting")

    with progress_bar(sum(sizes) if all(sizes) else None) as bar:
        model.fit_blocks(columns, False, map(counted, records), places)
        bar.set_description("learned")
    return model


def _records(
    readers: Sequence[RecordReader], spool: IO[bytes], keep_order: bool
) -> tuple[list[Iterator[Block]], list[int]]:
    """In `fit_records`' order, with their readers' places. Each has shown its sample time."""
    if len(readers) == 1:
        blocks = _blocks(readers[0])
        return [chain([next(blocks)], blocks)], [0]
    spooled = [put_aside(_blocks(reader), spool) for reader in readers]
    places = list(range(len(readers)))
    if not keep_order:
        places.sort(key=lambda k: record_key(take_back(spooled[k], spool)))
    return [take_back(spooled[k], spool) for k in places], places


def _blocks(reader: RecordReader) -> Iterator[Block]:
    from streamgp.signals.arrays import as_signals

    for u, y in reader.chunks():
        yield as_signals(y if u is None else np.hstack([y, u]), reader.name).values


def _sample_time(readers: Sequence[RecordReader], stated: float | None) -> float | None:
    """The one that the model gets. The user is told, since a wrong clock is a wrong model."""
    timed = sorted((r for r in readers if r.sample_time), key=lambda r: r.sample_time or 0.0)
    if timed:
        check_sample_time(timed[-1], timed[0].sample_time, timed[0].name)
    found = common_sample_time(reader.sample_time for reader in timed)
    source = next(reader.timeline.source for reader in readers if reader.sample_time == found)
    if stated or found:
        text = f"Sample time: {stated or found:g} s, from {'--sample-time' if stated else source}."
    else:
        why = f"time is {source}" if source else "the rows are taken as evenly spaced"
        text = f"No sample time: {why}. See --time and --sample-time."
    print(text, file=sys.stderr)
    return stated or found

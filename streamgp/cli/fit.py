"""`streamgp fit`: learn a model from files, chunk by chunk."""

import argparse
import os
import sys
from collections.abc import Sequence
from itertools import chain

import numpy as np

import streamgp
from streamgp.cli.options import add_model_arguments, add_record_arguments, stated_model_options
from streamgp.cli.output import check_writable, progress_bar
from streamgp.cli.reading import check_sample_time, open_records
from streamgp.records.files import RecordReader

_STEP = 8192  # samples between updates of the progress bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_record_arguments(parser)
    parser.add_argument("-o", "--model", required=True, help="the model file to write")
    add_model_arguments(parser, "what you know about the system (found from the data if not)")


def run(arguments: argparse.Namespace) -> None:
    check_writable(arguments.model, arguments.files)
    _check_replaceable(arguments.model)
    readers = open_records(arguments)
    if not arguments.inputs:
        print("No inputs were named with -u: learning from past outputs alone.", file=sys.stderr)
    model = _learn(readers, arguments)
    model.save(arguments.model)
    print(model.summary())
    print(f"Saved the model to {arguments.model}", file=sys.stderr)


def _check_replaceable(path: str) -> None:
    """A slip of the hand must not cost a record."""
    if os.path.isfile(path) and os.path.getsize(path) and not path.endswith(".model"):
        try:
            streamgp.load(path)
        except ValueError:
            raise ValueError(f"{path} exists and is not a model; choose another name") from None


def _learn(readers: Sequence[RecordReader], arguments: argparse.Namespace) -> "streamgp.Identifier":
    first, records = readers[0], [reader.chunks() for reader in readers]
    records[0] = chain([next(records[0])], records[0])  # the first chunk shows the sample time
    options = stated_model_options(arguments)
    options.setdefault("sample_time", first.sample_time)
    model = streamgp.Identifier(
        input_names=first.input_names, output_names=first.output_names, **options
    )
    names = first.input_names + first.output_names
    known = np.zeros(len(names), dtype=int)
    sizes = [reader.expected_rows or 0 for reader in readers]
    with progress_bar(sum(sizes) if all(sizes) else None) as bar:
        for reader, record in zip(readers, records, strict=True):
            for u, y in record:
                check_sample_time(reader, first.sample_time, first.name)
                known += np.isfinite(y if u is None else np.hstack([u, y])).sum(axis=0)
                for start in range(0, len(y), _STEP):
                    piece = slice(start, start + _STEP)
                    model.learn(None if u is None else u[piece], y[piece])
                    bar.update(len(y[piece]))
            if reader is not readers[-1]:
                model.new_record()
        if known.min() < 2:
            raise ValueError(f"column {names[known.argmin()]!r} has fewer than 2 numbers")
        bar.total = bar.n
        bar.set_description("refitting")
        model.refit()
        bar.set_description("learned")
    return model

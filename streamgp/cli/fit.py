"""`streamgp fit`: learn a model from files, chunk by chunk."""

import argparse
import os
import sys
from collections.abc import Sequence
from itertools import chain

import numpy as np

import streamgp
from streamgp.cli.options import add_record_arguments, check_sample_time, open_records
from streamgp.cli.output import check_writable, progress_bar
from streamgp.options import Options
from streamgp.records.files import RecordReader

_STEP = 8192  # samples between updates of the progress bar
MODEL_OPTIONS = {
    "budget": (int, "N", f"the most features of each output's model (default: {Options.budget})"),
    "sample_time": (float, "SECONDS", "the time between samples (default: from the time column)"),
    "input_lags": (int, "N", "the longest input lag"),
    "output_lags": (int, "N", "the longest output lag; 0 gives a model on inputs alone"),
    "dead_time": (int, "N", "samples before any input can act"),
    "noise_std": (float, "STD", "the measurement noise, in the output's units"),
    "forgetting": (float, "FACTOR", "per sample, such as 0.9999 (default: 1, forget nothing)"),
    "refit_period": (int, "N", "the most samples between refits (default: the distance doubles)"),
    "seed": (int, "N", "decides which stretches are kept for refits (default: 0)"),
}
MODEL_SWITCHES = {
    "feedthrough": "whether inputs act at lag 0",
    "integrator": "whether the outputs integrate",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_record_arguments(parser)
    parser.add_argument("-o", "--model", required=True, help="the model file to write")
    group = parser.add_argument_group("what you know about the system (found from the data if not)")
    for name, (kind, metavar, text) in MODEL_OPTIONS.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)
    for name, text in MODEL_SWITCHES.items():
        group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=text)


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
    first, chunks = readers[0], readers[0].chunks()
    records = [chain([next(chunks)], chunks), *(reader.chunks() for reader in readers[1:])]
    stated = {name: getattr(arguments, name) for name in (*MODEL_OPTIONS, *MODEL_SWITCHES)}
    if stated["sample_time"] is None:
        stated["sample_time"] = first.sample_time
    model = streamgp.Identifier(
        input_names=first.input_names,
        output_names=first.output_names,
        **{name: value for name, value in stated.items() if value is not None},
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

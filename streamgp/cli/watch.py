"""`streamgp watch`: predict, score and learn each row as it arrives."""

import argparse
import csv
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from math import isfinite, isnan, nan
from pathlib import Path

import numpy as np

from streamgp.cli.checkpoints import Checkpoints
from streamgp.cli.options import add_model_arguments, add_record_arguments, stated_model_options
from streamgp.cli.output import check_writable
from streamgp.cli.reading import check_model_units, check_sample_time, model_order, stated_hints
from streamgp.errors import DivergenceError
from streamgp.identifier import Identifier, load
from streamgp.records.feed import Arrival, Feed
from streamgp.records.text import open_text

_WARMUP = 16  # learned samples before a new model's error bars mean much
_JOINS = 4.0  # a first row with a higher score does not continue the saved record
_NOTICE_PERIOD = 256  # samples
_COUNTS = re.compile(r"[\d,]+ samples? (?=set aside)|: \d[-\d, ]*( and others)?$")
_PARTS = ("measured", "predicted", "std", "score")
Results = list[tuple[float, float, float, float]]  # the parts, for each output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_record_arguments(parser, files="?", needs_outputs=False)
    parser.add_argument("--model", help="start from this model, which is left as it is")
    parser.add_argument(
        "--checkpoint", metavar="MODEL", help="save to this file, and resume from it if it exists"
    )
    parser.add_argument(
        "--every",
        type=float,
        default=5.0,
        metavar="SECONDS",
        help="the time between checkpoints (default: %(default)g)",
    )
    for flag, text in {
        "replay": "the rows start again from the top: pass over those that the checkpoint holds",
        "json": "print a line of JSON for each row instead of CSV",
    }.items():
        parser.add_argument(f"--{flag}", action="store_true", help=text)
    parser.add_argument(
        "--freeze", action=argparse.BooleanOptionalAction, help="stop refits, but go on learning"
    )
    parser.add_argument(
        "--background", action=argparse.BooleanOptionalAction, help="refit in a thread"
    )
    add_model_arguments(parser, "options of a new model")


def run(arguments: argparse.Namespace) -> None:
    if not 0 < arguments.every <= 1e6:
        raise ValueError(f"--every must be above 0 and at most 1e6 seconds, not {arguments.every}")
    if arguments.checkpoint:
        check_writable(arguments.checkpoint, [arguments.files, arguments.model or ""])
    elif arguments.replay:
        raise ValueError("--replay needs a --checkpoint")
    options = stated_model_options(arguments)
    model, replayed = _starting_model(arguments, options)
    if not (outputs := arguments.outputs or model.output_names):
        raise ValueError("name the output columns with -y")

    def on_error(error: ValueError) -> None:
        if not arguments.keep_going:
            raise ValueError(f"{error} (--keep-going carries on past such rows)") from None
        print(f"streamgp: warning: {error}", file=sys.stderr)

    hints = stated_hints(arguments)
    is_piped = arguments.files == "-"
    source = sys.stdin.fileno() if is_piped else Path(arguments.files)
    name = "standard input" if is_piped else arguments.files
    with open_text(source, hints) as lines:
        inputs = arguments.inputs or model.input_names
        feed = Feed(
            lines, inputs, outputs, name=name, time=arguments.time, hints=hints, on_error=on_error
        )
        if not model.n_samples:
            u, y = feed.input_names, feed.output_names
            model = Identifier(input_names=u, output_names=y, units=feed.units, **options)
        check_model_units(feed, model, arguments)
        if arguments.freeze is not None:
            model.freeze(arguments.freeze)
        if arguments.background is not None:
            model.refit_in_background(arguments.background)
        _watch(model, feed, replayed, arguments)


def _starting_model(arguments: argparse.Namespace, options: dict) -> tuple[Identifier, int]:
    """The model, and how many samples of the input it already holds."""
    resuming = bool(arguments.checkpoint) and os.path.exists(arguments.checkpoint)
    path = arguments.checkpoint if resuming else arguments.model
    if not path:
        return Identifier(**options), 0
    model = load(path)
    for name, value in options.items():
        if (saved := getattr(model.options, name)) != value:
            raise ValueError(f"{path} has {name}={saved}, and a saved model keeps its options")
    if not resuming:
        return model, 0
    print(f"Resuming from {path} at sample {model.n_samples:,}", file=sys.stderr)
    if not arguments.replay:
        return model, 0
    return model, model.n_samples - (load(arguments.model).n_samples if arguments.model else 0)


def _watch(model: Identifier, feed: Feed, replayed: int, arguments: argparse.Namespace) -> None:
    inputs = model_order(feed.input_names, model.input_names, "-u")
    outputs = [len(inputs) + i for i in model_order(feed.output_names, model.output_names, "-y")]
    writer = _Writer(model.output_names, feed.has_time, arguments.json)
    checkpoints = Checkpoints(model, arguments.checkpoint, arguments.every)
    young, scored_from, may_not_join = True, 0, model.n_samples > 0 and not replayed
    told: set[str] = set()
    with checkpoints.running():
        for values, time, missing in _unseen(feed, arguments.rows, replayed):
            check_sample_time(feed, model.options.sample_time)
            u, y = [values[i] for i in inputs], [values[i] for i in outputs]
            with checkpoints:
                if missing < 0:  # its sample has been learned, so the row is only answered
                    writer.write(model.n_samples - 1, time, [(each, nan, nan, nan) for each in y])
                    continue
                if missing:
                    model.learn(*(np.full((missing, len(side)), nan) for side in (u, y)))
                sample, results = model.n_samples, _results(model, u, y)
                if may_not_join and not all(map(isnan, y)):
                    may_not_join = False
                    if any(score > _JOINS for *_, score in results):
                        print("These rows start a new record.", file=sys.stderr)
                        model.new_record()
                        scored_from = sample + model.predictor().memory
                young = young and sample - model.n_skipped < _WARMUP
                if young or sample < scored_from:
                    results = [(measured, mean, std, nan) for measured, mean, std, _ in results]
                writer.write(sample, time, results)
                model.learn_one(u, y)
                if not model.n_samples % _NOTICE_PERIOD:
                    _tell(model, told)
    _tell(model, told)


def _tell(model: Identifier, told: set[str]) -> None:
    """Print the notices that differ from earlier ones in more than their counts."""
    kinds = {_COUNTS.sub("", notice): notice for notice in model.notices}
    for kind, notice in kinds.items():
        if kind not in told:
            print(f"Note on {notice}", file=sys.stderr)
    told.clear()
    told.update(kinds)


def _unseen(feed: Feed, rows: slice, replayed: int) -> Iterator[Arrival]:
    """The arrivals after the first `replayed` samples."""
    arrivals = feed.arrivals(rows)
    while replayed > 0 and (arrival := next(arrivals, None)):
        replayed -= 1 + arrival.missing
    if replayed > 0:
        raise ValueError(f"--replay: the input is {replayed:,} samples shorter than the checkpoint")
    yield from arrivals


def _results(model: Identifier, u: list[float], y: list[float]) -> Results:
    try:
        mean, std = model.predict_one(u, return_std=True) if model.n_samples else (nan, nan)
    except DivergenceError:  # an unstable model in a long gap; the next measurement ends that
        mean = std = nan
    if isinstance(mean, float):
        return [(value, mean, std, abs(value - mean) / std) for value in y]
    parts = zip(y, *np.array([mean, std]).tolist(), strict=True)
    return [(value, m, s, abs(value - m) / s) for value, m, s in parts]


class _Writer:
    """Prints and flushes one line for each row, as CSV or JSON."""

    def __init__(self, outputs: Sequence[str], has_time: bool, as_json: bool) -> None:
        self._outputs, self._has_time, self._as_json = outputs, has_time, as_json
        if not as_json:
            # Each label starts with a word of ours, so that no spreadsheet takes it for a formula.
            labels = [f"{part} {name}" for name in outputs for part in _PARTS]
            header = ["sample", *["time"] * has_time, *labels]
            csv.writer(sys.stdout, lineterminator="\n").writerow(header)

    def write(self, sample: int, time: str, results: Results) -> None:
        if self._as_json:
            entry: dict[str, object] = {"sample": sample}
            if self._has_time:
                entry["time"] = time
            for part, values in zip(_PARTS, zip(*results, strict=True), strict=True):
                known = (value if isfinite(value) else None for value in values)
                entry[part] = dict(zip(self._outputs, known, strict=True))
            line = json.dumps(entry)
        else:
            cells = ",".join(["%r,%r,%.6g,%.4g" % parts for parts in results])  # noqa: UP031
            stamp = (f'"{time}",' if "," in time else f"{time},") * self._has_time
            line = f"{sample},{stamp}{cells.replace('nan', '')}"
        sys.stdout.write(line + "\n")
        sys.stdout.flush()

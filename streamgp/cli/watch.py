"""`streamgp watch`: predict, score and learn each row as it arrives."""

import argparse
import csv
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from math import isfinite, nan
from pathlib import Path

from streamgp import storage
from streamgp.cli.checkpoints import Checkpoints
from streamgp.cli.options import add_model_arguments, add_record_arguments, stated_model_options
from streamgp.cli.output import check_writable
from streamgp.cli.reading import check_model_units, check_sample_time, model_order, stated_hints
from streamgp.cli.watchers import Fixed, Learning, Results
from streamgp.identifier import Identifier, load
from streamgp.monitoring import FALSE_ALARM_RATE, Monitor
from streamgp.online.late import LONGEST_AGE
from streamgp.records.feed import Arrival, Feed
from streamgp.records.text import open_text
from streamgp.signals.checks import check_count

_FORMATS = "%r", "%r", "%.6g", "%.4g", "%.0f", "%.0f"  # of the watchers' parts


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
    parser.add_argument(
        "--delay", type=int, metavar="SAMPLES", help="each row's outputs were measured so long ago"
    )
    parser.add_argument(
        "--false-alarm-rate",
        type=float,
        metavar="RATE",
        help=f"of --fixed, for each output and sample (default: {FALSE_ALARM_RATE:g})",
    )
    for flag, text in {
        "fixed": "learn nothing, and raise an alarm when the plant departs from the model",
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
    _check_mode(arguments)
    options = stated_model_options(arguments)
    resuming = bool(arguments.checkpoint) and os.path.exists(arguments.checkpoint)
    model = _starting_model(arguments.checkpoint if resuming else arguments.model, options)
    monitor = _monitor(model, arguments, resuming)
    replayed = 0
    if resuming:
        held = model.n_samples + (monitor.n_samples if monitor else 0)
        print(f"Resuming from {arguments.checkpoint} at sample {held:,}", file=sys.stderr)
        if arguments.replay and monitor:
            replayed = monitor.n_samples
        elif arguments.replay:
            replayed = held - (load(arguments.model).n_samples if arguments.model else 0)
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
        watcher: Fixed | Learning
        if monitor:
            watcher = Fixed(monitor, model.n_samples, replayed > 0)
        else:
            watcher = Learning(model, arguments.delay, resuming, replayed > 0)
        _watch(watcher, model, feed, _unseen(feed, arguments.rows, replayed), on_error, arguments)
    for notice in () if monitor else model.notices:
        print(f"Note on {notice}", file=sys.stderr)


def _check_mode(arguments: argparse.Namespace) -> None:
    if arguments.delay is not None:
        check_count(arguments.delay, "--delay", 0, LONGEST_AGE)
    if arguments.false_alarm_rate is not None and not arguments.fixed:
        raise ValueError("--false-alarm-rate needs --fixed")
    for name in ("delay", "freeze", "background") if arguments.fixed else ():
        if getattr(arguments, name) is not None:
            raise ValueError(f"--fixed learns nothing, so it takes no --{name}")


def _starting_model(path: str | None, options: dict) -> Identifier:
    if not path:
        return Identifier(**options)
    model = load(path)
    for name, value in options.items():
        if (saved := getattr(model.options, name)) != value:
            raise ValueError(f"{path} has {name}={saved}, and a saved model keeps its options")
    return model


def _monitor(model: Identifier, arguments: argparse.Namespace, resuming: bool) -> Monitor | None:
    """The checkpoint's, a new one, or none."""
    path, rate = arguments.checkpoint, arguments.false_alarm_rate
    if resuming and storage.read(path).monitor is not None:
        if not arguments.fixed:
            raise ValueError(
                f"{path} is a monitor's checkpoint: give --fixed, or use it as --model"
            )
        monitor = Monitor.load(path)
        if rate not in (None, monitor.false_alarm_rate):
            raise ValueError(
                f"{path} has and keeps the false-alarm rate {monitor.false_alarm_rate}"
            )
        return monitor
    if not arguments.fixed:
        return None
    if not model.n_samples:
        raise ValueError("--fixed needs a fitted --model")
    return model.monitor(FALSE_ALARM_RATE if rate is None else rate)


def _watch(
    watcher: Fixed | Learning,
    model: Identifier,
    feed: Feed,
    arrivals: Iterator[Arrival],
    on_error: Callable[[ValueError], None],
    arguments: argparse.Namespace,
) -> None:
    inputs = model_order(feed.input_names, model.input_names, "-u")
    outputs = [len(inputs) + i for i in model_order(feed.output_names, model.output_names, "-y")]
    writer = _Writer(model.output_names, watcher.parts, feed.has_time, arguments.json)
    checkpoints, blanks = (
        Checkpoints(watcher, arguments.checkpoint, arguments.every),
        [nan] * (len(watcher.parts) - 1),
    )
    with checkpoints.running():
        for values, time, missing, age in arrivals:
            check_sample_time(feed, model.options.sample_time)
            u, y = [values[i] for i in inputs], [values[i] for i in outputs]
            if age is not None and (refusal := watcher.refusal(age)):
                on_error(ValueError(f"the row at {time} is back-dated, {refusal}"))
                age = None
            with checkpoints:
                if age is not None and isinstance(watcher, Learning):
                    writer.write(watcher.n_samples - 1 - age, time, watcher.amend(y, age))
                elif missing < 0:  # its sample has been learned, so the row is only answered
                    writer.write(watcher.n_samples - 1, time, [(each, *blanks) for each in y])
                else:
                    if missing:
                        watcher.skip(missing)
                    writer.write(watcher.n_samples, time, watcher.answer(u, y))
                    if isinstance(watcher, Learning):  # after the answer, which must not wait
                        watcher.learn(u, y)


def _unseen(feed: Feed, rows: slice, replayed: int) -> Iterator[Arrival]:
    """The arrivals after the first `replayed` samples."""
    arrivals = feed.arrivals(rows)
    while replayed > 0 and (arrival := next(arrivals, None)):
        replayed -= 1 + arrival.missing
    if replayed > 0:
        raise ValueError(f"--replay: the input is {replayed:,} samples shorter than the checkpoint")
    yield from arrivals


class _Writer:
    """Prints and flushes one line for each row, as CSV or JSON."""

    def __init__(
        self, outputs: Sequence[str], parts: Sequence[str], has_time: bool, as_json: bool
    ) -> None:
        self._outputs, self._has_time, self._as_json = outputs, has_time, as_json
        self._parts, self._format = parts, ",".join(_FORMATS[: len(parts)])
        if not as_json:
            # Each label starts with a word of ours, so that no spreadsheet takes it for a formula.
            labels = [f"{part} {name}" for name in outputs for part in parts]
            header = ["sample", *["time"] * has_time, *labels]
            csv.writer(sys.stdout, lineterminator="\n").writerow(header)

    def write(self, sample: int, time: str, results: Results) -> None:
        if self._as_json:
            entry: dict[str, object] = {"sample": sample}
            if self._has_time:
                entry["time"] = time
            for part, values in zip(self._parts, zip(*results, strict=True), strict=True):
                known = (value if isfinite(value) else None for value in values)
                entry[part] = dict(zip(self._outputs, known, strict=True))
            line = json.dumps(entry)
        else:
            cells = ",".join([self._format % parts for parts in results])
            stamp = (f'"{time}",' if "," in time else f"{time},") * self._has_time
            line = f"{sample},{stamp}{cells.replace('nan', '')}"
        sys.stdout.write(line + "\n")
        sys.stdout.flush()

"""The options that several commands share."""

import argparse
import re
from contextlib import suppress
from typing import Any

from streamgp.options import Options
from streamgp.records.tables import Hints

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_MODEL_OPTIONS = {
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
_MODEL_SWITCHES = {
    "feedthrough": "whether inputs act at lag 0",
    "integrator": "whether the outputs integrate",
}


def add_record_arguments(
    parser: argparse.ArgumentParser,
    *,
    files: str | None = "+",
    needs_outputs: bool = True,
    flag: str | None = None,
) -> None:
    """Add FILE, -u, -y, --rows and the options that say how to read a file.

    `files` is argparse's nargs: "+" for several records, None for one, "?" for one that
    defaults to standard input and is not read ahead. With a `flag`, the files follow that.
    """
    named: dict[str, Any] = {"dest": "files", "required": True} if flag else {}
    parser.add_argument(
        flag or "files",
        **named,
        nargs=files,
        default="-",
        metavar="FILE",
        help="a text table, .mat, .npz, Parquet or Excel file; - is standard input"
        + "; several files are several records" * (files == "+"),
    )
    for flags, role in ((("-u", "--inputs"), "input"), (("-y", "--outputs"), "output")):
        parser.add_argument(
            *flags,
            nargs="+",
            action="extend",
            metavar="COLUMN",
            required=needs_outputs and role == "output",
            help=f"{role} columns, by name or by number from 0",
        )
    parser.add_argument(
        "--rows",
        type=_row_range,
        default=slice(None),
        metavar="A:B",
        help="data rows from A up to but not including B, counted from 0",
    )
    group = parser.add_argument_group("reading a file (seldom needed)")
    time = group.add_mutually_exclusive_group()
    time.add_argument(
        "--time",
        default=True,
        metavar="COLUMN",
        help="the time column, which reveals missing rows (default: one of times, or so named)",
    )
    time.add_argument(
        "--no-time", dest="time", action="store_false", help="take the rows as evenly spaced"
    )
    group.add_argument("--time-format", metavar="FORMAT", help="such as '%%d/%%m/%%Y %%H:%%M'")
    group.add_argument(
        "--time-unit",
        choices=["ns", "us", "ms", "s", "min", "h", "d"],
        help="of a time column of numbers; d for a spreadsheet's serial days",
    )
    group.add_argument("--separator", type=_separator, help="one character, tab or space")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    group.add_argument(
        "--encoding", type=_encoding, default=Hints().encoding, help="of text (default: UTF-8)"
    )
    group.add_argument("--sheet", help="the name of a workbook's sheet (default: the first table)")
    group.add_argument(
        "--keep-going",
        action="store_true",
        help="take a row that cannot be read as a gap, and say so, instead of stopping",
    )
    group.add_argument(
        "--ignore-units", action="store_true", help="go on where a file states another unit"
    )
    if files == "?":
        return parser.set_defaults(long=None, resample=None)
    group.add_argument(
        "--long", nargs=2, metavar=("TAG", "VALUE"), help="these columns of a table in long format"
    )
    parser.add_argument(
        "--resample",
        type=_seconds,
        metavar="SECONDS",
        help="put uneven times, and signals or files at different rates, on this even grid",
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add what it takes to run a saved MODEL along one FILE."""
    parser.add_argument("model", metavar="MODEL", help="a file written by streamgp fit")
    add_record_arguments(parser, files=None, needs_outputs=False)
    add_init_argument(parser)


def add_init_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--init",
        type=int,
        default=50,
        metavar="N",
        help="measured outputs that start the run and are not scored (default: %(default)s)",
    )


def add_model_arguments(parser: argparse.ArgumentParser, title: str) -> None:
    """Add the options of an `Identifier`, as a group with this title."""
    group = parser.add_argument_group(title)
    for name, (kind, metavar, text) in _MODEL_OPTIONS.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)
    for name, text in _MODEL_SWITCHES.items():
        group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=text)


def stated_model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_model_arguments` that were given."""
    values = {name: getattr(arguments, name) for name in (*_MODEL_OPTIONS, *_MODEL_SWITCHES)}
    return {name: value for name, value in values.items() if value is not None}


def _row_range(text: str) -> slice:
    match = re.fullmatch(r"(\d*):(\d*)", re.sub(r"[\s_]", "", text))
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form A:B, A: or :B")
    start, stop = int(match[1] or 0), int(match[2]) if match[2] else None
    if stop is not None and stop <= start:
        raise argparse.ArgumentTypeError(f"{text!r} holds no rows")
    return slice(start, stop)


def fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 < (share := float(text)) < 1:
            return share
    raise argparse.ArgumentTypeError(f"{text!r} is not a fraction between 0 and 1, such as 0.25")


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 1e-100 <= (seconds := float(text)) <= 1e100:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def _separator(text: str) -> str:
    separator = _SEPARATORS.get(text, text)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not a punctuation mark, tab or space")
    return separator


def _encoding(text: str) -> str:
    try:
        "0".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding of text") from None
    return text

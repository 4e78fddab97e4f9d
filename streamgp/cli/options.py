"""The options of every command that reads records from files."""

import argparse
import codecs
import re
from collections.abc import Sequence

from streamgp.records.files import Hints, RecordReader

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


def add_record_arguments(
    parser: argparse.ArgumentParser, *, files: str | None = "+", needs_outputs: bool = True
) -> None:
    """Add FILE, -u, -y, --rows and the options that say how to read a file.

    `files` is argparse's nargs: "+" for several records, None for one, "?" for one that
    defaults to standard input.
    """
    parser.add_argument(
        "files",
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
        help="the time column, which reveals missing rows (default: one named like time)",
    )
    time.add_argument(
        "--no-time", dest="time", action="store_false", help="take the rows as evenly spaced"
    )
    group.add_argument("--time-format", metavar="FORMAT", help="such as '%%d/%%m/%%Y %%H:%%M'")
    group.add_argument("--separator", type=_separator, help="one character, tab or space")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    group.add_argument(
        "--encoding", type=_encoding, default=Hints().encoding, help="of text (default: UTF-8)"
    )
    group.add_argument("--sheet", help="the name of a workbook's sheet (default: the first)")


def open_records(
    arguments: argparse.Namespace, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> list[RecordReader]:
    """One reader for each FILE. `inputs` and `outputs` apply where -u and -y were not given."""
    files = [arguments.files] if isinstance(arguments.files, str) else arguments.files
    hints = Hints(*(getattr(arguments, field) for field in Hints._fields))
    inputs, outputs = arguments.inputs or inputs, arguments.outputs or outputs
    readers = [
        RecordReader(file, inputs, outputs, rows=arguments.rows, time=arguments.time, hints=hints)
        for file in files
    ]
    return readers


def _row_range(text: str) -> slice:
    match = re.fullmatch(r"(\d*):(\d*)", re.sub(r"[\s_]", "", text))
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form A:B, A: or :B")
    start, stop = int(match[1] or 0), int(match[2]) if match[2] else None
    if stop is not None and stop <= start:
        raise argparse.ArgumentTypeError(f"{text!r} holds no rows")
    return slice(start, stop)


def _separator(text: str) -> str:
    separator = _SEPARATORS.get(text, text)
    if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not a punctuation mark, tab or space")
    return separator


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding") from None

"""The options of every command that reads records from files."""

import argparse
import codecs
import math
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamgp.records.files import Hints, Record, RecordReader
from streamgp.records.tables import UnknownColumnError

if TYPE_CHECKING:
    from streamgp.identifier import Identifier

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
    group.add_argument("--sheet", help="the name of a workbook's sheet (default: the first table)")


def open_records(
    arguments: argparse.Namespace, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> list[RecordReader]:
    """One reader for each FILE. `inputs` and `outputs` apply where -u and -y were not given."""
    files = [arguments.files] if isinstance(arguments.files, str) else arguments.files
    hints = Hints(*(getattr(arguments, field) for field in Hints._fields))
    inputs, outputs = arguments.inputs or inputs, arguments.outputs or outputs
    options = {name: getattr(arguments, name) for name in ("rows", "time")}
    readers = [RecordReader(file, inputs, outputs, hints=hints, **options) for file in files]
    counts = [(len(reader.input_names), len(reader.output_names)) for reader in readers]
    for reader, count in zip(readers, counts, strict=True):
        if count != counts[0]:
            raise ValueError(f"{reader.name} and {readers[0].name} differ in their columns")
    return readers


def read_for_model(
    arguments: argparse.Namespace, model: "Identifier", measured: bool = True
) -> Record:
    """The record in the one FILE, with the model's columns unless -u and -y name others.

    Unless it is `measured`, only the inputs are read, and the outputs are all gaps.
    """
    try:
        (reader,) = open_records(arguments, model.input_names, model.output_names * measured)
    except UnknownColumnError as error:
        needs = f"the model maps {list(model.input_names)} to {list(model.output_names)}"
        raise ValueError(f"{error}; {needs}, and -u and -y say where those are") from None
    u, y = reader.read()
    if u is not None:
        u = u[:, model_order(reader.input_names, model.input_names, "-u")]
        if n_missing := int(np.isnan(u).any(axis=1).sum()):
            print(
                f"An input is missing in {n_missing:,} rows and keeps its value.", file=sys.stderr
            )
    check_sample_time(reader, model.options.sample_time, "the model")
    if not reader.output_names:
        return Record(u, np.full((len(y), len(model.output_names)), np.nan))
    return Record(u, y[:, model_order(reader.output_names, model.output_names, "-y")])


def check_sample_time(reader: RecordReader, expected: float | None, owner: str) -> None:
    """Lags count samples, so a model holds for one sample time only."""
    found = reader.sample_time
    if expected and found and not math.isclose(expected, found, rel_tol=0.05):
        raise ValueError(
            f"{reader.name} has a sample time of {found:g}, but {owner} has {expected:g}; "
            "resample the record, or give --no-time if only the units differ"
        )


def model_order(chosen: Sequence[str], own: Sequence[str], flag: str) -> list[int]:
    """Columns that bear the model's names go by those; numbers and other names by position."""
    if len(chosen) != len(own):
        raise ValueError(f"{flag} gives {len(chosen)} columns, but the model has {list(own)}")
    if set(chosen) == set(own) and not any(name.isdecimal() for name in own):
        return [chosen.index(name) for name in own]
    return list(range(len(own)))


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

"""Open the records that a command line names, and match them to a model."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamgp.records.files import Hints, Record, RecordReader
from streamgp.records.tables import UnknownColumnError
from streamgp.signals.grid import same_rate
from streamgp.signals.units import same_unit

if TYPE_CHECKING:
    from streamgp.identifier import Identifier
    from streamgp.records.feed import Feed


def stated_hints(arguments: argparse.Namespace) -> Hints:
    return Hints(*(getattr(arguments, field) for field in Hints._fields))


def open_records(
    arguments: argparse.Namespace,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    *,
    other_columns: bool = False,
) -> list[RecordReader]:
    """One reader for each FILE. `inputs` and `outputs` apply where -u and -y were not given.

    With `other_columns`, the first file's other columns of numbers are inputs too.
    """
    files = [arguments.files] if isinstance(arguments.files, str) else arguments.files
    inputs, outputs = arguments.inputs or inputs, arguments.outputs or outputs
    options = {"rows": arguments.rows, "time": arguments.time, "hints": stated_hints(arguments)}
    first = RecordReader(files[0], inputs, outputs, other_columns=other_columns, **options)
    if first.width == 1 and list(outputs) == ["0"] and (name := first.output_names[0]) != "0":
        # Nothing tells the header of a single column from a word in place of its first number.
        print(f"{first.name}: {name!r} is taken for the column's name.", file=sys.stderr)
    if other_columns:
        inputs = first.input_names
    readers = [first, *(RecordReader(file, inputs, outputs, **options) for file in files[1:])]
    counts = [(len(reader.input_names), len(reader.output_names)) for reader in readers]
    for reader, count in zip(readers, counts, strict=True):
        if count != counts[0]:
            raise ValueError(f"{reader.name} and {readers[0].name} differ in their columns")
    return readers


def shared_units(readers: Sequence[RecordReader], arguments: argparse.Namespace) -> dict[str, str]:
    """What the files state, by the names of the first one's signals. They have to agree."""
    names, units = readers[0].input_names + readers[0].output_names, dict[str, str]()
    for reader in sorted(readers, key=lambda each: each.name):
        pairs = list(zip(reader.input_names + reader.output_names, names, strict=True))
        if not arguments.ignore_units:
            _check_units(reader, pairs, units, "another file")
        units = {name: reader.units[own] for own, name in pairs if own in reader.units} | units
    return units


def check_model_units(
    reader: "RecordReader | Feed", model: "Identifier", arguments: argparse.Namespace
) -> None:
    """A model learned in volts is wrong in millivolts."""
    sides = [("-u", reader.input_names, model.input_names)]
    sides += [("-y", reader.output_names, model.output_names)] * bool(reader.output_names)
    for flag, chosen, own in [] if arguments.ignore_units else sides:
        pairs = zip((chosen[n] for n in model_order(chosen, own, flag)), own, strict=True)
        _check_units(reader, list(pairs), model.units, "the model")


def _check_units(
    reader: "RecordReader | Feed",
    pairs: Sequence[tuple[str, str]],
    expected: Mapping[str, str],
    owner: str,
) -> None:
    for own, name in pairs:
        found, unit = reader.units.get(own), expected.get(name)
        if found and unit and not same_unit(found, unit):
            raise ValueError(
                f"{reader.name} has {own!r} in {found!r}, but {owner} has it in {unit!r}; convert "
                "it, or give --ignore-units if they are the same"
            )


def print_notes(reader: RecordReader) -> None:
    for note in reader.notes:
        print(f"{reader.name}: {note}", file=sys.stderr)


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
    check_model_units(reader, model, arguments)
    u, y = reader.read()
    print_notes(reader)
    if u is not None:
        u = u[:, model_order(reader.input_names, model.input_names, "-u")]
        if n_missing := int(np.isnan(u).any(axis=1).sum()):
            print(
                f"An input is missing in {n_missing:,} rows and keeps its value.", file=sys.stderr
            )
    check_sample_time(reader, model.options.sample_time)
    if not reader.output_names:
        return Record(u, np.full((len(y), len(model.output_names)), np.nan))
    return Record(u, y[:, model_order(reader.output_names, model.output_names, "-y")])


def check_sample_time(
    reader: "RecordReader | Feed", expected: float | None, file: str = ""
) -> None:
    """Lags count samples, so the model, or another `file`, holds for one sample time only."""
    found = reader.timeline.sample_time
    if found and expected and not same_rate(expected, found):
        common = max(found, expected) if file else expected
        resample = f"--resample {common:g}, or " * isinstance(reader, RecordReader)
        raise ValueError(
            f"{reader.name} has a sample time of {found:g}, but {file or 'the model'} has "
            f"{expected:g}; give {resample}--no-time if only the units differ"
        )


def model_order(chosen: Sequence[str], own: Sequence[str], flag: str) -> list[int]:
    """Columns that bear the model's names go by those; numbers and other names by position."""
    if len(chosen) != len(own):
        raise ValueError(f"{flag} gives {len(chosen)} columns, but the model has {list(own)}")
    if set(chosen) == set(own) and not any(name.isdecimal() for name in own):
        return [chosen.index(name) for name in own]
    return list(range(len(own)))

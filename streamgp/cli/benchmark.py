"""`streamgp benchmark`: run a published protocol."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from streamgp.benchmarks import live, offline, plants, suite
from streamgp.benchmarks.offline_report import draw_figures, format_tables
from streamgp.benchmarks.records import BENCHMARKS
from streamgp.benchmarks.tables import scores_as_json, scores_as_tables
from streamgp.records.files import RecordReader
from streamgp.signals.checks import check_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    protocols = parser.add_subparsers(required=True, metavar="PROTOCOL")
    summary = "free-run errors on public records, beside an ARX model and published results"
    _add_suite_arguments(protocols.add_parser("suite", help=summary, description=summary))
    summary = "free-run errors and bands on a folder of .npz records, over those of an ARX model"
    _add_plants_arguments(protocols.add_parser("plants", help=summary, description=summary))
    summary = "the exact GP with the mixture kernel on the Wiener-Hammerstein record"
    _add_offline_arguments(protocols.add_parser("offline", help=summary, description=summary))


def run(arguments: argparse.Namespace) -> None:
    arguments.protocol(arguments)


def _add_suite_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(protocol=_run_suite)
    parser.add_argument(
        "--data", required=True, type=Path, metavar="DIR", help="the folder that holds the records"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        type=str.lower,
        choices=BENCHMARKS,
        default=BENCHMARKS,
        metavar="RECORD",
        help=f"some of: {', '.join(BENCHMARKS)}",
    )
    parser.add_argument(
        "--starts",
        type=int,
        default=suite.STARTS,
        metavar="N",
        help="fit N times, with 0 to 4.5%% cut from the start of the data (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not tables")


def _run_suite(arguments: argparse.Namespace) -> None:
    check_count(arguments.starts, "--starts", 1, 1000)
    folder, scores, skipped = arguments.data, [], {}
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    for benchmark in (each for key, each in BENCHMARKS.items() if key in arguments.only):
        if missing := benchmark.missing(folder):
            skipped[benchmark.title] = missing
            print(f"Skipping {benchmark.title}: no {' or '.join(missing)}", file=sys.stderr)
        else:
            print(f"Learning {benchmark.title}", file=sys.stderr)
            scores += suite.score_benchmark(benchmark, folder, arguments.starts)
    if not scores:
        raise ValueError(f"{folder} holds none of these records")
    summary = suite.summarise(scores) | {"starts": arguments.starts, "skipped": skipped}
    print(json.dumps(summary, indent=2) if arguments.json else suite.format_tables(scores))


def _add_plants_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(protocol=_run_plants)
    parser.add_argument(
        "--data",
        required=True,
        type=Path,
        metavar="DIR",
        help="the folder with the records and reference.csv, or the one that holds it as plants/",
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="some of the records")
    parser.add_argument(
        "--live",
        action="store_true",
        help="predict each training sample before learning it, beside recursive least squares",
    )
    parser.add_argument(
        "--closed-loop",
        nargs="*",
        default=live.CLOSED_LOOP,
        metavar="NAME",
        help="with --live, the records on which that baseline may not read the present input",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not tables")


def _run_plants(arguments: argparse.Namespace) -> None:
    listed, scores = plants.find_records(arguments.data), dict[str, Any]()
    if unknown := [name for name in arguments.only or () if name not in listed]:
        raise ValueError(f"there is no record {unknown[0]!r}; there are {', '.join(listed)}")
    splits = {name: plants.read_record(listed[name][0]) for name in arguments.only or listed}
    plants.warm_up()
    for name, split in splits.items():
        print(f"Learning {name}", file=sys.stderr)
        if arguments.live:
            scores[name] = live.score_live(*split.train, name in arguments.closed_loop)
        else:
            scores[name] = plants.score_record(split, listed[name][1])
    protocol: Any = live if arguments.live else plants
    figures = protocol.overall(list(scores.values()))
    if arguments.json:
        print(json.dumps(scores_as_json(scores, figures), indent=2))
    else:
        print(scores_as_tables(scores, figures, protocol.HEADINGS, protocol.LABELS))


def _add_offline_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(protocol=_run_offline)
    parser.add_argument(
        "--data",
        required=True,
        metavar="FILE",
        help="the record, such as WienerHammerBenchMark.mat",
    )
    for flag, role, name in (("-u", "input", "uBenchMark"), ("-y", "output", "yBenchMark")):
        parser.add_argument(
            flag,
            f"--{role}",
            default=name,
            metavar="COLUMN",
            help=f"the {role}, by name or by number from 0 (default: %(default)s)",
        )
    for span, start in (("train", offline.TRAIN_START), ("test", offline.TEST_START)):
        parser.add_argument(
            f"--{span}-start",
            type=int,
            default=start,
            metavar="SAMPLE",
            help=f"the first sample to {span} on, counted from 0 (default: %(default)s)",
        )
    parser.add_argument("--json", action="store_true", help="print JSON, in volts, not tables")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="draw the figures in this folder")


def _run_offline(arguments: argparse.Namespace) -> None:
    u, y = RecordReader(arguments.data, [arguments.input], [arguments.output]).read()
    outcome = offline.run_protocol(u, y, arguments.train_start, arguments.test_start)
    train, test = outcome.spans.values()
    if train.start < test.stop and test.start < train.stop:
        print("The test samples overlap the training samples.", file=sys.stderr)
    if arguments.plots:
        paths = draw_figures(outcome, arguments.plots)
        print(f"Wrote {len(paths)} figures to {arguments.plots}", file=sys.stderr)
    summary = offline.summarise(outcome)
    print(json.dumps(summary, indent=2) if arguments.json else format_tables(summary))

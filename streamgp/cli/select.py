"""`streamgp select`: which signals and lags each output depends on."""

import argparse
import json
import sys
from typing import Any

import numpy as np

from streamgp import dependence
from streamgp.cli.options import add_record_arguments
from streamgp.cli.output import check_writable
from streamgp.cli.reading import check_sample_time, open_records, print_notes, shared_units
from streamgp.compiled import Floats
from streamgp.optional import require
from streamgp.report.relevance import plot_relevance, relevance_history
from streamgp.summary import ranges
from streamgp.writing import write_figure

Columns = dict[str, Floats]
_MEASURES = {"information": "InformationCorrelation", "contingency": "ContingencyCoefficient"}
_HEADER = ("signal", "best lag", "score", "threshold", "dead time", "relevant lags", "verdict")
_SHOWN_RANGES = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_record_arguments(parser)
    parser.epilog = "Without -u, every other column of numbers is an input, except the time."
    parser.add_argument(
        "--max-lag", type=int, default=50, metavar="N", help="the longest lag (default: 50)"
    )
    parser.add_argument(
        "--measure",
        choices=["maximal", *_MEASURES],
        default="maximal",
        help="the dependence by which inputs are kept or dropped (default: maximal)",
    )
    for flag, default, purpose in (
        ("--kappa", 0.9, "drop an input this dependent on a stronger one"),
        ("--mu-min", 0.3, "an output this weakly dependent on its inputs may be dropped"),
        ("--eta-max", 0.1, "weak outputs are dropped from this heterogeneity up"),
    ):
        text = f"{purpose} (default: {default})"
        parser.add_argument(flag, type=float, default=default, metavar="X", help=text)
    parser.add_argument("--plot", metavar="IMAGE", help="save a heat map of relevance over time")
    parser.add_argument(
        "--forgetting",
        type=float,
        metavar="FACTOR",
        help="for the heat map, such as 0.999 (default: remember a tenth of the record)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run(arguments: argparse.Namespace) -> None:
    if arguments.plot:
        check_writable(arguments.plot, arguments.files)
    elif arguments.forgetting is not None:
        raise ValueError("--forgetting applies only to the heat map: give --plot too")
    tracker = dependence.LagTracker(arguments.max_lag)
    u, y = _read(arguments)
    tracker.update_many(u or None, y)
    options = {"kappa": arguments.kappa, "max_lag": arguments.max_lag}
    if arguments.measure in _MEASURES:
        options["measure"] = getattr(dependence, _MEASURES[arguments.measure])

    results: dict[str, dict[str, Any]] = {}
    for name, target in y.items():
        chosen = dependence.select_inputs(u, target, **options) if u else dependence.Selection(())
        results[name] = {"signals": _signals(tracker, name, chosen)}
    if u and len(y) > 1:
        outputs = dependence.select_outputs(u, y, arguments.mu_min, arguments.eta_max, **options)
        for decision in outputs.decisions:
            results[decision.name] |= _verdict(decision)
    if not u:
        print("There are no other columns: only past outputs are scored.", file=sys.stderr)
    if arguments.plot:
        _save_heat_map(u, y, arguments)
    if arguments.json:
        print(json.dumps({"outputs": results}))
    else:
        print("\n\n".join(_table(name, result) for name, result in results.items()))


def _read(arguments: argparse.Namespace) -> tuple[Columns, Columns]:
    """All the files end to end, each followed by the empty row that ends a record."""
    readers = open_records(arguments, other_columns=not arguments.inputs)
    shared_units(readers, arguments)
    first, pieces = readers[0], []
    inputs, outputs = first.input_names, first.output_names
    for reader in readers:
        rows = np.hstack([side for side in reader.read() if side is not None])
        check_sample_time(reader, first.sample_time, first.name)
        print_notes(reader)
        pieces += [rows, np.full((1, rows.shape[1]), np.nan)]
    columns = dict(zip(inputs + outputs, np.vstack(pieces).T, strict=True))
    if (
        not arguments.inputs and first.timeline.has_clock
    ):  # only its values show that a "T" is a time
        inputs = tuple(name for name in inputs if name != first.time_name)
    return {name: columns[name] for name in inputs}, {name: columns[name] for name in outputs}


def _verdict(decision: dependence.Decision) -> dict[str, Any]:
    return {"kept": decision.kept, "dependence": decision.score, "reason": decision.reason}


def _signals(
    tracker: dependence.LagTracker, output: str, chosen: dependence.Selection
) -> dict[str, dict[str, Any]]:
    names, scores, thresholds, relevant = tracker.scores(output)
    dead_times = tracker.dead_time(output)
    signals = {}
    for s, name in enumerate(names):
        best = int(np.argmax(scores[s] + relevant[s]))
        signals[name] = {
            "best_lag": best if relevant[s].any() else None,
            "score": scores[s, best],
            "threshold": thresholds[s, best],
            "dead_time": dead_times.get(name),
            "relevant_lags": np.flatnonzero(relevant[s]).tolist(),
        }
    for decision in chosen.decisions:
        signals[decision.name] |= _verdict(decision)
    return signals


def _table(output: str, result: dict[str, Any]) -> str:
    rows = [_HEADER] + [
        (
            name,
            "-" if signal["best_lag"] is None else str(signal["best_lag"]),
            f"{signal['score']:.2f}",
            f"{signal['threshold']:.2f}",
            "-" if signal["dead_time"] is None else str(signal["dead_time"]),
            _ranges(signal["relevant_lags"]),
            _in_words(signal) if "kept" in signal else "past output",
        )
        for name, signal in result["signals"].items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    title = f"Output {output}"
    if "kept" in result:
        title += f" (multiple dependence {result['dependence']:.2f}) {_in_words(result)}"
    return "\n".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])


def _in_words(verdict: dict[str, Any]) -> str:
    return f"{'kept' if verdict['kept'] else 'dropped'}: {verdict['reason']}"


def _ranges(lags: list[int]) -> str:
    words = ranges(lags).split(", ")
    return ", ".join(words[:_SHOWN_RANGES] + ["..."] * (len(words) > _SHOWN_RANGES)) or "-"


def _save_heat_map(u: Columns, y: Columns, arguments: argparse.Namespace) -> None:
    figure = require("matplotlib.figure", "--plot").Figure(
        figsize=(1 + 6 * len(y), 1.5 + 0.8 * (len(u) + len(y))), layout="constrained"
    )
    history = relevance_history(u or None, y, arguments.max_lag, arguments.forgetting)
    axes = figure.subplots(1, len(y), squeeze=False)[0]
    images = [plot_relevance(axis, history, name) for axis, name in zip(axes, y, strict=True)]
    figure.colorbar(images[0], ax=axes, label="score of a relevant lag")
    write_figure(arguments.plot, figure, dpi=150)
    print(f"Saved the heat map to {arguments.plot}", file=sys.stderr)

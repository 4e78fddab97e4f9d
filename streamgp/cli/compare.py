"""`streamgp compare`: the free-run errors of several models on several files."""

import argparse
import json
from typing import Any

import numpy as np

import streamgp
from streamgp.benchmarks.indices import error_indices
from streamgp.benchmarks.tables import markdown_table, plain
from streamgp.cli.options import add_init_argument, add_record_arguments
from streamgp.cli.reading import read_for_model
from streamgp.cli.scoring import check_init, free_run
from streamgp.signals.retained import TRAINING, training_share


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="files written by streamgp fit")
    add_record_arguments(parser, needs_outputs=False, flag="--on")
    add_init_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(arguments: argparse.Namespace) -> None:
    if "-" in arguments.files and len(arguments.models) > 1:
        raise ValueError("standard input can be read only once, so it serves only one model")
    models = {path: streamgp.load(path) for path in arguments.models}
    rows = []
    for file in dict.fromkeys(arguments.files):
        one = argparse.Namespace(**vars(arguments) | {"files": file})
        scored = [row for path, model in models.items() for row in _scores(path, model, one)]
        for output in dict.fromkeys(row["output"] for row in scored):
            rivals = [row for row in scored if row["output"] == output]
            least = min((row["rmse"] for row in rivals if row["rmse"] is not None), default=np.nan)
            rows += [row | {"best": row["rmse"] == least} for row in rivals]
    if arguments.json:
        return print(json.dumps({"error": "free-run", "init": arguments.init, "scores": rows}))
    headings = ("File", "Output", "Model", "Samples", "Free-run RMSE", "Fit", "Note")
    print(markdown_table(headings, (_cells(row, len(models) > 1) for row in rows)))


def _scores(
    path: str, model: "streamgp.Identifier", arguments: argparse.Namespace
) -> list[dict[str, Any]]:
    try:
        u, y = read_for_model(arguments, model)
        check_init(arguments.init, y)
    except ValueError as error:
        raise ValueError(f"{path} on {arguments.files}: {error}") from None
    run, init = free_run(model, u, y, arguments.init), arguments.init
    indices = error_indices(
        y[init:], (np.nan * y if run is None else model.angles.nearest(run, y))[init:]
    )
    seen = (
        training_share(model.retained(), model.placed(u, y)[0].record[init:], y.shape[1])
        >= TRAINING
    )
    return [
        {"file": arguments.files, "output": name, "model": path, "samples": int(count)}
        | {"rmse": plain(float(rmse)), "fit_percent": plain(float(fit))}
        | {"diverged": run is None, "training_data": seen}
        for name, count, _, _, rmse, fit in zip(model.output_names, *indices, strict=True)
    ]


def _cells(row: dict[str, Any], has_rivals: bool) -> list[str]:
    error = "diverged" if row["diverged"] else "-" if row["rmse"] is None else f"{row['rmse']:.4g}"
    fit = "-" if row["fit_percent"] is None else f"{row['fit_percent']:.2f}%"
    notes = ["best"] * (row["best"] and has_rivals) + ["training data"] * row["training_data"]
    return [
        row["file"],
        row["output"],
        row["model"],
        f"{row['samples']:,}",
        error,
        fit,
        ", ".join(notes),
    ]

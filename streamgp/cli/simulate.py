"""`streamgp simulate`: run a saved model along a file and score it."""

import argparse
import codecs
import csv
import json
import math
import sys
from collections.abc import Sequence

import numpy as np

import streamgp
from streamgp.benchmarks.indices import ErrorIndices, error_indices
from streamgp.cli.options import add_run_arguments
from streamgp.cli.output import check_writable
from streamgp.cli.reading import read_for_model
from streamgp.cli.scoring import UNSTABLE_HORIZON, check_init, error_kind, free_run, score_lines
from streamgp.compiled import Floats
from streamgp.writing import writing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--horizon", type=int, metavar="K", help="predict K steps ahead instead of running free"
    )
    parser.add_argument(
        "--inputs-only",
        action="store_true",
        help="the file has no outputs: run free from their mean, and write the result with -o",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument(
        "-o", "--csv", metavar="CSV", help="write each output as measured, as simulated and its std"
    )


def run(arguments: argparse.Namespace) -> None:
    init, horizon = 0 if arguments.inputs_only else arguments.init, arguments.horizon
    if arguments.inputs_only and (horizon or arguments.outputs or not arguments.csv):
        raise ValueError("--inputs-only needs -o, and goes with neither -y nor --horizon")
    if arguments.csv:
        check_writable(arguments.csv, [arguments.model, arguments.files])
    model = streamgp.load(arguments.model)
    u, y = read_for_model(arguments, model, measured=not arguments.inputs_only)
    check_init(init, y)
    if not arguments.csv and np.isnan(y[init:]).all():
        raise ValueError(f"there are no measured outputs to score after the first {init} rows")

    with_std = bool(arguments.csv)
    if horizon is None and not arguments.inputs_only and free_run(model, u, y, init) is None:
        horizon = UNSTABLE_HORIZON
        print(
            "The model is unstable, as is a plant that needs its controller, so a free run cannot "
            f"judge it. Scoring {horizon} steps ahead instead; --horizon sets another number.",
            file=sys.stderr,
        )
    if horizon is None:
        result = model.simulate(u, y[:init], steps=len(y), return_std=with_std)
    else:
        result = model.predict(u, y, horizon, return_std=with_std)
    mean = result[0] if with_std else result
    if arguments.csv:
        word = "simulated" if horizon is None else "predicted"
        _write_csv(arguments.csv, model.output_names, {"measured": y, word: mean, "std": result[1]})

    kind = error_kind(horizon)
    indices = error_indices(y[init:], model.angles.nearest(mean, y)[init:])
    if arguments.json:
        print(json.dumps({"error": kind, "init": init} | _by_name(indices, model.output_names)))
    else:
        print(*score_lines(model.output_names, indices, kind, f"after the first {init}"), sep="\n")


def _by_name(indices: ErrorIndices, names: Sequence[str]) -> dict[str, dict[str, float | None]]:
    columns = {"samples": indices.samples, "rmse": indices.rmse, "fit_percent": indices.fit}
    return {
        key: {n: None if math.isnan(v) else v for n, v in zip(names, values.tolist(), strict=True)}
        for key, values in columns.items()
    }


def _write_csv(path: str, names: Sequence[str], parts: dict[str, Floats]) -> None:
    # Each label starts with a word of ours, so that no spreadsheet takes a name for a formula.
    labels = [f"{part} {name}" for name in names for part in parts]
    table = np.stack(list(parts.values()), axis=2).reshape(-1, len(labels))
    with writing(path) as binary:
        file = codecs.getwriter("utf-8")(binary)
        csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL).writerow(labels)
        row = ",".join(["%r"] * len(labels)) + "\n"
        for start in range(0, len(table), 8192):
            block = table[start : start + 8192]
            file.write((row * len(block) % tuple(block.ravel().tolist())).replace("nan", ""))
    print(f"Wrote {len(table):,} rows to {path}", file=sys.stderr)

"""`streamgp response`: a saved model's gains, time constants and dead times."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import streamgp
from streamgp.benchmarks.tables import plain
from streamgp.cli.output import check_writable
from streamgp.control import Response
from streamgp.optional import require
from streamgp.report.responses import plot_magnitude, plot_phase, plot_step
from streamgp.writing import write_figure

_NUMBERS = ("gain", "time_constant", "dead_time", "rate")
_MOST_PLOTTED, _MOST_POLES = 24, 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by streamgp fit")
    parser.add_argument(
        "--at",
        nargs="+",
        metavar="VALUE",
        help="the constant inputs: a value for each in turn, or NAME=VALUE for some "
        "(default: their training means)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument("--plot", metavar="IMAGE", help="draw the step responses and Bode plots")


def run(arguments: argparse.Namespace) -> None:
    if arguments.plot:
        check_writable(arguments.plot, [arguments.model])
        canvas = require("matplotlib.backend_bases", "--plot").FigureCanvasBase
        if (ending := Path(arguments.plot).suffix[1:]) not in canvas.get_supported_filetypes():
            raise ValueError(
                f"--plot needs a name such as response.png, not one ending in {ending!r}"
            )
    model = streamgp.load(arguments.model)
    response = model.response(_levels(arguments.at, model) if arguments.at else None)
    if arguments.plot:
        write_figure(arguments.plot, _figure(response), dpi=110)
        print(f"Wrote the plots to {arguments.plot}", file=sys.stderr)
    if arguments.json:
        return print(json.dumps(_as_json(response)))
    print(response)
    for o, name in enumerate(response.outputs):
        if np.isfinite(response.gain[o]).all():
            level, unit = response.operating_point.y[o], response.units.get(name, "")
            print(f"{name} is steady at {level:.4g} {unit}".rstrip())
    poles = [_pole(pole) for pole in response.poles if pole.imag >= 0]
    more = [f"and {len(poles) - _MOST_POLES} faster"] * (len(poles) > _MOST_POLES)
    print(f"Poles in z: {', '.join(poles[:_MOST_POLES] + more) or 'none'}")
    for notice in model.notices:
        print(f"Note on {notice}")


def _levels(words: list[str], model: "streamgp.Identifier") -> dict[str, float]:
    names = model.input_names
    means = model.predictor().scales(len(model.columns.names))[0][len(model.output_names) :]
    levels = dict(zip(names, means.tolist(), strict=True))
    pairs = [word.rpartition("=")[::2] for word in words]
    if not any(name for name, _ in pairs) and len(words) == len(names):
        pairs = list(zip(names, words, strict=True))
    for name, text in pairs:
        if name not in levels:
            raise ValueError(
                f"--at needs a value for each of {list(names)}, or NAME=VALUE for some"
            )
        try:
            levels[name] = float(text)
        except ValueError:
            raise ValueError(
                f"--at gives {name!r} the value {text!r}, which is no number"
            ) from None
    return levels


def _pole(pole: complex) -> str:
    digits = 3 + int(np.clip(-np.log10(abs(1 - abs(pole)) + 1e-9), 0, 4))
    return f"{pole.real:.{digits}g}" + f" ± {pole.imag:.3g}j" * bool(pole.imag)


def _as_json(response: Response) -> dict[str, Any]:
    def by_name(table: np.ndarray) -> dict[str, dict[str, Any]]:
        rows = (dict(zip(response.inputs, map(plain, row), strict=True)) for row in table.tolist())
        return dict(zip(response.outputs, rows, strict=True))

    point, keys = response.operating_point, [k + end for k in _NUMBERS for end in ("", "_std")]
    return {
        "u": dict(zip(response.inputs, point.u.tolist(), strict=True)),
        "y": dict(zip(response.outputs, point.y.tolist(), strict=True)),
        "sample_time": response.sample_time,
        **{key: by_name(getattr(response, key)) for key in [*keys, "determined"]},
        "poles": [[pole.real, pole.imag] for pole in response.poles.tolist()],
        "notes": response.notes,
    }


def _figure(response: Response) -> Any:
    """A row for each path."""
    if (count := response.gain.size) > _MOST_PLOTTED:
        raise ValueError(f"--plot draws at most {_MOST_PLOTTED} pairs of signals, not {count}")
    figure = require("matplotlib.figure", "--plot").Figure((13, 3.2 * count), layout="constrained")
    rows = figure.subplots(count, 3, squeeze=False)
    for (o, i), row in zip(np.ndindex(response.gain.shape), rows, strict=True):
        for plot, axis in zip((plot_step, plot_magnitude, plot_phase), row, strict=True):
            plot(axis, response, o, i)
    return figure

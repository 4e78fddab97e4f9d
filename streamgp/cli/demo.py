"""`streamgp demo`: learn a simulated circuit in one pass, beside a linear model."""

import argparse
import sys
from time import perf_counter
from typing import Any

import numpy as np

import streamgp
from streamgp.benchmarks import circuit
from streamgp.benchmarks.arx import ARX
from streamgp.benchmarks.indices import error_indices
from streamgp.cli.output import check_writable, progress_bar
from streamgp.compiled import Floats
from streamgp.optional import require
from streamgp.signals.checks import check_count
from streamgp.writing import write_figure

_TRAINING_SHARE = 100 / 188
_INIT = 50
_CHUNK = 4096
_SHOWN = 600  # samples in the plot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--plot",
        default="streamgp-demo.png",
        metavar="IMAGE",
        help="the picture to write (default: %(default)s)",
    )
    parser.add_argument(
        "--samples",
        type=int,
        default=circuit.LENGTH,
        metavar="N",
        help="the length of the record (default: %(default)s)",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the input and the noise")


def run(arguments: argparse.Namespace) -> None:
    check_count(arguments.samples, "--samples", 2000, 10_000_000)
    check_count(arguments.seed, "--seed", 0, 2**32)
    check_writable(arguments.plot)
    u, y = circuit.simulate_circuit(arguments.samples, arguments.seed)
    split = round(_TRAINING_SHARE * len(y))
    print(
        f"A simulated Wiener-Hammerstein circuit (filter, diode, filter) with "
        f"{1e3 * circuit.NOISE_STD:g} mV of noise.\nLearning {split:,} samples in one pass, then "
        f"simulating the next {len(y) - split:,} from the input alone.",
        flush=True,
    )
    model, seconds = _timed(_learn, u[:split], y[:split])
    linear, linear_seconds = _timed(ARX.fit, u[:split], y[:split])
    u, y = u[split:], y[split:]

    print(f"\n{'':24}{'free-run RMSE':>14}{'fit':>9}{'learning':>11}{'simulating':>12}")
    linear_name = f"linear ARX({linear.orders.output_lags}, {linear.orders.input_lags})"
    for name, each, spent in (("streamgp", model, seconds), (linear_name, linear, linear_seconds)):
        simulated, running = _timed(each.simulate, u, y[:_INIT])
        indices = error_indices(y[_INIT:], simulated[_INIT:])
        errors = f"{1e3 * indices.rmse[0]:11.3f} mV{indices.fit[0]:8.2f}%"
        print(f"{name:24}{errors}{spent:9.2f} s{running:10.3f} s")
    print(f"\nstreamgp learned {split / seconds:,.0f} samples a second.\n{model.summary()}")

    try:
        figure = require("matplotlib.figure", "The plot").Figure((9, 6.5), layout="constrained")
    except ImportError as error:
        print(error, file=sys.stderr)
        return
    mean, std = model.simulate(u, y[:_INIT], return_std=True)
    _draw(figure, y, mean, std, linear.simulate(u, y[:_INIT]))
    write_figure(arguments.plot, figure, dpi=120)
    print(f"Wrote the plot to {arguments.plot}", file=sys.stderr)


def _timed(function: Any, *arguments: Any) -> tuple[Any, float]:
    start = perf_counter()
    return function(*arguments), perf_counter() - start


def _learn(u: Floats, y: Floats) -> "streamgp.Identifier":
    model = streamgp.Identifier(
        sample_time=1 / circuit.SAMPLE_RATE, input_names=["u"], output_names=["y"]
    )
    with progress_bar(len(y)) as bar:
        for start in range(0, len(y), _CHUNK):
            model.learn(u[start : start + _CHUNK], y[start : start + _CHUNK])
            bar.update(model.n_samples - bar.n)
        model.refit()
    return model


def _draw(figure: Any, y: Floats, mean: Floats, std: Floats, linear: Floats) -> None:
    """The end of the free run: the outputs, both errors, and streamgp's error in its band."""
    time = 1e3 * np.arange(len(y))[-_SHOWN:] / circuit.SAMPLE_RATE
    y, mean, std, linear = (1e3 * signal[-_SHOWN:] for signal in (y, mean, std, linear))
    outputs, errors, close_up = figure.subplots(3, sharex=True, height_ratios=[3, 2, 2])
    outputs.plot(time, y, color="0.75", linewidth=4, label="circuit")
    for axis, reference in ((outputs, 0.0), (errors, y)):
        axis.plot(time, linear - reference, color="C1", linewidth=1, label="linear ARX")
        axis.plot(time, mean - reference, color="C0", linewidth=1.2, label="streamgp")
    close_up.fill_between(time, -1.96 * std, 1.96 * std, alpha=0.2, lw=0, label="95% band")
    close_up.plot(time, mean - y, color="C0", linewidth=0.7)
    outputs.set(ylabel="output (mV)")
    errors.set(ylabel="error (mV)")
    close_up.set(ylabel="streamgp's error (mV)", xlabel="time since the free run began (ms)")
    close_up.set_xlim(time[0], time[-1])
    for axis in (outputs, close_up):
        axis.legend(ncols=3, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
    figure.suptitle("A simulated circuit: the end of a free run on an input that was not learned")

"""The tables and figures of the offline protocol."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamgp.benchmarks.offline import FULL_SPANS, SPLIT, TUNING_LENGTH, Outcome
from streamgp.optional import require
from streamgp.writing import write_figure

_SPAN_TITLES = {"train": "Training", "test": "Test"}
_INDEX_HEADINGS = f"{'mean':>9}{'std':>9}{'RMS':>9}"


def format_tables(summary: dict[str, Any]) -> str:
    """The result of `summarise` as text."""
    lines = [
        f"Hyperparameters, by ML-II on the first {TUNING_LENGTH} training samples",
        "p"
        + "".join(f"{name:>12}" for name in ("l^2", "lambda1^2", "lambda2^2", "sigma_n^2", "J")),
    ]
    for model in summary["models"]:
        theta = "".join(f"{value:12.5g}" for value in model["theta"])
        lines.append(f"{model['p']}{theta}{model['J']:12.4f}")
    lines += [
        f"Selected p = {summary['selected_p']} (published: p = {summary['published_p']})",
        "",
        f"Simulation errors in mV; training from sample {summary['train_start']:,}, "
        f"test from {summary['test_start']:,}",
        f"{'':8}{'streamgp':>27}   {'published':>27}",
        f"{'p':8}{_INDEX_HEADINGS}   {_INDEX_HEADINGS}",
    ]
    for model in summary["models"]:
        for name in _SPAN_TITLES:
            published = _millivolts(model["published"][name], decimals=1)
            lines.append(f"{model['p']}  {name:5}{_millivolts(model[name])}   {published}")
    lines += [
        "",
        f"Full-length simulation errors in mV, p = {summary['selected_p']}",
        f"{'samples, from 0':26}{_INDEX_HEADINGS}",
    ]
    for name, span in FULL_SPANS.items():
        indices = summary["full_length"].get(name)
        figures = _millivolts(indices) if indices else "  the record is too short or has gaps"
        lines.append(f"{name:6}{f'{span.start:,} to {span.stop - 1:,}':20}{figures}")
    return "\n".join(lines)


def _millivolts(indices: dict[str, float], decimals: int = 3) -> str:
    return "".join(f"{1000 * value:z9.{decimals}f}" for value in indices.values())


def draw_figures(outcome: Outcome, folder: Path) -> list[Path]:
    """Write the publication's figures to `folder` as PNG files, and return their paths."""
    figures = require("matplotlib.figure", "Drawing the figures")
    drawings: dict[str, Callable[[Any, Outcome], None]] = {
        "signals": _draw_signals,
        "histograms": _draw_histograms,
        "likelihood": _draw_likelihood,
        **{f"prediction-p{p}": partial(_draw_prediction, p=p) for p in outcome.trials},
    }
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, draw in drawings.items():
        figure = figures.Figure(figsize=(10, 6), layout="constrained")
        draw(figure, outcome)
        paths.append(folder / f"{name}.png")
        write_figure(paths[-1], figure, dpi=110)
    return paths


def _signals(outcome: Outcome) -> list[tuple[str, Any]]:
    return [("Input u (V)", outcome.u), ("Output y (V)", outcome.y)]


def _draw_signals(figure: Any, outcome: Outcome) -> None:
    for axes, (label, signal) in zip(
        figure.subplots(2, sharex=True), _signals(outcome), strict=True
    ):
        samples = np.arange(len(signal))
        axes.plot(samples[:SPLIT], signal[:SPLIT], "C0", linewidth=0.3, label="training set")
        axes.plot(samples[SPLIT:], signal[SPLIT:], "k", linewidth=0.3, label="test set")
        axes.set_ylabel(label)
    axes.set_xlabel("Sample")
    for line in _legend(figure, axes).get_lines():
        line.set_linewidth(2)
    figure.suptitle("The record")


def _draw_histograms(figure: Any, outcome: Outcome) -> None:
    for axes, (label, signal) in zip(figure.subplots(1, 2), _signals(outcome), strict=True):
        axes.hist(signal[~np.isnan(signal)], bins=100, histtype="stepfilled")
        axes.set(xlabel=label, ylabel="Samples")
    figure.suptitle("Amplitude distributions")


def _draw_likelihood(figure: Any, outcome: Outcome) -> None:
    axes, best = figure.subplots(), outcome.selected_p
    orders = list(outcome.trials)
    axes.plot(orders, [trial.J for trial in outcome.trials.values()], "o-")
    axes.plot(best, outcome.trials[best].J, "C3o", markersize=12, label=f"selected: p = {best}")
    axes.set(xlabel="p, the number of lags that interact", ylabel="J", xticks=orders)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend()
    figure.suptitle("Negative log marginal likelihood at its minimum")


def _draw_prediction(figure: Any, outcome: Outcome, p: int) -> None:
    trial = outcome.trials[p]
    for axes, (name, span) in zip(figure.subplots(2), outcome.spans.items(), strict=True):
        samples, measured = np.arange(span.start, span.stop), outcome.y[span]
        axes.plot(samples, measured, "k", linewidth=1.5, label="measured")
        axes.plot(
            samples, measured - trial.residuals[name], "C1--", linewidth=1.2, label="predicted"
        )
        axes.plot(samples, trial.residuals[name], "C0", linewidth=0.8, label="error")
        title = f"{_SPAN_TITLES[name]}: RMS error {1000 * trial.errors[name].rms:.1f} mV"
        axes.set(title=title, xlabel="Sample", ylabel="Output y (V)")
    _legend(figure, axes)
    figure.suptitle(f"Measured and predicted output, p = {p}")


def _legend(figure: Any, axes: Any) -> Any:
    return figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)

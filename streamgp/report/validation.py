"""Plots of how good a model is on a record.

Each takes a Matplotlib axis, an `Assessment`, and an output's name or position.
"""

from typing import Any

import numpy as np

from streamgp.control.answer import BAND
from streamgp.report import drawing
from streamgp.report.assessment import OUTSIDE, Assessment
from streamgp.report.drawing import LINEAR, MEASURED, MODEL, SERIES, WARNING, shortened
from streamgp.report.residuals import spectrum
from streamgp.signals.checks import output_position
from streamgp.signals.units import with_unit

Output = int | str | None
_DETAIL = 200  # samples in a close-up


def plot_input(axis: Any, assessment: Assessment, source: int | str = 0) -> None:
    """One input over the whole record."""
    i, (period, across) = (
        output_position(source, assessment.columns.inputs, "input"),
        _time(assessment),
    )
    values = assessment.record[:, assessment.y.shape[1] + i]
    drawing.trace(axis, values, MEASURED, "", 0, period)
    axis.set_xlim(0, period * max(len(values) - 1, 1))
    drawing.finish(axis, across, drawing.labelled(assessment.columns.inputs[i], assessment.units))


def plot_simulation(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """The measured output and the free run with its band, over the whole record."""
    _compare(axis, assessment, assessment.position(output), 0, len(assessment.y))


def plot_detail(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """The same around the largest error that has a band; with no input, at the run's start."""
    o, init, banded = assessment.position(output), assessment.init, len(assessment.std)
    if assessment.u is None:
        return _compare(axis, assessment, o, init, init + _DETAIL // 2)
    errors = np.abs(assessment.y[:, o] - assessment.simulated.values[:, o])[init:banded]
    worst = init + int(np.nan_to_num(errors).argmax()) if len(errors) else init
    start = max(min(worst - _DETAIL // 2, banded - _DETAIL), init)
    _compare(axis, assessment, o, start, start + _DETAIL)


def _compare(axis: Any, assessment: Assessment, o: int, start: int, stop: int) -> None:
    measured, simulated = assessment.y[start:stop, o], assessment.simulated.values[start:stop, o]
    std, (period, across) = assessment.std[start:stop, o], _time(assessment)
    given = max(assessment.init - start, 0)  # until then it only follows the measurements
    drawing.trace(axis, measured, MEASURED, "measured", start, period)
    drawing.trace(axis, simulated[given:], MODEL, "simulated", start + given, period, alpha=0.75)
    drawing.shade(axis, simulated[given : len(std)], BAND * std[given:], start + given, period)
    drawing.frame(axis, assessment.y[:, o])
    axis.margins(x=0)
    drawing.finish(axis, across, drawing.labelled(assessment.columns.outputs[o], assessment.units))


def plot_error(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """Measured minus simulated, with the band."""
    o, init = assessment.position(output), assessment.init
    errors = (assessment.y[:, o] - assessment.simulated.values[:, o])[init:]
    reach, (period, across) = BAND * assessment.std[init:, o], _time(assessment)
    drawing.trace(axis, errors, MEASURED, "measured − simulated", init, period, zorder=1, alpha=0.7)
    drawing.shade(axis, 0 * reach, reach, init, period)
    sizes = np.append(errors, np.median(reach) if len(reach) else 0.0)
    drawing.frame(axis, np.append(sizes, -sizes))
    axis.margins(x=0)
    unit = shortened(assessment.units.get(assessment.columns.outputs[o], ""))
    drawing.finish(axis, across, with_unit("free-run error", unit))


def plot_spectrum(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """Amplitude spectra of the output and of the free-run errors."""
    o, period = assessment.position(output), assessment.sample_time or 1.0
    measured = assessment.y[assessment.init :, o]
    series = [("measured", MEASURED, measured)]
    for who, color in (("linear", LINEAR), ("model", MODEL)):
        if (who, "free run") in assessment.indices:
            simulated = assessment.runs[who, "free run"].values[assessment.init :, o]
            series.append((f"{who} error", color, measured - simulated))
    for label, color, values in series:
        frequencies, density = spectrum(values)
        if density.any():
            decibels = 20 * np.log10(np.maximum(density, 1e-16 * density.max()) * period**0.5)
            axis.plot(frequencies / period, decibels, color=color, label=label, lw=1.0)
    if not axis.has_data():
        return drawing.explain(axis, "The output is too short or too still for a spectrum.")
    drawing.finish(axis, drawing.frequency_label(assessment.sample_time), "power density (dB)")


def plot_autocorrelation(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """The autocorrelation of the one-step residuals, and what chance would give."""
    values, bounds = assessment.autocorrelations[assessment.position(output)]
    if np.isnan(values).all():
        return drawing.explain(axis, "There are too few residuals, or they are all equal.")
    lags, beyond = np.arange(1, len(values) + 1), np.abs(values) > bounds
    known = np.isfinite(values)
    style = {"color": "0.5", "alpha": 0.2, "lw": 0, "label": "chance, 99% for all lags"}
    axis.fill_between(lags[known], -bounds[known], bounds[known], **style)
    axis.vlines(lags, 0, values, colors=np.where(beyond, WARNING, MODEL), lw=1.6)
    axis.axhline(0, color="0.5", lw=0.6)
    drawing.finish(axis, "lag", "autocorrelation")


def plot_dependence(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """The dependence of the residuals on each lag of each input, or with none, of each output."""
    o, inputs = assessment.position(output), len(assessment.columns.inputs)
    names, scores, bounds, relevant = assessment.tracker.scores(o, residual=True)
    count, first = inputs or len(names), int(not inputs)
    tested = [s for s in range(count) if (bounds[s] < 1).any()]
    if not tested:
        return drawing.explain(axis, "There are too few residuals, or the signals are still.")
    lags = np.arange(first, scores.shape[1])
    strongest = sorted(tested, key=lambda s: -(scores[s] * (1 + relevant[s])).max())
    shown = sorted(strongest[: len(SERIES)])
    colors = drawing.colours([assessment.columns.names.index(names[s]) for s in shown])
    for s, color in zip(shown, colors, strict=True):
        marks = {"marker": "o", "markersize": 3.5, "markevery": relevant[s, first:]}
        label = f"on {shortened(names[s])}"
        axis.plot(lags, scores[s, first:], color=color, lw=1.1, label=label, **marks)
        bound = np.where(bounds[s] < 1, bounds[s], np.nan)[first:]
        axis.plot(lags, bound, color=color, lw=0.8, ls="--")
    axis.set_ylim(0)
    drawing.finish(axis, "lag", "dependence")


def plot_region(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """How much wider than the noise the one-step uncertainty is, along the record."""
    widening = assessment.widening[:, assessment.position(output)]
    if not len(widening):
        return drawing.explain(axis, "The predictions diverge at once.")
    times, _, peaks = drawing.extremes(widening, widening)
    period, across = _time(assessment)
    times = period * times
    axis.plot(times, peaks, color=MODEL, lw=1.0, label="uncertainty")
    axis.axhline(OUTSIDE, color=WARNING, lw=0.8, ls="--", label="edge of the learned region")
    if (outside := peaks > OUTSIDE).any():
        axis.plot(times[outside], peaks[outside], ".", color=WARNING, ms=4, label="outside")
    if peaks.max() > 30:
        axis.set_yscale("log")
    axis.set_ylim(0.97, max(1.6, 1.1 * peaks.max()))
    axis.margins(x=0)
    drawing.finish(axis, across, "std / noise std")


def _time(assessment: Assessment) -> tuple[float, str]:
    """A sample's length along a time axis, and that axis's label."""
    period, unit = drawing.clock(assessment.sample_time, len(assessment.y))
    return period, f"time ({unit})" if assessment.sample_time else "sample"

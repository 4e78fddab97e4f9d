"""Step responses and Bode plots, with their 95% bands.

Each takes a Matplotlib axis, a `Response`, and an output's and an input's name or position.
"""

from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.control import Response
from streamgp.control.answer import BAND
from streamgp.control.first_order import FirstOrder
from streamgp.report import drawing
from streamgp.report.drawing import LINEAR, MODEL, shortened

Signal = int | str
_FREQUENCIES = 400
_DEPTH = 80.0  # decibels shown below the peak
_VISIBLE = 3.0  # times the response's own size, to which a band may widen the plot
_SHADE = {"color": MODEL, "alpha": 0.22, "lw": 0, "label": "95% band"}


def plot_step(axis: Any, response: Response, output: Signal = 0, source: Signal = 0) -> None:
    """The answer to a unit step, beside the nearest first-order lag with dead time."""
    o, i = response.position(output, source)
    mean, std = (part[:, o, i] for part in response.step(int(response.horizon[o, i])))
    period, unit = drawing.clock(response.sample_time, len(mean))
    times = period * np.arange(len(mean))
    some = slice(None, None, -(-len(mean) // 2000))
    axis.plot(times[some], mean[some], color=MODEL, lw=1.4, label="model")
    low, high = mean - BAND * std, mean + BAND * std
    axis.fill_between(times[some], low[some], high[some], **_SHADE)
    if response.determined[o, i] and np.isfinite(response.gain + response.dead_time)[o, i]:
        lag = FirstOrder(response.time_constant[o, i], response.dead_time[o, i])
        shape = lag.shape(np.arange(len(mean), dtype=float)[some] * (response.sample_time or 1.0))
        style = {"color": LINEAR, "lw": 1.0, "ls": "--", "label": "first order"}
        axis.plot(times[some], response.gain[o, i] * shape, **style)
    axis.axhline(0, color="0.5", lw=0.6)
    if size := _VISIBLE * np.abs(mean).max():
        axis.set_ylim(np.clip(axis.get_ylim(), -size, size))
    axis.margins(x=0)
    name = drawing.labelled(response.outputs[o], response.units)
    across = f"time after {shortened(response.inputs[i])} rises by 1 ({unit})"
    drawing.finish(axis, across, f"change of {name}")


def plot_magnitude(axis: Any, response: Response, output: Signal = 0, source: Signal = 0) -> None:
    """The upper half of a Bode plot."""
    hertz, mean, reach = _swept(response, output, source)
    if not (peak := np.abs(mean).max()):
        return drawing.explain(axis, "The model does not use this input.")
    floor = peak * 10 ** (-2 * _DEPTH / 20)
    edges = np.abs(mean) + np.array([np.zeros(len(reach)), -reach, reach])
    size, low, high = 20 * np.log10(np.maximum(edges, floor))
    axis.semilogx(hertz, size, color=MODEL, lw=1.4, label="model")
    axis.fill_between(hertz, low, high, **_SHADE)
    top = np.fmin(np.fmax(high, size).max(), size.max() + 20)
    axis.set_ylim(max(size.min(), size.max() - _DEPTH) - 6, top + 3)
    _finish(axis, response, "gain (dB)")


def plot_phase(axis: Any, response: Response, output: Signal = 0, source: Signal = 0) -> None:
    """The lower half. It ends where the band lets the phase be anything, or after two turns."""
    hertz, mean, reach = _swept(response, output, source)
    known = np.nan_to_num(reach) < np.abs(mean)
    if not known.any():
        return drawing.explain(axis, "The data do not determine the phase.")
    phase = np.degrees(np.unwrap(np.angle(mean)))
    phase = np.where(known & (np.abs(phase - phase[known][0]) < 720), phase, np.nan)
    turn = np.degrees(np.arcsin(np.minimum(reach / np.where(known, np.abs(mean), 1.0), 1.0)))
    axis.semilogx(hertz, phase, color=MODEL, lw=1.4, label="model")
    axis.fill_between(hertz, phase - turn, phase + turn, **_SHADE)
    axis.set_xlim(hertz[0], hertz[-1])
    axis.yaxis.get_major_locator().set_params(steps=[1, 1.8, 3, 4.5, 9, 10])
    _finish(axis, response, "phase (degrees)")


def _swept(response: Response, output: Signal, source: Signal) -> tuple[Floats, np.ndarray, Floats]:
    """Frequencies from well below the path's slowest, its response, and the band's radius."""
    o, i = response.position(output, source)
    cycles = np.geomspace(0.05 / response.horizon[o, i], 0.5, _FREQUENCIES)
    mean, std = response.frequency(hertz := cycles / (response.sample_time or 1.0))
    return hertz, mean[:, o, i], BAND * std[:, o, i]


def _finish(axis: Any, response: Response, label: str) -> None:
    axis.margins(x=0)
    axis.grid(color="0.9", lw=0.6)
    drawing.finish(axis, drawing.frequency_label(response.sample_time), label)

"""What the plots share: colours, labels that stay text, and long series at a plot's resolution."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.signals.units import seconds_in, with_unit

MEASURED, MODEL, LINEAR, WARNING = "#3d4450", "#1f6fd0", "#e08a1e", "#c9372c"
SERIES = (MODEL, LINEAR, "#2c9465", "#9553b8", WARNING, "#6d7785")
_COLUMNS = 600
_LONGEST_LABEL = 24
_CLOCKS = (("days", 4e5), ("h", 2e4), ("min", 2e3), ("s", 1.0), ("ms", 1e-3))  # from these seconds


def labelled(name: str, units: Mapping[str, str]) -> str:
    """A signal's name for an axis, with its unit if that is known."""
    return with_unit(shortened(name), shortened(units.get(name, "")))


def clock(sample_time: float | None, count: int) -> tuple[float, str]:
    """A sample's length in the unit that suits so many of them, and that unit."""
    if not sample_time:
        return 1.0, "samples"
    suited = (unit for unit, least in _CLOCKS if sample_time * count >= least)
    unit = next(suited, "μs")
    return sample_time / (seconds_in(unit) or 1.0), unit


def frequency_label(sample_time: float | None) -> str:
    return f"frequency ({'Hz' if sample_time else 'cycles a sample'})"


def shortened(name: str) -> str:
    """A signal's name on one line, cut to fit a label."""
    name = " ".join("".join(c if c.isprintable() else " " for c in name).split())
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


def colours(signals: Sequence[int]) -> list[str]:
    """For up to six signals, by their column in a record: the same in every plot if they fit."""
    fit = max(signals, default=0) < len(SERIES)
    return [SERIES[signal if fit else place] for place, signal in enumerate(signals)]


def finish(axis: Any, x: str, y: str) -> None:
    """Label the axes, and put a legend above them if anything has a label."""
    axis.set_xlabel(x, parse_math=False)
    axis.set_ylabel(y, parse_math=False)
    if labels := axis.get_legend_handles_labels()[1]:
        across = int(axis.bbox.width / axis.figure.dpi * 15 / (max(map(len, labels)) + 6))
        place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": max(across, 1)}
        spacing = {"borderaxespad": 0.1, "handlelength": 1.4, "columnspacing": 1.2}
        for text in axis.legend(frameon=False, labelspacing=0.2, **place, **spacing).get_texts():
            text.set_parse_math(False)


def explain(axis: Any, reason: str) -> None:
    """Say why there is nothing to draw."""
    axis.text(0.5, 0.5, reason, ha="center", va="center", color="0.4", transform=axis.transAxes)
    axis.set_axis_off()


def extremes(low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """For each column of a plot: its time, the least of `low` and the largest of `high`."""
    width = max(-(-len(low) // _COLUMNS), 1)
    starts = np.arange(0, len(low), width)
    times = np.minimum(starts + (width - 1) / 2, len(low) - 1)
    return times, np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)


def trace(
    axis: Any,
    values: Floats,
    color: str,
    label: str,
    first: int = 0,
    period: float = 1.0,
    **style: Any,
) -> None:
    """Draw a series from sample `first`. A long one becomes its envelope, which keeps each peak."""
    if len(values) > 4 * _COLUMNS:
        times, low, high = extremes(values, values)
        axis.fill_between(
            period * (first + times), low, high, color=color, label=label, lw=0.6, **style
        )
        return
    known = np.pad(np.isfinite(values), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]  # a line cannot show these
    dots = {"marker": ".", "markersize": 4, "markevery": alone} if alone.any() else {}
    axis.plot(
        period * (first + np.arange(len(values))),
        values,
        color=color,
        label=label,
        **{"lw": 1.0} | dots | style,
    )


def shade(axis: Any, centre: Floats, reach: Floats, first: int = 0, period: float = 1.0) -> None:
    """Draw the band centre ± reach from sample `first`."""
    if len(reach):
        times, low, high = extremes(centre - reach, centre + reach)
        style = {"color": MODEL, "alpha": 0.22, "lw": 0, "zorder": 1.5}
        axis.fill_between(period * (first + times), low, high, label="95% band", **style)


def frame(axis: Any, values: Floats) -> None:
    """Keep whatever runs far from `values` from squeezing them flat."""
    low, high = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
    if high > low:
        (bottom, top), room = axis.get_ylim(), 0.3 * (high - low)
        axis.set_ylim(max(bottom, low - room), min(top, high + room))

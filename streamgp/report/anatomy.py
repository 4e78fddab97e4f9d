"""Plots of what a model has learned, in the places that a record visits.

Each takes a Matplotlib axis, an `Assessment`, and an output's name or position.
"""

from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.interface import Nonlinearity
from streamgp.report import drawing
from streamgp.report.assessment import Assessment
from streamgp.report.drawing import MEASURED, MODEL, SERIES, WARNING, shortened
from streamgp.report.validation import Output
from streamgp.signals.checks import check_count

_LINEAR = "This model is linear."
_SEGMENTS, _SEGMENT = 32, 128  # what is read of a long record
_CURVES, _DOTS = 3, 300


def nonlinear_part(assessment: Assessment, output: Output = None) -> Nonlinearity | None:
    """What the plots of z show: the output's nonlinearity, or its leading one if several."""
    return assessment.predictor.nonlinearity(assessment.position(output))


def plot_evidence(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """The lowest J that the latest search found for each window length p; p = 0 is linear."""
    o = assessment.position(output)
    choices = [choice for refit in assessment.history if (choice := refit.choices[o]) and choice.J]
    if not choices:
        return drawing.explain(axis, "No search for a structure has run.")
    costs, chosen = choices[-1].J, choices[-1].p
    axis.plot(list(costs), list(costs.values()), "o:", color=MODEL, ms=4, lw=0.8, label="tried")
    if chosen in costs:
        ring = {"ms": 10, "mfc": "none", "color": WARNING}
        axis.plot([chosen], [costs[chosen]], "o", label="chosen", **ring)
    axis.locator_params(axis="x", integer=True, min_n_ticks=1)
    drawing.finish(axis, "window length p (0 is linear)", "J")


def plot_sensitivity(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """The RMS slope of the prediction by each lag of each signal, in standard deviations."""
    o, model, slopes = assessment.position(output), assessment.predictor, []
    for piece, first in _segments(assessment):
        lead = piece[first - model.memory : first]
        state = model.run(model.start(lead), lead)[1]
        slopes.append(np.square(model.jacobians(state, piece[first:])[:, o]).mean(axis=0))
    effect = np.sqrt(np.mean(slopes, axis=0)) * assessment.spread[:, None] / assessment.spread[o]
    if not effect.any():
        return drawing.explain(axis, "This model is a constant.")
    _by_lag(axis, assessment, effect, "RMS slope")


def plot_filter(
    axis: Any, assessment: Assessment, output: Output = None, direction: int = 0
) -> None:
    """The taps that make one direction of z, for signals in standard deviations."""
    if (shown := _with_direction(assessment, output, direction)) is None:
        return drawing.explain(axis, _LINEAR)
    taps = np.zeros((len(assessment.spread), shown.reads[:, 1].max(initial=0) + 1))
    taps[shown.reads[:, 0], shown.reads[:, 1]] = shown.projection[direction]
    _by_lag(axis, assessment, taps * assessment.spread[:, None], f"weight in z{direction + 1}")


def plot_nonlinearity(
    axis: Any, assessment: Assessment, output: Output = None, direction: int = 0
) -> None:
    """The strongest f_h along one direction of z, with the others at their medians.

    Each is drawn less its best straight line, which the linear terms could carry just as well.
    """
    if (shown := _with_direction(assessment, output, direction)) is None:
        return drawing.explain(axis, _LINEAR)
    times = np.concatenate([np.arange(first, len(part)) for part, first in _segments(assessment)])
    signals, lags = shown.reads.T
    past = assessment.filled[np.minimum(times, len(assessment.filled) - 1)[:, None] - lags, signals]
    visited = (past - shown.offsets) @ shown.projection.T
    along, centres = visited[:, direction], shown.centres[direction]
    line = np.tile(np.median(visited, axis=0), (200, 1))
    line[:, direction] = np.linspace(along.min(), along.max(), len(line))
    points = np.concatenate([visited, line])
    values = shown.curves(points)
    straight = np.column_stack([points, np.ones(len(points))])
    values -= straight @ np.linalg.lstsq(straight[: len(visited)], values[: len(visited)])[0]
    seen, curves = np.split(values, [len(visited)])
    strongest = np.argsort(-seen.std(axis=0))[:_CURVES]
    if visited.shape[1] > 1:
        some = slice(None, None, -(-len(seen) // _DOTS))
        axis.plot(along[some], seen[some, strongest[0]], ".", color=MODEL, ms=2.5, alpha=0.35)
    for h, color in zip(strongest, SERIES, strict=False):
        axis.plot(line[:, direction], curves[:, h], color=color, label=f"h = {h}")
    rug = {"color": MEASURED, "ms": 7, "transform": axis.get_xaxis_transform()}
    axis.plot(centres, np.full(len(centres), 0.03), "|", label="active windows", **rug)
    name = drawing.labelled(
        assessment.columns.outputs[assessment.position(output)], assessment.units
    )
    drawing.finish(axis, f"z{direction + 1}", f"added to {name}")


def plot_steady_state(axis: Any, assessment: Assessment, output: Output = None) -> None:
    """Where the output settles, or how fast it ramps, for each constant input."""
    o, curves = assessment.position(output), assessment.steady_states
    if not any(np.isfinite(outputs).any() for _, outputs, _ in curves.values()):
        return drawing.explain(axis, "No input leads to a steady state.")
    ramps = any(np.nan_to_num(rates[:, o]).any() for _, _, rates in curves.values())
    colors = drawing.colours([assessment.columns.names.index(name) for name in curves])
    several, across = len(curves) > 1, "constant input (% of its range)"
    for (name, (levels, outputs, rates)), color in zip(curves.items(), colors, strict=True):
        values = (rates if ramps else outputs)[:, o]
        label = f"constant {drawing.labelled(name, assessment.units)}"
        if several:
            axis.plot(np.linspace(0, 100, len(levels)), values, color=color, label=label)
        else:
            axis.plot(levels, values, ".-", color=color)
            across = label
    name = drawing.labelled(assessment.columns.outputs[o], assessment.units)
    drawing.finish(axis, across, f"change of {name} a sample" if ramps else f"steady {name}")


def _with_direction(assessment: Assessment, output: Output, direction: int) -> Nonlinearity | None:
    if (shown := nonlinear_part(assessment, output)) is not None:
        check_count(direction, "direction", 0, len(shown.projection) - 1)
    return shown


def _segments(assessment: Assessment) -> list[tuple[Floats, int]]:
    """Evenly spread pieces of the record, each as a record and the time at which it starts."""
    filled, first = assessment.filled, assessment.predictor.memory
    if len(filled) == first:  # it diverged at once, so only the state at rest is known
        return [(np.concatenate([filled, filled[-1:]]), first)]
    step = max((len(filled) - first) // _SEGMENTS, _SEGMENT)
    return [(filled[: start + _SEGMENT], start) for start in range(first, len(filled), step)]


def _by_lag(axis: Any, assessment: Assessment, values: Floats, label: str) -> None:
    """Stems for the strongest signals of values (S, lags)."""
    strongest = np.argsort(-np.abs(values).max(axis=1), kind="stable")[: len(SERIES)]
    shown = sorted(s for s in strongest if values[s].any())
    for place, (s, color) in enumerate(zip(shown, drawing.colours(shown), strict=True)):
        lags = np.flatnonzero(values[s])
        at = lags + 0.5 * (place - (len(shown) - 1) / 2) / len(shown)
        name = f"from {shortened(assessment.columns.names[s])}"
        axis.vlines(at, 0, values[s, lags], color=color, lw=0.9)
        axis.plot(at, values[s, lags], "o", color=color, ms=3, label=name)
    axis.axhline(0, color="0.5", lw=0.6)
    axis.set_xlim(-0.7, np.flatnonzero(values.any(axis=0)).max(initial=1) * 1.02 + 0.7)
    axis.locator_params(axis="x", integer=True)
    drawing.finish(axis, "lag", label)

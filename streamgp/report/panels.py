"""Which plots the page shows, in what order, and what it says about each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from streamgp.control import Response
from streamgp.report import anatomy, validation
from streamgp.report.assessment import Assessment
from streamgp.report.relevance import plot_relevance
from streamgp.report.responses import plot_magnitude, plot_phase, plot_step

MOST_INPUTS, _MOST_DIRECTIONS = 8, 5


class Panel(NamedTuple):
    """One figure of the page."""

    plot: Callable[[Any], None]  # draws on an axis
    title: str
    caption: str = ""
    width: str = "half"  # or "wide" or "third"
    height: float = 2.7  # inches


def of_record(assessment: Assessment) -> Iterator[Panel]:
    """Inputs and outputs on one time axis."""
    for i, name in enumerate(assessment.columns.inputs[:MOST_INPUTS]):
        yield Panel(_bound(validation.plot_input, assessment, i), f"Input {name}", "", "wide", 1.5)
    run = "The model runs on the inputs alone."
    if assessment.u is None:
        run = "With no input, a run soon parts from the record."
    run += _first(len(assessment.std), assessment, "The band covers")
    for o, name in enumerate(assessment.columns.outputs):
        plot = _bound(validation.plot_simulation, assessment, o)
        yield Panel(plot, f"{name}: Measured and simulated", run, "wide")


def of_path(response: Response, o: int, i: int) -> Iterator[Panel]:
    plots = {"Step response": plot_step, "Bode: gain": plot_magnitude, "Bode: phase": plot_phase}
    for title, plot in plots.items():
        yield Panel(_bound(plot, response, o, i), title, "", "third", 2.4)


def of_errors(assessment: Assessment, o: int) -> Iterator[Panel]:
    panel = partial(_panel, assessment, o)
    detail = (
        "The start of the run."
        if assessment.u is None
        else "Around the largest error that has a band."
    )
    yield panel(validation.plot_error, "Error", "It should seldom leave the band.", "wide", 2.0)
    yield panel(validation.plot_detail, "Close-up", detail)
    yield panel(
        validation.plot_spectrum,
        "Error spectrum",
        "The model is good at the frequencies where its error lies far below the output.",
    )
    yield panel(
        validation.plot_autocorrelation,
        "Residual autocorrelation",
        "Of the one-step errors. Lags outside the grey band mean that past errors still predict "
        "the next.",
    )
    yield panel(
        validation.plot_dependence,
        f"{'Output' if assessment.u is None else 'Input'}–residual dependence",
        "Linear or not. Dots above the dashed bound mark an effect that the model has missed."
        + _first(assessment.n_tracked, assessment, "From"),
    )
    yield panel(
        validation.plot_region,
        "Where the data leave the learned region",
        "Above the dashed line, the model's own uncertainty exceeds the noise: more data like "
        "these would help.",
        "wide",
        2.0,
    )


def of_internals(assessment: Assessment, o: int) -> Iterator[Panel]:
    panel = partial(_panel, assessment, o)
    yield panel(
        anatomy.plot_sensitivity,
        "Which past samples it uses",
        "How far the next prediction moves with the sample so many steps back, "
        "each measured against its usual swing.",
    )
    yield panel(
        anatomy.plot_evidence,
        "How much of the past it needs",
        "The search tried nonlinear parts that see p samples. A lower cost J explains the data "
        "better, but the choice also has to simulate well.",
    )
    part = anatomy.nonlinear_part(assessment, o)
    total = 0 if part is None else len(part.projection)
    parts = 0 if part is None else part.parts
    summed = f" This is one of the model's {parts} parts." * (parts > 1)
    for d in range(min(total, _MOST_DIRECTIONS)):
        which = f" {d + 1} of {total}" * (total > 1)
        yield panel(
            partial(anatomy.plot_filter, direction=d),
            f"Learned filter{which}",
            f"Past samples with these weights add up to one signal, z{d + 1}, which is then bent."
            + summed,
        )
        yield panel(
            partial(anatomy.plot_nonlinearity, direction=d),
            f"Learned nonlinearity{which}",
            "How it is bent: what it adds to the output h samples later, beyond a straight line."
            + " Dots show the record." * (total > 1),
        )
    if assessment.u is not None:
        yield panel(
            anatomy.plot_steady_state,
            "Steady state",
            "The model's answer to a constant input. Trust it only if the training inputs were "
            "slow enough to show it.",
        )
    yield panel(
        _plot_relevance,
        "Which past samples matter in the record",
        "How the measured output depends on each lag, as time goes by. Blank is no more than "
        "chance." + _first(assessment.n_tracked, assessment, "From"),
        "wide" if assessment.u is None else "half",
        max(2.7, 0.9 + 0.35 * assessment.record.shape[1]),
    )


def _panel(assessment: Assessment, o: int, plot: Callable[..., None], *texts: Any) -> Panel:
    return Panel(_bound(plot, assessment, o), *texts)


def _bound(plot: Callable[..., None], *arguments: Any) -> Callable[[Any], None]:
    return lambda axis: plot(axis, *arguments)


def _first(count: int, assessment: Assessment, opening: str) -> str:
    return f" {opening} the first {count:,} samples." * (count < len(assessment.y))


def _plot_relevance(axis: Any, assessment: Assessment, o: int) -> None:
    """The heat map with a colour bar above it, and room for the names beside it."""
    image = plot_relevance(axis, assessment.relevance, assessment.columns.outputs[o])
    axis.set_title("")
    width, height = axis.figure.get_size_inches()
    longest = max(len(label.get_text()) for label in axis.get_yticklabels())
    axis.figure.subplots_adjust(left=(0.3 + 0.075 * longest) / width, right=1 - 0.5 / width)
    bar = axis.inset_axes((0, 1 + 0.05 / height, 0.5, 0.08 / height))
    axis.figure.colorbar(image, cax=bar, location="top", ticks=[0, 0.5, 1])

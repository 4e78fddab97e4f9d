"""Which plots the page shows, in what order, and what it says about each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from streamgp.report import anatomy, validation
from streamgp.report.assessment import Assessment
from streamgp.report.relevance import plot_relevance

_MOST_DIRECTIONS = 5


class Panel(NamedTuple):
    """One figure of the page."""

    plot: Callable[[Any, Assessment, int], None]
    title: str
    caption: str
    wide: bool = False
    height: float = 2.7  # inches


def chapters(assessment: Assessment, o: int) -> dict[str, Iterator[Panel]]:
    """One output's panels under their headings."""
    return {
        "Free run": _free_run(assessment),
        "What is left unexplained": _unexplained(assessment),
        "What the model learned": _learned(assessment, o),
    }


def _free_run(assessment: Assessment) -> Iterator[Panel]:
    run, detail = "The model runs on the inputs alone.", "Around the largest error that has a band."
    if assessment.u is None:
        run, detail = "With no input, a run soon parts from the record.", "The start of the run."
    run += _first(len(assessment.std), assessment, "The band covers")
    yield Panel(validation.plot_simulation, "Measured and simulated", run, wide=True)
    yield Panel(validation.plot_error, "Error", "It should seldom leave the band.", True, 2.0)
    yield Panel(validation.plot_detail, "Close-up", detail)
    yield Panel(
        validation.plot_spectrum,
        "Error spectrum",
        "The model is good at the frequencies where its error lies far below the output.",
    )


def _unexplained(assessment: Assessment) -> Iterator[Panel]:
    yield Panel(
        validation.plot_autocorrelation,
        "Residual autocorrelation",
        "Of the one-step errors. Lags outside the grey band mean that past errors still predict "
        "the next.",
    )
    yield Panel(
        validation.plot_dependence,
        f"{'Output' if assessment.u is None else 'Input'}–residual dependence",
        "Linear or not. Dots above the dashed bound mark an effect that the model has missed."
        + _first(assessment.n_tracked, assessment, "From"),
    )
    yield Panel(
        validation.plot_region,
        "Where the data leave the learned region",
        "Above the dashed line, the model's own uncertainty exceeds the noise: more data like "
        "these would help.",
        wide=True,
        height=2.0,
    )


def _learned(assessment: Assessment, o: int) -> Iterator[Panel]:
    yield Panel(
        anatomy.plot_sensitivity,
        "Lag relevance in the model",
        "How far the prediction moves with each lag, both in standard deviations.",
    )
    yield Panel(
        anatomy.plot_evidence,
        "J against p",
        "The negative log marginal likelihood in the latest search. Lower is better, but the "
        "choice also has to simulate well.",
    )
    part = anatomy.nonlinear_part(assessment, o)
    total = 0 if part is None else len(part.projection)
    parts = 0 if part is None else part.parts
    summed = f" This is one of the model's {parts} parts." * (parts > 1)
    for d in range(min(total, _MOST_DIRECTIONS)):
        which = f" {d + 1} of {total}" * (total > 1)
        yield Panel(
            partial(anatomy.plot_filter, direction=d),
            f"Learned filter{which}",
            f"These lags, in standard deviations, add up to z{d + 1}, the nonlinearity's input."
            + summed,
        )
        yield Panel(
            partial(anatomy.plot_nonlinearity, direction=d),
            f"Learned nonlinearity{which}",
            "What z adds h samples later, beyond a straight line."
            + " Other directions are at their medians; dots show the record." * (total > 1),
        )
    if assessment.u is not None:
        yield Panel(
            anatomy.plot_steady_state,
            "Steady state",
            "The model's answer to a constant input. Trust it only if the training inputs were "
            "slow enough to show it.",
        )
    yield Panel(
        _plot_relevance,
        "Lag relevance in the record",
        "How the measured output depends on each lag, as time goes by. Blank is no more than "
        "chance." + _first(assessment.n_tracked, assessment, "From"),
        wide=assessment.u is None,
        height=max(2.7, 0.9 + 0.35 * assessment.record.shape[1]),
    )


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

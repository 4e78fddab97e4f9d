"""What an assessment shows about one output, in sentences."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamgp.report.assessment import OUTSIDE, Assessment

_WEAK = 0.2  # a dependence of this size explains 4% of the residuals' variance
_NARROW = 0.85  # a 95% band that holds less than this is too narrow
_POOR = 50.0  # a fit, in percent
_SELDOM = 0.005


class Finding(NamedTuple):
    good: bool
    text: str


def findings(assessment: Assessment, o: int) -> list[Finding]:
    if np.isnan(assessment.y[assessment.init :, o]).all():
        return [Finding(False, "This output is not measured in the record, so it has no scores.")]
    checks = (_accuracy, _band, _whiteness, _dependence, _region)
    return [finding for check in checks for finding in check(assessment, o)]


def _accuracy(assessment: Assessment, o: int) -> Iterator[Finding]:
    kind = assessment.judged_by
    if (step := assessment.simulated.diverged) is not None:
        yield Finding(False, f"The free run diverges at sample {step:,}.")
    if own := assessment.indices.get(("model", kind)):
        rmse, fit, other = own.rmse[o], own.fit[o], assessment.indices.get(("linear", kind))
        opening = "In a free run" if kind == "free run" else "One step ahead"
        text = f"{opening}, the RMS error is {rmse:.4g}"
        text += "." if np.isnan(fit) else f", a fit of {fit:.2f}%."
        ratio = other.rmse[o] / rmse if other and rmse > 0 and not np.isnan(fit) else np.nan
        if ratio > 1.1:
            text += f" The linear model's error is {ratio:.3g} times as large."
        elif ratio > 0:
            text += f" A linear model does {'as well' if ratio > 0.9 else 'better'}."
        if assessment.is_training_data and not np.isnan(held_out := assessment.held_out[o]):
            text += f" On parts held out in training, the model's error was {held_out:.3g}."
        yield Finding(not (ratio <= 0.9 or fit < _POOR), text)


def _band(assessment: Assessment, o: int) -> Iterator[Finding]:
    share, banded = assessment.coverage[o], len(assessment.std)
    if not np.isnan(share):
        part = f" among the first {banded:,}" if banded < len(assessment.y) else ""
        text = f"The 95% band holds {share:.1%} of the measured samples{part}"
        yield Finding(share >= _NARROW, text + ("." if share >= _NARROW else ": it is too narrow."))


def _whiteness(assessment: Assessment, o: int) -> Iterator[Finding]:
    values, bounds = assessment.autocorrelations[o]
    beyond = np.where(np.abs(values) > bounds, np.abs(values), 0.0)
    if beyond.any():
        lag = int(beyond.argmax())
        weak = bool(beyond[lag] < _WEAK)
        text = f"{'slightly ' * weak}autocorrelated: {values[lag]:.2g} at lag {lag + 1}"
        yield Finding(weak, f"The residuals are {text}.")
    elif np.isfinite(values).any():
        yield Finding(True, "The residuals show no autocorrelation.")


def _dependence(assessment: Assessment, o: int) -> Iterator[Finding]:
    tested = assessment.columns.inputs or assessment.columns.outputs
    tracker = assessment.tracker
    if found := [entry for entry in tracker.ranking(o, residual=True) if entry[0] in tested]:
        name, lag, score = found[0]
        text = f"{'slightly ' * (score < _WEAK)}on {name}: {score:.2g} at lag {lag}"
        yield Finding(score < _WEAK, f"The residuals still depend {text}.")
    elif (tracker.scores(o, residual=True).thresholds[: len(tested)] < 1).any():
        signals = "the inputs" if assessment.columns.inputs else "past outputs"
        yield Finding(True, f"The residuals show no dependence on {signals}.")


def _region(assessment: Assessment, o: int) -> Iterator[Finding]:
    widening = assessment.widening[:, o]
    if (outside := widening > OUTSIDE).any():
        share, worst = outside.mean(), int(widening.argmax())
        amount = "Under 0.1%" if share < 0.001 else f"About {share:.1%}"
        text = f"{amount} of the record lies outside the learned region"
        yield Finding(share < _SELDOM, f"{text}, farthest near sample {worst:,}.")
    elif len(widening):
        yield Finding(True, "The record stays inside the learned region.")

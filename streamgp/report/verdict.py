"""What the report opens with: whether the model can be relied on, and why."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamgp.report.assessment import Assessment
from streamgp.report.findings import Finding, findings

_USELESS = 25.0  # a fit, in percent
_FEWEST_SCORED = 100


class Verdict(NamedTuple):
    level: str  # "good", "doubt" or "bad"
    heading: str
    meaning: str
    reasons: list[Finding]  # the doubts first


def verdict(assessment: Assessment) -> Verdict:
    reasons = list(_about_the_data(assessment))
    for o, name in enumerate(assessment.columns.outputs):
        accuracy, *others = findings(assessment, o)
        shown = [accuracy, *(each for each in others if not each.good)]
        reasons += [Finding(good, f"{name}: {text}") for good, text in shown]
    reasons.sort(key=lambda each: each.good)
    own = assessment.indices.get(("model", assessment.judged_by))
    if own is None or (own.fit < _USELESS).any():
        return Verdict("bad", "Do not use", "The model does not follow this record.", reasons)
    if assessment.is_training_data:
        meaning = "The model has seen this record, so passing these checks proves nothing."
        return Verdict("doubt", "Not validated", meaning, reasons)
    if not reasons[0].good:
        meaning = "The model follows a record that it has not seen, with the doubts below."
        return Verdict("doubt", "Use with care", meaning, reasons)
    meaning = "The model passes every check, on a record that it has not seen."
    if assessment.retained_share < 1:
        meaning = (
            "The model passes every check, and none of the samples that it kept is in the record."
        )
    return Verdict("good", "Validated", meaning, reasons)


def _about_the_data(assessment: Assessment) -> Iterator[Finding]:
    if assessment.is_training_data:
        share = f"{'at least ' * (assessment.retained_share < 1)}{assessment.training_share:.0%}"
        yield Finding(False, f"The record is training data ({share} of it). Check on another.")
    if (count := len(assessment.y) - assessment.init) < _FEWEST_SCORED:
        yield Finding(False, f"Only {count} samples are scored.")
    if assessment.u is not None:
        still = ~(np.fmax.reduce(assessment.u) > np.fmin.reduce(assessment.u))
        if names := [
            name for name, flag in zip(assessment.columns.inputs, still, strict=True) if flag
        ]:
            yield Finding(False, f"The record does not test {', '.join(names)}: no change in it.")
    for notice in assessment.notices:
        if "poor excitation" in notice or "never moved" in notice:
            yield Finding(False, f"In training, {notice}.")
    if response := assessment.response:
        pairs = np.argwhere(~response.determined)
        if paths := [f"{response.inputs[i]} to {response.outputs[o]}" for o, i in pairs]:
            more = f" and {len(paths) - 6} more" * (len(paths) > 6)
            yield Finding(
                False, f"The response is not fully determined: {', '.join(paths[:6])}{more}."
            )

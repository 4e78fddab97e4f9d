"""The published offline protocol for the mixture kernel on the Wiener-Hammerstein record.

Inputs only, raw volts, 50 lags and p = 1 to 3. Train on 1,000 samples, with θ from Nelder-Mead on
the first 100 of them, and test on 800. The publication leaves the start of the search, the test
segment and the window's alignment open; they are fixed here.
"""

from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.exact import ExactGP
from streamgp.signals.arrays import as_signals

MEMORY = 50
ORDERS = (1, 2, 3)
TRAIN_START, TRAIN_LENGTH, TUNING_LENGTH = 5_000, 1_000, 100
TEST_START, TEST_LENGTH = 101_000, 800
FIRST_LOG_THETA = (3.0, -1.0, -2.0, -10.0)
# The benchmark's own split, and the spans that its error indices run over.
SPLIT = 100_000
FULL_SPANS = {"train": slice(1_000, SPLIT), "test": slice(101_000, 188_000)}


class Errors(NamedTuple):
    """Of measured minus predicted, in volts."""

    mean: float
    std: float
    rms: float

    @classmethod
    def of(cls, errors: Floats) -> "Errors":
        return cls(float(errors.mean()), float(errors.std()), float(np.sqrt(np.mean(errors**2))))


PUBLISHED_P = 2
PUBLISHED = {
    1: {"train": Errors(1.3985e-7, 0.0203, 0.0203), "test": Errors(0.0045, 0.0200, 0.0205)},
    2: {"train": Errors(1.8879e-6, 0.0100, 0.0100), "test": Errors(-0.0050, 0.0255, 0.0260)},
    3: {"train": Errors(-1.7128e-6, 0.0085, 0.0085), "test": Errors(-0.0053, 0.0245, 0.0250)},
}


class Trial(NamedTuple):
    """The outcome for one p."""

    theta: Floats
    J: float  # on the tuning samples
    residuals: dict[str, Floats]  # measured minus predicted, for "train" and "test"

    @property
    def errors(self) -> dict[str, Errors]:
        return {name: Errors.of(values) for name, values in self.residuals.items()}


class Outcome(NamedTuple):
    u: Floats
    y: Floats
    spans: dict[str, slice]
    trials: dict[int, Trial]  # by p

    @property
    def selected_p(self) -> int:
        return min(self.trials, key=lambda p: self.trials[p].J)


def run_protocol(
    u: Any, y: Any, train_start: int = TRAIN_START, test_start: int = TEST_START
) -> Outcome:
    """Run the protocol on one input and one output. The starts are zero-based first targets."""
    u, y = _one_signal(u, "u"), _one_signal(y, "y")
    spans = {
        "train": slice(train_start, train_start + TRAIN_LENGTH),
        "test": slice(test_start, test_start + TEST_LENGTH),
    }
    for name, span in spans.items():
        _check_span(name, span, u, y)
    with single_threaded_blas():  # the same digits on any number of cores
        return Outcome(u, y, spans, {p: _run_trial(u, y, spans, p) for p in ORDERS})


def full_length_errors(outcome: Outcome) -> dict[str, Errors]:
    """The benchmark's own indices for the selected model, for each span that the record fills."""
    u, y, spans, trials = outcome
    p = outcome.selected_p
    with single_threaded_blas():
        model = _fit(u, y, spans["train"], p, trials[p].theta, optimizer=None)
        return {
            name: Errors.of(y[span] - _predict(model, u, span))
            for name, span in FULL_SPANS.items()
            if span.stop <= min(len(u), len(y)) and not _has_gap(u, y, span)
        }


def summarise(outcome: Outcome) -> dict[str, Any]:
    """The results, with the full-length and the published ones, ready for JSON. In volts."""

    def plain(errors: dict[str, Errors]) -> dict[str, dict[str, float]]:
        return {name: indices._asdict() for name, indices in errors.items()}

    return {
        "selected_p": outcome.selected_p,
        "train_start": outcome.spans["train"].start,
        "test_start": outcome.spans["test"].start,
        "models": [
            {
                "p": p,
                "theta": trial.theta.tolist(),
                "J": trial.J,
                **plain(trial.errors),
                "published": plain(PUBLISHED[p]),
            }
            for p, trial in outcome.trials.items()
        ],
        "published_p": PUBLISHED_P,
        "full_length": plain(full_length_errors(outcome)),
    }


def _run_trial(u: Floats, y: Floats, spans: dict[str, slice], p: int) -> Trial:
    model = _fit(u, y, spans["train"], p, np.exp(FIRST_LOG_THETA), optimizer="nelder-mead")
    test = spans["test"]
    residuals = {"train": model.residuals, "test": y[test] - _predict(model, u, test)}
    return Trial(model.theta, model.candidates[0].J, residuals)


def _fit(
    u: Floats, y: Floats, span: slice, p: int, theta: Floats, optimizer: str | None
) -> ExactGP:
    model = ExactGP(
        memory=MEMORY,
        p=p,
        autoregressive=False,
        standardise=False,
        theta=theta,
        optimizer=optimizer,
        subset=slice(TUNING_LENGTH),
    )
    return model.fit(u[_with_history(span)], y[_with_history(span)])


def _one_signal(data: Any, role: str) -> Floats:
    values = as_signals(data, role).values
    if values.shape[1] != 1:
        raise ValueError(f"the protocol takes one signal as {role}, not {values.shape[1]}")
    return values[:, 0]


def _check_span(name: str, span: slice, u: Floats, y: Floats) -> None:
    samples = f"the {name} samples {span.start:,} to {span.stop - 1:,}"
    if span.start < MEMORY:
        raise ValueError(f"{samples} need {MEMORY} earlier inputs: start at {MEMORY} or later")
    if span.stop > (length := min(len(u), len(y))):
        raise ValueError(f"{samples} do not fit in a record of {length:,} samples")
    if _has_gap(u, y, span):
        raise ValueError(f"{samples}, or the {MEMORY} inputs before them, have a gap")


def _has_gap(u: Floats, y: Floats, span: slice) -> bool:
    return bool(np.isnan(u[_with_history(span)]).any() or np.isnan(y[span]).any())


def _with_history(span: slice) -> slice:
    return slice(span.start - MEMORY, span.stop)


def _predict(model: ExactGP, u: Floats, span: slice) -> Floats:
    return model.predict(u[_with_history(span)])[MEMORY:]

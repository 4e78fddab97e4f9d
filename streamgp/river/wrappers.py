"""Refuse River's wrappers that repeat or withhold samples, and so scramble a model's lags."""

import inspect
from collections.abc import Iterator
from types import FrameType

_RESAMPLING = {
    "BaggingRegressor": "repeats and skips samples",
    "SRPRegressor": "repeats and skips samples",
    "BanditRegressor": "gives each sample to only some of its models",
    "ChebyshevOverSampler": "repeats samples",
    "ChebyshevUnderSampler": "skips samples",
    "HardSamplingRegressor": "replays old samples",
}
_SELECTING = "GreedyRegressor", "SuccessiveHalvingRegressor"
_DEPTH = 12  # calls, enough for a pipeline inside the wrapper


def check_callers(name: str, late: bool = False) -> None:
    """Raise if such a wrapper is among the callers, or if labels are `late`, one that selects.

    A model is not told what wraps it, and the samples cannot show it: to an arm of a bandit they
    look like those of a plant that moves faster.
    """
    for frame in _river_frames():
        for kind in type(frame.f_locals.get("self")).__mro__:
            if fault := _RESAMPLING.get(kind.__name__):
                raise ValueError(
                    f"{kind.__name__} {fault}, but {name} needs each one once and in order. "
                    f"Use Lagger() | {kind.__name__}(...) around a GPRegressor instead"
                )
            if late and kind.__name__ in _SELECTING:
                raise ValueError(
                    f"{kind.__name__} asks only its best model, but with late labels {name} has to "
                    "be asked about every sample. Use Lagger(delay=...).attach(stream) and a "
                    "GPRegressor instead, or delayed=False if the labels are not late"
                )


def is_asked_again() -> bool:
    """Whether a wrapper is asking for a prediction while it learns a label, to score its models."""
    return any(frame.f_code.co_name.startswith("learn_") for frame in _river_frames())


def _river_frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    for _ in range(_DEPTH):
        if (frame := frame and frame.f_back) is None:
            return
        if frame.f_globals.get("__name__", "").startswith("river."):
            yield frame

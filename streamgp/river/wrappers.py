"""Refuse River's wrappers that repeat or withhold samples, and so scramble a model's lags."""

import inspect

_RESAMPLING = {
    "BaggingRegressor": "repeats and skips samples",
    "SRPRegressor": "repeats and skips samples",
    "BanditRegressor": "gives each sample to only some of its models",
    "ChebyshevOverSampler": "repeats samples",
    "ChebyshevUnderSampler": "skips samples",
    "HardSamplingRegressor": "replays old samples",
}
_DEPTH = 12  # calls, enough for a pipeline inside the wrapper


def check_callers(name: str) -> None:
    """Raise if such a wrapper is among the callers.

    A model is not told what wraps it, and the samples cannot show it: to an arm of a bandit they
    look like those of a plant that moves faster.
    """
    frame = inspect.currentframe()
    for _ in range(_DEPTH):
        if (frame := frame and frame.f_back) is None:
            return
        if frame.f_globals.get("__name__", "").startswith("river."):
            for kind in type(frame.f_locals.get("self")).__mro__:
                if fault := _RESAMPLING.get(kind.__name__):
                    raise ValueError(
                        f"{kind.__name__} {fault}, but {name} needs each one once and in order. "
                        f"Use Lagger() | {kind.__name__}(...) around a GPRegressor instead"
                    )

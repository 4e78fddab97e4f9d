"""Operating points: the steady state of a constant input, or the input that holds an output."""

from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.interface import Model, OperatingPoint
from streamgp.signals.columns import Columns, one_sample


def operating_point(model: Model, columns: Columns, u: Any, y: Any) -> OperatingPoint:
    """Complete one sample of u or y to a steady state. With neither, u is its training mean."""
    q, centre = len(columns.outputs), model.scales(len(columns.names))[0]
    whole = is_whole(columns, u, y)
    u, y = _levels(u, "u", columns.inputs), _levels(y, "y", columns.outputs)
    point = OperatingPoint(
        centre[q:] if u is None else u, centre[:q] if y is None else y, np.zeros(q)
    )
    if whole:
        return point
    if found := model.steady_state(point) if y is None else model.steady_input(point):
        return found
    if y is None:
        raise ValueError(
            f"the model has no steady state for u = {point.u.tolist()}: give y as well"
        )
    raise ValueError(f"no constant input holds the model at y = {y.tolist()}: give u as well")


def is_whole(columns: Columns, u: Any, y: Any) -> bool:
    """Whether u and y leave nothing of the point to be found."""
    return y is not None and (u is not None or not columns.inputs)


def _levels(given: Any, role: str, names: tuple[str, ...]) -> Floats | None:
    if given is None:
        return None
    values = np.array(one_sample(given, role, names))
    if np.isnan(values).any():
        raise ValueError(f"{role} needs a finite value for {names[np.isnan(values).argmax()]!r}")
    return values

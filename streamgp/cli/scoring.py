"""Run a model along a record and word its errors, for the commands that score one."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamgp.benchmarks.indices import ErrorIndices
from streamgp.compiled import Floats
from streamgp.errors import DivergenceError

if TYPE_CHECKING:
    from streamgp.identifier import Identifier

UNSTABLE_HORIZON = 5  # steps ahead at which a model is scored if it cannot run free
_RUNAWAY = 1e3  # times the outputs' range


def check_init(init: int, y: Floats) -> None:
    if not 0 <= init < len(y):
        raise ValueError(f"--init must be from 0 to {len(y) - 1}, as there are {len(y)} rows")


def free_run(model: "Identifier", u: Floats | None, y: Floats, init: int) -> Floats | None:
    """(n, q) from the first `init` outputs, or None if it runs away."""
    try:
        run = model.simulate(u, y[:init], steps=len(y)).reshape(y.shape)
    except DivergenceError:
        return None
    centre, gains = (each[: y.shape[1]] for each in model.predictor().scaling)
    reach = np.fmax(np.fmax.reduce(np.abs(y - centre)), 1.0 / gains)
    return None if (np.abs(run - centre) > _RUNAWAY * reach).any() else run


def error_kind(horizon: int | None) -> str:
    return {None: "free-run", 1: "one-step-ahead"}.get(horizon, f"{horizon}-step-ahead")


def score_lines(
    names: Sequence[str], indices: ErrorIndices, kind: str, which: str
) -> Iterator[str]:
    """One for each output. `which` follows the number of samples."""
    for name, count, _, _, rmse, fit in zip(names, *indices, strict=True):
        percent = "" if math.isnan(fit) else f", fit {fit:.2f}%"
        score = f"{kind} RMSE {rmse:.4g}{percent} on {count:,} samples {which}"
        yield f"{name}: {score if count else 'no measured samples to score'}"

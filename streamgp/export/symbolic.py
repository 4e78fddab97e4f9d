"""The mean prediction as a CasADi function."""

from typing import Any

import numpy as np

from streamgp.export.names import DEFAULT_NAME, check_name
from streamgp.identifier import Identifier
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.optional import require


def to_casadi(model: Identifier, name: str = DEFAULT_NAME) -> Any:
    """A `casadi.Function` (x, u) -> (x_next, y) that advances the model by one sample.

    x = [y(t-1), u(t-1), y(t-2), u(t-2), ...] holds the past signals, as `Stepper.state` does.
    To feed a measurement back, write it over the first entries of x_next.
    """
    check_name(name)
    casadi = require("casadi", "the CasADi export")
    predictor, inputs = model.predictor(), len(model.input_names)
    outputs = len(predictor.posteriors)
    signals = outputs + inputs
    x = casadi.SX.sym("x", signals * max(predictor.simulator.memory, 1))
    u = casadi.SX.sym("u", inputs)
    past = casadi.vertcat(casadi.SX.zeros(outputs), u, x)  # no output is read at lag 0
    y = casadi.vertcat(*(_mean(casadi, each.mean, past, signals) for each in predictor.posteriors))
    x_next = casadi.vertcat(y, u, x)[: x.numel()]
    return casadi.Function(name, [x, u], [x_next, y], ["x", "u"], ["x_next", "y"], {"cse": True})


def _mean(casadi: Any, mean: MeanFunction, past: Any, signals: int) -> Any:
    """One output's prediction from past[lag * signals + signal]."""
    total = sum(_summand(casadi, part, past, signals) for part in mean.summands)
    for limit, clip in zip(mean.limits, (casadi.fmax, casadi.fmin), strict=True):
        if np.isfinite(limit):
            total = clip(total, limit)
    return total


def _summand(casadi: Any, mean: MeanFunction, past: Any, signals: int) -> Any:
    def weighted(weights: np.ndarray, delay: int) -> Any:
        used = weights.any(axis=0)
        if not used.any():
            return casadi.SX.zeros(len(weights))
        places = (mean.reads[used, 1] + delay) * signals + mean.reads[used, 0]
        values = past[places.tolist(), 0] - casadi.DM(mean.offsets[used])
        return casadi.mtimes(casadi.DM(weights[:, used]), values)

    total = mean.bias + weighted(mean.linear[None], 0)
    if windows := mean.heights.shape[1]:
        for delay, heights in enumerate(mean.heights):
            z = casadi.repmat(weighted(mean.projection, delay), 1, windows)
            distances = casadi.sum1((z - casadi.DM(mean.centres)) ** 2)
            total += casadi.mtimes(casadi.exp(-distances), casadi.DM(heights))
    return total

"""The mean prediction as a CasADi function."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamgp.export.names import DEFAULT_NAME, check_name
from streamgp.identifier import Identifier
from streamgp.models.expressions import Expression, concat, constant, in_order, variable
from streamgp.optional import require


def to_casadi(model: Identifier, name: str = DEFAULT_NAME) -> Any:
    """A `casadi.Function` (x, u) -> (x_next, y) that advances the model by one sample.

    x = [y(t-1), u(t-1), y(t-2), u(t-2), ...] holds the past signals, and then any hidden states,
    as `Stepper.state` does. To feed a measurement back, write it over the first entries of x_next.
    """
    check_name(name)
    casadi = require("casadi", "the CasADi export")
    predictor, q, signals = model.predictor(), len(model.output_names), len(model.columns.names)
    window, size = signals * predictor.longest_lag, predictor.hidden_size(signals)
    x, u = variable("x", window + size + (q if size else 0)), variable("u", signals - q)
    samples = concat([np.zeros(q), u, x[:window]])  # no output is read at lag 0
    # Hidden states end with the last prediction. A y(t-1) that differs from it was measured.
    last, predicted = x[:q], x[-q:]
    measured = (last < predicted) + (last > predicted) if size else constant(np.zeros(q))
    past = [samples[s::signals] for s in range(signals)]
    y, hidden = predictor.trace(past, x[window : window + size], measured)
    x_next = concat([concat([y, u, x])[:window], hidden, y if size else []])
    symbols = [casadi.SX.sym("x", x.size), casadi.SX.sym("u", u.size)]
    results = translate(casadi, [x_next, y], dict(zip((x, u), symbols, strict=True)))
    return casadi.Function(name, symbols, results, ["x", "u"], ["x_next", "y"], {"cse": True})


def translate(
    casadi: Any, results: Sequence[Expression], known: dict[Expression, Any]
) -> list[Any]:
    """Each result as a column of its entries, row by row. `known` gains all that is translated."""
    elementwise = {
        "+": operator.add,
        "-": operator.sub,
        "*": operator.mul,
        "/": operator.truediv,
        "<": operator.lt,
        "where": casadi.if_else,
        "gaussians": lambda sums: sums,
        "exp": casadi.exp,
        "sqrt": casadi.sqrt,
    }
    for each in in_order(results):
        if each in known:
            continue
        arguments = [known[argument] for argument in each.arguments]
        if each.operation == "constant":
            known[each] = casadi.SX(casadi.DM(each.detail.reshape(-1, 1)))
        elif each.operation == "take":
            known[each] = arguments[0][each.detail.ravel().tolist(), 0]
        elif each.operation == "concat":
            known[each] = casadi.vertcat(*arguments)
        elif each.operation == "matmul":  # CasADi goes column by column, so it sees transposes
            left, right = (casadi.reshape(known[a], *a.shape[::-1]) for a in each.arguments)
            known[each] = casadi.vec(casadi.mtimes(right, left))
        elif each.operation == "delayed":
            (known[each],) = translate(casadi, [each.detail()], known)
        else:
            known[each] = elementwise[each.operation](*arguments)
    return [known[each] for each in results]

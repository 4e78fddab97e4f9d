"""A model in words."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from streamgp.control import Response
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import Model
from streamgp.signals.columns import Columns
from streamgp.signals.units import with_unit

_MOST_PATHS = 16


class Member(NamedTuple):
    """One of the models whose average predicts an output."""

    family: str
    size: int  # its features or parameters
    weight: float  # in a free run
    held_out_error: float | None  # in the output's units; None if it was not validated
    one_step_weight: float  # just after a measured output


def members_of(ensemble: Ensemble, output: int) -> list[Member]:
    """Those that have weight, the weightiest first."""
    weights, members = ensemble.weights, []
    for i in ensemble.ranked(output):
        model, error = ensemble.members[i], float(weights.held_out[i, output])
        free_run, one_step = float(weights.free_run[i, output]), float(weights.one_step[i, output])
        known = None if np.isnan(error) else error
        members.append(Member(model.family, model.size(output), free_run, known, one_step))
    return members


def lags_read(model: Model, columns: Columns, output: int) -> dict[str, list[int]]:
    """The lags of each signal that enter an output's prediction, inputs first."""
    lags: dict[str, list[int]] = {name: [] for name in columns.inputs + columns.outputs}
    for signal, lag in sorted(model.reads(output)):
        lags[columns.names[signal]].append(lag)
    return {name: used for name, used in lags.items() if used}


def describe(model: Model, columns: Columns, units: Mapping[str, str], output: int) -> list[str]:
    """The lines of a summary that concern one output."""
    kind, *details = model.describe(output)
    for signal, used in lags_read(model, columns, output).items():
        details.append(f"reads {with_unit(signal, units.get(signal))} at lags {ranges(used)}")
    name = columns.outputs[output]
    return [f"{with_unit(name, units.get(name))}: {kind}", *(f"  {line}" for line in details)]


def describe_response(respond: Callable[[], Response], columns: Columns) -> list[str]:
    """The lines on gains, time constants and dead times at the training mean."""
    if not columns.inputs:
        return []
    if (count := len(columns.inputs) * len(columns.outputs)) > _MOST_PATHS:
        return [f"For its {count} gains, use response() or streamgp response"]
    try:
        return str(respond()).splitlines()
    except ValueError as error:
        return [f"No gain at the inputs' means: {str(error).partition(': give')[0]}"]


def ranges(lags: list[int]) -> str:
    """[1, 2, 3, 7] as "1-3, 7"."""
    runs = [[lag for _, lag in run] for _, run in groupby(enumerate(lags), lambda x: x[1] - x[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)

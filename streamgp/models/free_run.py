"""An ensemble as a pure simulator."""

from dataclasses import replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.ensemble import Ensemble, EnsembleState
from streamgp.models.excitation import MEMORY
from streamgp.models.interface import Model, without_gaps


def simulating(model: Ensemble) -> Ensemble:
    """With the free run's weights, whatever is measured."""
    return Ensemble(model.members, replace(model.weights, one_step=model.weights.free_run))


def widening(model: Ensemble, state: EnsembleState, record: Floats, means: Floats) -> Floats:
    """`Model.widening` (n, q) along a run through gaps, whose means (n, q) are known.

    The members' are averaged in the logarithm: one that strays loses its weight in the mean,
    and should not decide here either.
    """
    filled, logs = without_gaps(record, means, state.past[0]), np.zeros(means.shape)
    for i, member in model.running.items():
        own = filled.copy()
        for o in member.outputs:
            own[:, o] = record[:, o]
        each = np.log(member.widening(state.members[i], own))
        for k, o in enumerate(member.outputs):
            logs[:, o] += model.weights.free_run[i, o] * each[:, k]
    squares, known = np.exp(2 * logs), model.weights.calibration.excitation
    if len(known.directions):
        inputs = np.vstack([state.past[:MEMORY][::-1], filled])
        squares += known.variance(inputs, model.scaling) / model.noise_std**2
    return np.sqrt(squares)


def inputs_alone(rows: Floats, model: Model) -> Floats:
    """A copy of rows (n, S) in which the outputs are gaps."""
    return np.where(np.arange(rows.shape[1]) < len(model.outputs), np.nan, rows)

"""An ensemble as a pure simulator."""

from dataclasses import replace

import numpy as np

from streamgp.compiled import Floats
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import Model


def simulating(model: Ensemble) -> Ensemble:
    """With the free-run weights even after a measured output, so that fewer members run."""
    return Ensemble(model.members, replace(model.weights, one_step=model.weights.free_run))


def inputs_alone(rows: Floats, model: Model) -> Floats:
    """A copy of rows (n, S) in which the outputs are gaps."""
    return np.where(np.arange(rows.shape[1]) < len(model.outputs), np.nan, rows)

"""The lag GP's arrays in a model file, and the checks that let compiled code trust them."""

from typing import Any

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.fields import LARGEST_COUNT, Fields
from streamgp.linalg.cholesky import NO_TIES
from streamgp.models.gaps import ACTIVE, GapState
from streamgp.models.interface import Model
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.models.lag_gp.state import LagState
from streamgp.options import LARGEST_BUDGET, LONGEST_LAG
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.signals.taps import tap_array

_REACH = 2 * LONGEST_LAG  # above any dead time and the lags after it
_TINY = 1e-300


def write_output(learner: OutputLearner, reference: Posterior) -> dict[str, Any]:
    """One output's learner, and its earlier posterior, which has the same prior."""
    return {
        "prior": _write_prior(learner.structure),
        "inducing": _write_inducing(learner.active),
        "gram": learner.gram,
        "rows": float(learner.rows),
        "stated_noise": float(learner.stated_noise),
        "pinned": learner.pinned,
        "reference": {
            "inducing": _write_inducing(reference.active),
            "factor": reference.factor,
            "rotated": reference.rotated,
            "misfit": float(reference.misfit),
            "rows": float(reference.rows),
            "stated_noise": float(reference.stated_noise),
        },
    }


def read_output(fields: Fields, outputs: int, signals: int) -> tuple[OutputLearner, Posterior]:
    prior = _read_prior(fields.child("prior"), outputs, signals)
    active = _read_inducing(fields.child("inducing"), prior)
    size = 1 + len(prior.linear) + active.size * prior.depth
    gram = fields.floats("gram", (size, size))
    learner = OutputLearner(
        prior, active.copy(prior.capacity), gram, *_read_levels(fields), fields.flag("pinned")
    )
    earlier = fields.child("reference")
    active = _read_inducing(earlier.child("inducing"), prior)
    size = len(prior.linear) + active.size * prior.depth
    solved = _read_factor(earlier, size), earlier.floats("rotated", (size,))
    misfit = earlier.number("misfit", 0)
    return learner, Posterior(prior, active, *solved, misfit, *_read_levels(earlier))


def write_state(state: LagState) -> dict[str, Any]:
    return {
        "filled": state.history,
        "lately": state.lately,
        "gaps": state.gaps and state.gaps.values,
    }


def read_state(fields: Fields, model: Model, signals: int) -> LagState:
    lately = fields.floats("lately", (None, signals), -LARGEST_VALUE, LARGEST_VALUE, gaps=True)
    # A member that has diverged is still saved, with whatever it has fed back.
    filled = fields.floats("filled", (None, signals), -np.inf, np.inf, gaps=True)
    fields.check(len(filled) >= model.memory + len(lately), "filled", "cover the longest lag")
    if not fields.has("gaps"):
        return LagState(filled, lately)
    size = (len(model.outputs) * model.output_lags) ** 2 + 2
    values = fields.floats("gaps", (size,), -np.inf, np.inf, gaps=True)
    fields.check(
        all(0 <= each <= LARGEST_COUNT for each in values[ACTIVE:]), "gaps", "end in counts"
    )
    return LagState(filled, lately, GapState(model.outputs, values))


def read_taps(fields: Fields, key: str, outputs: int, signals: int) -> Ints:
    taps = fields.integers(key, (None, 3), (-1, 0, 0), (signals - 1, _REACH, 1))
    constant = taps[:, 0] < 0
    fields.check(not taps[constant, 1:].any(), key, "write the constant as (-1, 0, 0)")
    _check_reads(fields, key, taps[~constant], outputs)
    return taps


def _check_reads(fields: Fields, key: str, reads: Ints, outputs: int) -> None:
    fields.check(reads[reads[:, 0] < outputs, 1].all(), key, "read no output at lag 0")
    fields.check(len(np.unique(reads, axis=0)) == len(reads), key, "list nothing twice")


def _write_prior(prior: OutputPrior) -> dict[str, Any]:
    return {
        "output": prior.output,
        "differenced": bool(prior.target[0, 2]),
        "scaling": prior.scaling,
        "linear": prior.linear,
        "window": prior.window,
        "projection": prior.projection,
        "linear_prior": prior.linear_prior,
        "tied": prior.tied,
        "lag_prior": prior.lag_prior,
        "noise": float(prior.noise),
        "least_noise": float(prior.least_noise),
        "threshold": float(prior.threshold),
        "capacity": prior.capacity,
        "limits": np.array(prior.limits, float),
        "base": [_write_summand(each) for each in prior.base],
    }


def _read_prior(fields: Fields, outputs: int, signals: int) -> OutputPrior:
    output = fields.integer("output", 0, outputs - 1)
    # Inputs that were added after the last refit have no scaling yet.
    scaling = fields.floats("scaling", (2, range(outputs, signals + 1)))
    fields.check((scaling[1] >= _TINY).all(), "scaling", "have positive gains")
    known = scaling.shape[1]
    linear, window = (read_taps(fields, key, outputs, known) for key in ("linear", "window"))
    fields.check((window[:, 0] >= 0).all(), "window", "not hold the constant")
    fields.check(len(linear) + len(window), "linear", "hold a tap if the window does not")
    nonlinear = len(window) > 0
    lag_prior = fields.floats("lag_prior", (range(1, _REACH) if nonlinear else 1,), _TINY)
    room = (LARGEST_BUDGET - len(linear)) // len(lag_prior)
    low, high = fields.floats("limits", (2,), -np.inf, np.inf).tolist()
    fields.check(low < high, "limits", "rise")
    tied = fields.integers("tied", (None,), 0, len(linear) - 2) if fields.has("tied") else NO_TIES
    return OutputPrior(
        scaling=scaling,
        target=tap_array([(output, 0, fields.flag("differenced"))]),
        linear=linear,
        window=window,
        projection=fields.floats("projection", (range(1, 2**20) if nonlinear else 0, len(window))),
        linear_prior=fields.floats("linear_prior", (len(linear),), _TINY),
        lag_prior=lag_prior,
        tied=tied,
        noise=fields.number("noise", _TINY),
        threshold=fields.number("threshold", 0),
        capacity=fields.integer("capacity", nonlinear, room * nonlinear),
        least_noise=fields.number("least_noise", 0, default=0.0),
        limits=(low, high),
        base=tuple(
            _read_summand(each, output, outputs, known)
            for each in fields.children("base", default=[])
        ),
    )


def _write_summand(mean: MeanFunction) -> dict[str, Any]:
    return {
        "reads": mean.reads,
        "offsets": mean.offsets,
        "bias": float(mean.bias),
        "linear": mean.linear,
        "projection": mean.projection,
        "centres": mean.centres,
        "kernel_weights": mean.heights,
    }


def _read_summand(fields: Fields, output: int, outputs: int, signals: int) -> MeanFunction:
    reads = fields.integers("reads", (None, 2), 0, (signals - 1, _REACH))
    _check_reads(fields, "reads", reads, outputs)
    projection = fields.floats("projection", (None if len(reads) else 0, len(reads)))
    nonlinear = bool(projection.any())
    fields.check(nonlinear or not len(projection), "projection", "not be all zero")
    centres = fields.floats("centres", (len(projection), range(LARGEST_BUDGET * nonlinear + 1)))
    depth = range(1, _REACH) if nonlinear else 1
    return MeanFunction(
        output,
        reads,
        fields.floats("offsets", (len(reads),)),
        fields.number("bias"),
        fields.floats("linear", (len(reads),)),
        projection,
        centres,
        fields.floats("kernel_weights", (depth, centres.shape[1])),
    )


def _write_inducing(active: ActiveSet) -> dict[str, Any]:
    used = active.copy(active.size)
    return {"centres": used.centres, "factor": used.factor, "origins": used.origins}


def _read_inducing(fields: Fields, prior: OutputPrior) -> ActiveSet:
    centres = fields.floats("centres", (len(prior.projection), range(prior.capacity + 1)))
    size = centres.shape[1]
    origins = fields.integers("origins", (size,), -LARGEST_COUNT)
    return ActiveSet(centres, _read_factor(fields, size), origins, size)


def _read_factor(fields: Fields, size: int) -> Floats:
    factor = fields.floats("factor", (size, size))
    cholesky = (factor.diagonal() >= _TINY).all() and not np.tril(factor, -1).any()
    fields.check(cholesky, "factor", "be upper triangular with a positive diagonal")
    return factor


def _read_levels(fields: Fields) -> tuple[float, float]:
    return fields.number("rows", 0, LARGEST_COUNT), fields.number("stated_noise", 0, default=0.0)

"""The ensemble in the file. Each family writes and checks its own arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamgp.fields import Fields
from streamgp.models import excitation
from streamgp.models.ensemble import Ensemble
from streamgp.models.excitation import Excitation
from streamgp.models.interface import FAMILIES, Learner, Model
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.weights import Calibration, Weights
from streamgp.online.entry import Entry, joined
from streamgp.options import Options
from streamgp.selection.refit import first_core


class TooNewError(Exception):
    """The file is sound, but needs a later streamgp."""


class Plant(NamedTuple):
    """What every part of a file has to agree with."""

    options: Options
    outputs: int
    signals: int
    time: int  # samples in closed blocks

    @property
    def past(self) -> int:
        """How many samples the stream keeps before a block."""
        return self.options.longest_lag + 2


def write_entry(entry: Entry, plant: Plant) -> dict[str, Any]:
    """As an ensemble of all outputs, in which the others have learned nothing."""
    cores = (
        first_core(plant.options, o, plant.outputs, plant.signals) for o in range(plant.outputs)
    )
    entries = [Entry(core, [], Weights.single(1)) for core in cores]
    entries[entry.output] = entry
    return {"output": entry.output, "ensemble": write_ensemble(entries)}


def read_entry(given: Fields, plant: Plant) -> Entry:
    return read_ensemble(given.child("ensemble"), plant)[
        given.integer("output", 0, plant.outputs - 1)
    ]


def write_ensemble(entries: Sequence[Entry]) -> dict[str, Any]:
    """Of one entry for each output."""
    (core, members, weights, recency), listed = joined(entries), []
    for i, learner in enumerate([core, *members]):
        weight = {
            "one_step": weights.one_step[i],
            "free_run": weights.free_run[i],
            "held_out": weights.held_out[i],
        }
        listed.append(_write_learner(learner) | {"weight": weight})
    calibration = weights.calibration._asdict()
    calibration["excitation"] = weights.calibration.excitation._asdict()
    shared = {"handover": weights.handover, "recency": recency, "calibration": calibration}
    return {"members": listed} | shared


def _write_learner(learner: Learner) -> dict[str, Any]:
    return {"family": learner.family, "version": learner.version, "arrays": learner.arrays()}


def read_ensemble(ensemble: Fields, plant: Plant) -> list[Entry]:
    listed, shape = ensemble.children("members"), (plant.outputs,)
    ensemble.check(listed, "members", "not be empty")
    core, others = _read_core(listed[0], plant), [_read(member, plant) for member in listed[1:]]
    for member, (learner, _) in zip(listed[1:], others, strict=True):
        stateless = isinstance(learner, MultiOutputLearner) and learner.state is None
        member.check(not stateless, "arrays/state", "be there in all but the first member")
    rows = [member.child("weight") for member in listed]
    weights = Weights(
        one_step=np.array([row.floats("one_step", shape, 0, 1 + 1e-9) for row in rows]),
        free_run=np.array([row.floats("free_run", shape, 0, 1 + 1e-9) for row in rows]),
        handover=ensemble.floats("handover", shape, 0, 1),
        held_out=np.array([row.floats("held_out", shape, 0, np.inf, gaps=True) for row in rows]),
        calibration=_read_calibration(ensemble, plant.signals, plant.outputs),
    )
    Ensemble([core.reference, *(model for _, model in others)], weights)  # checks that they agree
    recency = ensemble.floats("recency", shape, 0, 1)
    return Entry.split(core, [learner for learner, _ in others], weights, recency, plant.time)


def _read_calibration(ensemble: Fields, signals: int, outputs: int) -> Calibration:
    if not ensemble.has("calibration"):
        return Calibration.none(outputs)
    given = ensemble.child("calibration")
    known = given.child("excitation")
    taps = known.integers("taps", (None, 3), (outputs, 0, 0), (signals - 1, excitation.MEMORY, 0))
    directions = known.floats("directions", (range(len(taps) + 1), len(taps)), -2, 2)
    return Calibration(
        given.floats("error", (outputs,), 0, np.inf, gaps=True),
        given.floats("excess", (outputs,), 0),
        given.floats("outlying", (outputs,), 1e-300, np.inf),
        Excitation(taps, directions, known.floats("variances", (len(directions), outputs), 0)),
    )


def _read_core(member: Fields, plant: Plant) -> MultiOutputLearner:
    """A learner that the stream can run as its core."""
    learner, model = _read(member, plant)
    if not isinstance(learner, MultiOutputLearner) or len(model.outputs) != plant.outputs:
        raise ValueError(f"{member.path[:-1]} must be a {MultiOutputLearner.family} of all outputs")
    return learner


def _read(member: Fields, plant: Plant) -> tuple[Learner, Model]:
    name, version = member.text("family"), member.integer("version", 1)
    if (family := FAMILIES.get(name)) is None or version > family.version:
        raise TooNewError(f"a {name!r} member of version {version}, which this streamgp lacks")
    arrays = member.child("arrays").values
    try:
        for earlier in range(version, family.version):
            arrays = family.migrate(arrays, earlier)
        learner = family.from_arrays(arrays, plant.outputs, plant.signals)
        model = learner.model()
    except ValueError as error:
        raise ValueError(f"{member.path}arrays: {error}") from None
    outputs = list(model.outputs)
    known = outputs and outputs == sorted(set(outputs) & set(range(plant.outputs)))
    member.check(known, "arrays", "predict some of the outputs, in rising order")
    reach = model.memory if isinstance(learner, MultiOutputLearner) else model.longest_lag
    member.check(reach <= plant.past, "arrays", f"read no lag beyond the {plant.past} samples kept")
    return learner, model

"""The search tier: warm starts, test statistics and rival models.

None of it is needed to predict or to learn. So to change it, raise VERSION: a file with another
version starts these afresh, and needs no migration.
"""

from typing import Any

import numpy as np

from streamgp.fields import Fields
from streamgp.models.lag_gp.schema import read_taps
from streamgp.online.monitor import Monitor
from streamgp.online.schedule import Schedule
from streamgp.online.shadow import FormerPlant, ShadowEvaluation
from streamgp.online.supervisor import Supervisor
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.lag_gp.structure import ModelStructure
from streamgp.signals.taps import CONSTANT, tap_array
from streamgp.storage.learning import read_retained, write_retained
from streamgp.storage.members import Plant, read_core, write_learner

VERSION = 1


def write_search(supervisor: Supervisor) -> dict[str, Any]:
    tier = {
        "version": VERSION,
        "schedule": vars(supervisor.schedule),
        "monitor": vars(supervisor.monitor),
        "warm_starts": _write_warm_starts(supervisor.warm_starts),
    }
    if trial := supervisor.trial:
        squares = np.reshape(trial.squares, (-1, 2, 2, len(supervisor.warm_starts)))
        tier["trial"] = vars(trial) | {
            "challenger": write_learner(trial.challenger),
            "squares": squares,
        }
    if former := supervisor.former:
        tier["former"] = vars(former) | {
            "core": write_learner(former.core),
            "kept": write_retained(former.kept),
            "warm_starts": _write_warm_starts(former.warm_starts),
            "schedule": vars(former.schedule),
        }
    return tier


def read_search(tier: Fields, plant: Plant, supervisor: Supervisor) -> None:
    """Complete a supervisor that holds the other two tiers."""
    if tier.integer("version", default=0) != VERSION:
        supervisor.monitor = Monitor.of(supervisor.core)
        supervisor.schedule.advance(plant.time, plant.options)
        for entry in supervisor.history:
            entry.outcome = entry.outcome.replace("on trial", "kept the old model")
        return
    supervisor.schedule = _schedule(tier.child("schedule"), plant)
    supervisor.monitor = _monitor(tier.child("monitor"), plant)
    supervisor.warm_starts = _warm_starts(tier, plant)
    if tier.has("trial"):
        supervisor.trial = _trial(tier.child("trial"), plant)
    if tier.has("former"):
        supervisor.former = _former(tier.child("former"), plant)


def _schedule(schedule: Fields, plant: Plant) -> Schedule:
    presence = schedule.items("presence")
    shares = all(type(share) is float and 0 <= share <= 1 for share in presence)
    schedule.check(
        shares and len(presence) in (0, plant.signals), "presence", "be a share a signal"
    )
    times = schedule.integer("origin", 0, plant.time), schedule.integer("due")
    refining, unsettled = schedule.flag("refining"), schedule.flag("unsettled")
    return Schedule(*times, schedule.number("work", 0), refining, presence, unsettled)


def _monitor(monitor: Fields, plant: Plant) -> Monitor:
    levels = monitor.floats("levels", (plant.outputs,), -np.inf, 700)
    return Monitor(levels, monitor.integer("streak"), monitor.number("tolerance", 1))


def _trial(trial: Fields, plant: Plant) -> ShadowEvaluation:
    squares = list(trial.floats("squares", (None, 2, 2, plant.outputs), 1e-300))
    challenger = read_core(trial.child("challenger"), plant)
    return ShadowEvaluation(challenger, squares, trial.integer("samples"))


def _former(former: Fields, plant: Plant) -> FormerPlant:
    return FormerPlant(
        read_core(former.child("core"), plant),
        read_retained(former.child("kept"), plant),
        _warm_starts(former, plant),
        _schedule(former.child("schedule"), plant),
        former.integer("samples"),
        former.integer("matched", 0, former.integer("samples", 0, plant.time)),
    )


def _write_warm_starts(warm_starts: list[list[WarmStart]]) -> list[dict[str, Any]]:
    return [
        {
            "output": output,
            "differenced": bool(each.structure.target[2]),
            "linear": tap_array(each.structure.linear),
            "window": tap_array(each.structure.window),
            "directions": each.structure.directions,
            "length_scales": each.structure.length_scales,
            "depth": each.structure.depth,
            "priors": {
                k: {"amplitude": a, "decay": d} for k, (a, d) in each.structure.priors.items()
            },
            "noise": each.structure.noise,
            "smooth": each.structure.smooth,
            "expected_gains": each.expected_gains,
        }
        for output, starts in enumerate(warm_starts)
        for each in starts
    ]


def _warm_starts(owner: Fields, plant: Plant) -> list[list[WarmStart]]:
    found: list[list[WarmStart]] = [[] for _ in range(plant.outputs)]
    for each in owner.children("warm_starts"):
        structure = _structure(each, plant)
        gains = each.floats("expected_gains", (range(1, 100),), -1e6, 1e6)
        found[structure.target[0]].append(WarmStart(structure, gains))
    return found


def _structure(start: Fields, plant: Plant) -> ModelStructure:
    linear, window = (
        tuple(map(tuple, read_taps(start, key, plant.outputs, plant.signals).tolist()))
        for key in ("linear", "window")
    )
    start.check(CONSTANT in linear and CONSTANT not in window, "linear", "hold the constant")
    rank = range(1, 100) if window else 0
    directions = start.floats("directions", (rank, len(window)), -1e50, 1e50)
    groups, priors = start.child("priors"), {}
    for name in groups.values:
        prior = groups.child(name)
        priors[name] = prior.number("amplitude", 1e-100, 1e100), prior.number("decay", 0, 100)
    structure = ModelStructure(
        (start.integer("output", 0, plant.outputs - 1), 0, int(start.flag("differenced"))),
        linear,
        window,
        directions,
        start.floats("length_scales", (len(directions),), 1e-6, 1e6),
        start.integer("depth", 1, plant.past if window else 1),
        priors,
        start.number("noise", 0),
        start.flag("smooth"),
    )
    start.check(structure.memory < plant.past, "window", "read no lag beyond the samples kept")
    return structure

"""The search tier: warm starts, test statistics and rival models.

None of it is needed to predict or to learn. So to change it, raise VERSION: a file with another
version starts these afresh, and needs no migration.
"""

from typing import Any

import numpy as np

from streamgp.fields import LARGEST_COUNT, Fields
from streamgp.models.lag_gp.schema import read_taps
from streamgp.models.lag_gp.step import Reading
from streamgp.online.monitor import Block, Monitor
from streamgp.online.schedule import Schedule
from streamgp.online.shadow import ShadowEvaluation
from streamgp.online.stream import BLOCK
from streamgp.online.supervisor import Supervisor
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.lag_gp.structure import ModelStructure
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.signals.taps import CONSTANT, tap_array
from streamgp.storage.members import Plant, read_core, write_learner

VERSION = 2


def write_search(supervisor: Supervisor) -> dict[str, Any]:
    tier = {
        "version": VERSION,
        "schedule": vars(supervisor.schedule),
        "monitors": [_write_monitor(monitor) for monitor in supervisor.monitors],
        "relevance": supervisor.relevance.tracker.arrays() | {"known": supervisor.relevance.known},
        "warm_starts": _write_warm_starts(supervisor.warm_starts),
    }
    if trial := supervisor.trial:
        squares = np.reshape(trial.squares, (-1, 2, 2, len(supervisor.warm_starts)))
        tier["trial"] = vars(trial) | {
            "challenger": write_learner(trial.challenger),
            "squares": squares,
        }
    return tier


def read_search(tier: Fields, plant: Plant, supervisor: Supervisor) -> None:
    """Complete a supervisor that holds the other two tiers."""
    if tier.integer("version", default=0) != VERSION:
        supervisor.monitors = [Monitor.of(each) for each in supervisor.core.reference.posteriors]
        supervisor.schedule.advance(plant.time, plant.options)
        for entry in supervisor.history:
            entry.outcome = entry.outcome.replace("on trial", "kept the old model")
        return
    supervisor.schedule = _schedule(tier.child("schedule"), plant)
    supervisor.monitors = [_monitor(m, plant) for m in tier.children("monitors", plant.outputs)]
    if tier.has("relevance"):
        relevance, given = supervisor.relevance, tier.child("relevance")
        relevance.tracker.restore(given)
        relevance.known = given.floats("known", relevance.known.shape, 0, 2)
    supervisor.warm_starts = _warm_starts(tier, plant)
    if tier.has("trial"):
        supervisor.trial = _trial(tier.child("trial"), plant)


def _schedule(schedule: Fields, plant: Plant) -> Schedule:
    times = schedule.integer("origin", 0, plant.time), schedule.integer("due")
    refining, unsettled = schedule.flag("refining"), schedule.flag("unsettled")
    settled = schedule.items("settled", default=[])
    whole = all(type(time) is int and 0 <= time <= LARGEST_COUNT for time in settled)
    schedule.check(whole and len(settled) in (0, plant.outputs), "settled", "be a sample an output")
    work, batch, idle = schedule.number("work", 0), schedule.flag("batch"), schedule.flag("idle")
    presence, lately = (_shares(schedule, key, plant) for key in ("presence", "lately"))
    return Schedule(*times, work, refining, presence, unsettled, batch, settled, lately, idle)


def _shares(schedule: Fields, key: str, plant: Plant) -> list[float]:
    shares = schedule.items(key, default=[])
    valid = all(type(share) is float and 0 <= share <= 1 for share in shares)
    schedule.check(valid and len(shares) in (0, plant.signals), key, "be a share a signal")
    return shares


def _write_monitor(monitor: Monitor) -> dict[str, Any]:
    suspects = [{"samples": block.record, "start": block.time} for block in monitor.suspects]
    return vars(monitor) | {"suspects": suspects, "reading": int(monitor.reading)}


def _monitor(monitor: Fields, plant: Plant) -> Monitor:
    suspects: list[Block] = []
    for each in monitor.children("suspects", default=[]):
        shape = range(plant.past + 1, plant.past + BLOCK + 1), plant.signals
        samples = each.floats("samples", shape, -LARGEST_VALUE, LARGEST_VALUE, gaps=True)
        start = each.integer("start", 0, plant.time + plant.past - len(samples))
        suspects.append(Block(samples, plant.past, start))
    return Monitor(
        monitor.number("level", -1e4, 700),
        monitor.number("cusum", 0, default=0.0),
        monitor.number("tolerance", 1),
        suspects,
        monitor.number("worst", 0, default=0.0),
        monitor.integer("lost", default=0),
        Reading(monitor.integer("reading", 0, Reading.FAILED, default=0)),
    )


def _trial(trial: Fields, plant: Plant) -> ShadowEvaluation:
    squares = list(trial.floats("squares", (None, 2, 2, plant.outputs), 1e-300))
    challenger = read_core(trial.child("challenger"), plant)
    return ShadowEvaluation(challenger, squares, trial.integer("samples"))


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

"""The search tier: warm starts, test statistics, scores and rival models.

None of it is needed to predict or to learn. So to change it, raise VERSION: a file with another
version starts these afresh, and needs no migration.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from streamgp.fields import LARGEST_COUNT, Fields
from streamgp.models.lag_gp.schema import read_taps
from streamgp.online.change import ChangeTest
from streamgp.online.entry import Entry
from streamgp.online.output import Output
from streamgp.online.pool import HOPELESS, Pool
from streamgp.online.schedule import Schedule
from streamgp.online.stream import Stream, start_tracker
from streamgp.selection.lag_gp.multistart import WarmStart
from streamgp.selection.lag_gp.structure import ModelStructure
from streamgp.signals.taps import CONSTANT, tap_array
from streamgp.storage.learning import Learning
from streamgp.storage.members import Plant, read_entry, write_entry

VERSION = 3
_SAMPLES = "time", "joined", "refit", "since"  # an entry's fields that are sample numbers


def write_search(stream: Stream, plant: Plant) -> dict[str, Any]:
    return {
        "version": VERSION,
        "outputs": [_write_output(output, plant) for output in stream.outputs],
        "tracker": stream.tracker.arrays(),
        "warm_starts": _write_warm_starts([output.warm_starts for output in stream.outputs]),
        "filters_from": stream.filters_from,
        "computed": np.array(stream.computed, np.int64),
    }


def read_search(
    tier: Fields, plant: Plant, leaders: list[Entry], learning: Learning, samples: int
) -> dict[str, Any]:
    """Some fields of a stream that has seen so many samples."""
    tracker, driven = (
        start_tracker(plant.options, plant.outputs, plant.signals),
        plant.signals > plant.outputs,
    )
    formers = [[e for e in learning.former if e.output == o] for o in range(plant.outputs)]
    own = list(zip(leaders, formers, learning.ledgers, strict=False))
    if tier.integer("version", default=0) != VERSION:
        outputs = []
        for leader, former, ledger in own:
            frozen = [replace(each, former=True, deficit=HOPELESS, time=-1) for each in former]
            schedule = Schedule(learning.since, refining=learning.refining)
            schedule.advance(plant.time, plant.options)
            test = ChangeTest(onset=plant.time)
            outputs.append(Output(Pool([leader, *frozen], driven), test, schedule, ledger))
        return {"outputs": outputs, "tracker": tracker, "filters_from": samples}
    tracker.restore(tier.child("tracker"))
    outputs, starts = [], _warm_starts(tier, plant)
    for o, given in enumerate(tier.children("outputs", plant.outputs)):
        leader, former, ledger = own[o]
        rivals = [read_entry(each, plant) for each in given.children("rivals")]
        given.check(all(each.output == o for each in rivals), "rivals", "be of this output")
        entries = [leader, *(replace(each, former=True) for each in former), *rivals]
        standings = zip(entries, given.children("standings", len(entries)), strict=True)
        pool = Pool([_standing(*pair, plant) for pair in standings], driven)
        test = _test(given.child("test"), plant)
        schedule, changed = (
            _schedule(given.child("schedule"), plant),
            given.integer("changed", 0, plant.time),
        )
        outputs.append(Output(pool, test, schedule, ledger, starts[o], changed))
    computed = tier.integers("computed", (None,), plant.outputs, plant.signals - 1).tolist()
    rest = {"filters_from": tier.integer("filters_from", 0, samples), "computed": computed}
    return {"outputs": outputs, "tracker": tracker} | rest


def _write_output(output: Output, plant: Plant) -> dict[str, Any]:
    entries = output.pool.entries
    return {
        "rivals": [write_entry(entry, plant) for entry in entries[1:] if not entry.former],
        "standings": [
            {"deficit": float(entry.deficit), "stale": entry.core.arrays()["stale"]}
            | {name: getattr(entry, name) for name in _SAMPLES}
            for entry in entries
        ],
        "test": vars(output.test),
        "schedule": vars(output.schedule),
        "changed": output.changed,
    }


def _standing(entry: Entry, given: Fields, plant: Plant) -> Entry:
    """With its place in the pool, and with what the ensemble of all outputs does not hold."""
    time, joined, refit, since = (given.integer(name, -1, plant.time) for name in _SAMPLES)
    core = replace(entry.core, stale=given.integer("stale", -LARGEST_COUNT))  # type: ignore[type-var]
    deficit = given.number("deficit", -1e6, HOPELESS)
    return replace(
        entry, core=core, time=time, joined=joined, refit=refit, since=since, deficit=deficit
    )


def _test(given: Fields, plant: Plant) -> ChangeTest:
    onset, answered = (given.integer(key, 0, plant.time) for key in ("onset", "answered"))
    return ChangeTest(given.number("total", 0), onset, answered, given.number("level", 0, 1e120))


def _schedule(schedule: Fields, plant: Plant) -> Schedule:
    times = schedule.integer("origin", 0, plant.time), schedule.integer("due")
    presence, lately = (_shares(schedule, key) for key in ("presence", "lately"))
    work, refining = schedule.number("work", 0), schedule.flag("refining")
    return Schedule(
        *times, work, refining, presence, lately, *map(schedule.flag, ("unsettled", "idle"))
    )


def _shares(schedule: Fields, key: str) -> list[float]:
    shares = schedule.items(key, default=[])
    schedule.check(all(type(each) is float and 0 <= each <= 1 for each in shares), key, "be shares")
    return shares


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

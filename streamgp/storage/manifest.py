"""The manifest: its three tiers, and of the predictor tier the signals, options and live state."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, NamedTuple

import numpy as np

from streamgp.fields import Fields
from streamgp.online.block import room_in_block
from streamgp.online.late import LONGEST_AGE, LateStream
from streamgp.online.stream import Stream
from streamgp.options import Isotropic, Options
from streamgp.signals.angles import Angles
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.signals.columns import Columns, checked_names
from streamgp.signals.frames import Stamps
from streamgp.signals.grid import FIRST_STAMPS
from streamgp.signals.units import checked_units
from streamgp.storage.learning import read_learning, write_learning
from streamgp.storage.members import Plant, read_ensemble, write_ensemble
from streamgp.storage.search import read_search, write_search

Names = tuple[str, ...] | None
_MOST_SAMPLES = 2**53


class Saved(NamedTuple):
    """What a model consists of. One that has seen no data has neither columns nor a stream."""

    options: Options
    stated_names: tuple[Names, Names]  # of the inputs and the outputs
    frozen: bool
    columns: Columns | None = None
    flat: bool = True
    stream: Stream | None = None
    units: Mapping[str, str] = {}
    latest: tuple[int, Stamps] | None = None  # the last times of a frame, at so many samples
    monitor: Mapping[str, Any] | None = None  # a monitor's state, which it checks itself
    angles: Angles | None = None


def write_manifest(saved: Saved) -> dict[str, Any]:
    predictor: dict[str, Any] = {
        "options": asdict(saved.options),
        "stated_names": dict(zip(("inputs", "outputs"), saved.stated_names, strict=True)),
        "frozen": saved.frozen,
        "units": {"signals": list(saved.units), "units": list(saved.units.values())},
    }
    if saved.stream is None or saved.columns is None:
        return {"predictor": predictor}
    columns, stream = saved.columns, saved.stream.saved()
    plant = Plant(saved.options, len(columns.outputs), len(columns.names), stream.time)
    predictor["signals"] = {
        "inputs": columns.inputs,
        "outputs": columns.outputs,
        "named_inputs": columns.named_inputs,
        "named_outputs": columns.named_outputs,
        "flat": saved.flat,
    }
    predictor["live"] = {
        "time": stream.time,
        "age": stream.age,
        "skipped": stream.skipped,
        "past": stream.lead,
        "filled": stream.filled,
        "waiting": stream.waiting,
    }
    if isinstance(stream, LateStream):
        predictor["live"]["late"] = {"wait": stream.wait, "pending": stream.pending}
    if saved.latest is not None:
        count, (origin, seconds, _) = saved.latest
        predictor["live"]["clock"] = {"samples": count, "origin": origin, "seconds": seconds}
    if saved.angles is not None:
        predictor["live"]["angles"] = saved.angles.state
    predictor["ensemble"] = write_ensemble(stream.leaders)
    learning, search = write_learning(stream, plant), write_search(stream, plant)
    monitor = {} if saved.monitor is None else {"monitor": saved.monitor}
    return {"predictor": predictor, "learning": learning, "search": search} | monitor


def read_manifest(manifest: Fields) -> Saved:
    predictor = manifest.child("predictor")
    options, stated = _options(predictor.child("options", {})), predictor.child("stated_names", {})
    inputs, outputs = (
        checked_names(stated.texts(key), key) if stated.has(key) else None
        for key in ("inputs", "outputs")
    )
    saved = Saved(options, (inputs, outputs), predictor.flag("frozen"), units=_units(predictor))
    if not any(map(predictor.has, ("signals", "live", "ensemble"))):
        return saved

    signals, live = predictor.child("signals"), predictor.child("live")
    names = signals.texts("inputs"), signals.texts("outputs")
    columns = Columns(*names, signals.flag("named_inputs"), signals.flag("named_outputs"))
    flat = signals.flag("flat")
    signals.check(not flat or len(columns.outputs) == 1, "flat", "be false with several outputs")
    time = live.integer("time", 0, _MOST_SAMPLES)
    plant = Plant(options, len(columns.outputs), len(columns.names), time)
    stream, latest = _stream(manifest, plant, saved.frozen), _latest(live)
    saved = saved._replace(
        monitor=manifest.get("monitor", None), angles=read_angles(live, plant.outputs)
    )
    return saved._replace(columns=columns, flat=flat, stream=stream, latest=latest)


def read_angles(given: Fields, outputs: int, learns: bool = True) -> Angles:
    if not given.has("angles"):
        return Angles(outputs, learns)
    state = given.floats("angles", Angles(outputs).state.shape, -1e101, 1e101, gaps=True)
    is_valid = np.isin(state[:, 0], [2 * np.pi, 360]).all() and not np.isnan(state[:, :3]).any()
    given.check(is_valid, "angles", "begin with a turn of 2π or 360, its start and the evidence")
    return Angles(state, learns)


def _units(predictor: Fields) -> dict[str, str]:
    """Two lists, so that no signal's name is taken for a key of the format."""
    given = predictor.child("units", {})
    signals, units = (given.texts(key) if given.has(key) else () for key in ("signals", "units"))
    given.check(len(units) == len(signals), "units", "have one entry for each of the signals")
    return checked_units(dict(zip(signals, units, strict=True)))


def _latest(live: Fields) -> tuple[int, Stamps] | None:
    if not live.has("clock"):
        return None
    clock = live.child("clock")
    seconds = clock.floats("seconds", (range(1, FIRST_STAMPS + 1),))
    origin = clock.number("origin", -LARGEST_VALUE, LARGEST_VALUE)
    return clock.integer("samples"), Stamps(origin, seconds)


def _options(given: Fields) -> Options:
    """They check themselves."""

    def known(kind: Any, source: Fields) -> dict[str, Any]:
        return {each.name: source.get(each.name) for each in fields(kind) if source.has(each.name)}

    options = known(Options, given)
    if given.has("kernel"):
        options["kernel"] = Isotropic(**known(Isotropic, given.child("kernel")))
    return Options(**options)


def _stream(manifest: Fields, plant: Plant, frozen: bool) -> Stream:
    live, ensemble = (manifest.child("predictor").child(key) for key in ("live", "ensemble"))

    def samples(key: str, rows: int | range, gaps: bool) -> Any:
        return live.floats(key, (rows, plant.signals), -LARGEST_VALUE, LARGEST_VALUE, gaps)

    age, leaders = live.integer("age", 0, plant.time), read_ensemble(ensemble, plant)
    learning = read_learning(manifest.child("learning"), plant)
    waiting = samples("waiting", range(room_in_block(plant.time)), True)
    search = read_search(
        manifest.child("search", {}), plant, leaders, learning, plant.time + len(waiting)
    )
    stream = Stream(
        plant.options,
        input_ledgers=learning.ledgers[plant.outputs :],
        kept=learning.kept,
        lead=samples("past", plant.past, True),
        filled=samples("filled", plant.past if age else range(plant.past + 1), False),
        waiting=waiting,
        time=plant.time,
        age=age,
        skipped=live.integer("skipped", default=0) + learning.withdrawn,
        frozen=frozen,
        history=learning.history,
        findings=learning.findings,
        **search,
    )
    if not live.has("late"):
        return stream
    late = live.child("late")
    wait = late.integer("wait", 0, LONGEST_AGE + 1)
    shape = range(wait + 1), plant.signals
    pending = late.floats("pending", shape, -LARGEST_VALUE, LARGEST_VALUE, gaps=True)
    return LateStream.of(stream, wait, pending)

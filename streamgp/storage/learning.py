"""The learning tier: the retained samples, the former plants, and what was done on the way."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamgp.fields import Fields
from streamgp.notices import Notice
from streamgp.online.entry import Entry
from streamgp.online.ledger import REASONS, Ledger, SetAside
from streamgp.online.refits import Refit
from streamgp.online.segments import RetainedSegments, Segment
from streamgp.online.stream import Stream
from streamgp.selection.refit import Choice
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.storage.members import Plant, read_entry, write_entry

_COUNTS = "p", "depth", "directions", "features", "averaged"


class Learning(NamedTuple):
    kept: RetainedSegments
    history: list[Refit]
    findings: list[Notice]
    ledgers: list[Ledger]  # for each signal
    former: list[Entry]
    withdrawn: int
    since: int
    refining: bool


def write_learning(stream: Stream, plant: Plant) -> dict[str, Any]:
    ledgers, schedules = list(enumerate(stream.ledgers)), [each.schedule for each in stream.outputs]
    entries = [entry for output in stream.outputs for entry in output.pool.entries]
    return {
        "retained": _write_retained(stream.kept),
        "history": [_write_refit(entry) for entry in stream.history],
        "findings": [{"signals": list(signals), "text": text} for signals, text in stream.findings],
        "set_aside": [
            {"signal": signal, "reason": reason, "count": total, "ranges": np.array(ranges)}
            for signal, ledger in ledgers
            for reason, (total, ranges) in sorted(ledger.by_reason.items())
        ],
        "events": [
            {"output": output, "sample": sample, "text": text}
            for output, ledger in ledgers
            for sample, text in ledger.events
        ],
        "former": [write_entry(entry, plant) for entry in entries if entry.former],
        "plant_since": max(schedule.origin for schedule in schedules),
        "refining": any(schedule.refining for schedule in schedules),
    }


def read_learning(tier: Fields, plant: Plant) -> Learning:
    return Learning(
        _read_retained(tier.child("retained"), plant),
        [_read_refit(each, plant) for each in tier.children("history", default=[])],
        [_read_notice(each, plant) for each in tier.children("findings", default=[])],
        _read_ledgers(tier, plant),
        [read_entry(each, plant) for each in tier.children("former", default=[])],
        tier.integer("withdrawn", default=0),
        tier.integer("plant_since", 0, plant.time, default=0),
        tier.flag("refining"),
    )


def _write_retained(kept: RetainedSegments) -> dict[str, Any]:
    segments = [
        {"start": s.start, "values": s.values, "breaks": s.breaks, "lot": s.lot, "spread": s.spread}
        for s in kept.segments
    ]
    return {"segments": segments, "complete": kept.complete}


def _read_retained(retained: Fields, plant: Plant) -> RetainedSegments:
    segments: list[Segment] = []
    for each in retained.children("segments"):
        start = each.integer("start", segments[-1].stop if segments else 0, plant.time - 1)
        shape = range(1, plant.time - start + 1), plant.signals
        values = each.floats("values", shape, -LARGEST_VALUE, LARGEST_VALUE, gaps=True)
        breaks = each.items("breaks", default=[])
        inside = all(type(t) is int and start <= t < start + len(values) for t in breaks)
        each.check(inside, "breaks", "be samples of the segment")
        spread = each.floats("spread", (plant.signals,), 0)
        segments.append(Segment(start, values, breaks, each.number("lot", 0, 1), spread))
    empty = RetainedSegments.start(plant.options.seed, plant.options.forgetting)
    return replace(empty, segments=segments, complete=retained.flag("complete"))


def _read_ledgers(tier: Fields, plant: Plant) -> list[Ledger]:
    reasons: list[dict[str, SetAside]] = [{} for _ in range(plant.signals)]
    events: list[list[tuple[int, str]]] = [[] for _ in range(plant.signals)]
    for each in tier.children("set_aside", default=[]):
        each.check(each.text("reason") in REASONS, "reason", f"be one of {', '.join(REASONS)}")
        ranges = [(start, stop) for start, stop in each.integers("ranges", (None, 2)).tolist()]
        own = reasons[each.integer("signal", 0, plant.signals - 1)]
        own[each.text("reason")] = SetAside(each.integer("count"), ranges)
    for each in tier.children("events", default=[]):
        output = each.integer("output", 0, plant.outputs - 1)
        events[output].append((each.integer("sample"), each.text("text")))
    return list(map(Ledger, reasons, events))


def _read_notice(notice: Fields, plant: Plant) -> Notice:
    signals = notice.items("signals")
    known = all(type(signal) is int and 0 <= signal < plant.signals for signal in signals)
    notice.check(known, "signals", "be columns of the record")
    return Notice(tuple(signals), notice.text("text"))


def _write_refit(entry: Refit) -> dict[str, Any]:
    choices = [
        each and {key: getattr(each, key) for key in (*_COUNTS, "J", "validation_rmse")}
        for each in entry.choices
    ]
    return dict(sample=entry.sample, reason=entry.reason, outcome=entry.outcome, choices=choices)


def _read_refit(entry: Fields, plant: Plant) -> Refit:
    choices = [
        None if each is None else _read_choice(Fields(each, f"{entry.path}choices/{output}/"))
        for output, each in enumerate(entry.items("choices", plant.outputs))
    ]
    return Refit(entry.integer("sample"), entry.text("reason"), entry.text("outcome"), choices)


def _read_choice(choice: Fields) -> Choice:
    costs = choice.child("J", {})
    choice.check(all(p.isdecimal() for p in costs.values), "J", "have whole numbers as keys")
    error = choice.any_number("validation_rmse") if choice.has("validation_rmse") else None
    return Choice(
        **{key: choice.integer(key) for key in _COUNTS},
        J={int(p): costs.any_number(p) for p in costs.values},
        validation_rmse=error,
    )

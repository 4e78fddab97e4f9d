"""The learning tier: the retained samples and the history of refits."""

from dataclasses import replace
from typing import Any

from streamgp.fields import Fields
from streamgp.notices import Notice
from streamgp.online.segments import RetainedSegments, Segment
from streamgp.online.supervisor import Refit, Supervisor
from streamgp.selection.refit import Choice
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.storage.members import Plant

_COUNTS = "p", "depth", "directions", "features", "averaged"


def write_learning(supervisor: Supervisor) -> dict[str, Any]:
    return {
        "retained": write_retained(supervisor.kept),
        "history": [_write_refit(entry) for entry in supervisor.history],
        "findings": [
            {"signals": list(signals), "text": text} for signals, text in supervisor.findings
        ],
        "plant_since": supervisor.schedule.origin,
        "refining": supervisor.schedule.refining,
    }


def read_learning(tier: Fields, plant: Plant, supervisor: Supervisor) -> None:
    supervisor.kept = read_retained(tier.child("retained"), plant)
    supervisor.history = [_read_refit(each, plant) for each in tier.children("history", default=[])]
    supervisor.findings = [
        _read_notice(each, plant) for each in tier.children("findings", default=[])
    ]
    supervisor.schedule.origin = tier.integer("plant_since", 0, plant.time, default=0)
    supervisor.schedule.refining = tier.flag("refining")


def write_retained(kept: RetainedSegments) -> dict[str, Any]:
    segments = [
        {"start": s.start, "values": s.values, "breaks": s.breaks, "lot": s.lot, "spread": s.spread}
        for s in kept.segments
    ]
    return {"segments": segments, "complete": kept.complete}


def read_retained(retained: Fields, plant: Plant) -> RetainedSegments:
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

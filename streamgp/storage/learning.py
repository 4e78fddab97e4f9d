"""The learning tier: the retained samples, the former plants, and what was done on the way."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamgp.fields import Fields
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.notices import Notice
from streamgp.online.ledger import REASONS, Entry, Ledger
from streamgp.online.segments import RetainedSegments, Segment
from streamgp.online.shadow import Regime
from streamgp.online.supervisor import Refit, Supervisor, persistence
from streamgp.selection.refit import Choice
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.storage.members import Plant, read_members, write_members

_COUNTS = "p", "depth", "directions", "features", "averaged"


def write_learning(supervisor: Supervisor) -> dict[str, Any]:
    return {
        "retained": _write_retained(supervisor.kept),
        "history": [_write_refit(entry) for entry in supervisor.history],
        "findings": [
            {"signals": list(signals), "text": text} for signals, text in supervisor.findings
        ],
        "set_aside": [
            {"signal": signal, "reason": reason, "count": total, "ranges": np.array(ranges)}
            for (signal, reason), (total, ranges) in sorted(supervisor.ledger.entries.items())
        ],
        "events": [event._asdict() for event in supervisor.ledger.events],
        "withdrawn": supervisor.withdrawn,
        "former": [_write_regime(regime, supervisor) for regime in supervisor.regimes],
        "plant_since": supervisor.schedule.origin,
        "refining": supervisor.schedule.refining,
    }


def read_learning(tier: Fields, plant: Plant, supervisor: Supervisor) -> None:
    supervisor.kept = _read_retained(tier.child("retained"), plant)
    supervisor.history = [_read_refit(each, plant) for each in tier.children("history", default=[])]
    supervisor.findings = [
        _read_notice(each, plant) for each in tier.children("findings", default=[])
    ]
    supervisor.ledger = _read_ledger(tier, plant)
    supervisor.withdrawn = tier.integer("withdrawn", default=0)
    supervisor.regimes = [_read_regime(each, plant) for each in tier.children("former", default=[])]
    supervisor.schedule.origin = tier.integer("plant_since", 0, plant.time, default=0)
    supervisor.schedule.refining = tier.flag("refining")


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


def _write_regime(regime: Regime, supervisor: Supervisor) -> dict[str, Any]:
    """As an ensemble of all outputs, in which the others have learned nothing."""
    signals = regime.learner.structure.scaling.shape[1]
    learners = [persistence(output, signals) for output in range(supervisor.outputs)]
    learners[regime.output] = regime.learner
    ensemble = write_members(MultiOutputLearner.of(learners), regime.members)
    return {"output": regime.output, "ensemble": ensemble}


def _read_regime(regime: Fields, plant: Plant) -> Regime:
    core, members = read_members(regime.child("ensemble"), plant)
    return Regime(core.learners[regime.integer("output", 0, plant.outputs - 1)], members)


def _read_ledger(tier: Fields, plant: Plant) -> Ledger:
    ledger = Ledger()
    for each in tier.children("set_aside", default=[]):
        each.check(each.text("reason") in REASONS, "reason", f"be one of {', '.join(REASONS)}")
        ranges = [(start, stop) for start, stop in each.integers("ranges", (None, 2)).tolist()]
        key = each.integer("signal", 0, plant.signals - 1), each.text("reason")
        ledger.entries[key] = Entry(each.integer("count"), ranges)
    for each in tier.children("events", default=[]):
        output = each.integer("output", 0, plant.outputs - 1)
        ledger.note(output, each.integer("sample"), each.text("text"))
    return ledger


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

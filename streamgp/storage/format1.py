"""Format 1, which was the object graph of release 0.1, as a manifest of format 2.

Both sides are plain trees, so nothing here changes when the classes do.
"""

from typing import Any

import numpy as np

from streamgp.storage.archive import Arrays, take

Tree = dict[str, Any]


def migrate(content: Any, arrays: Arrays) -> Tree:
    old = _plain(content, arrays)
    stated = dict(zip(("inputs", "outputs"), old["stated_names"], strict=True))
    predictor = {"options": old["options"], "stated_names": stated, "frozen": old["frozen"]}
    if (stream := old["stream"]) is None:
        return {"predictor": predictor}
    supervisor, outputs = stream["supervisor"], len(old["columns"]["outputs"])
    predictor |= {
        "signals": old["columns"] | {"flat": old["flat"]},
        "live": _pick(stream, "time", "age", "skipped", "waiting", past="lead", filled="history"),
        "ensemble": _ensemble(supervisor["team"]),
    }
    learning = {
        "retained": _retained(supervisor["kept"]),
        "history": supervisor["history"],
        **_pick(supervisor["schedule"], "refining", plant_since="origin"),
    }
    if former := supervisor["former"]:
        ensembles = (_ensemble(former["team"]) for _ in range(outputs))
        learning["former"] = [{"output": o, "ensemble": each} for o, each in enumerate(ensembles)]
    return {"predictor": predictor, "learning": learning, "search": _search(supervisor, outputs)}


def _ensemble(team: Tree) -> Tree:
    ones = np.ones(len(team["learners"]))
    weight = {"one_step": ones, "free_run": ones, "held_out": np.nan * ones}
    return {"members": [_member(team) | {"weight": weight}], "handover": 0 * ones, "recency": ones}


def _plain(node: Any, arrays: Arrays) -> Any:
    """Without the tags that told tuples, dicts and classes apart."""
    if isinstance(node, list):
        return [_plain(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return take(arrays, node["array"])
    if "tuple" in node:
        return _plain(node["tuple"], arrays)
    pairs = node["dict"] if "dict" in node else node["fields"].items()
    return {str(key): _plain(item, arrays) for key, item in pairs}


def _pick(old: Tree, *same: str, **renamed: str) -> Tree:
    return {key: old[key] for key in same} | {new: old[key] for new, key in renamed.items()}


def _member(team: Tree) -> Tree:
    outputs = []
    for learner, posterior in zip(team["learners"], team["reference"]["posteriors"], strict=True):
        reference = _pick(posterior, "factor", "rotated", "misfit", "rows", "stated_noise")
        outputs.append(
            {
                "prior": _prior(learner["structure"]),
                "inducing": _inducing(learner["active"]),
                **_pick(learner, "gram", "rows", "stated_noise", "pinned"),
                "reference": reference | {"inducing": _inducing(posterior["active"])},
            }
        )
    arrays = {"outputs": outputs, "stale": team["stale"]}
    return {"family": "lag_gp", "version": 1, "arrays": arrays}


def _prior(structure: Tree) -> Tree:
    (output, _, differenced), base = structure["target"][0].tolist(), structure["base"]
    kept = "reads", "offsets", "bias", "linear", "projection", "centres"
    return structure | {
        "output": output,
        "differenced": bool(differenced),
        "limits": np.array(structure["limits"], float),
        "base": [_pick(each, *kept, kernel_weights="heights") for each in base],
    }


def _inducing(active: Tree) -> Tree:
    size = active["size"]
    return {
        "centres": active["centres"][:, :size],
        "factor": active["factor"][:size, :size],
        "origins": active["origins"][:size],
    }


def _retained(kept: Tree) -> Tree:
    return _pick(kept, "complete", segments="stretches")


def _search(supervisor: Tree, outputs: int) -> Tree:
    monitor, tier = supervisor["monitor"], _pick(supervisor, "schedule")
    monitors = [{"level": float(each), **_pick(monitor, "tolerance")} for each in monitor["levels"]]
    tier |= {"version": 2, "monitors": monitors, "warm_starts": _warm_starts(supervisor["leads"])}
    if trial := supervisor["trial"]:
        squares = np.reshape(trial["squares"], (-1, 2, 2, outputs))
        tier["trial"] = trial | {"challenger": _member(trial["challenger"]), "squares": squares}
    return tier


def _warm_starts(leads: list[list[Tree]]) -> list[Tree]:
    return [_warm_start(each["design"], each["hopes"]) for own in leads for each in own]


def _warm_start(design: Tree, gains: np.ndarray) -> Tree:
    output, _, differenced = design["target"]
    return _pick(design, "directions", "depth", "noise", length_scales="widths") | {
        "output": output,
        "differenced": bool(differenced),
        **{key: np.array(design[key], np.int64).reshape(-1, 3) for key in ("linear", "window")},
        "priors": {k: {"amplitude": a, "decay": d} for k, (a, d) in design["priors"].items()},
        "expected_gains": gains,
    }

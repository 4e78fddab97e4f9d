"""What the schema of the model file allows, and what it refuses."""

import copy
import io
import json
import re
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import streamgp
from streamgp import DivergenceError, Identifier
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.weights import Calibration, Weights
from streamgp.online.entry import Entry
from streamgp.storage import archive
from tests.plants import NOISE, coupled, one_step_error, plant, state_of
from tests.pools import core_of, install
from tests.test_toy_family import mixed
from tests.toy_family import ToyLearner

FORMATS = Path(__file__).parent / "formats"
U, Y = plant(300, 5)


def manifest_of(model, folder):
    model.save(folder / "good.model")
    with open(folder / "good.model", "rb") as file:
        return archive.with_arrays(*archive.read(file))


def loaded(manifest, folder):
    archive.write(folder / "edited.model", manifest)
    return streamgp.load(folder / "edited.model")


def places(node, place=()):
    """The keys that lead to each node of a tree, and the node."""
    items = (
        node.items() if isinstance(node, dict) else enumerate(node) if type(node) is list else ()
    )
    for key, item in items:
        yield (*place, key), item
        yield from places(item, (*place, key))


def edited(node, place, value):
    if not place:
        return value
    other = copy.copy(node)
    other[place[0]] = edited(node[place[0]], place[1:], value)
    return other


@pytest.fixture
def model():
    """One with every part: an averaged member beside the core, a rival and a former plant."""
    model = streamgp.load(FORMATS / "version-1" / "changed_plant.model")
    averaged = streamgp.load(FORMATS / "version-1" / "integrating_averaged.model")
    shares = np.array([[0.75], [0.25]])
    weights = Weights(
        shares, np.array([[1.0], [0.0]]), np.array([0.5]), shares, Calibration.none(1)
    )
    install(model, [core_of(averaged)], weights, learned=True)
    rival = Entry(core_of(model).copy(), [], Weights.single(1), joined=model.stream.time)
    model.stream.outputs[0].pool.add([rival])
    return model


def test_every_part_resumes_exactly(model, tmp_path):
    resumed = loaded(manifest_of(model, tmp_path), tmp_path)
    for each in (model, resumed):
        each.learn(U, Y)
    assert state_of(resumed, tmp_path) == state_of(model, tmp_path)
    assert np.array_equal(resumed.forecast(U, return_std=True), model.forecast(U, return_std=True))


def test_a_family_from_outside_the_library_resumes_exactly(tmp_path):
    model, (u, y) = mixed("coupled"), coupled(300, 7)
    resumed = loaded(manifest_of(model, tmp_path), tmp_path)
    assert any(type(each) is ToyLearner for each in resumed.stream.leaders[0].members)
    for each in (model, resumed):
        each.learn(u, y)
    assert state_of(resumed, tmp_path) == state_of(model, tmp_path)
    assert np.array_equal(resumed.forecast(u), model.forecast(u))


def test_the_schema_is_documented_and_names_no_class(model, tmp_path):
    manifest = manifest_of(model, tmp_path)
    page = (FORMATS.parent.parent / "docs" / "model-file.md").read_text("utf-8")
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    kept = [p for p, _ in places(manifest) if p[0] != "search" and "options" not in p[:-1]]
    keys = {place[-1] for place in kept if not str(place[-1]).isdecimal()}
    assert keys - documented == set()
    text = state_of(model, tmp_path)["tree"].decode()
    assert not re.findall(r"[A-Z][a-z]\w+", text.replace("NaN", "").replace("Infinity", ""))


@pytest.mark.parametrize("search", [None, {"version": 999, "monitor": "something else"}])
def test_another_search_tier_is_rebuilt(search, tmp_path):
    model = Identifier().fit(*plant(600))
    rebuilt = loaded(manifest_of(model, tmp_path) | {"search": search}, tmp_path)
    forecasts = (each.forecast(U, return_std=True, pooled=False) for each in (rebuilt, model))
    assert np.array_equal(*forecasts)
    assert rebuilt.history == model.history
    rebuilt.learn(*plant(1000, 1))
    assert len(rebuilt.history) > len(model.history) and one_step_error(rebuilt) < 1.15 * NOISE


def test_unknown_keys_are_ignored_and_optional_ones_have_defaults(model, tmp_path):
    manifest = manifest_of(model, tmp_path)
    predictor = manifest["predictor"]
    predictor["units"], predictor["options"]["later"] = {"valve": np.ones(2)}, 1
    del predictor["frozen"], predictor["options"]["seed"], manifest["learning"]["history"]
    other = loaded(manifest, tmp_path)
    assert other.options == model.options and other.history == []
    assert np.array_equal(other.forecast(U), model.forecast(U))


MEMBER = "predictor", "ensemble", "members", 1
OUTPUT = *MEMBER, "arrays", "outputs", 0
CORE_TAPS = *MEMBER[:-1], 0, *OUTPUT[-3:], "prior", "window"


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ((*MEMBER, "family"), "later", "'later' member.*upgrade"),
        ((*MEMBER, "version"), 99, "version 99.*upgrade"),
        (
            (*OUTPUT, "gram"),
            np.zeros((2, 2)),
            "members/1/arrays: outputs/0/gram must have the shape",
        ),
        ((*MEMBER, "arrays", "state"), None, "state must be there"),
        ((*OUTPUT, "prior", "capacity"), 10**9, "capacity must be a whole number"),
        (CORE_TAPS, np.array([[2, 1, 0]]), "window must lie from"),
        (CORE_TAPS, np.array([[1.0, 1.0, 0.0]]), "window must be an array of int64"),
        (CORE_TAPS, np.array([[0, 0, 0]]), "no output at lag 0"),
        (CORE_TAPS, np.array([[1, 300, 0]]), "no lag beyond the 252 samples"),
        (("predictor", "live", "waiting"), np.zeros((256, 2)), "waiting must have the shape"),
        (("predictor", "live", "filled"), np.full((252, 2), np.nan), "filled must hold numbers"),
    ],
)
def test_a_refusal_names_its_cause(model, tmp_path, place, value, message):
    with pytest.raises(ValueError, match=message):
        loaded(edited(manifest_of(model, tmp_path), place, value), tmp_path)


def test_a_family_migrates_its_own_arrays(model, tmp_path, monkeypatch):
    manifest = manifest_of(model, tmp_path) | {"search": None}
    for owner in (manifest["predictor"], *manifest["learning"]["former"]):
        for member in owner["ensemble"]["members"]:
            member["arrays"] = {"wrapped": member["arrays"]}
    monkeypatch.setattr(MultiOutputLearner, "version", MultiOutputLearner.version + 1)
    monkeypatch.setattr(MultiOutputLearner, "migrate", lambda arrays, _: arrays["wrapped"])
    assert np.array_equal(loaded(manifest, tmp_path).forecast(U), model.forecast(U))


def corruptions(value):
    """Ways to get a value wrong."""
    if not isinstance(value, np.ndarray):
        shorter = [value[:-1], value * 2] if isinstance(value, list) else []
        return [None, -1, 0, 1, 300, 10**12, 0.5, np.nan, np.inf, True, "text", *shorter]
    wrong = [value[..., :-1], value[:-1], value[None], value.astype(np.float32), 0 * value, -value]
    for entry in (-2, 0, 249, 10**9) if value.dtype == int else (np.nan, np.inf, -1.0, 0.0, 1e9):
        for index in {0, value.size - 2, value.size - 1} & {*range(value.size)}:
            wrong.append(value.copy())
            wrong[-1].flat[index] = entry
    return wrong


def use(model):
    """Whatever it now predicts, nothing but a divergence may stop it."""
    model.summary()
    model.learn(U[:4], Y[:4])
    for call in (
        lambda: model.predict_one(0.5, return_std=True),
        lambda: model.simulate(U[:20], Y[:5], return_std=True),
        lambda: model.stepper().step(0.5),
    ):
        with suppress(DivergenceError):
            call()
    model.learn(U[4:], Y[4:])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_corrupt_value_is_refused_or_harmless(model, tmp_path):
    manifest, random, refused = manifest_of(model, tmp_path), np.random.default_rng(0), []
    # The first entry of a list stands for the rest, except that both members count.
    for place, value in places(manifest):
        if any(type(key) is int and key for key in place if place[:4] != MEMBER or key != 1):
            continue
        wrong = corruptions(value)
        try:
            other = loaded(edited(manifest, place, wrong[random.integers(len(wrong))]), tmp_path)
        except ValueError as error:
            assert re.search(r"edited\.model (is not|has)", str(error))
            refused.append(True)
        else:
            use(other)
            refused.append(False)
    assert len(refused) > 200 and 0.5 < np.mean(refused) < 1


def npy(shape, data=b"", kind="<f8"):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, dict(descr=kind, fortran_order=False, shape=shape))
    return header.getvalue() + data


def tree(**content):
    text = json.dumps({"format": "streamgp model", "version": 2} | content).encode()
    return npy((len(text),), text, "|u1")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"tree": tree(), "a": npy((10**7, 10**7))}, "its stated shape"),
        ({"tree": tree(), "a": npy((1,), bytes(8), "|O")}, "must hold numbers"),
        ({"tree": tree(a=[{"$array": "a"}] * 2), "a": npy((0,))}, "used twice"),
        ({"tree": npy((10**5,), b"[" * 10**5, "|u1")}, "recursion"),
        ({"a": npy((0,))}, "must have a tree"),
    ],
)
def test_an_absurd_archive_is_refused(members, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "absurd.model", "w") as file:
        for name, content in members.items():
            file.writestr(f"{name}.npy", content)
    with pytest.raises(ValueError, match=message):
        streamgp.load(tmp_path / "absurd.model")


def test_an_archive_that_would_grow_is_refused(tmp_path):
    np.savez_compressed(path := tmp_path / "bomb.npz", tree=np.zeros(10**6, np.uint8))
    with pytest.raises(ValueError, match="must not be compressed"):
        streamgp.load(path)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("tree.npy", tree())
        file.filelist *= 1000  # entries that share their bytes
    with pytest.raises(ValueError, match="larger than the file"):
        streamgp.load(path)

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamgp
from streamgp import Identifier, storage
from tests.plants import NOISE, one_step_error, plant, rms, state_of

U, Y = plant(2600)
RESUME = """
import sys, streamgp
from tests.plants import plant
u, y = plant(2600)
for path in sys.argv[1:]:
    model = streamgp.load(path)
    model.learn(u[model.n_samples :], y[model.n_samples :])
    model.save(path)
"""


def test_learning_resumes_in_a_new_process_as_if_unbroken(tmp_path):
    model, paths = Identifier(budget=12), []
    for stop in (0, 1, 3, 1500, 2600):
        model.learn(U[model.n_samples : stop], Y[model.n_samples : stop])
        paths.append(tmp_path / f"{stop}.model")
        model.save(paths[-1])
    subprocess.run([sys.executable, "-c", RESUME, *paths], check=True)
    for path in paths:
        resumed = streamgp.load(path)
        assert state_of(resumed, tmp_path) == state_of(model, tmp_path)
        assert (resumed.forecast(U[:9]) == model.forecast(U[:9])).all()


@pytest.fixture
def saved(tmp_path):
    model = Identifier()
    model.learn(U[:300], Y[:300])
    model.save(tmp_path / "plant.model")
    return tmp_path / "plant.model"


def test_a_damaged_file_is_refused_or_reads_the_same(saved, tmp_path):
    good, random = saved.read_bytes(), np.random.default_rng(0)
    expected = state_of(streamgp.load(saved), tmp_path)
    for content in (b"", b"u,y\n1,2\n", good[:100], good[: len(good) // 2], good[:-1]):
        saved.write_bytes(content)
        with pytest.raises(
            ValueError, match=r"plant\.model is not a streamgp model, or it is damaged"
        ):
            streamgp.load(saved)
    for place in random.integers(len(good), size=60):
        saved.write_bytes(good[:place] + bytes([good[place] ^ 0x55]) + good[place + 1 :])
        try:
            model = streamgp.load(saved)
        except ValueError as error:
            assert "damaged" in str(error)
        else:  # the byte was one of the archive's own spare ones
            assert state_of(model, tmp_path) == expected


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    tree = json.dumps({"format": "streamgp model", "version": 99}).encode()
    np.savez(tmp_path / "later.npz", tree=np.frombuffer(tree, np.uint8))
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        streamgp.load(tmp_path / "later.npz")


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space left"):
        Identifier().save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


FORMATS = Path(__file__).parent / "formats"


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
def test_every_released_format_opens_and_goes_on_learning(version):
    """Each file holds a simulated plant that changed shortly before it was saved."""
    model = streamgp.load(FORMATS / f"version-{version}.model")
    expected = json.loads((FORMATS / f"version-{version}.json").read_text())
    forecast = model.forecast(expected["u"], return_std=True, pooled=False)
    np.testing.assert_allclose(forecast, [expected["mean"], expected["std"]], rtol=1e-6)
    assert (model.input_names, model.n_samples, model.options.sample_time) == (
        ("valve",),
        2300,
        0.1,
    )
    model.learn(*plant(2000, 3, gain=2.0, shape=np.square))
    assert one_step_error(model, gain=2.0, shape=np.square) < 1.1 * NOISE


def check_folder(folder, tmp_path, refits=True):
    """Each model predicts as the release that saved it did, also after a second save."""
    expected, paths = np.load(folder / "expected.npz"), sorted(folder.glob("*.model"))
    assert len(paths) >= 6
    for path in paths:
        streamgp.load(path).save(tmp_path / "again.model")
        u = expected[f"{path.stem}.u"]
        for model in map(streamgp.load, (path, tmp_path / "again.model")):
            found = *model.simulate(u, return_std=True), model.forecast(u), model.n_samples
            for key, value in zip(("mean", "std", "forecast", "samples"), found, strict=True):
                wanted = expected[f"{path.stem}.{key}"]
                # The correction by late values is not saved, but fitted when it is asked for.
                close = 2e-3 if (path.stem, key) == ("late_values", "forecast") else 1e-9
                np.testing.assert_allclose(value, wanted, rtol=1e-9, atol=close, err_msg=path.name)
        # It learns a random run of itself: its weights move, and it stays as good.
        u, old = np.concatenate([u] * (600 // len(u) + 1)), streamgp.load(path)
        if not refits:
            model.freeze()
        model.learn(u, y := model.sample_paths(u, count=1)[0])
        assert model.n_samples == old.n_samples + len(u)
        ratio = rms((model.predict(u, y) - y)[50:]) / rms((old.predict(u, y) - y)[50:])
        assert np.all((ratio < 1.1) & (ratio != 1)), path.name


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
def test_each_kind_of_model_in_each_format_predicts_as_it_did(version, tmp_path):
    # A migration is tested through a refit too. On budgets this small, that can be luck.
    check_folder(FORMATS / f"version-{version}", tmp_path, refits=version < storage.VERSION)


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
def test_the_models_beside_the_records_predict_as_they_did(data_folder, tmp_path, version):
    if not (folder := data_folder.parent / "models" / f"version-{version}").is_dir():
        pytest.skip("there is no folder of saved models")
    check_folder(folder, tmp_path)


def test_format_1_keeps_its_retained_samples_and_its_history():
    model = streamgp.load(FORMATS / "version-1" / "saturating.model")
    u, y = plant(300)
    (segment,) = model.stream.kept.segments
    np.testing.assert_allclose(segment.values, np.column_stack([np.minimum(y, 0.6), u]), atol=1e-12)
    assert [entry.sample for entry in model.history] == [2, 4, 8, 16, 32, 64, 128, 256, 300]
    last = model.history[-1]
    assert last.reason == "request" and last.choices[0].p in last.choices[0].J


def test_a_private_attribute_is_no_part_of_the_file(saved, tmp_path, monkeypatch):
    start, expected = Identifier.__init__, state_of(streamgp.load(saved), tmp_path)

    def start_with_more(self):
        start(self)
        self._later = object()

    monkeypatch.setattr(Identifier, "__init__", start_with_more)
    assert state_of(streamgp.load(saved), tmp_path) == expected

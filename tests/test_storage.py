import json
import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import streamgp
from streamgp import Identifier, storage
from tests.plants import NOISE, one_step_error, plant, state_of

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


def test_the_saved_classes_are_those_of_the_current_format():
    released = json.loads((FORMATS / f"version-{storage.VERSION}.json").read_text())["fields"]
    assert {
        name: [f.name for f in fields(each)] for name, each in storage.CLASSES.items()
    } == released


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
def test_every_released_format_opens_and_goes_on_learning(version):
    """Each file holds a simulated plant that changed shortly before it was saved."""
    model = streamgp.load(FORMATS / f"version-{version}.model")
    expected = json.loads((FORMATS / f"version-{version}.json").read_text())
    forecast = model.forecast(expected["u"], return_std=True)
    np.testing.assert_allclose(forecast, [expected["mean"], expected["std"]], rtol=1e-6)
    assert (model.input_names, model.n_samples, model.options.sample_time) == (
        ("valve",),
        2300,
        0.1,
    )
    model.learn(*plant(2000, 3, gain=2.0, shape=np.square))
    assert one_step_error(model, gain=2.0, shape=np.square) < 1.1 * NOISE

"""Files are written whole or not at all."""

import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from streamgp import Identifier
from streamgp.cli.main import main
from streamgp.writing import write_text, writing
from tests.plants import plant

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX limits and permissions")

FULL_DISK = """
import resource, sys
import casadi, matplotlib.font_manager
from streamgp.cli.main import main

resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
for line in sys.argv[1:]:
    assert main(line.split()) == 1, line
"""
COMMANDS = {
    "old.model": "fit plant.csv -u 0 -y 1 -o",
    "old.csv": "simulate plant.model plant.csv -u 0 -y 1 -o",
    "old.html": "report plant.model plant.csv -u 0 -y 1 -o",
    "old.c": "export plant.model -o",
    "old.casadi": "export plant.model -o",
    "old.png": "select plant.csv -u 0 -y 1 --plot",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("plant.csv", np.column_stack(plant(300)), delimiter=",")
    Identifier().fit(*plant(300)).save("plant.model")
    return tmp_path


def test_a_full_disk_is_an_error_that_leaves_the_old_file(folder):
    pytest.importorskip("casadi"), pytest.importorskip("matplotlib")
    for name in COMMANDS:
        (folder / name).write_text("old")
    before, lines = sorted(folder.iterdir()), [f"{c} {name}" for name, c in COMMANDS.items()]
    result = subprocess.run([sys.executable, "-c", FULL_DISK, *lines], capture_output=True)
    assert result.returncode == 0, result.stderr
    for name in COMMANDS:
        assert f"File too large: '{name}'".encode() in result.stderr
        assert (folder / name).read_text() == "old"
    assert sorted(folder.iterdir()) == before


def test_casadi_opens_the_exported_function(folder):
    casadi = pytest.importorskip("casadi")
    assert main(["export", "plant.model", "-o", "plant.casadi"]) == 0
    assert casadi.Function.load("plant.casadi").name_out() == ["x_next", "y"]


def test_links_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    link.symlink_to("target")
    write_text(link, "first")
    (plain := tmp_path / "plain").touch()
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o640)
    write_text(link, "second")
    assert link.is_symlink() and target.read_text() == "second"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_an_interrupt_leaves_nothing_behind(tmp_path):
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "new") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text(pipe, "through")
        assert reader.read() == b"through" and pipe.is_fifo()


def test_standard_output_is_added_to_when_it_is_a_file(folder, capfd):
    os.write(1, b"before\n")
    assert main(["export", "plant.model", "--format", "c", "-o", "/dev/stdout"]) == 0
    out = capfd.readouterr().out
    assert out.startswith("before\n") and "stdout_step" in out

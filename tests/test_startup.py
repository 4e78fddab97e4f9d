"""What a new process has to compile, and where it may write."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import streamgp

PROGRAM = """
import sys, numba, numpy as np, streamgp, streamgp.identifier

def kernels():
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("streamgp")]
    found = (value for module in modules for value in vars(module).values())
    return {value for value in found if isinstance(value, numba.core.dispatcher.Dispatcher)}

def use(kind):
    u = (np.random.default_rng(0).normal(size=600) * 30).astype(kind)[::2]
    y = np.abs(np.roll(u, 1))
    y.flags.writeable = False
    model = streamgp.Identifier().fit(u, y)
    model.simulate(u, y[:5], return_std=True), model.predict(u, y, 3, True), model.predict_one(u[0])
    return sum(len(kernel.signatures) for kernel in kernels())

assert not any(kernel.signatures for kernel in kernels())
assert use(float) == use(np.float32) == use(np.int16)
assert not {"river", "matplotlib", "pandas"} & set(sys.modules)
print(sum(sum(kernel.stats.cache_misses.values()) for kernel in kernels()))
"""


def test_a_second_process_compiles_nothing():
    for _ in range(2):
        result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    assert result.stdout == "0\n"


READ_ONLY = """
import os, sys
import numba, numpy as np, scipy.linalg, threadpoolctl

if os.getuid() == 0:
    # Python itself may lie where only root can read, so drop the rights for writing alone.
    import tempfile
    def refuse(*args, **kwargs):
        raise PermissionError(13, "Permission denied")
    tempfile.TemporaryFile = os.makedirs = refuse
import streamgp
assert streamgp.__file__.startswith(os.getcwd())
model = streamgp.Identifier()
model.learn(np.arange(7.0), np.arange(7.0))
assert np.isfinite(model.predict([1.0], [1.0])).all()
"""


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions")
def test_a_read_only_install_with_no_home_works():
    with tempfile.TemporaryDirectory() as folder:
        package, ignored = Path(folder, "streamgp"), shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(streamgp.__file__).parent, package, ignore=ignored)
        for path in (package, *package.rglob("*")):
            path.chmod(0o555)
        settings = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
        command = [sys.executable, "-B", "-c", READ_ONLY]
        subprocess.run(command, cwd=folder, env=settings | {"HOME": "/nonexistent"}, check=True)
        assert not list(package.rglob("*.nbi"))


CALLER = """
from streamgp.callee import value
from streamgp.compiled import kernel

@kernel
def call():
    return value()
"""
CALLEE = "from streamgp.compiled import kernel\n\n@kernel\ndef value():\n    return {}\n"
CALL = "from streamgp.caller import call; print(call(), sum(call.stats.cache_hits.values()))"


@pytest.fixture
def package(tmp_path):
    """The package's top level, with a kernel that calls one in another file."""
    (package := tmp_path / "streamgp").mkdir()
    for path in Path(streamgp.__file__).parent.glob("*.py"):
        shutil.copy(path, package)
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))
    return package


def call(package):
    """The kernel's result in a new process, and whether it came from the cache."""
    settings = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    command = [sys.executable, "-B", "-c", CALL]
    result, cached = subprocess.check_output(command, cwd=package.parent, env=settings).split()
    return int(result), cached == b"1"


def test_old_kernels_neither_run_nor_pile_up_after_an_upgrade(package):
    assert call(package) == (1, False)
    old = set(package.rglob("*.nb?"))
    (package / "callee.py").write_text(CALLEE.format(2))
    assert call(package) == (2, False)
    new = set(package.rglob("*.nb?"))
    assert len(new) == len(old) > 0 and not new & old


@pytest.mark.parametrize("kind", ["nbi", "nbc"])
def test_a_damaged_cache_is_rebuilt(package, kind):
    call(package)
    for path in package.rglob(f"*.{kind}"):
        good = path.read_bytes()
        middle = len(good) // 2
        flipped = good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]
        path.write_bytes(good[:middle] if kind == "nbi" else flipped)
    assert [call(package), call(package)] == [(1, False), (1, True)]


INTERPRETED = """
import sys, numpy as np, streamgp
from streamgp.records.files import RecordReader
from tests.plants import plant, rms

np.savetxt(sys.argv[1], np.column_stack(plant(70)), delimiter=",", fmt="%.17g")
u, y = (each[:, 0] for each in RecordReader(sys.argv[1], [0], [1]).read())
assert np.array_equal((u, y), plant(70))
model = streamgp.Identifier(budget=12, input_lags=1, output_lags=2).fit(u, y)
mean, std = model.simulate(u, y[:5], return_std=True)
assert rms(mean - y) < 0.3 and rms(model.predict(u, y, 2, True)[0] - y) < 0.3 and (std > 0).all()
stepper = model.stepper(u[:5], y[:5])
np.testing.assert_allclose([stepper.step(value) for value in u[5:]], mean[5:], atol=1e-9)
np.testing.assert_allclose(model.predict_one(0.5), model.forecast([0.5])[0])
"""


def test_the_kernels_also_run_as_plain_python(tmp_path):
    command = [sys.executable, "-c", INTERPRETED, tmp_path / "plant.csv"]
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)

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

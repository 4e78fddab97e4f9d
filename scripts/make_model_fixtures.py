"""Write the saved models with which the tests pin a format version. All plants are simulated.

    python scripts/make_model_fixtures.py tests/formats          # version-N.model and .json
    python scripts/make_model_fixtures.py tests/formats --kinds  # version-N/, one of each kind

N is the format of the streamgp that is installed. Run this once, when a format is released: a
file that is written again no longer shows that old ones open.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import streamgp
from streamgp import Identifier, Isotropic, storage
from streamgp.distributed import fork


def plant(n, seed=0, shape=np.tanh, gain=1.0):
    random = np.random.default_rng(seed)
    u = random.uniform(-2, 2, n)
    drive = np.append(0.0, gain * shape(u[:-1])) + 0.05 * random.standard_normal(n)
    return u, lfilter([1.0], [1.0, -0.6, 0.1], drive)


def learned(model, u, y):
    model.learn(u, y)
    return model


def changed_plant():
    model = Identifier(budget=16, sample_time=0.1, input_names=["valve"])
    return learned(learned(model, *plant(1024)), *plant(1276, 1, np.square, 2.0))


def isotropic():
    kernel = Isotropic(memory=2, p=1, theta=(2.0, 1.0, 0.5, 0.01))
    return learned(Identifier(kernel=kernel, budget=16), *plant(150))


def forked():
    return learned(fork(Identifier(budget=12).fit(*plant(300))), *plant(150, 1))


def integrating_averaged():
    """The first of some short, noisy records whose model is an average."""
    for seed in range(100):
        u, y = plant(200, seed)
        noise = 0.3 * np.random.default_rng(seed).standard_normal(len(y))
        model = Identifier(integrator=True, input_lags=3, output_lags=3).fit(u, y.cumsum() + noise)
        if model.history[-1].choices[0].averaged > 1:
            return model
    raise SystemExit("no record gave an averaged model")


def saturating():
    u, y = plant(300)
    return Identifier(budget=12).fit(u, np.minimum(y, 0.6))


def two_outputs():
    (u, first), (v, second) = plant(300), plant(300, 1, np.abs)
    y = np.column_stack([first, 1000 * (second + np.append(0.0, first[:-1]))])
    y[100:103, 0] = np.nan
    model = Identifier(budget=12, output_names=["level", "flow"])
    return model.fit(np.column_stack([u, v]), y)


def state_space():
    u, y = plant(300)
    model = Identifier().fit(u, np.tanh(y) + 0.1 * np.random.default_rng(1).standard_normal(300))
    if "state_space" not in [member.family for member in model.members["y0"]]:
        raise SystemExit("the record gave no state-space member")
    return model


def write_kinds(folder):
    folder.mkdir(exist_ok=True)
    expected = {}
    kinds = changed_plant, isotropic, forked, integrating_averaged, saturating, two_outputs
    for make in (*kinds, state_space):
        make().save(path := folder / f"{make.__name__}.model")
        model = streamgp.load(path)
        u = np.random.default_rng(9).uniform(-2, 2, (30, len(model.input_names)))
        mean, std = model.simulate(u, return_std=True)
        found = dict(u=u, mean=mean, std=std, forecast=model.forecast(u), samples=model.n_samples)
        expected |= {f"{path.stem}.{key}": value for key, value in found.items()}
    np.savez(folder / "expected.npz", **expected)


def write_one(stem):
    model, u = changed_plant(), plant(8, 2)[0]
    model.save(stem.with_suffix(".model"))
    mean, std = model.forecast(u, return_std=True)
    expected = {"u": u.tolist(), "mean": mean.tolist(), "std": std.tolist()}
    stem.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kinds", action="store_true")
    given = parser.parse_args()
    (write_kinds if given.kinds else write_one)(given.folder / f"version-{storage.VERSION}")

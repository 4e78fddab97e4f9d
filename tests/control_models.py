"""Models of every kind, learned once for the tests of control, export and the report."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np

import streamgp
from tests import plants

HOSTILE = ["<b>x</b>", "=1+1", '*/ "q" ??/ \\ $\\frac$ 温度\n<script>alert(1)</script>']


def _scaled(n, seed):
    u, y = plants.plant(n, seed)
    return 0.01 * u + 3, 1000 * y - 500


def _feedthrough(n, seed):
    u, y = plants.plant(n, seed)
    return u, y + 0.7 * u + 0.3 * u**2


def _integrator(n, seed):
    u, y = plants.plant(n, seed)
    return u, np.cumsum(y)


def _saturating(n, seed):
    u, y = plants.plant(n, seed, shape=lambda u: u)
    return u, np.clip(y, -1.5, 2.0)


def _logistic(n, seed):
    y = [0.3 + 0.01 * seed]
    for _ in range(n - 1):
        y.append(3.8 * y[-1] * (1 - y[-1]))
    return None, y + 1e-3 * np.random.default_rng(seed).standard_normal(n)


def _hostile(n, seed):
    u, y = plants.coupled(n, seed)
    return u, y[:, 0]


KINDS = {
    "plain": (plants.plant, {"sample_time": 0.1}),
    "scaled": (_scaled, {}),
    "linear": (lambda n, seed: plants.plant(n, seed, shape=lambda u: u), {}),
    "coupled": (plants.coupled, {}),
    "feedthrough": (_feedthrough, {"feedthrough": True}),
    "integrator": (_integrator, {"integrator": True}),
    "saturating": (_saturating, {}),
    "no input": (_logistic, {}),
    # A stated kernel fixes the structure: 5 directions of z, and 4 delayed copies.
    "deep": (plants.plant, {"kernel": streamgp.Isotropic(memory=8, p=5), "budget": 100}),
    "sum": (plants.plant, {}),
    "constant": (lambda n, seed: (plants.plant(n, seed)[0], np.full(n, 2.0)), {}),
    "hostile": (_hostile, {"input_names": HOSTILE[:2], "output_names": HOSTILE[2:]}),
}


def record(kind, n=200):
    """(u, y) that the model has not seen."""
    return KINDS[kind][0](n, 1)


def _with_base(model, *kinds):
    """The model plus a little of some others, as release 0.1 saved its averages."""
    base = tuple(
        learned(kind).stream.model().members[0].posteriors[0].mean.times(0.05) for kind in kinds
    )
    learner = model.stream.leaders[0].core.learners[0]
    learner.structure = replace(learner.structure, base=base)
    model.freeze()
    model.new_record()
    model.learn(*plants.plant(600, 2))
    return model


@cache
def learned(kind):
    if kind == "sum":
        return _with_base(copy.deepcopy(learned("plain")), "deep", "linear", "feedthrough")
    make, options = KINDS[kind]
    return streamgp.Identifier(**options).fit(*make(1000, 0))


@cache
def unstable():
    u, y = np.random.default_rng(0).normal(size=100), np.zeros(100)
    for k in range(1, 100):
        y[k] = 1.05 * y[k - 1] + u[k - 1]
    return streamgp.Identifier().fit(u, y)

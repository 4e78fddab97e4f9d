"""A seeded family of simulated nonlinear plants, to test defaults on what nobody has tuned for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import butter, lfilter

from streamgp.compiled import Floats

KINDS = ("wiener", "hammerstein", "feedback", "bilinear", "dead time", "multivariable")
_NOISE_LEVELS = (0.0, 0.01, 0.05, 0.3)  # relative to the output's standard deviation
_LENGTHS = (500, 1500, 4000, 12_000)
_SETTLING = 300
_SHAPES: tuple[Callable[[Floats], Floats], ...] = (
    np.tanh,
    lambda x: np.clip(x, -0.8, 0.8),  # saturation
    lambda x: x - np.clip(x, -0.5, 0.5),  # dead zone
    lambda x: x + 0.4 * x**2,
    lambda x: x + 0.2 * x**3,
    lambda x: np.logaddexp(0.0, 3 * x) / 3,  # a soft diode
    np.abs,
    np.sin,
)
Random = np.random.Generator


class Plant(NamedTuple):
    """A simulated record: u (n, m) and y (n, q), with white noise on the measured output."""

    kind: str
    noise: float
    u: Floats
    y: Floats


def random_plant(seed: int) -> Plant:
    """The seed picks the kind in turn, and the rest at random."""
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    n, noise = int(random.choice(_LENGTHS)) + _SETTLING, float(random.choice(_NOISE_LEVELS))
    u = np.column_stack([_excitation(random, n) for _ in range(1 + (kind == "multivariable"))])
    y = _response(random, kind, u)[_SETTLING:]
    y = y + noise * y.std(axis=0) * random.standard_normal(y.shape)
    return Plant(kind, noise, u[_SETTLING:], y)


def _excitation(random: Random, n: int) -> Floats:
    """White noise, low-pass noise or random steps, with unit variance."""
    style = random.integers(3)
    if style == 0:
        return _unit(random.uniform(-1, 1, n))
    if style == 1:
        return _unit(lfilter(*butter(3, random.uniform(0.15, 0.6)), random.standard_normal(n)))
    return _unit(
        random.uniform(-1, 1, n)[np.cumsum(random.random(n) < random.uniform(0.1, 0.4)) - 1]
    )


def _response(random: Random, kind: str, u: Floats) -> Floats:
    shape, x = _shape(random), u[:, 0]
    if kind == "wiener":
        y = shape(_filtered(random, x))
    elif kind == "hammerstein":
        y = _filtered(random, shape(x))
    elif kind == "dead time":
        late = np.concatenate([np.zeros(random.integers(5, 60)), x])[: len(x)]
        y = _filtered(random, shape(_filtered(random, late) if random.random() < 0.5 else late))
    elif kind == "multivariable":
        first = _filtered(random, shape(x)) + 0.6 * _filtered(random, u[:, 1])
        second = _filtered(random, _shape(random)(_unit(first)) + u[:, 1])
        return np.column_stack([first, second])
    else:
        y = _recursion(random, kind, x)
    return y[:, None]


def _recursion(random: Random, kind: str, u: Floats) -> Floats:
    """A damped second-order plant with a stiffening spring, or with an input-output product."""
    radius, angle = random.uniform(0.5, 0.92), random.uniform(0.15, 1.2)
    a1, a2 = 2 * radius * np.cos(angle), -(radius**2)
    gain = 1.0 / lfilter([1.0], [1.0, -a1, -a2], u).std()
    strength, y = random.uniform(0.4, 1.0), np.zeros(len(u))
    for k in range(2, len(u)):
        if kind == "feedback":
            bend = -strength * (1 - a1 - a2) * (y[k - 1] - np.tanh(y[k - 1]))
        else:
            bend = strength * (1 - radius) * np.sin(angle) * y[k - 1] * u[k - 1]
        y[k] = a1 * y[k - 1] + a2 * y[k - 2] + gain * u[k - 1] + bend
    return y


def _filtered(random: Random, x: Floats) -> Floats:
    """Through a stable filter of order 1 to 3 with one sample of delay; unit variance."""
    order, poles = random.integers(1, 4), []
    if order != 2:
        poles.append(random.uniform(0.3, 0.95))
    if order > 1:
        pole = random.uniform(0.5, 0.93) * np.exp(1j * random.uniform(0.1, 1.3))
        poles += [pole, pole.conjugate()]
    numerator = np.append([0.0, 1.0], random.uniform(-0.6, 0.9, order - 1))
    return _unit(lfilter(numerator, np.poly(poles).real, x))


def _shape(random: Random) -> Callable[[Floats], Floats]:
    shape, stretch = _SHAPES[random.integers(len(_SHAPES))], random.uniform(0.7, 1.5)
    return lambda x: shape(stretch * x)


def _unit(x: Floats) -> Floats:
    return (x - x.mean()) / x.std()

"""A seeded family of simulated plants, to test defaults on what nobody has tuned for.

Inside a plant each signal is (n, 2): without noise, and with the process noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import butter, lfilter

from streamgp.compiled import Floats

KINDS = (
    *("wiener", "hammerstein", "feedback", "bilinear", "dead time", "multivariable"),
    *("linear", "lightly damped"),
)
EXCITATIONS = ("white", "low-pass", "random steps", "step test")
_NOISE_LEVELS = (0.0, 0.01, 0.05, 0.3)
_NOISE_POLES = (0.0, 0.0, 0.9, 0.99)
_OVERSAMPLING = (1, 1, 4, 10)
_LENGTHS = (500, 1500, 4000, 12_000)
_SETTLING = 300  # samples, before oversampling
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
    """A simulated record, and how it was made."""

    kind: str
    excitation: str
    oversampling: int  # by which the plant and its input are slowed down
    noise: float  # relative to the standard deviation of the signal that it is added to
    noise_pole: float  # of its first-order autoregression; zero for white noise
    process_noise: bool  # whether it is added to the plant's input, unseen, and not to its output
    u: Floats  # (n, m)
    y: Floats  # (n, q), as measured
    noise_free: Floats  # (n, q)


def random_plant(seed: int) -> Plant:
    """The seed picks the kind in turn, and the rest at random."""
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    excitation, n = str(random.choice(EXCITATIONS)), int(random.choice(_LENGTHS))
    level, pole = float(random.choice(_NOISE_LEVELS)), float(random.choice(_NOISE_POLES))
    rate, process = int(random.choice(_OVERSAMPLING)), bool(random.random() < 1 / 3)
    settling, signals = _SETTLING * rate, 1 + (kind == "multivariable")
    u = np.column_stack(
        [_excitation(random, excitation, settling, n, rate) for _ in range(signals)]
    )
    noise = lfilter([1.0], [1.0, -pole], random.standard_normal(u.shape), axis=0)
    noise *= level / noise[settling:].std(axis=0)
    drive = np.stack([u, u + process * noise * u[settling:].std(axis=0)], axis=2)
    clean, y = np.moveaxis(_response(random, kind, drive, rate)[settling:], 2, 0)
    if not process:
        y = clean + noise[settling:] * clean.std(axis=0)
    return Plant(kind, excitation, rate, level, pole, process, u[settling:], y.copy(), clean.copy())


def _excitation(random: Random, style: str, settling: int, n: int, rate: int) -> Floats:
    """settling + n samples with a variance of about one."""
    if style == "step test":
        return np.append(np.zeros(settling), _step_test(random, n))
    count = (settling + n) // rate + 1
    x = random.uniform(-1, 1, count)
    if style == "low-pass":
        band = random.uniform(0.15, 0.6) / rate
        x = lfilter(*butter(3, band), random.standard_normal(settling + n))
        return x / x.std()
    if style == "random steps":
        x = x[np.cumsum(random.random(count) < random.uniform(0.1, 0.4)) - 1]
    return np.repeat(x / x.std(), rate)[: settling + n]


def _step_test(random: Random, n: int) -> Floats:
    """A short rest, one to four steps in the first 70%, and in the last 30% one step back."""
    count = random.integers(1, 5)
    levels = random.uniform(0.7, 1.7, count) * (-1.0) ** np.arange(count)
    times = np.linspace(random.integers(5, 40), 0.7 * n, count, endpoint=False)
    steps = np.searchsorted([*times, 0.82 * n], np.arange(n), side="right")
    return np.array([0.0, *levels, random.uniform(0.0, 0.5) * levels[0]])[steps]


def _response(random: Random, kind: str, u: Floats, rate: int) -> Floats:
    """(n, q, 2) from u (n, m, 2)."""

    def filtered(x: Floats) -> Floats:
        return _filtered(random, x, rate)

    shape, x = _shape(random), u[:, 0]
    if kind == "linear":
        y = filtered(x)
    elif kind == "wiener":
        y = shape(filtered(x))
    elif kind == "hammerstein":
        y = filtered(shape(x))
    elif kind == "lightly damped":
        y = _modes(random, shape(x) if random.random() < 0.5 else x, rate)
    elif kind == "dead time":
        late = x[np.maximum(np.arange(len(x)) - random.integers(5, 60), 0)]
        y = filtered(shape(filtered(late) if random.random() < 0.5 else late))
    elif kind == "multivariable":
        first = filtered(shape(x)) + 0.6 * filtered(u[:, 1])
        return np.stack([first, filtered(_shape(random)(_unit(first)) + u[:, 1])], axis=1)
    else:
        y = _recursion(random, kind, x, rate)
    return y[:, None]


def _recursion(random: Random, kind: str, u: Floats, rate: int) -> Floats:
    """A damped second-order plant with a stiffening spring, or with an input-output product."""
    radius, angle = random.uniform(0.5, 0.92) ** (1 / rate), random.uniform(0.15, 1.2) / rate
    a1, a2 = 2 * radius * np.cos(angle), -(radius**2)
    gain = 1.0 / lfilter([1.0], [1.0, -a1, -a2], u[:, 0]).std()
    strength, y = random.uniform(0.4, 1.0), np.zeros(u.shape)
    factor = np.clip(u, -1.5, 1.5)  # a larger one, held for long, would make the plant unstable
    for k in range(2, len(u)):
        if kind == "feedback":
            bend = -strength * (1 - a1 - a2) * (y[k - 1] - np.tanh(y[k - 1]))
        else:
            bend = strength * (1 - radius) * np.sin(angle) * y[k - 1] * factor[k - 1]
        y[k] = a1 * y[k - 1] + a2 * y[k - 2] + gain * u[k - 1] + bend
    return y


def _filtered(random: Random, x: Floats, rate: int) -> Floats:
    """Through a stable filter of order 1 to 3."""
    order, poles = random.integers(1, 4), []
    if order != 2:
        poles.append(complex(random.uniform(0.3, 0.95)))
    if order > 1:
        pole = random.uniform(0.5, 0.93) * np.exp(1j * random.uniform(0.1, 1.3))
        poles += [pole, pole.conjugate()]
    return _from_rest(x, random.uniform(-0.6, 0.9, order - 1), np.array(poles) ** (1 / rate))


def _modes(random: Random, x: Floats, rate: int) -> Floats:
    """Through one to three modes side by side, with damping ratios of 0.5 to 5%."""
    total = np.zeros(x.shape)
    for frequency in random.uniform(0.1, 1.5, random.integers(1, 4)) / rate:
        pole = np.exp(frequency * (1j - 0.005 * 10 ** random.random()))
        total += random.uniform(0.3, 1) * _from_rest(x, np.zeros(0), np.array([pole, pole.conj()]))
    return total


def _from_rest(x: Floats, numerator: Floats, poles: np.ndarray) -> Floats:
    """A filter with one sample of delay that had settled at the first sample; unit variance."""
    return _unit(lfilter([0.0, 1.0, *numerator], np.poly(poles).real, x - x[0, 0], axis=0))


def _shape(random: Random) -> Callable[[Floats], Floats]:
    shape, gain = _SHAPES[random.integers(len(_SHAPES))], random.uniform(0.7, 1.5)
    return lambda x: shape(gain * x)


def _unit(x: Floats) -> Floats:
    """Standardised by the noise-free column, so that noise does not change the plant."""
    return (x - x[:, 0].mean()) / x[:, 0].std()

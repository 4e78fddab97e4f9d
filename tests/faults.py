"""Simulated plants and the troubles of the field. Each trouble gives an error and its limit.

The error is that of a free run on fresh inputs, against the plant without noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from streamgp import Identifier, distributed
from tests.plants import rms

NOISE = 0.02  # of the sensor


class Plant(NamedTuple):
    """A static nonlinearity and a filter. For the usual inputs, its output's std is about 0.8."""

    shape: Callable
    numerator: list[float]
    denominator: list[float]
    hold: int = 1  # samples for which its input keeps a value

    def inputs(self, n, random):
        return np.repeat(random.uniform(-2, 2, n // self.hold + 1), self.hold)[:n]

    def respond(self, u):
        return lfilter(self.numerator, self.denominator, self.shape(u))

    def measure(self, u, random):
        return self.respond(u) + NOISE * random.normal(size=len(u))

    def record(self, n, random):
        u = self.inputs(n, random)
        return u, self.measure(u, random)

    def error(self, model, u=None, gain=1.0, output=None):
        u = self.inputs(1500, np.random.default_rng(99)) if u is None else u
        y = gain * self.respond(u)
        if output is None:
            return rms((model.simulate(u, y[:100]) - y)[100:])
        return rms((model.simulate(u)[:, output] - y)[100:])


PLANTS = {
    "saturating": Plant(np.tanh, [0, 1], [1, -0.6, 0.1]),
    "resonant": Plant(lambda u: u + 0.2 * u**2, [0, 0.2, 0.1], [1, -1.2, 0.7]),
    "slow": Plant(lambda u: 1.5 * np.sin(0.8 * u), [0, 0, 0, 0, 0.2], [1, -0.8], hold=7),
}


def streamed(u, y):
    model = Identifier()
    model.learn(u, y)
    return model


def fitted(u, y):
    return Identifier().fit(u, y)


def in_parallel(u, y):
    return distributed.fit(u, y)


def noticed(model, words):
    return any(words in notice for notice in model.notices)


def new_region(plant, random, learn):
    plant = plant._replace(shape=lambda u: np.sin(u) + 0.1 * u**2)
    levels = np.repeat([0, 3, 6, 9], 4000)
    u = levels + 0.26 * plant.inputs(len(levels), random)
    model = learn(u, plant.measure(u, random))
    tests = (level + 0.26 * plant.inputs(1000, random) for level in (0, 3, 6, 9))
    return max(plant.error(model, each) for each in tests), 0.05


def set_point(plant, random, learn, n=100_000):
    u = np.append(plant.inputs(20_000, random), np.full(n, 0.5))
    y = plant.measure(u, random)
    y[20_000:] += 0.1 * np.sin(np.arange(n) / random.uniform(500, 3000))
    return plant.error(learn(u, y)), 0.02


def _dead_sensor(plant, random, learn, values):
    u, y = plant.record(30_000, random)
    y[-1500:] = values
    model = learn(u, y)
    assert noticed(model, "set aside") and model.n_skipped > 1000
    return plant.error(model), 0.02


def noisy_sensor(plant, random, learn):
    return _dead_sensor(plant, random, learn, NOISE * random.normal(size=1500))


def wandering_sensor(plant, random, learn):
    return _dead_sensor(plant, random, learn, lfilter([0.2], [1, -0.9], random.normal(size=1500)))


def sensor_on_a_rail(plant, random, learn):
    return _dead_sensor(plant, random, learn, -4.0)


def one_sensor_of_two(plant, random, learn):
    u, y = plant.record(12_000, random)
    other = PLANTS["saturating"]._replace(shape=np.sin)
    y = np.column_stack([y, other.measure(u, random)])
    y[-1500:, 0] = NOISE * random.normal(size=1500)
    model = learn(u, y)
    assert noticed(model, "y0: ") and not noticed(model, "y1: ")
    return max(plant.error(model, output=0), other.error(model, u[:1500], output=1)), 0.02


def spikes(plant, random, learn, share=0.05, signs=(-1, 1), n=12_000):
    u, y = plant.record(n, random)
    wrong = random.random(n) < share
    y[wrong] += random.uniform(5, 10, wrong.sum()) * random.choice(signs, wrong.sum())
    model = learn(u, y)
    assert noticed(model, "as outliers")
    return plant.error(model), 0.01


def spikes_on_one_side(plant, random, learn):
    return spikes(plant, random, learn, 0.02, (1,))


def rare_spikes(plant, random, learn):
    return spikes(plant, random, learn, 0.01)


def spikes_in_a_long_record(plant, random, learn):
    return spikes(plant, random, learn, n=50_000)


def bursts(plant, random, learn):
    u, y = plant.record(12_000, random)
    for start in random.integers(12_000, size=12):
        y[start : start + random.integers(4, 60)] += random.uniform(3, 8)
    return plant.error(learn(u, y)), 0.01


def large_signals(plant, random, learn):
    u = np.append(0.01 * plant.inputs(20_000, random), plant.inputs(1000, random))
    model = learn(u, plant.respond(u) + 0.001 * random.normal(size=len(u)))
    return max(plant.error(model), 10 * plant.error(model, u[:1500])), 0.03


def coarse_sensor(plant, random, learn):
    plant = plant._replace(numerator=[0, 0.01], denominator=[1, -0.99], hold=300)
    u = plant.inputs(12_000, random)
    step = np.ptp(y := plant.respond(u)) / 19
    model = learn(u, step * np.round(y / step))
    assert model.n_skipped == 0
    return plant.error(model, u[:6000]), step


def impulses(plant, random, learn):
    u = np.zeros(6000)
    u[np.array([700, 1900, 2800, 3700, 5100]) + random.integers(200, size=5)] = 2.0
    model = learn(u, plant.measure(u, random))
    assert model.n_skipped == 0
    pulse = 2.0 * (np.arange(130) == 105)
    return plant.error(model, pulse), 0.2 * rms(plant.respond(pulse)[100:])


def flat_start(plant, random, learn):
    u, y = plant.record(2500, random)
    fresh = learn(u[500:], y[500:])
    y[:500] = 7.0
    return plant.error(learn(u, y)), max(2 * plant.error(fresh), 0.01)


def slow_drift(plant, random, learn, n=300_000):
    u = plant.inputs(n, random)
    y = np.linspace(1, 1.5, n) * plant.respond(u) + NOISE * random.normal(size=n)
    return plant.error(learn(u, y), gain=1.5), 0.04


def held_values(plant, random, learn):
    u, y = plant.record(12_000, random)
    sparse = np.where(np.arange(12_000) % 20, np.nan, y)
    model = learn(u, np.repeat(y[::20], 20))
    assert noticed(model, "copies")
    return plant.error(model), max(2 * plant.error(learn(u, sparse)), 0.02)


TROUBLES = [
    new_region,
    set_point,
    noisy_sensor,
    wandering_sensor,
    sensor_on_a_rail,
    one_sensor_of_two,
    spikes,
    spikes_on_one_side,
    rare_spikes,
    spikes_in_a_long_record,
    bursts,
    large_signals,
    coarse_sensor,
    impulses,
    flat_start,
    slow_drift,
    held_values,
]

"""Small simulated plants, and helpers that many tests share."""

import numpy as np

NOISE = 0.05


def respond(u, noise=None, shape=np.tanh, gain=1.0):
    """y[k] = 0.6 y[k-1] - 0.1 y[k-2] + gain · shape(u[k-1]) + noise[k], from rest."""
    y = np.zeros(len(u) + 2)
    drive = np.append(0.0, gain * shape(u[:-1])) + (0.0 if noise is None else noise)
    for k in range(len(u)):
        y[k + 2] = 0.6 * y[k + 1] - 0.1 * y[k] + drive[k]
    return y[2:]


def plant(n, seed=0, **changes):
    """n samples of `respond` with u uniform on [-2, 2] and noise of std NOISE."""
    random = np.random.default_rng(seed)
    u = random.uniform(-2, 2, n)
    return u, respond(u, NOISE * random.standard_normal(n), **changes)


def coupled(n, seed=0):
    """Two inputs, and two outputs that drive each other, on scales 1 and 1,000."""
    random = np.random.default_rng(seed)
    u, noise, y = random.uniform(-1, 1, (n, 2)), 0.02 * random.normal(size=(n, 2)), np.zeros((n, 2))
    for k in range(1, n):
        y[k, 0] = 0.5 * y[k - 1, 0] + 0.6 * np.tanh(2 * y[k - 1, 1]) + u[k - 1, 0] + noise[k, 0]
        y[k, 1] = 0.3 * y[k - 1, 1] - 0.4 * y[k - 1, 0] + u[k - 1, 1] + noise[k, 1]
    return u, y * (1, 1000)


def rms(errors):
    return np.sqrt(np.nanmean(np.square(errors), axis=0))


def one_step_error(model, seed=99, **changes):
    u, y = plant(2000, seed, **changes)
    return rms((model.predict(u, y) - y)[50:])


def state_of(model, folder):
    """Everything that a saved model holds, as bytes by name."""
    model.save(folder / "state.model")
    with np.load(folder / "state.model") as archive:
        return {name: archive[name].tobytes() for name in archive}

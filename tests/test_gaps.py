"""Missing outputs, and the unseen samples before a record, on simulated plants."""

import numpy as np
import pytest
from scipy.signal import butter, cheby1, lfilter

from streamgp import Identifier
from tests.plants import rms
from tests.test_export import library, needs_cc, run_c

SMOOTH = {"butterworth": butter(5, 0.25), "chebyshev": cheby1(4, 1, 0.2)}


def smooth_plant(name, seed):
    """With so little noise on the output, its lags get large weights."""
    random = np.random.default_rng(seed)
    u = random.normal(size=1300)
    y = lfilter(*SMOOTH[name], u + 0.05 * random.normal(size=1300))
    y += 1e-4 * random.normal(size=1300)
    return Identifier().fit(u[:1000], y[:1000]), u[1000:], y[1000:]


def without_every(y, every):
    return np.where((np.arange(len(y)) % every == 0) & (np.arange(len(y)) >= 50), np.nan, y)


@pytest.mark.parametrize(("name", "seed"), [("butterworth", 1), ("chebyshev", 2)])
def test_later_measurements_correct_a_missing_output(name, seed):
    model, u, y = smooth_plant(name, seed)
    free = rms((model.simulate(u, y[:50]) - y)[50:])
    for every in (2, 3, 5):
        gappy = without_every(y, every)
        predicted, stepper = model.predict(u, gappy)[50:], model.stepper(u[:50], y[:50])
        assert rms(predicted - y[50:]) < free
        stepped = [stepper.step(*sample) for sample in zip(u[50:], gappy[50:], strict=True)]
        np.testing.assert_allclose(stepped, predicted, atol=1e-7)
    model.learn(u, without_every(y, 3))
    assert not any("outlier" in notice for notice in model.notices)


@needs_cc
def test_exported_c_corrects_a_missing_output(tmp_path):
    model, u, y = smooth_plant("butterworth", 3)
    gappy = without_every(y, 3)
    found, codes = run_c(library(model, tmp_path), u, gappy, len(y))
    assert not any(codes)
    np.testing.assert_allclose(found, model.predict(u, gappy), atol=1e-7)


@pytest.mark.parametrize(("seed", "known"), [(1, 2), (2, 3), (3, 5)])
def test_the_band_covers_after_a_short_start(seed, known):
    random = np.random.default_rng(seed)

    def swing():
        u, x = random.uniform(-1, 1, 40), np.zeros(40)
        x[:2] = random.uniform(-2, 2) + 0.3 * random.normal(size=2)
        for k in range(2, 40):
            x[k] = 1.6 * x[k - 1] - 0.75 * x[k - 2] - 0.1 * np.tanh(x[k - 1]) + 0.3 * u[k - 1]
        return u, x + 0.005 * random.normal(size=40)

    model, scores = Identifier().fit_records([swing() for _ in range(30)]), []
    for u, y in (swing() for _ in range(20)):
        mean, std = model.simulate(u, y[:known], return_std=True)
        scores.append(((mean - y)[known:], std[known:]))
    errors, stds = np.hstack(scores)
    assert np.mean(abs(errors) < 1.96 * stds) > 0.88 and rms(errors) < 0.1

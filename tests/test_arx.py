"""The linear baseline, the error indices and the simulated circuit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from streamgp.benchmarks.arx import ARX
from streamgp.benchmarks.circuit import diode
from streamgp.benchmarks.indices import error_indices
from streamgp.records.files import RecordReader


def white(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def coupled(u):
    """Two outputs that drive each other, on scales of 1 and 1,000."""
    y = np.zeros((len(u), 2))
    for t in range(2, len(u)):
        y[t] = [[0.5, 0.3], [-0.4, 0.6]] @ y[t - 1] + [u[t - 1, 0], u[t - 2, 1]]
    return y * [1, 1000] + 5


def test_several_inputs_and_outputs_are_recovered():
    u, other = white(1000, 2), white(300, 2, seed=1)
    simulated = ARX.fit(u, coupled(u)).simulate(other, coupled(other)[:20])
    assert_array_equal(simulated[:20], coupled(other)[:20])
    assert_allclose(simulated, coupled(other), atol=1e-5)


@pytest.mark.parametrize("lag", [0, 1, 40])
def test_the_orders_cover_the_dead_time(lag):
    u = white(4000)
    y = lfilter([0] * lag + [1], [1, -0.8], u)
    model = ARX.fit(u, y + 0.01 * white(4000, seed=1))
    assert model.orders.feedthrough == (lag == 0)
    assert error_indices(y[100:], model.simulate(u, y[:100])[100:]).rmse < 0.005


def test_no_input():
    y = lfilter([1], [1, -1.6, 0.9], white(3000))
    model = ARX.fit(None, y)
    assert_allclose(model.predict(None, y)[50:], 1.6 * y[49:-1] - 0.9 * y[48:-2], atol=0.5)
    assert model.simulate(None, y[:50], steps=70).shape == (70,)


def test_gaps_and_a_constant_input_do_no_harm():
    u = np.column_stack([white(3000), np.full(3000, 0.1)])
    y = lfilter([0, 1, 0.5], [1], u[:, 0])
    sparse = np.where(np.arange(3000) % 10, np.nan, y)
    u[1500] = np.nan
    simulated = ARX.fit(u, sparse).simulate(u)
    assert np.isfinite(simulated).all()
    assert_allclose(simulated[10:1500], y[10:1500], atol=1e-6)


def test_an_unstable_run_names_the_step():
    u = white(100)
    model = ARX.fit(u, lfilter([0, 1], [1, -1.05], u))
    with pytest.raises(ValueError, match="diverged at step"):
        model.simulate(white(20_000))


def test_it_matches_the_published_linear_baseline(data_folder):
    path = data_folder / "WienerHammerBenchMark.mat"
    u, y = RecordReader(path, ["uBenchMark"], ["yBenchMark"]).read()
    model, test = ARX.fit(u[5200:105200], y[5200:105200]), slice(105200, 184000)
    rmse = error_indices(y[test][50:], model.simulate(u[test], y[test][:50])[50:]).rmse
    assert rmse == pytest.approx(0.0434, rel=0.02)


def test_error_indices_by_hand():
    measured = [[0, 1, np.nan], [4, 1, np.nan], [np.nan, 1, np.nan]]
    indices = error_indices(measured, [[1, 0, 0], [3, 0, 0], [9, 0, 0]])
    nan = np.nan
    assert_allclose(indices, [[2, 3, 0], [0, 1, nan], [1, 0, nan], [1, 1, nan], [50, nan, nan]])


def test_the_diode_obeys_kirchhoff():
    source = np.linspace(-3, 3, 50)
    x = diode(source)
    assert_allclose((source - x) / 1e3, x / 1e4 + 2.5e-9 * np.expm1(x / 0.045), atol=1e-12)

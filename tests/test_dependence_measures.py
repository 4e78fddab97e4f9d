import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import stats
from scipy.signal import lfilter

from streamgp.dependence import (
    ContingencyCoefficient,
    CorrelationRatio,
    InformationCorrelation,
    MaximalCorrelation,
    MultipleDependence,
)

CONSISTENT = [MaximalCorrelation, InformationCorrelation, ContingencyCoefficient]
PAIRWISE = [*CONSISTENT, CorrelationRatio]
ALL = [*PAIRWISE, MultipleDependence]
N = 20_000
seeds = st.integers(0, 2**32)


def fed(kind, x, y, **options):
    statistic = kind(**options)
    statistic.update_many(x, y)
    return statistic


def measure(kind, x, y, **options):
    return fed(kind, x, y, **options).get()


def gaussian_pair(rho, count=N, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, count))
    return x, rho * x + np.sqrt(1 - rho**2) * noise


def awkward_pair(seed):
    """Any length, with ties, heavy tails and a nonlinear link."""
    rng = np.random.default_rng(seed)
    x, noise = rng.standard_t(2, size=(2, int(10 ** rng.uniform(0, 4))))
    return x.round(rng.integers(3)), (np.sin(x) + rng.random() * noise).round(rng.integers(3))


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("rho", [0.0, 0.3, -0.6, 0.9])
def test_a_gaussian_pair_gives_its_correlation(kind, rho):
    for seed in range(5):
        value = measure(kind, *gaussian_pair(rho, seed=seed))
        assert value == pytest.approx(abs(rho), abs=0.03 if rho else 0.07)


@pytest.mark.parametrize("kind", ALL)
def test_functions_that_pearson_misses(kind):
    rng = np.random.default_rng(0)
    normal, uniform = rng.normal(size=N), rng.uniform(-1, 1, N)
    assert measure(kind, normal, normal**2) > 0.95
    assert measure(kind, uniform, 5 * uniform**3 - 3 * uniform) > 0.95


@pytest.mark.parametrize("kind", ALL)
def test_sarmanov_density(kind):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-1, 1, (2, 3 * N))
    drawn = np.flatnonzero(2 * rng.random(3 * N) < 1 + (3 * x**2 - 1) * (3 * y**2 - 1) / 4)[:N]
    expected = 0.0 if kind is CorrelationRatio else 0.2
    assert measure(kind, x[drawn], y[drawn]) == pytest.approx(expected, abs=0.04)


@given(seeds, st.sampled_from(ALL))
def test_defined_and_between_zero_and_one(seed, kind):
    assert 0 <= measure(kind, *awkward_pair(seed)) <= 1


@given(seeds, st.sampled_from(CONSISTENT))
def test_symmetric(seed, kind):
    x, y = awkward_pair(seed)
    assert measure(kind, x, y) == pytest.approx(measure(kind, y, x), abs=1e-6)


@given(seeds, st.sampled_from([*CONSISTENT, MultipleDependence]))
def test_unchanged_by_increasing_maps(seed, kind):
    x, y = awkward_pair(seed)
    assert measure(kind, np.arcsinh(x), 1e6 * y**3) == pytest.approx(measure(kind, x, y), abs=1e-9)


@given(seeds, st.sampled_from(CONSISTENT))
def test_nearly_unchanged_by_a_map_that_reorders(seed, kind):
    x, y = gaussian_pair(0.6, seed=seed)
    # The jump of 1 / x falls inside a bin, which then mixes the two tails of x.
    assert measure(kind, 1 / x, -y) == pytest.approx(measure(kind, x, y), abs=0.06)


@given(seeds, st.sampled_from(CONSISTENT))
def test_near_zero_only_when_independent_and_near_one_for_a_function(seed, kind):
    rng = np.random.default_rng(seed)
    x, noise = rng.uniform(-1, 1, N), rng.standard_cauchy(N)
    assert measure(kind, x, noise) < 0.07
    assert measure(kind, x, x * noise) > 0.25
    assert measure(kind, x, np.polyval(rng.normal(size=4), x)) > 0.95


def test_discrete_signals_match_the_formulas():
    table = np.array([[0.3, 0.05, 0.05], [0.05, 0.2, 0.05], [0.1, 0.05, 0.15]])
    cells = np.random.default_rng(0).choice(9, 200_000, p=table.ravel())
    product = np.outer(table.sum(1), table.sum(0))
    square = ((table - product) ** 2 / product).sum()
    means = table @ np.arange(3) / table.sum(1)
    expected = [
        np.linalg.svd(table / np.sqrt(product))[1][1],
        np.sqrt(1 - np.exp(-2 * (table * np.log(table / product)).sum())),
        np.sqrt(square / (1 + square)),
        means[cells // 3].std() / (cells % 3).std(),
    ]
    assert [measure(k, cells // 3, cells % 3) for k in PAIRWISE] == pytest.approx(
        expected, abs=0.005
    )


def test_the_correlation_ratio_has_a_direction_and_ignores_an_offset():
    x, noise = gaussian_pair(0.0)
    assert measure(CorrelationRatio, x**2, x) < 0.07
    assert measure(CorrelationRatio, x, 1e9 + x + noise) == pytest.approx(0.707, abs=0.02)


@pytest.mark.parametrize("kind", ALL)
def test_ties_are_not_broken_by_time(kind):
    rng = np.random.default_rng(0)
    assert (
        measure(kind, rng.integers(3, size=N), lfilter([1], [1, -0.99], rng.normal(size=N))) < 0.05
    )


@pytest.mark.parametrize("kind", ALL)
def test_a_constant_gives_zero(kind):
    x = np.random.default_rng(0).normal(size=500)
    assert kind().get() == 0
    assert measure(kind, x, np.full(500, 0.1)) == measure(kind, np.full(500, 0.1), x) == 0


@pytest.mark.parametrize("kind", ALL)
def test_bins_follow_the_stream(kind):
    x, y = gaussian_pair(0.6)
    order = np.argsort(x)
    assert measure(kind, x[order], y[order]) == pytest.approx(0.6, abs=0.04)
    silent = np.r_[np.zeros(30_000), x]
    assert measure(kind, silent, silent**2) > 0.95


@pytest.mark.parametrize("kind", ALL)
def test_forgetting_follows_a_new_range_and_a_new_link(kind):
    statistic = fed(kind, *gaussian_pair(0.0), forgetting=0.999)
    x, y = gaussian_pair(0.8, 12_000, seed=1)
    statistic.update_many(x / 100 + 5, y)
    assert statistic.get() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("forgetting", [1.0, 0.999])
def test_chunks_reading_and_pickling_change_nothing(kind, forgetting):
    x, y = gaussian_pair(0.5, 9000)
    x[::50], y[7] = np.nan, np.inf
    statistic = kind(forgetting)
    for t in range(4500):
        statistic.update(x[t], y[t])
        if t % 1000 == 0:
            statistic.get()
    statistic = pickle.loads(pickle.dumps(statistic))
    statistic.update_many(x[4500:], y[4500:])
    complete = np.isfinite(x + y)
    assert statistic.get() == measure(kind, x[complete], y[complete], forgetting=forgetting)


@pytest.mark.parametrize("kind", ALL)
def test_memory_is_constant(kind):
    sizes = [len(pickle.dumps(fed(kind, *gaussian_pair(0.5, n)))) for n in (N, 10 * N)]
    assert sizes[1] < 1.01 * sizes[0]


@pytest.mark.parametrize("kind", PAIRWISE)
def test_is_a_river_statistic(kind):
    statistic = fed(kind, *gaussian_pair(0.5), forgetting=0.999)
    assert isinstance(statistic, stats.base.Bivariate)
    assert (statistic.clone().forgetting, statistic.clone().get()) == (0.999, 0)
    assert repr(statistic).startswith(f"{kind.__name__}: 0.")


def test_river_is_optional_and_not_imported_early():
    script = """
import sys
from streamgp import dependence
dependence.select_inputs(range(100), range(100))
statistic = dependence.MaximalCorrelation()
statistic.update_many(range(100), range(100))
assert statistic.get() > 0.99
assert "river" not in sys.modules and "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("kind", ALL)
def test_bad_input_is_refused_and_changes_nothing(kind):
    statistic = fed(kind, *gaussian_pair(0.5, 100))
    before = pickle.dumps(statistic)
    for x, y, cause in [([1, 2], [1], "samples"), (["a"], [1], "text"), ([[1, 2]], [1], "signal")]:
        with pytest.raises(ValueError, match=cause):
            statistic.update_many(x, y)
    with pytest.raises(ValueError, match="text"):
        statistic.update(1.0, "2")
    with pytest.raises(ValueError, match="forgetting"):
        kind(forgetting=0.01)
    assert pickle.dumps(statistic) == before


@pytest.mark.parametrize("inputs", [2, 5, 20])
def test_multiple_dependence_on_many_inputs(inputs):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(N, inputs)), rng.normal(size=N)
    linear = 0.6 * x.sum(1) / np.sqrt(inputs) + 0.8 * noise
    assert measure(MultipleDependence, x, linear) == pytest.approx(0.6, abs=0.03)
    assert measure(MultipleDependence, x, x[:, 0] * x[:, -1]) > 0.95
    assert measure(MultipleDependence, x, noise) < 0.07
    assert measure(MultipleDependence, x[:300], noise[:300]) < 0.2


def test_the_joint_form_sees_what_no_pair_shows():
    x = np.random.default_rng(0).choice([-1, 1], size=(5000, 3))
    parity = x.prod(1)
    assert measure(MultipleDependence, x[:, :2], parity) < 0.07
    assert measure(MultipleDependence, np.c_[parity, x], None) > 0.99
    statistic = fed(MultipleDependence, x[:, [0, 0]], x[:, 1])
    assert statistic.get() < 0.07 < 0.99 < statistic.joint()


@given(seeds, st.permutations(range(3)))
def test_the_joint_form_ignores_order(seed, order):
    x = np.c_[*gaussian_pair(0.5, 500, seed), np.random.default_rng(seed + 1).random(500)]
    expected = measure(MultipleDependence, x, None)
    assert measure(MultipleDependence, x[:, order], None) == pytest.approx(expected, abs=1e-6)

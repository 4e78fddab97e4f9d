import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import rankdata

from streamgp.dependence import LagTracker
from streamgp.dependence.lagged import block_sums, spectrum
from streamgp.dependence.ranks import mid_ranks, polynomials


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def smooth(rng, count, pole):
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=count + 1000))[1000:]


def tracked(u, y, max_lag=20, residual=None, **options):
    tracker = LagTracker(max_lag, **options)
    tracker.update_many(u, y, residual)
    return tracker


def pair_counts(tracker):
    return tracker._sums(0, 0).weights[0].round()


def test_polynomials_match_a_qr_factorisation(rng):
    values, roots = rng.normal(size=300).round(1), rng.uniform(0.1, 1, 300)
    q = np.linalg.qr(roots[:, None] * np.vander(rankdata(values) / 300, 5, increasing=True))[0]
    found = polynomials(mid_ranks(values), roots) / np.linalg.norm(roots)
    np.testing.assert_allclose(np.abs(found), np.abs(q.T), atol=1e-9)


def test_sums_match_plain_loops(rng):
    x, y = rng.normal(size=(2, 128))
    x[[5, 70]] = y[:9] = np.nan
    a, b = (polynomials(mid_ranks(v), np.linspace(0.5, 1, 128)) for v in (x, y))
    sums = block_sums([spectrum(a, 128)], spectrum(b, 128), 10)
    for lag in range(10):
        total = sum(np.outer(a[:, t - lag], b[:, t]) for t in range(lag, 128))
        np.testing.assert_allclose(sums.products[0, :, lag], total[1:, 1:].ravel(), atol=1e-4)
        assert sums.weights[0, lag] == pytest.approx(total[0, 0])


@pytest.mark.parametrize("rho", [0.3, 0.6, 0.9])
def test_the_score_of_a_gaussian_pair_is_its_correlation(rng, rho):
    u, noise = rng.normal(size=(2, 20_000))
    ranking = tracked(u, rho * np.roll(u, 3) + np.sqrt(1 - rho**2) * noise).ranking()
    assert ranking == [("u0", 3, pytest.approx(rho, abs=0.03))]


@pytest.mark.parametrize("pole", [0.0, 0.95])
@pytest.mark.parametrize("lag", [0, 12, 150])
def test_dead_time_behind_a_square(rng, lag, pole):
    u = smooth(rng, 5000, pole)
    tracker = tracked(u, np.roll(u, lag) ** 2 + 0.05 * rng.normal(size=5000), 200)
    assert tracker.ranking()[0][:2] == ("u0", lag)
    assert tracker.dead_time() == {"u0": lag}
    _, scores, thresholds, relevant = tracker.scores()
    np.testing.assert_array_equal(relevant, scores > thresholds)


def test_dead_times_of_real_records(data_folder):
    furnace = np.loadtxt(data_folder / "gas-furnace.csv", delimiter=",")
    assert tracked(*furnace.T).dead_time() == {"u0": 3}  # as Box and Jenkins found
    assert tracked(*np.loadtxt(data_folder / "daisy" / "dryer.dat").T).dead_time()["u0"] in (2, 3)


SIGNALS = {
    "autoregression": lambda rng, n: smooth(rng, n, 0.95),
    "random walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "resonance": lambda rng, n: lfilter([1], [1, -1.9, 0.98], rng.normal(size=n)),
    "rare pulses": lambda rng, n: np.convolve(rng.random(n) < 0.002, np.ones(20), "same"),
    "stretches": lambda rng, n: np.where(np.arange(n) % 257, smooth(rng, n, 0.95), np.nan),
}


@pytest.mark.parametrize("kind", SIGNALS)
@pytest.mark.parametrize(("count", "forgetting"), [(500, 1.0), (3000, 1.0), (5000, 0.998)])
def test_few_false_alarms(rng, kind, count, forgetting):
    records = ([SIGNALS[kind](rng, count) for _ in range(2)] for _ in range(100))
    assert sum("u0" in tracked(*r, 50, forgetting=forgetting).relevant_lags() for r in records) <= 5


def test_three_levels_are_unrelated_to_a_slow_output(rng):
    found = tracked(rng.integers(3, size=20_000), smooth(rng, 20_000, 0.99)).scores()
    assert found.scores[0].max() < 0.05
    assert not found.relevant[0].any()


def test_slow_signals_are_judged_by_their_innovations(rng):
    u, unrelated = rng.normal(size=(2, 600)).cumsum(1)
    tracker = tracked(np.c_[u, unrelated][4:], u[:-4] + 0.3 * rng.normal(size=596))
    assert set(tracker.relevant_lags()) == {"u0", "y0"}
    assert tracker.dead_time() == {"u0": 4}


def test_no_pair_spans_two_records(rng):
    """Each record's output repeats the end of the record before it, far from its own input."""
    u = rng.normal(size=(200, 30))
    y = np.roll(u, 30).reshape(u.shape)
    assert tracked(u.ravel(), y.ravel(), 40).ranking()[0][:2] == ("u0", 30)
    separate = LagTracker(40)
    for record in zip(u, y, strict=True):
        separate.update_many(*record)
        separate.new_record()
    assert separate.ranking() == []
    np.testing.assert_array_equal(pair_counts(separate), 200 * np.maximum(30 - np.arange(41), 0))
    marked = tracked(*(np.c_[v, np.full((200, 3), np.nan)].ravel() for v in (u, y)), 40)
    np.testing.assert_array_equal(marked.scores().scores, separate.scores().scores)


def test_a_missing_value_loses_only_its_own_pairs(rng):
    u, y = rng.normal(size=(2, 10_000))
    u[4000], y[500] = np.nan, np.inf
    np.testing.assert_array_equal(pair_counts(tracked(u, y)), 10_000 - np.arange(21) - 2)


def test_an_output_measured_every_tenth_sample(rng):
    u, y = rng.normal(size=5000), np.full(5000, np.nan)
    y[::10] = np.roll(u, 7)[::10] ** 2
    assert tracked(u, y).relevant_lags() == {"u0": [7]}


@pytest.mark.parametrize("quiet", [0.0, 1e-3])
def test_a_silent_start(rng, quiet):
    u = np.r_[quiet * rng.normal(size=5000), rng.normal(size=5000)]
    y = np.roll(u, 12) ** 2 + quiet * rng.normal(size=10_000)
    assert tracked(u, y).ranking()[0][:2] == ("u0", 12)
    assert tracked(np.zeros(5000), np.zeros(5000)).ranking() == []


def test_the_residual_shows_the_lag_that_a_model_lacks(rng):
    u = smooth(rng, 10_000, 0.9)
    missed = 0.2 * np.roll(u, 15) ** 2 + 0.1 * rng.normal(size=10_000)
    residual = np.where(np.arange(10_000) < 5000, np.nan, missed)
    tracker = tracked(u, np.roll(u, 3) + missed, residual=residual)
    for of_residual, lag in ((False, 3), (True, 15)):
        assert tracker.scores(residual=of_residual).scores[0].argmax() == lag
    assert 15 in tracker.relevant_lags(residual=True)["u0"]
    assert tracked(u, missed).ranking(residual=True) == []


@pytest.mark.parametrize("pole", [0.0, 0.8])
@pytest.mark.parametrize("change", [10_000, 12_000])
def test_forgetting_follows_a_lag_that_moves(rng, pole, change):
    u = smooth(rng, change + 3000, pole)
    y = np.r_[np.roll(u, 5)[:change], np.roll(u, 25)[change:]] ** 2 + 0.1 * rng.normal(size=len(u))
    assert tracked(u, y, 30).scores().scores[0].argmax() == 5
    assert tracked(u, y, 30, forgetting=0.999).scores().scores[0].argmax() == 25
    lags = tracked(u, y, 30, forgetting=0.998).relevant_lags()["u0"]
    assert 25 in lags and 5 not in lags


@pytest.mark.parametrize("forgetting", [1.0, 0.999, 0.9])
def test_chunks_reading_and_pickling_change_nothing(rng, forgetting):
    u, y, residual = rng.normal(size=(9000, 2)), *rng.normal(size=(2, 9000))
    u[100, 0] = u[4060:4064] = y[4060:4064] = residual[:50] = np.nan
    whole, pieces = (
        tracked(u, y, 20, residual, forgetting=forgetting),
        LagTracker(20, forgetting=forgetting),
    )
    for t in range(4500):
        pieces.update(u[t], y[t], residual[t])
        if t % 1000 == 0:
            pieces.ranking()
    pieces = pickle.loads(pickle.dumps(pieces))
    for t in range(4500, 9000, 7):
        pieces.update_many(u[t : t + 7], y[t : t + 7], residual[t : t + 7])
    for of_residual in (False, True):
        np.testing.assert_equal(*(tuple(t.scores(residual=of_residual)) for t in (whole, pieces)))


def test_units_do_not_matter(rng):
    u = smooth(rng, 3000, 0.9)
    y = np.roll(u, 6) + rng.normal(size=3000)
    plain, scaled = tracked(u, y), tracked(1e-30 * u, 1e30 * (y + 1000))
    np.testing.assert_allclose(plain.scores().thresholds, scaled.scores().thresholds, atol=1e-4)
    assert plain.dead_time() == scaled.dead_time()


def test_memory_is_constant(rng):
    sizes = [len(pickle.dumps(tracked(*rng.normal(size=(2, n))))) for n in (10_000, 200_000)]
    assert sizes[1] < 1.01 * sizes[0]


def test_names_and_several_outputs(rng):
    u = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["valve", "pump"])
    y = pd.DataFrame({"level": u["pump"].shift(2), "flow": u["valve"].shift(5).abs()})
    tracker = tracked(u[:500], y[:500])
    tracker.update_many(u[500:1000][["pump", "valve"]], y[500:1000])
    for row, outputs in zip(u[1000:].to_dict("records"), y[1000:].to_numpy(), strict=True):
        tracker.update(dict(reversed(row.items())), outputs)
    np.testing.assert_array_equal(tracker.scores(1).scores, tracked(u, y).scores("flow").scores)
    assert tracker.relevant_lags("level") == {"pump": [2]}
    assert tracker.relevant_lags("flow") == {"valve": [5]}
    with pytest.raises(ValueError, match="level"):
        tracker.ranking()


def test_no_input():
    y = [0.3]
    for _ in range(2000):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    tracker = tracked(None, y)
    assert tracker.ranking()[0][:2] == ("y0", 1)
    assert tracker.dead_time() == {}


@pytest.mark.parametrize("count", [0, 1, 5, 15])
def test_a_few_samples_prove_nothing(count):
    assert tracked(np.arange(count), np.arange(count)).ranking() == []


def test_bad_input_is_refused_and_changes_nothing(rng):
    tracker = tracked(*rng.normal(size=(2, 100)))
    before = pickle.dumps(tracker)
    for arguments, cause in [
        (([1, 2], [1]), "u has 2 samples"),
        (([[1, 2]], [1]), "u has 2 signals"),
        (({"other": [1]}, [1]), "other"),
        (([1], [1], [1, 2]), "residual"),
        (([1], ["a"]), "text"),
    ]:
        with pytest.raises(ValueError, match=cause):
            tracker.update_many(*arguments)
    assert pickle.dumps(tracker) == before
    for option in ({"max_lag": -1}, {"max_lag": 10**9}, {"forgetting": 2}, {"false_alarms": 0}):
        with pytest.raises(ValueError, match=next(iter(option))):
            LagTracker(**option)
    with pytest.raises(ValueError, match="no samples"):
        LagTracker().scores()

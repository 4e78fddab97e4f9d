"""What must hold however a record is fed to an Identifier."""

import pickle
import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from streamgp import Identifier, load
from streamgp.models.core import Trust
from streamgp.models.lag_gp.state import LagState
from tests.plants import NOISE, coupled, one_step_error, plant, respond, rms, state_of
from tests.pools import core_of


def learned(u, y, chunk=None, **options):
    model, chunk = Identifier(**options), chunk or len(y)
    for start in range(0, len(y), chunk):
        model.learn(u[start : start + chunk], y[start : start + chunk])
    return model


def test_the_plant_is_learned_down_to_its_noise():
    model = learned(*plant(3000))
    assert one_step_error(model) < 1.05 * NOISE
    lags = model.relevant_lags["y0"]
    assert 1 in lags["u0"] and {1, 2} <= {*lags["y0"]} and len(lags["u0"] + lags["y0"]) < 12


def test_the_history_says_when_and_what_was_chosen():
    model = learned(*plant(1100))
    model.refit()
    assert [entry.sample for entry in model.history] == [2, 8, 32, 128, 256, 512, 1024, 1100]
    entry = model.history[-1]
    assert (entry.reason, entry.outcome) == ("request", "adopted")
    choice = entry.choices[0]
    assert choice.p >= 1 and choice.J[choice.p] < choice.J[0] - 500


def test_the_chunk_size_changes_nothing(tmp_path):
    u, y = plant(1500)
    y[700], u[900], y[1100] = np.nan, np.nan, 50.0
    whole = state_of(learned(u, y), tmp_path)
    assert state_of(learned(u, y, 7), tmp_path) == whole
    assert state_of(learned(u, y, 1), tmp_path) == whole
    model = Identifier()
    for sample in zip(u.tolist(), y.tolist(), strict=True):
        model.learn_one(*sample)
    assert state_of(model, tmp_path) == whole


@pytest.mark.parametrize("source", [plant, coupled])
def test_the_one_sample_path_gives_the_block_paths_model(source):
    u, y = source(1400)
    core = core_of(learned(u[:1024], y[:1024]))
    for learner in core.learners:  # with room, so that no window has to be evicted
        learner.structure = replace(learner.structure, capacity=4 * learner.structure.capacity)
        learner.active = learner.active.copy(learner.structure.capacity)
    record = np.column_stack([y, u])
    record[1200:] *= 1.5  # new windows are admitted on the way
    record[1300, 0], record[1350, -1] = np.nan, np.nan

    start = core.model()
    trust, moments = [Trust()] * len(start.outputs), np.zeros((1400, len(start.outputs), 3))
    live = core.live(start, start.after(record[:1024]), record, record[:1024], trust, moments)
    by_sample = live.snapshot(1400)[0]
    core.absorb(record, 1024, 1024, 1.0)
    by_block = core.model()
    sizes = [sum(p.active.size for p in each.posteriors) for each in (start, by_sample, by_block)]
    assert sizes[0] < sizes[1] == sizes[2]
    state = LagState.exactly(record[:200])
    moments = [each.moments(state, record[200:1290]) for each in (by_sample, by_block)]
    results = [(mean, np.sqrt(variance)) for mean, variance in moments]
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-4)


def test_asking_changes_nothing(tmp_path):
    u, y = plant(1300)
    quiet, asked = Identifier(), Identifier()
    for start in range(0, 1300, 100):
        for model in (quiet, asked):
            model.learn(u[start : start + 100], y[start : start + 100])
        asked.predict(50 * u[:80], 50 * y[:80], horizon=3, return_std=True)
        asked.simulate(10 * u[:80], y[:5], return_std=True)
        asked.forecast(u[:5], return_std=True)
        asked.sample_paths(u[:5], count=2)
        asked.predict_one(100.0)
    assert state_of(asked, tmp_path) == state_of(quiet, tmp_path)
    assert asked.predict_one(0.3, return_std=True) == quiet.predict_one(0.3, return_std=True)


def test_memory_levels_off_over_a_million_samples_with_gaps_idling_and_repeats():
    u, y = plant(50_000)
    u[5000:9000], y[5000:9000] = 0.0, 0.0
    u[20_000:21_000], y[20_000:21_000] = u[19_999], y[19_999]
    y[::997], u[30_000:30_050] = np.nan, np.nan
    model, sizes, traced = Identifier(), [], []
    for lap in range(20):
        if lap == 8:  # tracing is slow
            tracemalloc.start()
        model.learn(u, y)
        assert np.isfinite(model.forecast(u[:10], return_std=True)).all()
        sizes.append(len(pickle.dumps(model)))
        traced.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # A refit may choose a larger model than the last, and the next one a smaller.
    assert np.median(sizes[10:]) < 1.3 * max(sizes[:5]) and max(sizes) < 1.5 * max(sizes[:5])
    assert traced[-1] < max(traced[:10]) + 1e6
    assert one_step_error(model) < 1.5 * NOISE


def test_predictions_are_useful_from_the_first_samples():
    u, y = plant(40)
    model, errors = Identifier(), []
    model.learn_one(u[0], y[0])
    for now, measured in zip(u[1:], y[1:], strict=True):
        errors.append(model.predict_one(now) - measured)
        model.learn_one(now, measured)
    assert rms(errors[10:]) < 0.5 * y.std()


def test_no_window_spans_two_records():
    model = Identifier()
    for seed in range(12):
        u, y = plant(160, seed)
        model.learn(u[10:], y[10:] + 30 * (-1) ** seed * respond(np.eye(160)[9], shape=abs)[10:])
        model.new_record()
    assert model.n_skipped == 0
    assert one_step_error(model) < 1.15 * NOISE


@pytest.mark.parametrize("where, count", [("y", 1), ("u", 1), ("both", 10), ("infinity", 1)])
def test_only_windows_that_touch_a_gap_are_skipped(where, count):
    u, y = plant(2500)
    model = learned(u[:2100], y[:2100])
    lags, gap = model.relevant_lags["y0"], np.arange(2200, 2200 + count)
    touched = set()
    if where != "u":
        y[gap] = np.inf if where == "infinity" else np.nan
        touched |= {t + lag for t in gap for lag in [0, *lags["y0"]]}
    if where in ("u", "both"):
        u[gap] = np.nan
        touched |= {t + lag for t in gap for lag in lags["u0"]}
    rows = model.stream.model().members[0].posteriors[0].rows
    model.learn(u[2100:], y[2100:])
    assert (model.n_samples, model.n_skipped) == (2500, len(touched))
    assert model.stream.model().members[0].posteriors[0].rows == rows + 400 - len(touched)
    assert one_step_error(model) < 1.05 * NOISE


@pytest.mark.parametrize("at", [3, 100, 1500, 2900])
@pytest.mark.parametrize("signal, size", [(1, 1e6), (1, 20.0), (0, 1e6)])
def test_a_wild_outlier_does_no_lasting_harm(at, signal, size):
    signals = plant(3000)
    signals[signal][at] += size
    model = learned(*signals)
    assert one_step_error(model) < 1.1 * NOISE
    assert model.predict_one(0.0, return_std=True, pooled=False)[1] < 1.2 * NOISE
    assert model.predict_one(0.0, return_std=True)[1] < 1.4 * NOISE


@pytest.mark.parametrize("signal", [0, 1])
@pytest.mark.parametrize(
    "length, value", [(2, 10.0), (80, -9999.0), (1500, -9999.0), (900, np.nan)]
)
def test_a_sensor_that_fails_for_a_while_does_no_harm(signal, length, value):
    signals = plant(6000)
    signals[signal][1500 : 1500 + length] = value
    assert one_step_error(learned(*signals)) < 1.1 * NOISE


def test_a_frozen_output_is_a_gap_and_no_new_plant():
    u, y = plant(4000)
    y[3000:] = y[2999]
    model = Identifier().fit(u, y)
    assert model.n_skipped > 900 and one_step_error(model) < 1.1 * NOISE


@pytest.mark.parametrize("signal", [0, 1])
def test_a_signal_that_starts_late_is_used_soon(signal):
    signals = plant(19_000)
    signals[signal][:17_000] = np.nan
    assert one_step_error(learned(*signals)) < 1.1 * NOISE


def test_fit_uses_an_input_that_was_lost_on_the_way():
    u, y = plant(4000)
    u[1500:] = np.nan
    assert one_step_error(Identifier().fit(u, y)) < 1.1 * NOISE


def test_a_short_experiment_after_long_noisy_idling_is_learned():
    zeros = np.zeros(9000)
    model = learned(zeros, respond(zeros, NOISE * np.random.default_rng(1).normal(size=9000)))
    model.learn(*plant(600))
    assert one_step_error(model) < 1.1 * NOISE


@pytest.mark.parametrize("gain", [2.0, 100.0])
def test_a_start_up_phase_is_dropped(gain):
    model = learned(*plant(200))
    model.learn(*plant(3000, 1, gain=gain, shape=np.sin))
    assert one_step_error(model, gain=gain, shape=np.sin) < 1.1 * NOISE


def test_a_sharp_edge_is_no_new_plant():
    for seed in range(3):
        model = learned(*plant(8000, seed, shape=np.sign))
        assert "new plant" not in [entry.outcome for entry in model.history]


def test_after_a_passing_upset_the_earlier_data_count_again():
    model = learned(*plant(6000))
    model.learn(*plant(1500, 1, gain=2.0, shape=np.square))
    assert "new plant" in [entry.outcome for entry in model.history]
    model.learn(*plant(1100, 2))
    assert model.stream.model().members[0].posteriors[0].rows > 6000
    assert one_step_error(model) < 1.05 * NOISE


@pytest.mark.parametrize("before", [1000, 4000, 40_000])
@pytest.mark.parametrize(
    "changes", [{"gain": 2.0, "shape": np.square}, {"gain": 1.2, "shape": np.sin}]
)
def test_a_changed_plant_is_relearned_within_3000_samples(before, changes):
    model = learned(*plant(before))
    model.learn(*plant(3000, 1, **changes))
    assert one_step_error(model, **changes) < 1.5 * NOISE
    assert "new plant" in [entry.outcome for entry in model.history]


def test_a_lag_that_moves_is_found_again():
    random = np.random.default_rng(0)
    u = random.uniform(-2, 2, 9000)
    y = np.append(np.roll(u, 3)[:6000], np.roll(u, 40)[6000:]) ** 2 + NOISE * random.normal(
        size=9000
    )
    model = learned(u, y, forgetting=0.999)
    assert 40 in model.relevant_lags["y0"]["u0"]
    assert rms((model.predict(u, y) - y)[-1000:]) < 1.5 * NOISE


def test_more_noise_widens_the_bands_and_is_no_new_plant():
    u, random = plant(12_000)[0], np.random.default_rng(1)
    y = respond(
        u, random.normal(size=12_000) * np.where(np.arange(12_000) < 6000, NOISE, 4 * NOISE)
    )
    model = learned(u, y)
    assert "new plant" not in [entry.outcome for entry in model.history]
    for pooled, tolerance in ((False, 0.15), (True, 0.25)):  # the pool's follows a few errors
        std = model.predict_one(0.0, return_std=True, pooled=pooled)[1]
        assert std == pytest.approx(4 * NOISE, rel=tolerance)


@pytest.mark.parametrize("idle_noise", [0.0, NOISE])
def test_forgetting_does_not_wind_up_while_idle(idle_noise):
    model, zeros = learned(*plant(3000), forgetting=0.998), np.zeros(10_000)
    random = np.random.default_rng(0)
    for _ in range(10):
        model.learn(zeros, respond(zeros, idle_noise * random.normal(size=10_000)))
        posterior = model.stream.model().members[0].posteriors[0]
        information = posterior.factor.T @ posterior.factor
        spread = np.linalg.inv(information).diagonal() * posterior.structure.ridge(
            posterior.active.size
        )
        assert spread.max() <= 1 + 1e-6  # posterior over prior variance
    model.learn(*plant(2000, 1))
    assert one_step_error(model) < 1.1 * one_step_error(learned(*plant(2000, 1), forgetting=0.998))


@pytest.mark.parametrize("noise", [0.0, 1e-3])
def test_silence_before_and_after_leaves_no_mark(noise):
    random, (u, y) = np.random.default_rng(0), plant(2000)
    model = Identifier()
    for signals in (
        noise * random.normal(size=(2, 5000)),
        (u, y),
        noise * random.normal(size=(2, 70_000)),
    ):
        model.learn(*signals)
    assert one_step_error(model) < 1.05 * NOISE
    model.refit()  # it also fits the noisy silence, in which the plant seems to have no gain
    assert one_step_error(model) < 1.15 * NOISE


def test_a_frozen_model_learns_but_does_not_refit():
    u, y = plant(5000)
    model = learned(u[:600], y[:600])
    model.freeze()
    refits, rows = len(model.history), model.stream.model().members[0].posteriors[0].rows
    model.learn(u[600:], y[600:])
    assert len(model.history) == refits
    assert model.stream.model().members[0].posteriors[0].rows == rows + 4400
    model.freeze(False)
    model.learn(u[:300], y[:300])
    assert len(model.history) == refits + 1


def test_a_stated_period_bounds_the_distance_between_refits():
    samples = [entry.sample for entry in learned(*plant(4000), refit_period=512).history]
    assert samples[-4:] == [2048, 2560, 3072, 3584]


def test_background_refits_reach_the_same_accuracy():
    u, y = plant(6000)
    model = Identifier(background=True)
    for start in range(0, 6000, 100):
        model.learn(u[start : start + 100], y[start : start + 100])
        time.sleep(0.02)
        model = pickle.loads(pickle.dumps(model)) if start == 1000 else model
    assert one_step_error(model) < 1.15 * NOISE


def test_an_input_can_be_added_in_mid_stream():
    u, y = plant(5000)
    model = learned(np.ones(2000), y[:2000])
    model.add_inputs(["valve"])
    model.learn(np.column_stack([np.ones(3000), u[2000:]]), y[2000:])
    assert 1 in model.relevant_lags["y0"]["valve"]
    assert rms((model.predict(np.column_stack([np.ones(5000), u]), y) - y)[50:]) < 1.2 * NOISE


@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_constant_record_is_predicted(value):
    model = Identifier().fit(np.ones(700), np.full(700, value))
    np.testing.assert_allclose(model.simulate(np.ones(20), [value]), value, atol=1e-6)


@pytest.mark.parametrize("challenger_is_better", [True, False])
def test_a_challenger_takes_over_only_if_it_wins(challenger_is_better, tmp_path):
    good, poor = learned(*plant(1024)), learned(*plant(1024), budget=4)
    model, rival = (poor, good) if challenger_is_better else (good, poor)
    output, challenger = model.stream.outputs[0], rival.stream.leaders[0]
    output.schedule.due, model.history[-1].outcome = 10**9, "on trial"
    output.leader.refit, challenger.deficit = -1, 0.3
    output.pool.add([challenger])
    u, y = plant(3000, 1)
    model.learn(u[:200], y[:200])
    assert model.history[-1].outcome == "on trial"

    model.save(tmp_path / "trial.model")
    resumed = load(tmp_path / "trial.model")
    for each in (model, resumed):
        each.learn(u[200:], y[200:])
    assert state_of(resumed, tmp_path) == state_of(model, tmp_path)
    outcome = "won its trial" if challenger_is_better else "kept the old model"
    assert model.history[-1].outcome == outcome
    assert one_step_error(model) < 1.1 * NOISE

"""A stream keeps what it has learned through faults, set points and changes of plant."""

import pickle

import numpy as np
import pytest
from scipy.signal import butter, lfilter

from streamgp import Identifier, distributed, load
from streamgp.benchmarks.plants import read_record
from streamgp.online.change import ChangeTest
from streamgp.online.ledger import MOST_EVENTS, MOST_RANGES, Ledger
from tests import faults
from tests.faults import NOISE, PLANTS, fitted, in_parallel, noticed, streamed
from tests.plants import rms, state_of

PLANT = PLANTS["saturating"]
CASES = [
    (faults.new_region, "saturating", streamed),
    (faults.set_point, "slow", streamed),
    (faults.noisy_sensor, "saturating", fitted),
    (faults.wandering_sensor, "slow", streamed),
    (faults.wandering_sensor, "resonant", fitted),
    (faults.sensor_on_a_rail, "resonant", streamed),
    (faults.one_sensor_of_two, "saturating", streamed),
    (faults.spikes, "saturating", streamed),
    (faults.spikes_on_one_side, "slow", streamed),
    (faults.spikes_in_a_long_record, "resonant", in_parallel),
    (faults.bursts, "slow", streamed),
    (faults.large_signals, "resonant", fitted),
    (faults.coarse_sensor, "saturating", streamed),
    (faults.impulses, "resonant", streamed),
    (faults.impulses, "saturating", fitted),
    (faults.flat_start, "saturating", fitted),
    (faults.held_values, "saturating", streamed),
    (faults.flat_start, "saturating", streamed),
]


@pytest.mark.parametrize(("trouble", "plant", "learn"), CASES)
def test_a_trouble_does_no_harm(trouble, plant, learn):
    seed = CASES.index((trouble, plant, learn))  # scripts/sweep_faults.py runs more of them
    error, limit = trouble(PLANTS[plant], np.random.default_rng(seed), learn)
    assert error < limit


@pytest.mark.parametrize(
    ("trouble", "plant", "learn", "seed"),
    [
        pytest.param(faults.spikes, "slow", streamed, 102, id="spikes within the first lags"),
        pytest.param(faults.bursts, "saturating", streamed, 101, id="a burst learned by heart"),
        pytest.param(faults.flat_start, "saturating", streamed, 200, id="a young model's drift"),
        pytest.param(faults.one_sensor_of_two, "slow", streamed, 200, id="a failure half caught"),
        pytest.param(faults.new_region, "resonant", fitted, 202, id="an output that turns smooth"),
    ],
)
def test_a_trouble_at_an_awkward_moment_does_no_harm(trouble, plant, learn, seed):
    error, limit = trouble(PLANTS[plant], np.random.default_rng(seed), learn)
    assert error < limit


def test_an_error_after_a_rare_jump_of_a_smooth_input_is_the_models():
    """Records that were joined end to end. No smooth input tells the filter's taps apart."""
    random, lowpass = np.random.default_rng(0), butter(8, 0.1)
    u = lfilter(*lowpass, random.normal(size=(4, 1700)))[:, 200:].ravel() * 3
    y = lfilter([2.0, -3.0, 2.0], [1.0], u) + 0.005 * random.normal(size=len(u))
    assert not noticed(streamed(u, y), "outliers")


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_notices_count_the_samples_of_records_in_the_order_given(order):
    records = [PLANT.record(n, np.random.default_rng(n)) for n in (700, 900)]
    records[0][1][650] = 40.0
    model = Identifier().fit_records([records[k] for k in order])
    assert noticed(model, f"as outliers: {650 + 900 * order[0]}")


def test_a_drift_is_followed_with_no_option():
    random, n = np.random.default_rng(0), 60_000
    u = PLANT.inputs(n, random)
    model = streamed(u, np.linspace(1, 1.15, n) * PLANT.respond(u) + NOISE * random.normal(size=n))
    assert PLANT.error(model, gain=1.15) < 0.03 and noticed(model, "drifted")


@pytest.fixture(scope="module")
def saved():
    return pickle.dumps(streamed(*PLANT.record(9000, np.random.default_rng(0))))


@pytest.fixture
def model(saved):
    return pickle.loads(saved)


def test_the_first_plant_is_whole_after_any_number_of_upsets(model):
    random, before = np.random.default_rng(1), PLANT.error(model)
    for gain in (1.5, 0.6, -1.0, 2.0, 0.3):
        model.learn(*PLANT._replace(numerator=[0, gain]).record(1100, random))
        assert PLANT.error(model, gain=gain) < 0.03
    model.learn(*PLANT.record(700, random))
    assert PLANT.error(model) < 1.5 * before and noticed(model, "returned")
    assert model.stream.model().members[0].posteriors[0].rows > 8500


def test_the_whole_model_returns_with_an_input_that_was_lost(model):
    u, y = PLANT.record(2200, np.random.default_rng(1))
    u[100:1190], before = -9999.0, PLANT.error(model)
    model.learn(u, y)
    assert noticed(model, "no output answered: 9100-") and PLANT.error(model) < 1.1 * before
    assert model.stream.leaders[0].core.rows > 9500


def test_a_change_in_one_region_leaves_what_was_learned_of_another():
    random = np.random.default_rng(0)
    u = np.repeat([0.0, 4.0], [4000, 7000]) + 0.26 * PLANT.inputs(11_000, random)
    plant = PLANT._replace(shape=np.sin)
    model = streamed(u, plant.measure(u, random) + 0.3 * (np.arange(11_000) >= 8500))
    assert noticed(model, "the plant changed")
    assert plant.error(model, u[:1000]) < 0.05
    assert rms((model.simulate(u[-1000:]) - plant.respond(u[-1000:]) - 0.3)[100:]) < 0.05


def test_a_change_of_one_output_leaves_the_other_as_it_would_be():
    random, other = np.random.default_rng(0), PLANTS["resonant"]
    u = PLANT.inputs(6500, random)
    y = np.column_stack([PLANT.measure(u, random), other.measure(u, random)])
    model = streamed(u[:4200], y[:4200])
    twin = pickle.loads(pickle.dumps(model))
    twin.learn(u[4200:], y[4200:])
    model.learn(u[4200:], y[4200:] * (-1, 1))
    assert "new plant" in [entry.outcome for entry in model.history]
    assert model.members["y1"] == twin.members["y1"]
    np.testing.assert_allclose(*(each.simulate(u[:300], y[:50])[:, 1] for each in (model, twin)))


def test_fit_keeps_the_bulk_of_a_record_whose_end_differs():
    u, y = PLANT.record(8000, np.random.default_rng(0))
    y[-1200:] *= -1
    model = fitted(u, y)
    assert PLANT.error(model) < 0.01 and noticed(model, "-7999") and model.n_skipped < 1400


def test_faults_and_changes_are_the_same_in_any_chunks_and_across_a_save(model, tmp_path):
    u, y = PLANT.record(3600, np.random.default_rng(1))
    y[100], y[400:1000], y[1300:1340], y[2000:] = 9.0, -4.0, y[1300:1340] + 3, 1.5 * y[2000:]
    other = pickle.loads(pickle.dumps(model))
    model.learn(u, y)
    for start in range(0, 3600, 150):
        other.learn(u[start : start + 150], y[start : start + 150])
        other.predict_one(0.0, return_std=True)
        assert other.tracked_lags
        other.save(tmp_path / "part.model")
        other = load(tmp_path / "part.model")
    assert state_of(other, tmp_path) == state_of(model, tmp_path)
    for words in ("outliers: 9100, ", "10300-10339", "inputs: 9400-99", "the plant changed"):
        assert noticed(other, words) and words in other.summary()


def test_predictions_go_on_through_a_failed_sensor_and_through_spikes(model):
    random = np.random.default_rng(1)
    u, y = PLANT.record(1200, random)
    y[:600:9] += 6.0
    y[600:], errors = -4.0, []
    for now, measured, true in zip(u, y, PLANT.respond(u), strict=True):
        errors.append(model.predict_one(now) - true)
        model.learn_one(now, measured)
    assert rms(errors[300:600]) < 2 * NOISE and rms(errors[900:]) < 2 * NOISE


def test_partitions_set_a_failed_sensor_aside_and_say_where(model):
    u, y = PLANT.record(40_000, np.random.default_rng(1))
    y[30_000:33_000] = -4.0
    model.new_record()
    distributed.learn(model, u, y)
    assert noticed(model, "inputs: 39000-41999") and PLANT.error(model) < 0.01


@pytest.mark.parametrize("turn", [360.0, 2 * np.pi])
def test_an_angle_that_wraps_is_named(turn):
    u = PLANTS["slow"].inputs(500, np.random.default_rng(0))
    heading = np.cumsum(u + 0.5) * turn / 50
    model = Identifier(output_names=["heading"])
    model.learn(u, (heading + turn / 2) % turn - turn / 2)
    assert noticed(model, "heading: it jumps by")
    assert not noticed(streamed(u, heading), "jumps")


def test_the_tracked_lags_follow_the_plant_while_refits_are_stopped(model):
    model.freeze()
    assert 1 in model.tracked_lags["y0"]["u0"] and 40 not in model.tracked_lags["y0"]["u0"]
    model.learn(*PLANT._replace(numerator=np.eye(41)[40]).record(70_000, np.random.default_rng(1)))
    assert 40 in model.tracked_lags["y0"]["u0"] and 1 not in model.tracked_lags["y0"]["u0"]


def test_a_lag_too_faint_for_an_alarm_sets_off_a_refit():
    random = np.random.default_rng(0)
    u, y = PLANT.record(31_000, random)
    y[17_000:] += 0.009 * u[17_000 - 60 : -60]
    model = streamed(u, y)
    assert "surprise" in [entry.reason for entry in model.history]
    assert 60 in model.relevant_lags["y0"]["u0"]


def test_one_long_call_waits_for_its_background_refits():
    model = Identifier(background=True)
    model.learn(*PLANT.record(6000, np.random.default_rng(0)))
    assert model.history[-1].sample >= 2048 and PLANT.error(model) < 0.02


def test_the_ledger_stays_small_and_counts_everything():
    ledger = Ledger()
    for start in range(0, 10_000, 10):
        ledger.set_aside("outlier", np.arange(start, start + (5 if start == 500 else 1)))
        ledger.note(start, "the plant changed")
    first, *events = ledger.texts()
    assert first.startswith("1,004 samples") and "500-504" in first
    assert len(ledger.by_reason["outlier"].ranges) == MOST_RANGES and len(events) == MOST_EVENTS


def test_an_old_model_sets_spikes_aside_again_once_loud_noise_has_passed():
    plant, random, model = PLANTS["saturating"], np.random.default_rng(0), Identifier()
    model.learn(*plant.record(2000, random))
    model.freeze()
    model.learn(*plant.record(300_000, random))
    core = model.stream.leaders[0].core
    core.learners[0].stated_noise = 2.0  # as a spell of another plant leaves it
    core.renew()
    u, y = plant.record(3000, random)
    y[2000::50] += 6.0
    model.learn(u, y)
    assert faults.noticed(model, "set aside as outliers") and plant.error(model) < 0.005


@pytest.mark.parametrize("seed", [2, 7])
def test_a_flood_after_a_cloudburst_is_no_outlier(seed):
    random = np.random.default_rng(seed)
    rain = np.minimum(random.exponential(size=2500) * (random.random(2500) < 0.3), 4.5)
    flow = lfilter([0, 0.5, 0.3], [1, -0.2], rain * lfilter([0.5], [1, -0.5], rain) ** 2)
    model = Identifier().fit(rain, flow + 0.02 * flow.std() * random.normal(size=2500))
    assert model.n_skipped == 0


def test_a_member_that_only_extrapolates_better_does_not_replace_the_core():
    random = np.random.default_rng(400)
    error, limit = faults.new_region(faults.PLANTS["resonant"], random, faults.streamed)
    assert error < limit


def test_a_burst_is_found_where_the_lags_are_only_guessed():
    plant = PLANTS["slow"]
    error, limit = faults.spikes_in_a_long_record(plant, np.random.default_rng(500), in_parallel)
    assert error < limit / 3


def test_a_first_large_step_into_a_slow_plant_is_no_code():
    error, limit = faults.coarse_sensor(PLANTS["slow"], np.random.default_rng(701), streamed)
    assert error < limit


@pytest.mark.parametrize("seed", [3, 4, 5])
def test_a_change_soon_after_another_leaves_no_mixture_in_the_lead(model, seed):
    random = np.random.default_rng(seed)
    for gain in (0.6, -1.0, 2.0, 0.3):
        model.learn(*PLANT._replace(numerator=[0, gain]).record(1100, random))
        assert PLANT.error(model, gain=gain) < 0.03


def test_a_gap_in_an_input_is_no_change_of_plant(model):
    (u, y), refits = PLANT.record(3000, np.random.default_rng(1)), len(model.history)
    u[100:1500] = np.nan
    model.learn(u, y)
    assert len(model.history) == refits


def test_a_level_of_noise_that_is_expected_does_not_follow_rising_errors():
    test, errors = ChangeTest(level=1.0), np.random.default_rng(0).normal(size=256)
    for block, size in enumerate(np.linspace(1, 1.5, 200)):
        test.update(size * errors, test.level, 256 * block)
    assert test.raised
    for block in range(200, 230):
        test.update(0.5 * errors, test.level, 256 * block)
    assert test.level < 0.6


@pytest.mark.parametrize("name", ["groundwater_usa", "leaf_river", "ball_and_hoop"])
def test_storms_floods_and_new_regions_of_real_plants_are_learned(data_folder, name):
    u, y = read_record(data_folder / "plants" / f"{name}.npz").train
    peak = int(np.nanargmax(y[:, 0]))
    for model in (streamed(u, y), fitted(u, y)):
        assert sum(a.total for a in model.stream.outputs[0].ledger.by_reason.values()) < 10
        assert model.stream.kept.between(peak, peak + 1, 1 + u.shape[1])[0, 0] == y[peak, 0]

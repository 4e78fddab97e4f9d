"""A plant against a fixed model. All plants here are simulated."""

import pickle

import numpy as np
import pytest
from scipy.signal import lfilter

import streamgp
from streamgp import Identifier, Monitor, storage
from tests.plants import coupled, respond, state_of

NOISE = 0.02


def sensed(n, seed, pole=0.0, reach=2.0, **changes):
    """A plant whose noise is on the sensor, and an autoregression with that pole."""
    random = np.random.default_rng(seed)
    u, noise = random.uniform(-reach, reach, n), NOISE * random.standard_normal(n)
    return u, respond(u, **changes) + lfilter([np.sqrt(1 - pole**2)], [1, -pole], noise)


@pytest.fixture(scope="module")
def model():
    return Identifier().fit(*sensed(1000, 0))


def onsets(alarm):
    return np.flatnonzero(np.diff(alarm, prepend=False) & alarm)


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_drifting_sensor_raises_an_alarm_that_stays_and_none_before(model, seed):
    u, y = sensed(5000, seed)
    drift = (-1) ** seed * 3 * y.std() * np.clip((np.arange(5000) - 2000) / 1000, 0, 1)
    status = model.monitor().update_many(u, y + drift)
    (first,) = onsets(status.alarm)
    assert 2000 < first < 2040 and status.alarm[first:].all() and status.score[first] >= 1
    assert status.score[:first].max() < 1 and not status.outside.any()


@pytest.mark.parametrize(
    ("fault", "within"),
    [
        (lambda u, y: y + NOISE, 150),
        (lambda u, y: y - 1, 20),
        (lambda u, y: y + 0.1 * (respond(u) - respond(u).mean()), 60),
        (lambda u, y: y + 5 * (y - respond(u)), 40),
        (lambda u, y: 0 * y, 20),
    ],
    ids=["small bias", "large bias", "gain", "noise", "stuck"],
)
def test_a_fault_is_found_soon_and_the_alarm_ends_after_the_repair(model, fault, within):
    u, y = sensed(2000, 1)
    y[500:1000] = fault(u, y)[500:1000]
    alarm = model.monitor().update_many(u, y).alarm
    (first,) = onsets(alarm)
    assert 500 < first < 500 + within and alarm[first:1000].all() and not alarm[1400:].any()


@pytest.mark.parametrize("pole", [0.0, 0.95])
def test_false_alarms_are_no_more_frequent_than_stated(model, pole):
    model = Identifier(budget=100).fit(*sensed(2000, 0, pole)) if pole else model
    u, y = sensed(40_000, 1, pole)
    loose, strict = (model.monitor(rate).update_many(u, y) for rate in (1e-3, 1e-5))
    assert len(onsets(loose.alarm)) <= 40 and not strict.alarm.any()
    assert loose.score.max() > 0.3  # so the threshold is not idly high
    assert 0.93 < np.mean((np.abs(y - strict.predicted) < 1.96 * strict.std)[100:]) < 0.998


def test_spikes_and_gaps_raise_no_alarm(model):
    u, y = sensed(3000, 2)
    y[300::200] += 50
    u[1000:1100], u[1500:2500:40], y[2000:2200] = np.nan, np.nan, np.nan
    y[2600:] += 0.3
    assert 2600 < onsets(model.monitor().update_many(u, y).alarm)[0] < 2640


def test_new_inputs_are_told_from_a_new_plant():
    u, y = sensed(1000, 0, reach=0.3)
    monitor = Identifier(budget=100).fit(u, y).monitor()
    u, y = sensed(1500, 1, reach=0.3)
    wide = np.where((np.arange(1500) - 500) // 200 == 0, 10 * u, u)
    y += respond(wide) - respond(u) + 0.2 * (np.arange(1500) >= 1200)
    status = monitor.update_many(wide, y)
    assert np.nanmax(np.abs(y - status.predicted)[500:700]) > 20 * NOISE
    assert status.outside[505:700].all() and not status.outside[np.r_[:500, 800:1500]].any()
    assert 1200 < onsets(status.alarm)[0] < 1220


@pytest.mark.parametrize(("size", "length"), [(3.0, 150), (300.0, 1)])
def test_a_slow_plant_is_not_judged_until_the_run_has_recovered(size, length):
    random = np.random.default_rng(0)
    u = np.repeat(random.uniform(-1, 1, 100), 40)
    u[2500 : 2500 + length] = size
    y = lfilter([0, 0.02], [1, -0.98], np.clip(u, -1, 1)) + 0.01 * random.normal(size=4000)
    y[3500:] += 0.1
    monitor = Identifier(budget=100).fit(u[:2000], y[:2000]).monitor()
    assert 1500 < onsets(monitor.update_many(u[2000:], y[2000:]).alarm)[0] < 1530


def test_a_hole_in_the_training_inputs_is_outside_too():
    random = np.random.default_rng(0)
    u = random.choice([-3.0, 3.0], 1200) + random.uniform(-1, 1, 1200)
    u = np.append(u, random.uniform(-0.5, 0.5, 100))
    y = respond(u, shape=lambda u: np.sin(2 * u)) + NOISE * random.standard_normal(1300)
    status = (
        Identifier(budget=200).fit(u[:1000], y[:1000]).monitor().update_many(u[1000:], y[1000:])
    )
    assert status.outside[210:].all() and not status.outside[:200].any() and not status.alarm.any()


def test_an_integrator_may_wander_but_not_jump():
    random = np.random.default_rng(0)
    u = np.diff(random.normal(size=6001))
    y = np.cumsum(np.append(0, u[:-1]) + NOISE * random.standard_normal(6000))
    monitor = Identifier(integrator=True, budget=100).fit(u[:1000], y[:1000]).monitor()
    u[3000] += 100  # an input that the plant did not get
    y[5500:] += 0.5
    assert 4500 < onsets(monitor.update_many(u[1000:], y[1000:]).alarm)[0] < 4520


def test_only_the_faulty_output_is_named():
    monitor = Identifier(budget=100).fit(*coupled(1000)).monitor()
    u, y = coupled(400, 1)
    y[300:, 1] += 500
    assert not monitor.update_many(u[:300], y[:300]).alarm.any()
    for sample in zip(u[300:], y[300:], strict=True):
        status = monitor.update(*sample)
    assert status.alarm.tolist() == [False, True] and status.score.shape == (2,)


@pytest.mark.parametrize("cut", [0, 7, 310])
def test_chunks_files_and_pickles_change_nothing(model, tmp_path, cut):
    u, y = sensed(400, 3)
    u[100], y[300:] = 9.0, y[300:] + 0.03
    whole, monitor = model.monitor(1e-4).update_many(u, y), model.monitor(1e-4)
    monitor.update_many(u[:cut], y[:cut])
    monitor.save(tmp_path / "monitor.model")
    for copy in (Monitor.load(tmp_path / "monitor.model"), pickle.loads(pickle.dumps(monitor))):
        rest = [copy.update(*sample) for sample in zip(u[cut:], y[cut:], strict=True)]
        np.testing.assert_allclose(np.transpose(rest), np.array(whole)[:, cut:], atol=1e-7)
        assert rest[-1].alarm is True and copy.n_samples == 400
    assert state_of(streamgp.load(tmp_path / "monitor.model"), tmp_path) == state_of(
        model, tmp_path
    )


def test_the_model_and_its_monitor_leave_each_other_alone(model):
    learner, (u, y) = pickle.loads(pickle.dumps(model)), sensed(300, 4)
    monitor = learner.monitor()
    learner.learn(u, y + 1)
    np.testing.assert_array_equal(monitor.update_many(u, y), model.monitor().update_many(u, y))


def test_a_new_record_keeps_the_alarm_and_a_reset_ends_it(model):
    monitor, (u, y) = model.monitor(), sensed(200, 5)
    monitor.update_many(u, y + (np.arange(200) > 150))
    monitor.new_record()
    status = monitor.update(u[0], y[0])
    assert status.alarm and np.isnan(status.predicted)
    monitor.reset()
    assert not monitor.update_many(u[1:], y[1:]).alarm.any()


def test_mistakes_are_named(model, tmp_path):
    with pytest.raises(ValueError, match="has learned"):
        Identifier().monitor()
    with pytest.raises(ValueError, match="needs 20 learned values"):
        Identifier().fit(*sensed(20, 0)).monitor()
    with pytest.raises(ValueError, match="false_alarm_rate"):
        model.monitor(0)
    monitor, path = model.monitor(), tmp_path / "monitor.model"
    with pytest.raises(ValueError, match="u has 2 values"):
        monitor.update([1.0, 2.0], 0.0)
    assert monitor.n_samples == 0
    model.save(path)
    with pytest.raises(ValueError, match="no monitor"):
        Monitor.load(path)
    for _ in range(100):  # past its warm-up
        monitor.update(0.0, 0.0)
    monitor.save(path)
    saved = storage.read(path)
    for key, value in {
        "state": np.zeros(3),
        "tests": np.zeros(3),
        "age": -1,
        "version": 2,
    }.items():
        storage.write(path, saved._replace(monitor=saved.monitor | {key: value}))
        with pytest.raises(ValueError, match=f"monitor/{key} must"):
            Monitor.load(path)

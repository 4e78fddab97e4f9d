"""Measurements that arrive late. The plants are simulated, but for the debutanizer."""

import pickle

import numpy as np
import pytest

import streamgp
from streamgp import Identifier, storage
from streamgp.distributed import fork, merge
from streamgp.models.corrected import ErrorModel, error_rows
from streamgp.models.disturbance import Disturbance
from tests.plants import NOISE, coupled, plant, rms, state_of


def estimates(model, u, arrivals, start=0, stop=None, scored=0):
    """(n, 2): mean and std of each sample. arrivals[t] lists the (y, age) that follow sample t."""
    found = []
    for t in range(start, stop or len(u)):
        asked = t >= scored and model.n_samples
        found.append(model.predict_one(u[t], return_std=True) if asked else (np.nan, np.nan))
        model.learn_one(u[t], None)
        for y, age in arrivals.get(t, ()):
            model.learn_late(y, age)
    return np.array(found)


def laboratory(y, times, ages):
    arrivals = {}
    for time, age in zip(times, np.broadcast_to(ages, len(times)).tolist(), strict=True):
        arrivals.setdefault(time + age, []).append((y[time], age))
    return arrivals


def scores(found, y):
    errors = found[:, 0] - y
    return rms(errors), np.mean((np.abs(errors) < 1.96 * found[:, 1])[~np.isnan(errors)])


@pytest.fixture(scope="module")
def trained():
    model = Identifier(budget=100)
    model.learn(*plant(1024, 1))
    return pickle.dumps(model)


def test_a_debutanizer_with_one_analysis_in_ten_each_eight_samples_late(data_folder):
    record = np.loadtxt(data_folder / "debutanizer_data.txt", skiprows=5)
    u, y = record[:, :7], record[:, 7]
    found = estimates(Identifier(), u, laboratory(y, range(0, len(y), 10), 8), scored=len(y) // 2)
    error, coverage = scores(found, y)
    assert error < 0.077 and coverage >= 0.88


@pytest.mark.parametrize("every", [1, 3])
def test_values_out_of_order_teach_what_they_would_have_on_time(trained, tmp_path, every):
    (u, y), late, prompt = plant(700), pickle.loads(trained), pickle.loads(trained)
    times = np.arange(0, 600, every)
    ages = np.random.default_rng(0).integers(0, 40, len(times))
    estimates(late, u, laboratory(y, times, ages), scored=690)
    prompt.learn(u, np.where(np.isin(np.arange(700), times), y, np.nan))
    assert late.n_samples == prompt.n_samples
    for model in (late, prompt):
        model.new_record()
    assert late.n_skipped == prompt.n_skipped
    np.testing.assert_array_equal(late.predict(u, y), prompt.predict(u, y))


def test_a_value_behind_a_closed_block_is_kept(trained):
    (u, y), model = plant(300), pickle.loads(trained)
    model.learn(u, np.full(300, np.nan))
    model.learn_late(y[100], 199)
    kept = model.stream.kept.sample(1)
    assert kept.record[kept.times == 1124, 0] == y[100] and model.n_samples == 1324


def test_rare_values_correct_a_slow_disturbance_and_a_slip_is_ignored(trained):
    (u, y), random = plant(1500), np.random.default_rng(0)
    y += 0.6 * np.sin(np.arange(1500) / 100)
    times = np.flatnonzero(random.random(1500) < 0.1)
    written = y + 100 * (np.arange(1500) == times[100])
    model = pickle.loads(trained)
    model.freeze()
    arrivals = laboratory(written, times, random.integers(2, 15, len(times)))
    error, coverage = scores(estimates(model, u, arrivals, scored=600), y)
    assert error < 0.16 and coverage > 0.85  # the disturbance has a std of 0.42


def test_each_output_has_its_own_pace():
    (u, y), model, errors = coupled(900), Identifier(budget=100), []
    model.learn(u[:512], y[:512])
    y[512:, 1] += 300
    for t in range(512, 900):
        errors.append(model.predict_one(u[t]) - y[t])
        model.learn_one(u[t], {"y0": y[t, 0]})
        if t % 5 == 0:
            model.learn_late({"y1": y[t - 3, 1]}, 3)
    assert (rms(errors[200:]) < [0.06, 100]).all()


@pytest.mark.parametrize("every", [1, 7])
def test_files_pickles_and_questions_change_nothing(trained, tmp_path, every):
    u, y = plant(330)
    arrivals, quiet = laboratory(y, range(0, 330, every), 5), pickle.loads(trained)
    whole = estimates(asked := pickle.loads(trained), u, arrivals)
    estimates(quiet, u, arrivals, stop=300, scored=300)
    quiet.save(tmp_path / "late.model")
    for model in (streamgp.load(tmp_path / "late.model"), pickle.loads(pickle.dumps(quiet))):
        np.testing.assert_allclose(estimates(model, u, arrivals, 300), whole[300:], rtol=1e-9)
        assert state_of(model, tmp_path) == state_of(asked, tmp_path)
    assert rms(whole[100:, 0] - y[100:]) < 1.6 * NOISE
    ahead = np.transpose(asked.forecast(u[:600], return_std=True))
    np.testing.assert_allclose(ahead[0], asked.predict_one(u[0], return_std=True))


def test_waiting_samples_survive_new_inputs_merges_and_refits(trained):
    (u, y), model = plant(40), pickle.loads(trained)
    estimates(model, u, laboratory(y, range(40), 9))
    assert merge(model, [fork(model)]).n_samples == 1064
    model.add_inputs(["spare"])
    model.learn_one([0.0, 1.0], None)
    model.learn_late(y[31], 9)
    assert model.predict_one([0.0, 1.0], return_std=True, pooled=False)[1] < 2 * NOISE
    model.refit()
    assert len(model.stream.kept) == model.n_samples == 1065


@pytest.mark.parametrize(
    ("y", "age", "cause"),
    [
        *((1.0, age, "age must be a whole number from 0 to 1,023") for age in (-1, 1024, 1.5)),
        ("high", 1, "real numbers"),
        ([1.0, 2.0], 1, "2 values"),
    ],
)
def test_a_bad_late_value_is_named_and_changes_nothing(trained, tmp_path, y, age, cause):
    model = pickle.loads(trained)
    with pytest.raises(ValueError, match=cause):
        model.learn_late(y, age)
    assert state_of(model, tmp_path) == state_of(pickle.loads(trained), tmp_path)


def test_the_age_and_the_saved_samples_are_bounded(trained, tmp_path):
    model = pickle.loads(trained)
    model.freeze()
    model.learn(np.zeros(10_000), np.full(10_000, np.nan))
    with pytest.raises(ValueError, match="0 to 10,000"):
        model.learn_late(0.0, 10_001)
    model.learn_late(0.0, 3)
    model.learn(np.zeros(50), np.zeros(50))
    model.stream.wait = 2
    model.save(tmp_path / "late.model")
    with pytest.raises(
        ValueError, match=r"late/pending must have the shape \(0 to 2, 2\), not \(4"
    ):
        storage.read(tmp_path / "late.model")


@pytest.mark.parametrize("first", [0, 5, 70])
@pytest.mark.parametrize("every", [1, 10])
def test_next_to_no_measurements_give_no_confidence(first, every):
    (u, y), model, count = plant(200), Identifier(), 0
    for t in range(199):
        measured = t >= first and (t - first) % every == 0
        model.learn_one(u[t], 1000 * y[t] if measured else None)
        count += measured
        std = model.predict_one(u[t + 1], return_std=True)[1]
        assert std > 20 and (count >= 4 or std == model.forecast([0], return_std=True)[1] == np.inf)
    assert std < 2000


def test_a_value_that_has_never_changed_gives_no_confidence():
    model = Identifier()
    model.learn(plant(40)[0], np.full(40, 7.0))
    assert model.predict_one(0.0, return_std=True) == (pytest.approx(7.0), np.inf)


@pytest.mark.parametrize("features", [3, 40])
def test_the_filtered_error_model_is_the_dense_gaussian_process(features):
    random, times, shape = np.random.default_rng(features), np.arange(120), Disturbance(0.95, 0.05)
    phi, errors = random.normal(size=(120, features)), np.full(120, np.nan)
    known = np.sort(random.choice(100, 11, replace=False))  # too few to fit the prior to
    errors[known] = random.normal(size=11)
    rows, measured = error_rows(errors, phi)
    model = ErrorModel.fitted(rows, measured, times == 0, shape)
    mean, variance, _ = model.moments(rows, measured, shape.fresh(1 + features))

    slow = (1 - shape.white) * shape.pole ** np.abs(times[:, None] - times)
    dense = slow + shape.white * np.eye(120) + 0.3 * phi @ phi.T
    inverse, cross = np.linalg.inv(dense[np.ix_(known, known)]), dense[100:, known]
    scale = errors[known] @ inverse @ errors[known] / (len(known) - 2)
    np.testing.assert_allclose(mean[100:], cross @ inverse @ errors[known], atol=1e-6)
    left = dense.diagonal()[100:] - (cross @ inverse * cross).sum(axis=1)
    np.testing.assert_allclose(variance[100:], scale * left, rtol=1e-6)


def test_the_stepper_and_the_sample_paths_get_the_correction(trained):
    (u, y), model = plant(640), pickle.loads(trained)
    model.freeze()
    estimates(model, u, laboratory(y + 0.8, range(0, 600, 10), 4), stop=600, scored=600)
    (mean, std), stepper = model.forecast(u[600:], return_std=True), model.stepper()
    assert abs(np.mean(mean[:10] - y[600:610]) - 0.8) < 0.15
    np.testing.assert_allclose([stepper.step(each) for each in u[600:]], mean, atol=1e-9)
    paths = model.sample_paths(u[600:], count=800)
    np.testing.assert_allclose(paths.mean(axis=0), mean, atol=0.15 * std.max())
    np.testing.assert_allclose(paths.std(axis=0), std, rtol=0.15)

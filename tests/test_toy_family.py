"""A family from outside the library, mixed with lag GPs, through every use of a model."""

import copy
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import signal

import streamgp
from streamgp import distributed
from streamgp.export import to_casadi
from streamgp.models.ensemble import Ensemble
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.weights import Calibration, Weights
from streamgp.online import refits
from streamgp.report import Assessment, to_html
from streamgp.selection.lag_gp.fitting import Fitter
from streamgp.selection.lag_gp.folds import Folds
from streamgp.selection.lag_gp.rating import as_fitted
from streamgp.selection.lag_gp.space import Space
from streamgp.selection.refit import Fitted, Outcome
from tests import plants
from tests.control_models import KINDS, learned, record, unstable
from tests.pools import core_of, install
from tests.test_control import columns, deviation, stepped
from tests.test_export import assert_same, library, needs_cc, run_c
from tests.toy_family import ToyLearner

both_kinds = pytest.mark.parametrize("kind", ["plain", "coupled"])
CLOSE = {"rtol": 1e-9, "atol": 1e-9}


def weights(one_step, free_run, handover):
    one_step, free_run = (np.reshape(each, (-1, len(handover))) for each in (one_step, free_run))
    held_out, none = np.where(free_run > 0, 0.25, np.nan), Calibration.none(len(handover))
    return Weights(one_step, free_run, np.array(handover), held_out, none)


def toy_learner(model):
    scaling = model.stream.model().members[0].scaling
    return ToyLearner(0, len(model.output_names), scaling, np.zeros((4, 4)))


def lag_learner(model, output):
    """A lag GP of one output, on its own past and the inputs."""
    sample = model.stream.kept.sample(2).reaching(20)
    space = Space.of(sample, output, model.options, [1] * 4)
    design = space.linear(space.leading([output, 2, 3], 3)).with_direction(
        {(output, 1, 0): 1.0}, 2.0
    )
    fitter = Fitter(sample, 640)
    fit = fitter.fit(replace(design, depth=3), 3)
    return MultiOutputLearner.of([Folds(fit, as_fitted(fitter, fit), sample).learner])


def with_members(model, learners, shares):
    model = copy.deepcopy(model)
    model.freeze()
    install(model, learners, shares)
    return model


def refit_to(monkeypatch, model, member, shares):
    """Let the next refit find the model's own core, with this member beside it."""
    fitted = Fitted(core_of(model).copy(), [member], shares)
    monkeypatch.setattr(refits, "refit", lambda _: Outcome({0: fitted}, {0: []}, {}, 0.0, [], []))
    monkeypatch.setattr(refits, "deficit_on", lambda *_: -1.0)


@cache
def _mixed(kind):
    model = learned(kind)
    if kind == "plain":
        return with_members(model, [toy_learner(model)], weights([0.8, 0.2], [0.3, 0.7], [0.7]))
    one_step, free_run = [[0.6, 1.0], [0.4, 0.0], [0.0, 0.0]], [[0.5, 0.6], [0.5, 0.0], [0.0, 0.4]]
    learners = [toy_learner(model), lag_learner(model, 1)]
    return with_members(model, learners, weights(one_step, free_run, [0.7, 0.5]))


def mixed(kind):
    return copy.deepcopy(_mixed(kind))


def with_gaps(kind, n=120):
    u, y = map(columns, record(kind, n))
    u[20, 0], y[15:18], y[30, 0], y[33, -1], y[60:110] = [np.nan] * 5
    return u, y


def by_hand(ensemble, table, method):
    """Each member's `method` on its own state, and their weights (members, n, q) along a record."""
    q, shares = len(ensemble.outputs), ensemble.weights
    recency = [np.ones(q)]
    for sample in table[:-1]:
        recency.append(np.where(np.isnan(sample[:q]), recency[-1] * shares.handover, 1.0))
    recency = np.array(recency)
    results = np.zeros((len(ensemble.members), len(table), q))
    for result, member in zip(results, ensemble.members, strict=True):
        result[:, member.outputs] = method(member, member.start(table))
    return results, recency * shares.one_step[:, None] + (1 - recency) * shares.free_run[:, None]


# Predicting


@both_kinds
def test_the_prediction_and_its_band_are_those_of_a_mixture_of_separate_runs(kind):
    model, (u, y) = mixed(kind), with_gaps(kind)
    ensemble, table = model.predictor(), np.hstack([y, u])
    means, shares = by_hand(ensemble, table, lambda each, state: each.run(state, table)[0])
    variances, _ = by_hand(ensemble, table, lambda each, state: each.moments(state, table)[1])
    mean, std = model.predict(u, y, return_std=True)
    np.testing.assert_allclose(mean, (shares * means).sum(axis=0), **CLOSE)
    np.testing.assert_allclose(std**2, (shares * (variances + (means - mean) ** 2)).sum(0), 1e-4)
    np.testing.assert_allclose(model.simulate(u[:110], y[:60])[60:], mean[60:110], **CLOSE)


@both_kinds
def test_k_steps_ahead_is_the_end_of_a_short_free_run(kind):
    model, (u, y) = mixed(kind), with_gaps(kind)
    mean, std = model.predict(u, y, horizon=4, return_std=True)
    for t in (4, 19, 33, 50, 70):
        free, spread = model.simulate(u[: t + 1], y[: t - 3], return_std=True)
        np.testing.assert_allclose(mean[t], free[t], **CLOSE)
        np.testing.assert_allclose(std[t], spread[t], rtol=0.15 if t > 4 else 0.25)


def test_sample_paths_have_the_mean_and_the_band_of_the_simulation():
    model, (u, y) = mixed("plain"), record("plain", 30)
    paths = model.sample_paths(u, y[:10], count=1500)
    mean, std = model.simulate(u, y[:10], return_std=True)
    assert (paths[:, :10] == y[:10]).all()
    assert np.abs((paths.mean(axis=0) - mean) / std).max() < 0.12
    np.testing.assert_allclose(paths.std(axis=0)[10:], std[10:], rtol=0.08)


def test_paths_from_the_live_state_follow_the_forecast():
    model, u = mixed("coupled"), record("coupled", 10)[0]
    mean, std = model.forecast(u, return_std=True, pooled=False)
    assert np.abs((model.sample_paths(u, count=400).mean(axis=0) - mean) / std).max() < 0.2


def test_a_single_member_is_passed_through_to_the_last_bit():
    core, table = (
        learned("coupled").stream.model().members[0],
        np.hstack(with_gaps("coupled")[::-1]),
    )
    results = []
    for model in (core, Ensemble([core], replace(Weights.single(2), handover=np.full(2, 0.3)))):
        state, random = model.start(table), np.random.default_rng(0)
        results.append([*model.moments(state, table, 3), model.paths(state, table, 3, random)])
    for alone, wrapped in zip(*results, strict=True):
        np.testing.assert_array_equal(alone, wrapped)


@needs_cc
def test_a_diverging_member_does_no_harm_where_it_has_no_weight(tmp_path):
    toy, u = mixed("plain").stream.leaders[0].members[0].cleared(), np.ones(16_000)
    model = with_members(unstable(), [toy], weights([1.0, 0.0], [0.0, 1.0], [0.5]))
    alone = with_members(unstable(), [toy.cleared()], weights([0.0, 1.0], [0.0, 1.0], [0.5]))
    with pytest.raises(streamgp.DivergenceError):
        unstable().simulate(u, [1.0])
    found, expected = (m.simulate(u, [1.0], return_std=True) for m in (model, alone))
    np.testing.assert_array_equal(np.array(found)[:, 100:], np.array(expected)[:, 100:])
    last = pytest.approx(expected[0][-1])
    assert stepped(model.stepper(), u, [None] * len(u))[-1] == last
    assert run_c(library(model, tmp_path), u, u, 1)[0][-1] == last
    assert model.linearize(1.0).operating_point.y == last


def test_an_output_that_a_member_has_no_weight_for_is_not_even_run():
    model, table = mixed("coupled"), np.hstack(with_gaps("coupled")[::-1])
    core, toy, second = model.predictor().members
    second = LagGP([good := second.posteriors[0]])
    wild = replace(core.posteriors[0], rotated=1e80 * core.posteriors[0].rotated)
    shares = weights([[0.0, 1.0], [1.0, 0.0]], [[0.0, 1.0], [1.0, 0.0]], [0.5, 0.5])
    ensemble = Ensemble([LagGP([wild, good]), toy], shares)
    found = np.array(ensemble.moments(ensemble.start(table), table))[:, :, 1:]
    np.testing.assert_array_equal(found, second.moments(second.start(table), table))


@pytest.mark.parametrize(
    ("one_step", "handover", "message"),
    [
        ([[0.5, 1.0], [0.4, 0.0]], [0.5, 0.5], "sum to 1"),
        ([[1.5, 1.0], [-0.5, 0.0]], [0.5, 0.5], "non-negative"),
        ([[1.0, 1.0], [0.0, 0.0]], [0.5, 1.0], "below 1"),
        ([[1.0, 0.5], [0.0, 0.5]], [0.5, 0.5], "does not predict"),
        ([[1.0, 1.0]], [0.5, 0.5], "a row for"),
    ],
)
def test_weights_that_make_no_sense_are_refused(one_step, handover, message):
    with pytest.raises(ValueError, match=message):
        Ensemble(mixed("coupled").predictor().members[:2], weights(one_step, one_step, handover))


# The stream


@both_kinds
def test_predict_one_is_the_first_step_of_a_forecast_and_asking_changes_nothing(kind):
    asked, quiet, (u, y) = mixed(kind), mixed(kind), with_gaps(kind, 330)
    for model in (asked, quiet):
        model.new_record()
    for t in range(len(y)):
        found = np.ravel(asked.predict_one(u[t], return_std=True))
        if t % 7 == 0:
            expected = np.ravel(asked.forecast(u[t : t + 1], return_std=True))
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)
        asked.learn_one(u[t], y[t])
    quiet.learn(u, y)
    np.testing.assert_array_equal(asked.predict_one(u[0]), quiet.predict_one(u[0]))
    np.testing.assert_array_equal(
        asked.forecast(u, return_std=True), quiet.forecast(u, return_std=True)
    )


def test_a_member_learns_each_sample_once_and_keeps_its_state_across_blocks():
    model, (u, y) = mixed("plain"), plants.plant(1600, 3)
    expected = model.stream.leaders[0].members[0].copy()
    assert expected.gram[2, 2] == 1000
    y[700] = 999.0
    model.new_record()
    model.learn(u, y)
    model.new_record()
    y[700] = np.nan  # the core has screened it out
    expected.begin(np.column_stack([y, u]))
    expected.learn(np.column_stack([y, u]), 0, 0, 1.0)
    found = model.stream.leaders[0].members[0]
    np.testing.assert_allclose(found.gram, expected.gram, **CLOSE)


def test_a_refit_installs_members_in_the_state_of_the_latest_samples(monkeypatch):
    model, toy = (
        copy.deepcopy(learned("plain")),
        mixed("plain").stream.leaders[0].members[0],
    )
    only_toy, (u, y) = weights([0.0, 1.0], [0.0, 1.0], [0.5]), plants.plant(1400, 3)
    refit_to(monkeypatch, model, toy, only_toy)
    model.freeze()
    model.new_record()
    model.learn(u[:1300], y[:1300])
    model.refit()
    assert toy.gram[2, 2] == 1000
    expected = model.simulate(u, y[:1300])[1300:]
    np.testing.assert_allclose(model.forecast(u[1300:], pooled=False), expected, **CLOSE)
    assert model.members == {"y0": [("toy", 3, 1.0, 0.25, 1.0)]}


def test_members_forget_and_are_dropped_with_the_old_plant():
    model = streamgp.Identifier(forgetting=0.999).fit(*plants.plant(1000))
    model = with_members(model, [toy_learner(model)], weights([0.5, 0.5], [0.5, 0.5], [0.5]))
    model.learn(*plants.plant(1048, 1))
    rows = model.stream.leaders[0].members[0].gram[2, 2]
    assert rows == pytest.approx((1 - 0.999**2048) / 0.001, rel=0.01)
    model = mixed("plain")
    model.freeze(False)
    model.learn(*plants.plant(2500, 2, gain=-2.0))
    assert "new plant" in [refit.outcome for refit in model.history]
    assert "toy" not in [member.family for member in model.members["y0"]]


def test_an_added_input_changes_no_forecast():
    model, (u, y) = mixed("coupled"), record("coupled", 300)
    model.new_record()
    narrow, wide = copy.deepcopy(model), np.column_stack([u, u[:, 0]])
    model.add_inputs(["spare"])
    narrow.learn(u, y)
    model.learn(wide, y)
    expected = narrow.forecast(u, pooled=False)
    np.testing.assert_allclose(model.forecast(wide, pooled=False), expected, **CLOSE)


def test_the_members_and_the_summary_show_the_ensemble():
    model = mixed("coupled")
    shown = {name: [(m.family, m.weight) for m in each] for name, each in model.members.items()}
    assert shown == {
        "y0": [("lag_gp", 0.5), ("toy", 0.5)],
        "y1": [("lag_gp", 0.6), ("lag_gp", 0.4)],
    }
    assert "y0: ensemble of 2 members" in model.summary()
    assert "toy: 3 parameters\n    weight 0.50 in a free run and 0.40 one step" in model.summary()


# Control


@both_kinds
def test_jacobians_match_central_differences(kind):
    model, table, start = mixed(kind), np.hstack([*map(columns, record(kind)[::-1])]), 100
    q = len(model.output_names)
    found = np.concatenate(model.jacobians(table[:, q:], table[:, :q])[::-1], axis=2)
    lags = np.arange(found.shape[3])
    for s, step in enumerate(1e-5 * table.std(axis=0)):
        nudge = np.zeros_like(table)
        nudge[start, s] = step
        up, down = (model.predict(t[:, q:], t[:, :q]) for t in (table + nudge, table - nudge))
        expected = (up - down)[start + lags] / (2 * step)
        tolerance = 1e-5 * np.abs(expected).max(axis=0) + 1e-9
        assert (np.abs(found[start + lags, :, s, lags] - expected) <= tolerance).all()


@both_kinds
def test_linearize_finds_the_steady_state_and_the_response_to_small_inputs(kind):
    model, u = mixed(kind), columns(record(kind)[0])
    level, wiggle = 0.3 * u.std(axis=0), 1e-4 * u
    system = model.linearize(level)
    point = system.operating_point
    np.testing.assert_allclose(point.y, model.simulate(np.tile(level, (500, 1)))[-1], rtol=1e-8)
    quiet = np.vstack([np.zeros((300, len(level))), wiggle])  # lets each member go its own way
    expected = deviation(model, system, quiet)[300:]
    assert (plants.rms(signal.dlsim(system, wiggle)[1] - expected) < 1e-5 * expected.std(0)).all()
    held = model.linearize(y=point.y)
    np.testing.assert_allclose(held.operating_point.u, level, rtol=1e-6)
    np.testing.assert_allclose(held.B, system.B, rtol=1e-5, atol=1e-8)


@both_kinds
def test_the_stepper_equals_forecast_and_predict(kind):
    model, (u, y) = mixed(kind), with_gaps(kind)
    model.learn(u[:65], y[:65])
    free = stepped(model.stepper(), u, [None] * len(u))
    np.testing.assert_allclose(columns(free), columns(model.forecast(u, pooled=False)), **CLOSE)
    stepper = model.stepper(u[:10], y[:10])
    first = stepped(stepper, u[10:63], y[10:63])
    stepper.copy().step(u[0], y[0])
    rest = stepped(pickle.loads(pickle.dumps(stepper)), u[63:], y[63:])
    np.testing.assert_allclose(columns([*first, *rest]), model.predict(u, y)[10:], **CLOSE)


@needs_cc
@pytest.mark.parametrize("kind", KINDS)
def test_two_copies_of_any_lag_gp_act_as_one(kind, tmp_path):
    alone, (u, y) = copy.deepcopy(learned(kind)), record(kind, 25)
    alone.new_record()  # members are installed between blocks
    install(alone, [], Weights.single(len(alone.output_names)))
    model, half = copy.deepcopy(alone), np.full((2, len(alone.output_names)), 0.5)
    install(model, [core_of(model).copy()], weights(half, half, half[0]), learned=True)
    y[10:15] = np.nan
    assert_same(*(np.ravel(m.predict(u, y, horizon=2, return_std=True)) for m in (model, alone)))
    assert_same(run_c(library(model, tmp_path), u, y, len(y))[0], alone.predict(u, y))
    held = {"y": alone.linearize().operating_point.y}
    for call in ({}, held):
        systems = [m.linearize(**call) for m in (model, alone)]
        assert_same(*(np.concatenate(each.operating_point) for each in systems))
        assert_same(*(np.ravel(signal.dstep(each, n=10)[1]) for each in systems))


# Exports and the report


@needs_cc
@both_kinds
def test_c_agrees_with_measurements_gaps_and_a_missing_start(kind, tmp_path):
    model, (u, y) = mixed(kind), with_gaps(kind)
    compiled = library(model, tmp_path)
    assert_same(run_c(compiled, u, y, len(y))[0], model.predict(u, y))
    assert_same(run_c(compiled, u, y, 0)[0], columns(model.simulate(u)))


@both_kinds
def test_casadi_takes_in_what_is_written_over_the_first_entries(kind):
    pytest.importorskip("casadi")
    model, (u, y) = mixed(kind), with_gaps(kind)
    u[20], q = u[19], y.shape[1]
    step, stepper, found = to_casadi(model), model.stepper(u[:10], y[:10]), []
    x = stepper.state
    np.testing.assert_array_equal(x[: q + u.shape[1]], [*y[9], *u[9]])
    for t in range(10, len(y)):
        x, predicted = (each.full().ravel() for each in step(x, u[t]))
        x[:q] = np.where(np.isnan(y[t]), x[:q], y[t])
        found.append(predicted)
        stepper.step(u[t], y[t])
        if np.isnan(y[t]).all():  # no measurement is waiting to be taken in
            np.testing.assert_allclose(x, stepper.state, rtol=1e-8, atol=1e-8)
    # CasADi does not correct the first samples after a gap.
    expected, sound = model.predict(u, y)[10:], np.r_[0:8, 14:20, 30:100]
    assert_same(np.array(found)[sound], expected[sound])
    np.testing.assert_allclose(found / y[:10].std(0), expected / y[:10].std(0), atol=0.05)


def test_the_report_shows_the_ensemble():
    pytest.importorskip("matplotlib")
    model, (u, y) = mixed("plain"), record("plain", 600)
    assessment = Assessment(model, u, y)
    mean, std = model.simulate(u, y[:50], return_std=True)
    np.testing.assert_allclose(assessment.simulated.values[50:, 0], mean[50:], **CLOSE)
    np.testing.assert_allclose(assessment.std[50:, 0], std[50:], **CLOSE)
    page = to_html(assessment)
    for text in ("toy: 3 parameters", "<b>Learned nonlinearity", "steady y0", "from u0"):
        assert text in page


# Merging and saving


@both_kinds
def test_forks_and_partitions_teach_the_members_what_one_pass_does(kind):
    model, source = mixed(kind), {"plain": plants.plant, "coupled": plants.coupled}[kind]
    records, (u, y) = [source(700, 4), source(17_000, 5)], record(kind)
    serial, forks = distributed.fork(model), [distributed.fork(model) for _ in records]
    for fork, each in zip(forks, records, strict=True):
        serial.new_record()
        serial.learn(*each)
        distributed.learn(fork, *each)
    merged, expected = distributed.merge(model, forks), distributed.merge(model, [serial])
    assert merged.stream.leaders[0].members[0].gram[2, 2] == 1000 + 700 + 17_000
    assert_same(merged.predict(u, y), expected.predict(u, y))
    # The filter ran on each fork's own weights, which only its first few predictions show.
    assert_same(*(m.forecast(u, pooled=False)[50:] for m in (merged, expected)))
    np.testing.assert_allclose(
        *(m.forecast(u[:1], pooled=False) / y.std(0) for m in (merged, expected)), atol=0.02
    )


def test_members_installed_after_a_merge_start_from_the_end_of_its_record(monkeypatch):
    model, (u, y) = mixed("plain"), plants.plant(60_000, 6)
    toy, only_toy = (
        model.stream.leaders[0].members[0],
        weights([0.0, 1.0], [0.0, 1.0], [0.5]),
    )
    u[-3000:], y[-3000:] = 0.01 * u[-3000:], 0.01 * y[-3000:]  # too quiet to be kept
    distributed.learn(model, u, y)
    assert model.stream.kept.segments[-1].stop < model.n_samples
    refit_to(monkeypatch, model, toy, only_toy)
    model.refit()
    expected = model.simulate(np.append(u[-500:], u[:5]), y[-500:])[500:]
    np.testing.assert_allclose(model.forecast(u[:5], pooled=False), expected, **CLOSE)


def test_a_fork_with_other_members_is_refused():
    model = mixed("plain")
    with pytest.raises(ValueError, match="its members are"):
        distributed.merge(model, [distributed.fork(learned("plain"))])


@both_kinds
def test_a_saved_ensemble_goes_on_as_if_it_had_never_been_saved(kind, tmp_path):
    model, (u, y) = mixed(kind), with_gaps(kind, 600)
    model.learn(u[40:100], y[40:100])  # a gap runs across the last block boundary, up to now
    model.save(tmp_path / "mixed.model")
    loaded = streamgp.load(tmp_path / "mixed.model")
    assert loaded.members == model.members
    for _ in range(2):
        np.testing.assert_array_equal(*(m.forecast(u, return_std=True) for m in (loaded, model)))
        for each in (loaded, model):
            each.learn(u[100:], y[100:])
    assert plants.state_of(loaded, tmp_path) == plants.state_of(model, tmp_path)

"""Jacobians, linearisation and the stepper, against differences and plain simulations."""

import pickle

import numpy as np
import pytest
from scipy import signal

import streamgp
from tests import plants
from tests.control_models import KINDS, learned, record, unstable

every_kind = pytest.mark.parametrize("kind", KINDS)
DRIVEN = ["plain", "scaled", "linear", "coupled", "feedthrough", "deep", "sum"]


def columns(values):
    return None if values is None else np.reshape(values, (len(values), -1)).copy()


def has_hidden_states(model):
    return any(m.family == "state_space" for each in model.members.values() for m in each)


@every_kind
def test_jacobians_match_central_differences(kind):
    model = learned(kind)
    signals = dict(zip("uy", map(columns, record(kind, 400)), strict=True))
    found = model.jacobians(**signals)._asdict()
    lags, start = found["y"].shape[3], 100
    for role, values in signals.items():
        for s in range(found[role].shape[2]):
            step, moved = 1e-4 * (np.diff(values[:, s]).std() or 1.0), []
            for sign in (1, -1):
                changed = values.copy()
                changed[start, s] += sign * step
                moved.append(model.predict(**signals | {role: changed}))
            expected = (moved[0] - moved[1])[start:] / (2 * step)
            along = found[role][start + np.arange(lags), :, s, np.arange(lags)]
            tolerance = 1e-5 * np.abs(expected).max(axis=0) + 1e-9
            assert (np.abs(along - expected[:lags]) <= tolerance).all()
            # Hidden states remember for ever, but what lies beyond the lags shown is slight.
            beyond = 5e-3 * np.abs(expected).max() * has_hidden_states(model)
            assert np.abs(expected[lags:]).max() <= beyond


def test_jacobians_are_in_the_users_units_and_near_the_plants():
    u, y = record("scaled", 3000)  # longer than one piece
    by_u, by_y = learned("scaled").jacobians(u, y)
    true = 1e5 / np.cosh((u[:-1] - 3) / 0.01) ** 2
    assert plants.rms(by_u[1:, 0, 0, 1] - true) < 0.1e5
    assert by_y[:, 0, 0, 1].mean() == pytest.approx(0.6, abs=0.05)


def test_jacobians_follow_the_predictions_through_gaps():
    model, (u, y) = learned("coupled"), record("coupled")
    y[10:] = np.nan
    filled = model.jacobians(u, model.simulate(u, y[:10]))
    np.testing.assert_allclose(model.jacobians(u, y).y, filled.y, rtol=1e-9)
    assert model.jacobians(u[:0], y[:0]).u.shape == (0, *filled.u.shape[1:])


def deviation(model, system, wiggle):
    """What a small change of the input does to a free run from the operating point."""
    point, lead = system.operating_point, 300
    history = point.record(lead)[:, : len(point.y)]
    u = point.u + np.vstack([np.zeros((lead, len(point.u))), wiggle])
    return (model.simulate(u, history) - model.simulate(2 * point.u - u, history))[lead:] / 2


@pytest.mark.parametrize("kind", [*DRIVEN, "integrator"])
def test_the_linear_system_gives_the_response_to_small_inputs(kind):
    model, u = learned(kind), columns(record(kind)[0])
    system = model.linearize(u.mean(axis=0) + 0.3 * u.std(axis=0))
    wiggle = 1e-4 * (u - u.mean(axis=0))
    quiet = np.vstack([np.zeros((300, u.shape[1])), wiggle])  # lets each member go its own way
    expected = deviation(model, system, quiet)[300:]
    assert (plants.rms(signal.dlsim(system, wiggle)[1] - expected) < 1e-4 * expected.std(0)).all()


@pytest.mark.parametrize("kind", DRIVEN)
def test_the_steady_state_is_where_a_long_run_ends_and_its_input_is_found_again(kind):
    model, u = learned(kind), columns(record(kind)[0])
    level = u.mean(axis=0) + 0.3 * u.std(axis=0)
    point = model.linearize(level).operating_point
    np.testing.assert_allclose(point.y, model.simulate(np.tile(level, (2000, 1)))[-1], rtol=1e-6)
    assert not point.rate.any()
    np.testing.assert_allclose(model.linearize(y=point.y).operating_point.u, level, rtol=1e-5)


def test_python_control_finds_the_plants_gain():
    control = pytest.importorskip("control")
    system = learned("plain").linearize({"u0": 0.5})
    assert isinstance(system, signal.StateSpace) and system.dt == 0.1
    converted = control.ss(system.A, system.B, system.C, system.D, system.dt)
    assert control.dcgain(converted) == pytest.approx(2 / np.cosh(0.5) ** 2, rel=0.1)
    assert system.operating_point.y == pytest.approx(2 * np.tanh(0.5), abs=0.05)


def test_feedthrough_is_in_d():
    assert learned("feedthrough").linearize(1.0).D[0, 0] == pytest.approx(1.3, abs=0.15)


def test_a_saturated_output_has_no_gain():
    system = learned("saturating").linearize(1.9)
    assert system.operating_point.y == pytest.approx([2.0])
    assert not system.B.any() and not system.D.any()


def test_an_integrator_ramps_or_is_held():
    model = learned("integrator")
    system = model.linearize(1.0)
    ramp = np.diff(model.simulate(np.ones(1000), [0.0]))[-1]
    assert system.operating_point.rate == pytest.approx([ramp], rel=1e-6)
    assert np.abs(np.linalg.eigvals(system.A) - 1).min() < 1e-9
    held = model.linearize(y=7.0).operating_point
    assert held.u == pytest.approx([0.0], abs=0.05)
    run = model.simulate(np.full(500, held.u[0]), [7.0])
    np.testing.assert_allclose(run, 7.0, atol=0.01)  # the members settle
    assert np.ptp(run[200:]) < 1e-6


def test_with_no_input_an_unstable_fixed_point_is_found():
    system = learned("no input").linearize()
    assert system.operating_point.y == pytest.approx([1 - 1 / 3.8], abs=0.01)
    assert np.linalg.eigvals(system.A).real.min() == pytest.approx(-1.8, abs=0.1)
    assert system.D.tolist() == [[1.0]]


def test_a_point_that_is_given_in_full_need_not_be_steady():
    model = learned("coupled")
    system = model.linearize([0.5, 0.5], [0.0, 300.0])
    by_u = model.jacobians(np.full((1, 2), 0.5), [[0.0, 300.0]]).u[0]
    assert system.operating_point.y.tolist() == [0.0, 300.0]
    np.testing.assert_allclose(system.D, by_u[:, :, 0], atol=0.02)
    assert learned("constant").linearize().operating_point.y == pytest.approx([2.0])


@pytest.mark.parametrize(
    ("kind", "call", "message"),
    [
        ("plain", lambda model: model.linearize([1.0, 2.0]), "u has 2 values"),
        ("plain", lambda model: model.linearize(np.nan), "finite value for 'u0'"),
        ("coupled", lambda model: model.linearize({"u0": 1.0}), "finite value for 'u1'"),
        ("constant", lambda model: model.linearize(y=5.0), "no constant input holds"),
        ("plain", lambda model: model.stepper().step(), "u is None"),
        ("plain", lambda model: model.stepper().step("1"), "real numbers"),
        ("plain", lambda model: model.stepper([1.0, 2.0], [1.0]), "lengths must be equal"),
        ("plain", lambda _: streamgp.Identifier().linearize(0.0), "not seen any data"),
    ],
)
def test_bad_input_is_named(kind, call, message):
    with pytest.raises(ValueError, match=message):
        call(learned(kind))


def stepped(stepper, u, y):
    return np.array([stepper.step(*sample) for sample in zip(u, y, strict=False)])


@every_kind
def test_the_stepper_equals_forecast_simulate_and_predict(kind):
    model, (u, y) = learned(kind), record(kind, 30 if kind == "no input" else 200)
    inputs, unknown = [None] * len(y) if u is None else u, [None] * len(y)
    close = {"rtol": 1e-7, "atol": 1e-7}
    free = stepped(model.stepper(), inputs, unknown)
    np.testing.assert_allclose(free, model.forecast(u, steps=len(y), pooled=False), **close)
    start = None if u is None else u[:10], y[:10]
    free = stepped(model.stepper(*start), inputs[10:], unknown)
    np.testing.assert_allclose(free, model.simulate(u, y[:10], steps=len(y))[10:], **close)
    y[15:18] = np.nan
    if u is not None:
        u[20] = np.nan
    measured = stepped(model.stepper(*start), inputs[10:], y[10:])
    np.testing.assert_allclose(measured, model.predict(u, y)[10:], **close)


def test_a_copy_a_refusal_and_later_learning_leave_a_stepper_as_it_was():
    model, (u, y) = streamgp.Identifier(), plants.plant(300)
    model.learn(u, y)
    stepper, expected = model.stepper(), model.forecast(u, pooled=False)
    stepper.copy().step(2.0)
    assert pickle.loads(pickle.dumps(stepper)).step(u[0]) == pytest.approx(expected[0])
    model.learn(u, -y)
    with pytest.raises(ValueError, match="y has 2 values"):
        stepper.step(1.0, [1.0, 2.0])
    assert [stepper.step(value) for value in u.tolist()] == pytest.approx(expected.tolist())


def test_a_diverging_stepper_names_the_step():
    model, u = unstable(), np.ones(20_000)
    with pytest.raises(streamgp.DivergenceError) as whole:
        model.forecast(u)
    stepper = model.stepper()
    with pytest.raises(streamgp.DivergenceError) as single:
        stepped(stepper, u, [None] * len(u))
    assert single.value.step == whole.value.step
    assert np.abs(np.linalg.eigvals(model.linearize(1.0).A)).max() == pytest.approx(1.05, abs=0.01)


def test_nothing_here_changes_the_model(tmp_path):
    twins, (u, y) = [streamgp.Identifier(), streamgp.Identifier()], plants.plant(700)
    for start in (0, 350):
        for twin in twins:
            twin.learn(u[start : start + 350], y[start : start + 350])
        twins[0].jacobians(100 * u, y), twins[0].linearize(50.0), twins[0].stepper().step(9.0, 1.0)
    assert plants.state_of(twins[0], tmp_path) == plants.state_of(twins[1], tmp_path)

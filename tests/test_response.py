"""Gains, times, bands and reduced systems, against simulated plants whose answers are known."""

import json
from functools import cache

import numpy as np
import pytest
from scipy import signal

import streamgp
from streamgp.cli.main import main
from streamgp.compiled import single_threaded_blas
from streamgp.control.basis import Basis
from streamgp.control.first_order import FirstOrder
from streamgp.control.linear import System
from streamgp.control.paths import Path
from streamgp.control.reduction import reduced
from streamgp.control.uncertainty import Run, deviations
from streamgp.control.wording import interval
from tests.control_models import learned, unstable

POLE = np.exp(-1 / 12)
HEATER = [0] * 6 + [0.7 * (1 - POLE)], [1, -POLE]  # gain 0.7, lag 12 and dead time 5 samples


@cache
def heater():
    random = np.random.default_rng(0)
    u = np.repeat([0, *random.uniform(0, 100, 19)], 40)
    y = 21 + signal.lfilter(*HEATER, u) + 0.3 * random.standard_normal(len(u))
    names = {"input_names": ["power"], "output_names": ["air"], "units": {"power": "%", "air": "K"}}
    return streamgp.Identifier(sample_time=2.0, **names).fit(u, y)


def random_system(states, outputs, inputs, radius=0.95):
    random = np.random.default_rng(states)
    shapes = (states, states), (states, inputs), (outputs, states), (outputs, inputs)
    a, *others = map(random.standard_normal, shapes)
    return System(radius * a / np.abs(np.linalg.eigvals(a)).max(), *others)


def matrices(system):
    return System(system.A, system.B, system.C, system.D)


def test_a_systems_responses_are_scipys():
    system, angles = random_system(7, 2, 3), np.linspace(0, 3, 9)
    steps = signal.dstep((*system, 1), n=600)[1]
    np.testing.assert_allclose(system.step(600), np.stack(steps, axis=2), atol=1e-9)
    top, bottom = signal.ss2tf(*system, input=2)
    expected = signal.freqz(top[1], bottom, angles)[1]
    for found in (
        system.at(np.exp(1j * angles))[:, 1, 2],
        system.path(1, 2).at(np.exp(1j * angles)),
    ):
        np.testing.assert_allclose(found.ravel(), expected)


@pytest.mark.parametrize("order", [1, 4, None])
def test_reduction_keeps_the_gain_and_stability(order):
    system, z = random_system(40, 2, 2), np.exp(1j * np.linspace(0, np.pi, 500))
    small = reduced(system, order)
    np.testing.assert_allclose(small.gain(), system.gain(), rtol=1e-7)
    assert len(small.A) == order or (order is None and len(small.A) < 25)
    assert abs(small.poles[0]) < 1
    if order is None:
        assert np.abs(small.at(z) - system.at(z)).max() < 0.025 * np.abs(system.at(z)).max()


def test_reduction_keeps_each_lasting_pole_once():
    one, z = np.ones((1, 1)), np.exp(1j * np.linspace(0.01, 3, 50))
    system = random_system(3, 1, 1)
    for pole in (1.0, 1.0, 1.1, 1.1):
        system = system.beside(System(pole * one, one, one, 0 * one))
    small = reduced(system, 5)
    np.testing.assert_allclose(small.poles[:2], [1.1, 1.0])
    np.testing.assert_allclose(small.at(z), system.at(z), rtol=1e-7)
    with pytest.raises(ValueError, match="at least 2"):
        reduced(system, 1)


@pytest.mark.parametrize(
    "lag", [FirstOrder(140.0, 17.3), FirstOrder(3.0, 0.0), FirstOrder(2, 40.5)]
)
def test_a_first_order_lag_is_its_own_nearest(lag):
    times = np.arange(6 * sum(lag))
    assert FirstOrder.nearest(times, lag.shape(times)) == pytest.approx(lag, abs=0.02, rel=1e-3)


def test_the_basis_is_orthonormal_and_its_responses_agree():
    basis = Basis(3, np.array([0.9, 0.5 + 0.6j, 0.9, 0.5 + 0.6j, 0]), False)
    pulses = np.diff(basis.step(1024), axis=0, prepend=0)
    np.testing.assert_allclose(pulses.T @ pulses, np.eye(7), atol=1e-12)
    z = np.exp(2j * np.pi * np.fft.rfftfreq(1024))
    np.testing.assert_allclose(basis.at(z), np.fft.rfft(pulses, axis=0), atol=1e-12)


@pytest.mark.parametrize("pole", [0.0, 0.97])
def test_the_interval_of_a_least_squares_gain_is_honest_under_slow_noise(pole):
    one, scores = np.ones((1, 1)), []
    lag = Path(System(0.8 * one, one, 0.2 * one, 0 * one))
    for seed in range(40):
        random = np.random.default_rng(seed)
        u = np.repeat(random.normal(size=20), 20)
        y = lag.along(u) + 0.05 * signal.lfilter([1], [1, -pole], random.normal(size=500))[100:]
        gain = np.polyfit(lag.along(u), y, 1)[0]
        path = Path(lag.system._replace(C=gain * lag.system.C))
        run = Run(u[:, None], path.along(u), y - path.along(u), True)
        with single_threaded_blas():
            (factor,) = deviations([path], [run])
        scores.append((gain - 1) / np.linalg.norm(path.basis.gains() @ factor))
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_the_answers_for_a_heater_in_its_units():
    response = heater().response()
    for name, truth in {"gain": 0.7, "time_constant": 24.0, "dead_time": 10.0}.items():
        value, std = (getattr(response, name + end).item() for end in ("", "_std"))
        assert abs(value - truth) < 3 * std < 0.1 * truth
    assert response.determined.all() and not response.notes
    assert response.poles[0] == pytest.approx(POLE, abs=0.01)
    assert str(response) in heater().summary()
    assert "K per %, time constant 2" in str(response) and str(response).endswith(" s")
    assert "power is outside the range" in heater().response(150).notes[-1]


def test_the_bands_hold_the_plants_responses():
    response, hertz = heater().response(), np.geomspace(1e-4, 0.25, 50)
    truths = signal.lfilter(*HEATER, np.ones(100)), signal.freqz(*HEATER, hertz, fs=0.5)[1]
    for (mean, std), truth in zip(
        (response.step(100), response.frequency(hertz)), truths, strict=True
    ):
        assert np.mean(np.abs(mean.ravel() - truth) <= 3 * std.ravel() + 1e-3) > 0.9
        assert std.max() < 0.03


def test_the_gain_follows_the_operating_point_and_each_path():
    for u in (0.0, 1.0):
        response = learned("plain").response(u)
        assert abs(response.gain.item() - 2 / np.cosh(u) ** 2) < 3 * response.gain_std.item() < 0.4
    truth = np.linalg.inv([[0.5, -1.2], [0.4, 0.7]]) * [[1], [1000]]
    np.testing.assert_allclose(learned("coupled").response([0, 0]).gain, truth, rtol=0.1)


def test_what_the_data_do_not_determine_is_said():
    random = np.random.default_rng(0)
    u = np.column_stack([random.normal(size=(400, 2)), np.full(400, 5.0)])
    y = signal.lfilter([0, 1], [1, -0.5], u[:, 0]) + 0.05 * random.normal(size=400)
    response = streamgp.Identifier(input_names=["a", "idle", "still"]).fit(u, y).response()
    assert response.determined.tolist() == [[True, True, False]]
    assert "idle to y0: next to no effect" in str(response)
    assert response.notes == ["still to y0: the data do not determine the gain"]
    u = np.sin(1.2 * np.arange(400))
    y = signal.lfilter([0, 1], [1, -0.9], u) + 0.05 * random.normal(size=400)
    assert "(not determined)" in streamgp.Identifier().fit(u[100:], y[100:]).summary()


def test_integrating_and_unstable_plants():
    response = learned("integrator").response(0.0)
    assert response.gain.item() == np.inf and "integrates at" in str(response)
    assert abs(response.rate.item() - 2.0) < 3 * response.rate_std.item() < 1.5
    assert np.diff(response.step(200).mean.ravel())[-1] == pytest.approx(response.rate.item())
    response = unstable().response()
    assert response.poles[0] == pytest.approx(1.05, abs=0.01) and "unstable" in response.notes[0]
    assert np.isnan(response.time_constant.item()) and not response.determined.item()


@pytest.mark.parametrize("kind", ["scaled", "coupled", "constant", "no input"])
def test_a_reduced_linearisation_keeps_the_gain_in_python_control(kind):
    control, model = pytest.importorskip("control"), learned(kind)
    full = matrices(model.linearize())
    for order in ("auto", 2):
        small = model.linearize(order=order)
        assert len(small.A) <= (2 if order == 2 else 6)
        found = control.ss(small.A, small.B, small.C, small.D, small.dt).dcgain()
        np.testing.assert_allclose(
            np.reshape(found, full.D.shape), full.gain(), rtol=1e-6, atol=1e-9
        )


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: heater().linearize(order="small"), "'auto' or a number"),
        (lambda: heater().linearize(order=0), "order must be"),
        (lambda: heater().response().step(0), "n must be"),
        (lambda: heater().response().frequency(0.3), "from 0 to 0.25"),
        (lambda: learned("no input").response(), "no input"),
        (lambda: streamgp.Identifier().response(), "not seen any data"),
    ],
)
def test_bad_questions_are_refused(ask, message):
    with pytest.raises(ValueError, match=message):
        ask()


def test_intervals_have_the_digits_that_count():
    found = [interval(*pair) for pair in ((0.68284, 0.0138), (20_312.0, 800.0), (2.0, np.nan))]
    assert found == ["0.683 ± 0.027", "20,300 ± 1,600", "2"]


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    learned("coupled").save("m.model")
    for words in (["--at", "0.2", "-0.3"], ["--at", "u1=-0.3", "u0=0.2", "--plot", "m.svg"]):
        assert main(["response", "m.model", "--json", *words]) == 0
        found = json.loads(capsys.readouterr().out)["gain"]["y1"]["u0"]
        assert found == learned("coupled").response([0.2, -0.3]).gain[1, 0]
    assert "phase (degrees)" in (tmp_path / "m.svg").read_text("utf-8")
    bad = {"each of": ["--at", "1"], "no number": ["--at", "u0=x"], ".png": ["--plot", "log.csv"]}
    for message, words in bad.items():
        assert main(["response", "m.model", *words]) == 1 and message in capsys.readouterr().err


def test_a_measured_step_test_from_the_file_as_it_is(data_folder, tmp_path, capsys):
    path = str(tmp_path / "heater.model")
    assert (
        main(["fit", str(data_folder / "tclab_step.csv"), "-u", "Q1", "-y", "T1", "-o", path]) == 0
    )
    assert "held-out free-run error" in capsys.readouterr().out
    assert main(["response", path, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    gain, lag, delay = (found[key]["T1"]["Q1"] for key in ("gain", "time_constant", "dead_time"))
    assert abs(gain - 0.70) <= 0.04 and 130 <= lag <= 165 and 10 <= delay <= 25
    assert found["determined"]["T1"]["Q1"]
    system = streamgp.load(path).linearize(order="auto")
    assert len(system.A) <= 6 and matrices(system).gain().item() == pytest.approx(gain)

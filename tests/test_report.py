"""The report's numbers against plain references, its plots, and its page in a real browser."""

import hashlib
import re
import shutil
import sys
from functools import cache
from html import escape

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import signal

import streamgp
from streamgp import report
from streamgp.benchmarks.arx import ARX
from streamgp.cli.main import main
from streamgp.models.lag_gp import region
from streamgp.report import Assessment, to_html
from streamgp.report.assessment import OUTSIDE
from streamgp.report.findings import findings
from streamgp.report.residuals import autocorrelation, spectrum
from tests import plants
from tests.control_models import HOSTILE, learned, record, unstable

PLOTS = [getattr(report, name) for name in report.__all__ if name.startswith("plot_")]
OTHERS = {"plot_relevance", "plot_input", "plot_step", "plot_magnitude", "plot_phase"}
PLOTS = [plot for plot in PLOTS if plot.__name__ not in OTHERS]
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@cache
def assessed(kind):
    return Assessment(learned(kind), *record(kind, 1500))


@cache
def page_of(kind):
    return to_html(assessed(kind), HOSTILE[2])


def doubts(assessment, o=0):
    return " ".join(text for good, text in findings(assessment, o) if not good)


def drawn(plot, assessment, *more):
    axis = Figure().add_subplot()
    plot(axis, assessment, *more)
    return axis


def test_scores_and_band_are_those_of_simulate_and_predict():
    model, (u, y) = learned("coupled"), record("coupled", 1500)
    mean, std = model.simulate(u, y[:50], return_std=True)
    found = Assessment(model, u, y, linear=(linear := ARX.fit(u, y)))
    expected = {
        ("model", "free run"): mean,
        ("model", "one step ahead"): model.predict(u, y),
        ("linear", "free run"): linear.simulate(u, y[:50]),
        ("linear", "one step ahead"): linear.predict(u, y),
    }
    for key, values in expected.items():
        np.testing.assert_allclose(found.indices[key].rmse, plants.rms((y - values)[50:]))
    np.testing.assert_allclose(found.std[50:], std[50:])
    np.testing.assert_allclose(found.coverage, (np.abs(y - mean) <= 1.96 * std)[50:].mean(axis=0))
    np.testing.assert_allclose(Assessment(model, u, y, band=300).std, found.std[:300])


def test_a_good_model_raises_no_doubt():
    assert not doubts(assessed("plain"))
    assert len(findings(assessed("plain"), 0)) == 5


def test_the_verdict_needs_unseen_data_and_a_model_that_follows_them():
    model, (u, y) = learned("plain"), record("plain", 1500)
    assert report.verdict(assessed("plain")).heading == "Validated"
    assert report.verdict(Assessment(model, u, y / 2)).heading == "Do not use"
    assert report.verdict(Assessment(model, u, y + 0.2)).heading == "Use with care"
    seen = Assessment(model, *plants.plant(1000, 0))
    page = to_html(seen)
    assert report.verdict(seen).heading == "Not validated" and 'class="good"' not in page
    headings = ["Not validated", "The record", "Response", "Provenance", "y0", "Inside the model"]
    assert re.findall(r"<h2[^>]*>(.*?)</h2>", page) == headings


def test_a_step_test_is_doubted_and_meets_a_fair_linear_model():
    def test(levels, seed):
        u = np.repeat(levels, [30, 250, 220])
        noise = 0.2 * np.random.default_rng(seed).standard_normal(len(u))
        return u, signal.lfilter([0, 0.014], [1, -0.98], u) + noise

    model = streamgp.Identifier(sample_time=60.0).fit(*test([0.0, 50.0, 50.0], 0))
    found = Assessment(model, *test([0.0, 40.0, 10.0], 1), init=20)
    _, heading, _, reasons = report.verdict(found)
    assert heading == "Use with care" and "poor excitation" in reasons[0].text
    assert found.indices["linear", "free run"].fit > 95
    axis = drawn(report.plot_input, found)
    assert axis.get_xlabel() == "time (h)" and axis.dataLim.x1 == pytest.approx(499 / 60)
    hertz, decibels = drawn(report.plot_magnitude, found.response).lines[0].get_data()
    expected = signal.freqz([0, 0.014], [1, -0.98], hertz[:200], fs=1 / 60)[1]
    np.testing.assert_allclose(decibels[:200], 20 * np.log10(np.abs(expected)), atol=1.0)


def test_each_fault_is_found():
    model, (u, _) = learned("plain"), record("plain", 3000)
    noise = 0.05 * np.random.default_rng(0).standard_normal(len(u))
    missed = plants.respond(u, noise + 0.2 * (np.roll(u, 7) ** 2 - 4 / 3))
    assert re.search(r"too narrow.*on u0: \S+ at lag 7\b", doubts(Assessment(model, u, missed)))
    coloured = plants.respond(u, noise + 0.9 * np.roll(noise, 3))
    assert re.search(r"autocorrelated: \S+ at lag 3\b", doubts(Assessment(model, u, coloured)))
    u[2000:2100] *= 5
    wide = Assessment(model, u, plants.respond(u, noise))
    assert re.search(r"outside the learned region, farthest near sample 2,[01]", doubts(wide))
    assert wide.widening[:2000].max() < OUTSIDE


@pytest.mark.parametrize("kind", ["plain", "linear", "deep"])
def test_the_widening_is_the_one_step_std_over_the_noise(kind, monkeypatch):
    model, (u, y) = learned(kind), record(kind, 9000)
    u[8500] = 30.0
    expected = model.predict(u, y, return_std=True)[1] / model.predictor().noise_std
    np.testing.assert_allclose(Assessment(model, u, y).widening[300:, 0], expected[300:], rtol=1e-6)
    monkeypatch.setattr(region, "_WORK", 2e7)  # as for a long record
    assert abs(Assessment(model, u, y).widening.argmax() - 300 - expected[300:].argmax()) < 30


def test_autocorrelation_matches_a_loop_over_gaps():
    series = signal.lfilter([1], [1, -0.5], np.random.default_rng(0).standard_normal(500))
    series[::7] = np.nan
    centred = series - np.nanmean(series)
    loop = [np.nanmean(centred[k:] * centred[:-k]) / np.nanvar(series) for k in range(1, 11)]
    np.testing.assert_allclose(autocorrelation(series, 10).values, loop)


def test_autocorrelation_bounds_hold_when_the_noise_level_changes():
    level = np.repeat([1.0, 10.0], [1800, 200])
    noises = level * np.random.default_rng(0).standard_normal((300, 2000))
    results = [autocorrelation(noise, 25) for noise in noises]
    assert np.mean([(np.abs(values) > bounds).any() for values, bounds in results]) < 0.03


def test_the_spectrum_is_welchs_and_a_gap_does_not_lift_its_floor():
    series = signal.lfilter(*signal.butter(4, 0.2), np.random.default_rng(0).normal(size=20_000))
    series += 1e-4 * np.random.default_rng(1).normal(size=len(series))
    frequencies, power = signal.welch(series, window=np.blackman(1024))
    np.testing.assert_allclose(spectrum(series), [frequencies[1:-1], np.sqrt(power[1:-1])])
    series[5000:5003] = np.nan
    np.testing.assert_allclose(spectrum(series)[1], np.sqrt(power[1:-1]), rtol=0.2)


@pytest.mark.parametrize("plot", PLOTS)
def test_each_plot_draws_on_an_axis(plot):
    assert drawn(plot, assessed("plain"), "y0").has_data()
    with pytest.raises(ValueError, match="output must be one of"):
        drawn(plot, assessed("plain"), "level")


def test_the_plots_show_the_plant():
    levels, outputs = drawn(report.plot_steady_state, assessed("plain")).lines[0].get_data()
    np.testing.assert_allclose(outputs, 2 * np.tanh(levels), atol=0.1)
    lines = drawn(report.plot_sensitivity, assessed("linear")).lines
    lags, slopes = next(line.get_data() for line in lines if line.get_label() == "from y0")
    assert round(lags[slopes.argmax()]) == 1 and slopes.max() == pytest.approx(0.6, abs=0.1)
    assert "linear" in drawn(report.plot_filter, assessed("constant")).texts[0].get_text()


def test_a_long_record_keeps_its_peaks_and_a_small_page():
    u, y = (np.tile(values, 100) for values in record("plain", 3000))
    y[123_456] = 50.0
    assessment = Assessment(learned("plain"), u, y, band=1000)
    assert drawn(report.plot_simulation, assessment).dataLim.y1 == 50.0
    page = to_html(assessment)
    assert len(page) < 600_000 and "From the first 262,144 samples" in page


def awkward(name):
    u, y = record("coupled", 600)
    if name == "gaps":
        u[100:110], u[300, 0], y[:5], y[200:260], y[400, 1] = (np.nan,) * 5
    elif name == "laboratory values":
        y[np.arange(600) % 10 > 0, 0] = y[:, 1] = np.nan
    elif name == "silence":
        u[:], y[:] = 0.0, 0.0
    elif name == "three samples":
        return Assessment(learned("coupled"), u[:3], y[:3], init=0)
    return Assessment(learned("coupled"), u, y)


@pytest.mark.parametrize("name", ["gaps", "laboratory values", "silence", "three samples"])
def test_awkward_records_give_a_page_without_nan(name):
    page = to_html(awkward(name))
    assert page.count("Measured and simulated</b>") == 2
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'base64,[^"]*', "", page))


@pytest.mark.parametrize("kind", ["linear", "no input", "deep", "sum", "constant"])
def test_each_kind_of_model_gets_its_panels(kind):
    parts = learned(kind).stream.model().members[0].posteriors[0].mean.summands
    directions = [0, *(len(part.projection) for part in parts if part.heights.size)][-1]
    assert page_of(kind).count("<b>Learned nonlinearity") == min(directions, 5)
    assert ("<b>Steady state" in page_of(kind)) == (kind != "no input")


def test_a_diverging_model_gets_a_page_that_says_so():
    assessment = Assessment(unstable(), *record("plain", 20_000))
    assert re.search(r"free run diverges at sample \d{3}\.", doubts(assessment))
    assert "diverges at sample" in to_html(assessment)


def test_the_report_leaves_the_model_and_matplotlib_as_they_were(tmp_path):
    import matplotlib

    before, settings = plants.state_of(learned("plain"), tmp_path), dict(matplotlib.rcParams)
    page = to_html(Assessment(learned("plain"), *record("plain", 1500)), HOSTILE[2])
    assert page == page_of("plain")
    assert plants.state_of(learned("plain"), tmp_path) == before
    assert dict(matplotlib.rcParams) == settings


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learned("plain").save("rig.model")
    np.savetxt(
        "log.csv", np.transpose(record("plain", 400)), "%.17g", ",", header="u0,y0", comments=""
    )


def test_the_command_writes_the_page_and_prints_the_findings(files, tmp_path, capsys):
    assert main(["report", "rig.model", "log.csv", "--rows", "100:", "--init", "20"]) == 0
    u, y = (values[100:] for values in record("plain", 400))
    rmse = plants.rms((learned("plain").simulate(u, y[:20]) - y)[20:])
    assert f"In a free run, the RMS error is {rmse:.4g}" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"<td>{rmse:.4g}</td>" in page and escape("rig.model on log.csv, rows 100:") in page
    for name in ("rig.model", "log.csv"):
        assert hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "log.csv"], "reads that file"),
        (["-o", "other.csv"], "is not a page"),
        (["--init", "400"], "from 0 to 399"),
        (["--band", "0"], "band must be"),
        (["-y", "level"], "no column 'level'"),
    ],
)
def test_the_command_refuses_and_writes_nothing(files, words, message, tmp_path, capsys):
    shutil.copy("log.csv", "other.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["report", "rig.model", "log.csv", *words]) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_without_matplotlib_the_command_says_what_to_install(files, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["report", "rig.model", "log.csv"]) == 1
    assert "pip install matplotlib" in capsys.readouterr().err


def test_an_untrained_model_or_an_unmeasured_record_is_refused():
    with pytest.raises(ValueError, match="not seen any data"):
        Assessment(streamgp.Identifier(), *record("plain"))
    with pytest.raises(ValueError, match="no output is measured"):
        Assessment(learned("plain"), np.zeros(99), np.full(99, np.nan))


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if program is None:
        pytest.skip("no Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=BROWSER_FLAGS)


CLIPPED_TEXTS = """[...document.querySelectorAll('svg text')].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.closest('svg').getBoundingClientRect();
    return Math.max(outer.left - inner.left, inner.right - outer.right,
                    outer.top - inner.top, inner.bottom - outer.bottom) > 2;
}).map(text => text.textContent)"""


@pytest.mark.parametrize("kind", ["hostile", "coupled", "no input"])
def test_the_page_in_a_browser(browser, kind, tmp_path):
    path, tab, events = tmp_path / "report.html", browser.new_page(), []
    path.write_text(page_of(kind), encoding="utf-8")
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda happening: events.append(happening))
    tab.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    tab.goto(path.as_uri())
    assert events == [path.as_uri()]
    assert tab.locator("h1").text_content() == HOSTILE[2]
    assert tab.locator("section[id] h2").all_text_contents() == list(learned(kind).output_names)
    assert not tab.locator("script, main > p b, li b, pre b, svg b").count()
    if kind == "hostile":
        labels = set(tab.locator("svg text").all_text_contents())
        assert {"on <b>x</b>", "on =1+1", "<b>x</b>"} <= labels
        assert any("$\\frac$" in label for label in labels)
    for width in (1200, 390):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        boxes = [each.bounding_box() for each in tab.locator("figure svg").all()]
        assert len(boxes) >= 10 and all(box["width"] > 300 and box["height"] > 100 for box in boxes)
        assert tab.evaluate(CLIPPED_TEXTS) == []

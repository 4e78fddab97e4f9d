"""`streamgp benchmark plants`, and the simulated random plants."""

import json

import numpy as np
import pytest

from streamgp import DivergenceError, Identifier
from streamgp.benchmarks import plants
from streamgp.benchmarks.random_plants import EXCITATIONS, KINDS, random_plant
from streamgp.cli.main import main
from tests.plants import plant, rms

U, Y = plant(400)


def run_plants(folder, *words):
    return main(["benchmark", "plants", "--data", str(folder), *words])


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "plants").mkdir()
    (folder / "reference.csv").write_text("record,arx_rmse,other\nfirst,0.5,1\nabsent,2,\n")
    np.savez(folder / "first.npz", u=U[:250], y=Y[:250], u_test=U[250:], y_test=Y[250:], init=20)
    return folder


def test_a_record_is_scored_after_the_given_outputs(folder, capsys):
    assert run_plants(folder.parent, "--only", "first", "--json") == 0
    found = json.loads(capsys.readouterr().out)["records"]["first"]
    error = rms(Identifier().fit(U[:250], Y[:250]).simulate(U[250:], Y[250:270])[20:] - Y[270:])
    assert (found["rmse"], found["ratio"]) == pytest.approx((error, error / 0.5))
    assert 0.8 < found["coverage"] <= 1 and found["fit_seconds"] > 0


def test_outputs_are_averaged_geometrically_and_gaps_left_out():
    y = np.array([[1.0, 4.0], [-1.0, 4.0], [np.nan, -4.0]])
    assert plants.score_run(y, np.zeros((3, 2)), np.ones((3, 2))) == pytest.approx((2, 0.4, 0.5))


def test_the_mean_counts_a_ratio_above_three_as_three():
    ratios, coverages = (1 / 12, 0.5, 1e6), (0.9, 0.95, 0.1)
    scores = [plants.PlantScore(1, r, c, 1, 1) for r, c in zip(ratios, coverages, strict=True)]
    found = plants.overall(scores)
    keys = "geometric_mean", "worst", "over_1.1", "coverage", "coverage_under_0.8", "diverged"
    assert [found[key] for key in keys] == pytest.approx([0.5, 1e6, 1, 0.9, 1, 0])


def test_a_run_that_diverges_is_reported(folder, capsys, monkeypatch):
    def diverge(*_, **__):
        raise DivergenceError(3)

    monkeypatch.setattr(Identifier, "simulate", diverge)
    assert run_plants(folder, "--only", "first", "--json") == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert found["records"]["first"]["ratio"] is None and found["summary"]["diverged"] == 1
    assert found["summary"]["geometric_mean"] == pytest.approx(3)
    assert run_plants(folder, "--only", "first") == 0
    assert "| first  | diverged |" in capsys.readouterr().out


def test_bad_folders_are_refused_before_any_learning(folder, capsys):
    def refused(message, *words):
        assert run_plants(*words) == 1
        out, err = capsys.readouterr()
        assert message in err and "Learning" not in err and not out

    refused("holds a reference.csv", folder / "nowhere")
    refused("no record 'third'", folder, "--only", "third")
    refused("absent.npz", folder)
    np.savez(folder / "absent.npz", u=U, y=Y)
    refused("absent.npz is not a record", folder)
    (folder / "reference.csv").write_text("record,error\nfirst,1\n")
    refused("arx_rmse", folder)


@pytest.fixture(scope="module")
def family():
    return [random_plant(seed) for seed in range(64)]


def test_random_plants_are_seeded_bounded_and_varied(family):
    assert np.array_equal(random_plant(5).y, family[5].y)
    for each in family:
        assert each.y.shape == each.noise_free.shape and len(each.u) == len(each.y)
        assert np.abs(each.y).max() < 1e3 and each.noise_free.std(axis=0).min() > 1e-3
        assert np.array_equal(each.y, each.noise_free) == (each.noise == 0)
    assert {each.kind for each in family} == set(KINDS)
    assert {each.excitation for each in family} == set(EXCITATIONS)
    assert {each.process_noise for each in family} == {False, True}


def test_output_noise_has_the_stated_size_and_colour(family):
    noisy = [each for each in family if each.noise and not each.process_noise]
    assert {each.noise_pole for each in noisy} == {0.0, 0.9, 0.99}
    for each in noisy:
        noise = (each.y - each.noise_free)[:, 0]
        assert noise.std() == pytest.approx(each.noise * each.noise_free[:, 0].std())
        correlation = np.corrcoef(noise[1:], noise[:-1])[0, 1]
        assert correlation == pytest.approx(each.noise_pole, abs=3 / np.sqrt(len(noise)))


def test_a_step_test_starts_at_rest(family):
    for each in (each for each in family if each.excitation == "step test"):
        assert not each.u[:5].any() and np.ptp(each.noise_free[:5], axis=0).max() < 1e-9
        assert 2 <= np.count_nonzero(np.diff(each.u[:, 0])) <= 5

"""Scores on samples that a model has not seen: fit --validate, compare, and scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamgp
from streamgp.cli.main import main
from streamgp.signals.retained import Retained, training_share
from streamgp.sklearn import NARXRegressor
from tests import plants
from tests.control_models import learned, unstable

QUICK = {"input_lags": 2, "output_lags": 2, "budget": 40}
FIT = ["-u", "u0", "-y", "y0", "-o", "m.model", "--budget", "40"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, n, seed):
    u, y = plants.plant(n, seed)
    np.savetxt(name, np.transpose([u, y]), "%.17g", ",", header="u0,y0", comments="")
    return u, y


def test_validate_scores_the_end_of_each_file_which_is_never_learned(capsys):
    records = {150: written("a.csv", 200, 0), 225: written("b.csv", 300, 1)}
    assert main(["fit", "a.csv", "b.csv", *FIT, "--validate", "0.25"]) == 0
    model = streamgp.load("m.model")
    errors = [(model.simulate(u, y[:k]) - y)[k:] for k, (u, y) in records.items()]
    line = capsys.readouterr().out.splitlines()[-1]
    assert f"free-run RMSE {plants.rms(np.concatenate(errors)):.4g}" in line
    assert "125 samples held out" in line and model.n_samples == 375


@pytest.mark.parametrize(("n", "text"), [(200, "held-out free-run error"), (12, "too few samples")])
def test_every_fit_speaks_of_its_held_out_error(n, text, capsys):
    written("a.csv", n, 0)
    assert main(["fit", "a.csv", *FIT]) == 0
    assert capsys.readouterr().out.count(text) == 1


def test_a_fraction_that_splits_nothing_is_refused(tmp_path, capsys):
    written("a.csv", 20, 0)
    with pytest.raises(SystemExit):
        main(["fit", "a.csv", *FIT, "--validate", "25"])
    assert main(["fit", "a.csv", *FIT, "--validate", "0.001"]) == 1
    assert "cannot split 20" in capsys.readouterr().err and not (tmp_path / "m.model").exists()


def test_compare_ranks_models_and_marks_training_data(capsys):
    models = {"plain": learned("plain"), "linear": learned("linear"), "unstable": unstable()}
    for name, model in models.items():
        model.save(name)
    written("old.csv", 1000, 0)
    u, y = written("new.csv", 600, 5)
    assert main(["compare", *models, "--on", "old.csv", "new.csv", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["scores"]
    assert [row["best"] for row in rows] == [True, False, False] * 2
    assert [row["diverged"] for row in rows] == [False, False, True] * 2
    assert [row["training_data"] for row in rows] == [True] + [False] * 5
    rmse = plants.rms((models["linear"].simulate(u, y[:50]) - y)[50:])
    assert rows[4]["rmse"] == pytest.approx(rmse)
    assert main(["compare", *models, "--on", "old.csv"]) == 0
    table = capsys.readouterr().out
    assert "best, training data" in table and "diverged" in table
    learned("coupled").save("other")
    assert main(["compare", "plain", "other", "--on", "new.csv"]) == 1
    assert "other on new.csv" in capsys.readouterr().err


def test_training_data_are_recognised_in_part_and_a_still_plant_is_not():
    record = np.random.default_rng(0).normal(size=(1000, 2))
    kept = [Retained(record[200:500], False), Retained(np.zeros((99, 2)), True)]
    assert training_share(kept, record, 1) == pytest.approx(0.3, abs=0.03)
    assert training_share(kept, record[500:], 1) == training_share(kept, 0 * record, 1) == 0


def test_the_regressor_is_cloned_piped_and_cross_validated():
    u, y = plants.plant(600)
    y[::37] = np.nan
    pipeline = make_pipeline(StandardScaler(), NARXRegressor(**QUICK))
    assert clone(pipeline).get_params()["narxregressor__budget"] == 40
    assert cross_val_score(pipeline, u[:, None], y, cv=TimeSeriesSplit(2)).min() > 0.97


def test_the_regressor_runs_free_from_rest_or_from_the_end():
    u, y = plants.coupled(400)
    frame = pd.DataFrame(u, columns=["a", "b"])
    regressor = NARXRegressor(**QUICK)
    with pytest.raises(NotFittedError):
        regressor.predict(frame)
    model, later = regressor.fit(frame[:300], y[:300]).model_, frame[300:]
    assert list(regressor.feature_names_in_) == ["a", "b"] and regressor.n_features_in_ == 2
    np.testing.assert_array_equal(regressor.predict(later[["b", "a"]]), model.simulate(later))
    continuing = clone(regressor).set_params(start="end").fit(frame[:300], y[:300])
    np.testing.assert_array_equal(continuing.predict(later), model.forecast(later))
    assert continuing.score(later, y[300:]) > regressor.score(later, y[300:])
    with pytest.raises(ValueError, match="start must be"):
        NARXRegressor(start="middle").fit(u, y)

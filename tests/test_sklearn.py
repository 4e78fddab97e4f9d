"""The scikit-learn regressor against that library's conventions. The data are simulated."""

from inspect import signature

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from streamgp import Identifier
from streamgp.sklearn import NARXRegressor
from tests.plants import plant

QUICK = {"budget": 20, "input_lags": 2, "output_lags": 2}
U, Y = plant(400)
LOG = pd.DataFrame({"time": pd.date_range("2024-05-01", periods=400, freq="s"), "u": U})


def test_it_passes_the_checks_that_a_time_series_can():
    reason = "a prediction depends on the rows before it"
    checks = ["check_methods_sample_order_invariance", "check_methods_subset_invariance"]
    check_estimator(
        NARXRegressor(), expected_failed_checks=dict.fromkeys(checks, reason), on_skip=None
    )


def test_it_takes_every_option_of_the_identifier():
    own, options = (signature(kind).parameters for kind in (NARXRegressor, Identifier))
    assert {name: own[name] for name in own if name != "start"} == dict(options)
    names = {"input_names": ["valve"], "output_names": ["level"], "units": {"level": "m"}}
    model = clone(NARXRegressor(**QUICK, **names, refit_period=200)).fit(U[:, None], Y).model_
    assert (model.columns.names, model.units) == (("level", "valve"), {"level": "m"})
    assert model.options.refit_period == 200


@pytest.mark.parametrize("X", [LOG, pl.from_pandas(LOG)])
def test_the_features_are_the_columns_of_x(X):
    regressor = NARXRegressor(**QUICK).fit(X, Y)
    assert (regressor.n_features_in_, list(regressor.feature_names_in_)) == (2, ["time", "u"])
    assert regressor.model_.input_names == ("u",)
    regressor.fit(U[:, None], Y)
    assert regressor.n_features_in_ == 1 and not hasattr(regressor, "feature_names_in_")


def test_a_run_from_the_end_passes_through_a_gap_in_time():
    regressor = NARXRegressor(**QUICK, start="end").fit(LOG[:300], Y[:300])
    model, future = regressor.model_, np.append([np.nan] * 3, U[303:])
    assert_array_equal(regressor.predict(LOG[300:]), model.forecast(U[300:]))
    expected = np.array(model.forecast(future, return_std=True))[:, 3:]
    assert_array_equal(regressor.predict(LOG[303:], return_std=True), expected)
    assert_array_equal(regressor.predict(LOG[303:][::-1]), expected[0, ::-1])
    for first in (100, 299):  # these do not follow the training samples
        assert_array_equal(regressor.predict(LOG[first:]), model.simulate(U[first:]))

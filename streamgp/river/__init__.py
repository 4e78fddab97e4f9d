"""Estimators for River. Each is a thin adapter over `streamgp.Identifier`."""

from streamgp.optional import require

require("river", "streamgp.river")

from streamgp.river.anomaly import ResidualAnomalyDetector  # noqa: E402
from streamgp.river.lagger import Lagger  # noqa: E402
from streamgp.river.narx import NARXForecaster, NARXRegressor  # noqa: E402
from streamgp.river.static import GPRegressor  # noqa: E402

__all__ = ["GPRegressor", "Lagger", "NARXForecaster", "NARXRegressor", "ResidualAnomalyDetector"]

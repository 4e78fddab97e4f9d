"""A scikit-learn regressor whose rows are consecutive samples of a plant."""

from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.identifier import Identifier
from streamgp.optional import require
from streamgp.options import Isotropic, Options

require("sklearn", "streamgp.sklearn", "scikit-learn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_STARTS = ("rest", "end")


class NARXRegressor(RegressorMixin, BaseEstimator):
    """An `Identifier` with X as its inputs. Never shuffle the rows: split them by time.

    start   where `predict` begins its free run. "rest" suits any record; "end" goes on from the
            last training sample, which suits a test part that follows the training part

    The other parameters are those of `Identifier`. After `fit`, `model_` is the `Identifier`.
    """

    def __init__(
        self,
        *,
        start: str = "rest",
        budget: int = Options.budget,
        sample_time: float | None = None,
        input_lags: int | None = None,
        output_lags: int | None = None,
        dead_time: int | None = None,
        feedthrough: bool | None = None,
        noise_std: float | None = None,
        integrator: bool | None = None,
        forgetting: float = Options.forgetting,
        kernel: Isotropic | None = None,
        seed: int = Options.seed,
    ) -> None:
        given = locals()
        for name in given.keys() - {"self", "given"}:
            setattr(self, name, given[name])

    def fit(self, X: Any, y: Any) -> "NARXRegressor":
        """X (n, m) and y (n,) or (n, q), in the order of time. NaN is a gap."""
        settings = self.get_params()
        if (start := settings.pop("start")) not in _STARTS:
            raise ValueError(f"start must be one of {_STARTS}, not {start!r}")
        if X is None or y is None:
            raise ValueError("NARXRegressor needs both X and y")
        model = Identifier(**settings).fit(X, y)
        validate_data(self, X, skip_check_array=True)
        self.model_, self._goes_on = model, start == "end"
        self.n_features_in_ = len(model.input_names)
        return self

    def predict(self, X: Any, y_init: Any = None, return_std: bool = False) -> Any:
        """The free run along X. With `y_init` it starts from those outputs, whatever `start` is."""
        check_is_fitted(self)
        if y_init is None and self._goes_on:
            return self.model_.forecast(X, return_std=return_std)
        return self.model_.simulate(X, y_init, return_std=return_std)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the free run over the measured samples, averaged over the outputs."""
        run = self.predict(X)
        placed = self.model_.placed(X, y)[0]
        measured = placed.record[placed.rows, : len(self.model_.output_names)]
        weights = np.ones(len(run)) if sample_weight is None else np.asarray(sample_weight)
        pairs = zip(measured.T, run.reshape(measured.shape).T, strict=True)
        return float(np.mean([_r2(truth, guess, weights) for truth, guess in pairs]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags


def _r2(measured: Floats, predicted: Floats, weights: Floats) -> float:
    known = ~np.isnan(measured)
    return float(r2_score(measured[known], predicted[known], sample_weight=weights[known]))

"""A scikit-learn regressor whose rows are consecutive samples of a plant."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.identifier import Identifier
from streamgp.optional import require
from streamgp.options import Isotropic, Options
from streamgp.signals.arrays import as_signals

require("sklearn", "streamgp.sklearn", "scikit-learn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

_STARTS = ("rest", "end")


class NARXRegressor(RegressorMixin, BaseEstimator):
    """An `Identifier` with X as its inputs. Never shuffle the rows: split them by time.

    start   where `predict` begins its free run. "rest" suits any record; "end" goes on from the
            last training sample, which suits a test part that follows the training part. If X
            has times, the run passes through any gap, and starts at rest if X does not follow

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
        refit_period: int | None = None,
        background: bool = False,
        kernel: Isotropic | None = None,
        seed: int = Options.seed,
        input_names: Iterable[str] | None = None,
        output_names: Iterable[str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        given = locals()
        for name in given.keys() - {"self", "given"}:
            setattr(self, name, given[name])

    def fit(self, X: Any, y: Any) -> "NARXRegressor":
        """X (n, m) and y (n,) or (n, q), in the order of time. NaN is a gap."""
        settings = self.get_params()
        if (start := settings.pop("start")) not in _STARTS:
            raise ValueError(f"start must be one of {_STARTS}, not {start!r}")
        if y is None:
            raise ValueError("NARXRegressor requires y to be passed, but the target y is None")
        model = Identifier(**settings).fit(X := _checked(X, fewest=2), y)
        validate_data(self, X, skip_check_array=True)
        self.model_, self._goes_on = model, start == "end"
        return self

    def predict(self, X: Any, y_init: Any = None, return_std: bool = False) -> Any:
        """The free run along X. With `y_init` it starts from those outputs, whatever `start` is."""
        check_is_fitted(self)
        model, X = self.model_, _checked(X)
        if isinstance(X, np.ndarray) and X.shape[1] != len(model.input_names):
            validate_data(self, X, reset=False, skip_check_array=True)  # for its usual message
        if y_init is None and self._goes_on and (continued := _continuation(model, X)):
            run, rows = model.forecast(continued[0], return_std=return_std), continued[1]
            return tuple(part[rows] for part in run) if return_std else run[rows]
        return model.simulate(X, y_init, return_std=return_std)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the free run over the measured samples, averaged over the outputs."""
        run = self.predict(X)
        measured = self.model_.columns.stamped(_checked(X), y)[0][
            :, : len(self.model_.output_names)
        ]
        run = self.model_.angles.nearest(run.reshape(measured.shape), measured)
        weights = np.ones(len(run)) if sample_weight is None else np.asarray(sample_weight)
        pairs = zip(measured.T, run.T, strict=True)
        return float(np.mean([_r2(truth, guess, weights) for truth, guess in pairs]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags


def _checked(X: Any, fewest: int = 1) -> Any:
    """Frames keep their labels and times. Anything else has to pass scikit-learn's checks."""
    if hasattr(type(X), "columns"):
        return X
    return check_array(X, ensure_all_finite=False, ensure_min_samples=fewest)


def _continuation(model: Identifier, X: Any) -> tuple[Floats, Ints] | None:
    """The inputs since the last training sample, and X's rows among them, if X comes after it."""
    given = as_signals(X, "X")
    inputs = given.ordered(model.input_names, "X", strict=model.columns.named_inputs)
    placed = model.placed_next(inputs, given.stamps)
    rows = np.arange(len(inputs)) if isinstance(placed.rows, slice) else placed.rows
    return (placed.record, rows) if placed.follows and (rows >= 0).all() else None


def _r2(measured: Floats, predicted: Floats, weights: Floats) -> float:
    known = ~np.isnan(measured)
    return float(r2_score(measured[known], predicted[known], sample_weight=weights[known]))

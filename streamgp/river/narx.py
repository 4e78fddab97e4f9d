"""The estimators that keep the lags of their inputs and output themselves."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from river.time_series.base import Forecaster

from streamgp.identifier import Identifier
from streamgp.options import Isotropic, Options
from streamgp.river.adapter import Adapter, RegressorAdapter
from streamgp.river.keys import Features, Keys
from streamgp.signals.checks import check_count
from streamgp.signals.columns import LONGEST_RUN

_OPTIONS = [each.name for each in fields(Options)]


class _Dynamic(Adapter):
    """One call of `learn_one` or `advance` is one step in time."""

    # River clones an estimator by reading this signature, so every option is spelled out.
    def __init__(
        self,
        *,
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
        background: bool = Options.background,
        kernel: Isotropic | None = None,
        seed: int = Options.seed,
        sparse: bool | None = None,
    ) -> None:
        given = locals()
        options = {name: given[name] for name in _OPTIONS}
        super().__init__(sparse, **options)
        for name, value in options.items():
            setattr(self, name, value)
        self.sparse = sparse

    @classmethod
    def from_identifier(cls, identifier: Identifier, sparse: bool | None = None) -> Self:
        """Go on with a trained model, which is not copied. Its input names are the keys."""
        if not identifier.n_samples or len(identifier.output_names) != 1:
            raise ValueError("the identifier must have been trained, and on one output")
        model = cls(sparse=sparse, **{name: getattr(identifier.options, name) for name in _OPTIONS})
        model.identifier, model._started = identifier, True
        model._keys = Keys(identifier.output_names[0], sparse)
        model._keys.names = {name: name for name in identifier.input_names}
        return model

    def advance(self, x: Features | None = None) -> None:
        """Move one step on without a measured output: the prediction takes its place."""
        self._learn(x or {}, None)

    def new_record(self) -> None:
        """The next sample does not follow the last. What was learned stays."""
        self.identifier.new_record()

    def forecast(
        self, horizon: int, xs: Sequence[Features | None] | None = None, return_std: bool = False
    ) -> Any:
        """Run free for `horizon` steps: a list of means, or lists of means and of stds.

        `xs` holds the inputs of each step. One that is missing keeps its last value.
        """
        check_count(horizon, "horizon", 0, LONGEST_RUN)
        if xs is not None and len(xs) != horizon:
            raise ValueError(f"horizon is {horizon}, but xs has {len(xs)} entries")
        if not self._started or not horizon:
            return ([0.0] * horizon, [math.inf] * horizon) if return_std else [0.0] * horizon
        inputs = np.array(
            [self._keys.row(x or {}) for x in ([None] * horizon if xs is None else xs)]
        )
        result = self.identifier.forecast(inputs, return_std=return_std)
        if return_std:
            return result[0].ravel().tolist(), result[1].ravel().tolist()
        return result.ravel().tolist()


class NARXRegressor(_Dynamic, RegressorAdapter):
    """A Gaussian process model of a dynamic system. `x` holds the inputs now, and `y` the output.

    It finds and keeps the lags itself, so samples must be learned once each and in order. With
    delayed labels, bagging or shuffled data, use `Lagger` and `GPRegressor`. It needs no scaler.

    The options are those of `streamgp.Identifier`. `sparse` says whether an absent key is zero
    or a missing value; by default it is zero for keys that are always 1 or mostly absent.

    >>> from streamgp.river import NARXRegressor
    >>> model, y = NARXRegressor(), 0.0
    >>> for k in range(200):
    ...     u = k * k % 7
    ...     model.learn_one({"u": u}, y)
    ...     y = 0.5 * y + u
    >>> abs(model.predict_one({"u": 0}) - y) < 0.01
    True
    """


class NARXForecaster(_Dynamic, Forecaster):
    """`NARXRegressor` with the methods of River's forecasters. Inputs are optional.

    >>> from streamgp.river import NARXForecaster
    >>> model = NARXForecaster()
    >>> for y in [1, 5, 3] * 50:
    ...     model.learn_one(y)
    >>> [round(y, 1) for y in model.forecast(4)]
    [1.0, 5.0, 3.0, 1.0]
    """

    def learn_one(self, y: float | None, x: Features | None = None) -> None:
        """Learn the next value of the series. y is None or NaN if it was not measured."""
        self._learn(x or {}, y)

    def learn_many(self, y: Any, X: Any = None) -> None:
        """Learn the next values of the series, with a data frame of their inputs."""
        self._learn_frame(X, y)

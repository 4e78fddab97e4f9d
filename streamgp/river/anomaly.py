"""Anomaly scores from a model's own error bars."""

import copy
from math import isnan
from typing import Any, Self

import numpy as np
from river import base, compose

from streamgp.river.keys import Features, number
from streamgp.river.narx import NARXRegressor


class ResidualAnomalyDetector(base.SupervisedAnomalyDetector):
    """Scores a sample by |y - mean| / std: its distance from the prediction in standard deviations.

    The prediction is that of the leading model, since the pool's filters follow a fault at once.

    regressor   a `NARXRegressor` (the default), a `GPRegressor`, or a pipeline that ends in one
    warmup      how many measured samples are learned before any score is above 0

    Score each sample before learning it, and learn anomalies too: the model sets lone outliers
    aside itself, and a sample that is withheld from a `NARXRegressor` shifts its lags.

    >>> from streamgp.river import ResidualAnomalyDetector
    >>> detector = ResidualAnomalyDetector()
    >>> for k in range(300):
    ...     detector.learn_one({}, k % 2 + 0.1 * (k * k * 0.618 % 1))
    >>> detector.score_one({}, 0.05) < 3 < detector.score_one({}, 1.0)
    True
    """

    def __init__(self, regressor: Any = None, warmup: int = 16) -> None:
        self.regressor = NARXRegressor() if regressor is None else regressor
        self.warmup = warmup
        self._measured = 0

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """River would clone the regressor afresh even with `include_attributes`."""
        clone = super().clone(new_params, include_attributes)
        if include_attributes and "regressor" not in (new_params or {}):
            clone.regressor = copy.deepcopy(self.regressor)
        return clone

    def learn_one(self, x: Features | None, y: Any) -> None:
        """Learn the next sample. y is None or NaN if it was not measured."""
        self.regressor.learn_one(x or {}, y)
        self._measured += not isnan(number(y, "y"))

    def score_one(self, x: Features | None, y: Any) -> float:
        """The score of the next sample, or 0 if y is missing. Nothing is learned."""
        target = number(y, "y")
        if isnan(target) or self._measured < self.warmup:
            return 0.0
        mean, std = self.regressor.predict_one(x or {}, return_std=True, pooled=False)
        last = (
            self.regressor[-1] if isinstance(self.regressor, compose.Pipeline) else self.regressor
        )
        if (angles := last.identifier.angles).found:
            mean = angles.nearest(np.array([mean]), np.array([target])).item()
        return abs(target - mean) / std

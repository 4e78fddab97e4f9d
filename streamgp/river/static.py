"""Gaussian process regression with no memory of earlier samples."""

from math import isnan
from operator import add
from typing import Any

import numpy as np
from river import utils

from streamgp.compiled import Floats
from streamgp.options import Options
from streamgp.river.adapter import RegressorAdapter, frame_values


class GPRegressor(RegressorAdapter):
    """A sparse Gaussian process on the features in `x` alone. It needs no scaler and no tuning.

    A missing feature is predicted with its mean. Samples that lack a feature the model uses are
    not learned, unless most samples lack one: then they too are learned with the means.

    The options are those of `streamgp.Identifier`. `sparse` says whether an absent key is zero
    or a missing value; by default it is zero for keys that are always 1 or mostly absent.

    >>> from streamgp.river import GPRegressor
    >>> model = GPRegressor()
    >>> for k in range(300):
    ...     a = k * 0.618 % 1
    ...     model.learn_one({"a": a}, a * a)
    >>> round(model.predict_one({"a": 0.5}), 2)
    0.25
    """

    _has_memory = False

    def __init__(
        self,
        *,
        budget: int = Options.budget,
        noise_std: float | None = None,
        forgetting: float = Options.forgetting,
        refit_period: int | None = None,
        background: bool = Options.background,
        seed: int = Options.seed,
        sparse: bool | None = None,
    ) -> None:
        self.budget, self.noise_std, self.forgetting = budget, noise_std, forgetting
        self.refit_period, self.background, self.seed = refit_period, background, seed
        self.sparse = sparse
        super().__init__(
            sparse,
            budget=budget,
            noise_std=noise_std,
            forgetting=forgetting,
            refit_period=refit_period,
            background=background,
            seed=seed,
            input_lags=0,
            output_lags=0,
            feedthrough=True,
        )
        self._sums: list[float] = []  # of each feature
        self._lacking: list[int] = []  # how many samples did not have it
        self._count = self._incomplete = 0

    def predict_many(self, X: Any) -> Any:
        """The mean for each row of a data frame, as a series of the same library."""
        rows = self._rows(*frame_values(X)[:2])
        predict, started = self.identifier.predict_one, self._started
        means = np.array(
            [predict(self._to_predict(row)) if started else 0.0 for row in rows.tolist()]
        )
        return utils.dataframe.to_native_series(
            means, name=None, like=utils.dataframe.into_frame(X)
        )

    def _means(self) -> list[float]:
        pairs = zip(self._sums, self._lacking, strict=True)
        return [total / max(self._count - lacking, 1) for total, lacking in pairs]

    def _to_predict(self, row: list[float]) -> list[float]:
        if not isnan(sum(row)):
            return row
        return [m if isnan(value) else value for value, m in zip(row, self._means(), strict=True)]

    def _to_learn(self, row: list[float]) -> list[float]:
        if new := len(row) - len(self._sums):
            self._sums += [0.0] * new
            self._lacking += [self._count] * new
        known = row
        if isnan(sum(row)):
            known = [0.0 if isnan(value) else value for value in row]
            self._lacking = list(map(add, self._lacking, map(isnan, row)))
            self._incomplete += 1
        self._sums = list(map(add, self._sums, known))
        self._count += 1
        return self._to_predict(row) if 2 * self._incomplete > self._count else row

    def _block_to_learn(self, rows: Floats) -> Floats:
        if np.isnan(rows).any():
            return np.array([self._to_learn(row) for row in rows.tolist()])
        self._sums = (self._sums + rows.sum(axis=0)).tolist()
        self._count += len(rows)
        return rows

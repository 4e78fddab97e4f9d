"""The estimators that keep the lags of their inputs and output themselves."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from river.time_series.base import Forecaster

from streamgp.identifier import Identifier
from streamgp.online.late import LONGEST_AGE
from streamgp.options import Isotropic, Options
from streamgp.river.adapter import TARGET, Adapter, RegressorAdapter
from streamgp.river.keys import Features, Keys, number
from streamgp.river.questions import DelayDetector, Question, Questions, question
from streamgp.river.wrappers import check_callers, is_asked_again
from streamgp.signals.checks import check_count
from streamgp.signals.columns import LONGEST_RUN

_OPTIONS = [each.name for each in fields(Options)]
_SPOILT = 64  # samples; so young a model starts afresh if its first labels came out of order
_CHECKED = 32  # samples between looks at the callers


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
        delayed: bool | None = None,
    ) -> None:
        given = locals()
        if delayed not in (None, True, False):
            raise ValueError(f"delayed must be True, False or None, not {delayed!r}")
        options = {name: given[name] for name in _OPTIONS}
        super().__init__(sparse, **options)
        for name, value in options.items():
            setattr(self, name, value)
        self.sparse, self.delayed = sparse, delayed
        self._detector = DelayDetector()
        self._unlabelled: Questions | None = Questions() if delayed else None  # by sample
        # The open questions' answers, once a wrapper has been seen to ask again.
        self._answers: dict[Question, tuple[float, float]] | None = None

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
    bagging, bandits or shuffled data, use `Lagger` and `GPRegressor`. It needs no scaler.

    The options are those of `streamgp.Identifier`. `sparse` says whether an absent key is zero
    or a missing value; by default it is zero for keys that are always 1 or mostly absent.

    `delayed` says whether labels come late, as under River's `delay=`. Then each prediction is
    one step in time, and `learn_one` gives the label of an earlier one with the same x. By
    default that is found from the order of the calls, which takes inputs that vary.

    >>> from streamgp.river import NARXRegressor
    >>> model, y = NARXRegressor(), 0.0
    >>> for k in range(200):
    ...     u = k * k % 7
    ...     model.learn_one({"u": u}, y)
    ...     y = 0.5 * y + u
    >>> abs(model.predict_one({"u": 0}) - y) < 0.01
    True
    """

    def predict_one(self, x: Features, return_std: bool = False, pooled: bool = True) -> Any:
        """The mean, or (mean, std) with the noise included. It moves on only if labels are late.

        Pipelines pass both options of `Identifier.predict_one` on. Before any learning the mean is
        0 and the std infinite.
        """
        if (
            self._answers is not None or self._unlabelled is not None or not self._started
        ) and is_asked_again():
            self._answers = self._answers or {}
            if (earlier := self._answers.pop(question(x), None)) is not None:
                return earlier if return_std else earlier[0]
            return RegressorAdapter.predict_one(self, x, return_std, pooled)
        result = RegressorAdapter.predict_one(self, x, return_std, pooled)
        if self._unlabelled is not None:
            if self._answers is not None and len(self._answers) < LONGEST_AGE:
                self._answers[question(x)] = RegressorAdapter.predict_one(self, x, True, pooled)
            self._step(x, self._unlabelled)
        elif self.delayed is None:
            self._detector.ask(x)
        return result

    def learn_one(self, x: Features, y: Any) -> None:
        """Learn one sample. y is None or NaN if it was not measured."""
        if self._answers is not None or not self.identifier.n_samples % _CHECKED:
            check_callers(
                type(self).__name__, self._unlabelled is not None or self._detector.is_behind
            )
        if self._unlabelled is not None:
            self._learn_late(x, number(y, TARGET), self._unlabelled)
            return
        self._learn(x, y)
        if self.delayed is None and self._detector.has_begun(x):
            self._unlabelled = Questions()
            if len(self._detector.passed) and self.identifier.n_samples <= _SPOILT:
                self.identifier.begin(self.identifier.columns, flat=True)
            for each in self._detector.hand_over():
                self._step(each, self._unlabelled)

    def _step(self, x: Features, unlabelled: Questions) -> None:
        self.advance(x)
        unlabelled.add(self.identifier.n_samples - 1, question(x))

    def _learn_late(self, x: Features, y: float, unlabelled: Questions) -> None:
        sample = unlabelled.take(asked := question(x))
        if sample is None and self._detector.passed.take(asked) is not None:
            return  # it was overtaken before the delay was found, and has no place in the record
        if sample is None and self.delayed:  # a step before this one may have changed x since
            sample = unlabelled.take_oldest()
        if sample is None:
            self._learn(x, y)
        else:
            self.identifier.learn_late(y, self.identifier.n_samples - 1 - sample)
        if not self.delayed and self._detector.has_ended(sample is not None, len(unlabelled)):
            self._unlabelled = None


class NARXForecaster(_Dynamic, Forecaster):
    """`NARXRegressor` with the methods of River's forecasters. Inputs are optional.

    A date in x is passed over. `delayed` has no effect, since `forecast` never moves on.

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

"""Lags as ordinary features, for any River regressor."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from math import isnan
from typing import Any

from river import base

from streamgp.options import LONGEST_LAG
from streamgp.river.keys import Features, number
from streamgp.signals.checks import check_count


class Lagger(base.Transformer):
    """Adds earlier inputs and targets to `x`, under keys such as "u_lag_1" and "y_lag_2".

    input_lags    how many earlier values of each feature to add
    output_lags   how many earlier targets to add
    delay         how many samples a target takes to become known: its first lag
    target_name   what the target is called in the new keys

    A value that is missing, or from before the first sample, is left out. A key that is not text
    gives the key (key, lag). In a pipeline, each sample must be learned before the next is
    predicted. Where labels come late, add the lags to the stream itself with `attach`.

    >>> from streamgp.river import Lagger
    >>> lagger = Lagger(input_lags=1, output_lags=1)
    >>> lagger.learn_one({"u": 1}, 10)
    >>> lagger.transform_one({"u": 2})
    {'u': 2, 'u_lag_1': 1, 'y_lag_1': 10.0}
    """

    def __init__(
        self, input_lags: int = 2, output_lags: int = 2, delay: int = 1, target_name: str = "y"
    ) -> None:
        check_count(input_lags, "input_lags", 0, LONGEST_LAG)
        check_count(output_lags, "output_lags", 0, LONGEST_LAG)
        check_count(delay, "delay", 1, 1_000_000)
        self.input_lags, self.output_lags = input_lags, output_lags
        self.delay, self.target_name = delay, target_name
        self._inputs: deque[Features] = deque(maxlen=int(input_lags))  # the newest first
        self._targets: deque[float] = deque(maxlen=int(delay + output_lags - 1))

    @property
    def _supervised(self) -> bool:
        """A pipeline then passes y, and calls `learn_one` only after `transform_one`."""
        return True

    def learn_one(self, x: Features, y: Any = None) -> None:
        """Move one step on. y is None or NaN if it was not measured."""
        self._targets.appendleft(number(y, self.target_name))
        self._inputs.appendleft({k: v for k, v in x.items() if v is not None and v == v})

    def transform_one(self, x: Features) -> dict[Any, Any]:
        """x and its lags, in a new dict."""
        pairs = [
            (_lagged(key, lag), value)
            for lag, earlier in enumerate(self._inputs, 1)
            for key, value in earlier.items()
        ]
        for lag in range(self.delay, len(self._targets) + 1):
            if not isnan(target := self._targets[lag - 1]):
                pairs.append((_lagged(self.target_name, lag), target))
        result = dict(x)
        result.update(pairs)
        if len(result) < len(x) + len(pairs):
            keys = [*x, *(key for key, _ in pairs)]
            raise ValueError(
                f"{max(keys, key=keys.count)!r} would name two features; "
                "rename that input or choose another target_name"
            )
        return result

    def attach(self, dataset: Iterable[tuple[Features, Any]]) -> Iterator[tuple[Features, Any]]:
        """Yield each (x, y) of a stream with the lags added to x."""
        for x, y in dataset:
            lagged = self.transform_one(x)
            self.learn_one(x, y)
            yield lagged, y

    def new_record(self) -> None:
        """The next sample does not follow the last."""
        self._inputs.clear()
        self._targets.clear()


@lru_cache(maxsize=1 << 16, typed=True)
def _lagged(key: Hashable, lag: int) -> Hashable:
    return f"{key}_lag_{lag}" if isinstance(key, str) else (key, lag)

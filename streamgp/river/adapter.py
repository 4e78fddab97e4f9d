"""What the River estimators share: an Identifier that is fed with dicts and data frames."""

import datetime
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
from river import base, utils

from streamgp.compiled import Floats
from streamgp.identifier import Identifier
from streamgp.river.keys import Features, Keys, number
from streamgp.signals.arrays import LARGEST_VALUE, as_signals
from streamgp.signals.frames import Stamps, take_apart
from streamgp.signals.placing import shared_stamps

if TYPE_CHECKING:
    from river.proba import Gaussian

TARGET = "y"
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


class Adapter(base.Estimator):
    """Feeds `identifier`, which is there for everything else: summary, simulate, save."""

    _has_memory = True  # whether the order and the spacing of rows matter

    def __init__(self, sparse: bool | None, **options: Any) -> None:
        self.identifier = Identifier(output_names=[TARGET], **options)
        self._keys = Keys(TARGET, sparse)
        self._started = False

    def freeze(self, frozen: bool = True) -> None:
        """Stop automatic refits, or with False resume them. The weights go on learning."""
        self.identifier.freeze(frozen)

    def _to_learn(self, row: list[float]) -> list[float]:
        """The inputs that are learned for a row."""
        return row

    def _block_to_learn(self, rows: Floats) -> Floats:
        """`_to_learn` for many rows."""
        return rows

    def _learn(self, x: Features, y: Any) -> None:
        """Every value is checked before anything changes."""
        keys, target = self._keys, number(y, TARGET)
        row = keys.row(x)
        if not self._started or not x.keys() <= keys.names.keys():
            # A date tells a model with memory nothing that the order of the samples does not.
            times = _TIMES if self._has_memory else ()
            new = keys.unknown(key for key in x if not isinstance(x[key], times))
            row += [number(x[key], key) for key in new]
            names = keys.add(new)
            if self._started and names:
                self.identifier.add_inputs(names)
        inputs: Any = self._to_learn(row)
        if not self._started:  # the first sample names the inputs
            inputs, self._started = dict(zip(keys.names.values(), inputs, strict=True)), True
        self.identifier.learn_one(inputs, target)
        keys.observe(x)

    def _learn_frame(self, X: Any, y: Any) -> None:
        target = as_signals(y, TARGET)
        keys, values, stamps = ([], target.values[:, :0], None) if X is None else frame_values(X)
        if (shape := target.values.shape) != (len(values), 1):
            raise ValueError(f"y must be one column of {len(values)} values, not {shape}")
        stamps = shared_stamps(stamps, target.stamps) if self._has_memory else None
        placed = self.identifier.placed_next(np.hstack([target.values, values]), stamps)
        targets, values = np.hsplit(placed.record, [1])
        if not placed.follows:
            self.identifier.new_record()
        # Rows go one by one until the keys are known and settled, and the rest as one block.
        done = 0
        while done < len(values) and (not done or self._keys.undecided()):
            self._learn(dict(zip(keys, values[done].tolist(), strict=True)), targets[done, 0])
            done += 1
        if done < len(values):
            rest = values[done:]
            self.identifier.learn(self._block_to_learn(self._rows(keys, rest)), targets[done:, 0])
            for extreme in (np.fmin, np.fmax):
                self._keys.observe(dict(zip(keys, extreme.reduce(rest).tolist(), strict=True)))
        self.identifier.keep_time(placed)

    def _rows(self, keys: list[Hashable], values: Floats) -> Floats:
        """A frame's values (n, len(keys)) as rows of the known keys."""
        given, rows = dict(zip(keys, values.T, strict=True)), self._keys.names
        table = np.empty((len(values), len(rows)))
        for column, key in zip(table.T, rows, strict=True):
            column[:] = given[key] if key in given else self._keys.absent(key)
        return table


class RegressorAdapter(Adapter, base.Regressor):
    """River's regressor methods."""

    def learn_one(self, x: Features, y: Any) -> None:
        """Learn one sample. y is None or NaN if it was not measured."""
        self._learn(x, y)

    def learn_many(self, X: Any, y: Any) -> None:
        """Learn the rows of a data frame in order. The result is that of `learn_one`."""
        self._learn_frame(X, y)

    def predict_one(self, x: Features, return_std: bool = False, pooled: bool = True) -> Any:
        """The mean, or (mean, std) with the noise included. Nothing is learned or moved on.

        Pipelines pass both options of `Identifier.predict_one` on. Before any learning the mean is
        0 and the std infinite.
        """
        if not self._started:
            return (0.0, math.inf) if return_std else 0.0
        inputs = self._to_predict(self._keys.row(x))
        return self.identifier.predict_one(inputs, return_std, pooled=pooled)

    def predict_dist_one(self, x: Features) -> "Gaussian":
        """The predictive distribution, noise included."""
        from river.proba import Gaussian  # slow to import

        mean, std = self.predict_one(x, return_std=True)
        std = min(std, LARGEST_VALUE)  # River refuses an infinite variance
        # A Gaussian is made only from samples. These two have that mean and sample variance.
        belief = Gaussian()
        for sign in (-1, 1):
            belief.update(mean + sign * std / math.sqrt(2))
        return belief

    def _to_predict(self, row: list[float]) -> list[float]:
        """The inputs from which a row is predicted."""
        return row


def frame_values(X: Any) -> tuple[list[Hashable], Floats, Stamps | None]:
    """The labels (k,), values (n, k) and times of any data frame that River accepts."""
    frame = take_apart(utils.dataframe.into_frame(X).to_native(), "X")
    values = np.empty(frame.values.shape)
    for column, given, label in zip(values.T, frame.values.T, frame.labels, strict=True):
        column[:] = as_signals(given, repr(label)).values[:, 0]
    return frame.labels, values, frame.stamps

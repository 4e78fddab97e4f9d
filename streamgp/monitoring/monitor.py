"""The public monitor."""

import copy
from typing import Any, NamedTuple

import numpy as np

from streamgp import storage
from streamgp.compiled import Flags, Floats, kernel, single_threaded_blas
from streamgp.fields import Fields
from streamgp.models.free_run import simulating
from streamgp.monitoring import cusum
from streamgp.monitoring.baseline import Region, baselines
from streamgp.monitoring.twin import Twin
from streamgp.signals.angles import Angles
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.signals.checks import checked_number
from streamgp.signals.columns import one_sample
from streamgp.storage.manifest import read_angles
from streamgp.writing import FilePath

FALSE_ALARM_RATE = 1e-5
_RATES = 1e-30, 0.01
_MARGINAL = 0.05  # the distance outside that a widening beyond its limit counts as
_PAUSE = 100.0  # samples, for each sample that is one width of the region outside
_VERSION = 1  # of what is saved


class Status(NamedTuple):
    """Each part is a number for one output, and an array (q,) for several.

    For many samples there is a first axis of time.
    """

    score: Any  # the evidence of a change so far, over the threshold
    alarm: Any  # the plant or the sensor has changed: on from a score of 1 until it is repaired
    outside: Any  # the inputs have lately been absent or unlike those learned: no evidence counts
    predicted: Any  # the free run; NaN during a record's first samples
    std: Any  # of a healthy plant around it


class Monitor:
    """Tests a plant against the free run of a model that never learns. See `Identifier.monitor`."""

    def __init__(self, model: storage.Saved, false_alarm_rate: float = FALSE_ALARM_RATE) -> None:
        rate = checked_number(false_alarm_rate, "false_alarm_rate", *_RATES)
        if model.stream is None or model.columns is None or not model.stream.kept.segments:
            raise ValueError("a monitor needs a model that has learned and retained some samples")
        self.false_alarm_rate, self.columns = rate, model.columns
        self.n_samples = 0  # that it has watched
        stream, q = copy.deepcopy(model.stream), len(self.columns.outputs)
        angles = Angles(model.angles.state if model.angles else q)
        self._saved = model._replace(
            stream=stream, units=dict(model.units), monitor=None, angles=angles
        )
        self._angles = angles.restarted()
        with single_threaded_blas():
            ensemble, data = simulating(stream.model()), stream.kept.sample(q)
            self._baselines = baselines(data, ensemble, self.columns.outputs, rate)
        self._twin, self._region = Twin(ensemble), Region.of(data, ensemble)
        self._pauses = np.zeros(q, np.int64)
        self.reset()

    def update(self, u: Any, y: Any) -> Status:
        """Watch the next sample. u and y are as for `Identifier.learn_one`."""
        names = self.columns
        sample = one_sample(y, "y", names.outputs) + one_sample(u, "u", names.inputs)
        status = self._watch(np.array([sample]))
        return Status(*(part.item() if part.size == 1 else part[0] for part in status))

    def update_many(self, u: Any, y: Any) -> Status:
        """The same for the next chunk of the record, many times faster."""
        placed, flat = self.columns.placed(u, y, self._saved.options.sample_time)
        rows = np.s_[placed.rows, 0] if flat else np.s_[placed.rows, :]
        return Status(*(part[rows] for part in self._watch(placed.record)))

    def new_record(self) -> None:
        """The next sample does not follow the last. The evidence and any alarm stay."""
        self._twin.age, self._angles = 0, self._angles.restarted()

    def reset(self) -> None:
        """End any alarm and forget the evidence, as after a repair."""
        starts = (cusum.at_start(baseline.noise) for baseline in self._baselines)
        self._tests, self._tracked = map(np.array, zip(*starts, strict=True))

    def _watch(self, record: Floats) -> Status:
        q = len(self._baselines)
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            means, widening = self._twin.follow(record := self._angles.unwrapped(record))
            if self._angles.found:  # a turn that is lost in a gap is no fault
                record[:, :q] = self._angles.nearest(record[:, :q], means)
            beyond = self._region.distance(record[:, q:])
        lacking = self._region.lacks(record[:, q:])
        (score, std), (alarm, outside) = (
            np.empty((2, *means.shape)),
            np.empty((2, *means.shape), bool),
        )
        for o, own in enumerate(self._baselines):
            left = np.where(widening[:, o] <= own.widest, beyond, np.fmax(beyond, _MARGINAL))
            spans = own.dropout, self._twin.warm_up, max(own.settling, self._twin.warm_up)
            outside[:, o], self._pauses[o] = _paused(left, lacking, *spans, self._pauses[o])
            errors = np.where(outside[:, o], np.nan, record[:, o] - means[:, o]) / own.unit
            errors = np.clip(errors, -LARGEST_VALUE, LARGEST_VALUE)  # so that squares stay finite
            doubts, state = own.doubts(widening[:, o]), (self._tests[o], self._tracked[o])
            unsure = np.where(outside[:, o], np.inf, doubts)
            sums = cusum.advance(own.noise, own.faults, errors, unsure, *state)
            score[:, o] = (sums[:, :-1] / own.faults[cusum.THRESHOLD]).max(axis=1)
            alarm[:, o] = sums[:, -1]
            std[:, o] = doubts * own.unit * own.noise[cusum.ERROR]
        self.n_samples += len(record)
        means = self._angles.wrapped(means)
        return Status(score, alarm, outside, means, np.where(np.isnan(means), np.nan, std))

    def save(self, path: FilePath) -> None:
        """Write a model file that holds the monitor's state as well, atomically."""
        state = {
            "version": _VERSION,
            "false_alarm_rate": self.false_alarm_rate,
            "samples": self.n_samples,
            "tests": self._tests,
            "tracked": self._tracked,
            "pauses": self._pauses,
            "angles": self._angles.state,
        }
        storage.write(path, self._saved._replace(monitor=state | self._twin.arrays()))

    @classmethod
    def load(cls, path: FilePath) -> "Monitor":
        """Go on from a file that `save` wrote."""
        saved = storage.read(path)
        if saved.monitor is None:
            raise ValueError(f"{path} holds a model, but no monitor")
        try:
            given = Fields(saved.monitor, "monitor/")
            given.integer("version", _VERSION, _VERSION)
            monitor = cls(saved, given.number("false_alarm_rate", *_RATES))
            monitor._restore(given)
        except ValueError as error:
            raise ValueError(f"{path} has a monitor that cannot be resumed ({error})") from None
        return monitor

    def _restore(self, given: Fields) -> None:
        self.n_samples = given.integer("samples")
        self._tests = given.floats("tests", self._tests.shape)
        self._tracked = given.floats("tracked", self._tracked.shape)
        given.check((self._tracked[:, cusum.VARIANCE :] >= 0).all(), "tracked", "not be negative")
        self._pauses = given.integers("pauses", self._pauses.shape)
        self._angles = read_angles(given, len(self._pauses), learns=False)
        self._twin.restore(given, len(self.columns.names))


@kernel
def _paused(
    left: Floats, lacking: Flags, dropout: int, usual: int, longest: int, pause: int
) -> tuple[Flags, int]:
    """Whether the run (n,) still bears the marks of inputs that were `left` outside or lacking.

    Also for how many more samples it will, which grows with how far and how long that was.
    """
    out = np.empty(left.size, np.bool_)
    for t in range(left.size):
        if left[t] > 0.0:
            pause = int(min(max(pause + 2 + _PAUSE * left[t], usual), longest))
        elif lacking[t]:
            pause = min(max(pause + 2, dropout), longest)
        out[t], pause = pause > 0, max(pause - 1, 0)
    return out, pause

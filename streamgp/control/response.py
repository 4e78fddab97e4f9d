"""What an engineer asks of a plant: gain, time constant, dead time, step and frequency response."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.control import wording
from streamgp.control.answer import Answer, answer
from streamgp.control.linear import System
from streamgp.control.operating import is_whole, operating_point
from streamgp.control.paths import Doubt, Path
from streamgp.control.reduction import reduced
from streamgp.control.uncertainty import Run, deviations
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import Model, without_gaps
from streamgp.signals.checks import check_count, output_position
from streamgp.signals.columns import Columns
from streamgp.signals.retained import Retained
from streamgp.threads import cached_property

LONGEST_STEP = 1_000_000
_GIVEN = 20  # measured outputs that start a run on a record in motion
_WAIT = 4  # samples
_RUNAWAY = 1e6  # standard deviations
_BEYOND = 0.05  # of an input's range


class Band(NamedTuple):
    """Both are (n, outputs, inputs). The 95% band is the mean ± 1.96 std."""

    mean: np.ndarray
    std: Floats


class Response:
    """How the outputs answer small changes of the inputs around an `operating_point`.

    `Identifier.response` makes one. The arrays below are (outputs, inputs), in the signals' units
    and in seconds, or in samples if there is no sample time. Each has its `_std`.

    gain            infinite where the output integrates the input
    rate            how fast such an output ramps; zero for any other
    time_constant   of the nearest first-order lag with dead time; for a ramp, of its rate
    dead_time       likewise. Both are NaN where the path is unstable or has no gain
    determined      whether the data determine all of these; `notes` says why not
    """

    def __init__(
        self,
        model: Ensemble,
        columns: Columns,
        retained: Sequence[Retained],
        u: Any,
        y: Any,
        sample_time: float | None,
        units: Mapping[str, str],
    ) -> None:
        if not columns.inputs:
            raise ValueError("the model has no input to respond to")
        self.inputs, self.outputs = columns.inputs, columns.outputs
        self.sample_time, self.units = sample_time, dict(units)
        self._model, self._period = model, sample_time or 1.0
        self._spread = np.split(model.scales(len(columns.names))[1], [len(self.outputs)])
        self._scale = np.divide.outer(*self._spread)
        with single_threaded_blas():
            self.operating_point = operating_point(model, columns, u, y)
            steady = not is_whole(columns, u, y)
            self._system = self._linearised(model, steady, False)
            self._doubts = self._weigh(retained, steady)
            longest = max((len(each.record) for each in retained), default=0)
            self._answers = [[answer(doubt, longest) for doubt in row] for row in self._doubts]
        self._beyond = self._inputs_beyond(retained)

        ramps = self._table(lambda each: each.ramps)
        level, std = np.moveaxis(self._table(lambda each: each.level), 2, 0) * self._scale
        self.gain = np.where(ramps, np.copysign(np.inf, level), level)
        self.gain_std = np.where(ramps, np.nan, std)
        self.rate, self.rate_std = (
            np.where(ramps, each / self._period, 0.0) for each in (level, std)
        )
        times = np.moveaxis(self._table(lambda each: each.times), 2, 0) * self._period
        self.time_constant, self.dead_time, self.time_constant_std, self.dead_time_std = times
        self.determined = self._table(lambda each: not each.unknown)
        self.horizon = self._table(lambda each: each.horizon)  # samples that show each step

    @cached_property
    def poles(self) -> np.ndarray:
        """Those of `linearize(order="auto")`, in the z-plane, the slowest first."""
        with single_threaded_blas():
            return reduced(self._system).poles

    @property
    def notes(self) -> list[str]:
        """What the data do not determine, and where the numbers mislead."""
        texts = [
            f"{self.inputs[i]} to {self.outputs[o]}: {remark}"
            for o, i in np.ndindex(self.gain.shape)
            for remark in self.remarks(o, i)
        ]
        return texts + [f"{name} is outside the range that was learned" for name in self._beyond]

    def step(self, n: int) -> Band:
        """The outputs' changes, from the sample at which an input rises by 1."""
        check_count(n, "n", 1, LONGEST_STEP)
        return self._band(lambda each: each.step(n))

    def frequency(self, hertz: Any) -> Band:
        """The complex gain, and the RMS of its error. With no sample time, give cycles a sample."""
        cycles = np.ravel(np.asarray(hertz, float)) * self._period
        if not len(cycles) or not ((cycles >= 0) & (cycles <= 0.5 + 1e-9)).all():
            raise ValueError(
                f"frequencies must be from 0 to {0.5 / self._period:g}, half the sample rate"
            )
        if np.isinf(self.gain).any() and not cycles.all():
            raise ValueError("an integrating output has no finite response at frequency 0")
        z = np.exp(2j * np.pi * cycles)
        return self._band(lambda each: each.at(z))

    def position(self, output: int | str, source: int | str) -> tuple[int, int]:
        """A path's place in the arrays, from the names or numbers of its output and input."""
        return output_position(output, self.outputs), output_position(source, self.inputs, "input")

    def place(self) -> str:
        """The operating point in words."""
        return wording.place(self.inputs, self.operating_point.u, self.units)

    def sentence(self, output: int, source: int) -> str:
        """One path in words, without its remarks."""
        units = (self.units.get(name) for name in (self.outputs[output], self.inputs[source]))
        found = self._answers[output][source]
        return wording.sentence(found, self._scale[output, source], self.sample_time, *units)

    def remarks(self, output: int, source: int) -> tuple[str, ...]:
        """Those of the `notes` that concern one path."""
        return self._answers[output][source].remarks

    def __str__(self) -> str:
        lines = [f"Response at {self.place()}, with 95% intervals:"]
        for o, i in np.ndindex(self.gain.shape):
            lines.append(f"  {self.inputs[i]} to {self.outputs[o]}: {self.sentence(o, i)}")
        return "\n".join(lines + [f"  Note: {note}" for note in self.notes])

    def _table(self, get: Callable[[Answer], Any]) -> np.ndarray:
        return np.array([[get(each) for each in row] for row in self._answers])

    def _band(self, get: Callable[[Path | Doubt], np.ndarray]) -> Band:
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            mean = [[get(each.path) for each in row] for row in self._doubts]
            std = [[each.std(get(each)) for each in row] for row in self._doubts]
            return Band(*(np.moveaxis(np.array(part), 2, 0) * self._scale for part in (mean, std)))

    def _linearised(self, model: Model, steady: bool, member: bool) -> System:
        """In standardised signals. A member has a steady state of its own."""
        point = self.operating_point
        point = (model.steady_state(point) if member and steady else None) or point
        system = System(*model.linearise(point, steady)[:4])
        return system.scaled(1 / self._spread[0][list(model.outputs)], self._spread[1])

    def _weigh(self, retained: Sequence[Retained], steady: bool) -> list[list[Doubt]]:
        model, sources = self._model, range(len(self.inputs))
        doubts: list[list[Doubt]] = []
        runs = [self._free_run(each) for each in retained]
        for o, weights in enumerate(model.weights.free_run.T):
            paths, members = [Path(self._system.path(o, i)) for i in sources], []
            for k in np.flatnonzero(weights * (weights < 1)).tolist():
                member = model.members[k].only([o])
                own = self._linearised(member, steady, True)
                members.append((weights[k], own, member.outputs.index(o)))
            if any(path.unstable for path in paths):  # a free run says nothing of it
                factors = [np.full((path.basis.size, 1), np.nan) for path in paths]
            else:
                factors = deviations(paths, [each[o] for each in runs if each])
            doubts.append([])
            for i, (path, factor) in enumerate(zip(paths, factors, strict=True)):
                rivals = [(weight, Path(own.path(row, i))) for weight, own, row in members]
                alike = [(w, each) for w, each in rivals if each.unstable == path.unstable]
                doubts[-1].append(Doubt(path, factor, alike))
        return doubts

    def _free_run(self, retained: Retained) -> list[Run]:
        """For each output; nothing if it diverges."""
        (record, from_rest), model, q = retained, self._model, len(self.outputs)
        # The level before a first step is what shows the gain, so it has to be scored.
        waiting = from_rest or not np.diff(record[:_WAIT, q:], axis=0).any()
        hidden, given = record.copy(), 1 if waiting else min(_GIVEN, len(record) // 2)
        hidden[given:, :q] = np.nan
        means = model.ahead(model.start(hidden), hidden, 1)
        if not (np.abs(means) < np.abs(model.scaling[0, :q]) + _RUNAWAY * self._spread[0]).all():
            return []
        point, (outputs, inputs) = self.operating_point, self._spread
        held = (without_gaps(record, means, model.resting(record))[:, q:] - point.u) / inputs
        errors = (record[:, :q] - means) / outputs
        errors[:given] = np.nan
        pairs = zip(((means - point.y) / outputs).T, errors.T, strict=True)
        return [Run(held, simulated, own, from_rest) for simulated, own in pairs]

    def _inputs_beyond(self, retained: Sequence[Retained]) -> list[str]:
        u = self.operating_point.u
        seen = np.vstack([np.nan * u, *(each.record[:, len(self.outputs) :] for each in retained)])
        low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
        room = _BEYOND * (high - low) + 1e-9 * self._spread[1]
        return [self.inputs[i] for i in np.flatnonzero((u < low - room) | (u > high + room))]

"""Bad values by their residuals: a heavy-tailed filter, and the runs of values that it rejects.

The filter predicts one step ahead, and feeds back its prediction in place of any value that lies
beyond a limit. That is the hard form of a Student-t weight, which lets a row be used whole or
not at all, and so keeps the Gram matrices exact and additive.
"""

from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.dependence.whitening import INPUT_FLOOR, innovations
from streamgp.models.lag_gp import bands
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.models.lag_gp.step import LONGEST_GLITCH, WILD, WILD_SHARE
from streamgp.online import sensors
from streamgp.selection.data import has_moved
from streamgp.signals.taps import complete_rows

EXTREME = 8.0  # standard deviations of a signal
FAR = 4.0  # likewise: more than a model errs for want of a few lags
MAD = 1.4826  # a Gaussian's standard deviation over its median absolute value


class Residuals(NamedTuple):
    """The errors (n, q) of a block, in each output's standard deviations."""

    predictor: LagGP
    history: Floats  # before the block, with no gaps
    record: Floats  # as long as the history, and then the block
    errors: Floats  # one step ahead
    filled: Floats  # the record with its gaps filled

    @classmethod
    def of(cls, predictor: LagGP, history: Floats, record: Floats) -> "Residuals":
        mean, filled = predictor.fill(history, record[len(history) :])
        return cls(predictor, history, record, _errors(predictor, record, mean), filled)

    @property
    def block(self) -> Floats:
        return self.record[len(self.history) :]

    def filtered(self, limits: Floats) -> Floats:
        """The errors of the filter with these limits (q,)."""
        simulator = self.predictor.simulator.gated(limits * units(self.predictor))
        mean = simulator.run(np.concatenate([self.history, self.block]), len(self.history))
        return _errors(self.predictor, self.record, mean)

    def limits(self, noise: Floats) -> Floats:
        """(q,) for errors of this usual size. One level of a coarse sensor is never wild."""
        steps = [sensors.resolution(values) for values in self.record.T[: len(noise)]]
        return np.maximum(least_limits(noise), 1.5 * np.minimum(steps / units(self.predictor), 3.0))

    def excuses(self, output: int) -> Floats:
        """(n,): how large an error may be the model's own.

        Where lags are only guessed, or an input has just moved as it hardly ever does, that is
        the output's range. It grows with the square of an input that is far out, and where an
        input is at a new level it is any size.
        """
        structure, q = self.predictor.posteriors[output].structure, self.errors.shape[1]
        reads = structure.reads[structure.reads[:, 0] >= q]
        unknown = np.asarray(np.isnan(self.record).all(axis=1))  # as before the start of a record
        missing = ~complete_rows(self.record, reads) if len(reads) else False
        for signal in np.unique(reads[:, 0]):
            news = np.nan_to_num(innovations(self.record[:, signal], INPUT_FLOOR)) ** 2
            unknown |= news > EXTREME**2 * news.mean() + 1e-9
        excuses = FAR * (missing | _after(unknown, structure.memory + 1))
        inputs = deviations(structure.scaling, self.record)[:, q:]
        sizes = np.fmax.reduce(inputs, axis=1, initial=0.0)
        for t in np.flatnonzero((sizes > FAR) & (sizes <= EXTREME)):
            felt = excuses[t : t + structure.memory + 1]
            np.maximum(felt, sizes[t] ** 2 / FAR, out=felt)
        new = on_new_ground(structure, self.record, q)
        return np.where(new, np.inf, excuses)[len(self.history) :]

    def bursts(self, limits: Floats) -> Flags:
        """(n, q): the runs of wild values after which the output is at once where it would be.

        A shock to the plant itself dies away by degrees, and is better believed than left out.
        """
        filtered, found = np.abs(self.filtered(limits)), np.zeros(self.errors.shape, dtype=bool)
        for output in np.flatnonzero((filtered > limits).any(axis=0)).tolist():
            rows, limit = np.flatnonzero(~np.isnan(self.errors[:, output])), limits[output]
            without, believed = filtered[rows, output], np.abs(self.errors[rows, output])
            excuses = self.excuses(output)[rows]
            for start, stop in sensors.runs(without > limit, bridge=2):
                excuse = excuses[start]
                if not len(wild := start + np.flatnonzero(without[start:stop] > excuse)):
                    continue
                start, stop = wild[0], wild[-1] + 1  # the model's own errors say nothing of these
                # A filter that has merely lost the output errs wildly, but a believer does not.
                sizes = np.sort(believed[start:stop][without[start:stop] > limit])
                usual = sizes[(len(sizes) - 1) // 2]
                if stop < len(rows):
                    near = max(believed[stop] + limit / 3, excuses[stop])
                    back = without[stop] <= min(without[stop - 1] / 4, near)
                    jumps = believed[stop] > limit and without[stop : stop + 3].max() < limit / 2
                    wrong = back and (usual > limit or jumps)
                else:  # the end is not in sight
                    wrong = usual > (limit if len(sizes) <= LONGEST_GLITCH else max(limit, 0.5))
                short = stop - start <= 2 * LONGEST_GLITCH  # then the values between are good
                blamed = rows[start:stop][without[start:stop] > max(short * limit, excuse)]
                found[blamed, output] = wrong
        return found

    def beyond_doubt(self, wrong: Flags, noise: Floats) -> Flags:
        """Those of the wrong values (n, q) that the model's own uncertainty does not explain."""
        if not wrong.any():
            return wrong
        block, predictor = self.block.copy(), self.predictor
        block[:, : len(noise)][wrong] = np.nan
        mean, filled = predictor.fill(self.history, block)
        spread = np.sqrt(bands.variance(predictor.posteriors, filled, np.ones_like(wrong), 1))
        sure = spread < 2 * noise * units(predictor)
        apart = np.abs(self.block[:, : len(noise)] - mean)
        return wrong & (sure | (apart > WILD * np.minimum(spread, units(predictor))))


def on_new_ground(structure: OutputPrior, record: Floats, outputs: int) -> Flags:
    """(n,): the rows soon after an input lay far from all that a model was fitted to."""
    limits = np.where(has_moved(*structure.scaling[:, outputs:]), EXTREME, 1e-9)
    far = deviations(structure.scaling, record)[:, outputs:] > limits
    return _after(np.asarray(far.any(axis=1)), max(structure.memory + 1, sensors.LONG))


def units(predictor: LagGP) -> Floats:
    """(q,): each output's standard deviation, as far as the model knows it."""
    return np.array([posterior.structure.scale for posterior in predictor.posteriors])


def least_limits(noise: Floats) -> Floats:
    return np.maximum(WILD * noise, WILD_SHARE)


def typical(errors: Floats) -> Floats:
    """(q,): the standard deviation that the median size of errors (n, q) stands for."""
    sizes = [np.abs(each[~np.isnan(each)]) for each in errors.T]
    return MAD * np.array([np.median(each) if len(each) else 0.0 for each in sizes])


def deviations(scaling: Floats, record: Floats) -> Floats:
    """(n, S): how far each signal of a scaling (2, S) is from its mean, in standard deviations."""
    offsets, gains = scaling
    return np.abs(record[:, : len(gains)] - offsets) * gains


def _after(flags: Flags, count: int) -> Flags:
    return np.convolve(flags, np.ones(count))[: len(flags)] > 0 if flags.any() else flags


def _errors(predictor: LagGP, record: Floats, mean: Floats) -> Floats:
    measured = record[len(record) - len(mean) :, : mean.shape[1]]
    return np.clip((measured - mean) / units(predictor), -1e100, 1e100)

"""How much each member of an ensemble counts, and the moments of their average.

    weight(t) = λ(t) · one_step + (1 - λ(t)) · free_run

The recency λ of an output is 1 after a measured sample, and each unmeasured one multiplies it by
the handover. A member whose weight is zero has no effect, even if it has diverged.

On new inputs one member may run far from the rest, which no validation could foresee. So the
average is an M-estimate: a few times over, each weight is divided by sqrt(1 + r²), where r is the
member's distance from the average in units of `outlying`. Members that agree are simply averaged.

Below, K members predict n samples of q outputs. A table (n, C) has a column for each of the C
pairs of a member and an output that it has weight for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats, Ints, kernel
from streamgp.models.excitation import Excitation
from streamgp.models.expressions import Expression, concat, sqrt, where
from streamgp.threads import cached_property

SPENT = 1e-12  # a smaller recency is zero, so a long run is rid of the one-step members for good
_REWEIGHTINGS = 4
_SPAN = 64  # samples


class Calibration(NamedTuple):
    """What validation showed of each output's average, in its own units."""

    error: Floats  # (q,): of a held-out free run; NaN if unknown
    excess: Floats  # (q,): the variance of that error which the members' bands lack
    outlying: Floats  # (q,): the distance at which a member starts to lose weight
    excitation: Excitation

    @classmethod
    def none(cls, outputs: int) -> "Calibration":
        ones = np.ones(outputs)
        return cls(np.nan * ones, 0 * ones, np.inf * ones, Excitation.complete(outputs))


class Mixture(NamedTuple):
    mean: Floats  # (n, q)
    shares: Floats  # (n, C): mean = Σ share · member
    slopes: Floats  # (n, C): ∂mean / ∂member


@dataclass(frozen=True, eq=False)
class Weights:
    """Each column of the two weight matrices sums to 1."""

    one_step: Floats  # (K, q)
    free_run: Floats  # (K, q)
    handover: Floats  # (q,), in [0, 1)
    held_out: Floats  # (K, q): each member's validation error; NaN if unknown
    calibration: Calibration

    def __post_init__(self) -> None:
        shapes = {self.one_step.shape, self.free_run.shape, self.held_out.shape}
        if shapes != {(len(self.one_step), *self.handover.shape)} or self.handover.ndim != 1:
            raise ValueError("weights need a row for each member and a column for each output")
        both = np.array([self.one_step, self.free_run])
        if not ((both >= 0).all() and np.allclose(both.sum(axis=1), 1.0, rtol=0, atol=1e-9)):
            raise ValueError("each output's weights must be non-negative and sum to 1")
        if not ((self.handover >= 0) & (self.handover < 1)).all():
            raise ValueError("a handover must be at least 0 and below 1")

    @classmethod
    def single(cls, outputs: int) -> "Weights":
        """Of one member that predicts every output."""
        ones = np.ones((1, outputs))
        return cls(ones, ones, np.zeros(outputs), np.nan * ones, Calibration.none(outputs))

    @classmethod
    def joined(cls, parts: Sequence["Weights"]) -> "Weights":
        """From those of one output each. They share the first member, and the others follow."""
        if len(parts) == 1:
            return parts[0]

        tables = np.zeros((3, 1 + sum(len(part.used) - 1 for part in parts), len(parts)))
        tables[2], first = np.nan, 1
        for output, part in enumerate(parts):
            rows = np.r_[0, first : (first := first + len(part.used) - 1)]
            tables[:, rows, output] = np.hstack([part.one_step, part.free_run, part.held_out]).T
        one_step, free_run, held_out = tables
        *levels, known = zip(*(part.calibration for part in parts), strict=True)
        error, excess, outlying = map(np.concatenate, levels)
        calibration = Calibration(error, excess, outlying, Excitation.joined(known))
        handover = np.concatenate([part.handover for part in parts])
        return cls(one_step, free_run, handover, held_out, calibration)

    def column(self, output: int) -> tuple[list[int], "Weights"]:
        """The reverse: the first member and those that count for an output, and their weights."""
        rows = [0, *(1 + np.flatnonzero(self.used[1:, output])).tolist()]
        one_step, free_run, held_out = (
            each[rows, output, None] for each in (self.one_step, self.free_run, self.held_out)
        )
        error, excess, outlying = (each[[output]] for each in self.calibration[:3])
        calibration = Calibration(
            error, excess, outlying, self.calibration.excitation.column(output)
        )
        return rows, Weights(one_step, free_run, self.handover[[output]], held_out, calibration)

    def first_alone(self) -> "Weights":
        """Those of the first member by itself, with what validation showed of the inputs."""
        single = Weights.single(len(self.handover))
        calibration = single.calibration._replace(excitation=self.calibration.excitation)
        return replace(single, calibration=calibration)

    @cached_property
    def used(self) -> Flags:
        """(K, q): which member ever counts for which output."""
        return self.one_step + self.free_run > 0

    @cached_property
    def alone(self) -> bool:
        """Whether the first member has all the weight."""
        return not self.used[1:].any()

    @cached_property
    def pairs(self) -> Ints:
        """(C, 2): the output and the member of each column, sorted."""
        return np.argwhere(self.used.T)

    @cached_property
    def packed(self) -> tuple[Ints, Floats, Floats]:
        """For `mix`: where each output's columns begin; both weights (2, C); and `outlying`."""
        outputs, members = self.pairs.T
        bounds = np.searchsorted(outputs, np.arange(len(self.handover) + 1))
        both = np.array([self.one_step[members, outputs], self.free_run[members, outputs]])
        return bounds, both, self.calibration.outlying

    def columns(self, member: int, outputs: Sequence[int]) -> tuple[Ints, Ints]:
        """A member's columns in a table, and which of its `outputs` go there."""
        columns = np.flatnonzero(self.pairs[:, 1] == member)
        return columns, np.searchsorted(outputs, self.pairs[columns, 0])

    def mean(self, recency: Floats, table: Floats) -> Floats:
        """(n, q) for a recency (n, q)."""
        mean, scratch = np.empty(recency.shape), np.empty((2, 0, table.shape[1]))
        mix(*self.packed, recency, table, mean, scratch)
        return mean

    def mixture(self, recency: Floats, table: Floats) -> Mixture:
        mean, both = np.empty(recency.shape), np.empty((2, *table.shape))
        mix(*self.packed, recency, table, mean, both)
        return Mixture(mean, *both)

    def moments(self, recency: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        """The mean, and the members' variances plus their disagreement plus the excess."""
        mean, shares, _ = self.mixture(recency, means)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = variances + (means - mean[:, self.pairs[:, 0]]) ** 2
        return mean, self.total(shares, squares) + (1.0 - recency) * self.calibration.excess

    def total(self, shares: Floats, table: Floats) -> Floats:
        """Σ share · value for each output, (n, q)."""
        products = np.multiply(shares, table, out=np.zeros(shares.shape), where=shares > 0)
        return np.add.reduceat(products, self.packed[0][:-1], axis=1)

    def at(self, recency: Floats) -> Floats:
        """(n, C): the weights before any member is found outlying."""
        one_step, free_run = self.packed[1]
        return free_run + recency[:, self.pairs[:, 0]] * (one_step - free_run)

    def recencies(self, recency: Floats, record: Floats) -> Floats:
        """λ (n + 1, q) before each sample of a record and after the last, given the first."""
        return _recencies(recency, self.handover, record)

    def trace(self, recency: Expression, table: Expression) -> Expression:
        """`mean` of one sample, for the exports."""
        (bounds, (one_step, free_run), outlying), means = self.packed, []
        for o, own in enumerate(map(slice, bounds[:-1], bounds[1:])):
            weights = free_run[own] + recency[o] * (one_step[own] - free_run[own])
            values = where(weights > 0.0, table[own], 0.0)
            mean = weights @ values
            for _ in range(_REWEIGHTINGS if len(values) > 1 and outlying[o] < np.inf else 0):
                apart = (values - mean) / outlying[o]
                shares = weights / sqrt(1.0 + apart * apart)
                mean = (shares @ values) / (shares @ np.ones(len(values)))
            means.append(mean)
        return concat(means)


@kernel
def fade(recency: float, handover: float, value: float) -> float:
    """λ after a sample."""
    faded = recency * handover
    return 1.0 if not np.isnan(value) else 0.0 if faded < SPENT else faded


@kernel
def _recencies(first: Floats, handover: Floats, record: Floats) -> Floats:
    out = np.empty((record.shape[0] + 1, first.size))
    for o in range(first.size):
        out[0, o] = first[o]
        for t in range(record.shape[0]):
            out[t + 1, o] = fade(out[t, o], handover[o], record[t, o])
    return out


@kernel
def mix(
    bounds: Ints,
    both: Floats,
    outlying: Floats,
    recency: Floats,
    table: Floats,
    mean: Floats,
    out: Floats,
) -> None:
    """Write the mean (n, q), and to out (2, n or 0, C) the shares and slopes of `Mixture`.

    The inner loops run over a span of samples, which lets the roots and divisions vectorise.
    """
    span = min(_SPAN, mean.shape[0])
    each, sums = np.empty((5, table.shape[1], span)), np.empty((4, span))
    weights, values, shares, kept, slopes = each[0], each[1], each[2], each[3], each[4]
    level, total, moved, drag = sums[0], sums[1], sums[2], sums[3]
    for start in range(0, mean.shape[0], _SPAN):
        count = min(_SPAN, mean.shape[0] - start)
        for o in range(mean.shape[1]):
            first, last, gain = np.uint64(bounds[o]), np.uint64(bounds[o + 1]), 1.0 / outlying[o]
            several = False
            for t in range(count):
                level[t], total[t] = 0.0, 1.0
                for c in range(first, last):
                    weight = both[1, c] + recency[start + t, o] * (both[0, c] - both[1, c])
                    weights[c, t] = shares[c, t] = slopes[c, t] = weight
                    values[c, t] = table[start + t, c] if weight > 0.0 else 0.0
                    level[t] += weight * values[c, t]
                    several |= 0.0 < weight < 1.0
            for _ in range(_REWEIGHTINGS if several and gain else 0):
                for t in range(count):
                    total[t] = moved[t] = drag[t] = 0.0
                for c in range(first, last):
                    for t in range(count):
                        kept[c, t] = 1.0 / np.sqrt(1.0 + ((values[c, t] - level[t]) * gain) ** 2)
                    for t in range(count):
                        shares[c, t] = weights[c, t] * kept[c, t]
                        total[t] += shares[c, t]
                    for t in range(count):
                        moved[t] += shares[c, t] * (values[c, t] - level[t])
                for t in range(count):
                    moved[t] /= total[t]
                for t in range(count if out.shape[1] else 0):
                    for c in range(first, last):  # how the level before pulls on each share
                        apart = (values[c, t] - level[t]) * gain
                        kept[c, t] = (
                            shares[c, t] * kept[c, t] ** 2 * apart * (apart - moved[t] * gain)
                        )
                        drag[t] += kept[c, t]
                    for c in range(first, last):
                        slopes[c, t] = (shares[c, t] - kept[c, t] + drag[t] * slopes[c, t]) / total[
                            t
                        ]
                for t in range(count):
                    level[t] += moved[t]
            for t in range(count):
                mean[start + t, o] = level[t]
                for c in range(first, last if out.shape[1] else first):
                    out[0, start + t, c], out[1, start + t, c] = (
                        shares[c, t] / total[t],
                        slopes[c, t],
                    )

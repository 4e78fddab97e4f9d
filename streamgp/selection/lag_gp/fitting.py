"""Fit one structure to a data set of kept segments, and count the work that it takes."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby

import numpy as np

from streamgp.compiled import Flags, Floats, Ints, summing_kernel
from streamgp.linalg.shifted import ShiftedMatrix
from streamgp.models.lag_gp.active import SMALLEST_THRESHOLD, ActiveSet
from streamgp.models.lag_gp.layout import Layout
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.selection.correlation import autocorrelation_time
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp import evidence, work
from streamgp.selection.lag_gp.evidence import Evidence, Prior
from streamgp.selection.lag_gp.structure import NONLINEAR, ModelStructure, group_of
from streamgp.threads import cached_property

MOST_WINDOWS = 200
_PIVOT_POINTS = 384
_UNRESOLVED = 0.05  # the variance that the active set may leave out, relative to the noise
_NOISE_FLOOR = 1e-12  # relative to the target's mean square: what a Gram matrix can resolve
_PLENTY = 2e-5  # an error, relative to the target
_FEWEST_ROWS_TO_TUNE = 10


@dataclass(frozen=True, eq=False)
class Rows:
    """What the fits of one layout to one data set share."""

    data: EstimationData
    layout: Layout
    used: Flags

    @cached_property
    def times(self) -> Ints:
        return np.flatnonzero(self.used)

    @cached_property
    def taps(self) -> Floats:
        """(K, n): the window's."""
        return self.data.values(self.layout.window)

    @cached_property
    def covariance(self) -> Floats:
        """Of those, made definite."""
        taps = self.taps.take(self.times[:: 1 + len(self.times) // 1024], axis=1)
        taps -= taps.sum(axis=1, keepdims=True) / taps.shape[1]
        covariance = taps @ taps.T / (taps.shape[1] - 1)
        return covariance + np.diag(1e-4 * covariance.diagonal() + 1e-14)


@dataclass(frozen=True, eq=False)
class Fit:
    """A structure with tuned hyperparameters, and what was computed on the way."""

    structure: ModelStructure
    output_prior: OutputPrior
    active: ActiveSet
    points: Floats  # (n, r)
    matrix: ShiftedMatrix
    shared: Rows
    power: float  # the target's mean square
    evidence: Evidence

    @property
    def used(self) -> Flags:
        return self.shared.used

    @property
    def rows(self) -> int:
        return len(self.shared.times)

    @property
    def n_features(self) -> int:
        return len(self.evidence.weights)

    @property
    def one_step(self) -> float:
        """The RMS error one step ahead, as far as anyone cares: more digits earn no more lags."""
        return math.sqrt(self.evidence.level + _PLENTY**2 * self.power)

    @cached_property
    def feeds_back(self) -> bool:
        """Whether the output reads its own past."""
        return self.output_prior.output in self.structure.signals or bool(self.structure.target[2])

    @cached_property
    def posterior(self) -> Posterior:
        found = self.evidence
        rotated, misfit = found.factor @ found.weights, found.level * self.rows
        return Posterior(self.output_prior, self.active, found.factor, rotated, misfit, self.rows)

    @cached_property
    def residual(self) -> Floats:
        """(n,), zero on the rows that are not used."""
        return self.matrix.times(np.append(1.0, -self.evidence.weights)) * self.used

    @cached_property
    def repeats(self) -> float:
        """The residual's autocorrelation time. Output lags leave it white."""
        return 1.0 if self.feeds_back else autocorrelation_time(self.residual)


@dataclass(eq=False)
class Fitter:
    """Fits structures of one output to a data set, and adds up the work."""

    data: EstimationData
    budget: int
    noise_floor: float = 0.0  # standardised variance
    share: float = 1.0  # the data set's part of the rows that the model will learn from
    limits: tuple[float, float] = (-np.inf, np.inf)
    work: float = 0.0
    costs: dict[int, float] = field(default_factory=dict)  # the lowest J for each p
    _latest: Rows | None = field(default=None, init=False)

    def measured(self, output: int) -> int:
        """How many scored rows hold a measurement of an output."""
        return int(np.count_nonzero(self.data.scored & ~np.isnan(self.data.record[:, output])))

    def fit(self, structure: ModelStructure, rounds: int = 1) -> Fit | None:
        """Tune noise and amplitudes; None if the structure does not suit the data set or budget."""
        data, room = self.data, (self.budget - len(structure.linear)) // structure.depth
        if len(data) <= max(data.reach, structure.memory) or room < (3 if structure.window else 0):
            return None
        output_prior = self._outline(structure)
        shared = self._latest
        if shared is None or shared.data is not data or shared.layout is not structure.layout:
            used = output_prior.learnable(data.record) & data.scored
            shared = self._latest = Rows(data, structure.layout, used)
        used, rows = shared.used, len(shared.times)
        if rows < max(1 + 4 * len(structure.window), 3 * (len(structure.linear) - 4)):
            return None
        directions, points = structure.directions, np.zeros((len(used), 0))
        active, threshold = ActiveSet.empty(0, 0), 1.0
        if structure.window:
            z = directions @ shared.taps
            spread = _spreads(z, shared.times)
            if not (spread[:, None] > 1e-12 * np.abs(directions)).all():
                return None
            directions = directions / spread[:, None]
            points = np.ascontiguousarray(z.T / (spread * structure.length_scales))
            room = min(room, MOST_WINDOWS)
            active, threshold = self._cover(
                structure, points, shared.times, min(room, 4 + rows // 2)
            )
        matrix = output_prior.design(data.record, active.encode(points)[0])
        gram = np.zeros((len(matrix.channel),) * 2)
        matrix.add_gram(used, gram)

        names, prior = _prior(structure, active.size, structure.ties(data.outputs))
        power = max(gram[0, 0] / rows, 1e-12)
        floor = max(_NOISE_FLOOR * power, self.noise_floor)
        rounds = rounds if rows >= _FEWEST_ROWS_TO_TUNE else 0
        noise = max(structure.noise or 0.01 * power, floor)
        found = evidence.maximise(gram, rows, prior, noise, floor, rounds)
        sizes = len(structure.window), active.size, len(matrix.channels), len(gram)
        self.work += work.fit(len(used), *sizes, rounds)

        cost = found.cost + rows * math.log(output_prior.scale)
        self.costs[structure.p] = float(min(cost, self.costs.get(structure.p, np.inf)))

        values = zip(found.prior.amplitude.tolist(), found.prior.decay.tolist(), strict=True)
        priors = structure.priors | dict(zip(names, values, strict=True))
        structure = replace(structure, directions=directions, priors=priors, noise=found.noise)
        variances, count = found.prior.variances, len(structure.linear)
        tuned = replace(
            output_prior,
            projection=directions / structure.length_scales[:, None],
            linear_prior=variances[:count],
            lag_prior=variances[count : count + structure.depth]
            if structure.window
            else np.ones(1),
            tied=prior.tied,
            noise=found.noise,
            least_noise=floor,
            threshold=threshold,
            capacity=min(room, active.size * 3 // 2 + 4) if structure.window else 0,
        )
        return Fit(structure, tuned, active, points, matrix, shared, gram[0, 0] / rows, found)

    def _outline(self, structure: ModelStructure) -> OutputPrior:
        """The structure's taps, with placeholders for everything that is tuned."""
        taps = structure.layout.arrays
        priors = np.ones(len(structure.linear)), np.ones(structure.depth)
        return OutputPrior(
            self.data.scaling, *taps, structure.directions, *priors, 1.0, 1.0, 0, 0.0, self.limits
        )

    def _cover(
        self, structure: ModelStructure, points: Floats, rows: Ints, room: int
    ) -> tuple[ActiveSet, float]:
        """Choose the active set among evenly spaced and outlying points; and its threshold."""
        if len(rows) > _PIVOT_POINTS * points.shape[1]:
            seen = points.T.take(rows, axis=1)
            seen -= seen.sum(axis=1, keepdims=True) / len(rows)
            distance = np.einsum("dt,dt->t", seen, seen)
            outer = np.sort(np.argpartition(distance, -_PIVOT_POINTS // 4)[-_PIVOT_POINTS // 4 :])
            even = np.arange(0, len(rows), 1 + len(rows) // (_PIVOT_POINTS * len(seen)))
            rows = rows[np.concatenate([seen.argmin(axis=1), seen.argmax(axis=1), outer, even])]
        amplitude, decay = structure.priors.get(NONLINEAR, _first_prior(structure))
        total = amplitude * sum(math.exp(-decay * h) for h in range(structure.depth))
        wanted = min(max(_UNRESOLVED * structure.noise / total, 10 * SMALLEST_THRESHOLD), 1e-2)
        active, left = ActiveSet.covering(points.take(rows, 0), self.data.times[rows], wanted, room)
        return active, max(left, wanted)


@summing_kernel
def _spreads(values: Floats, times: Ints) -> Floats:
    """The standard deviation of each row of values (r, n) at some times."""
    out = np.empty(values.shape[0])
    for d in range(out.size):
        mean = squares = 0.0
        for t in times:
            mean += values[d, t]
        for t in times:
            squares += (values[d, t] - mean / times.size) ** 2
        out[d] = np.sqrt(squares / times.size)
    return out


def _first_prior(structure: ModelStructure) -> tuple[float, float]:
    """The nonlinearity starts out able to explain all that is left, and more."""
    return 30.0 * structure.noise or 1.0, 0.1


def _prior(structure: ModelStructure, windows: int, tied: Ints) -> tuple[list[str], Prior]:
    names, group, position = _groups(structure.layout, windows)
    first = {NONLINEAR: _first_prior(structure)}
    values = [structure.priors.get(name) or first.get(name, (1.0, 0.1)) for name in names]
    amplitude, decay = map(np.array, zip(*values, strict=True))
    return names, Prior(group, position, amplitude, decay, tied)


@lru_cache(maxsize=32)
def _groups(layout: Layout, windows: int) -> tuple[list[str], Ints, Ints]:
    """The names of the prior's groups, and each feature's group and position in it."""
    runs = [list(taps) for _, taps in groupby(layout.linear, lambda tap: tap[::2])]
    names, sizes = [group_of(taps[0]) for taps in runs], list(map(len, runs))
    group = [g for g, size in enumerate(sizes) for _ in range(size)]
    position = [place for size in sizes for place in range(size)]
    group += [len(names)] * (layout.depth * windows)
    position += [*range(layout.depth)] * windows
    return names + [NONLINEAR] * bool(layout.window), np.array(group), np.array(position)

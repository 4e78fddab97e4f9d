"""Fit one structure to a data set of kept segments, and count the work that it takes."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.linalg.shifted import ShiftedMatrix
from streamgp.models.lag_gp.active import SMALLEST_THRESHOLD, ActiveSet
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.prior import OutputPrior
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp import evidence, work
from streamgp.selection.lag_gp.evidence import Evidence, Prior
from streamgp.selection.lag_gp.structure import NONLINEAR, ModelStructure, group_of
from streamgp.signals.taps import tap_array

MOST_WINDOWS = 200
_PIVOT_POINTS = 384
_UNRESOLVED = 0.05  # the variance that the active set may leave out, relative to the noise
_NOISE_FLOOR = 1e-12  # relative to the target's mean square: what a Gram matrix can resolve
_PLENTY = 2e-5  # an error, relative to the target
_FEWEST_ROWS_TO_TUNE = 10


@dataclass(frozen=True, eq=False)
class Fit:
    """A structure with tuned hyperparameters, and what was computed on the way."""

    structure: ModelStructure
    output_prior: OutputPrior
    active: ActiveSet
    points: Floats  # (n, r)
    matrix: ShiftedMatrix
    used: Flags
    gram: Floats
    evidence: Evidence

    @cached_property
    def rows(self) -> int:
        return int(np.count_nonzero(self.used))

    @property
    def n_features(self) -> int:
        return len(self.gram) - 1

    @property
    def one_step(self) -> float:
        """The RMS error one step ahead, as far as anyone cares: more digits earn no more lags."""
        return float(np.sqrt(self.evidence.level + _PLENTY**2 * self.gram[0, 0] / self.rows))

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

    def measured(self, output: int) -> int:
        """How many scored rows hold a measurement of an output."""
        return int(np.count_nonzero(self.data.scored & ~np.isnan(self.data.record[:, output])))

    def fit(self, structure: ModelStructure, rounds: int = 1) -> Fit | None:
        """Tune noise and amplitudes; None if the structure does not suit the data set or budget."""
        data, room = self.data, (self.budget - len(structure.linear)) // structure.depth
        if len(data) <= max(data.reach, structure.memory) or room < (3 if structure.window else 0):
            return None
        output_prior = self._outline(structure)
        used = output_prior.learnable(data.record) & data.scored
        rows = int(np.count_nonzero(used))
        if rows < max(1 + 4 * len(structure.window), 3 * (len(structure.linear) - 4)):
            return None
        directions, points = structure.directions, np.zeros((len(used), 0))
        active, threshold = ActiveSet.empty(0, 0), 1.0
        if structure.window:
            z = directions @ data.values(structure.window)
            spread = z[:, used].std(axis=1)
            if not (spread > 1e-12 * np.abs(directions).max(axis=1)).all():
                return None
            directions = directions / spread[:, None]
            points = np.ascontiguousarray(z.T / (spread * structure.length_scales))
            room = min(room, MOST_WINDOWS)
            active, threshold = self._cover(structure, points, used, min(room, 4 + rows // 2))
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

        cost = found.cost + rows * np.log(output_prior.scale)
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
        return Fit(structure, tuned, active, points, matrix, used, gram, found)

    def _outline(self, structure: ModelStructure) -> OutputPrior:
        """The structure's taps, with placeholders for everything that is tuned."""
        taps = (
            tap_array([structure.target]),
            tap_array(structure.linear),
            tap_array(structure.window),
        )
        priors = np.ones(len(structure.linear)), np.ones(structure.depth)
        return OutputPrior(
            self.data.scaling, *taps, structure.directions, *priors, 1.0, 1.0, 0, 0.0, self.limits
        )

    def _cover(
        self, structure: ModelStructure, points: Floats, used: Flags, room: int
    ) -> tuple[ActiveSet, float]:
        """Choose the active set among evenly spaced and outlying points; and its threshold."""
        rows = np.flatnonzero(used)
        if len(rows) > _PIVOT_POINTS * points.shape[1]:
            seen = points[rows].T
            distance = ((seen - seen.mean(axis=1, keepdims=True)) ** 2).sum(axis=0)
            outer = np.sort(np.argpartition(distance, -_PIVOT_POINTS // 4)[-_PIVOT_POINTS // 4 :])
            even = np.arange(0, len(rows), 1 + len(rows) // (_PIVOT_POINTS * len(seen)))
            rows = rows[np.concatenate([seen.argmin(axis=1), seen.argmax(axis=1), outer, even])]
        amplitude, decay = structure.priors.get(NONLINEAR, _first_prior(structure))
        total = amplitude * np.exp(-decay * np.arange(structure.depth)).sum()
        wanted = float(
            np.clip(_UNRESOLVED * structure.noise / total, 10 * SMALLEST_THRESHOLD, 1e-2)
        )
        active, left = ActiveSet.covering(points[rows], self.data.times[rows], wanted, room)
        return active, max(left, wanted)


def _first_prior(structure: ModelStructure) -> tuple[float, float]:
    """The nonlinearity starts out able to explain all that is left, and more."""
    return 30.0 * structure.noise or 1.0, 0.1


def _prior(structure: ModelStructure, windows: int, tied: Ints) -> tuple[list[str], Prior]:
    firsts: dict[str, tuple[int, int]] = {}
    places: list[tuple[int, int]] = []
    for tap in structure.linear:
        group, first = firsts.setdefault(group_of(tap), (len(firsts), len(places)))
        places.append((group, len(places) - first))
    names = list(firsts)
    values = [structure.priors.get(name, (1.0, 0.1)) for name in names]
    if structure.window:
        places += [(len(names), h) for h in range(structure.depth)] * windows
        names.append(NONLINEAR)
        values.append(structure.priors.get(NONLINEAR, _first_prior(structure)))
    (group, position), (amplitude, decay) = np.array(places).T, np.array(values).T
    return names, Prior(group, position, amplitude, decay, tied)

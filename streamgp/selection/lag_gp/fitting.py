"""Fit one design to a sample of kept segments, and count the work that it takes."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from streamgp.compiled import Flags, Floats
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
    """A design with tuned hyperparameters, and what was computed on the way."""

    design: ModelStructure
    structure: OutputPrior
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
        return self.structure.output in self.design.signals or bool(self.design.target[2])

    @cached_property
    def posterior(self) -> Posterior:
        found = self.evidence
        rotated, misfit = found.factor @ found.weights, found.level * self.rows
        return Posterior(self.structure, self.active, found.factor, rotated, misfit, self.rows)

    @cached_property
    def residual(self) -> Floats:
        """(n,), zero on the rows that are not used."""
        return self.matrix.times(np.append(1.0, -self.evidence.weights)) * self.used


@dataclass(eq=False)
class Fitter:
    """Fits designs of one output to a sample, and adds up the work."""

    sample: EstimationData
    budget: int
    noise_floor: float = 0.0  # standardised variance
    share: float = 1.0  # the sample's part of the rows that the model will learn from
    limits: tuple[float, float] = (-np.inf, np.inf)
    work: float = 0.0
    costs: dict[int, float] = field(default_factory=dict)  # the lowest J for each p

    def measured(self, output: int) -> int:
        """How many scored rows hold a measurement of an output."""
        return int(np.count_nonzero(self.sample.scored & ~np.isnan(self.sample.record[:, output])))

    def fit(self, design: ModelStructure, rounds: int = 1) -> Fit | None:
        """Tune noise and amplitudes; None if the design does not suit the sample or budget."""
        sample, room = self.sample, (self.budget - len(design.linear)) // design.depth
        if len(sample) <= max(sample.reach, design.memory) or room < (3 if design.window else 0):
            return None
        structure = self._outline(design)
        used = structure.learnable(sample.record) & sample.scored
        rows = int(np.count_nonzero(used))
        if rows < max(1 + 4 * len(design.window), 3 * (len(design.linear) - 4)):
            return None
        directions, points = design.directions, np.zeros((len(used), 0))
        active, threshold = ActiveSet.empty(0, 0), 1.0
        if design.window:
            z = directions @ sample.values(design.window)
            spread = z[:, used].std(axis=1)
            if not (spread > 1e-12 * np.abs(directions).max(axis=1)).all():
                return None
            directions = directions / spread[:, None]
            points = np.ascontiguousarray(z.T / (spread * design.widths))
            room = min(room, MOST_WINDOWS)
            active, threshold = self._cover(design, points, used, min(room, 4 + rows // 2))
        matrix = structure.design(sample.record, active.encode(points)[0])
        gram = np.zeros((len(matrix.channel),) * 2)
        matrix.add_gram(used, gram)

        names, prior = _prior(design, active.size)
        power = max(gram[0, 0] / rows, 1e-12)
        floor = max(_NOISE_FLOOR * power, self.noise_floor)
        rounds = rounds if rows >= _FEWEST_ROWS_TO_TUNE else 0
        noise = max(design.noise or 0.01 * power, floor)
        found = evidence.maximise(gram, rows, prior, noise, floor, rounds)
        sizes = len(design.window), active.size, len(matrix.channels), len(gram)
        self.work += work.fit(len(used), *sizes, rounds)

        cost = found.cost + rows * np.log(structure.scale)
        self.costs[design.p] = float(min(cost, self.costs.get(design.p, np.inf)))

        values = zip(found.prior.amplitude.tolist(), found.prior.decay.tolist(), strict=True)
        priors = design.priors | dict(zip(names, values, strict=True))
        design = replace(design, directions=directions, priors=priors, noise=found.noise)
        variances, count = found.prior.variances, len(design.linear)
        tuned = replace(
            structure,
            projection=directions / design.widths[:, None],
            linear_prior=variances[:count],
            lag_prior=variances[count : count + design.depth] if design.window else np.ones(1),
            noise=found.noise,
            least_noise=floor,
            threshold=threshold,
            capacity=min(room, active.size * 3 // 2 + 4) if design.window else 0,
        )
        return Fit(design, tuned, active, points, matrix, used, gram, found)

    def _outline(self, design: ModelStructure) -> OutputPrior:
        """The design's taps, with placeholders for everything that is tuned."""
        taps = tap_array([design.target]), tap_array(design.linear), tap_array(design.window)
        priors = np.ones(len(design.linear)), np.ones(design.depth)
        return OutputPrior(
            self.sample.scaling, *taps, design.directions, *priors, 1.0, 1.0, 0, 0.0, self.limits
        )

    def _cover(
        self, design: ModelStructure, points: Floats, used: Flags, room: int
    ) -> tuple[ActiveSet, float]:
        """Choose the active set among evenly spaced and outlying points; and its threshold."""
        rows = np.flatnonzero(used)
        if len(rows) > _PIVOT_POINTS * points.shape[1]:
            seen = points[rows].T
            distance = ((seen - seen.mean(axis=1, keepdims=True)) ** 2).sum(axis=0)
            outer = np.sort(np.argpartition(distance, -_PIVOT_POINTS // 4)[-_PIVOT_POINTS // 4 :])
            even = np.arange(0, len(rows), 1 + len(rows) // (_PIVOT_POINTS * len(seen)))
            rows = rows[np.concatenate([seen.argmin(axis=1), seen.argmax(axis=1), outer, even])]
        amplitude, decay = design.priors.get(NONLINEAR, _first_prior(design))
        total = amplitude * np.exp(-decay * np.arange(design.depth)).sum()
        wanted = float(np.clip(_UNRESOLVED * design.noise / total, 10 * SMALLEST_THRESHOLD, 1e-2))
        active, left = ActiveSet.covering(points[rows], self.sample.times[rows], wanted, room)
        return active, max(left, wanted)


def _first_prior(design: ModelStructure) -> tuple[float, float]:
    """The nonlinearity starts out able to explain all that is left, and more."""
    return 30.0 * design.noise or 1.0, 0.1


def _prior(design: ModelStructure, windows: int) -> tuple[list[str], Prior]:
    firsts: dict[str, tuple[int, int]] = {}
    places: list[tuple[int, int]] = []
    for tap in design.linear:
        group, first = firsts.setdefault(group_of(tap), (len(firsts), len(places)))
        places.append((group, len(places) - first))
    names = list(firsts)
    values = [design.priors.get(name, (1.0, 0.1)) for name in names]
    if design.window:
        places += [(len(names), h) for h in range(design.depth)] * windows
        names.append(NONLINEAR)
        values.append(design.priors.get(NONLINEAR, _first_prior(design)))
    return names, Prior(*np.array(places).T, *np.array(values).T)

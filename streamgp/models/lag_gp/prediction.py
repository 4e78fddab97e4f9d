"""Predictions of all outputs together: one step ahead, k steps ahead and free run."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamgp.compiled import Floats
from streamgp.errors import DivergenceError
from streamgp.models.lag_gp import bands
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.simulation import Simulator

DIVERGED = 1e150


@dataclass(frozen=True, eq=False)
class Predictor:
    """The posteriors of all outputs at one moment.

    The methods take a `history` without gaps, at least `memory` samples long, and the `record`
    that follows it, in which unknown outputs are NaN. Neither is changed.
    """

    posteriors: list[Posterior]

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator.of([posterior.mean for posterior in self.posteriors])

    @cached_property
    def memory(self) -> int:
        return max(1, *(posterior.structure.memory + 1 for posterior in self.posteriors))

    @property
    def noise_std(self) -> Floats:
        """(q,): the one-step noise, in the outputs' own units."""
        return np.array([np.sqrt(each.noise) * each.structure.scale for each in self.posteriors])

    def at_rest(self, record: Floats, length: int) -> Floats:
        """A history that holds each signal's first value, or its mean where it has none."""
        rest, offsets = np.zeros(record.shape[1]), self.posteriors[0].structure.scaling[0]
        rest[: len(offsets)] = offsets
        if len(record):
            first = record[np.isnan(record).argmin(axis=0), np.arange(len(rest))]
            rest = np.where(np.isnan(first), rest, first)
        return np.tile(rest, (length, 1))

    def run(self, history: Floats, record: Floats) -> tuple[Floats, Floats]:
        """Predictions (n, q), and history and record joined with their gaps filled."""
        filled = np.concatenate([history, record])
        return self.simulator.run(filled, len(history)), filled

    def predict(
        self, history: Floats, record: Floats, horizon: int, with_std: bool, first_step: int = 0
    ) -> tuple[Floats, Floats | None]:
        """Mean and std (n, q) from the outputs up to `horizon` samples back."""
        mean, filled = self.run(history, record)
        first, known = len(history), ~np.isnan(record[:, : len(self.posteriors)])
        if horizon > 1:
            mean = self.simulator.ahead(filled, first, horizon)
        check_bounded(mean, first_step)
        if not with_std:
            return mean, None
        return mean, np.sqrt(bands.variance(self.posteriors, filled, known, horizon))

    def paths(self, history: Floats, record: Floats, count: int, seed: int | None) -> Floats:
        """Sample paths (count, n, q): each draws its weights once and its noise at every step."""
        random, first = np.random.default_rng(seed), len(history)
        mean, filled = self.run(history, record)
        check_bounded(mean, 0)
        spread = np.sqrt(bands.shock_variance(self.posteriors, filled, first))
        paths = np.empty((count, *mean.shape))
        for path in paths:
            means = []
            for posterior in self.posteriors:
                jolt = np.sqrt(posterior.noise) * random.standard_normal(len(posterior.rotated))
                means.append(replace(posterior, rotated=posterior.rotated + jolt).mean)
            filled[first:] = record
            Simulator.of(means).run(filled, first, spread * random.standard_normal(spread.shape))
            path[:] = filled[first:, : len(means)]
            check_bounded(path, 0)
        return paths


def check_bounded(outputs: Floats, first_step: int) -> None:
    bounded = (np.abs(outputs) < DIVERGED).all(axis=1)
    if not bounded.all():
        raise DivergenceError(first_step + int(bounded.argmin()))

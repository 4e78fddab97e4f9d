"""What an alarm means for one output, and how its model forgets: by widening, not discarding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.step import WILD, WILD_SHARE
from streamgp.online import sensors
from streamgp.online.monitor import GROSS, Block
from streamgp.online.outliers import Residuals
from streamgp.online.screening import free_run
from streamgp.selection.data import EstimationData

EXPLAINED = 1.3  # a ratio of mean square errors that is as good as none
_WORTH = 0.05  # the log evidence for each row that widening has to gain
_FEWEST_KNOWN = 64  # rows
_PIECE = 256  # rows


class Suspects(NamedTuple):
    """Consecutive blocks that surprised one output's model."""

    output: int
    blocks: Sequence[Block]
    residuals: Residuals

    @classmethod
    def of(cls, predictor: LagGP, output: int, blocks: Sequence[Block]) -> "Suspects":
        lead = blocks[0].record[: blocks[0].first]
        history = predictor.fill(predictor.at_rest(lead, predictor.memory), lead)[1][-len(lead) :]
        record = np.concatenate([lead, *(block.values for block in blocks)])
        return cls(output, blocks, Residuals.of(predictor, history, record))

    @property
    def ratios(self) -> Floats:
        """(n,): the squared errors over the noise variance."""
        noise = self.residuals.predictor.posteriors[self.output].residual_noise
        return self.residuals.errors[:, self.output] ** 2 / noise

    @property
    def are_over(self) -> bool:
        """Whether the errors were gross, and the latest are ordinary again."""
        ratios = self.ratios[~np.isnan(self.ratios)]
        return len(ratios) > 0 and ratios[-sensors.LONG :].mean() < 2 < GROSS < ratios.mean()

    def on_known_ground(self, sample: EstimationData) -> Flags:
        """(n,): whether the inputs are at levels at which the output was retained before."""
        before = (sample.times < self.blocks[0].time) & ~np.isnan(sample.record[:, self.output])
        q = sample.outputs
        return sensors.familiar(self.residuals.block[:, q:], sample.record[before, q:])

    def contradict(self, sample: EstimationData) -> bool:
        """Whether the errors are large even where earlier data speak. If not, the ground is new."""
        known = self.ratios[self.on_known_ground(sample)]
        known = known[~np.isnan(known)]
        return len(known) >= _FEWEST_KNOWN and np.minimum(known, 9.0).mean() > EXPLAINED

    def are_an_upset(self, sample: EstimationData) -> bool:
        """Whether the errors that matter beside the output's range lie on known ground."""
        large = np.abs(self.residuals.errors[:, self.output]) > WILD_SHARE
        large &= self.ratios > GROSS
        if large.sum() < sensors.LONG and not (self.ratios > 100 * WILD**2).any():
            return False
        return bool(large.any() and self.on_known_ground(sample)[large].mean() > 0.9)

    def unanswered_swings(self) -> int:
        """How often the model expected the output to swing, if it answered no input at all."""
        found, q = self.residuals, self.residuals.errors.shape[1]
        start = len(self.blocks[0].values)  # the first may hold samples from before
        rows = start + np.flatnonzero(~np.isnan(found.errors[start:, self.output]))
        if found.record.shape[1] == q or len(rows) < _FEWEST_KNOWN:
            return 0
        expected, measured = free_run(found, 0, self.output)[rows], found.block[rows, self.output]
        posterior = found.predictor.posteriors[self.output]
        if (
            not 9 * posterior.residual_noise * posterior.structure.scale**2
            < expected.var()
            < np.inf
        ):
            return 0
        swings = 2 * len(sensors.runs(expected > np.median(expected)))
        shared = np.mean((expected - expected.mean()) * (measured - measured.mean()))
        if abs(shared) > min(3 / np.sqrt(swings + 1), 0.5) * expected.std() * measured.std():
            return 0
        everywhere = len(found.history) + rows
        return swings * sensors.is_noise(found.record, self.output, q, everywhere, False)

    def widened(self, learner: OutputLearner) -> OutputLearner | None:
        """The learner after it has forgotten as much as the evidence asks, and learned these.

        Its information is scaled by γ around an unchanged mean, so the old model is the prior
        mean of the new one. None if that gains nothing, or cannot explain the blocks.
        """
        old, noise = learner.copy(), learner.posterior().residual_noise
        record = self.residuals.record[len(self.blocks[0].values) :]  # the change began in there
        design, used = old.encode(record, self.blocks[0].first, self.blocks[1].time)
        new = OutputLearner.start(old.structure, old.active)
        new.absorb(design, used)
        if not new.rows:
            return None
        weights, tried = old.posterior().weights, []
        for rows in [old.rows, *(each for each in 4.0 ** np.arange(7, -2, -1) if each < old.rows)]:
            prior = old.widened(rows / old.rows, weights)
            both = replace(prior, gram=prior.gram + new.gram, rows=prior.rows + new.rows)
            before, after = prior.posterior(), both.posterior()
            misfit = (after.misfit - before.misfit) / noise / new.rows
            occam = np.log(after.factor.diagonal() / before.factor.diagonal()).sum() / new.rows
            tried.append((misfit / 2 + occam, misfit, both))
        cost, misfit, best = min(tried, key=lambda each: each[0])
        return best if misfit < EXPLAINED and cost < tried[0][0] - _WORTH else None


def contradicted(
    sample: EstimationData, old: LagGP, new: Posterior, since: int, everywhere: bool
) -> Flags:
    """(n,): the retained rows before sample `since` that one output's new model does not explain.

    Unless `everywhere`, that takes later rows with inputs at the same levels.
    """
    output, q = new.structure.output, sample.outputs
    squares = [
        np.square(one_step_errors(each, sample, output)) for each in (old, old.with_posterior(new))
    ]
    noise = [
        each.residual_noise * each.structure.scale**2 for each in (old.posteriors[output], new)
    ]
    earlier, inputs = (sample.times >= 0) & (sample.times < since), sample.record[:, q:]
    met = sensors.familiar(inputs, inputs[sample.times >= since]) | everywhere
    found = np.zeros(len(sample), dtype=bool)
    for start in range(0, len(sample), _PIECE):
        rows = start + np.flatnonzero(earlier[start : start + _PIECE])
        scored = rows[~np.isnan(squares[1][rows])]
        if len(scored) and met[rows].any():
            before, after = (each[scored].mean() for each in squares)
            found[rows] = after > EXPLAINED * max(min(noise), min(before, 2 * noise[0]))
    return found


def one_step_errors(predictor: LagGP, sample: EstimationData, output: int) -> Floats:
    mean = predictor.fill(predictor.at_rest(sample.record, predictor.memory), sample.record)[0]
    errors = np.clip(sample.record[:, output] - mean[:, output], -1e120, 1e120)
    return np.where(sample.age >= predictor.memory, errors, np.nan)

"""The block path: one output's sparse Gaussian process, learning a block of samples at a time."""

from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.linalg.cholesky import factorise, whiten
from streamgp.linalg.shifted import ShiftedMatrix
from streamgp.models.lag_gp.active import ActiveSet
from streamgp.models.lag_gp.posterior import Posterior
from streamgp.models.lag_gp.prior import OutputPrior

_HYSTERESIS = 4.0  # a newcomer must carry this many times the energy of the window it displaces
_MOST_SWAPS = 4  # a block
_WIDENED_ROWS = 4.0 ** np.arange(7, -2, -1)  # what the old information may be scaled down to


@dataclass(eq=False)
class OutputLearner:
    """The active set, and the Gram matrix of [target, features] over every row so far.

    The prior is added only when the matrix is factorised. So forgetting, which shrinks the
    matrix, leads back to the prior, and the matrices of two learners can be added.
    """

    structure: OutputPrior
    active: ActiveSet
    gram: Floats  # (1 + D, 1 + D), upper triangle
    rows: float = 0.0  # how many rows it holds, after forgetting
    stated_noise: float = 0.0  # if not zero, used in the bands instead of the residuals' variance

    pinned: bool = False  # whether the active set stays as it is

    @classmethod
    def start(cls, structure: OutputPrior, active: ActiveSet | None = None) -> "OutputLearner":
        """A learner that has seen nothing, with a copy of the given windows or with none."""
        active = active or ActiveSet.empty(len(structure.projection), 0)
        size = 1 + len(structure.linear) + active.size * structure.depth
        return cls(structure, active.copy(structure.capacity), np.zeros((size, size)))

    def copy(self) -> "OutputLearner":
        return replace(
            self, active=self.active.copy(self.structure.capacity), gram=self.gram.copy()
        )

    def encode(self, record: Floats, first: int, time: int) -> tuple[ShiftedMatrix, Flags]:
        """Admit the novel windows of record[first:], whose first sample is number `time`.

        Returns the design matrix, which starts H - 1 rows early, and which rows are complete.
        """
        structure, lead = self.structure, self.structure.depth - 1
        points = structure.points(record, first - lead)
        threshold = np.inf if self.pinned else structure.threshold
        for swaps in range(_MOST_SWAPS + 1):
            active = self.active
            earlier = active.encode(points[:lead])[0] if lead else points[:0, :0]
            phi, novelty = active.extend(points[lead:], threshold, time, structure.capacity)
            self._make_room_for_features()
            if swaps == _MOST_SWAPS or novelty.max() <= threshold:
                break
            if active.size < structure.capacity and not swaps:
                self._repivot(points[lead:], time)
            elif not self._displace(points[lead:], phi, novelty, time):
                break
        both = np.zeros((len(points), active.size), order="F")
        both[:lead, : earlier.shape[1]], both[lead:] = earlier, phi
        complete = structure.learnable(record)[first - lead :]
        complete[:lead] = False
        return structure.design(record, both), complete

    def absorb(self, design: ShiftedMatrix, used: Flags, weight: float = 1.0) -> None:
        """Learn the used rows of a design matrix, each of which counts as `weight` rows."""
        if weight != 1.0:
            design = design._replace(channels=np.sqrt(weight) * design.channels)
        design.add_gram(used, self.gram)
        self.rows += weight * float(np.count_nonzero(used))

    def forget(self, factor: float) -> None:
        """Scale down everything learned so far."""
        self.gram *= factor
        self.rows *= factor

    def widened(self, record: Floats, first: int, time: int) -> "OutputLearner":
        """A copy that has learned record[first:], after its information was scaled down.

        The mean stays, so the old model is the prior mean of the new one: forgetting alone would
        draw it towards zero. The factor is the one that makes the new rows likeliest.
        """
        old = replace(self.copy(), stated_noise=0.0)
        design, used = old.encode(record, first, time)
        new, whole, tried = OutputLearner.start(old.structure, old.active), old.posterior(), []
        new.absorb(design, used)
        for rows in [old.rows, *(each for each in _WIDENED_ROWS if each < old.rows)]:
            prior, factor = old.copy(), rows / (old.rows or 1.0)
            prior.forget(factor)
            prior.move(whole.weights)
            prior.gram[0, 0] = np.square(prior.posterior().rotated).sum() + factor * whole.misfit
            both = replace(prior, gram=prior.gram + new.gram, rows=prior.rows + new.rows)
            before, after = prior.posterior(), both.posterior()
            occam = np.log(after.factor.diagonal() / before.factor.diagonal()).sum()
            tried.append(((after.misfit - before.misfit) / (2 * whole.noise) + occam, both))
        return min(tried, key=lambda each: each[0])[1]

    def move(self, weights: Floats) -> None:
        """Make these the mean weights, as if the targets had been different.

        Later rows dilute the change.
        """
        posterior = self.posterior()
        shift = posterior.factor @ weights - posterior.rotated
        self.gram[0, 1:] += shift @ posterior.factor
        self.gram[0, 0] += 2 * shift @ (posterior.rotated + shift)

    def evict(self, index: int) -> None:
        """Remove a window: rotate its own direction to last place and delete those features."""
        self._change_basis(self.active.remove(index))

    def posterior(self) -> Posterior:
        """Factorise the information matrix."""
        factor = factorise(
            self.gram[1:, 1:], self.structure.ridge(self.active.size), self.structure.tied
        )
        rotated = whiten(factor, self.gram[0, 1:])
        misfit = max(float(self.gram[0, 0] - rotated @ rotated), 0.0)
        active = self.active.copy(self.active.size)
        return Posterior(
            self.structure, active, factor, rotated, misfit, self.rows, self.stated_noise
        )

    def _change_basis(self, matrix: Floats) -> None:
        """The window features φ become φ @ matrix."""
        fixed = 1 + len(self.structure.linear)
        gram = _symmetric(self.gram)
        for _ in range(2):  # rows, then columns
            changed = matrix.T @ gram[fixed:].reshape(len(matrix), -1)
            gram = np.concatenate([gram[:fixed], changed.reshape(-1, gram.shape[1])]).T
        self.gram = np.ascontiguousarray(gram)

    def _repivot(self, points: Floats, time: int) -> None:
        """Choose the windows afresh, most novel first, among the active ones and the points.

        Admission in order of arrival can crowd windows until no more can be added safely.
        """
        old, structure = self.active, self.structure
        known = np.flatnonzero(~np.isnan(points).any(axis=1))
        centres = old.centres[:, : old.size].T
        pool, times = (
            np.vstack([centres, points[known]]),
            np.append(old.origins[: old.size], time + known),
        )
        new = ActiveSet.covering(pool, times, structure.threshold / 2, structure.capacity)[0]
        self._change_basis(whiten(old.upper, new.encode(centres)[0].T).T)
        self.active = new.copy(structure.capacity)

    def _make_room_for_features(self) -> None:
        size = 1 + len(self.structure.linear) + self.active.size * self.structure.depth
        if size > len(self.gram):
            self.gram = np.pad(self.gram, (0, size - len(self.gram)))

    def _displace(self, points: Floats, phi: Floats, novelty: Floats, time: int) -> bool:
        """Swap the most novel window that was turned away for the least useful one, if it pays.

        A window's use is Σ_t (q · φ(t))², with q the direction that only it spans. The
        newcomer has to beat the whole past with this block alone, which stops churn.
        """
        active, newcomer = self.active, int(novelty.argmax())
        lag_zero = slice(1 + len(self.structure.linear), None, self.structure.depth)
        energy = _symmetric(self.gram[lag_zero, lag_zero]) + phi.T @ phi
        directions = whiten(active.upper, np.eye(active.size))
        use = ((directions @ energy) * directions).sum(axis=1) / (directions**2).sum(axis=1)
        if novelty.sum() <= _HYSTERESIS * use.min():
            return False
        distances = ((points - points[newcomer]) ** 2).sum(axis=1)
        unexplained = np.exp(-distances) - phi @ phi[newcomer]
        if np.nansum(unexplained**2) / novelty[newcomer] <= _HYSTERESIS * use.min():
            return False
        self.evict(int(use.argmin()))
        active.extend(points[newcomer, None], 0.0, time + newcomer, active.size + 1)
        return True


def _symmetric(upper: Floats) -> Floats:
    """The whole matrix, from its upper triangle."""
    return np.triu(upper) + np.triu(upper, 1).T

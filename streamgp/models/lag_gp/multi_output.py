"""The learners of all outputs, with the weights by which decisions are taken."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.models.lag_gp.learner import Learner
from streamgp.models.lag_gp.prediction import Predictor

_LONGEST_STALE = 32768  # samples


@dataclass(eq=False)
class MultiOutputLearner:
    """Learners, and `reference`: their posteriors as they stood at some earlier block boundary.

    Factorising costs as much as learning thousands of rows, so the reference is renewed only
    when the rows that it lacks have become a fair share of those that it has.
    """

    learners: list[Learner]
    reference: Predictor
    stale: int = 0  # samples learned since the reference was made

    @classmethod
    def of(cls, learners: list[Learner]) -> "MultiOutputLearner":
        return cls(learners, Predictor([learner.posterior() for learner in learners]))

    @property
    def origins(self) -> Ints:
        """The samples that the active windows came from."""
        return np.concatenate([each.active.origins[: each.active.size] for each in self.learners])

    def current(self) -> Predictor:
        """The posteriors now."""
        posteriors = [learner.posterior() for learner in self.learners]
        return Predictor(posteriors)

    def learn(self, record: Floats, first: int, time: int, forgetting: float) -> Flags:
        """Learn record[first:], which starts at sample `time`. Returns its complete rows (n, q)."""
        count, complete = len(record) - first, []
        for learner in self.learners:
            design, used = learner.encode(record, first, time)
            if forgetting < 1.0:
                learner.forget(forgetting ** np.count_nonzero(used))
            learner.absorb(design, used)
            complete.append(used[-count:])
        self.stale += count
        return np.column_stack(complete)

    def renew_if_stale(self) -> None:
        rows = min(posterior.rows for posterior in self.reference.posteriors)
        if self.stale >= min(rows / 2, _LONGEST_STALE):
            self.reference, self.stale = self.current(), 0

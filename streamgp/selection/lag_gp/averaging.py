"""Average several candidates' one-step means into one model.

On a short, disturbed record validation cannot tell the best candidates apart, and they err in
different ways. Their average is again a model on lag windows, and beats a pick among them.
"""

from dataclasses import replace

import numpy as np

from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.posterior import mean_function
from streamgp.selection.data import EstimationData
from streamgp.selection.lag_gp.validation import learn_parts


def average(means: list[MeanFunction]) -> MeanFunction:
    leader, *others = (mean.times(1 / len(means)) for mean in means)
    return replace(leader, base=tuple(others))


def averaged_learner(learners: list[OutputLearner], data: EstimationData) -> OutputLearner:
    """A learner whose mean is the average. Only the first one's weights go on learning."""
    if len(learners) == 1:
        return learners[0]
    leader, posteriors = learners[0], [learner.posterior() for learner in learners]
    share, weights = 1 / len(learners), posteriors[0].weights
    # With no weights the leader still predicts an offset or the last output, at full size.
    anchor = mean_function(leader.structure, leader.active, np.zeros_like(weights))
    nothing = np.zeros((0, 0))
    anchor = replace(
        anchor, projection=anchor.projection[:0], centres=nothing, heights=np.zeros((1, 0))
    )
    base = anchor.times(share - 1), *average([each.mean for each in posteriors]).base
    output_prior = replace(leader.structure, base=base, threshold=2.0)
    learner = learn_parts(output_prior, leader.active, data, [(0, len(data))])[0]
    learner.structure = replace(output_prior, threshold=leader.structure.threshold)
    learner.move(share * weights)
    return learner

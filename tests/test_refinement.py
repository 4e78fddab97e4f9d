"""Weights that are refined on the free run."""

import numpy as np
from scipy.signal import lfilter

from streamgp import Identifier
from streamgp.selection.lag_gp.fitting import Fitter
from streamgp.selection.lag_gp.refinement import REGULARISATIONS, Refinement
from streamgp.selection.lag_gp.runs import FreeRun
from streamgp.selection.lag_gp.space import Space


def sample_of(u, y):
    model = Identifier()
    model.learn(u, y)
    model.new_record()
    return model, model.stream.kept.sample(1).reaching(20)


def test_refinement_removes_the_bias_that_output_noise_gives_a_one_step_fit():
    random = np.random.default_rng(0)
    u = random.normal(size=4000)
    y = lfilter([0.0, 0.3], [1.0, -0.95], u) + 0.2 * random.normal(size=4000)
    model, sample = sample_of(u, y)
    space = Space.of(sample, 0, model.options, [1, 1])
    fitted = Fitter(sample, 640).fit(space.linear(space.leading([0, 1], 1)), 3).posterior
    refinement = Refinement(sample, fitted)
    for trust in REGULARISATIONS:
        refinement.loosen(trust)
    assert fitted.mean.linear[0] < 0.925
    np.testing.assert_allclose(refinement.posterior.mean.linear, [0.95, 0.3], atol=0.006)
    assert refinement.run.rms < 0.7 * FreeRun(sample, [fitted.mean]).rms

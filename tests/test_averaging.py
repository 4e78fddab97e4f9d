"""Refined and averaged models."""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

import streamgp
from streamgp import Identifier
from streamgp.models.lag_gp.model import LagGP
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.selection.lag_gp.averaging import averaged_learner
from streamgp.selection.lag_gp.fitting import Fitter
from streamgp.selection.lag_gp.refinement import REGULARISATIONS, Refinement
from streamgp.selection.lag_gp.runs import FreeRun
from streamgp.selection.lag_gp.space import Space
from streamgp.selection.lag_gp.validation import Folds
from tests.plants import plant


def sample_of(u, y):
    model = Identifier()
    model.learn(u, y)
    model.new_record()
    return model, model.stream.supervisor.kept.sample(1).reaching(20)


def test_an_averaged_model_predicts_the_average_and_goes_on_learning(tmp_path):
    model, sample = sample_of(*plant(600))
    space, fitter = Space.of(sample, 0, model.options, [1, 1]), Fitter(sample, 640)
    changes = replace(space, differenced=True)
    designs = [
        changes.linear(changes.leading([0, 1], 2)).with_direction({(1, 1, 0): 1.0}, 2.0),
        space.linear(space.leading([0, 1], 5)),
        replace(space.linear(space.leading([0], 1)).with_direction({(1, 1, 0): 1.0}, 1.0), depth=7),
    ]
    learners = [Folds(fitter.fit(design, 3), sample).final() for design in designs]
    u, y = plant(400, 1)
    record = np.column_stack([y, u])
    each = [LagGP([one.posterior()]).fill(record[:20], record[20:])[0] for one in learners]
    model.stream.supervisor.core = MultiOutputLearner.of([averaged_learner(learners, sample)])
    model.freeze()
    np.testing.assert_allclose(model.predict(u, y)[20:], np.mean(each, axis=0)[:, 0], atol=1e-8)

    model.learn(u[:100], y[:100])
    model.save(tmp_path / "averaged.model")
    resumed = streamgp.load(tmp_path / "averaged.model")
    np.testing.assert_allclose(
        resumed.predict_one(u[100]), model.forecast(u[100:101])[0], atol=1e-9
    )
    by_sample = resumed.predict(u, y)
    resumed.new_record()  # the block path takes over the same samples
    np.testing.assert_allclose(resumed.predict(u, y), by_sample, atol=1e-6)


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

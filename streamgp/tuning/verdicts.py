"""Judge a refit against the running model, and a surprise against a change of plant."""

import numpy as np

from streamgp.compiled import Floats, single_threaded_blas
from streamgp.sparse.prediction import Predictor
from streamgp.sparse.team import Team
from streamgp.tuning.refit import Outcome, Task, refit
from streamgp.tuning.runs import FreeRun
from streamgp.tuning.sample import Sample

_CLEARLY_BETTER = 0.9
_HOPELESS = 1.15
import os
_CONFLICT = float(os.environ.get("CONF",1.5))  # in mean square error


def run(task: Task, recent: Sample | None, running: Predictor) -> tuple[Outcome, str]:
    """A refit, and its reason: "schedule", or with recent samples "surprise" or "new plant".

    The plant has changed if no one model explains old and recent data: refitted to both, it errs
    on the recent far more than it used to, and far more than a model of the recent alone.
    Otherwise the old plant has only shown a new side, or the noise has grown.
    """
    with single_threaded_blas():
        if recent is None:
            return refit(task), "schedule"
        task = task._replace(thorough=True, allowance=min(task.allowance, 1e5))
        joint = refit(task)
        if None in joint.learners:
            return joint, "surprise"
        both = Predictor([learner.posterior() for learner in joint.learners if learner])
        errors = _one_step_variance(both, recent)
        suspect = errors > _CONFLICT * _noise(running)
        if suspect.any():
            length = min(task.record_length, len(recent))
            fresh = refit(task._replace(sample=recent, record_length=length, expected_rows=1024))
            if None not in fresh.learners:
                alone = Predictor([learner.posterior() for learner in fresh.learners if learner])
                if os.environ.get("DBG"): print("drift", recent.times[0], errors/_noise(running), errors/_noise(alone), FreeRun(recent.reaching(both.memory), [e.mean for e in both.posteriors]).rms/recent.scaling[1,:len(errors)]/[c.validation_rmse for c in fresh.choices])
                if (suspect & (errors > _CONFLICT * _noise(alone))).any():
                    return fresh, "new plant"
        return joint, "surprise"


def standing(outcome: Outcome, running: Team) -> str:
    """ "better", "close" or "worse": the refit's held-out free run beside the running model's.

    The running model has learned these very stretches, so the comparison favours it.
    """
    errors = FreeRun(outcome.sample, [each.mean for each in running.reference.posteriors]).rms
    errors /= outcome.sample.scaling[1, : len(errors)]
    pairs = zip(outcome.choices, errors, strict=True)
    ratios = np.array(
        [choice.validation_rmse / error if choice else 1.0 for choice, error in pairs]
    )
    mean = np.exp(np.log(ratios).mean())
    if mean < _CLEARLY_BETTER and ratios.max() <= 1.0:
        return "better"
    return "close" if mean < _HOPELESS else "worse"


def _noise(predictor: Predictor) -> Floats:
    """What the residuals showed, in the outputs' own units."""
    return np.array(
        [each.residual_noise * each.structure.scale**2 for each in predictor.posteriors]
    )


def _one_step_variance(predictor: Predictor, sample: Sample) -> Floats:
    mean = predictor.run(predictor.at_rest(sample.record, predictor.memory), sample.record)[0]
    errors = (sample.record[:, : sample.outputs] - mean)[sample.age >= predictor.memory]
    measured = ~np.isnan(errors)
    squares = np.where(measured, np.clip(errors, -1e120, 1e120), 0.0) ** 2
    return squares.sum(axis=0) / np.maximum(measured.sum(axis=0), 1)

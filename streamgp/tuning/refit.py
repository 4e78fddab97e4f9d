"""One refit: search every output's structure on the kept stretches, and choose."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamgp.options import Options
from streamgp.sparse.learner import Learner
from streamgp.tuning import isotropic, steering
from streamgp.tuning.choice import Finalist, best_of, best_team
from streamgp.tuning.climb import Climb
from streamgp.tuning.fitting import Fitter
from streamgp.tuning.search import Lead, first_context, search
from streamgp.tuning.polish import polish
from streamgp.tuning.rating import as_fitted
from streamgp.tuning.sample import Sample
from streamgp.tuning.space import Space

_NEAR = 96  # the longest lag that is tried without a hint from the lag tracker
_SEARCH_ROWS = 6144
_POLISH = 6e5  # work for the search among refined models
_LEADS = 3  # nonlinear lines that are carried on


@dataclass(frozen=True)
class Choice:
    """What a refit chose for one output."""

    p: int  # the window length; 0 for a linear model
    depth: int  # H
    directions: int  # r
    features: int
    averaged: int  # how many candidates were averaged; the rest describes the first
    J: dict[int, float]  # the lowest negative log marginal likelihood found for each p
    validation_rmse: float  # free run on held-out stretches, in the output's units


class Task(NamedTuple):
    """What a refit is given."""

    sample: Sample
    options: Options
    leads: list[list[Lead]]  # for each output
    record_length: int
    expected_rows: float  # how many the model will have learned from when it is used
    allowance: float  # work for each output
    thorough: bool  # open new lines of search
    refining: bool = False


class Outcome(NamedTuple):
    """What a refit returns. An output with too few measurements gets None."""

    learners: list[Learner | None]
    leads: list[list[Lead]]
    choices: list[Choice | None]
    sample: Sample
    work: float


def refit(task: Task) -> Outcome:
    if task.options.kernel is not None:
        return _refit_isotropic(task)
    sample, options = task.sample, task.options
    stated = max(options.input_lags or 0, options.output_lags or 0, (options.dead_time or 0) + 16)
    earlier = max((lead.design.memory for leads in task.leads for lead in leads), default=0)
    near = int(np.clip(max(task.record_length // 10, min(task.record_length // 5, 8)), 1, _NEAR))
    reach = max(near, min(max(stated * (stated > 16), earlier), task.record_length // 2))
    part = sample.reaching(reach).most_telling(_SEARCH_ROWS)
    first_lags = steering.first_lags(part, options)

    found = []
    for output in range(sample.outputs):
        fitter = _fitter(task, part, output)
        space = Space.of(sample, output, options, first_lags)
        found.append(_search_output(task, fitter, space, task.leads[output]))
    sample = sample.reaching(max(fitter.sample.reach for fitter, _, _ in found))
    refined = [polish(own, _POLISH / sample.outputs**0.5) if task.refining else [] for _, own, _ in found]
    alone = [best_of(own + more, sample, task.refining) for (_, own, _), more in zip(found, refined, strict=True)]
    team = best_team(alone, [coupled for _, _, coupled in found], sample, task.refining)
    learners = [member and member.learner() for member in team]
    leads = [_leads(own) + _leads(coupled) for _, own, coupled in found]
    choices = [member and _choice(member, f[0]) for member, f in zip(team, found, strict=True)]
    return Outcome(learners, leads, choices, sample, max(fitter.work for fitter, _, _ in found))


def _fitter(task: Task, sample: Sample, output: int) -> Fitter:
    floor = ((task.options.noise_std or 0.0) * sample.scaling[1, output]) ** 2
    share = float(np.clip(len(sample) / task.expected_rows, 0.25, 1.0))
    return Fitter(sample, task.options.budget, floor, share, steering.saturation(task.sample, output))


def _search_output(
    task: Task, fitter: Fitter, space: Space, leads: list[Lead]
) -> tuple[Fitter, list[Climb], list[Climb]]:
    """The lines of search that read no other output, and those that do."""
    context = first_context(fitter, space, leads)
    others = set(range(space.outputs)) - {space.output}
    coupled_leads = [lead for lead in leads if lead.design.signals & others]
    own_leads = [lead for lead in leads if not lead.design.signals & others]
    alone = replace(context, space=context.space.alone())
    if alone.space == context.space:
        return fitter, search(context, own_leads, task.allowance, task.thorough), []
    own = search(alone, own_leads, 0.5 * task.allowance, task.thorough)
    coupled = search(context, coupled_leads, 0.5 * task.allowance, task.thorough)
    own += [line for line in coupled if not line.fit.design.signals & others]
    return fitter, own, [line for line in coupled if line.fit.design.signals & others]


def _leads(lines: list[Climb]) -> list[Lead]:
    """The linear lines, and the best nonlinear ones that still have a chance."""
    ranked = sorted((line for line in lines if line.fit.design.window), key=lambda c: c.cost)
    hopeful = [line for line in ranked[:_LEADS] if line.cost < ranked[0].cost + 0.3]
    linear = [line for line in lines if not line.fit.design.window]
    return [Lead(line.fit.design, line.turn) for line in linear + hopeful]


def _choice(member: Finalist, fitter: Fitter) -> Choice:
    fit = member.fit
    shape = fit.design.p, fit.design.depth, len(fit.design.widths), fit.n_features
    return Choice(*shape, len(member.members), dict(sorted(fitter.costs.items())), member.error * fit.structure.scale)


def _refit_isotropic(task: Task) -> Outcome:
    kernel, signals = task.options.kernel, task.sample.record.shape[1]
    assert kernel is not None
    raw = np.array([np.zeros(signals), np.ones(signals)])
    sample = replace(task.sample, scaling=raw, reach=kernel.memory)
    learners: list[Learner | None] = []
    choices: list[Choice | None] = []
    for output in range(sample.outputs):
        fitter = _fitter(task, sample.most_telling(2048), output)
        fit = isotropic.best_fit(fitter, kernel, output)
        member = fit and Finalist.of(fit, as_fitted(fitter, fit), sample)
        learners.append(member and member.learner())
        choices.append(member and _choice(member, fitter))
    return Outcome(learners, task.leads, choices, sample, 0.0)

"""The model that runs, its rivals, and the samples that it stands on."""

from dataclasses import dataclass, field

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.ensemble import Ensemble
from streamgp.models.interface import Learner, Model
from streamgp.models.lag_gp.learner import OutputLearner
from streamgp.models.lag_gp.multi_output import MultiOutputLearner
from streamgp.models.weights import Weights
from streamgp.online.change import contradicted
from streamgp.online.ledger import Ledger
from streamgp.online.members import Members
from streamgp.online.monitor import Block, Monitor
from streamgp.online.review import review
from streamgp.online.segments import RetainedSegments
from streamgp.online.shadow import Regime, ShadowEvaluation, remembered
from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.selection.validation import rms, run_errors

_SETBACK = 1.1  # a ratio of free-run errors


@dataclass(eq=False)
class Running:
    """What the supervisor's decisions act on. Each method leaves the other outputs as they are.

    The core is the lag GP of all outputs. Bad values, changes and rivals are judged by it alone.
    """

    options: Options
    core: MultiOutputLearner
    members: Members
    kept: RetainedSegments
    monitors: list[Monitor]
    trial: ShadowEvaluation | None = field(default=None, kw_only=True)
    regimes: list[Regime] = field(default_factory=list, kw_only=True)
    ledger: Ledger = field(default_factory=Ledger, kw_only=True)
    withdrawn: int = field(default=0, kw_only=True)  # samples set aside after the screening

    @property
    def outputs(self) -> int:
        return len(self.monitors)

    def only(self, output: int) -> Flags:
        return np.arange(self.outputs) == output

    def ensemble(self) -> Ensemble:
        models = [learner.model() for learner in self.members.learners]
        return Ensemble([self.core.reference, *models], self.members.weights)

    def absorb(self, block: Block, outputs: Flags) -> None:
        """Teach some outputs of the core, and of its challenger."""
        self.core.absorb(*block, self.options.forgetting, outputs)
        if self.trial is not None:
            self.trial.challenger.absorb(*block, self.options.forgetting, outputs)

    def install(self, learners: list[Learner], weights: Weights, seen: int | None = None) -> None:
        """Run these learners beside the core from this block boundary on, instead of any others.

        Row 0 of the weights is the core's. The learners' states catch up on the latest kept
        samples. If they have only `seen` so many of the stream's samples, they learn the rest.
        """
        members = Members(learners, weights, np.ones(len(weights.handover)))
        start, latest = self.kept.latest()
        known = len(latest) if seen is None else int(np.clip(seen - start, 0, len(latest)))
        members.begin(latest)
        members.follow(latest[:known])
        if known < len(latest):
            lead = self.options.longest_lag + 2
            record = np.pad(latest, ((lead, 0), (0, 0)), constant_values=np.nan)
            members.learn(record[known:], lead, start + known, self.options.forgetting)
        self.members = members

    def install_for(self, outputs: Flags, members: Members, seen: int | None = None) -> None:
        """`install`, for some outputs."""
        earlier = self.members
        self.install(members.learners, members.weights, seen)
        self.members = earlier.replaced(outputs, self.members)

    def run(self, learners: dict[int, OutputLearner]) -> None:
        """Let these be the cores of their outputs."""
        self.core = self.core.replaced(learners)
        for output in learners:
            old, new = self.monitors[output], Monitor.of(self.core.reference.posteriors[output])
            new.tolerance, new.reading, self.monitors[output] = old.tolerance, old.reading, new

    def remember(self, output: int) -> None:
        """Keep an output's whole model, in case its plant returns."""
        members = Members.none(self.outputs).replaced(self.only(output), self.members)
        self.regimes = remembered(self.regimes, Regime(self.core.learners[output].copy(), members))

    def switch(self, regime: Regime, since: int, everywhere: bool) -> None:
        """Run an output's model of the plant as it has been since a sample.

        Of the earlier retained samples, those stay that do not contradict it.
        """
        output, sample = regime.output, self.kept.sample(self.outputs)
        wrong = contradicted(sample, self.core.reference, regime.posterior, since, everywhere)
        self.kept.blank(output, sample.times[wrong])
        self.kept.drop_unmeasured(self.outputs, since)
        self.remember(output)
        self.run({output: regime.learner})
        self.install_for(self.only(output), regime.members)
        self.monitors[output].tolerance = 1.0
        if self.outputs == 1:
            self.kept.complete = self.holds_all(self.kept.sample(1), 0)

    def holds_all(self, sample: EstimationData, output: int) -> bool:
        """Whether the sample holds about as many rows as the output's core has learned."""
        measured = np.count_nonzero(~np.isnan(sample.record[:, output]))
        return bool(measured >= 0.9 * self.core.learners[output].rows)

    def set_aside(self, signal: int, reason: str, times: np.ndarray) -> None:
        """Withdraw some of a signal's values from the retained samples, and say so."""
        self.kept.blank(signal, times)
        self.ledger.set_aside(signal, reason, times)
        self.withdrawn += len(times)

    def reviewed(self, since: int, untested: int | None) -> tuple[EstimationData, bool]:
        """The retained samples, and whether hindsight has just set any of them aside."""
        sample, before = self.kept.sample(self.outputs, since), self.withdrawn
        for wrong, reason in review(self.core.reference, sample, untested):
            for signal in np.flatnonzero(wrong.any(axis=0)).tolist():
                self.set_aside(signal, reason, sample.times[wrong[:, signal]])
        if self.withdrawn == before:
            return sample, False
        return self.kept.sample(self.outputs, since), True

    def take_over(self, core: MultiOutputLearner, members: Members) -> None:
        """Run learners that were taught elsewhere, and judge bad values by them from now on."""
        core.renew()
        self.core, self.members = core, members
        self.monitors = [Monitor.of(posterior) for posterior in core.reference.posteriors]

    def keep_refinement(self, tuned: MultiOutputLearner, others: list[Learner]) -> None:
        """Where earlier weights simulate the kept segments better, they stay the mean.

        Weights that were refined on the free run can beat least squares on any amount of data.
        """
        old, learners = tuned.reference, self.members.learners
        sample = self.kept.sample(len(old.outputs)).reaching(old.memory)

        def errors(model: Model) -> Floats:
            return np.array([rms(each) for each in run_errors(model, sample).T])

        for k, earlier in enumerate(others):
            if (errors(learners[k].model()) > _SETBACK * errors(earlier.model())).any():
                earlier.state, learners[k] = learners[k].state, earlier
        before, after = errors(old), errors(self.core.reference)
        for output in np.flatnonzero(after > _SETBACK * before):
            self.core.learners[output].move(old.posteriors[output].weights)
        self.core.renew()

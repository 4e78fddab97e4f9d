"""An entry of one output's pool: an ensemble that predicts and learns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.models.core import Core
from streamgp.models.interface import Learner, Model, State
from streamgp.models.weights import Weights
from streamgp.online.block import Block
from streamgp.selection.data import EstimationData, has_moved
from streamgp.selection.validation import FAR_OFF, rms, run_errors
from streamgp.signals.taps import complete_rows

_FEWEST_ROWS = 12  # from which on a model may call an error large
MATURE = 512  # rows from which on it knows what to expect of the plant
_FULL_WEIGHT = 4.0  # the mean squared error, over its variance, up to which a block counts in full


@dataclass(eq=False)
class Entry:
    core: Core
    members: list[Learner]  # the others
    weights: Weights  # (1 + len(members), 1)
    recency: float = 1.0  # λ after the latest block
    time: int = -1  # the sample that the members' states have reached
    joined: int = 0  # the sample at which it entered the pool
    refit: int = -1  # the sample of the refit that it came from, until it has led
    since: int = 0  # where the plant that it stands for began, if that was in mid-stream
    deficit: float = 0.0  # its long-run score less the leader's
    former: bool = False  # whether it is frozen, as a plant that may return

    @classmethod
    def split(
        cls, core: Core, members: Sequence[Learner], weights: Weights, recency: Floats, time: int
    ) -> list["Entry"]:
        """One for each output of an ensemble."""
        entries = []
        for output, own in enumerate(core.split()):
            rows, column = weights.column(output)
            others = [members[row - 1].copy() for row in rows[1:]]
            entries.append(cls(own, others, column, float(recency[output]), time))
        return entries

    @property
    def output(self) -> int:
        return self.core.reference.outputs[0]

    @property
    def noise_std(self) -> float:
        """Of the core's one-step error."""
        return self.core.reference.noise_std.item()

    @property
    def can_judge(self) -> bool:
        """Whether it has seen enough to tell the size of its errors."""
        scaling = self.core.reference.scaling[:, self.output]
        return self.core.reference_rows >= _FEWEST_ROWS and bool(has_moved(*scaling))

    @property
    def is_mature(self) -> bool:
        return self.core.reference_rows >= MATURE

    @property
    def optimism(self) -> float:
        """Akaike's factor by which its squared errors are larger on rows not yet learned."""
        share = min(self.core.reference.size(self.output) / (self.core.rows + 1.0), 0.5)
        return (1 + share) / (1 - share)

    def models(self) -> list[Model]:
        return [self.core.reference, *(member.model() for member in self.members)]

    def member_states(self, block: Block) -> list[State]:
        """Those of the other members before a block."""
        current = block.age and block.time == self.time
        return [member.state for member in (self.members if current else self._caught_up(block))]

    def states(self, block: Block) -> list[State]:
        """Those of all `models()`."""
        return [block.state(self.core.reference), *self.member_states(block)]

    # Errors

    def errors(self, block: Block, free: bool) -> Floats:
        """(K, n): each member's errors on a block, one step ahead or in a free run."""
        record, measured = block.values.copy(), block.values[:, self.output]
        record[:, self.output] = np.nan if free else measured
        shares = (self.weights.free_run if free else self.weights.one_step)[:, 0]
        errors = np.zeros((len(shares), len(record)))
        for i, (model, state) in enumerate(zip(self.models(), self.states(block), strict=True)):
            if shares[i] or not (i or free):
                means = model.ahead(state, record, 1)[:, model.outputs.index(self.output)]
                errors[i] = np.fmin(np.fmax(means, -1e120), 1e120)
        return measured - errors

    def errors_on(self, data: EstimationData, free: bool) -> Floats:
        """(n,): the ensemble's errors on retained samples, in the output's standard deviations."""
        shares = (self.weights.free_run if free else self.weights.one_step)[:, 0]
        pairs = [pair for pair in zip(self.models(), shares, strict=True) if pair[1]]
        each = (s * run_errors(m, data, free)[:, m.outputs.index(self.output)] for m, s in pairs)
        return sum(each, np.zeros(len(data)))

    def combined(self, errors: Floats, free: bool, unit: float) -> Floats:
        """(n,) from `errors`, in that unit. A run that diverges counts as far off."""
        shares = (self.weights.free_run if free else self.weights.one_step)[:, 0]
        return shares @ np.clip(errors / unit, -FAR_OFF, FAR_OFF)

    # Learning

    def has_inputs(self, block: Block) -> Flags:
        """(n,): whether the lags of other signals that the core reads are all there."""
        if not np.isnan(block.record.sum()):
            return np.ones(len(block.values), dtype=bool)
        others = [each for each in self.core.reference.reads(self.output) if each[0] != self.output]
        return complete_rows(block.record, np.array([(self.output, 0), *others]))[block.first :]

    def weight_of(self, block: Block, errors: Floats) -> float:
        """How much a block counts, given the core's one-step errors (n,) on it.

        A block that is far noisier than the rows learned so far counts by the square of its inverse
        variance. So an upset hardly moves the weights, or the estimate of the noise.
        """
        limit = _FULL_WEIGHT * self.core.learned_noise
        if rms(errors) ** 2 <= limit or not self.can_judge:
            return 1.0
        learned = errors[self.has_inputs(block)]
        return max(limit / max(rms(learned) ** 2, limit), 1e-50) ** 2

    def learn(self, block: Block, weight: float, forgetting: float) -> None:
        """With no weight, the states just move past the block."""
        if not block.age or block.time != self.time:
            self.members, self.recency = self._caught_up(block), 1.0
        if weight:
            self.core.absorb(block.record, block.first, block.time, forgetting, weight)
            self.core.renew(only_if_stale=True)
        for member in self.members:
            if weight > 0.5:  # they take no weights
                member.learn(block.record, block.first, block.time, forgetting)
            else:
                member.follow(block.values)
        if self.weights.handover.any():
            own = block.values[:, [self.output]]
            self.recency = self.weights.recencies(np.array([self.recency]), own)[-1].item()
        self.time = block.stop

    def catch_up(self, start: int, latest: Floats, seen: int, lead: int, forgetting: float) -> None:
        """Follow an unbroken run of samples from number `start`, and learn those from `seen` on."""
        known = int(np.clip(seen - start, 0, len(latest)))
        for member in self.members:
            member.begin(latest[:1])
            member.follow(latest[:known])
        record = np.pad(latest, ((lead, 0), (0, 0)), constant_values=np.nan)[known:]
        self.time = start + known
        if known < len(latest):
            self.learn(Block(record, record[:lead], self.time, lead), 1.0, forgetting)

    def widened(self, latest: Floats, first: int, lead: int, now: int) -> "Entry":
        """Its core, made to learn the latest samples from row `first` on as if they were new."""
        record = np.pad(latest, ((lead, 0), (0, 0)), constant_values=np.nan)
        record = record[int(np.clip(first, 0, len(latest) - 1)) :]
        core = self.core.widened(record, lead, now - len(record) + lead)
        return Entry(core, [], self.weights.first_alone(), joined=now)

    def _caught_up(self, block: Block) -> list[Learner]:
        """Copies of the members whose states come from the samples before the block alone."""
        own, members = block.record[max(block.first - block.age, 0) :], []
        for member in self.members:
            members.append(member := member.copy())
            member.begin(own[:1])
            member.follow(own[: min(block.age, block.first)])
        return members

    # Merging

    def fork(self) -> "Entry":
        return Entry(self.core.fork(), [member.fork() for member in self.members], self.weights)

    def cleared(self) -> "Entry":
        return Entry(self.core.cleared(), [each.cleared() for each in self.members], self.weights)

    def merged(self, fork: "Entry") -> "Entry":
        """A copy that has also learned what the fork has, and stands where that stands."""
        members = [a.merged(b) for a, b in zip(self.members, fork.members, strict=True)]
        last = fork if fork.time >= 0 else self
        for member, other in zip(members, last.members, strict=True):
            member.state = other.state
        return replace(last, core=self.core.merged(fork.core), members=members)


def joined(entries: Sequence[Entry]) -> tuple[Core, list[Learner], Weights, Floats]:
    """The ensemble of one entry for each output: its core, other members, weights and recency."""
    core = type(entries[0].core).joined([entry.core for entry in entries])
    members = [member for entry in entries for member in entry.members]
    weights = Weights.joined([entry.weights for entry in entries])
    return core, members, weights, np.array([entry.recency for entry in entries])

"""What the stream needs of an ensemble's first member, beyond the common interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

from streamgp.compiled import Floats, Ints
from streamgp.models.interface import Learner, Model, State

WILD = 10.0  # an error of this many standard deviations may be a bad value
WILD_SHARE = 0.1  # if it is also this large, in units of the output's own spread
LONGEST_GLITCH = 3  # wild values in a row that a live prediction does not believe


class Trust(NamedTuple):
    """Which of an output's values count as gaps until their block is screened."""

    wild: float = 0.0  # so many wild ones in a row
    least: float = WILD_SHARE  # the size from which an error is wild, over the output's spread
    copies: bool = False  # those that equal the one before


class Live(ABC):
    """A core that learns the rows of an open block one at a time, without changing the core."""

    trusted: Floats  # (n, S): the rows, with NaN for the values that it does not believe
    filled: Floats  # (n, S): the same without gaps

    @abstractmethod
    def predict(self, stop: int) -> bool:
        """Learn the rows before `stop`, and predict that one. True if any lacked an output."""

    @abstractmethod
    def snapshot(self, stop: int) -> tuple[Model, State]:
        """The model and its state after the rows before `stop`."""

    @abstractmethod
    def rows(self, stop: int) -> list[float]:
        """How many rows each output has learned by then."""


class Core(Learner):
    """A learner whose state is a window of samples, so that the stream can keep it instead."""

    reference: Model  # the model as it stood a while ago, which costs nothing to ask for

    @property
    @abstractmethod
    def rows(self) -> float:
        """How many rows it has learned, after weights and forgetting."""

    @property
    @abstractmethod
    def reference_rows(self) -> float:
        """How many its reference had. A fork keeps the reference of the model that it came from."""

    @property
    @abstractmethod
    def learned_noise(self) -> float:
        """The variance of one output's one-step errors on those rows, whatever it `expect`s."""

    @property
    @abstractmethod
    def origins(self) -> Ints:
        """The samples that its features were taken from."""

    @property
    @abstractmethod
    def pinned(self) -> bool:
        """Whether it is a fork."""

    @abstractmethod
    def absorb(
        self, record: Floats, first: int, time: int, forgetting: float, weight: float = 1.0
    ) -> None:
        """`learn` without a state, and with a weight on these rows."""

    @abstractmethod
    def renew(self, only_if_stale: bool = False) -> None:
        """Bring the reference up to date, unless this is a fork."""

    @abstractmethod
    def expect(self, noise_std: float) -> bool:
        """Use this one-step error in bands, if it is above that of the rows learned. True if so."""

    @abstractmethod
    def widened(self, record: Floats, first: int, time: int) -> Self:
        """A copy with its mean but not the certainty that these rows refute. It learns them."""

    @abstractmethod
    def keep_mean(self, other: Self) -> None:
        """Predict as another with the same features does, until later rows dilute that."""

    @abstractmethod
    def renumber(self, times: Ints) -> None:
        """What it has known as sample t is sample times[t]."""

    @abstractmethod
    def live(
        self,
        model: Model,
        state: State,
        given: Floats,
        filled: Floats,
        trust: Sequence[Trust],
        moments: Floats,
    ) -> Live:
        """From its `model()` and that one's state after `filled`, with which `given` starts.

        moments[t, output, :2] will get each row's mean, and its variance over the noise's.
        """

    @abstractmethod
    def split(self) -> list[Self]:
        """One for each of its outputs. They share its arrays."""

    @classmethod
    @abstractmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The reverse."""

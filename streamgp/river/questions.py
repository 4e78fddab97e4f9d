"""Match labels to the predictions that were asked for earlier.

Under River's `delay=`, a model meets each input first in `predict_one`, and only much later in
`learn_one`. Nothing else tells it so, and a caller may also just be trying out inputs.
"""

from collections import OrderedDict, deque
from collections.abc import Hashable

from streamgp.online.late import LONGEST_AGE
from streamgp.river.keys import Features

_PROOF, _DISTINCT = 12, 4  # points that show a delay; those for a label where no inputs repeat
_MOST_STRANGERS = 16  # labels in a row that match no question, after which the delay is over
Question = frozenset[tuple[Hashable, Hashable]]


def question(x: Features) -> Question:
    """Equal for equal samples, even if they have gaps."""
    try:
        return frozenset([item for item in x.items() if item[1] == item[1]])
    except (TypeError, ValueError):  # values that are no numbers are refused or ignored elsewhere
        return frozenset((key, repr(value)) for key, value in x.items())


class Questions:
    """Those that have had no label yet, each under a rising number. The oldest are forgotten."""

    def __init__(self) -> None:
        self._open: OrderedDict[int, Question] = OrderedDict()
        self._numbers: dict[Question, deque[int]] = {}

    def __len__(self) -> int:
        return len(self._open)

    def add(self, number: int, asked: Question) -> None:
        while self._open and number - next(iter(self._open)) > LONGEST_AGE:
            self.take_oldest()
        self._open[number] = asked
        self._numbers.setdefault(asked, deque()).append(number)

    def take(self, asked: Question) -> int | None:
        """Remove the oldest such question, if there is one, and return its number."""
        if (numbers := self._numbers.get(asked)) is None:
            return None
        del self._open[number := numbers.popleft()]
        if not numbers:
            del self._numbers[asked]
        return number

    def take_oldest(self) -> int | None:
        return self.take(next(iter(self._open.values()))) if self._open else None

    def move_before(self, number: int, other: "Questions") -> bool:
        """Hand the older ones to another. Returns whether there were any."""
        before = len(self)
        while self._open and (oldest := next(iter(self._open))) < number:
            other.add(oldest, self._open[oldest])
            self.take_oldest()
        return len(self) < before

    def all_differ(self) -> bool:
        return len(self._numbers) == len(self._open)

    def samples(self) -> list[Features]:
        return [dict(asked) for asked in self._open.values()]


class DelayDetector:
    """Tells from the order of the calls whether labels come late.

    They do if they keep answering questions from before the previous label. Where inputs repeat,
    that could be chance, so then they must also come in turn, and keep pace with the questions.
    """

    def __init__(self) -> None:
        self.questions, self.passed = Questions(), Questions()  # since the latest label; before it
        self._asked = self._asked_before = self._waiting = self._points = self._strangers = 0
        self._overtaken = 0
        self._latest: deque[Features] = deque(maxlen=_PROOF)  # that were answered
        self._unentered: Features | None = None  # the last question, which is mostly answered next

    def ask(self, x: Features) -> None:
        self._enter()
        self._unentered = dict(x)
        self._asked += 1

    def _enter(self) -> None:
        if self._unentered is not None:
            self.questions.add(self._asked - 1, question(self._unentered))
            self._unentered = None

    def has_begun(self, x: Features) -> bool:
        """Take note of a label that was learned as the next sample."""
        if not self._waiting and self._asked == self._asked_before + 1 and self._is_latest(x):
            self._latest.append(self._unentered or {})
            self._asked_before, self._points, self._unentered = self._asked, 0, None
            return False
        self._enter()
        answered = question(x)
        questions, distinct = self.questions, self.questions.all_differ()
        if (number := questions.take(answered)) is not None:
            skipped = questions.move_before(number, self.passed)
            stale = number < self._asked_before
            if stale and distinct and self._all_differ(answered):
                self._points += _DISTINCT
            elif not stale or skipped:
                self._points = 0
            elif answered != question(self._latest[-1]) and len(questions) <= self._waiting:
                self._points += 1
        elif self.passed.take(answered) is not None and self._all_differ(answered):
            self._points += _DISTINCT
        self._overtaken += self._asked > self._asked_before and len(questions) > 0
        self._asked_before, self._waiting = self._asked, len(questions)
        self._latest.append(dict(x))
        return self._points >= _PROOF

    @property
    def is_behind(self) -> bool:
        """Whether many labels have come while a later question was open."""
        return self._overtaken >= _PROOF

    def hand_over(self) -> list[Features]:
        """Once it has begun: the samples that were asked for after the latest label's."""
        samples, self.questions, self._points = self.questions.samples(), Questions(), 0
        return samples

    def _is_latest(self, x: Features) -> bool:
        try:
            return x == self._unentered
        except ValueError:  # a value that is an array
            return False

    def _all_differ(self, answered: Question) -> bool:
        return len({answered, *map(question, self._latest)}) > _PROOF

    def has_ended(self, matched: bool, waiting: int) -> bool:
        """Take note of a label during the delay, with so many questions still open."""
        self._strangers = 0 if matched else self._strangers + 1
        return self._strangers > (_MOST_STRANGERS if waiting else 0)

"""What every kind of file looks like once it is open, and how its columns are found."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Block = NDArray[np.float64]  # (rows, columns); NaN marks a gap
CHUNK_ROWS = 65_536
_UNIT = re.compile(r"[(\[].*[)\]]$")


class UnknownColumnError(ValueError):
    """No column has the name or number that was asked for."""


class Hints(NamedTuple):
    """What a user may state about a file. None means: find out."""

    separator: str | None = None  # " " stands for any run of spaces and tabs
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    time_format: str | None = None  # as for datetime.strptime
    sheet: str | None = None


class Table(ABC):
    """Columns of numbers. `headers` holds each row of labels, the names first, or nothing."""

    headers: Sequence[Sequence[str]]
    width: int
    lookahead = 1000  # rows that may be read before the first is handed on

    @abstractmethod
    def blocks(self, columns: Sequence[int], time: int | None) -> Iterator[Block]:
        """Yield the rows of `columns`. Dates in the one numbered `time` become seconds."""

    @abstractmethod
    def numeric_columns(self) -> list[int]:
        """The columns that hold numbers, as opposed to text, dates or nothing."""

    def estimate_rows(self, column: int) -> int | None:
        """Roughly how many rows there are, if that is known without reading them."""
        return None

    @property
    def names(self) -> list[str]:
        """The name of each column, or its number if it has none."""
        labels = self.headers[0] if self.headers else [""] * self.width
        return [
            label if label and labels.count(label) == 1 else str(number)
            for number, label in enumerate(labels)
        ]

    def find(self, wanted: str | int) -> list[tuple[str, int]]:
        """The name and number of a column, or of each column of a matrix.

        A name may differ from the header in letter case, spacing or a unit in brackets, as long
        as only one column fits. What is no name is a number, counted from 0.
        """
        if isinstance(wanted, str) and (found := self._find_name(wanted)):
            return found
        if str(wanted).isdecimal() and int(wanted) < self.width:
            return [(self.names[int(wanted)], int(wanted))]
        if not self.headers:
            known = f"there is no header, and the columns are numbered 0 to {self.width - 1}"
        else:
            labels = [repr(label) for label in self.headers[0] if label]
            known = "the columns are " + ", ".join(labels[:30] + ["..."] * (len(labels) > 30))
        raise UnknownColumnError(f"no column {wanted!r}; {known}")

    def _find_name(self, name: str) -> list[tuple[str, int]]:
        spellings: tuple[tuple[str, Callable[[str], str]], ...] = (
            (name, str),
            (_folded(name), _folded),
            (_folded(name), bare_name),
        )
        for key, spell in spellings:
            for labels in self.headers:
                numbers = [n for n, label in enumerate(labels) if label and spell(label) == key]
                if len(numbers) > 1:
                    raise ValueError(f"{name!r} fits columns {numbers}; give one of these numbers")
                if numbers:
                    return [(name, numbers[0])]
        part = re.compile(re.escape(name) + r"\.\d+")
        return [(label, n) for n, label in enumerate(self.names) if part.fullmatch(label)]


def _folded(label: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", label).casefold())


def bare_name(label: str) -> str:
    """A label without case, spacing or unit: "Time Stamp (s)" gives "timestamp"."""
    return _UNIT.sub("", _folded(label))

"""Find a signal by a name as a person types it."""

import re
from collections.abc import Callable, Sequence
from itertools import product

from streamgp.signals.units import bare_name, folded


def find_name(headers: Sequence[Sequence[str]], name: str) -> list[tuple[str, int]]:
    """The name and number of the column that fits, in rows of labels, or of each of a matrix.

    A name may differ from a label in letter case, spacing or a unit in brackets, as long as only
    one column fits.
    """
    spellings: list[Callable[[str], str]] = [str, folded, bare_name]
    for spell, labels in product(spellings, headers):
        key = name if spell is str else folded(name)
        numbers = [n for n, label in enumerate(labels) if label and spell(label) == key]
        if len(numbers) > 1:
            raise ValueError(f"{name!r} fits columns {numbers}; give one of these numbers")
        if numbers:
            return [(name, numbers[0])]
    return _find_part(headers[0], name) if headers and not name.isdecimal() else []


def _find_part(labels: Sequence[str], name: str) -> list[tuple[str, int]]:
    """`m` stands for m.0, m.1, ... or m[0], m[1], ..., and `u` for the field s.u."""
    ends = re.compile(rf"(.*\.)?{re.escape(name)}(\.\d+|\[\d+\])?", re.IGNORECASE)
    found = [(match, n) for n, label in enumerate(labels) if (match := ends.fullmatch(label))]
    found = [(match, n) for match, n in found if not match[1]] or found
    if len({match[1] for match, _ in found}) > 1:
        raise ValueError(f"{name!r} fits {listed([m[0] for m, _ in found])}; give one of these")
    return [(name + (match[2] or ""), n) for match, n in found]


def listed(labels: Sequence[str]) -> str:
    shown = [repr(label) for label in labels if label]
    return ", ".join(shown[:30] + ["..."] * (len(shown) > 30))

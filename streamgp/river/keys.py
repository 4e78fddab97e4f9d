"""From River's dicts, whose keys come and go, to rows with one place for each input."""

from collections.abc import Hashable, Iterable, Mapping
from math import nan
from typing import Any

from streamgp.signals.arrays import LARGEST_VALUE, as_signals
from streamgp.signals.columns import MOST_SIGNALS

Features = Mapping[Any, Any]
_PLAIN = (float, int)
_STEADY = 32  # a key that has come this many times more often than not is not sparse


class Keys:
    """The keys seen so far, and what it means when one is absent.

    None and NaN always mark a missing value. So does an absent key, unless the key is sparse:
    then it is zero. `sparse` says so for all keys. If it is None, a key is sparse while it has
    only ever been 1, as in one-hot dicts, or while it is absent more often than not.
    """

    def __init__(self, output: str, sparse: bool | None) -> None:
        if sparse not in (None, True, False):
            raise ValueError(f"sparse must be True, False or None, not {sparse!r}")
        self.names: dict[Hashable, str] = {}  # in the order of a row
        self._output, self._sparse = output, sparse
        self._only_ones: set[Hashable] = set()
        self._balance: dict[Hashable, int] = {}  # times present less times absent, until steady

    def row(self, x: Features) -> list[float]:
        """The values of the known keys."""
        row: list[Any] = list(map(x.get, self.names))
        for value in row:
            if type(value) is not float or abs(value) > LARGEST_VALUE:
                return [number(x[key], key) if key in x else self.absent(key) for key in self.names]
        return row

    def absent(self, key: Hashable) -> float:
        """The value of a key that was left out."""
        if self._sparse is None:
            return 0.0 if key in self._only_ones or self._balance.get(key, 0) < 0 else nan
        return 0.0 if self._sparse else nan

    def unknown(self, keys: Iterable[Hashable]) -> list[Hashable]:
        """The new ones among `keys`, in an order that does not depend on theirs."""
        new = [key for key in keys if key not in self.names]
        if len(self.names) + len(new) >= MOST_SIGNALS:
            raise ValueError(
                f"{len(self.names) + len(new)} different keys are too many: the limit is "
                f"{MOST_SIGNALS - 1}. Put compose.Select or preprocessing.FeatureHasher in front"
            )
        return sorted(new, key=lambda key: (not isinstance(key, str), str(key), repr(key)))

    def add(self, keys: Iterable[Hashable]) -> list[str]:
        """Give new keys the next places. Returns the names that the model knows them by."""
        added = []
        for key in keys:
            name = str(key)
            while name == self._output or name in self.names.values():
                name += "'"
            self.names[key] = name
            added.append(name)
            if self._sparse is None:
                self._only_ones.add(key)
                self._balance[key] = 0
        return added

    def observe(self, x: Features) -> None:
        """Note which keys a learned sample has, and whether they are 1."""
        if self._only_ones:
            self._only_ones -= {
                key for key in self._only_ones if abs(number(x.get(key), key) - 1.0) > 0.0
            }
        if self._balance:
            moved = ((key, n + (1 if key in x else -1)) for key, n in self._balance.items())
            self._balance = {key: max(n, -_STEADY) for key, n in moved if n < _STEADY}

    def undecided(self) -> bool:
        """Whether the mere presence of a key can still change what its absence means."""
        return bool(self._balance)


def number(value: Any, key: Hashable) -> float:
    """A feature or target as a float. None and infinities give NaN."""
    if isinstance(value, _PLAIN) and abs(value) <= LARGEST_VALUE:
        return float(value)
    if value is None or (isinstance(value, float) and value != value):
        return nan
    values = as_signals([value], repr(key)).values
    if values.size != 1:
        raise ValueError(f"{key!r} must be one number, not {value!r}")
    return values.item()

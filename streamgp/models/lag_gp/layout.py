"""What follows from a lag GP's taps alone. A search meets the same taps again and again."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from streamgp.compiled import Floats, Ints
from streamgp.signals.taps import Tap, samples_read, tap_array
from streamgp.threads import cached_property


@dataclass(frozen=True, eq=False)
class Layout:
    target: Tap
    linear: tuple[Tap, ...]
    window: tuple[Tap, ...]
    depth: int
    _columns: dict[int, tuple[Ints, Ints]] = field(default_factory=dict, init=False)

    @cached_property
    def arrays(self) -> tuple[Ints, Ints, Ints]:
        """The target's, the linear and the window taps."""
        return tap_array([self.target]), tap_array(self.linear), tap_array(self.window)

    @cached_property
    def pairs(self) -> set[tuple[int, int]]:
        """Every (signal, lag) that one row needs, the target included."""
        return samples_read((self.target, *self.linear)) | samples_read(self.window, self.depth)

    @cached_property
    def reads(self) -> Ints:
        return np.array(sorted(self.pairs), np.int64)

    @cached_property
    def memory(self) -> int:
        """The longest lag."""
        return max(lag for _, lag in self.pairs)

    @cached_property
    def channels(self) -> tuple[Ints, Ints, Ints]:
        """Runs of up to H consecutive lags share a channel: its tap, and each tap's place."""
        heads, channel, delay, earlier = [self.target], [0], [0], None
        for signal, lag, kind in self.linear:
            follows = earlier == (signal, lag - 1, kind)
            delay.append((delay[-1] + 1) % self.depth if follows else 0)
            heads += [] if delay[-1] else [(signal, lag, kind)]
            channel.append(len(heads) - 1)
            earlier = signal, lag, kind
        return tap_array(heads), np.array(channel), np.array(delay)

    def columns(self, windows: int) -> tuple[Ints, Ints]:
        """The channel and the delay of the target and of each feature."""
        if windows not in self._columns:
            (heads, channel, delay), places = self.channels, np.arange(windows * self.depth)
            self._columns[windows] = (
                np.concatenate([channel, len(heads) + places // self.depth]),
                np.concatenate([delay, places % self.depth]),
            )
        return self._columns[windows]

    @cached_property
    def by_sample(self) -> tuple[Ints, Floats]:
        """The P (signal, lag) that the mean reads, and each tap's weights on them and on 1.

        The taps (L + 1 + K, P + 1) are the linear ones, what the target leaves out of the output
        (the last one, if it is differenced), and the window's.
        """
        signal, _, differenced = self.target
        taps = [*self.linear, (signal, 1, 0) if differenced else None, *self.window]
        reads = sorted(samples_read(filter(None, taps)))
        places = {pair: place for place, pair in enumerate(reads)}
        weights = np.zeros((len(taps), len(reads) + 1))
        for row, tap in enumerate(taps):
            if tap is not None:
                weights[row, places.get(tap[:2], -1)] = 1.0
                if tap[2]:
                    weights[row, places[tap[0], tap[1] + 1]] = -1.0
        return np.array(reads, np.int64).reshape(-1, 2), weights


layout_of = lru_cache(maxsize=32)(Layout)

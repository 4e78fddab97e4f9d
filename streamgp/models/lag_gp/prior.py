"""What one output's model looks like before it has seen any data."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamgp.compiled import Flags, Floats, Ints
from streamgp.linalg.cholesky import NO_TIES
from streamgp.linalg.shifted import ShiftedMatrix
from streamgp.models.lag_gp.layout import Layout, layout_of
from streamgp.models.lag_gp.mean import MeanFunction
from streamgp.models.lag_gp.simulation import Simulator
from streamgp.signals.taps import complete_rows, tap_values
from streamgp.threads import cached_property


@dataclass(frozen=True, eq=False)
class OutputPrior:
    """The prior of one output, in standardised units.

        z(t)      = projection · window taps(t)
        target(t) = w · linear taps(t) + Σ_{h<H} f_h(z(t - h)) + noise
        w ~ N(0, diag(linear_prior)),   f_h ~ GP(0, lag_prior[h] · exp(-|z - z'|²))

    The features are the linear taps, then φ_m(t - h) ordered by window m and then by h, so a new
    window only appends features. A linear model has r = 0 and room for no window.
    """

    scaling: Floats  # (2, S): each signal's offset and 1 / scale
    target: Ints  # (1, 3): the output at lag 0, differenced or not
    linear: Ints  # (L, 3)
    window: Ints  # (K, 3)
    projection: Floats  # (r, K), length-scales included
    linear_prior: Floats  # (L,)
    lag_prior: Floats  # (H,)
    noise: float  # variance
    threshold: float  # the novelty at which a window is admitted
    capacity: int  # the most windows that the active set may hold
    least_noise: float = 0.0  # the estimate of the noise variance stays above this
    limits: tuple[float, float] = (-np.inf, np.inf)  # where the output saturates, in its own units
    base: tuple[MeanFunction, ...] = ()  # fixed functions whose sum is added to the target's mean
    tied: Ints = field(default_factory=NO_TIES.copy)  # linear_prior is that of w[i] - w[i + 1] here

    @property
    def output(self) -> int:
        return int(self.target[0, 0])

    @property
    def depth(self) -> int:
        """H, the number of delayed copies of the nonlinearity."""
        return len(self.lag_prior)

    @property
    def scale(self) -> float:
        """The output's unit: one standardised unit is this much."""
        return 1.0 / float(self.scaling[1, self.output])

    @cached_property
    def layout(self) -> Layout:
        parts = self.target, self.linear, self.window
        (target,), linear, window = (tuple(map(tuple, taps.tolist())) for taps in parts)
        return layout_of(target, linear, window, self.depth)

    @cached_property
    def reads(self) -> Ints:
        """(k, 2): every (signal, lag) that one row needs, the target included."""
        if not self.base:
            return self.layout.reads
        pairs = set(self.layout.pairs)
        for each in self.base:
            delays = np.where(each.projection.any(axis=0), len(each.heights), 1).tolist()
            reads = zip(each.reads.tolist(), delays, strict=True)
            pairs |= {(signal, lag + h) for (signal, lag), count in reads for h in range(count)}
        return np.array(sorted(pairs), dtype=np.int64)

    @cached_property
    def memory(self) -> int:
        """The longest lag."""
        return int(self.reads[:, 1].max())

    def ridge(self, windows: int) -> Floats:
        """Noise variance over prior variance, for each feature."""
        return self.noise / np.concatenate([self.linear_prior, *[self.lag_prior] * windows])

    def learnable(self, record: Floats) -> Flags:
        """(n,): the rows that touch no gap and whose output is not saturated.

        A saturated output only says that the true value lies beyond.
        """
        values, (low, high) = record[:, self.output], self.limits
        return complete_rows(record, self.reads) & (values != low) & (values != high)

    def points(self, record: Floats, first: int = 0) -> Floats:
        """z (n - first, r) from time `first` on; NaN where the window touches a gap."""
        return tap_values(record, self.window, self.scaling, first).T @ self.projection.T

    def base_values(self, filled: Floats, first: int) -> Floats:
        """The base's sum from time `first` on, standardised."""
        return self._base_simulator.run(filled, min(first, len(filled)))[:, 0] / self.scale

    @cached_property
    def _base_simulator(self) -> Simulator:
        return Simulator.of([replace(self.base[0], base=self.base[1:], limits=(-np.inf, np.inf))])

    def design(self, record: Floats, phi: Floats) -> ShiftedMatrix:
        """[target, features] for the last len(phi) times of the record; gaps count as zero."""
        heads = self.layout.channels[0]
        values = tap_values(record, heads, self.scaling, len(record) - len(phi), 0.0)
        if self.base:
            record = record[max(len(record) - len(phi) - self.memory, 0) :]
            first = max(len(record) - len(phi), self.memory)
            values[0, first - len(record) + len(phi) :] -= self.base_values(
                np.nan_to_num(record), first
            )
        return ShiftedMatrix(
            np.concatenate([values, phi.T], out=np.empty((len(heads) + phi.shape[1], len(phi)))),
            *self.layout.columns(phi.shape[1]),
        )

"""Predictions between block boundaries: the weighted average of each output's pool.

The weights are caught up from the samples before the open block when first asked for. So they are
a function of what has been learned, and asking changes nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from streamgp.compiled import Floats, typed
from streamgp.models import excitation
from streamgp.models.core import Trust
from streamgp.models.interface import without_gaps
from streamgp.online import average, filters
from streamgp.online.average import LONG_RUN, RECENT, Average
from streamgp.online.block import Block
from streamgp.online.entry import Entry
from streamgp.online.filters import Filters
from streamgp.online.live_ensemble import MEAN, WIDENING, LiveEnsemble
from streamgp.online.output import Output
from streamgp.online.segments import RetainedSegments
from streamgp.options import Options
from streamgp.selection.data import has_moved, standardisation

_SETTLING = 32  # samples from a state at rest, before errors count
_DOUBT = 100.0  # the squared error that a filter starts with, over the leader's

Moments = list[tuple[float, float]]  # each output's mean and variance


class LiveView:
    """`stop` is the row of the stream's buffer after the latest sample."""

    def __init__(
        self,
        outputs: Sequence[Output],
        block: Block,
        buffer: Floats,
        options: Options,
        kept: RetainedSegments,
        filters_from: int,
        computed: Sequence[int],
    ) -> None:
        self.block, self.options, self._buffer = block, options, buffer
        self.pooled = options.kernel is None  # a stated kernel stays equal to batch mode
        tunes = options.kernel is None or options.kernel.theta is None
        self._trust = [each.trust(block.time) if tunes else Trust() for each in outputs]
        self._pools = [each.pool.predicting if self.pooled else [each.leader] for each in outputs]
        self._moments = np.ones((max(map(len, self._pools)), len(buffer), len(outputs), 3))
        self.ensembles = [self._ensemble(0)]
        self._given = kept, filters_from, computed
        self._state: Average | None = None
        self._columns, self._done = np.full(len(self._moments), MEAN), 0
        self._advance: Callable[[int, int], tuple[float, float]]

    @property
    def leaders(self) -> LiveEnsemble:
        return self.ensembles[0]

    def predict(self, stop: int, with_variance: bool, pooled: bool) -> Moments:
        """Each output's mean and variance at the next sample, were the fed-back outputs exact."""
        if not (pooled and self.pooled):
            self.leaders.predict(stop)
            means, factors = self._moments[0, stop].T[[self.leaders.column, WIDENING]]
            noise = self.leaders.model(stop).noise_std if with_variance else 0.0
            moments = list(zip(means.tolist(), (factors * noise**2).tolist(), strict=True))
        else:
            state = self._state or self._start()
            for j, ensemble in enumerate(self.ensembles):
                ensemble.predict(stop)
                self._columns[j] = ensemble.column
            first, self._done = self._advance(self._done, stop), stop
            moments = [first] if len(self._pools) == 1 else state.moments.tolist()
        if with_variance:
            least = (self.options.noise_std or 0.0) ** 2
            pairs = zip(moments, self._unexcited(stop), strict=True)
            moments = [(mean, max(variance, least) + added) for (mean, variance), added in pairs]
        return moments

    def averaged(self, stop: int) -> tuple[Average, Filters]:
        """Both after a prediction of row `stop`."""
        self.predict(stop, False, True)
        assert self._state is not None
        return self._state, self._filters

    def _unexcited(self, stop: int) -> list[float]:
        model = self.leaders.at_boundary
        if not len((known := model.weights.calibration.excitation).directions):
            return [0.0] * len(model.outputs)
        latest = self.leaders.core.filled[stop - excitation.MEMORY : stop + 1]
        return known.variance(latest, model.scaling)[0].tolist()

    def _ensemble(self, j: int) -> LiveEnsemble:
        """Of each output's entry number j, or of its leader if it has fewer."""
        entries = [pool[j if j < len(pool) else 0] for pool in self._pools]
        return LiveEnsemble(entries, self._trust, self.block, self._buffer, self._moments[j])

    def _start(self) -> Average:
        """Run every entry over the samples before the block."""
        block, q, layers = self.block, len(self._pools), len(self._moments)
        self.ensembles += [self._ensemble(j) for j in range(1, layers)]
        opening = max(block.first - block.age, 0)
        past = block.record[opening : block.first]
        for ensemble, moments in zip(self.ensembles, self._moments, strict=True):
            model = ensemble.at_boundary
            moments[opening : block.first] = model.ahead(model.start(past[:1]), past, 1)[:, :, None]
            moments[: block.first, :, WIDENING] = 1.0
        taps, sizes = zip(*(self._taps(pool[0]) for pool in self._pools), strict=True)
        reach = max(lag + differenced for own in taps for _, lag, differenced in own)
        memory = min(max(_SETTLING, self.leaders.at_boundary.members[0].memory), len(past) // 2)
        self._done = min(max(opening + memory, reach + 1), block.first)
        learned = block.time - block.first + self._done
        self._filters = self._caught_up_filters(taps, np.array(sizes), learned)

        optimism = np.ones((q, layers + filters.COUNT))
        for own, pool in zip(optimism, self._pools, strict=True):
            own[:layers] = [*(entry.optimism for entry in pool), *[np.nan] * (layers - len(pool))]
        scores = np.zeros((q, 5, layers + filters.COUNT))
        noise = self.leaders.at_boundary.noise_std**2 + 1e-300
        scores[:, [RECENT, LONG_RUN]] = noise[:, None, None]
        scores[:, :, layers:] *= _DOUBT
        record = np.empty(self._buffer.shape)
        record[: block.first] = block.filled
        strict = np.array([float(each.copies) for each in self._trust])
        rows = np.array([-1, max(self._done, self._given[1] - block.time + block.first)])
        self._state = Average(
            *(self._buffer, self.leaders.core.trusted, record, self._moments, self._columns),
            *(optimism, strict, scores, np.ones((q, 2))),
            np.zeros((q, filters.COUNT, self._filters.taps.shape[1])),
            np.full((len(record), q, filters.COUNT), np.nan),
            *(np.zeros((q, 2)), rows, block.first),
        )
        both = tuple(self._state), tuple(self._filters)
        self._advance = partial(typed(average.advance, *both, 0, 0), *both)
        return self._state

    def _taps(self, leader: Entry) -> tuple[list[tuple[int, int, int]], list[int]]:
        counts = len(self._pools), self._buffer.shape[1]
        reads = leader.core.reference.reads(leader.output)
        return filters.choose_taps(leader.output, reads, *counts, self._given[2], self.options)

    def _caught_up_filters(
        self, taps: Sequence[Sequence[tuple[int, int, int]]], sizes: np.ndarray, stop: int
    ) -> Filters:
        """Filters that have learned the retained samples before sample `stop`."""
        (kept, first, _), block, model = self._given, self.block, self.leaders.at_boundary
        earlier = kept.between(max(stop - filters.LONGEST, first), stop, self._buffer.shape[1])
        scaling = standardisation(np.vstack([earlier, block.record[: block.first]]))
        # An input that has been still for a while keeps the scale in which it used to move.
        known = model.scaling.shape[1]
        moved, gains = has_moved(*scaling)[:known], scaling[1, :known]
        usual = np.where(has_moved(*model.scaling), model.scaling[1], gains)
        gains[:] = np.where(moved, np.minimum(gains, usual), usual)
        earlier = without_gaps(earlier, earlier[:, : len(taps)], scaling[0])  # inputs are held
        return Filters.of(taps, sizes, scaling, earlier, self.options.output_lags != 0)

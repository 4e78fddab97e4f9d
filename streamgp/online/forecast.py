"""A forecast of several steps by the pool.

Its first step has the weights of `average`. By step HORIZON they have become

    weight ∝ 1 / (r · m^1.5 · (1 + leverage / DETERMINED))

with r the recent squared error of one step, and m the long-run one of HORIZON steps. An entry that
strays from the median of all loses weight, since a filter can be unstable for a moment. A long
forecast hands over to the leader's free run.
"""

import numpy as np

from streamgp.compiled import Floats
from streamgp.online import average, filters
from streamgp.online.average import DETERMINED, FACTOR, HORIZON, LONG_RUN, RECENT, Average
from streamgp.online.live import LiveView

_HANDOVER = range(16, 64)  # steps
_RESCORED = 32  # samples, after which the ensembles' errors of several steps are renewed
_STRAY = 10.0  # a squared distance from the median, over the usual one

Forecast = tuple[Floats, Floats | None]  # means (n, q), and variances if asked for


class PoolForecast:
    """It holds for as long as the view does. `stop` is as there."""

    def __init__(self, view: LiveView) -> None:
        self._view, block = view, view.block
        self._done = max(block.first - block.age, 0)  # the row that the states have reached
        self._ahead: Floats | None = None  # (n, q, J): each ensemble's predictions of HORIZON steps

    def moments(self, stop: int, future: Floats, with_variance: bool) -> Forecast:
        """Mean and variance (n, q) along future (n, S), in which outputs may be known."""
        view = self._view
        mean, variance = self._run(0, stop, future, with_variance)
        steps = self._steps(stop, future, mean.shape[1])
        count = int(np.flatnonzero((steps < _HANDOVER.stop).any(axis=1)).max(initial=-1)) + 1
        if not view.pooled or not count:
            return mean, variance if with_variance else None
        (state, linear), future, steps = view.averaged(stop), future[:count], steps[:count, :, None]
        runs = [(mean[:count], variance[:count])]
        runs += [self._run(j, stop, future, with_variance) for j in range(1, len(view.ensembles))]
        means, variances = (np.dstack(part) for part in zip(*runs, strict=True))
        own, leverages = np.zeros((2, count, *linear.sizes.shape))
        weights = np.zeros(state.weights.shape)
        filters.solve_weights(linear, weights)
        filters.run(linear, weights, np.concatenate([state.record[:stop], future]), own, leverages)
        means, layers = np.dstack([means, own]), len(runs)
        late = np.minimum((steps - 1) / (HORIZON - 1), 1.0)
        first = (1 - late) * (state.scores[:, FACTOR, :layers] - 1)  # as in `average`
        leverages = np.dstack([first, np.maximum.accumulate(leverages)])

        recent, long_run = (state.scores[:, k] / state.counts[:, [k]] for k in (RECENT, LONG_RUN))
        several = np.fmax(self._several_steps(state, stop), long_run)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            usable = (state.optimism > 0) & (np.abs(means) < 1e100)
            usable[:, :, 1:] &= stop > state.rows[1]
            apart = np.square(means - _median(means, usable))
            usual = _median(apart, usable) + _median(several[None], usable)
            later = np.log(recent) + 1.5 * np.log(several) + 2 * np.log1p(apart / (_STRAY * usual))
            costs = (1 - late) * (2 * np.log(recent) + np.log(long_run)) + late * later
            costs = np.where(usable, costs + np.log1p(leverages / DETERMINED), np.inf)
            shares = np.exp(costs.min(axis=2, keepdims=True) - costs)
            pooled = np.clip((_HANDOVER.stop - steps) / len(_HANDOVER), 0.0, 1.0)
            shares *= pooled / shares.sum(axis=2, keepdims=True)
            shares[:, :, :1] += 1 - pooled
            mean[:count] = np.sum(shares * means, axis=2, where=shares != 0)
            if not with_variance:
                return mean, None
            # An ensemble's band is scaled by its recent errors. A filter's grows as they did.
            levels = np.vectorize(average.level, otypes=[float])(recent, long_run)
            noise = np.transpose([each.at_boundary.noise_std**2 for each in view.ensembles])
            scaled = variances * (levels[:, :layers] / noise) ** pooled
            power = np.log(np.minimum(steps, _HANDOVER.start)) / np.log(HORIZON)
            growth = (several / long_run) ** power
            variances = np.dstack([scaled, (levels * growth * (1 + leverages))[:, :, layers:]])
            variances += np.square(means - mean[:count, :, None])
            variance[:count] = np.sum(shares * variances, axis=2, where=shares != 0)
        return mean, np.maximum(variance, (view.options.noise_std or 0.0) ** 2)

    def _run(self, j: int, stop: int, future: Floats, with_variance: bool) -> tuple[Floats, Floats]:
        model, state = self._view.ensembles[j].snapshot(stop)
        if with_variance:
            return model.moments(state, future)
        return (mean := model.ahead(state, future, 1)), np.zeros(mean.shape)

    def _steps(self, stop: int, future: Floats, outputs: int) -> Floats:
        """(n, q): how many steps ahead of its output's last measurement each sample is."""
        block = self._view.block
        first = max(stop - _HANDOVER.stop, block.first - block.age)
        past = self._view.leaders.core.trusted[first:stop]
        measured = ~np.isnan(np.concatenate([past, future])[:-1, :outputs])
        times = np.arange(len(measured) + 1.0)[:, None]
        latest = np.maximum.accumulate(np.vstack([np.zeros(outputs), times[1:] * measured]))
        return (1 + times - latest)[len(past) :][: len(future)]

    def _several_steps(self, state: Average, stop: int) -> Floats:
        """(q, E): each entry's long-run squared error of HORIZON steps; NaN if it has none yet."""
        view, first = self._view, state.first
        trusted, models = view.leaders.core.trusted, [each.at_boundary for each in view.ensembles]
        if self._ahead is None:
            self._ahead = np.full((*state.ahead.shape[:2], len(models)), np.nan)
            self._states = [model.start(trusted[self._done : first][:1]) for model in models]
            self._end, self._errors = first - _RESCORED, np.full(state.optimism.shape, np.nan)
        while (end := self._end + _RESCORED) <= stop:
            rows, self._end = trusted[self._done : end], end
            moved = rows[: 1 - HORIZON]
            for j, model in enumerate(models):
                known = model.ahead(self._states[j], rows, HORIZON)[HORIZON - 1 :]
                self._ahead[end - len(known) : end, :, j] = known
                self._states[j] = model.run(self._states[j], moved)[1]
            self._done += len(moved)
            both = np.dstack([self._ahead[:end], state.ahead[:end]])
            errors = np.fmin(np.abs(both - trusted[:end, : both.shape[1], None]), 1e120) ** 2
            errors[:first] *= np.nan_to_num(state.optimism)
            scored = ~np.isnan(state.ahead[:end, :, :1] + trusted[:end, : both.shape[1], None])
            discounts = average.DISCOUNTS[1] ** np.arange(end, 0, -1)[:, None, None] * scored
            with np.errstate(invalid="ignore"):
                self._errors = (discounts * errors).sum(axis=0) / discounts.sum(axis=0)
        return self._errors


def _median(values: Floats, usable: np.ndarray) -> Floats:
    """(n, q, 1): over the usable entries of (n, q, E)."""
    ordered, counts = np.sort(np.where(usable, values, np.inf)), usable.sum(axis=2, keepdims=True)
    low, high = (np.take_along_axis(ordered, each // 2, axis=2) for each in (counts - 1, counts))
    return (low + high) / 2

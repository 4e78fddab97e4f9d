"""Whether a controller closed the loop, and whether the plant needs one."""

import numpy as np

from streamgp.compiled import Floats
from streamgp.linalg.cholesky import factorise, inverse_diagonal, solve, whiten
from streamgp.options import Options
from streamgp.selection.data import EstimationData
from streamgp.signals.taps import CONSTANT, Tap, complete_rows, samples_read

_LAGS = 8
_SIGNIFICANT = 3.0  # standard errors
_NOTICEABLE = 0.05  # a standardised feedthrough, or a share of a variance
_ORDERS = (2, 6, 16)
_CONTROLLER_LAGS = 3
_EXACT = 0.3  # a ratio of median errors
_GROWTH = 1.003  # of an unstable mode, a sample


def first_lags(data: EstimationData, options: Options) -> list[int]:
    """For each signal, the first lag that a model may use.

    Under feedback an input at lag 0 holds the output that is to be predicted, and a model would
    learn the controller.
    """
    inputs = range(data.outputs, data.record.shape[1])
    if options.dead_time or options.feedthrough is not None or options.input_lags == 0:
        firsts = [options.dead_time or int(options.feedthrough is False) for _ in inputs]
    else:
        firsts = [int(_follows_outputs(data, signal)) for signal in inputs]
    return [1] * data.outputs + firsts


def is_computed(data: EstimationData, signal: int, follows: bool) -> bool:
    """Whether a controller computes an input from the present outputs, which it then gives away.

    Between changes of the set point, such an input is nearly an exact function of them. So is the
    input of a plant with feedthrough and little noise. But that one does not follow the outputs,
    nor hold them at one level as integral action does.
    """
    lags, outputs = range(1, _CONTROLLER_LAGS + 1), range(data.outputs)
    own = tuple((signal, lag, 0) for lag in lags)
    seen = tuple((output, lag, 0) for lag in (*lags, 0) for output in outputs)
    if (values := _complete(data, (CONSTANT, *own, *seen, (signal, 0, 0)))) is None:
        return False
    (weights, given), (_, unseen) = (
        _robust_regression(values[:stop], values[-1]) for stop in (-1, -1 - data.outputs)
    )
    leak, by_level = (
        1 - weights[1 : 1 + len(own)].sum(),
        weights[1 + len(own) :].reshape(-1, data.outputs).sum(axis=0),
    )
    holds = abs(leak) < _NOTICEABLE * np.abs(by_level).max()
    return bool(given < _EXACT * unseen - 1e-9 and (follows or holds))


def is_unstable(data: EstimationData, firsts: list[int]) -> bool:
    """Whether, under feedback, an output has a growing mode in ARX models of every order.

    Those are consistent in a closed loop, while only a model of the controller passes a free run.
    """
    inputs = range(data.outputs, min(data.record.shape[1], data.outputs + _LAGS))

    def grows(output: int, order: int) -> bool:
        lags = range(1, order + 1)
        taps = [(signal, lag, 0) for signal in (output, *inputs) for lag in lags]
        if (values := _complete(data, (*taps, CONSTANT, (output, 0, 0)))) is None:
            return order > _ORDERS[0]
        weights = _regression(values[:-1], values[-1:])[0][0, :order]
        return bool(np.abs(np.roots(np.append(1.0, -weights))).max(initial=0.0) > _GROWTH)

    return any(firsts[data.outputs :]) and any(
        all(grows(output, order) for order in _ORDERS) for output in range(data.outputs)
    )


def _follows_outputs(data: EstimationData, signal: int) -> bool:
    """Whether past outputs foretell an input (Granger), or it mirrors them between set points."""
    lags = range(1, 1 + max(min(_LAGS, len(data) // 40), 1))
    own = (CONSTANT, *((signal, lag, 0) for lag in lags))
    past = tuple((output, lag, 0) for output in range(data.outputs) for lag in lags)
    taps = (*own, *past, (signal, 0, 0), *((output, 0, 0) for output in range(data.outputs)))
    if (values := _complete(data, taps)) is None:
        return False
    now = len(own) + len(past)
    alone = _unexplained(values[: len(own)], values[now : now + 1])[0]
    news, *surprises = _unexplained(values[:now], values[now:])
    foretold = np.log((alone @ alone + 1e-20) / (news @ news + 1e-20))
    chance = (len(past) + 4 * np.sqrt(2 * len(past))) / len(news)
    slopes, gains = np.transpose([_slope_and_gain(news, surprise) for surprise in surprises])
    o = int(gains.argmax())
    # On a long record a trace is significant, but only a noticeable one can mislead a model.
    if foretold > max(chance, 0.1 * gains[o], _NOTICEABLE - gains[o]):
        # Noise on a smooth input passes that test too. But a controller opposes the plant's first
        # response, whereas feedthrough has its sign.
        weights, factor = _regression(values[:now], values[None, now + 1 + o])
        errors = np.sqrt(inverse_diagonal(factor)) * surprises[o].std() + 1e-300
        scores = (weights[0] / errors)[1 : len(own)]
        first = scores[(np.abs(scores) >= min(_SIGNIFICANT, np.abs(scores).max())).argmax()]
        direct = slopes[o] * np.sign(first) > _NOTICEABLE and gains[o] * len(news) > _SIGNIFICANT**2
        return not direct

    # Rare jumps of the set point hide the feedback from that test. But then the input follows
    # the outputs' noise between the jumps, while the jumps themselves do not reach them at once.
    jumps = np.abs(news) > 6 * np.quantile(np.abs(news), 0.75)
    if not 0 < jumps.sum() < len(news) - 2 * len(taps):
        return False
    calm, *calm_surprises = _unexplained(values[:now, ~jumps], values[now:, ~jumps])
    for surprise, calm_surprise in zip(surprises, calm_surprises, strict=True):
        slope, gain = _slope_and_gain(calm, calm_surprise)
        if gain > 0.2 and _slope_and_gain(news[jumps], surprise[jumps])[0] / slope < 0.25:
            return True
    return False


def _complete(data: EstimationData, taps: tuple[Tap, ...]) -> Floats | None:
    """The taps' values (K, n) on the rows without gaps, if there are enough of those."""
    used = complete_rows(data.record, np.array(sorted(samples_read(taps))))
    return data.values(taps)[:, used] if used.sum() >= 2 * len(taps) else None


def _regression(regressors: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The weights (k, m) of targets (k, n) on regressors (m, n), and the Gram matrix's factor."""
    gram = regressors @ regressors.T
    factor = factorise(gram, 1e-13 * gram.diagonal() + 1e-20)
    return solve(factor, whiten(factor, targets @ regressors.T)), factor


def _robust_regression(regressors: Floats, target: Floats) -> tuple[Floats, float]:
    """The weights on the rows that fit best, and the median size of all errors."""
    kept = np.ones(len(target), dtype=bool)
    for _ in range(4):
        weights = _regression(regressors[:, kept], target[None, kept])[0][0]
        sizes = np.abs(target - weights @ regressors)
        kept = sizes <= _SIGNIFICANT * np.median(sizes)
    return weights, float(np.median(sizes))


def _unexplained(regressors: Floats, targets: Floats) -> Floats:
    return targets - _regression(regressors, targets)[0] @ regressors


def _slope_and_gain(x: Floats, y: Floats) -> tuple[float, float]:
    """The slope of y on x, and the log of the ratio by which it shrinks the squares."""
    slope = float(x @ y / (x @ x + 1e-20))
    return slope, float(np.log((y @ y + 1e-20) / (np.sum((y - slope * x) ** 2) + 1e-20)))

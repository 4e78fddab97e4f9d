"""A bank of CUSUM tests on one output's free-run residual.

When all is well the residual e is an autoregression plus noise, and a Kalman filter gives its
innovation z. Each test runs the same filter on e less a fault of its own, and adds up

    sum(t) = max(0, sum(t - 1) + log p(z_fault) - log p(z))

The fault starts afresh whenever the sum is zero. It is a step or a ramp of a fixed size, a jump
of the size just seen, or more noise. p is Student's t and the filters clip their innovations,
so a spike counts for little, and a jump goes on counting.
"""

import numpy as np

from streamgp.compiled import Floats, kernel
from streamgp.models.cusum import evidence

_STEPS = (1.0, 3.0)  # in the least step that is looked for
_RAMPS = (10.0, 40.0, 160.0)  # the samples in which a ramp grows by the usual error
TESTS = 2 * len(_STEPS + _RAMPS) + 2
_JUMP, _NOISIER = TESTS - 2, TESTS - 1
_CLIP, _WIDER = 2.5, 4.0
_MOST_AT_ONCE = 0.45  # of its threshold, so that an alarm takes three samples
_ANYWHERE = 1e12  # a variance
_RECOVERY, _GROSS, _USUAL = 32.0, 9.0, 1.2  # a time constant, and two ratios of mean squares
# The entries of `noise`, the rows of `faults` and of `tests`, and the entries of `tracked`.
POLE, SHOCK, WHITE, ERROR = range(4)
STEP, SLOPE, THRESHOLD = range(3)
SUM, FAULT, OWN_LEVEL = range(3)
LEVEL, VARIANCE, POWER, ALARM = range(4)


def faults_of(least_step: float, error: float) -> Floats:
    """(3, TESTS), with no thresholds yet."""
    faults, steps = np.zeros((3, TESTS)), 2 * len(_STEPS)
    faults[STEP, :steps] = np.outer(_STEPS, [least_step, -least_step]).ravel()
    faults[SLOPE, steps:_JUMP] = np.outer(np.reciprocal(_RAMPS), [error, -error]).ravel()
    faults[THRESHOLD] = np.inf
    return faults


def at_start(noise: Floats) -> tuple[Floats, Floats]:
    """`tests` (3, TESTS) and `tracked` (4,) before any sample."""
    tracked = np.zeros(4)
    tracked[VARIANCE] = 1.0 - noise[WHITE]
    return np.zeros((3, TESTS)), tracked


@kernel
def _clipped(z: float) -> float:
    return min(max(z, -_CLIP), _CLIP)


@kernel
def advance(
    noise: Floats, faults: Floats, errors: Floats, doubts: Floats, tests: Floats, tracked: Floats
) -> Floats:
    """Move `tests` and `tracked` along errors (n,), whose std is `doubts` times the usual.

    Returns (n, TESTS + 1): the sums, and then whether the alarm is on. A NaN is no evidence. The
    alarm ends once the residual has been of its usual size for some hundred samples.
    """
    out, pole = np.empty((errors.size, TESTS + 1)), noise[POLE]
    for t in range(errors.size):
        for k in range(_JUMP):
            if tests[SUM, k] == 0.0:
                tests[FAULT, k], tests[OWN_LEVEL, k] = faults[STEP, k], tracked[LEVEL]
            tests[FAULT, k] += faults[SLOPE, k]
        if not np.isnan(errors[t]):
            variance = tracked[VARIANCE] + noise[WHITE]
            std, gain = np.sqrt(variance) * doubts[t], tracked[VARIANCE] / variance
            z, crossed = (errors[t] - tracked[LEVEL]) / std, False
            for k in range(TESTS):
                if k == _NOISIER:
                    gained = evidence(z, z, _WIDER)
                else:
                    own = (errors[t] - tests[FAULT, k] - tests[OWN_LEVEL, k]) / std
                    gained = evidence(z, own, 1.0)
                    tests[OWN_LEVEL, k] += gain * std * _clipped(own)
                gained = min(gained, _MOST_AT_ONCE * faults[THRESHOLD, k])
                tests[SUM, k] = max(tests[SUM, k] + gained, 0.0)
                if k == _JUMP and (tests[SUM, k] == 0.0 or abs(tests[FAULT, k]) < _CLIP * std):
                    tests[SUM, k], tests[FAULT, k] = 0.0, z * std
                    tests[OWN_LEVEL, k] = tracked[LEVEL]
                crossed = crossed or tests[SUM, k] >= faults[THRESHOLD, k]
            tracked[LEVEL] += gain * std * _clipped(z)
            tracked[VARIANCE] *= 1.0 - gain

            # An integrator's residual has no usual size, so its innovation stands in.
            size = z if pole == 1.0 else errors[t] / (noise[ERROR] * doubts[t])
            tracked[POWER] += (min(size * size, _GROSS) - tracked[POWER]) / _RECOVERY
            if crossed and not tracked[ALARM]:
                tracked[ALARM], tracked[POWER] = 1.0, _GROSS
            elif tracked[ALARM] and tracked[POWER] < _USUAL:
                tracked[ALARM] = 0.0
                for k in range(TESTS):
                    tests[SUM, k] = 0.0
        elif pole == 1.0 and np.isinf(doubts[t]):  # an integrator may end up anywhere
            tracked[VARIANCE] = _ANYWHERE
        tracked[LEVEL] *= pole
        tracked[VARIANCE] = pole**2 * tracked[VARIANCE] + noise[SHOCK]
        for k in range(TESTS):
            tests[OWN_LEVEL, k] *= pole
            out[t, k] = tests[SUM, k]
        out[t, TESTS] = tracked[ALARM]
    return out

"""Free runs of the exact GP, and their uncertainty.

The outputs are the last signals of every window, in the order of `posteriors`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from streamgp.compiled import Floats
from streamgp.errors import DivergenceError
from streamgp.exact.posterior import Posterior
from streamgp.signals.arrays import LARGEST_VALUE
from streamgp.signals.windows import lag_windows

_JOINT_STEPS = 128  # the model's errors are correlated exactly within blocks of so many steps


def run_free(posteriors: Sequence[Posterior], table: Floats, memory: int, first_step: int) -> None:
    """Fill the outputs of table[memory:], each row from the `memory` rows before it.

    `first_step` is the number that an error gives to the first row filled.
    """
    windows = lag_windows(table, memory)  # a view, so it sees each new output
    steppers = [posterior.stepper(windows[0]) for posterior in posteriors]
    for step in range(len(table) - memory):
        window = windows[step]
        for column, stepper in enumerate(steppers, -len(steppers)):
            value = table[memory + step, column] = stepper(window)
            if not abs(value) < LARGEST_VALUE:
                raise DivergenceError(first_step + step)


def free_run_variance(posteriors: Sequence[Posterior], table: Floats, memory: int) -> Floats:
    """The variance of the outputs that `run_free` filled in, noise included; shape (n, outputs).

    To first order, e(t) = Σ_i A_i(t) e(t - i) + δf(t) + noise, with A the Jacobian of the mean and
    δf the posterior's error along the run. Each e(t) is kept as a combination of independent
    standard normal sources, so its variance is the squared length of that row.
    """
    outputs = len(posteriors)
    windows, means = lag_windows(table[:-1], memory), table[memory:, -outputs:]
    # In a chaotic run the first-order error grows without end, but the true one cannot outgrow
    # the signal.
    ceilings = np.maximum([np.ptp(each.targets) / 2 for each in posteriors], np.abs(means))
    past = memory * outputs
    carried = np.zeros((past, past))
    variances = np.empty(means.shape)
    for start in range(0, len(windows), _JOINT_STEPS):
        block = windows[start : start + _JOINT_STEPS]
        steps = len(block)
        gains = np.stack([each.jacobian(block)[:, ::-1, -outputs:] for each in posteriors], axis=1)
        gains = gains.reshape(steps, outputs, past)
        fresh = block_diag(*(each.root(block, noise=True) for each in posteriors))
        by_time = np.arange(outputs * steps).reshape(outputs, steps).T.ravel()
        errors = block_diag(carried, fresh[by_time])
        for step in range(steps):
            now = past + step * outputs
            inherited = gains[step] @ errors[now - past : now]
            size, ceiling = np.linalg.norm(inherited, axis=1), ceilings[start + step]
            shrink = np.divide(ceiling, size, out=np.ones(outputs), where=size > ceiling)
            errors[now : now + outputs] += shrink[:, None] * inherited
        variances[start : start + steps] = (errors[past:] ** 2).sum(axis=1).reshape(steps, outputs)
        carried = np.linalg.qr(errors[-past:].T).R.T
    return variances

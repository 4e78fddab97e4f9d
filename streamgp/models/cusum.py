"""The evidence that every CUSUM here adds up:  sum(t) = max(0, sum(t - 1) + evidence(t))."""

import numpy as np

from streamgp.compiled import kernel

_FREEDOM = 4.0


@kernel
def evidence(usual: float, faulty: float, wider: float) -> float:
    """log p(faulty) - log p(usual) for two innovations, of which `faulty` has a `wider` scale.

    p is Student's t, so a spike counts for little.
    """
    ratio = (_FREEDOM + min(usual * usual, 1e300)) / (_FREEDOM + min((faulty / wider) ** 2, 1e300))
    return 0.5 * (_FREEDOM + 1.0) * np.log(ratio) - np.log(wider)

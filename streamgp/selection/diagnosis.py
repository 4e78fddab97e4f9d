"""What the data cannot tell: inputs that never moved, moved too simply, or moved together."""

import numpy as np

from streamgp.notices import Notice
from streamgp.selection.data import EstimationData, has_moved

_FEWEST_ROWS = 32
_FEW_CHANGES = 2
_FEW_PATTERNS = 4  # two sines
_FAINT = 1e-4  # a share of the variance


def excitation_notices(data: EstimationData) -> list[Notice]:
    if np.count_nonzero(data.real) < _FEWEST_ROWS:
        return []
    notices, lively = [], []
    moved, lags = has_moved(*data.scaling), 2 ** np.arange(int(np.log2(len(data) / 4)))
    for signal in range(data.outputs, data.record.shape[1]):
        changes = np.count_nonzero(np.abs(np.diff(data.record[:, signal])) > 0)
        if not moved[signal]:
            text = "never moved, so its effect is unknown"
        elif changes <= _FEW_CHANGES:
            count = ("only between records", "only once", "only twice")[changes]
            text = f"poor excitation: it changed {count}, so other levels are extrapolated"
        elif _patterns(data, signal, lags) <= _FEW_PATTERNS < len(lags):
            text = "poor excitation: it holds one or two frequencies, and the others are unknown"
        else:
            lively.append(signal)
            continue
        notices.append(Notice((signal,), text))
    if len(lively) > 1:
        together = np.triu(np.corrcoef(data.held[:, lively].T) ** 2, 1) > 1 - 10 * _FAINT
        text = "poor excitation: they moved together, so their effects cannot be told apart"
        notices += [Notice((lively[i], lively[j]), text) for i, j in np.argwhere(together)[:10]]
    return notices


def _patterns(data: EstimationData, signal: int, lags: np.ndarray) -> int:
    """The order of persistent excitation: the rank of the covariance of some lags."""
    lags = np.append(0, lags[lags <= data.age.max() // 2])
    times = np.flatnonzero(data.age >= lags[-1])
    sizes = np.linalg.eigvalsh(np.atleast_2d(np.cov(data.held[times - lags[:, None], signal])))
    return int(np.count_nonzero(sizes > _FAINT * sizes.sum()))

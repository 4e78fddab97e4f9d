"""The Rényi lag tracker in the stream: which lags matter now, and whether that has changed."""

from dataclasses import dataclass

import numpy as np

from streamgp.compiled import Flags, Floats
from streamgp.dependence.tracker import LagTracker
from streamgp.options import Options

_MEMORY = 8192  # samples, unless the model itself forgets sooner
_MOST_PAIRS = 2**15  # of an output and a lag of a signal, which bounds the memory
_STRONG = 0.15  # a score, on the scale of |ρ|


@dataclass(eq=False)
class Relevance:
    """Scores every lag against each output and against its innovations, with forgetting.

    A lag that has appeared or faded shows in the innovations, which the model keeps free of all
    that it knows. What it never could explain shows there too, so only a rise counts.
    """

    tracker: LagTracker
    known: Floats  # (q, S, lags): the innovations' scores that are no news

    @classmethod
    def start(cls, options: Options, outputs: int, signals: int) -> "Relevance":
        lags = int(np.clip(_MOST_PAIRS // (outputs * signals), 4, options.longest_lag))
        forgetting = max(min(options.forgetting, 1 - 1 / _MEMORY), 1 - 8 / _MEMORY)
        tracker = LagTracker(lags, forgetting=forgetting)
        tracker.update_many(np.zeros((0, signals - outputs)), np.zeros((0, outputs)))
        return cls(tracker, np.zeros((outputs, signals, lags + 1)))

    def update(self, block: Floats, errors: Floats, new_record: bool) -> Flags:
        """Take in a block (n, S) and its innovations (n, q). Returns whose lags have changed."""
        tracker, q, blocks = self.tracker, errors.shape[1], self.tracker.blocks
        if new_record:
            tracker.new_record()
        tracker.add_rows(np.concatenate([block[:, q:], block[:, :q], errors], axis=1))
        changed = np.zeros(q, dtype=bool)
        for output, known in enumerate(self.known if tracker.blocks > blocks else ()):
            _, scores, thresholds, _ = tracker.settled().scores(output, residual=True)
            scores[output - q] = 0.0  # its own past shows only the colour of the noise
            changed[output] = (
                scores > np.maximum(2 * np.maximum(known, thresholds), _STRONG)
            ).any()
            known[:] = scores if changed[output] else np.minimum(known, 2 * scores)
        return changed

    def lags(self, output: int) -> list[list[int]]:
        """For each signal, inputs first, the lags that an output now depends on."""
        return [np.flatnonzero(row).tolist() for row in self.tracker.scores(output).relevant]

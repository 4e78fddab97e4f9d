"""Save a model that is learning: at intervals, and whenever the program is asked to stop."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamgp.cli.watchers import Fixed, Learning

_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Checkpoints:
    """Change the model only inside `with checkpoints:`. Saves and stops wait for that to end."""

    def __init__(self, model: Fixed | Learning, path: str | None, seconds: float) -> None:
        self._model, self._path, self._seconds = model, path, seconds
        self._changed = False  # since the last save
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._busy = self._broken = False
        self._status = 0

    def __enter__(self) -> None:
        self._busy = True
        self._lock.acquire()
        self._changed = True

    def __exit__(self, kind: type | None, *_: object) -> None:
        # Only a failed write of the results is known to leave the model whole.
        self._broken = kind is not None and not issubclass(kind, OSError)
        self._lock.release()
        self._busy = False
        if self._status:
            raise SystemExit(self._status)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Save from a thread, since the next row may be long in coming; and once at the end."""
        handlers = {
            number: signal.signal(number, self._stop)
            for number in _STOPS
            if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
        }
        threading.Thread(target=self._save_at_intervals, daemon=True).start()
        try:
            yield
        finally:
            self._busy = True
            self._ended.set()
            try:
                if self._save():
                    print(
                        f"Saved {self._model.n_samples:,} samples to {self._path}", file=sys.stderr
                    )
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)

    def _stop(self, number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second request does not wait
        self._status = 128 + number
        if not self._busy:
            raise SystemExit(self._status)

    def _save_at_intervals(self) -> None:
        while not self._ended.wait(self._seconds):
            try:
                self._save()
            except OSError as error:  # a full disk should not end the watch
                print(f"streamgp: warning: {error}", file=sys.stderr)

    def _save(self) -> bool:
        with self._lock:
            if self._path is None or self._broken or not self._changed:
                return False
            self._model.save(self._path)
            self._changed = False
            return True

"""Work on several cores, with the same result for any number of them."""

import contextvars
import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import numba

from streamgp.compiled import single_threaded_blas

Item, Result = TypeVar("Item"), TypeVar("Result")
_MOST_THREADS = 4  # about a fifth of the work needs the interpreter, so more would only queue
_FEWEST_ROWS = 1000  # on fewer, kernels end sooner than a thread can wake
_worker = threading.local()

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's own computes under one lock for all instances, which threads queue for."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], rows: int
) -> list[Result]:
    """The function of each item, in order, for work on so many rows of data.

    `NUMBA_NUM_THREADS` limits the threads.
    """
    items = list(items)
    count = min(numba.config.NUMBA_NUM_THREADS, _MOST_THREADS, len(items))  # type: ignore[attr-defined]
    if count < 2 or rows < _FEWEST_ROWS or hasattr(_worker, "busy"):
        return list(map(function, items))

    def work(item: Item, context: contextvars.Context) -> Result:
        _worker.busy = True
        with single_threaded_blas():
            return context.run(function, item)  # the context holds NumPy's error state

    # No thread outlives the call, so the process may fork at any other time.
    with ThreadPoolExecutor(count, "streamgp") as pool:
        return list(pool.map(work, items, [contextvars.copy_context() for _ in items]))

"""Work on several cores, with the same result for any number of them."""

import contextvars
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import numba

from streamgp.compiled import single_threaded_blas

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 4  # about a fifth of the work needs the interpreter, so more would only queue
FEWEST_ROWS = 1000  # on fewer, kernels end sooner than a thread can wake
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
    function: Callable[[Item], Result], items: Iterable[Item], worthwhile: bool = True
) -> list[Result]:
    """The function of each item, in order. Threads pay only if most of its time is compiled."""
    items = list(items)
    if not worthwhile or len(items) < 2 or (count := min(thread_count(), len(items))) < 2:
        return list(map(function, items))
    results: dict[int, Result] = {}
    waiting, errors = deque(enumerate(items)), list[BaseException]()

    def work() -> None:
        _worker.busy = True
        try:
            with single_threaded_blas():
                while job := _next(waiting):
                    results[job[0]] = function(job[1])
        except BaseException as error:
            waiting.clear()  # the others stop too
            errors.append(error)
        _worker.busy = False

    # No thread outlives the call. An executor would refuse work once the main thread has ended.
    helpers = []
    with suppress(RuntimeError):  # if no thread can start, this one does it all
        for _ in range(count - 1):
            context = contextvars.copy_context()  # it holds NumPy's error state
            (helper := threading.Thread(target=context.run, args=(work,), name="streamgp")).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(items))]


def shares(count: int, multiple: int) -> list[slice]:
    """range(count) in one part for each thread, cut at multiples."""
    size = -(-count // (multiple * thread_count())) * multiple
    return [slice(start, start + size) for start in range(0, count, size)]


def thread_count() -> int:
    """`NUMBA_NUM_THREADS` limits them, and work that is shared out already gets no more."""
    cores = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return 1 if getattr(_worker, "busy", False) else min(cores, MOST_THREADS)


def _next(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None

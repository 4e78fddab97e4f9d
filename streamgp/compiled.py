"""How kernels are compiled, and how many threads BLAS gets."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Function = TypeVar("Function", bound=Callable[..., Any])


class _Announcer(event.Listener):
    """Says once why the first run is slow. Kernels that load from the cache raise no event."""

    said = False

    def on_start(self, happening: event.Event) -> None:
        if not self.said and happening.data["dispatcher"].py_func.__module__.startswith("streamgp"):
            self.said = True
            logging.getLogger("streamgp").warning(
                "streamgp: compiling kernels for this machine; later runs skip this"
            )

    def on_end(self, happening: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())


def _compile(function: Function, fastmath: set[str]) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    with suppress(RuntimeError):  # a read-only install with no home compiles in each process
        compiled.enable_caching()
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile on first call and cache on disk. NaN and the order of sums are respected."""
    return _compile(function, {"contract"})


def summing_kernel(function: Function) -> Function:
    """Like `kernel`, but sums may be reordered, which lets dot products vectorise."""
    return _compile(function, {"contract", "reassoc", "nsz"})


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController()


class _SingleThreaded:
    """Holds BLAS to one thread for as long as any Python thread is inside."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


_SINGLE_THREADED = _SingleThreaded()


def single_threaded_blas() -> AbstractContextManager[None]:
    """NumPy and SciPy each bring a thread pool; on small matrices the two only fight."""
    return _SINGLE_THREADED

"""How kernels are compiled, and how many threads BLAS gets."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from streamgp.kernel_cache import PackageCache

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Function = TypeVar("Function", bound=Callable[..., Any])
JIT = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]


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
    if not JIT:  # compiled code does not warn of overflow or NaN either
        return np.errstate(all="ignore")(function)
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    with suppress(RuntimeError):  # a read-only install with no home compiles in each process
        compiled._cache = PackageCache(function)  # type: ignore[attr-defined]
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile on first call and cache on disk. NaN and the order of sums are respected."""
    return _compile(function, {"contract"})


def summing_kernel(function: Function) -> Function:
    """Like `kernel`, but sums may be reordered, which lets dot products vectorise."""
    return _compile(function, {"contract", "reassoc", "nsz"})


_TYPED: dict[Callable[..., Any], Callable[..., Any]] = {}


def typed(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """A kernel for the types of these arguments alone. Numba would spend half a call on them."""
    if JIT and function not in _TYPED:
        types = tuple(map(numba.typeof, arguments))
        _TYPED[function] = function.compile(types)  # type: ignore[attr-defined]
    return _TYPED.get(function, function)


def bound(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A kernel's call on arguments whose types never vary."""
    return partial(typed(function, *arguments), *arguments)


Limits = list[tuple[LibController, int]]


@cache
def _libraries(per_thread: bool) -> list[LibController]:
    """The BLAS libraries whose limit holds for the calling thread alone, or for the process."""
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    def is_per_thread(library: LibController) -> bool:
        return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if is_per_thread(library) == per_thread]


def _limit(libraries: list[LibController]) -> Limits:
    """Hold libraries to one thread. Returns the limits to give back."""
    before = [(each, count) for each in libraries if (count := each.num_threads or 1) > 1]
    _set([(library, 1) for library, _ in before])
    return before


def _set(limits: Limits) -> None:
    # threadpoolctl obeys only the first thread that set a limit on OpenBLAS. Here one thread may
    # set it and another give it back, and afterwards it is the user's again.
    if limits:
        OpenBLASController.clear_controlling_thread(force=True)
        for library, count in limits:
            library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()


class _SingleThreaded:
    """Holds BLAS to one thread for as long as any Python thread is inside."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._inside: dict[int, list[Limits]] = {}  # by thread, for each level of nesting
        self._shared: Limits = []

    def __enter__(self) -> None:
        with self.lock:
            if not self._inside:
                self._shared = _limit(_libraries(False))
            self._inside.setdefault(threading.get_ident(), []).append(_limit(_libraries(True)))

    def __exit__(self, *_: object) -> None:
        with self.lock:
            _set(self._inside[threading.get_ident()].pop())
            self._keep(self._inside)

    def forget_other_threads(self) -> None:
        self._keep({k: v for k, v in self._inside.items() if k == threading.get_ident()})

    def _keep(self, inside: dict[int, list[Limits]]) -> None:
        self._inside = {thread: levels for thread, levels in inside.items() if levels}
        if not self._inside:
            shared, self._shared = self._shared, []
            _set(shared)


_SINGLE_THREADED = _SingleThreaded()


def single_threaded_blas() -> AbstractContextManager[None]:
    """NumPy and SciPy each bring a thread pool; on small matrices the two only fight."""
    return _SINGLE_THREADED


# A forked process has only the thread that forked, so what a background refit holds at that
# moment would never be released.
if hasattr(os, "register_at_fork"):
    for _lock in (_SINGLE_THREADED.lock, global_compiler_lock):
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
    os.register_at_fork(after_in_child=_SINGLE_THREADED.forget_other_threads)

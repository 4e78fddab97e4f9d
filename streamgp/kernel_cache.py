"""Numba's cache on disk, keyed on the whole package and checked when it is read.

Numba looks only at a kernel's own file. It misses a change in a callee, and so would run the
kernels of an earlier release after an upgrade.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps

_PACKAGE = Path(__file__).parent


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, _PACKAGE.rglob("*.py"))):
        digest.update(path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


class _CheckedFiles(IndexDataCacheFile):
    """One kernel's index and machine code. Whatever is damaged counts as absent."""

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            checksum, content = super().load(key)
            if hashlib.sha256(content).digest() == checksum:
                saved_key, code = pickle.loads(content)
                return code if saved_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        content = dumps((key, code))
        entry = hashlib.sha256(content).digest(), content
        try:
            super().save(key, entry)
        except Exception:
            self.flush()  # start a damaged index afresh
            super().save(key, entry)


class PackageCache(FunctionCache):
    """Raises RuntimeError if there is no folder to write to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name, stamp = self._impl.filename_base, self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, f"{name}.{_source_digest()}", stamp)
        # A folder outside the package may hold the caches of other code.
        self._ours = "" if Path(function.__code__.co_filename).is_relative_to(_PACKAGE) else name

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # on a full disk, the next process compiles again
            for path in Path(self.cache_path).glob(f"{self._ours}*.nb[ic]"):
                if _source_digest() not in path.name:
                    path.unlink(missing_ok=True)
        with suppress(OSError):
            super().save_overload(sig, data)

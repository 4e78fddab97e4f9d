"""The one way in which a file is written: whole, or not at all."""

import errno
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

FilePath = str | os.PathLike[str]
_STANDARD = {"/dev/stdout": 1, "/dev/stderr": 2}


@contextmanager
def writing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error.

    Links are followed and permissions are kept. A device or a pipe is written to directly.
    """
    try:
        with _open(path) as file:
            yield file
    except OSError as error:
        reason = f"cannot write the file: {error.strerror or error}"
        raise OSError(error.errno, reason, os.fspath(path)) from None


def write_text(path: FilePath, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode("utf-8", errors="replace"))


def write_figure(path: FilePath, figure: Any, dpi: int) -> None:
    """A Matplotlib figure, in the format that the name ends in, or else as PNG."""
    with writing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=dpi)


def is_stream(path: FilePath) -> bool:
    """Whether a path is something that cannot be replaced, such as a device or a pipe."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def _open(path: FilePath) -> AbstractContextManager[BinaryIO]:
    # Opening it anew would truncate a file that the shell has redirected the descriptor to.
    if (descriptor := _descriptor(path)) is not None:
        return open(descriptor, "wb", closefd=False)
    return open(path, "wb") if is_stream(path) else _replacing(Path(os.path.realpath(path)))


def _descriptor(path: FilePath) -> int | None:
    name = os.path.abspath(path)
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", name)
    return int(numbered[1]) if numbered else _STANDARD.get(name)


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    old = target.stat() if os.path.lexists(target) else None
    if old and not os.access(target, os.W_OK):  # a rename would ignore the protection
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    scratch = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(scratch, "xb") as file:
            if old:
                _inherit(scratch, old)
            yield file
            file.flush()
            os.fsync(file.fileno())  # some file systems report a full disk only now
        os.replace(scratch, target)
    finally:
        with suppress(OSError):
            scratch.unlink()


def _inherit(path: Path, old: os.stat_result) -> None:
    """Give a file another's group, owner and mode, as far as this user and file system may."""
    for owners in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(path, *owners)
    with suppress(PermissionError):
        path.chmod(stat.S_IMODE(old.st_mode))

"""What commands write besides their results: progress, and files that are checked early."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from streamgp.writing import is_stream


def progress_bar(total: int | None) -> tqdm:
    """A bar on standard error that counts samples. In a log it is redrawn only now and then."""
    interval = 0.1 if sys.stderr.isatty() else 10.0
    return tqdm(
        desc="learning", total=total, unit=" samples", unit_scale=True, mininterval=interval
    )


def check_writable(path: str, sources: Iterable[str] = ()) -> None:
    """Refuse, before the work is done, a file that cannot be written or is one of the `sources`."""
    target = Path(path).resolve()
    if target.is_dir() or path.endswith(os.sep):
        raise ValueError(f"cannot write {path}: it is a folder")
    if is_stream(path):
        return
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: its folder does not exist")
    # A file is written beside the old one, so the folder has to be writable too.
    if not all(os.access(each, os.W_OK) for each in (target, target.parent) if each.exists()):
        raise ValueError(f"cannot write {path}: permission denied")
    if target.exists() and any(os.path.exists(each) and target.samefile(each) for each in sources):
        raise ValueError(f"cannot write {path}: this command reads that file")

"""The model file. docs/model-file.md is its schema."""

import zipfile

from streamgp.compiled import single_threaded_blas
from streamgp.fields import Fields
from streamgp.storage import archive, format1
from streamgp.storage.manifest import Saved, read_manifest, write_manifest
from streamgp.storage.members import TooNewError
from streamgp.writing import FilePath

__all__ = ["FORMAT", "VERSION", "Saved", "read", "write"]

FORMAT, VERSION = "streamgp model", 2
# Besides a failed check: a broken archive, and a tree that a migration or a family trips over.
_DAMAGE = (
    *(ValueError, zipfile.BadZipFile, EOFError, RuntimeError, OSError, MemoryError),
    *(LookupError, TypeError, AttributeError, ArithmeticError),
)


def write(path: FilePath, saved: Saved) -> None:
    archive.write(path, {"format": FORMAT, "version": VERSION} | write_manifest(saved))


def read(path: FilePath) -> Saved:
    """Open a file of any version so far. A ValueError names what is wrong with it."""
    with open(path, "rb") as file:
        try:
            tree, arrays = archive.read(file)
            header = Fields(tree)
            header.check(header.get("format") == FORMAT, "format", f"be {FORMAT!r}")
            if (version := header.integer("version", 1)) > VERSION:
                raise TooNewError(
                    f"format version {version}, and this streamgp reads up to {VERSION}"
                )
            if version == 1:
                manifest = format1.migrate(header.get("content"), arrays)
            else:
                manifest = archive.with_arrays(tree, arrays)
            with single_threaded_blas():
                return read_manifest(Fields(manifest))
        except TooNewError as error:
            raise ValueError(f"{path} has {error}: upgrade it") from None
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a streamgp model, or it is damaged or cut short ({error})"
            ) from None

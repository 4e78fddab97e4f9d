"""Import of optional packages."""

from importlib import import_module
from types import ModuleType


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import `module`, or raise an ImportError that gives the command to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}. Install it with: python -m pip install {package}"
        ) from error

"""Learn a nonlinear dynamic system from its input and output signals as they arrive."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamgp.errors import DivergenceError
    from streamgp.exact import ExactGP
    from streamgp.identifier import Identifier, load
    from streamgp.monitoring import Monitor
    from streamgp.options import Isotropic
    from streamgp.signals.resampling import resample

__version__ = "0.1.0"
__all__ = ["DivergenceError", "ExactGP", "Identifier", "Isotropic", "Monitor", "load", "resample"]

# Names load on first use, so that `streamgp --help` does not wait for Numba and SciPy.
_HOMES = {
    "DivergenceError": "errors",
    "ExactGP": "exact",
    "Identifier": "identifier",
    "Isotropic": "options",
    "Monitor": "monitoring",
    "load": "identifier",
    "resample": "signals.resampling",
}
_SUBPACKAGES = ("control", "dependence", "distributed", "export", "report", "river", "sklearn")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"streamgp.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"streamgp.{name}")
    raise AttributeError(f"module 'streamgp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])

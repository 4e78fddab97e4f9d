"""Measures of dependence that meet Rényi's axioms, updated from a stream, and their uses."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamgp.dependence.multiple import MultipleDependence
from streamgp.dependence.selection import (
    Decision,
    Selection,
    heterogeneity,
    select_inputs,
    select_outputs,
)
from streamgp.dependence.tracker import LagScores, LagTracker

if TYPE_CHECKING:
    from streamgp.dependence.pairwise import (
        ContingencyCoefficient,
        CorrelationRatio,
        InformationCorrelation,
        MaximalCorrelation,
    )

__all__ = [
    "ContingencyCoefficient",
    "CorrelationRatio",
    "Decision",
    "InformationCorrelation",
    "LagScores",
    "LagTracker",
    "MaximalCorrelation",
    "MultipleDependence",
    "Selection",
    "heterogeneity",
    "select_inputs",
    "select_outputs",
]


def __getattr__(name: str) -> Any:
    # The pairwise measures load on first use: their base class is River's, which is slow to import.
    if name in __all__:
        return getattr(import_module("streamgp.dependence.pairwise"), name)
    raise AttributeError(f"module 'streamgp.dependence' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

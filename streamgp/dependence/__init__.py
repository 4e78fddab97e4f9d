"""Measures of dependence that meet Rényi's axioms, updated from a stream, and their uses."""

from streamgp.dependence.multiple import MultipleDependence
from streamgp.dependence.pairwise import (
    ContingencyCoefficient,
    CorrelationRatio,
    InformationCorrelation,
    MaximalCorrelation,
)
from streamgp.dependence.selection import (
    Decision,
    Selection,
    heterogeneity,
    select_inputs,
    select_outputs,
)
from streamgp.dependence.tracker import LagScores, LagTracker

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

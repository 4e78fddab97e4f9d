"""Measures of dependence that meet Rényi's axioms, updated from a stream, and their uses."""

from streamgp.dependence.tracker import LagScores, LagTracker

__all__ = ["LagScores", "LagTracker"]

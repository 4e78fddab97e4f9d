"""Fit state-space models to the simulation error."""

"""Signals in memory: frames, names, units, the time grid, gaps and lags."""

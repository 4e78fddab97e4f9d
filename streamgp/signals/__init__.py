"""Signals in memory: frames, names, gaps and lags."""

"""Covariance functions over lag windows."""

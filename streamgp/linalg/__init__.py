"""Cholesky factors and Gram matrices."""

"""The exact Gaussian process, solved in one batch."""

from streamgp.exact.model import ExactGP

__all__ = ["ExactGP"]

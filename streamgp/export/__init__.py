"""The mean prediction of a model, for use outside this package."""

from streamgp.export.c import to_c
from streamgp.export.symbolic import to_casadi

__all__ = ["to_c", "to_casadi"]

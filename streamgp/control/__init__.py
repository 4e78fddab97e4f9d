"""A learned model for control: its derivatives, its linear response, and one step at a time."""

from streamgp.control.derivatives import Jacobians, jacobians
from streamgp.control.operating import operating_point
from streamgp.control.response import Response
from streamgp.control.statespace import state_space
from streamgp.control.stepper import Stepper
from streamgp.models.interface import OperatingPoint

__all__ = [
    "Jacobians",
    "OperatingPoint",
    "Response",
    "Stepper",
    "jacobians",
    "operating_point",
    "state_space",
]

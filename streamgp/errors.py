"""Errors of this package. Bad input raises a plain ValueError that names the cause."""


class DivergenceError(ArithmeticError, ValueError):
    """A free run left the range of floating-point numbers."""

    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return f"the simulation diverged at step {self.step}: the model is unstable on this input"

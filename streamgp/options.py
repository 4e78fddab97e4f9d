"""What a user can tell an Identifier, and the checks on it."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from streamgp.signals.checks import check_count, checked_number

LONGEST_LAG = 1000
LARGEST_BUDGET = 10_000


@dataclass(frozen=True)
class Isotropic:
    """The mixture of isotropic Gaussian kernels over raw, unscaled lags 1 .. memory.

        k(x, x') = Σ_{h=1}^{memory-p+1} λ1² exp(-h λ2²) exp(-Σ_{i=h}^{h+p-1} |x_i - x'_i|² / l²)

    With `theta` = (l², λ1², λ2², σn²) and `p` both given, nothing is tuned. Otherwise refits
    choose θ, and p from 1 to 3 unless it is given. `outputs` puts past outputs in x as well.
    `threshold` is the novelty at which a window is admitted.
    """

    memory: int = 50
    p: int | None = None
    theta: tuple[float, float, float, float] | None = None
    outputs: bool = False
    threshold: float = 1e-8

    def __post_init__(self) -> None:
        _check_number(self, "memory", Integral, 1, LONGEST_LAG)
        _check_number(self, "p", Integral, 1, self.memory, optional=True)
        _check_number(self, "threshold", Real, 0.0, 0.999)
        if self.theta is not None:
            theta = tuple(self.theta)
            positive = all(isinstance(v, Real) and 0 < float(v) < math.inf for v in theta)
            if len(theta) != 4 or not positive:
                raise ValueError(f"theta must be four positive numbers, not {self.theta!r}")
            if self.p is None:
                raise ValueError("theta belongs to one window length: give p as well")
            object.__setattr__(self, "theta", tuple(map(float, theta)))


@dataclass(frozen=True)
class Options:
    """See `Identifier` for the meaning of each."""

    budget: int = 640
    sample_time: float | None = None
    input_lags: int | None = None
    output_lags: int | None = None
    dead_time: int | None = None
    feedthrough: bool | None = None
    noise_std: float | None = None
    integrator: bool | None = None
    forgetting: float = 1.0
    refit_period: int | None = None
    background: bool = False
    kernel: Isotropic | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _check_number(self, "budget", Integral, 4, LARGEST_BUDGET)
        _check_number(self, "sample_time", Real, 1e-100, 1e100, optional=True)
        _check_number(self, "noise_std", Real, 0.0, 1e100, optional=True)
        _check_number(self, "forgetting", Real, 0.9, 1.0)
        _check_number(self, "refit_period", Integral, 1, 2**62, optional=True)
        _check_number(self, "seed", Integral, 0, 2**62)
        for name in ("input_lags", "output_lags", "dead_time"):
            _check_number(self, name, Integral, 0, LONGEST_LAG, optional=True)
        for name in ("feedthrough", "integrator", "background"):
            if (value := getattr(self, name)) is not None:
                if value not in (True, False):
                    raise ValueError(f"{name} must be True or False, not {value!r}")
                object.__setattr__(self, name, bool(value))
        if not isinstance(self.kernel, Isotropic | None):
            raise ValueError(f"kernel must be a streamgp.Isotropic or None, not {self.kernel!r}")
        self._check_conflicts()

    def _check_conflicts(self) -> None:
        first_lag = self.dead_time or int(self.feedthrough is False)
        if self.feedthrough and self.dead_time:
            raise ValueError("feedthrough=True conflicts with a dead_time above 0")
        if self.input_lags is not None and self.input_lags < first_lag:
            raise ValueError(
                f"input_lags={self.input_lags} leaves no lag: dead_time and feedthrough make "
                f"{first_lag} the first"
            )
        if self.integrator and self.output_lags == 0:
            raise ValueError("integrator=True needs the last output, but output_lags is 0")
        if self.kernel is not None:
            for name in ("input_lags", "output_lags", "dead_time", "feedthrough", "integrator"):
                if getattr(self, name) is not None:
                    raise ValueError(f"{name} conflicts with kernel, which sets the lags itself")
            if self.budget < self.kernel.memory:
                raise ValueError(
                    f"budget must be at least the kernel's memory, {self.kernel.memory}"
                )

    @property
    def longest_lag(self) -> int:
        """How far back a model may look."""
        stated = [self.input_lags, self.output_lags, self.kernel and self.kernel.memory]
        return max(250, (self.dead_time or 0) + 128, *(lag or 0 for lag in stated))


def _check_number(
    owner: Any, name: str, kind: type, low: float, high: float, optional: bool = False
) -> None:
    """Check a field, and store it as a plain int or float."""
    value: Any = getattr(owner, name)
    if value is None and optional:
        return
    if kind is Integral:
        check_count(value, name, int(low), int(high))
    checked = int(value) if kind is Integral else checked_number(value, name, low, high)
    object.__setattr__(owner, name, checked)

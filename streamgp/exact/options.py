"""The options of the exact GP, checked once."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from streamgp.compiled import Floats
from streamgp.exact.search import OPTIMIZERS
from streamgp.kernels.base import Kernel
from streamgp.kernels.linear import Linear
from streamgp.kernels.metric import LengthScales, Projection
from streamgp.kernels.mixture import Mixture
from streamgp.signals.checks import check_count
from streamgp.signals.columns import LONGEST_RUN

MOST_COLUMNS = 4000  # lags times signals; W is square in them
MOST_STARTS = 1000


def _check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")


@dataclass(frozen=True)
class Options:
    """See `ExactGP`."""

    kernel: str
    memory: int
    p: tuple[int, ...] | None
    autoregressive: bool
    feedthrough: bool
    metric: str
    rank: int | None
    theta: Floats | None
    optimizer: str | None
    starts: int
    subset: int | slice | None
    folds: int | None
    standardise: bool
    max_gigabytes: float

    def __post_init__(self) -> None:
        _check_choice("kernel", self.kernel, ["mixture", "gaussian", "linear"])
        _check_choice("metric", self.metric, ["isotropic", "diagonal", "full"])
        _check_choice("optimizer", self.optimizer, [*OPTIMIZERS, None])
        for name in ("autoregressive", "feedthrough", "standardise"):
            _check_choice(name, getattr(self, name), [True, False])
        check_count(self.memory, "memory", 0, MOST_COLUMNS)
        check_count(self.starts, "starts", 1, MOST_STARTS)
        for name, least in (("rank", 1), ("folds", 2), ("subset", 2)):
            value = getattr(self, name)
            if value is not None and not (name == "subset" and isinstance(value, slice)):
                check_count(value, name, least, LONGEST_RUN)
        if not (isinstance(self.max_gigabytes, Real) and self.max_gigabytes > 0):
            raise ValueError(f"max_gigabytes must be positive, not {self.max_gigabytes!r}")
        if self.p is not None:
            if not self._is_mixture:
                raise ValueError("p needs kernel='mixture' and a memory of at least 1")
            for p in self.p or [self.p]:
                check_count(p, "p", 1, self.memory)
        if self.rank is not None and self.metric != "full":
            raise ValueError("rank needs metric='full'")
        if self.kernel == "linear" and self.metric != "isotropic":
            raise ValueError("kernel='linear' has no metric")
        if self.optimizer is None and self.theta is None:
            raise ValueError("optimizer=None keeps theta as it is, so theta must be given")

    @property
    def lags(self) -> int:
        """The length of a window. Without memory it is the present input alone."""
        return max(self.memory, 1)

    @property
    def feeds_back(self) -> bool:
        return self.autoregressive and self.memory > 0

    @property
    def input_delay(self) -> int:
        """The lag of the newest input in a window."""
        return 0 if self.feedthrough or self.memory == 0 else 1

    @property
    def _is_mixture(self) -> bool:
        return self.kernel == "mixture" and self.memory > 0

    def kernels(self, signals: int) -> dict[int | None, Kernel]:
        """The kernels to choose among, by p, for windows over so many signals."""
        if self.lags * signals > MOST_COLUMNS:
            raise ValueError(
                f"a window of {self.lags} lags of {signals} signals has more than "
                f"{MOST_COLUMNS} numbers"
            )
        kernels: dict[int | None, Kernel]
        if self.kernel == "linear":
            kernels = {None: Linear(intercept=self.standardise)}
        elif self._is_mixture:
            kernels = {
                p: Mixture(p, self.memory - p + 1, self._metric(p * signals))
                for p in self.p or range(1, min(self.memory, 3) + 1)
            }
        else:
            kernels = {None: Mixture(self.lags, 1, self._metric(self.lags * signals), decays=False)}
        for kernel in kernels.values():
            self._check_theta(kernel)
        return kernels

    def _metric(self, width: int) -> LengthScales | Projection:
        if self.metric == "full":
            return Projection(width, min(self.rank or width, width))
        return LengthScales(width, width if self.metric == "diagonal" else 1)

    def _check_theta(self, kernel: Kernel) -> None:
        if self.theta is None:
            return
        positive = np.append(kernel.positive, True)
        if self.theta.shape != positive.shape:
            raise ValueError(
                f"theta must hold {len(positive)} numbers for this kernel, the last being the "
                f"noise variance, not {self.theta.size}"
            )
        if not (np.isfinite(self.theta).all() and (self.theta[positive] > 0).all()):
            raise ValueError(
                "theta must be finite, with positive length-scales, amplitudes, decay and noise"
            )

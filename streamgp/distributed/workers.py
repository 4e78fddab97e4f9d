"""Run a task on every partition and join the results in order, on Dask or in threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial, reduce
from typing import Any, TypeVar

from streamgp.distributed.partitions import Partition
from streamgp.optional import require

Result = TypeVar("Result")
_FAN_IN = 8


class Threads:
    """The cores of this machine."""

    count = os.cpu_count() or 1

    def reduce(
        self,
        task: Callable[[Any, Partition], Result],
        common: Any,
        partitions: Sequence[Partition],
        join: Callable[[Sequence[Result]], Result],
    ) -> Result:
        with ThreadPoolExecutor(self.count, "streamgp-partition") as pool:
            return reduce(lambda *pair: join(pair), pool.map(partial(task, common), partitions))


class Cluster:
    """The workers behind a Dask client."""

    def __init__(self, client: Any) -> None:
        distributed = require("distributed", "Learning on a cluster", "dask[distributed]")
        if not isinstance(client, distributed.Client):
            raise ValueError(f"client must be a dask.distributed.Client or None, not {client!r}")
        self._client, self._delayed = client, require("dask", "Learning on a cluster").delayed
        self.count = max(sum(client.nthreads().values()), 1)

    def reduce(
        self,
        task: Callable[[Any, Partition], Result],
        common: Any,
        partitions: Sequence[Partition],
        join: Callable[[Sequence[Result]], Result],
    ) -> Result:
        """Nothing is scattered: all is the result of a task, so Dask can redo what a lost worker
        held. Results are joined in a tree on the workers, and only the last one comes back."""
        client = self._client
        common = client.submit(copy, common, pure=False)
        level = [client.compute(self._delayed(task)(common, each)) for each in partitions]
        while len(level) > 1:
            groups = (level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN))
            level = [client.submit(join, group, pure=False) for group in groups]
        return level[0].result()


Workers = Threads | Cluster


def workers_of(client: Any) -> Workers:
    return Threads() if client is None else Cluster(client)

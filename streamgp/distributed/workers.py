"""Run a task on every partition and join the results in order, on Dask or in threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial, reduce
from typing import Any, TypeVar

from streamgp.distributed.partitions import Partition
from streamgp.optional import require
from streamgp.threads import thread_count

Result = TypeVar("Result")
_FAN_IN = 8


class Workers:
    """The workers behind a Dask client, or with None the cores of this machine."""

    def __init__(self, client: Any) -> None:
        self._client, self.count = client, thread_count()
        if client is not None:
            dask = require("distributed", "Learning on a cluster", "'dask[distributed]'")
            if not isinstance(client, dask.Client):
                raise ValueError(f"client must be a Dask Client or None, not {client!r}")
            self.count = max(sum(client.nthreads().values()), 1)

    def reduce(
        self,
        task: Callable[[Any, Partition], Result],
        common: Any,
        partitions: Sequence[Partition],
        join: Callable[[Sequence[Result]], Result],
    ) -> Result:
        """join([task(common, partition) for each partition]), for a join that is associative."""
        if (client := self._client) is None:
            with ThreadPoolExecutor(self.count, "streamgp-partition") as pool:
                return reduce(lambda *pair: join(pair), pool.map(partial(task, common), partitions))

        from dask import delayed

        # Nothing is scattered: all is the result of a task, so Dask can redo what a lost worker
        # held. Results are joined in a tree on the workers, and only the last one comes back.
        common = client.submit(copy, common, pure=False)
        level = [client.compute(delayed(task)(common, each)) for each in partitions]
        while len(level) > 1:
            groups = (level[first : first + _FAN_IN] for first in range(0, len(level), _FAN_IN))
            level = [client.submit(join, group, pure=False) for group in groups]
        return level[0].result()

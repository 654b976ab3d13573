"""What zoo-dask offers to the registry."""

import re

from zoo_core.plugin import Executor, hookimpl

ADDRESS = re.compile(r"(tcp|tls|wss?)://.+|[\w.-]+:\d+|.+\.json")


@hookimpl
def zoo_executors() -> list[Executor]:
    """A scheduler's address, or the file that a scheduler wrote."""
    target = "zoo_dask.executor:open_pool"
    return [Executor("dask", target, lambda address: bool(ADDRESS.fullmatch(address or "")))]

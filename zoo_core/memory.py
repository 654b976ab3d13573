"""How much memory this process may have."""

import contextlib
import functools
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


@functools.cache
def memory_limit() -> int:
    """The machine's memory, or less if a container or a scheduler such as SLURM says so."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for line in MEMBERSHIP.read_text("utf-8").splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        # A group is held to its ancestors' limits, and a container shows its own as the root.
        own = Path(group.lstrip("/"))
        for each in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((GROUPS / root / each / file).read_bytes()))
    return int(min(limits))

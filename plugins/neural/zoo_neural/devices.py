"""Where torch computes, with how many threads, and what a run is told about it."""

import functools
import logging
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

from zoo_core import InputError

MAX_THREADS = 4

_callers_choices: list[tuple[int, bool]] = []
_said: set[str] = set()


def check_device(device: str) -> None:
    """Refuse a device that this machine lacks."""
    if device == "cpu":
        return
    named = re.fullmatch(r"cuda(?::(0|[1-9][0-9]{0,3}))?", device)
    if named is None:
        raise InputError(f"Unknown device {device!r}: give cpu, cuda or cuda:N.")
    import torch

    if not torch.cuda.is_available():
        cause = "torch finds no GPU" if torch.version.cuda else "this torch was built without CUDA"
        raise InputError(f"Cannot use {device}: {cause}. Use --device cpu.")
    if int(named[1] or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"There is no {device}: the last GPU here is cuda:{count - 1}.")


def claim() -> None:
    """Until `release`, eager torch has one thread, since their number decides the order of sums."""
    import torch

    if not _callers_choices:
        _callers_choices.append((torch.get_num_threads(), torch.backends.cudnn.deterministic))
        torch.backends.cudnn.deterministic = True
    if torch.get_num_threads() != 1:
        torch.set_num_threads(1)


@functools.cache
def threads() -> int:
    """For the traced path: no more than the process has cores, or than the caller gave torch."""
    claim()
    if (allowed := min(_callers_choices[0][0], MAX_THREADS)) == 1 or os.name != "posix":
        return 1
    import loky

    return min(allowed, int(loky.cpu_count()))


class Pool(ThreadPoolExecutor):
    """Starts all its threads at once, or has none. A later failure to start would strand a job."""

    def __init__(self, size: int) -> None:
        super().__init__(max(size, 1), "zoo")
        self.size, started = size, threading.Event()
        try:
            for _ in range(size):
                self.submit(started.wait)
        except RuntimeError:
            self.size = 0
        finally:
            started.set()
        if not self.size:
            self.shutdown()


@functools.cache
def pool() -> Pool:
    """The threads beside the caller's."""
    return Pool(threads() - 1)


if hasattr(os, "register_at_fork"):  # A child would wait for threads that it does not have.
    os.register_at_fork(after_in_child=pool.cache_clear)


def say(notice: str, cause: str | None = None) -> None:
    """Once in a run, for each cause."""
    if (cause := cause or notice) not in _said:
        _said.add(cause)
        logging.getLogger("zoo").warning(notice)


def release() -> None:
    """Undo `claim`, at the end of a run."""
    _said.clear()
    if pool.cache_info().currsize:
        pool().shutdown()
    pool.cache_clear()
    threads.cache_clear()
    if _callers_choices:
        import torch

        count, torch.backends.cudnn.deterministic = _callers_choices.pop()
        torch.set_num_threads(count)

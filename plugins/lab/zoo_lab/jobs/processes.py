"""The default executor: a process for each core, none of which can take another down."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import loky
from loky.backend import get_context

from zoo_core import RunFailed

Result = TypeVar("Result")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Processes(Executor):
    """Each thread waits on a pool of one process, since a crash breaks a whole pool."""

    def __init__(self, count: int, lifelines: list[Connection]) -> None:
        self.threads = ThreadPoolExecutor(count)
        self.pools: list[Any] = []
        self._lifelines = lifelines
        self._own = threading.local()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        """Call a function in the next free process."""
        return self.threads.submit(self._call, fn, *args, **kwargs)

    def _call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if not hasattr(self._own, "pool"):
            self._own.pool = loky.ProcessPoolExecutor(
                1, initializer=_start_worker, initargs=self._lifelines, env=ONE_THREAD
            )
            self.pools.append(self._own.pool)
        try:
            return self._own.pool.submit(function, *arguments, **keywords).result()
        except loky.BrokenProcessPool as error:
            del self._own.pool
            raise RunFailed("Its process died: it crashed, or ran out of memory.") from error


@contextlib.contextmanager
def open_pool(address: str | None, jobs: int) -> Iterator[Executor]:
    """Workers that save a checkpoint when the block is left, and die when this process does."""
    (hears_stop, stop), (hears_exit, exit_now) = (get_context().Pipe(False) for _ in range(2))
    pool = Processes(jobs, [hears_stop, hears_exit])
    with hears_stop, hears_exit:
        with exit_now:
            try:
                with stop:
                    try:
                        yield pool
                    finally:
                        pool.threads.shutdown(wait=False, cancel_futures=True)
            finally:
                pool.threads.shutdown()
        for each in pool.pools:
            each.shutdown()


def _start_worker(stop: Connection, exit_now: Connection) -> None:
    def obey() -> None:
        stop.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)
        exit_now.poll(None)
        os._exit(1)

    if hasattr(os, "setsid"):
        os.setsid()  # Or Ctrl-C would come twice, and the second skips the checkpoint.
    os.dup2(2, 1)  # Whatever an environment prints must not get into the result.
    threading.Thread(target=obey, daemon=True).start()

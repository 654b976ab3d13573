"""Runs jobs on the workers of a Dask scheduler."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any, TypeVar

import distributed

from zoo_core import InputError
from zoo_lab.jobs.files import Parcel

Result = TypeVar("Result")


class Cluster(Executor):
    """A Dask client that sends each parcel once, however many jobs need it."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._executor = client.get_executor(pure=False)
        self._sent: dict[Parcel, Any] = {}

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        """Call a function on some worker; on another, if that one dies."""
        arguments = [self._send(each) if isinstance(each, Parcel) else each for each in args]
        future: Future[Result] = self._executor.submit(fn, *arguments, **kwargs)
        return future

    def _send(self, parcel: Parcel) -> Any:
        if parcel not in self._sent:
            # As a task, which the scheduler keeps. Scattered data would die with its worker.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._sent[parcel] = self._client.submit(lambda: parcel, pure=False)
        return self._sent[parcel]


@contextlib.contextmanager
def open_pool(address: str, jobs: int) -> Iterator[Executor]:
    """Connect, with the certificates of Dask's own configuration for a `tls://` address."""
    place = {"address": address}
    if address.endswith(".json"):
        place = {"scheduler_file": str(Path(address).expanduser())}
        if not Path(place["scheduler_file"]).is_file():
            raise InputError(f"There is no scheduler file {address}. Is the scheduler running?")
    try:
        client = distributed.Client(**place, set_as_default=False)
    except (OSError, ValueError, TypeError, LookupError, RuntimeError) as error:
        advice = "Is `dask scheduler` running there?"
        if address.startswith("tls://"):
            advice += " Are the certificates in Dask's distributed.comm.tls settings?"
        raise InputError(f"Could not connect to {address}: {error}. {advice}") from error
    with client:
        if not client.nthreads():
            logging.getLogger("zoo").warning("The cluster has no workers yet. Waiting for one.")
        yield Cluster(client)

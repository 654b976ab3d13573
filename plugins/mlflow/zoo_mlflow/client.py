"""MLflow's client, with retries and a limit to every wait."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from mlflow.exceptions import MlflowException
from mlflow.tracking.client import MlflowClient

from zoo_mlflow import embedded
from zoo_mlflow.failures import Unavailable, retry_seconds
from zoo_mlflow.stores import address, database_file

T = TypeVar("T")

TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
SLOWEST_RATE, MOST_SLACK = 4000, 300
"""Bytes that wait in a buffer move unseen, so a transfer may seem still for this much longer."""
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
"""Without it the UI opens on its pages for language models, which show no runs."""


class Timeouts:
    """How long the present request may take. Another thread watches it."""

    def __init__(self, silence: float, stall: float) -> None:
        self.silence = silence
        self.stall = float(os.environ.get(TIMEOUT) or stall)
        self.request = (time.monotonic(), silence)
        """When it began, and its limit in seconds."""
        self.last_error: BaseException | None = None

    @contextlib.contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """Give one request this much more than a small one gets."""
        self.request = (time.monotonic(), self.silence + seconds)
        try:
            yield
        finally:
            self.request = (time.monotonic(), self.silence)


class Store:
    """The client's methods, each repeated while it fails in a way that passes.

    MLflow's own retries take minutes, and some versions repeat a request that made a run.
    A point that is sent again with the same time is stored once.
    """

    def __init__(self, timeouts: Timeouts) -> None:
        os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
        self.timeouts = timeouts
        self.file = database_file()
        if self.file:
            embedded.prepare(self.file)
        self.client = self.call(partial(MlflowClient, address()))

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def retried(*arguments: Any, size: int = 0, **options: Any) -> Any:
            request = partial(getattr(self.client, method), *arguments, **options)
            return self.call(request, size, file=method in ("log_artifact", "download_artifacts"))

        return retried

    def call(self, request: Callable[[], T], size: int = 0, file: bool = False) -> T:
        """Make a request of about `size` bytes. A file takes as long as it keeps moving."""
        slack = min(size / SLOWEST_RATE, MOST_SLACK)
        timeout = self.timeouts.stall + slack
        os.environ[TIMEOUT] = str(math.ceil(timeout))  # It limits each read and write of a socket.
        first_failure, pause = math.inf, 0.1
        while True:
            try:
                with self.timeouts.allowing(math.inf if file else timeout if slack > 1 else 0):
                    result = request()
            except Exception as error:
                if (seconds := retry_seconds(error)) is None:
                    raise
                first_failure = min(first_failure, time.monotonic())
                left = first_failure + seconds - time.monotonic()
                if left <= 0:
                    raise Unavailable(str(error)) from error
                self.timeouts.last_error = error
                time.sleep(min(pause, left))
                pause = min(2 * pause, 2)
            else:
                self.timeouts.last_error = None
                return result

    def experiment(self, choice: Mapping[str, str]) -> str:
        """The id of the experiment with this `id` or `name`. One with a new name is made."""
        if "id" in choice:
            found = self.get_experiment(choice["id"])
        else:
            name = choice.get("name", "zoo")
            if address().startswith("databricks") and not name.startswith("/"):
                name = f"/Users/{self.call(_databricks_user)}/{name}"
            if (found := self.get_experiment_by_name(name)) is None:
                artifacts = self.file and (self.file.parent / embedded.ARTIFACTS).as_uri()
                try:
                    return str(self.create_experiment(name, artifacts, EXPERIMENT_TAGS))
                except MlflowException:  # Another run may have been quicker.
                    if (found := self.get_experiment_by_name(name)) is None:
                        raise
        if found.lifecycle_stage != "active":
            raise MlflowException(
                f"the experiment {found.name!r} is deleted. Restore it, or choose another with "
                "MLFLOW_EXPERIMENT_NAME"
            )
        return str(found.experiment_id)


def _databricks_user() -> str:
    """There, an experiment's name is a path, and only the user's own folder is private."""
    from mlflow.utils.databricks_utils import get_databricks_host_creds
    from mlflow.utils.rest_utils import http_request_safe

    credentials = get_databricks_host_creds(address())
    reply = http_request_safe(credentials, "/api/2.0/preview/scim/v2/Me", "GET")
    return str(reply.json()["userName"])

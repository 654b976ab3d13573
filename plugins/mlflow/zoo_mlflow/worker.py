"""The tracking process. Lines of JSON come in, and its answer goes out."""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import json
import logging
import math
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from zoo_mlflow.failures import Unavailable, describe
from zoo_mlflow.stores import database_file, public_name

if TYPE_CHECKING:
    from zoo_mlflow.client import Store, Timeouts

FOLLOW_SECONDS = 5.0
NOTICE_SECONDS = 5.0
OPTIONAL = ("pandas", "polars", "scipy", "pygments")
"""MLflow imports these where it finds them, for models, datasets and coloured errors."""
TIMEOUTS = {"follow": (5.0, 30.0), "sync": (15.0, 60.0), "fetch": (15.0, 60.0)}
"""How long a remote store may leave a small request unanswered, and a transfer standing still."""


class Parent(logging.Handler):
    """The process that started this one. It ends our input when it waits for us, or dies.

    It is given each of zoo's log messages once.
    """

    def __init__(self) -> None:
        super().__init__()
        logging.getLogger("zoo").addHandler(self)
        self._told = set[str]()
        self._output = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # MLflow prints a link for each run, which would fill the pipe.
        self.arguments: list[str] = []
        self.asked = threading.Event()
        """Set once there are `arguments`, or never will be."""
        self.more = deque[str]()
        self.waiting = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with contextlib.suppress(ValueError):  # It may die within a line.
            lines = itertools.takewhile(bool, map(json.loads, sys.stdin))
            self.arguments = next(lines, [])
            self.asked.set()
            for line in lines:
                self.more.extend(line)
        self.asked.set()
        self.waiting.set()

    def emit(self, record: logging.LogRecord) -> None:
        """Pass a message on."""
        if (text := record.getMessage()) not in self._told:
            self._told.add(text)
            self.tell({"notice": text})

    def tell(self, message: dict[str, Any]) -> None:
        """Write a line, if anyone still reads."""
        with contextlib.suppress(OSError):
            self._output.write(json.dumps(message) + "\n")
            self._output.flush()

    def answer(self, message: dict[str, Any]) -> NoReturn:
        """Reply and leave at once, whatever any thread is blocked on."""
        self.tell(message)
        os._exit(0)


def follow(parent: Parent, timeouts: Timeouts) -> dict[str, Any]:
    """Mirror a run until the parent waits, and each run that it names meanwhile once."""
    from zoo_mlflow.client import Store
    from zoo_mlflow.mirror import Mirror

    mirror, failed = None, list[str]()
    while not parent.waiting.is_set():
        try:
            mirror = mirror or Mirror(Store(timeouts), Path(parent.arguments[0]))
            mirror.update()
            while parent.more:
                failed.append(parent.more.popleft())
                if not sync(mirror.store, failed[-1:])["error"]:
                    failed.pop()
        except Exception as error:
            if isinstance(error, Unavailable) and parent.waiting.is_set():
                raise
            mirror = None  # The next one asks the store what arrived.
        gc.enable()
        parent.waiting.wait(FOLLOW_SECONDS)
    mirror = mirror or Mirror(Store(timeouts), Path(parent.arguments[0]))
    mirror.update()
    members = sync(mirror.store, [*failed, *parent.more])
    mirror.send_files()
    return {"error": members["error"]}


def sync(store: Store, folders: Sequence[str]) -> dict[str, Any]:
    """Mirror each run once. All have their status before any file goes."""
    from zoo_mlflow.mirror import Mirror

    gc.enable()
    errors, updated = [], []

    @contextlib.contextmanager
    def going_on() -> Iterator[None]:
        try:
            yield
        except Unavailable:
            raise
        except Exception as error:
            errors.append(describe(error))

    for folder in folders:
        with going_on():
            mirror = Mirror(store, Path(folder))
            updated.append((mirror, mirror.update()))
            mirror.forget_points()
    for mirror, row in updated:
        with going_on():
            row["files"] = mirror.send_files()
    return {"runs": [row for _, row in updated], "error": errors[0] if errors else None}


def fetch(timeouts: Timeouts, run_id: str, scratch: str, *near: str) -> dict[str, Any]:
    """Find a run's folder, or download its policy."""
    from zoo_mlflow.client import Store
    from zoo_mlflow.identity import find_or_download

    if (file := database_file()) and not file.exists():
        raise FileNotFoundError("there is no such store")
    return {"path": str(find_or_download(Store(timeouts), run_id, scratch, near))}


def watch(parent: Parent, timeouts: Timeouts) -> None:
    """Give up on silence. MLflow's own timeouts cover only some stores, and no trickle."""

    def note_error(record: logging.LogRecord) -> bool:
        errors = [each for each in record.args or () if isinstance(each, Exception)]
        timeouts.last_error = errors[0] if errors else timeouts.last_error
        return True

    # MLflow only logs why a database server refuses it, and tries again for minutes.
    logging.getLogger("mlflow.store.db.utils").addFilter(note_error)
    parent.waiting.wait()
    waiting_since = time.monotonic()
    while True:
        began, limit = timeouts.request
        waited = time.monotonic() - max(began, waiting_since)
        if waited > limit:
            error, silent = timeouts.last_error, f"MLflow at {public_name()} did not answer."
            parent.answer({"error": describe(error) if error else silent})
        if limit == math.inf and waited > NOTICE_SECONDS:
            notice = f"A transfer with MLflow at {public_name()} is under way."
            logging.getLogger("zoo").warning(notice)
        time.sleep(0.1)


def load_mlflow() -> None:
    """For a SQLite store, as if only `mlflow-skinny` were installed, which is much quicker."""
    hidden = [name for name in OPTIONAL if name not in sys.modules] if database_file() else []
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("zoo_mlflow.mirror")
        if hidden:
            importlib.import_module("mlflow.store.tracking.sqlalchemy_store")
    finally:
        for name in hidden:
            del sys.modules[name]


def main(task: str) -> None:
    """Do one task."""
    gc.disable()  # Until the store is open: MLflow starts with many objects, and little garbage.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows, Ctrl-C reaches this process too.
    parent = Parent()
    try:
        load_mlflow()  # Its time is not the store's silence.
        from zoo_mlflow.client import Store, Timeouts

        parent.asked.wait()
        if not parent.arguments:
            parent.answer({})
        timeouts = Timeouts(*TIMEOUTS[task])
        if database_file() is None:
            threading.Thread(target=watch, args=(parent, timeouts), daemon=True).start()
        if task == "follow":
            parent.answer(follow(parent, timeouts))
        if task == "sync":
            parent.answer(sync(Store(timeouts), parent.arguments))
        parent.answer(fetch(timeouts, *parent.arguments))
    except Exception as error:
        parent.answer({"error": describe(error)})


if __name__ == "__main__":
    main(sys.argv[1])

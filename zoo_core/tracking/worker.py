"""The tracking process. Lines of JSON come in, and one goes out."""

import contextlib
import gc
import json
import os
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from zoo_core.tracking.stores import address, database_file, public_name

FOLLOW_SECONDS = 5.0
PATIENCE = {"follow": 5.0, "sync": 15.0, "fetch": 15.0}
"""How long a remote store may stay silent once someone is waiting for it."""


def follow(folder: str, children: deque[str], waited_for: threading.Event) -> dict[str, Any]:
    """Mirror a run until its process closes our input, by finishing or by dying.

    `children` is a queue of runs that have ended, each to be mirrored once.
    """
    from zoo_core.tracking.mirror import Mirror, connect

    mirror = None
    while True:
        last = waited_for.is_set()
        try:
            mirror = mirror or Mirror(connect(), Path(folder))
            mirror.update()
            while children:
                Mirror(mirror.store, Path(children[0])).update()
                children.popleft()
        except Exception:
            if last:
                raise
            mirror = None  # The next one asks the store what arrived.
        if last:
            return {}
        gc.enable()
        waited_for.wait(FOLLOW_SECONDS)


def sync(folders: list[str]) -> dict[str, Any]:
    """Mirror each run once."""
    from zoo_core.tracking.mirror import Mirror, connect

    store = connect()
    gc.enable()
    return {"runs": [Mirror(store, Path(folder)).update() for folder in folders]}


def fetch(run_id: str, scratch: str) -> dict[str, Any]:
    """Find a run's folder, or download its policy."""
    from zoo_core.tracking.mirror import find_or_download

    return {"path": str(find_or_download(run_id, scratch))}


def answer(content: dict[str, Any]) -> None:
    """Reply and leave at once, whatever any thread is blocked on."""
    try:
        print("\n" + json.dumps(content), flush=True)
    finally:
        os._exit(0)


def give_up_on_silence(waited_for: threading.Event, patience: float) -> None:
    """MLflow's own timeouts cover only some stores, and not a server that trickles."""
    from zoo_core.tracking.mirror import Store

    waited_for.wait()
    began = time.monotonic()
    while time.monotonic() - max(began, Store.last_answer) < patience:
        time.sleep(0.1)
    answer({"error": f"MLflow at {public_name()} did not answer."})


def main(task: str) -> None:
    """Do one task."""
    gc.disable()  # Until the store is open: MLflow starts with many objects, and little garbage.
    os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
    arguments = json.loads(sys.stdin.readline())
    children, waited_for = deque[str](), threading.Event()

    def wait_for_parent() -> None:
        with contextlib.suppress(ValueError):  # It may die within a line.
            for line in sys.stdin:
                children.extend(json.loads(line))
        waited_for.set()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    try:
        import zoo_core.tracking.mirror  # noqa: F401 - its time is not the store's silence.

        if database_file() is None:
            watch = (waited_for, PATIENCE[task])
            threading.Thread(target=give_up_on_silence, args=watch, daemon=True).start()
        if task == "follow":
            answer(follow(arguments[0], children, waited_for))
        answer(sync(arguments) if task == "sync" else fetch(*arguments))
    except Exception as error:
        # The text of an error may quote the address, credentials and all.
        quotable = database_file() or address() == public_name()
        cause = str(error) if quotable else getattr(error, "error_code", type(error).__name__)
        if "API request to" in str(error):
            cause = "no usable answer"
        answer({"error": f"MLflow at {public_name()} failed: {cause.rstrip('.')}."})


if __name__ == "__main__":
    main(sys.argv[1])

"""Starts the tracking process, so that learning never waits for a store.

MLflow is never imported into the user's program. Every command loads this module, so it imports
what needs NumPy only where that is used.
"""

import atexit
import contextlib
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from zoo_core import InputError
from zoo_mlflow.stores import Destination, chosen_experiment, destination, read_link, write_link

ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
UNRELATED = ("KMP_", "OMP_", "TORCH", "MUJOCO_", "SDL_", "PYGAME_")
"""Variables that importing a learner or an environment sets."""

logger = logging.getLogger("zoo")


class Worker:
    """A running `zoo_mlflow.worker`. Without `arguments`, it waits for `send` to give them."""

    def __init__(self, task: str, arguments: Sequence[object], where: Destination) -> None:
        self.task, self.surroundings = task, (where, _variables())
        store = {"MLFLOW_TRACKING_URI": where.address, "MLFLOW_WORKSPACE": where.workspace}
        self.process = subprocess.Popen(
            # -P: a file such as mlflow.py in the working folder must not be imported.
            [sys.executable, "-P", "-m", "zoo_mlflow.worker", task],
            cwd=where.home,
            env=os.environ | ENVIRONMENT | store,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # It outlives Ctrl-C, to record the interruption.
        )
        if arguments:
            self.send(*arguments)

    def send(self, *arguments: object) -> None:
        """Give it a line. To `follow`, each line after the first names more runs to mirror.

        An empty one is the last.
        """
        line = json.dumps([str(each) for each in arguments]).encode() + b"\n"
        assert self.process.stdin is not None
        with contextlib.suppress(OSError):  # If it has ended, `finish` says why.
            self.process.stdin.write(line)
            self.process.stdin.flush()

    def finish(self) -> dict[str, Any]:
        """Let it do what remains, and give its answer. `error` says what went wrong."""
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        self.send()  # A process that was forked meanwhile may hold the pipe open.
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        answer = None
        try:
            with self.process.stdout as lines:
                for message in map(json.loads, lines):
                    if "notice" in message:
                        logger.warning(message["notice"])
                    else:
                        answer = dict(message)
        except KeyboardInterrupt:
            if self.task != "follow":
                self.process.kill()
            raise
        status = self.process.wait()
        died = {"error": f"The tracking process ended with status {status}."}
        return died if answer is None else answer


_spare: list[Worker] = []


@contextlib.contextmanager
def spare_worker() -> Iterator[None]:
    """Start one ahead, which `follow` may take within the block. It opens no store until then."""
    if _spare:
        yield
        return
    _spare.append(worker := Worker("follow", [], Destination.default()))
    try:
        yield
    finally:
        if _claim(worker):
            with worker.process:
                worker.process.kill()


def _variables() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if not name.startswith(UNRELATED)}


def _claim(worker: Worker) -> bool:
    """Whether it was still spare. Of several threads, only one gets it."""
    try:
        _spare.remove(worker)
    except ValueError:
        return False
    return True


def note_destination(folder: Path) -> None:
    """Remember the store and the experiment of a new run, for a `sync` from another shell."""
    from zoo_core.runs import CHECKPOINT

    if not (read_link(folder) or (folder / CHECKPOINT).exists()):
        with contextlib.suppress(OSError):  # The tracking process meets it too, and reports it.
            write_link(folder, experiment=chosen_experiment())


def follow(folder: Path) -> Worker | None:
    """Start to mirror a run as it goes on."""
    note_destination(folder)
    try:
        where = destination(folder)
    except InputError as error:
        logger.warning(f"{error} `zoo sync` then uploads what is new.")
        return None
    for worker in _spare.copy():  # The user's files may have chosen another store since.
        if worker.surroundings == (where, _variables()) and _claim(worker):
            worker.send(folder)
            return worker
    return Worker("follow", [folder], where)


def sync(folders: Sequence[Path]) -> dict[str, Any]:
    """Upload what MLflow lacks of these runs: `runs` has a row each, and `error` a failure."""
    stores: dict[Destination, list[Path]] = {}
    answers: list[dict[str, Any]] = []
    for folder in map(Path.resolve, folders):
        try:
            stores.setdefault(destination(folder), []).append(folder)
        except InputError as error:
            answers.append({"error": str(error)})
    answers += [Worker("sync", members, where).finish() for where, members in stores.items()]
    rows = [row for answer in answers for row in answer.get("runs", [])]
    return {"runs": rows, "error": next(filter(None, (a.get("error") for a in answers)), None)}


def fetch(run_id: str) -> Path:
    """The folder of an MLflow run if it is on this machine, and else a copy of its policy."""
    from zoo_core.runs import find_runs

    links = {folder: read_link(folder) for folder in find_runs(Path("runs").resolve())}
    near = [folder for folder, link in links.items() if link.get("run_id") == run_id]
    if len(near) == 1 and "place" in links[near[0]]:
        return near[0]
    scratch = tempfile.mkdtemp(prefix="zoo-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    answer = Worker("fetch", [run_id, scratch, *near], Destination.default()).finish()
    if not answer.get("error"):
        return Path(answer["path"])
    if len(near) == 1:
        return near[0]
    raise InputError(f"Could not get the MLflow run {run_id}. {answer['error']}")

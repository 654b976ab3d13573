"""MLflow mirrors each run folder, from a process of its own.

So learning never waits for a store, and MLflow is never imported into the user's program.
"""

import atexit
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo_core.errors import InputError
from zoo_core.tracking.stores import home_of, read_link

ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}


class Worker:
    """A running `zoo_core.tracking.worker`."""

    def __init__(self, task: str, arguments: Sequence[object], home: Path) -> None:
        self.process = subprocess.Popen(
            # -P: a file such as mlflow.py in the working folder must not be imported.
            [sys.executable, "-P", "-m", "zoo_core.tracking.worker", task],
            cwd=home,
            env=os.environ | ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # It outlives Ctrl-C, to record the interruption.
        )
        self.send(*arguments)

    def send(self, *arguments: object) -> None:
        """Give it a line. To `follow`, each line after the first names more runs to mirror."""
        line = json.dumps([str(each) for each in arguments]).encode() + b"\n"
        assert self.process.stdin is not None
        with contextlib.suppress(OSError):  # If it has ended, `finish` says why.
            self.process.stdin.write(line)
            self.process.stdin.flush()

    def finish(self) -> dict[str, Any]:
        """Let it do what remains, and give its answer. `error` says what went wrong."""
        output, _ = self.process.communicate()
        lines = output.splitlines()
        if self.process.returncode or not lines:
            return {"error": f"The tracking process ended with status {self.process.returncode}."}
        return dict(json.loads(lines[-1]))


def sync(folders: Sequence[Path]) -> dict[str, Any]:
    """Upload what MLflow lacks of these runs: `runs` has a row each, and `error` a failure."""
    homes: dict[Path, list[Path]] = {}
    for folder in folders:
        homes.setdefault(home_of(folder), []).append(folder.resolve())
    answers = [Worker("sync", members, home).finish() for home, members in homes.items()]
    errors = [answer["error"] for answer in answers if answer.get("error")]
    rows = [row for answer in answers for row in answer.get("runs", [])]
    return {"runs": rows, "error": errors[0] if errors else None}


def fetch(run_id: str) -> Path:
    """The folder of an MLflow run if it is on this machine, and else a copy of its policy."""
    from zoo_core.run import find_runs

    for folder in find_runs(Path("runs")):
        if read_link(folder).get("run_id") == run_id:
            return folder
    scratch = tempfile.mkdtemp(prefix="zoo-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    answer = Worker("fetch", [run_id, scratch], Path.cwd()).finish()
    if answer.get("error"):
        raise InputError(f"Could not get the MLflow run {run_id}. {answer['error']}")
    return Path(answer["path"])

"""Writes a run's metrics and checkpoints while it learns."""

import json
import os
import time
from collections.abc import Mapping

from zoo_core.arrays import Tree
from zoo_core.errors import InputError
from zoo_core.runs.folder import CHECKPOINT, METRICS, Run
from zoo_core.storage.files import load_tree, save_tree
from zoo_core.storage.migrations import Format

FLUSH_SECONDS = 1.0


def _with_inputs(checkpoint: dict[str, Tree]) -> dict[str, Tree]:
    """Version 1 knew only a log's episodes, and was never made before an evaluation."""
    episodes = checkpoint.pop("data")
    return checkpoint | {"inputs": {} if episodes is None else {"episodes": episodes}, "row": None}


FORMAT = Format("checkpoint", [_with_inputs])


def read_checkpoint(run: Run) -> Tree | None:
    """The latest checkpoint, if the run got as far as one."""
    path = run.path / CHECKPOINT
    return load_tree(path, FORMAT) if path.exists() else None


class Journal:
    """The files of an open run. Metrics written after the last checkpoint are dropped."""

    def __init__(self, run: Run, checkpoint: Tree | None) -> None:
        self.run = run
        self._lines: list[str] = []
        self._flushed = self.checkpointed = time.monotonic()
        kept = checkpoint["metrics_bytes"] if checkpoint else 0
        with (run.path / METRICS).open("ab") as file:
            if file.tell() < kept:
                raise InputError(f"{file.name} is damaged: it is shorter than at the checkpoint.")
            file.truncate(kept)

    def log(self, row: Mapping[str, float]) -> None:
        """Add a row of metrics; rows reach the disk in batches."""
        self._lines.append(json.dumps(row) + "\n")
        if time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self, durably: bool = False) -> int:
        """Write the waiting rows, and give the size of the file."""
        lines, self._lines, self._flushed = self._lines, [], time.monotonic()
        with (self.run.path / METRICS).open("ab") as file:
            file.write("".join(lines).encode())
            if durably:
                file.flush()
                os.fsync(file.fileno())
            return file.tell()

    def save_checkpoint(self, state: Mapping[str, Tree]) -> None:
        """Replace the checkpoint."""
        tree = {**state, "metrics_bytes": self.flush(durably=True)}
        save_tree(self.run.path / CHECKPOINT, tree, FORMAT)
        self.checkpointed = time.monotonic()

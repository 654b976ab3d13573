"""MLflow tracking, as a plugin on the run events."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from zoo_core.plugin import Command, hookimpl
from zoo_core.tracking import Worker, follow, note_destination

if TYPE_CHECKING:
    from zoo_core.training import Training

ONE_CORE_DELAY = 180.0
"""With no core to spare, MLflow starts only once that is a small share of the learning time."""

_workers: WeakKeyDictionary[Training, Worker | None] = WeakKeyDictionary()


@hookimpl
def zoo_commands() -> list[Command]:
    """The commands that talk to MLflow."""
    return [
        Command("ui", "zoo_core.cli.ui", "Open the MLflow UI on this folder's runs"),
        Command("sync", "zoo_core.cli.sync", "Upload what MLflow is missing of local runs"),
    ]


@hookimpl
def zoo_run_started(training: Training) -> None:
    """Start mirroring, on another core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if cores != 1:
        _follow(training)
    elif training.run.record["track"]:
        note_destination(training.run.path)


@hookimpl
def zoo_run_progress(training: Training) -> None:
    """Start mirroring a long run on a single core."""
    if training.learn_seconds > ONE_CORE_DELAY:
        _follow(training)


@hookimpl(trylast=True)
def zoo_run_finished(training: Training) -> None:
    """Wait for the last upload, which includes what other listeners added."""
    _follow(training)
    worker = _workers.pop(training, None)
    if worker and (error := worker.finish().get("error")):
        logging.getLogger("zoo").warning(
            f"{error} The run is whole in its folder; `zoo sync` uploads it later."
        )


def _follow(training: Training) -> None:
    run = training.run
    if run.record["track"] and training not in _workers:
        _workers[training] = follow(run.path)

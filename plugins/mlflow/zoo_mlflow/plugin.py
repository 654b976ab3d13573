"""MLflow tracking, as a plugin on the run events."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from zoo_core.plugin import Command, Link, hookimpl
from zoo_mlflow.stores import read_link
from zoo_mlflow.uploading import Worker, fetch, follow, note_destination, spare_worker, sync

if TYPE_CHECKING:
    from zoo_core import Run
    from zoo_core.training import Training

ONE_CORE_DELAY = 180.0
"""With no core to spare, MLflow starts only once that is a small share of the learning time."""

_workers: WeakKeyDictionary[Run, Worker | None] = WeakKeyDictionary()


@hookimpl
def zoo_commands() -> list[Command]:
    """The commands that talk to MLflow."""
    return [
        Command("ui", "zoo_mlflow.ui:main", "Open the MLflow UI on this folder's runs"),
        Command("sync", "zoo_mlflow.sync:main", "Upload what MLflow is missing of local runs"),
    ]


@hookimpl
def zoo_tracking_expected(cleanup: ExitStack) -> None:
    """Import MLflow on another core meanwhile, since that takes longer than a short run."""
    if _has_spare_core():
        cleanup.enter_context(spare_worker())


@hookimpl
def zoo_run_started(training: Training) -> None:
    """Start mirroring, on another core."""
    if _has_spare_core():
        _follow(training.run)
    elif training.run.record["track"]:
        note_destination(training.run.path)


@hookimpl
def zoo_run_progress(training: Training) -> None:
    """Start mirroring a long run on a single core."""
    if training.learn_seconds > ONE_CORE_DELAY:
        _follow(training.run)


@hookimpl(trylast=True)
def zoo_run_finished(training: Training) -> None:
    """Wait for the last upload, which includes what other listeners added."""
    _finish(training.run)


@hookimpl
def zoo_group_started(group: Run) -> None:
    """Mirror it beside its jobs."""
    _follow(group)


@hookimpl
def zoo_group_progress(group: Run, run: Run) -> None:
    """Nest the run in its group."""
    if worker := _workers.get(group):
        worker.send(run.path)


@hookimpl(trylast=True)
def zoo_group_finished(group: Run) -> None:
    """Wait for the last upload."""
    _finish(group)


@hookimpl
def zoo_runs_changed(runs: Iterable[Run]) -> None:
    """Upload the new files."""
    _warn(sync([run.path for run in runs])["error"])


@hookimpl
def zoo_find_run(name: str) -> Path | None:
    """The run with this MLflow id."""
    return fetch(name) if re.fullmatch("[0-9a-f]{32}", name) else None


@hookimpl
def zoo_run_link(folder: Path | None) -> Link:
    """Its MLflow id."""
    run_id = read_link(folder).get("run_id") if folder else None
    return Link("mlflow_run_id", run_id, "curves", f"zoo ui (MLflow run {run_id})")


def _has_spare_core() -> bool:
    return (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) != 1


def _follow(run: Run) -> None:
    if run.record["track"] and run not in _workers:
        _workers[run] = follow(run.path)


def _finish(run: Run) -> None:
    _follow(run)
    if worker := _workers.pop(run, None):
        _warn(worker.finish().get("error"))


def _warn(error: str | None) -> None:
    if error:
        advice = "The run is whole in its folder; `zoo sync` uploads it later."
        logging.getLogger("zoo").warning(f"{error} {advice}")

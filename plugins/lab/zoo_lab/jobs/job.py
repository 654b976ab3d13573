"""One run, as a worker does it. A job raises nothing: it returns what went wrong."""

import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle

from zoo_core import InputError, Run, resume, train
from zoo_core.errors import Diverged, ZooError
from zoo_core.runs import CONFIG, RECORD, RunLike, combine, config_text, load_config
from zoo_core.storage import write_atomically
from zoo_lab.jobs.files import Parcel, convert

# A job changes the working folder and the import path, which a worker's threads share.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Job:
    """A config for `zoo_core.train`, and its listeners."""

    options: Mapping[str, Any]
    listeners: Sequence[object] = ()


@dataclass(frozen=True)
class JobResult:
    """Why a job failed, if it did; and from another machine, the files of its run."""

    error: str | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)


def common_options(
    config: RunLike | Mapping[str, Any] | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The config that all jobs share. A saved config has a seed, and each job gets its own."""
    if "seed" in options:
        raise InputError("Each run gets a seed of its own. To choose how many, give seeds.")
    return combine(load_config(config), options) | {"seed": 0}


def run_here(job: Job, folder: Path) -> JobResult:
    """Train in the run's own folder, from its checkpoint if it has one."""
    try:
        if (folder / RECORD).exists():
            resume(folder, listeners=job.listeners, progress=False, **job.options)
        else:
            train(
                config=job.options, out=folder, track=False, listeners=job.listeners, progress=False
            )
    except (Exception, SystemExit) as error:
        if isinstance(error, Diverged) and error.run:
            error.run.update(diverged=True)
        return JobResult(str(error) if isinstance(error, ZooError) else repr(error))
    return JobResult()


def run_elsewhere(pickled_job: bytes, parcel: Parcel) -> JobResult:
    """Train in a scratch folder. The job is pickled, as opening it may import the parcel's code."""
    with _one_at_a_time, tempfile.TemporaryDirectory(prefix="zoo-") as scratch:
        folder, root = Path(scratch, "run").resolve(), Path(scratch, "files").resolve()
        with parcel.unpacked(root) as places:
            job: Job = cloudpickle.loads(pickled_job)
            options = {key: _moved(value, places, root) for key, value in job.options.items()}
            result = run_here(Job(options, job.listeners), folder)
        if (folder / RECORD).exists():
            _restore_paths(Run(folder), root)
        files = {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}
        return JobResult(result.error and result.error.replace(str(root), ""), files)


def _moved(value: Any, places: Mapping[str, str], root: Path) -> Any:
    """Absolute paths of the parcel's files, and of their folders, as they are on this worker."""
    if isinstance(value, Mapping):
        return {key: _moved(item, places, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, places, root) for item in value]
    if isinstance(value, str) and (call := re.fullmatch(r"(?s)(.+?\.py:\w+)(\(.*\))", value)):
        return _moved(call[1], places, root) + call[2]  # A wrapper with its arguments.
    if isinstance(value, str | Path) and Path(value).is_absolute() and len(Path(value).parts) > 1:
        path = Path(str(value).rpartition(":")[0] if ".py:" in str(value) else value)
        if any(Path(name).is_relative_to(path) for name in places):
            return type(value)(root.joinpath(*Path(value).parts[1:]))
    return value


def _restore_paths(run: Run, root: Path) -> None:
    """Make the record name the caller's files, so that the run can be used like any other."""
    record = convert(run.record, lambda v: v.replace(str(root), "") if isinstance(v, str) else v)
    run.update(**record | {"folder": None})  # No path here is relative to the scratch folder.
    write_atomically(run.path / CONFIG, config_text(run.config))

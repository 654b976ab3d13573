"""A parent folder and the jobs that fill it. A job whose run is already there is not done again."""

import contextlib
import logging
import os
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import loky
from tqdm import tqdm

from zoo_core import InputError, Run
from zoo_core.errors import Interrupted, ZooError
from zoo_core.registry import install_command, load_target, registry
from zoo_core.runs import RECORD, Meter, Signals, allow_own, counted, run_hooks, shown
from zoo_lab.arguments import require_count
from zoo_lab.jobs.files import Parcel
from zoo_lab.jobs.identity import CODE, Work
from zoo_lab.jobs.job import Job, JobResult, run_elsewhere, run_here

logger = logging.getLogger("zoo")
NEW_CODE = (
    "The installed code has changed since this work began, and its earlier runs are kept. For "
    "runs of the present code alone, choose another --out."
)


@dataclass(frozen=True)
class Placement:
    """Where jobs run and where their results go. None of it changes a result."""

    out: str | os.PathLike[str] | None = None
    jobs: int | None = None
    cluster: str | None = None
    track: bool = True
    progress: bool = True

    @property
    def width(self) -> int:
        """How many jobs to have under way: by default, one for each core."""
        return self.jobs or int(loky.cpu_count())


@dataclass(frozen=True)
class Outcome:
    """How a job ended. A job that could not start has no run."""

    name: str
    run: Run | None
    error: str | None = None

    @property
    def diverged(self) -> bool:
        """Whether the failure is the algorithm's own result, which another try would repeat."""
        return bool(self.run and self.error and self.run.record.get("diverged"))


def folder_name(text: str) -> str:
    """Safe as the name of a file, and different for different texts."""
    safe = re.sub(r"[^\w.=,+-]+", "-", text.rpartition("/")[2]).strip("-.")[:60]
    return safe if safe == text else f"{safe}-{zlib.crc32(text.encode()) % 16**4:04x}"


class JobRunner:
    """Hands jobs to an executor, and collects their runs."""

    def __init__(self, parent: Run, pool: Executor, parcel: Parcel | None, size: int) -> None:
        self.parent = parent
        self.size = size
        """How many runs the work has, as far as is known."""
        self.meter: Meter | None = None
        self.reused = self._collected = 0
        self._pool = pool
        self._parcel = parcel
        self._pending: dict[Future[JobResult], str] = {}
        self._ready: list[Outcome] = []
        self.hooks = run_hooks()

    def __len__(self) -> int:
        """The number of jobs whose outcome has not been collected."""
        return len(self._pending) + len(self._ready)

    def submit(self, name: str, job: Job) -> None:
        """Start a job, unless its folder has its result."""
        folder, run = self.parent.path / name, self._find(name)
        if run and (run.status == "finished" or run.record.get("diverged")):
            self.reused += 1
            self._ready.append(Outcome(name, run, run.record["error"]))
        elif self._parcel is None:
            self._pending[self._pool.submit(run_here, job, folder)] = name
        else:
            pickled = cloudpickle.dumps(job)
            self._pending[self._pool.submit(run_elsewhere, pickled, self._parcel)] = name

    def collect(self) -> Outcome:
        """Wait for the next job to end."""
        if self._ready:
            outcome = self._ready.pop(0)
        else:
            done, _ = wait(self._pending, return_when=FIRST_COMPLETED)
            outcome = self._receive(next(future for future in self._pending if future in done))
        if outcome.run:
            self._adopt(outcome.run)
        self._collected += 1
        if self.meter:
            self.meter.show(self._collected / self.size, f"runs={self._collected}/{self.size}")
        return outcome

    def run_all(self, jobs: Mapping[str, Job]) -> dict[str, Outcome]:
        """The outcome of each job, by its name."""
        for name, job in jobs.items():
            self.submit(name, job)
        outcomes = {each.name: each for each in (self.collect() for _ in jobs)}
        return {name: outcomes[name] for name in jobs}

    def conclude(self, result: Mapping[str, Any], error: str | None = None) -> None:
        """Record the result of the whole work."""
        findings = [result["verdict"], *self.parent.record["edits"]]
        self.parent.update(result=result, findings=findings, error=error)

    def _find(self, name: str) -> Run | None:
        return Run(self.parent.path / name) if (self.parent.path / name / RECORD).exists() else None

    def _receive(self, future: Future[JobResult]) -> Outcome:
        name = self._pending.pop(future)
        try:
            result = future.result()
        except Exception as error:
            cause = str(error) if isinstance(error, ZooError) else f"The worker was lost: {error!r}"
            result = JobResult(cause)
        if result.files:
            self._store(name, result.files)
        if result.error:
            with tqdm.external_write_mode(sys.stderr):
                logger.warning(f"{name} failed: {result.error}")
        return Outcome(name, self._find(name), result.error)

    def _store(self, name: str, files: Mapping[str, bytes]) -> None:
        """The folder appears whole or not at all."""
        folder = self.parent.path / name
        with tempfile.TemporaryDirectory(prefix=".arriving-", dir=self.parent.path) as scratch:
            (arriving := Path(scratch, "run")).mkdir()
            for file, content in files.items():
                (arriving / Path(file).name).write_bytes(content)
            if folder.exists():
                shutil.rmtree(folder)  # An unfinished try at the same job.
            arriving.rename(folder)
        if RECORD in files:
            allow_own(Run(folder))

    def _adopt(self, run: Run) -> None:
        links = {"parent": self.parent.record["id"], "track": self.parent.record["track"]}
        if any(run.record[key] != value for key, value in links.items()):
            run.update(**links)
        self.hooks.zoo_group_progress(group=self.parent, run=run)


@contextlib.contextmanager
def open_runner(title: str, work: Work, where: Placement, size: int) -> Iterator[JobRunner]:
    """Find or make the folder for this work of `size` jobs, and record how the work ends."""
    require_count(1 if where.jobs is None else where.jobs, "--jobs")
    command = work.about["command"]
    folder = Path(where.out or _default_folder(f"{command}-{folder_name(title)}", work))
    parcel = None if where.cluster is None else Parcel.of(work.files)
    signals = Signals()
    with contextlib.ExitStack() as last, contextlib.ExitStack() as stack:
        pool = stack.enter_context(_executor(where))
        parent = stack.enter_context(_parent(folder.expanduser(), work, where.track))
        stack.enter_context(signals.watching())
        runner = JobRunner(parent, pool, parcel, size)
        if where.progress:
            runner.meter = stack.enter_context(contextlib.closing(Meter(command)))
        parent.update(status="running", ended=None, error=None, track=where.track)
        runner.hooks.zoo_group_started(group=parent)
        last.callback(runner.hooks.zoo_group_finished, group=parent)
        try:
            yield runner
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt)
            status, cause = ("interrupted", None) if stopped else ("failed", str(error))
            with contextlib.suppress(OSError):
                parent.update(status=status, ended=time.time(), error=cause)
            if isinstance(error, Interrupted):
                error.message = "Interrupted. The same command will do what is missing."
            raise
        parent.update(status="failed" if parent.record["error"] else "finished", ended=time.time())
    for sentence in parent.record["edits"]:
        logger.warning(sentence)
    if runner.reused:
        logger.info(f"Reused {counted(runner.reused, 'finished run')} in {shown(parent.path)}.")


def _executor(where: Placement) -> contextlib.AbstractContextManager[Executor]:
    for executor in registry().executors.all():
        if executor.accepts(where.cluster):
            return load_target(executor.target)(where.cluster, where.width)  # type: ignore[no-any-return]
    advice = "Dask's are like tcp://host:8786, or a scheduler file that ends in .json."
    if "dask" not in registry().executors:
        advice = f"For Dask: {install_command('dask')}"
    raise InputError(f"No installed executor takes the address {where.cluster!r}. {advice}")


def _default_folder(stem: str, work: Work) -> Path:
    """Named by the work's identity, unless an earlier release began it under another name."""
    folder = Path("runs", f"{stem}-{work.identity[:8]}")
    others = [] if folder.exists() else sorted(Path("runs").glob(f"{stem}-{'?' * 8}/{RECORD}"))
    for run in (Run(each.parent) for each in others):
        if work.differences(run) == ([] if "hashes" in run.record else [CODE]):
            return run.path
    return folder


@contextlib.contextmanager
def _parent(folder: Path, work: Work, track: bool) -> Iterator[Run]:
    if not (folder / RECORD).exists():
        if folder.is_dir() and any(path.name != ".lock" for path in folder.iterdir()):
            raise InputError(f"{folder} already holds other files. Choose another --out.")
        config = {**work.about, "identity": work.identity}
        with Run.create(folder, folder.name, config, track) as run:
            run.update(hashes=work.hashes)
            allow_own(run)
            yield run
        return
    changed = work.differences(run := Run(folder))
    if others := [each for each in changed if each != CODE]:
        raise InputError(
            f"{folder} holds other work, which differs in its {' and '.join(others)}. "
            "Choose another --out."
        )
    with run.writing():
        if changed:
            run.update(hashes=work.hashes, edits=[NEW_CODE])
        yield run


def describe_failures(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """The failed jobs, as plain values."""
    failed = (each for each in outcomes if each.error)
    return [{"name": each.name, "error": each.error, "diverged": each.diverged} for each in failed]

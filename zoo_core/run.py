"""A run is a folder, and the folder is the source of truth."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import platform
import re
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from zoo_core.errors import InputError
from zoo_core.migrations import Format
from zoo_core.moving import relocated
from zoo_core.registry import registry
from zoo_core.storage import write_atomically

if TYPE_CHECKING:
    from zoo_core.policy import Policy

RECORD = "run.json"
CONFIG = "config.toml"
METRICS = "metrics.jsonl"
POLICY = "policy.safetensors"
CHECKPOINT = "checkpoint.safetensors"
GIVEN_POLICY = "given-{}.safetensors"
RESULT_KEYS = (
    *("steps", "iterations", "learn_seconds", "converged", "gamma"),
    *("return_mean", "return_std", "return_interval", "episodes", "value", "optimal_value"),
    *("scores", "dataset", "estimates"),
)
LIBRARIES = {"numpy", "scipy", "gymnasium", "torch", "numba", "sklearn"}


def _with_provenance(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 noted neither its folder nor its code's files, and pooled nothing of a log.

    It read a table without asking about time limits or outcomes, and split none at a gap.
    """
    config = record["config"] | ({"min_episodes": 1} if record["config"].get("dataset") else {})
    if (columns := config.get("columns")) is not None and _is_table(config.get("dataset") or ""):
        answers = {"time_limit": 0, "gaps": "keep", "ends": columns.get("ends") or "truncated"}
        config["columns"] = columns | answers
    return record | {"config": config, "folder": None, "sources": {}, "edits": []}


def _is_table(dataset: str) -> bool:
    """Version 1's only other log was a Minari folder, which takes no columns."""
    endings = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", ".npz", ".hdf5", ".h5")
    return dataset.lower().endswith(endings) or dataset.startswith("<python> ")


FORMAT = Format("run", [_with_provenance])


class Run:
    """A run folder. The keys of `result` are attributes too: `run.return_mean`, `run.steps`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.record: dict[str, Any] = {}
        self.reload()

    @classmethod
    @contextlib.contextmanager
    def create(
        cls, out: str | os.PathLike[str] | None, name: str, config: Mapping[str, Any], track: bool
    ) -> Iterator[Run]:
        """Open a new run in `out`, or under `runs/`, and be its only writer."""
        try:
            path = _free_folder(name) if out is None else Path(out).expanduser()
            refuse_occupied(path)
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make {error.filename}: {error.strerror}.") from error
        with _writing(path):
            refuse_occupied(path)
            record = {"format": "run", "version": FORMAT.version, "id": uuid.uuid4().hex}
            record |= {"status": "running", "started": time.time(), "ended": None, "error": None}
            record |= {"track": track, "parent": None, "versions": versions(), "config": config}
            record |= {"folder": str(path.resolve()), "code": {}, "sources": {}, "edits": []}
            record |= {"result": {}, "findings": []}
            write_atomically(path / RECORD, json.dumps(record, indent=1))
            yield cls(path)

    def reload(self) -> None:
        """Read the record again."""
        file = self.path / RECORD
        try:
            record = json.loads(file.read_bytes())
            FORMAT.check(file, record["version"])
            record = FORMAT.migrate(record, record["version"]) | {"version": FORMAT.version}
            if missing := {"id", "status", "config", "code", "result", "findings"} - set(record):
                raise ValueError(f"it has no {min(missing)}")
            self.made_in: str | None = record["folder"]
            if record["folder"] != str(self.path):
                named = {key: record[key] for key in ("config", "code")}
                record |= relocated(named, record["folder"], self.path) | {"folder": str(self.path)}
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{self.path} holds no run: {RECORD}: {error.strerror}.") from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{file} is damaged: {error}") from error
        self.record = record

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only process that writes this run."""
        with _writing(self.path):
            self.reload()
            for leftover in self.path.glob(".*.partial.*.safetensors"):
                leftover.unlink()
            yield

    def update(self, **changes: Any) -> None:
        """Change the record, on disk too."""
        self.record |= changes
        write_atomically(self.path / RECORD, json.dumps(self.record, indent=1))

    @property
    def name(self) -> str:
        """The folder's name."""
        return self.path.name

    @property
    def config(self) -> dict[str, Any]:
        """The resolved config, with the algorithm's own under `settings`."""
        return dict(self.record["config"])

    @property
    def status(self) -> str:
        """running, finished, failed, interrupted, or killed if its process died unannounced."""
        if self.record["status"] == "running":
            with contextlib.suppress(OSError), _lock(self.path).acquire(blocking=False):
                self.reload()
                if self.record["status"] == "running":
                    return "killed"
        return str(self.record["status"])

    @property
    def result(self) -> dict[str, Any]:
        """What `--json` prints. What does not apply is None."""
        from zoo_core.tracking.stores import read_link

        about = {"run": str(self.path), "status": self.status, "error": self.record["error"]}
        about |= {key: self.config.get(key) for key in ("algorithm", "mdp", "seed")}
        about |= dict.fromkeys(RESULT_KEYS) | self.record["result"]
        link = read_link(self.path)
        return about | {"findings": self.record["findings"], "mlflow_run_id": link.get("run_id")}

    @property
    def policy(self) -> Policy:
        """The saved policy."""
        from zoo_core.loading import load_policy

        return load_policy(self)

    def metrics(self) -> list[dict[str, float]]:
        """A row for each iteration so far."""
        rows: dict[int, dict[str, float]] = {}
        with contextlib.suppress(FileNotFoundError), (self.path / METRICS).open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):  # A killed run may leave half a line.
                    row = json.loads(line)
                    rows.setdefault(row["iteration"], {}).update(row)
        return list(rows.values())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "record" or name not in (result := self.result):
            raise AttributeError(f"a run has no {name!r}")
        return result[name]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __str__(self) -> str:
        from zoo_core.summary import run_summary

        return run_summary(self)


def refuse_occupied(path: Path) -> None:
    """Never write over a run, or over files that a run would replace."""
    if (path / RECORD).exists():
        raise InputError(
            f"{path} already holds a run. Choose another --out, or continue it: zoo resume {path}"
        )
    for pattern in (CONFIG, METRICS, POLICY, CHECKPOINT, GIVEN_POLICY.format("*")):
        for file in path.glob(pattern):
            raise InputError(f"{path} already holds a {file.name}. Choose another --out.")


def find_runs(root: Path) -> Iterator[Path]:
    """The run folders at or under `root`, outer ones first."""
    for folder, inner, files in os.walk(root):
        skip = "pyvenv.cfg" in files
        inner[:] = sorted(n for n in inner if not skip and not n.startswith("."))
        # MLflow's copy of a run has the record too.
        if RECORD in files and (CHECKPOINT in files or Path(folder).name != "artifacts"):
            yield Path(folder)


def versions() -> dict[str, str]:
    """Of Python, the plugins, and the numerical libraries that are in use."""
    found = {plugin.distribution: plugin.version for plugin in registry().plugins}
    for module in sorted(LIBRARIES & set(sys.modules)):
        name = "scikit-learn" if module == "sklearn" else module
        found[name] = metadata.version(name)
    return {"python": platform.python_version(), **found}


def finite_json(value: Any) -> Any:
    """Strict JSON has no infinity and no NaN: they become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: finite_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _free_folder(name: str) -> Path:
    stem = re.sub(r"[^\w.]+", "-", name).strip("-.")[:100]
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()  # Atomic, so runs that start at once get a folder each.
            return path
    raise AssertionError


def _lock(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path / ".lock")


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    lock = _lock(path)
    try:
        lock.acquire(timeout=1)  # A reader of the status holds it for a moment.
    except filelock.Timeout:
        raise InputError(f"Another process is writing the run in {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot write in {path}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()

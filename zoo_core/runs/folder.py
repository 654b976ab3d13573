"""A run is a folder, and the folder is the source of truth."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from zoo_core.errors import InputError
from zoo_core.registry import registry
from zoo_core.runs.record import FORMAT, RECORD, relocated, versions
from zoo_core.runs.summary import run_summary
from zoo_core.storage.code import IN_MEMORY
from zoo_core.storage.files import write_atomically
from zoo_core.storage.parts import Code

if TYPE_CHECKING:
    from zoo_core.policy import Policy

CONFIG = "config.toml"
METRICS = "metrics.jsonl"
POLICY = "policy.safetensors"
CHECKPOINT = "checkpoint.safetensors"
GIVEN_POLICY = "given-{}.safetensors"
RESULT_KEYS = (
    *("steps", "iterations", "learn_seconds", "converged", "gamma"),
    *("return_mean", "return_std", "return_interval", "episodes", "value", "optimal_value"),
    *("scores", "dataset", "estimates", "stopped_by", "goal", "best", "sampling", "eval_mdp"),
    *("length_mean", "info", "baselines"),
)


class Run:
    """A run folder. The keys of `result` are attributes too: `run.return_mean`, `run.steps`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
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
        self.record: dict[str, Any] = record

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
        about = {"run": str(self.path), "status": self.status, "error": self.record["error"]}
        about |= {key: self.config.get(key) for key in ("algorithm", "mdp", "seed")}
        about |= dict.fromkeys(RESULT_KEYS) | self.record["result"]
        return about | {"findings": self.record["findings"]} | link_values(self.path)

    @property
    def policy(self) -> Policy:
        """The saved policy."""
        return self.load_policy()

    def load_policy(self, **code: Code) -> Policy:
        """The saved policy, with these functions in place of those that the run names."""
        # Here, since they load Gymnasium, which a tracker that only reads records does not need.
        from zoo_core.runs.permission import require_allowed
        from zoo_core.runs.policy_file import read_policy

        if not (self.path / POLICY).exists():
            raise InputError(f"{self.path} has no policy yet: its status is {self.status}.")
        recorded = {role: name for role, name in self.code.items() if role not in code}
        require_allowed(self, recorded.values())
        return read_policy(self.path / POLICY, recorded | code)

    @property
    def code(self) -> dict[str, str]:
        """The user's functions that the run called, by role, where they can be found again."""
        return {role: name for role, name in self.record["code"].items() if IN_MEMORY not in name}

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
        links = registry().manager.hook.zoo_run_link(folder=self.path)
        return run_summary(self.result, self.config.get("dataset"), links)


def link_values(folder: Path | None) -> dict[str, str | None]:
    """What trackers call a run."""
    return {link.key: link.value for link in registry().manager.hook.zoo_run_link(folder=folder)}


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


def _writing(path: Path) -> contextlib.AbstractContextManager[object]:
    try:
        return _lock(path).acquire(timeout=1)  # A reader of the status holds it for a moment.
    except filelock.Timeout:
        raise InputError(f"Another process is writing the run in {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot write in {path}: {error.strerror}.") from error

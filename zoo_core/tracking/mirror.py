"""Copies a run folder into MLflow. Doing so twice adds nothing twice."""

import contextlib
import json
import os
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import filelock
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.tracking.client import MlflowClient

from zoo_core.run import CONFIG, METRICS, POLICY, RECORD, Run
from zoo_core.storage import replacing, write_atomically
from zoo_core.tracking.stores import LINK, address, database_file, public_name, read_link

STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED"}
BATCH = 900
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
"""Without it the UI opens on its pages for language models, which show no runs."""
ARTIFACTS = (CONFIG, RECORD, METRICS, POLICY, "report.html")


class Store:
    """A client that notes when the store last answered."""

    last_answer: ClassVar[float] = 0.0

    def __init__(self) -> None:
        self.client = MlflowClient(address())
        self.experiment = ""

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            result = getattr(self.client, method)(*arguments, **options)
            Store.last_answer = time.monotonic()
            return result

        return call

    def find(self, zoo_id: str) -> Any:
        """The mirror of the run with this id, if there is one."""
        query = f"tags.`zoo.id` = '{re.sub('[^0-9a-f]', '', zoo_id)}'"
        return next(iter(self.search_runs([self.experiment], query, ViewType.ALL)), None)


def connect() -> Store:
    """Open the store and the experiment, making them if need be."""
    file = database_file()
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{file}.lock") if file else contextlib.nullcontext():
        if file and not file.exists():
            with replacing(file) as temporary:  # A half-made database would never open again.
                MlflowClient(f"sqlite:///{os.path.relpath(temporary)}").search_experiments()
        elif file:  # MLflow would retry a damaged file for minutes.
            with contextlib.closing(sqlite3.connect(file, timeout=20)) as database:
                database.execute("pragma schema_version")
        store = Store()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "zoo"
        if (experiment := store.get_experiment_by_name(name)) is None:
            artifacts = (file.parent / "mlartifacts").as_uri() if file else None
            with contextlib.suppress(MlflowException):  # Another run may have been quicker.
                store.create_experiment(name, artifacts, EXPERIMENT_TAGS)
            experiment = store.get_experiment_by_name(name)
        if experiment.lifecycle_stage == "deleted":
            raise MlflowException(f"the experiment {name!r} is deleted", "INVALID_STATE")
        store.experiment = experiment.experiment_id
    return store


class Mirror:
    """One run's copy in a store."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store = store
        self.run = Run(folder)
        self._offset = 0
        self._points: Counter[str] = Counter()
        self._newest: dict[str, tuple[float, int, int]] = {}
        self._link: dict[str, Any] = {}

    def update(self) -> dict[str, Any]:
        """Upload what is missing, and say what that was."""
        with filelock.FileLock(self.run.path / ".tracking.lock"):
            self.run.reload()
            status, points, files = self.run.status, 0, []
            if read_link(self.run.path) != self._link or not self._link:
                self._attach()
            if not self._deleted:
                points = self._send_metrics(ended=status != "running")
                files = self._send_files(ended=status != "running")
                self._send_state(status)
            self._link = self._link | {"points": self._link["points"] + points}
            write_atomically(self.run.path / LINK, json.dumps(self._link, indent=1))
        about = {"run": str(self.run.path), "mlflow_run_id": self._id, "status": status}
        return about | {"points": points, "files": files}

    def _attach(self) -> None:
        store, record, link = self.store, self.run.record, read_link(self.run.path)
        remote = None
        if link.get("store") == public_name():  # It may have been moved to another experiment.
            with contextlib.suppress(MlflowException):
                remote = store.get_run(link["run_id"])
        remote = remote or store.find(record["id"])
        if remote is None:
            tags = {"zoo.id": record["id"]}
            if parent := record["parent"] and store.find(record["parent"]):
                tags["mlflow.parentRunId"] = parent.info.run_id
            started = int(record["started"] * 1000)
            remote = store.create_run(store.experiment, started, tags, self.run.name)
        self._id, self._status = remote.info.run_id, remote.info.status
        self._tags, self._deleted = dict(remote.data.tags), remote.info.lifecycle_stage != "active"
        self._params = set(remote.data.params)
        self._sent = {
            (point.key, point.step)
            for key in remote.data.metrics
            for point in store.get_metric_history(self._id, key)
        }
        files = link.get("files", {}) if link.get("run_id") == self._id else {}
        self._link = {"store": public_name(), "run_id": self._id, "files": files}
        self._link["points"] = len(self._sent)
        write_atomically(self.run.path / LINK, json.dumps(self._link, indent=1))

    def _send_metrics(self, ended: bool) -> int:
        points = list(self._new_points())
        if ended:
            result, step = self.run.record["result"], self.run.record["result"].get("iterations", 0)
            numbers = {k: v for k, v in _flat(result).items() if type(v) in (int, float)}
            now = int(time.time() * 1000)
            points += [Metric(_key(key), *point) for key, point in self._newest.items()]
            points += [Metric(_key(key), value, now, step) for key, value in numbers.items()]
        missing = {(p.key, p.step): p for p in points if (p.key, p.step) not in self._sent}
        batch = list(missing.values())
        for start in range(0, len(batch), BATCH):
            self.store.log_batch(self._id, metrics=batch[start : start + BATCH])
        self._sent.update(missing)
        return len(batch)

    def _new_points(self) -> Iterator[Metric]:
        """The first 1,000 points of each curve, then every tenth until 10,000, and so on."""
        with contextlib.suppress(FileNotFoundError), (self.run.path / METRICS).open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                row = json.loads(line)
                step = row.pop("iteration")
                when = int(1000 * (self.run.record["started"] + row["seconds"]))
                for key, value in row.items():
                    self._points[key] = count = self._points[key] + 1
                    self._newest[key] = (value, when, step)
                    if count % 10 ** max(len(str(count)) - 3, 0) == 0:
                        yield Metric(_key(key), value, when, step)

    def _send_files(self, ended: bool) -> list[str]:
        sent = []
        for path in (self.run.path / name for name in ARTIFACTS):
            if ended and path.is_file():
                signature = [path.stat().st_size, path.stat().st_mtime_ns]
                if self._link["files"].get(path.name) != signature:
                    self.store.log_artifact(self._id, str(path))
                    self._link["files"][path.name] = signature
                    sent.append(path.name)
        return sent

    def _send_state(self, status: str) -> None:
        record, config = self.run.record, self.run.config
        values = _flat(config.pop("settings", {})) | _flat(config)
        values = {_key(k): str(v)[:6000] for k, v in values.items() if v not in (None, [], {})}
        params = [Param(key, value) for key, value in values.items() if key not in self._params]
        for start in range(0, len(params), 100):
            self.store.log_batch(self._id, params=params[start : start + 100])
        self._params.update(values)
        tags = {f"version.{_key(name)}": version for name, version in record["versions"].items()}
        # A resume may extend the budget, and params cannot change.
        tags |= {f"zoo.{key}": values[key] for key in ("steps", "iterations") if key in values}
        tags |= {"zoo.folder": str(self.run.path), "zoo.status": status}
        tags["zoo.findings"] = " ".join([record["error"] or "", *record["findings"]]).strip()[:5000]
        if changed := [
            RunTag(key, text) for key, text in tags.items() if self._tags.get(key) != text
        ]:
            self.store.log_batch(self._id, tags=changed)
            self._tags |= tags
        wanted = STATUS.get(status, "KILLED")
        if wanted == "RUNNING" != self._status:
            self.store.update_run(self._id, wanted)
        elif wanted != "RUNNING" and (wanted != self._status or changed):
            self.store.set_terminated(
                self._id, wanted, int((record["ended"] or time.time()) * 1000)
            )
        self._status = wanted


def find_or_download(run_id: str, scratch: str) -> Path:
    """A run's own folder, if it is here and knows this id. Otherwise only its policy file."""
    file = database_file()
    if file and not file.exists():
        raise FileNotFoundError("there is no such store")
    store = Store()
    folder = Path(store.get_run(run_id).data.tags.get("zoo.folder", scratch))
    if read_link(folder).get("run_id") == run_id:
        return folder
    return Path(store.download_artifacts(run_id, POLICY, scratch))


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat |= _flat(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def _key(name: str) -> str:
    """One key that MLflow dislikes would lose its whole batch."""
    parts = re.sub(r"[^\w.\-/ ]", "_", name)[:250].split("/")
    return "/".join(part.lstrip(".") or "_" for part in parts)

"""Copies a run folder into MLflow. Doing so twice adds nothing twice."""

import contextlib
import json
import logging
import math
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from zoo_core import InputError, Run
from zoo_core.errors import CannotWrite
from zoo_core.runs import CONFIG, METRICS, POLICY, RECORD
from zoo_mlflow.client import Store
from zoo_mlflow.failures import Unavailable
from zoo_mlflow.identity import belongs, find_mirror, identifying_tags
from zoo_mlflow.privacy import NOT_POOLED, REPORT, is_unpooled, shareable_file, shareable_record
from zoo_mlflow.stores import group_of, read_link, write_link

STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED"}
BATCH = 900
POINT_BYTES = 100
ARTIFACTS = (CONFIG, RECORD, METRICS, REPORT, POLICY)


class Mirror:
    """One run's copy in a store."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store = store
        self.run = Run(folder)
        self.remote: Any = None
        """The MLflow run, as it was when it was found."""
        self._offset = 0
        self._points: Counter[str] = Counter()
        self._newest: dict[str, tuple[float, int, int]] = {}
        self._link: dict[str, Any] = {}

    def update(self) -> dict[str, Any]:
        """Upload the missing parameters, status and points, and say what that was."""
        with self._attached():
            status, points = self.run.status, 0
            if self.remote.info.lifecycle_stage == "active":
                record = shareable_record(self.run)
                self._send_state(record, status)
                points = self._send_metrics(record, ended=status != "running")
            if points:
                self._remember(points=len(self._sent))
        about = {"run": str(self.run.path), "mlflow_run_id": self._id, "status": status}
        return about | {"points": points, "files": []}

    def forget_points(self) -> None:
        """Free the memory that only `update` needs, when it will not be called again."""
        del self._sent

    def send_files(self) -> list[str]:
        """Upload the files that have changed, if the run has ended, and give their names."""
        with self._attached():
            if self.run.status == "running" or self.remote.info.lifecycle_stage != "active":
                return []
            sent, refusals = [], []
            for name in ARTIFACTS:
                try:
                    sent += [name] * self._send_file(self.run.path / name)
                except Unavailable:
                    raise
                except Exception as error:  # One file that is too large must not stop the policy.
                    refusals.append(error)
            if POLICY in sent and is_unpooled(self.run):
                logging.getLogger("zoo").warning(NOT_POOLED)
            if refusals:
                raise refusals[0]
            return sent

    @contextlib.contextmanager
    def _attached(self) -> Iterator[None]:
        """Be the only process that uploads this folder, and know what its mirror has."""
        self.run.reload()  # The lock would make a folder again that was removed.
        lock = filelock.FileLock(self.run.path / ".tracking.lock")
        try:
            with self.store.timeouts.allowing(math.inf):  # Its holder has limits of its own.
                lock.acquire()
        except OSError as error:
            raise CannotWrite(error.errno, error.strerror, str(self.run.path)) from error
        try:
            self.run.reload()
            if (link := read_link(self.run.path)) != self._link or not link:
                self._attach(link)
            yield
        finally:
            lock.release()

    def _remember(self, **changes: Any) -> None:
        self._link = write_link(self.run.path, **(self._link | changes))

    def _attach(self, link: Mapping[str, Any]) -> None:
        self.remote = remote = find_mirror(self.store, self.run, link, self._parent)
        self._id, self._status = remote.info.run_id, remote.info.status
        self._tags, self._params = dict(remote.data.tags), set(remote.data.params)
        self._sent = {
            (point.key, point.step)
            for key in remote.data.metrics
            for point in self.store.get_metric_history(self._id, key, size=BATCH * POINT_BYTES)
        }
        self._link = {"experiment": {"id": remote.info.experiment_id}, "run_id": self._id}
        files = link.get("files", {}) if link.get("run_id") == self._id else {}
        self._remember(files=files, points=len(self._sent))

    def _parent(self) -> Any:
        """The MLflow run of the group that holds this run."""
        if (group := group_of(self.run.path)) is None:
            return None
        if run_id := read_link(group).get("run_id"):
            with contextlib.suppress(MlflowException):  # The link may be of another store.
                if belongs(remote := self.store.get_run(run_id), group):
                    return remote
        (mirror := Mirror(self.store, group)).update()
        return mirror.remote

    def _send_state(self, record: Mapping[str, Any], status: str) -> None:
        config = dict(record["config"])
        values = _flat(config.pop("settings", {})) | _flat(config)
        values = {_key(k): str(v)[:6000] for k, v in values.items() if v not in (None, [], {})}
        params = [Param(key, value) for key, value in values.items() if key not in self._params]
        tags = {f"version.{_key(name)}": version for name, version in record["versions"].items()}
        # A resume may extend the budget, and params cannot change.
        tags |= {f"zoo.{key}": values[key] for key in ("steps", "iterations") if key in values}
        tags |= identifying_tags(self.run) | {"zoo.status": status}
        findings = dict.fromkeys([*filter(None, [record["error"]]), *record["findings"]])
        tags["zoo.findings"] = " ".join(findings)[:5000]
        changed = [RunTag(key, text) for key, text in tags.items() if self._tags.get(key) != text]
        if params or changed:
            self.store.log_batch(self._id, params=params, tags=changed)
            self._params.update(values)
            self._tags |= tags
        wanted = STATUS.get(status, "KILLED")
        if wanted == "RUNNING" != self._status:
            self.store.update_run(self._id, wanted)
        elif wanted != "RUNNING" and (wanted != self._status or changed):
            ended = int((record["ended"] or time.time()) * 1000)
            self.store.set_terminated(self._id, wanted, ended)
        self._status = wanted

    def _send_metrics(self, record: Mapping[str, Any], ended: bool) -> int:
        points = list(self._new_points())
        if ended:
            result, step = record["result"], record["result"].get("iterations", 0)
            numbers = {k: v for k, v in _flat(result).items() if type(v) in (int, float)}
            points += [Metric(_key(key), *point) for key, point in self._newest.items()]
            now = int(time.time() * 1000)
            points += [Metric(_key(key), value, now, step) for key, value in numbers.items()]
        missing = {(p.key, p.step): p for p in points if (p.key, p.step) not in self._sent}
        points = list(missing.values())
        for start in range(0, len(points), BATCH):
            batch = points[start : start + BATCH]
            self.store.log_batch(self._id, metrics=batch, size=POINT_BYTES * len(batch))
        self._sent.update(missing)
        return len(points)

    def _new_points(self) -> Iterator[Metric]:
        """The first 1,000 points of each curve, then every tenth until 10,000, and so on."""
        with contextlib.suppress(FileNotFoundError), (self.run.path / METRICS).open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                try:
                    row = json.loads(line)
                except ValueError as error:
                    raise InputError(f"{file.name} is damaged: {error}") from error
                step = row.pop("iteration")
                when = int(1000 * (self.run.record["started"] + row["seconds"]))
                for key, value in row.items():
                    self._points[key] = count = self._points[key] + 1
                    self._newest[key] = (value, when, step)
                    if count % 10 ** max(len(str(count)) - 3, 0) == 0:
                        yield Metric(_key(key), value, when, step)

    def _send_file(self, path: Path) -> bool:
        if not path.is_file():
            return False
        signature = [path.stat().st_size, path.stat().st_mtime_ns]
        if self._link["files"].get(path.name) == signature:
            return False
        if (content := shareable_file(self.run, path.name)) is None:
            return False
        # From a copy, since a resume may replace the file during a long upload.
        with tempfile.TemporaryDirectory(prefix="zoo-") as scratch:
            (copy := Path(scratch, path.name)).write_bytes(content)
            self.store.log_artifact(self._id, str(copy), size=len(content))
        self._remember(files=self._link["files"] | {path.name: signature})
        return True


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

"""Which MLflow run belongs to which folder."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from zoo_core import Run
from zoo_core.runs import POLICY
from zoo_mlflow.client import Store
from zoo_mlflow.places import is_copy, place, run_id_in
from zoo_mlflow.stores import chosen_experiment, public_name, read_link


def identifying_tags(run: Run) -> dict[str, str]:
    """By these a folder knows its mirror. Its copies have the same id and another place."""
    return {"zoo.id": run.record["id"], "zoo.folder": str(run.path), "zoo.place": place(run.path)}


def belongs(remote: Any, folder: Path) -> bool:
    """Whether the MLflow run mirrors this folder, wherever it was before."""
    tags = remote.data.tags
    return tags.get("zoo.id") == run_id_in(folder) and not is_copy(
        folder, tags.get("zoo.folder"), tags.get("zoo.place")
    )


def find_mirror(store: Store, run: Run, link: Mapping[str, Any], group: Callable[[], Any]) -> Any:
    """The folder's MLflow run, which is made if there is none. `group` gives its parent run."""
    linked = _linked(store, link)
    if linked and belongs(linked, run.path):
        return linked
    copy, parent = bool(linked or link.get("copy")), group()
    planned = link.get("experiment") if link.get("store") == public_name() else None
    new = not copy and "run_id" not in link and (parent or planned is not None)
    # Where the link is lost or is of another store, the mirror may be in any experiment.
    if not new and (found := _search(store, run, _all_experiments(store), copy)):
        return found
    tags = identifying_tags(run)
    if parent:
        experiment, tags["mlflow.parentRunId"] = parent.info.experiment_id, parent.info.run_id
    elif copy:
        original = {"id": linked.info.experiment_id} if linked else planned
        experiment = store.experiment(chosen_experiment() or original or {})
    else:
        experiment = _planned_experiment(store, planned)
    started = int(run.record["started"] * 1000)
    # A request may have made the run although it seemed to fail, so each try looks first.
    return store.call(
        lambda: (
            _search(store, run, [experiment], copy)
            or store.client.create_run(experiment, started, tags, run.name)
        )
    )


def find_or_download(store: Store, run_id: str, scratch: str, near: Sequence[str]) -> Path:
    """A run's own folder, if it is here and knows this id. Otherwise only its policy file."""
    remote = store.get_run(run_id)
    for folder in map(Path, [remote.data.tags.get("zoo.folder", scratch), *near]):
        if read_link(folder).get("run_id") == run_id and belongs(remote, folder):
            return folder
    return Path(store.download_artifacts(run_id, POLICY, scratch))


def _linked(store: Store, link: Mapping[str, Any]) -> Any:
    try:
        return store.get_run(link["run_id"]) if "run_id" in link else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST" and link.get("store") == public_name():
            raise
        return None


def _all_experiments(store: Store) -> list[str]:
    return [each.experiment_id for each in store.search_experiments(size=10**5)]


def _search(store: Store, run: Run, experiments: Sequence[str], copy: bool) -> Any:
    query = f"tags.`zoo.id` = '{re.sub('[^0-9a-f]', '', run.record['id'])}'"
    found = [
        remote
        for start in range(0, len(experiments), 100)
        for remote in store.search_runs(experiments[start : start + 100], query, ViewType.ALL)
    ]
    ours, tags = [each for each in found if belongs(each, run.path)], identifying_tags(run)
    for key in ("zoo.place", "zoo.folder"):
        for remote in ours:
            if remote.data.tags.get(key) == tags[key]:
                return remote
    return ours[0] if ours and len(found) == 1 and not copy else None


def _planned_experiment(store: Store, planned: Mapping[str, str] | None) -> str:
    """The one that was chosen when the run began, or else the one that is chosen now."""
    try:
        return store.experiment(planned or chosen_experiment())
    except MlflowException:
        if not planned or chosen_experiment() in ({}, planned):
            raise
        return store.experiment(chosen_experiment())

"""Which MLflow store is meant, and a run folder's link to its mirror there."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from zoo_core import InputError
from zoo_mlflow.places import is_copy, place, run_id_in

LINK = "tracking.json"
LINK_TYPES = dict.fromkeys(("store", "workspace", "run_id", "folder", "place"), str) | {
    "experiment": dict,
    "files": dict,
    "points": int,
}
DATABASE = "mlflow.db"


class Destination(NamedTuple):
    """The working folder of a tracking process, and the store that it opens there."""

    home: Path
    address: str
    workspace: str

    @classmethod
    def default(cls) -> "Destination":
        """What the user has chosen now."""
        return cls(Path.cwd(), address(), os.environ.get("MLFLOW_WORKSPACE", ""))


def address() -> str:
    """The store's URI. It may hold credentials, so it goes to MLflow and nowhere else."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{DATABASE}"


def database_file() -> Path | None:
    """The store's file, if it is SQLite."""
    uri = address()
    path = uri.removeprefix("sqlite:///").partition("?")[0]
    return Path(path).resolve() if uri.startswith("sqlite:///") else None


def public_name() -> str:
    """The store without its credentials."""
    if file := database_file():
        return str(file)
    return re.sub(r"[?#;].*", "", re.sub(r"(?s)^([\w+.-]+://)?.*@", r"\1", address()))


def chosen_experiment() -> dict[str, str]:
    """The `id` that `mlflow.set_experiment` exports, or else the user's `name`, or nothing."""
    for key in ("id", "name"):
        if value := os.environ.get(f"MLFLOW_EXPERIMENT_{key.upper()}"):
            return {key: value}
    return {}


def read_link(folder: Path) -> dict[str, Any]:
    """Where the run goes, and once it is mirrored its `run_id` and what was uploaded.

    The link of a copied folder says `copy`, and has nothing of the original's mirror.
    """
    try:
        saved = dict(json.loads((folder / LINK).read_bytes()))
        link: dict[str, Any] = {k: v for k, v in saved.items() if type(v) is LINK_TYPES.get(k)}
        if is_copy(folder.resolve(), link.get("folder"), link.get("place")):
            kept = link.keys() - {"run_id", "files", "points"}
            return {key: link[key] for key in kept} | {"copy": True}
    except (OSError, ValueError, TypeError, RecursionError):
        return {}  # The mirror is found again by the run's id.
    return link


def write_link(folder: Path, /, **fields: Any) -> dict[str, Any]:
    """Tie the folder to the present store."""
    from zoo_core.storage import write_atomically

    link = {"store": public_name(), "workspace": os.environ.get("MLFLOW_WORKSPACE", "")}
    link |= fields | {"folder": str(folder), "place": place(folder)}
    write_atomically(folder / LINK, json.dumps(link, indent=1))
    return link


def group_of(folder: Path) -> Path | None:
    """The comparison or tuning whose folder holds this run."""
    from zoo_core import Run

    parent = Run(folder).record.get("parent")
    return folder.parent if parent and run_id_in(folder.parent) == parent else None


def destination(folder: Path) -> Destination:
    """The store that the user names, or else the one that the run already has."""
    default, link = Destination.default(), read_link(folder)
    if not link and (group := group_of(folder)):
        return destination(group)
    store = link.get("store")
    linked = default._replace(workspace=link.get("workspace", default.workspace))
    if not store or os.environ.get("MLFLOW_TRACKING_URI"):
        return linked if store == public_name() else default
    # A link that came from someone else must not choose who gets this user's token.
    own = link.get("place") == place(folder)
    if Path(store).is_absolute() and not Path(store).is_dir():
        file = _database_of(folder, link)
        if file and (own or file.name == DATABASE):
            return linked._replace(home=file.parent, address=f"sqlite:///{file.name}")
        return default
    if own:
        return linked._replace(address=store)
    if link.get("copy"):
        return default
    raise InputError(f"{folder} is tracked at {store}: set MLFLOW_TRACKING_URI to that address.")


def _database_of(folder: Path, link: dict[str, Any]) -> Path | None:
    """The linked file, or the one that was moved or copied together with the folder."""
    file, old = Path(link["store"]), Path(link.get("folder", folder))
    files = [file]
    if old.is_relative_to(file.parent):
        steps_up = [".."] * len(old.relative_to(file.parent).parts)
        beside = folder.joinpath(*steps_up, file.name).resolve()
        files = [beside, file] if link.get("copy") else [file, beside]
    return next((each for each in files if each.is_file()), None)

"""Which MLflow store is meant, and a run folder's link to its mirror there."""

import json
import os
import re
from pathlib import Path
from typing import Any

LINK = "tracking.json"
DATABASE = "mlflow.db"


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


def read_link(folder: Path) -> dict[str, Any]:
    """`store`, `run_id` and what was uploaded; nothing if the run was never mirrored."""
    try:
        return dict(json.loads((folder / LINK).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}  # The link is only a cache: the mirror is found again by the run's id.


def home_of(folder: Path) -> Path:
    """The working folder for tracking a run: that of its embedded store, if it has one."""
    store = Path(read_link(folder).get("store", ""))
    embedded = not os.environ.get("MLFLOW_TRACKING_URI") and store.name == DATABASE
    return store.parent if embedded and store.is_file() else Path.cwd()

"""The store in a SQLite file, with its artifacts beside it."""

import contextlib
import os
import sqlite3
from pathlib import Path

import filelock

from zoo_core.storage import replacing

ARTIFACTS = "mlartifacts"
POOL = "MLFLOW_SQLALCHEMYSTORE_POOLCLASS"


def prepare(file: Path) -> None:
    """Make the database if there is none, and refuse a damaged one."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        with filelock.FileLock(f"{file}.lock"):
            if not file.exists():
                _create(file)
    # MLflow would retry a damaged file for minutes.
    with contextlib.closing(sqlite3.connect(file, timeout=20)) as database, database:
        if database.execute("select 1 from sqlite_master where name = 'runs'").fetchone():
            _follow_move(database, file.parent / ARTIFACTS)


def _create(file: Path) -> None:
    from mlflow.tracking.client import MlflowClient

    # A pool would keep the file open, and Windows cannot rename an open file.
    os.environ[POOL] = "NullPool"
    try:
        with replacing(file) as temporary:  # A half-made database would never open again.
            temporary.touch()  # MLflow would retry a folder that it cannot write, too.
            MlflowClient(f"sqlite:///{os.path.relpath(temporary)}").search_experiments()
    finally:
        del os.environ[POOL]


def _follow_move(database: sqlite3.Connection, artifacts: Path) -> None:
    """MLflow stores absolute paths and has no call to change them, yet projects get moved."""
    new = artifacts.as_uri()
    query = (
        "select artifact_location, run_uuid from runs join experiments using (experiment_id) "
        "where artifact_location like ? and artifact_location != ?"
    )
    rows = database.execute(query, [f"file:%/{ARTIFACTS}", new]).fetchall()
    for old in {location for location, run_id in rows if (artifacts / run_id).is_dir()}:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            change = f"update {table} set {column} = replace({column}, ?, ?)"
            database.execute(f"{change} where instr({column} || '/', ?) = 1", [old, new, f"{old}/"])

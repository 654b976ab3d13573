"""The store in a SQLite file, with its artifacts beside it."""

import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

import filelock

from zoo_core.storage import cached, replacing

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
    from mlflow.version import VERSION

    with replacing(file) as temporary:  # A half-made database would never open again.
        temporary.write_bytes(cached(f"mlflow-{VERSION}.db", _empty_database))
        # MLflow's default experiment keeps its artifacts under the working folder.
        with contextlib.closing(sqlite3.connect(temporary)) as database, database:
            place = str(Path("mlruns", "0").resolve())
            database.execute("pragma secure_delete = on")  # The cached one names another.
            database.execute("update experiments set artifact_location = ?", [place])


def _empty_database() -> bytes:
    """MLflow's migrations take a second, and give the same tables in every folder."""
    from mlflow.tracking.client import MlflowClient

    # A pool would keep the file open, and Windows cannot delete an open file.
    os.environ[POOL] = "NullPool"
    try:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "mlflow.db")
            MlflowClient(f"sqlite:///{file}").search_experiments()
            return file.read_bytes()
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

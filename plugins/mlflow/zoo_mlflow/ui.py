"""`zoo ui`."""

import importlib.util
import os
import sqlite3
import sys
from typing import NoReturn

import click

from zoo_core import InputError
from zoo_core.cli import (
    Output,
    Subcommand,
)
from zoo_core.registry import install_command
from zoo_mlflow import embedded
from zoo_mlflow.stores import address, database_file, public_name
from zoo_mlflow.uploading import ENVIRONMENT

EXAMPLES = """
zoo ui
zoo ui --port 5001
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.option("--port", default=5000, metavar="N", show_default=True, help="On 127.0.0.1")
def main(port: int) -> Output:
    """Serve the MLflow UI on this folder's runs, to this machine only."""
    if address().startswith(("http:", "https:", "databricks")):
        return Output({"url": public_name()}, f"Runs are tracked at {public_name()}")
    if importlib.util.find_spec("flask") is None:
        raise InputError(f"The UI needs all of MLflow. Install it with: {install_command('ui')}")
    file = database_file()
    if file and not file.exists():
        raise InputError(f"There is no {file}. Run `zoo ui` in the folder where you trained.")
    if file:
        try:
            embedded.prepare(file)
        except sqlite3.Error as error:
            raise InputError(f"Cannot open {file}: {error}.") from error
    print(f"The MLflow UI is starting at http://127.0.0.1:{port} (Ctrl-C stops it)")
    return _become_server(port)


def _become_server(port: int) -> NoReturn:
    # The address goes in the environment, where other users cannot list its credentials.
    store = {"MLFLOW_BACKEND_STORE_URI": address(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = ["ui", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    sys.stdout.flush()
    command = [sys.executable, "-P", "-m", "mlflow", *server]
    os.execve(sys.executable, command, os.environ | ENVIRONMENT | store)

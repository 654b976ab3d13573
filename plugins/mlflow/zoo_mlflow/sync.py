"""`zoo sync`."""

import logging
from pathlib import Path

import click

from zoo_core import InputError, Run
from zoo_core.cli import (
    PATH,
    Output,
    Subcommand,
    table,
)
from zoo_core.runs import counted, find_runs, shown
from zoo_mlflow import uploading as tracking

EXAMPLES = """
zoo sync                 every tracked run under this folder
zoo sync runs/first      this run, even if it was trained with --no-track
"""
DIR_HELP = "A run, or a folder to search; by default this one"


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("paths", type=PATH, nargs=-1, metavar="[DIR]...", help=DIR_HELP)
def main(paths: tuple[str, ...]) -> Output:
    """Upload what MLflow is missing of local runs."""
    named, folders = [Path(path) for path in paths], []
    for root in named or [Path()]:
        if not root.is_dir():
            raise InputError(f"There is no folder {root}.")
        for folder in find_runs(root):
            try:
                if Run(folder).record["track"] or folder in named:
                    folders.append(folder)
            except InputError as error:
                logging.getLogger("zoo").warning(f"Skipped: {error}")
    answer = tracking.sync(folders)
    rows = [
        (
            shown(Path(row["run"])),
            row["status"],
            f"sent {counted(row['points'], 'point')}, {counted(len(row['files']), 'file')}",
        )
        for row in answer["runs"]
    ]
    if answer["error"]:
        return Output(answer["runs"], table(rows), 1, answer["error"])
    return Output(answer["runs"], table(rows) or "There are no tracked runs here.")

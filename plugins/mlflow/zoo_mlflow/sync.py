"""`zoo sync`."""

import argparse
import logging
from pathlib import Path

from zoo_core import InputError, Run
from zoo_core.cli import Output, table
from zoo_core.runs import counted, find_runs, shown
from zoo_mlflow import uploading as tracking

EXAMPLES = """
zoo sync                 every tracked run under this folder
zoo sync runs/first      this run, even if it was trained with --no-track
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    text = "a run, or a folder to search (default: this one)"
    parser.add_argument("folders", nargs="*", type=Path, metavar="DIR", help=text)


def main(arguments: argparse.Namespace) -> Output:
    """Upload, and list what was uploaded."""
    folders = []
    for root in arguments.folders or [Path()]:
        if not root.is_dir():
            raise InputError(f"There is no folder {root}.")
        for folder in find_runs(root):
            try:
                if Run(folder).record["track"] or folder in arguments.folders:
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

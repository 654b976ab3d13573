"""`report`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo_core import InputError, Run
from zoo_core.errors import CannotWrite
from zoo_core.runs import RECORD, RunLike, counted, find_runs, open_run, run_hooks
from zoo_core.storage import write_atomically
from zoo_lab.arguments import output_path
from zoo_lab.reporting.groups import sort_runs
from zoo_lab.reporting.page import render
from zoo_lab.results import Parent

FILE = "report.html"
MARK = b'<meta name="generator" content="zoo report'


def report(
    runs: RunLike | Sequence[RunLike],
    *,
    out: RunLike | None = None,
    track: bool = True,
    dataset: object = None,
) -> Path:
    """Write one page on runs, comparisons or tunings, and give its path.

    Runs that differ only in their seeds share a curve. Each tracked run gets a copy. The page of
    one run from a log is for the person who decides; `dataset` is then as for `explain`.
    """
    return write_report(runs, out, track, dataset)[0]


def write_report(
    runs: RunLike | Sequence[RunLike], out: RunLike | None, track: bool, dataset: object
) -> tuple[Path, dict[str, Any] | None]:
    """The page, and any explanation on it."""
    named = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    given = list({run.path: run for each in named for run in _open(each)}.values())
    if not given:
        raise InputError("There is no run to report on. Name a run's folder, or a folder of runs.")
    path = output_path(out or (given[0].path / FILE if len(given) == 1 else FILE), ".html", MARK)
    tracked = [run.path for run in given if track and run.record["track"]]
    copies = {output_path(folder / FILE, ".html", MARK) for folder in tracked}
    parents = [Parent(run.path) for run in given if "algorithm" not in run.config]
    members = {run.path: run for run in given if "algorithm" in run.config}
    labels: dict[Path, str] = {}
    for parent in parents:
        if "verdict" not in parent.record["result"]:
            raise InputError(f"{parent.path} is not complete: repeat the command that made it.")
        for label, group in parent.groups.items():
            members |= {run.path: run for run in group}
            labels |= {run.path: label for run in group}
    title = given[0].name if len(given) == 1 else f"A report on {counted(len(members), 'run')}"
    found = view = None
    if len(given) == 1 and given[0].config.get("dataset"):  # Only a log needs these slow imports.
        from zoo_lab.explanation.api import explain, is_explainable
        from zoo_lab.reporting.decision import decision

        found = explain(given[0], dataset) if is_explainable(given[0]) else None
        view = decision(given[0], found) if found else None
    if found is None and dataset is not None:
        raise InputError("--dataset is for a report on one finished run from a log.")
    if found and found["lacking"]:
        logging.getLogger("zoo").warning(f"The report is not complete. {found['lacking']}")
    page = render(title, parents, sort_runs(list(members.values()), labels), view)
    write_atomically(path, page)
    for copy in copies - {path}:
        try:
            write_atomically(copy, page)
        except CannotWrite as refusal:
            logging.getLogger("zoo").warning(f"{refusal} That run gets no copy in MLflow.")
            tracked.remove(copy.parent)
    run_hooks().zoo_runs_changed(runs=[run for run in given if run.path in tracked])
    return path, found


def _open(name: RunLike) -> list[Run]:
    """A run, or the outermost runs under a folder."""
    folder = Path(name).expanduser()
    if not folder.is_dir() or (folder / RECORD).exists():
        return [open_run(name)]
    found = list(find_runs(folder))
    return [Run(path) for path in found if path.parent not in found]

"""What MLflow gets of a run that learned from a log: no text that could quote one of its cells."""

import json
from pathlib import Path
from typing import Any

from zoo_core import InputError, Run
from zoo_core.runs import RECORD

WITHHELD = "(kept in the run's folder, as it may quote the log)"
NOT_POOLED = (
    "MLflow got a policy whose log was not pooled, so it may hold labels and values of single "
    "episodes. Share it only as you would the log. A new run on enough episodes pools them."
)
FEWEST_EPISODES = 10
REPORT = "report.html"
LOG_IN_REPORT = b"<td>dataset</td>"
"""A row of the settings. One report may be on several runs, of which only some had a log."""


def shareable_record(run: Run) -> dict[str, Any]:
    """The record, in its usual shape. Any code may write an error, a finding or a result."""
    record, result = dict(run.record), run.record["result"]
    if not _reads_log(run):
        return record
    record["error"] = record["error"] and WITHHELD
    if "algorithm" not in run.config:
        failures = [each | {"error": WITHHELD} for each in result.get("failures", [])]
        return record | {"result": result | {"failures": failures}}
    flags = (result.get("diagnosis") or {}).get("flags", [])
    record["findings"] = record["findings"] and [*(f"{f.capitalize()}." for f in flags), WITHHELD]
    record["result"] = _without_text(result)
    if flags:
        record["result"]["diagnosis"]["flags"] = flags
    if "estimates" in result:
        sizes = result.get("dataset") or {}
        held_out = sizes.get("held_out_groups", sizes.get("held_out_episodes", 0))
        held_out = sizes.get("cross_fitted_groups", held_out)
        enough = held_out >= max(FEWEST_EPISODES, run.config.get("min_episodes", 1))
        record["result"]["estimates"] = result["estimates"] if enough else None
    return record


def shareable_file(run: Run, name: str) -> bytes | None:
    """What to upload under this name, if anything."""
    if name == RECORD:
        return json.dumps(shareable_record(run), indent=1).encode()
    content = (run.path / name).read_bytes()
    # A report quotes errors and findings, and its maps show single rows.
    return None if name == REPORT and (LOG_IN_REPORT in content or _reads_log(run)) else content


def is_unpooled(run: Run) -> bool:
    """Whether it learned from a log with pooling off, as every run of version 1 did."""
    return run.config.get("dataset") is not None and run.config.get("min_episodes") == 1


def _reads_log(run: Run) -> bool:
    if "algorithm" in run.config:
        return run.config.get("dataset") is not None
    # The runs of a group all have a log, or none has.
    return all(_member_reads_log(file.parent) for file in run.path.glob(f"*/{RECORD}"))


def _member_reads_log(folder: Path) -> bool:
    try:
        return Run(folder).config.get("dataset") is not None
    except InputError:
        return True


def _without_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_text(item) for item in value]
    return WITHHELD if isinstance(value, str) else value

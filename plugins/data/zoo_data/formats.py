"""Tells the formats apart, without importing what reads them."""

import re
from collections.abc import Mapping
from pathlib import Path

from zoo_core.storage import matching_paths

SUFFIXES = {
    "csv": (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".zip"),
    "xlsx": (".xlsx", ".xlsm"),
    "jsonl": (".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "npz": (".npz",),
    "hdf5": (".hdf5", ".h5"),
}
FORMATS = (*SUFFIXES, "minari", "dataframe", "arrays")


def format_of(source: object) -> str | None:
    """One of `FORMATS`, or None."""
    if isinstance(source, Path):
        if source.is_dir():
            return "minari" if minari_folder(source) else "parquet" if parts_of(source) else None
        if not source.exists():
            return "parquet" if parts_of(source) else None
        name = source.name.lower()
        return next((each for each, endings in SUFFIXES.items() if name.endswith(endings)), None)
    if isinstance(source, Mapping):
        return "arrays"
    return "dataframe" if hasattr(source, "__arrow_c_stream__") else None


def parts_of(source: Path) -> list[Path]:
    """The Parquet files that a file, a folder or a pattern stands for, with part 9 before 10."""
    found = set()
    for each in matching_paths(source):
        for part in each.rglob("*") if each.is_dir() else [each]:
            # Spark and others keep their own notes, and unfinished parts, under such names.
            below = part.relative_to(each).parts
            hidden = any(name.startswith((".", "_")) and "=" not in name for name in below)
            if part.suffix.lower() in SUFFIXES["parquet"] and part.is_file() and not hidden:
                found.add(part)
    return sorted(found, key=lambda part: (natural(str(part)), part))


def natural(name: str) -> list[str]:
    """Sorts names by the numbers in them."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def minari_folder(path: Path) -> Path | None:
    """The `data` folder of a Minari dataset, given it or its parent."""
    found = (each for each in (path / "data", path) if (each / "metadata.json").is_file())
    return next(found, None)

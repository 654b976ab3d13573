"""Tells the formats apart, without importing what reads them."""

from collections.abc import Mapping
from pathlib import Path

SUFFIXES = {
    "csv": (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"),
    "parquet": (".parquet", ".pq"),
    "npz": (".npz",),
    "hdf5": (".hdf5", ".h5"),
}
FORMATS = (*SUFFIXES, "minari", "dataframe", "arrays")


def format_of(source: object) -> str | None:
    """One of `FORMATS`, or None."""
    if isinstance(source, Path):
        if source.is_dir():
            return "minari" if minari_folder(source) else None
        name = source.name.lower()
        return next((each for each, endings in SUFFIXES.items() if name.endswith(endings)), None)
    if isinstance(source, Mapping):
        return "arrays"
    return "dataframe" if hasattr(source, "__arrow_c_stream__") else None


def minari_folder(path: Path) -> Path | None:
    """The `data` folder of a Minari dataset, given it or its parent."""
    return next(
        (each for each in (path / "data", path) if (each / "metadata.json").is_file()), None
    )

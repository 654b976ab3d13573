"""Writes logs and predictions, whole or not at all, with headers that need no flags."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from zoo_core import Dataset, InputError
from zoo_core.arrays import Array
from zoo_core.spaces import Encoder, Labels, Spaces, key_names, loose
from zoo_core.storage import replacing
from zoo_data.encoding import volume
from zoo_data.text_rows import Cells, csv_pieces

SEPARATORS = {".csv": ",", ".tsv": "\t"}
TABLES = (*SEPARATORS, ".parquet")
LOGS = (*TABLES, "")
MOST_WIDTH = 2000


def check_destination(path: Path, overwrite: bool, suffixes: Sequence[str] = TABLES) -> None:
    """Refuse, before any work, a place that cannot or must not be written."""
    if path.suffix.lower() not in suffixes:
        endings = ", ".join(suffix or "none, for a Minari folder" for suffix in suffixes)
        raise InputError(f"Cannot write {path}: the ending chooses the format ({endings}).")
    if path.is_dir() or (path.exists() and not path.suffix):
        raise InputError(f"{path} exists, and a folder is never replaced. Choose another name.")
    folder = next(each for each in path.resolve().parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that may be written to.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or give --overwrite.")


def check_spaces(spaces: Spaces, path: Path) -> None:
    """Refuse spaces that this format cannot hold."""
    leaves = [*spaces.observations.leaves, *spaces.actions.leaves]
    if not path.suffix and any(isinstance(leaf.space, Labels) for leaf in leaves):
        raise InputError("Minari cannot store labels. Write a .csv or .parquet file.")
    if not path.suffix and spaces.observations.flags:
        raise InputError("Minari cannot store missing values. Write a .csv or .parquet file.")
    keys = (
        [] if path.suffix else _dict_keys(Tuple([spaces.observations.space, spaces.actions.space]))
    )
    for key in (key for key in keys if not isinstance(key, str) or "/" in key or key in ("", ".")):
        raise InputError(f"Minari cannot store the key {key!r}. Write a .csv or .parquet file.")
    if path.suffix and spaces.observations.n_values > MOST_WIDTH:
        raise InputError(
            f"Observations of over {MOST_WIDTH:,} numbers are too wide for a table. "
            "Give a name with no ending, for a Minari folder."
        )


def _dict_keys(space: Space[Any]) -> list[object]:
    if isinstance(space, Dict):
        return [*space.spaces, *(key for item in space.values() for key in _dict_keys(item))]
    return [key for item in space for key in _dict_keys(item)] if isinstance(space, Tuple) else []


def save_dataset(dataset: Dataset, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write CSV, TSV or Parquet, by the ending; with no ending, a Minari folder."""
    path = Path(path).expanduser()
    check_destination(path, overwrite, LOGS)
    check_spaces(dataset.spaces, path)
    if path.suffix:
        save_table(log_columns(dataset), path)
    else:
        from zoo_data.minari_format import write

        write(dataset, path)


def observation_names(encoder: Encoder) -> list[str]:
    """A conventional header for each value: `obs.` and its key, or else its number."""
    keys = key_names(encoder)
    if keys and len(set(map(loose, keys)) - {""}) == len(keys):
        return [f"obs.{key}" for key in keys]
    if encoder.width == 1 and encoder.categorical[0]:
        return ["state"]
    return [f"obs_{at}" for at in range(encoder.n_values)]


def action_columns(spaces: Spaces, actions: Array) -> dict[str, Array]:
    """Learner actions in the user's own labels and units."""
    columns = spaces.actions.to_columns(actions)
    if len(columns) == 1:
        return {"action": columns[0]}
    keys = key_names(spaces.actions.encoder)
    if keys and len(set(map(loose, keys)) - {""}) == len(keys):
        return {f"action.{key}": column for key, column in zip(keys, columns, strict=True)}
    return {f"action_{at}": column for at, column in enumerate(columns)}


def log_columns(dataset: Dataset) -> dict[str, Array]:
    """A row per transition."""
    steps, encoder = dataset.transitions, dataset.spaces.observations
    names = observation_names(encoder)
    following = [f"next_{name}" for name in names]
    episodes = dataset.group_numbers()
    columns = {"episode": episodes, "step": np.arange(len(steps)) - dataset.group_starts[episodes]}
    columns |= zip(names, encoder.to_columns(steps.observations), strict=True)
    columns |= action_columns(dataset.spaces, steps.actions) | {"reward": steps.rewards}
    columns |= zip(following, encoder.to_columns(steps.next_observations), strict=True)
    columns |= {"terminated": steps.terminated, "truncated": steps.truncated}
    if steps.propensities is not None:
        columns["propensity"] = steps.propensities / volume(dataset.spaces.actions)
    for stem, masks in {"action_mask": steps.masks, "next_action_mask": steps.next_masks}.items():
        if masks is not None:
            columns |= {f"{stem}_{at}": each.view(np.int8) for at, each in enumerate(masks.T)}
    return columns


def save_table(columns: Mapping[str, Cells], path: Path) -> None:
    """Named columns, in the format of the file's ending."""
    with replacing(path) as temporary:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            if separator := SEPARATORS.get(path.suffix.lower()):
                file.writelines(csv_pieces(columns, separator))
            else:
                import pyarrow.parquet

                pyarrow.parquet.write_table(pyarrow.table(dict(columns)), file)

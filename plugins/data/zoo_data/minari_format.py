"""Local Minari datasets, read without making the environment that they name."""

import re
import tempfile
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from zoo_core import Dataset, InputError, Transitions
from zoo_core.arrays import Array
from zoo_core.columns import Columns
from zoo_core.spaces import Encoder, Spaces
from zoo_data.encoding import volume
from zoo_data.formats import minari_folder
from zoo_data.sources import check_hdf5


def read(source: Path, columns: Columns, spaces: Spaces | None) -> Dataset:
    """The dataset's own spaces hold, unless others are declared."""
    if columns.model_dump(exclude_defaults=True):
        raise InputError("A Minari dataset says what its arrays are: leave the column flags out.")
    place = source.name
    try:
        storage = _open(minari_folder(source) or source)
        own = Spaces.of(storage.observation_space, storage.action_space)
        pieces = []
        for episode in storage.get_episodes(range(storage.total_episodes)):
            place = f"{source.name}, episode {episode['id']}"
            pieces.append(_transitions(episode, own, spaces or own))
        if not pieces:
            raise ValueError("it holds no episode")
        for name in ("masks", "next_masks", "propensities"):
            if any(getattr(piece, name) is None for piece in pieces):
                for piece in pieces:
                    setattr(piece, name, None)
    except (OSError, ValueError, LookupError, TypeError, AssertionError, RuntimeError) as error:
        raise InputError(f"Cannot read the Minari dataset {place}: {error}") from error
    return Dataset(Transitions.concatenate(pieces), spaces or own)


def _open(folder: Path) -> Any:
    metadata = MinariStorage.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError(
            "its metadata.json states no spaces, and finding them would run the code that it "
            "names. Add observation_space and action_space."
        )
    if metadata.get("data_format") == "hdf5":
        with h5py.File(folder / "main_data.hdf5", "r") as file:
            check_hdf5(file, "main_data.hdf5")
    return MinariStorage.read(folder)


def _transitions(episode: dict[str, Any], own: Spaces, spaces: Spaces) -> Transitions:
    rows = own.observations.encode_batch(episode["observations"])
    if own.observations != spaces.observations:
        rows = spaces.observations.from_columns(own.observations.to_columns(rows))
    rewards = np.asarray(episode["rewards"], np.float64).ravel()
    actions = spaces.actions.encode_batch(episode["actions"])
    count = len(rewards)
    if count == 0 or len(rows) != count + 1 or len(actions) != count:
        raise ValueError(f"{count} rewards need {count} actions and {count + 1} observations")
    if not np.isfinite(rewards).all():
        raise ValueError(f"the reward of step {np.argmin(np.isfinite(rewards))} is not finite")
    terminated = np.asarray(episode["terminations"], bool).reshape(count)
    truncated = np.asarray(episode["truncations"], bool).reshape(count)
    truncated = (truncated | (np.arange(count) == count - 1)) & ~terminated
    steps = Transitions(rows[:-1], actions, rewards, rows[1:], terminated, truncated)
    infos = episode.get("infos") or {}
    if np.shape(infos.get("propensity", ())) == (count + 1,):
        steps.propensities = np.asarray(infos["propensity"])[1:] * volume(spaces.actions)
        if not (steps.propensities > 0).all():
            raise ValueError("a propensity is not positive")
    if np.shape(infos.get("action_mask", ())) == (count + 1, spaces.actions.n_actions):
        masks = np.asarray(infos["action_mask"], bool)
        steps.masks, steps.next_masks = masks[:-1], masks[1:] | terminated[:, None]
    return steps


def write(dataset: Dataset, path: Path) -> None:
    """A folder that `minari.load_dataset` opens, if its name has the form `name-v0`."""
    spaces = dataset.spaces
    name = re.sub(r"[^-\w]", "-", path.name)
    identity = name if re.search(r"-v\d+$", name) else f"{name}-v0"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial") as scratch:
        folder = Path(scratch).resolve() / "dataset"
        folder.mkdir()
        storage = MinariStorage.new(
            folder / "data", spaces.observations.space, spaces.actions.space, jpeg_encoding=False
        )
        storage.update_metadata({"dataset_id": identity, "minari_version": minari.__version__})
        bounds = zip(dataset.starts, dataset.starts + dataset.lengths, strict=True)
        storage.update_episodes(_buffer(dataset.transitions[a:b], spaces) for a, b in bounds)
        folder.rename(path)


def _buffer(steps: Transitions, spaces: Spaces) -> Any:
    infos: dict[str, Array] = {}
    # An episode has one more info than steps: the first is that of the reset.
    if steps.propensities is not None:
        infos["propensity"] = np.append(1.0, steps.propensities / volume(spaces.actions))
    if steps.masks is not None and steps.next_masks is not None:
        infos["action_mask"] = np.vstack([steps.masks, steps.next_masks[-1:]]).astype(np.int8)
    return EpisodeBuffer(
        observations=_observations(steps, spaces.observations),
        actions=spaces.actions.decode_batch(steps.actions),
        rewards=steps.rewards,
        terminations=steps.terminated,
        truncations=steps.truncated,
        infos=infos,
    )


def _observations(steps: Transitions, encoder: Encoder) -> Any:
    return encoder.decode_batch(np.vstack([steps.observations, steps.next_observations[-1:]]))

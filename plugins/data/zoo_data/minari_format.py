"""Local Minari datasets, read without making the environment that they name."""

import io
import re
import tempfile
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
from minari.dataset.minari_storage import MinariStorage

from zoo_core import Dataset, InputError, Transitions
from zoo_core.arrays import Array
from zoo_core.columns import Columns
from zoo_core.envs import action_positions
from zoo_core.errors import CannotWrite
from zoo_core.experience import action_slots
from zoo_core.spaces import (
    ACTION,
    MASK_KEY,
    ObservedMasks,
    Spaces,
    key_names,
    match_columns,
    match_encoders,
)
from zoo_data.encoding import volume
from zoo_data.formats import minari_folder
from zoo_data.sources import check_hdf5

MAIN_FILE = "main_data.hdf5"


def read(source: Path, columns: Columns, spaces: Spaces | None) -> Dataset:
    """The dataset's own spaces hold, unless others are declared."""
    if columns.model_dump(exclude_defaults=True):
        raise InputError("A Minari dataset says what its arrays are: leave the column flags out.")
    place = source.name
    try:
        storage = _open(minari_folder(source) or source)
        own = Spaces.of(storage.observation_space, storage.action_space)
        conversion, pieces = Conversion(own, spaces or own), []
        for episode in storage.get_episodes(range(storage.total_episodes)):
            place = f"{source.name}, episode {episode['id']}"
            pieces.append(conversion.transitions(episode))
            if (pieces[0].masks is None) != (pieces[-1].masks is None):
                raise ValueError(f"{MASK_KEY} must be in the infos of every episode, or of none")
        if not pieces:
            raise ValueError("it holds no episode")
        if any(piece.propensities is None for piece in pieces):
            for piece in pieces:
                piece.propensities = None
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
        with h5py.File(folder / MAIN_FILE, "r") as file:
            check_hdf5(file, MAIN_FILE)
    return MinariStorage.read(folder)


class Conversion:
    """From episodes in the dataset's `own` spaces to transitions in `spaces`."""

    def __init__(self, own: Spaces, spaces: Spaces) -> None:
        self.own, self.spaces, self.observed = own, spaces, ObservedMasks.of(own)
        try:
            self.columns = match_encoders(spaces.observations, own.observations, subset=True)
        except InputError as error:
            raise InputError(f"it has {own}, and what reads it has {spaces}: {error}") from None

    def transitions(self, episode: dict[str, Any]) -> Transitions:
        """One episode, checked."""
        own, spaces = self.own, self.spaces
        rows = own_rows = own.observations.encode_batch(episode["observations"])
        if own.observations != spaces.observations:
            columns = own.observations.to_columns(rows)
            order = self.columns or range(len(columns))
            rows = spaces.observations.from_columns([columns[at] for at in order])
        rewards = np.asarray(episode["rewards"], np.float64).ravel()
        actions = spaces.actions.encode_batch(episode["actions"])
        count = len(rewards)
        if count == 0 or len(rows) != count + 1 or len(actions) != count:
            raise ValueError(f"{count} rewards need {count} actions and {count + 1} observations")
        _require(np.isfinite(rewards), "reward", "is not finite")
        terminated = _flags(episode["terminations"], "termination", count)
        truncated = _flags(episode["truncations"], "truncation", count)
        truncated = (truncated | (np.arange(count) == count - 1)) & ~terminated
        steps = Transitions(rows[:-1], actions, rewards, rows[1:], terminated, truncated)
        infos = episode.get("infos") or {}
        if np.shape(infos.get("propensity", ())) == (count + 1,):
            given = np.asarray(infos["propensity"], np.float64)[1:]
            most = np.inf if len(spaces.actions.amount_columns) else 1 + 1e-6
            _require((given > 0) & (given < most), "propensity", "is no probability")
            steps.propensities = given * volume(spaces.actions)
        if (masks := self._masks(infos, own_rows)) is not None:
            allowed = np.take_along_axis(masks[:-1], action_slots(spaces.actions, actions), 1)
            _require(allowed.min(axis=1), "action", f"is forbidden by its {MASK_KEY}")
            free = terminated | spaces.actions.dead_ends(masks[1:])
            steps.masks, steps.next_masks = masks[:-1], masks[1:] | free[:, None]
        return steps

    def _masks(self, infos: dict[str, Any], own_rows: Array) -> Array | None:
        """What both the infos and the observations allow, for each observation."""
        own, wanted = self.own.actions, self.spaces.actions
        masks = None if self.observed is None else self.observed(own_rows)
        if (given := infos.get(MASK_KEY)) is not None and not own.continuous:
            given = own.read_masks(_with_tuples(given))
            if len(given) != len(own_rows):
                raise ValueError(
                    f"it has {len(given)} of {MASK_KEY}, and needs one for each of its "
                    f"{len(own_rows)} observations, that of the reset first"
                )
            masks = given if masks is None else masks & given
        if masks is None or wanted.continuous:
            return None
        if own == wanted:
            return masks
        parts = match_columns(key_names(wanted.encoder), key_names(own.encoder), ACTION)
        return masks[:, action_positions(wanted, own, parts)]


def _with_tuples(stored: Any) -> Any:
    """Minari stores a tuple as a dict."""
    if not isinstance(stored, dict):
        return stored
    if "_index_0" in stored:
        return tuple(_with_tuples(stored[f"_index_{at}"]) for at in range(len(stored)))
    return {key: _with_tuples(item) for key, item in stored.items()}


def _flags(values: Array, name: str, count: int) -> Array:
    flags = np.reshape(values, count)
    _require(np.isin(flags, (0, 1)), name, "is neither true nor false")
    return flags.astype(bool)


def _require(valid: Array, name: str, complaint: str) -> None:
    if not valid.all():
        raise ValueError(f"the {name} of step {np.argmin(valid)} {complaint}")


def write(dataset: Dataset, path: Path) -> None:
    """A folder that `minari.load_dataset` opens, if its name has the form `name-v0`."""
    observations, actions = dataset.spaces.observations.space, dataset.spaces.actions.space
    name = re.sub(r"[^-\w]", "-", path.name)
    metadata = {
        "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
        "total_episodes": dataset.n_episodes,
        "total_steps": len(dataset),
    }
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial") as scratch:
            folder = Path(scratch).resolve() / "dataset"
            folder.mkdir()
            storage = MinariStorage.new(folder / "data", observations, actions, jpeg_encoding=False)
            (folder / "data" / MAIN_FILE).write_bytes(_hdf5(dataset).getbuffer())
            storage.update_metadata(metadata | {"dataset_size": storage.get_size()})
            folder.rename(path)
    except OSError as error:
        raise CannotWrite(error.errno, error.strerror or str(error), str(path)) from error


def _hdf5(dataset: Dataset) -> io.BytesIO:
    """In memory, since HDF5 crashes the process when a write of its own fails."""
    content = io.BytesIO()
    with h5py.File(content, "w", track_order=True) as file:
        for number, (start, length) in enumerate(zip(dataset.starts, dataset.lengths, strict=True)):
            group = file.create_group(f"episode_{number}")
            group.attrs.update(id=number, total_steps=length)
            _store(group, _episode(dataset.transitions[start : start + length], dataset.spaces))
    return content


def _store(group: h5py.Group, arrays: dict[str, Any]) -> None:
    for name, value in arrays.items():
        if isinstance(value, tuple):
            value = {f"_index_{at}": item for at, item in enumerate(value)}
        if isinstance(value, dict):
            _store(group.create_group(name), value)
        else:
            group.create_dataset(name, data=value, track_times=False)


def _episode(steps: Transitions, spaces: Spaces) -> dict[str, Any]:
    infos: dict[str, Array] = {}
    # An episode has one more info than steps: the first is that of the reset.
    if steps.propensities is not None:
        infos["propensity"] = np.append(1.0, steps.propensities / volume(spaces.actions))
    if steps.masks is not None and steps.next_masks is not None:
        infos[MASK_KEY] = np.vstack([steps.masks, steps.next_masks[-1:]]).astype(np.int8)
    rows = np.vstack([steps.observations, steps.next_observations[-1:]])
    return {
        "observations": spaces.observations.decode_batch(rows),
        "actions": spaces.actions.decode_batch(steps.actions),
        "rewards": steps.rewards,
        "terminations": steps.terminated,
        "truncations": steps.truncated,
        "infos": infos,
    }

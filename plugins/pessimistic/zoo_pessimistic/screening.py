"""Hides the irrelevant columns of a wide table from networks, which would fit their noise."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Dict

from zoo_approx import relevant_columns
from zoo_core import Dataset, DatasetSource, Settings, Stateful, setting
from zoo_core.arrays import Tree
from zoo_neural.inputs import Inputs
from zoo_pessimistic.support import local_counts

NARROW = 8


class ScreenSettings(Settings):
    """Whether to screen."""

    screen: bool = setting(
        True,
        f"Discrete actions: of over {NARROW} named columns, read only those that predict an "
        "outcome or the logged action",
    )


class Screening(Stateful):
    """Scales the inputs of all but the `columns` to zero, so the saved policy stays a plain MLP."""

    remembers = ("columns",)

    def __init__(self, source: DatasetSource, inputs: Inputs, wanted: bool) -> None:
        self.inputs, self._reader, spaces = inputs, inputs.reader, source.spaces
        named = isinstance(spaces.observations.space, Dict)
        wide = named and len(spaces.observations.leaves) > NARROW
        applies = wanted and wide and spaces.actions.sort == "discrete"
        self.columns = _needed(source.data) if applies else None
        if self.columns:
            names = ", ".join(map(source.data.column_name, self.columns))
            source.notes.append(f"The networks read only these columns (screen): {names}.")
        self._apply()

    def restore(self, state: Mapping[str, Tree]) -> None:
        """A run goes on with the columns that it began with."""
        super().restore(state)
        self._apply()

    def _apply(self) -> None:
        reader = self.inputs.reader = self._reader
        if self.columns:
            encoder = reader.encoder
            kept, labelled = np.isin(np.arange(encoder.width), self.columns), encoder.categorical
            sizes = encoder.high[labelled].astype(np.int64) + 1
            read = np.append(kept[~labelled], kept[labelled].repeat(sizes)) * 1.0
            shift = np.zeros(encoder.size) if reader.shift is None else reader.shift
            scale = read if reader.scale is None else read * reader.scale
            self.inputs.reader = replace(reader, shift=shift, scale=scale)


def _needed(log: Dataset) -> list[int] | None:
    """The action can stand in for a column that decides it, and would then get its credit."""
    if not (kept := relevant_columns(log)):
        return None
    columns = sorted({*kept, *local_counts(log, np.random.default_rng(0))[1]})
    return columns if len(columns) < log.spaces.observations.width else None

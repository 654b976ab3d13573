"""Where the data and the policy went, kept in the run's folder for the report's maps."""

from dataclasses import dataclass

import numpy as np

from zoo_core import Dataset, Run
from zoo_core.arrays import Array
from zoo_core.spaces import Spaces
from zoo_core.storage import Format, load_tree, save_tree

FILE = "visits.safetensors"
FORMAT = Format("visits")
MOST_MAPPED_STATES = 10_000
MOST_LOGGED_ROWS = 50_000


@dataclass(frozen=True)
class Visits:
    """States, and how often each was visited."""

    rows: Array
    weights: Array | None = None
    """By default, each row is one visit."""
    episodes: Array | None = None
    """For a log, the episode of each row, in order. A map shows only what enough of them share."""

    @classmethod
    def of_log(cls, log: Dataset) -> "Visits":
        """One visit for each step, or for a sample of them."""
        chosen = np.sort(np.random.default_rng(0).permutation(len(log))[:MOST_LOGGED_ROWS])
        rows = log.transitions.observations[chosen]
        return cls(rows, None, log.group_numbers()[chosen])


def can_be_mapped(spaces: Spaces) -> bool:
    """Whether the states fit on a line or a plane."""
    encoder = spaces.observations
    return (
        encoder.width <= 2 and (encoder.high[encoder.categorical] + 1).prod() <= MOST_MAPPED_STATES
    )


def save_visits(run: Run, spaces: Spaces, data: Visits | None, own: Visits) -> None:
    """Write both, if there will be a map."""
    if can_be_mapped(spaces):
        tree = {name: vars(each) for name, each in (("data", data), ("policy", own)) if each}
        save_tree(run.path / FILE, tree, FORMAT)


def load_visits(run: Run) -> dict[str, Visits]:
    """Those of `data` and `policy` that the run has."""
    tree = load_tree(run.path / FILE, FORMAT) if (run.path / FILE).exists() else {}
    return {name: Visits(**fields) for name, fields in tree.items()}

"""A made-up fleet of machines, and its maintenance log: `python -m zoo_data.example FILE`."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy.special import expit

from zoo_core import GenerativeMDP, InputError, Policy
from zoo_core.arrays import Array, Rng
from zoo_core.policy import DiscretePolicy
from zoo_core.spaces import Labels, Spaces
from zoo_data.collecting import collect
from zoo_data.writing import check_destination, save_table

MONTHS = 12


class Machines(GenerativeMDP):
    """A machine earns less as it wears, and may break down. A service costs a month's work."""

    max_episode_steps = MONTHS

    def __init__(self) -> None:
        wear = spaces.Box(-np.inf, np.inf, (), np.float64)
        self.observation_space = spaces.Dict([("wear", wear), ("duty", Labels(["heavy", "light"]))])
        self.action_space = Labels(["run", "service"])

    def sample_starts(self, count: int, rng: Rng) -> Any:
        """Machines of any age."""
        duty = rng.choice(np.array(["heavy", "light"], object), count)
        return {"wear": rng.uniform(0, 5, count).round(2), "duty": duty}

    sample_states = sample_starts

    def transition(self, states: Any, actions: Array, rng: Rng) -> tuple[Any, Array, Array]:
        """A breakdown is repaired at once, at a price."""
        wear, serviced, count = states["wear"], actions == "service", len(actions)
        broken = ~serviced & (rng.random(count) < 0.6 * expit(1.5 * (wear - 5)))
        earned = 100 - 5 * wear - 600 * broken + rng.normal(0, 5, count)
        worn = wear + rng.gamma(4, np.where(states["duty"] == "heavy", 0.25, 0.15))
        following = {"wear": np.where(serviced | broken, 0, worn).round(2), "duty": states["duty"]}
        return following, np.where(serviced, -50, earned).round(2), np.zeros(count, bool)

    def policies(self) -> dict[str, Policy]:
        """The crews, who tend to wait too long."""
        return {"crews": Habit(self.spaces, threshold=5.0, sharpness=0.8)}


@dataclass(eq=False)
class Habit(DiscretePolicy):
    """The probability of a service rises with the wear, and passes a half at `threshold`."""

    spaces: Spaces
    threshold: float
    sharpness: float

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Of running, and of a service."""
        probability = expit(self.sharpness * (observations[:, 0] - self.threshold))
        return np.stack([1 - probability, probability], axis=1)


def maintenance_log(machines: int = 3000, seed: int = 0) -> dict[str, Array]:
    """A row per machine and month, as a company would keep it: no next state, no propensity."""
    fleet = Machines()
    fleet.max_episode_steps = MONTHS + 1
    log = collect(fleet, episodes=machines, policy="crews", seed=seed)
    wear, duty = log.spaces.observations.to_columns(log.transitions.observations)
    return {
        "machine": np.repeat([f"M{number + 1:04}" for number in range(machines)], log.lengths),
        "month": (np.datetime64("2024-01") + log.times()).astype(str),
        "wear": wear,
        "duty": duty,
        "decision": log.spaces.actions.decode_batch(log.transitions.actions),
        "profit": log.transitions.rewards,
    }


def main() -> None:
    """Write the log."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a .csv, .tsv or .parquet file")
    parser.add_argument("--machines", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        check_destination(arguments.file, overwrite=False)
        save_table(maintenance_log(arguments.machines, arguments.seed), arguments.file)
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()

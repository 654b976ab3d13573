"""What the neural methods share: minibatches of the log, the loop over them, and `--init`."""

from typing import ClassVar, TypeVar

import numpy as np

from zoo_core import DatasetSource, Learner, Policy, Range, setting
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.learner import Metrics
from zoo_core.schedules import Scheduled
from zoo_neural.inputs import Inputs
from zoo_neural.replay import Replay
from zoo_neural.settings import ReluSettings
from zoo_neural.tracing import traced

LEAST_UPDATES, MOST_UPDATES = 100, 2000
IMITATION_UPDATES, LEARNING_RATE = 500, 2e-3
PIECE = 2**22
"""Numbers of the log that are normalised at a time."""


class OfflineSettings(ReluSettings):
    """The networks and their updates."""

    normalise_observations: bool = setting(True, "Standardise observations by the log's moments")
    learning_rate: Scheduled = setting(
        LEARNING_RATE, "Adam's step size", search=Range(1e-4, 5e-3, log=True)
    )
    anneal: bool = setting(True, "Lower a step size that has no schedule along a cosine, to zero")
    batch_size: int = setting(128, "Transitions in an update", ge=1, le=10**6)
    updates: int | None = setting(
        None, "Updates in an iteration; by default a pass over the log, from 100 to 2,000", ge=1
    )


SettingsT = TypeVar("SettingsT", bound=OfflineSettings)


class OfflineLearner(Learner[SettingsT, DatasetSource]):
    """Calls `update` on minibatches, whose observations are the networks' inputs."""

    update: ClassVar[traced]
    """`(batch, learning_rate)`: one step of each network. Gives metrics."""
    imitate: ClassVar[traced]
    """`(batch, values, learning_rate)`: a step towards the batch's actions, and any values."""

    def __init__(
        self, settings: SettingsT, source: DatasetSource, rng: Rng, weights: Array | None = None
    ) -> None:
        super().__init__(settings, source, rng)
        self.inputs = Inputs(source.spaces.observations)
        self.weights, self.replay = weights, Replay(source, weights=weights)
        self.replay.data = steps = source.data.transitions[:]
        if source.spaces.actions.continuous:
            steps.actions = steps.actions.clip(-1, 1)
        if settings.normalise_observations:
            pieces = min(1 + steps.observations.size // PIECE, len(steps))
            for rows in np.array_split(steps.observations, pieces):
                self.inputs.observe(rows)
            self.inputs.refresh()
        self.require_room(settings.batch_size)
        given = settings.learning_rate
        self.learning_rate = given if isinstance(given, float) else LEARNING_RATE
        """The first step size, unless a schedule gives it; also that of imitating `--init`."""
        one_pass = len(steps) // settings.batch_size
        self.updates = settings.updates or min(max(one_pass, LEAST_UPDATES), MOST_UPDATES)

    def require_room(self, rows: int) -> None:
        """Refuse an update that passes more rows through the networks than memory can hold."""
        units = self.inputs.size + sum(self.settings.hidden)
        require_memory(16 * rows * units, f"An update on {rows:,} rows")

    def train(self, count: int, learning_rate: float) -> dict[str, float]:
        """So many updates, and the mean of what they report."""
        size = self.settings.batch_size
        return self.replay.train(self.update, count, size, self.inputs, learning_rate)

    def step(self) -> Metrics:
        """Many updates, at one step size."""
        rate = self.scheduled("learning_rate", "cosine", self.learning_rate)
        return self.train(self.updates, rate)

    def standardise(self, values: Array) -> Array:
        """From the MDP's units to the networks'."""
        return values

    def start_from(self, policy: Policy) -> None:
        """Learn the policy's actions in the log's states, and its critic's values of them."""
        for done in range(IMITATION_UPDATES):
            batch = self.replay.sample(self.settings.batch_size, self.rng)
            actions = policy.act(batch.observations, batch.masks, self.rng)
            values = policy.critic.q(batch.observations, actions) if policy.critic else None
            values = None if values is None else self.standardise(values)
            rate = self.learning_rate * (1 - done / IMITATION_UPDATES)
            self.imitate(batch._replace(actions=actions).encoded(self.inputs), values, rate)

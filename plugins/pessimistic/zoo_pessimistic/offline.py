"""What the neural methods share: minibatches of the log, the loop over them, and `--init`."""

import math
from abc import abstractmethod
from collections import Counter
from typing import TypeVar

import numpy as np

from zoo_core import DatasetSource, Learner, Policy, Range, setting
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.learner import Metrics
from zoo_neural.inputs import Inputs
from zoo_neural.replay import Replay, Sample
from zoo_neural.settings import ReluSettings

LEAST_UPDATES, MOST_UPDATES = 100, 2000
IMITATION_UPDATES, LEARNING_RATE = 500, 2e-3
PIECE = 2**22
"""Numbers of the log that are normalised at a time."""


class OfflineSettings(ReluSettings):
    """The networks and their updates."""

    normalise_observations: bool = setting(True, "Standardise observations by the log's moments")
    learning_rate: float = setting(
        LEARNING_RATE, "Adam's step size", gt=0, search=Range(1e-4, 5e-3, log=True)
    )
    anneal: bool = setting(True, "Lower the step size along a cosine, to zero with the budget")
    batch_size: int = setting(128, "Transitions in an update", ge=1, le=10**6)
    updates: int | None = setting(
        None, "Updates in an iteration; by default a pass over the log, from 100 to 2,000", ge=1
    )


def masks_of(batch: Sample) -> tuple[Array, ...]:
    """The masks, if any, as data for a loss, which takes only arrays."""
    return () if batch.masks is None else (batch.masks,)


SettingsT = TypeVar("SettingsT", bound=OfflineSettings)


class OfflineLearner(Learner[SettingsT, DatasetSource]):
    """Calls `update` on minibatches, whose observations are the networks' inputs."""

    def __init__(
        self, settings: SettingsT, source: DatasetSource, rng: Rng, weights: Array | None = None
    ) -> None:
        super().__init__(settings, source, rng)
        self.inputs = Inputs(source.spaces.observations)
        self.replay = Replay(source, weights=weights)
        self.replay.data = steps = source.data.transitions[:]
        if source.spaces.actions.continuous:
            steps.actions = steps.actions.clip(-1, 1)
        if settings.normalise_observations:
            pieces = min(1 + steps.observations.size // PIECE, len(steps))
            for rows in np.array_split(steps.observations, pieces):
                self.inputs.observe(rows)
            self.inputs.refresh()
        self.require_room(settings.batch_size)
        self.learning_rate = settings.learning_rate
        one_pass = len(steps) // settings.batch_size
        self.updates = settings.updates or min(max(one_pass, LEAST_UPDATES), MOST_UPDATES)

    def require_room(self, rows: int) -> None:
        """Refuse an update that passes more rows through the networks than memory can hold."""
        units = self.inputs.size + sum(self.settings.hidden)
        require_memory(16 * rows * units, f"An update on {rows:,} rows")

    @abstractmethod
    def update(self, batch: Sample, learning_rate: float) -> Metrics:
        """One step of each network."""

    @abstractmethod
    def imitate(self, batch: Sample, values: Array | None, learning_rate: float) -> None:
        """One step towards taking the batch's actions, and towards these values of them."""

    def step(self) -> Metrics:
        """Many updates, and the mean of what they report."""
        settings, angle = self.settings, math.pi * self.source.progress * self.settings.anneal
        rate = self.learning_rate * (1 + math.cos(angle)) / 2
        totals, counts = Counter[str](), Counter[str]()
        for _ in range(self.updates):
            batch = self.replay.sample(settings.batch_size, self.rng)
            metrics = self.update(batch.encoded(self.inputs), rate)
            totals.update(metrics)
            counts.update(metrics.keys())
        return {name: total / counts[name] for name, total in totals.items()}

    def start_from(self, policy: Policy) -> None:
        """Learn the policy's actions in the log's states, and its critic's values of them."""
        for done in range(IMITATION_UPDATES):
            batch = self.replay.sample(self.settings.batch_size, self.rng)
            actions = policy.act(batch.observations, batch.masks, self.rng)
            values = policy.critic.q(batch.observations, actions) if policy.critic else None
            rate = self.learning_rate * (1 - done / IMITATION_UPDATES)
            self.imitate(batch._replace(actions=actions).encoded(self.inputs), values, rate)

"""What the neural methods share: minibatches of the log, the loop over them, and `--init`."""

import math
from abc import abstractmethod
from collections import Counter
from typing import NamedTuple, TypeVar

import numpy as np

from zoo_core import DatasetSource, Learner, Policy, Range, setting
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.functions import Function
from zoo_core.learner import Metrics
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.replay import Sample
from zoo_neural.settings import (
    Activation,
    Hidden,
    NetworkSettings,
    activation_setting,
    hidden_setting,
)
from zoo_pessimistic.scale import ValueScale

LEAST_UPDATES, MOST_UPDATES = 100, 2000
IMITATION_UPDATES = 500
PIECE = 2**22
"""Numbers of the log that are normalised at a time."""


class OfflineSettings(NetworkSettings):
    """The networks and their updates."""

    hidden: Hidden = hidden_setting(128, 128)
    activation: Activation = activation_setting("relu")
    learning_rate: float = setting(
        2e-3,
        "Adam's first step size, which falls along a cosine over the run",
        gt=0,
        search=Range(1e-4, 5e-3, log=True),
    )
    batch_size: int = setting(128, "Transitions in an update", ge=1, le=10**6)
    updates: int | None = setting(
        None, "Updates in an iteration; by default a pass over the log, from 100 to 2,000", ge=1
    )


class CriticSettings(OfflineSettings):
    """Those of a method that bootstraps."""

    tau: float = setting(
        0.05,
        "The share of the way that a target network moves in an update",
        gt=0,
        le=1,
        search=Range(0.005, 0.2, log=True),
    )


class Batch(NamedTuple):
    """Transitions as networks take them. Rewards are those of `ValueScale.standard_rewards`."""

    rows: Array
    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    discounts: Array
    masks: Array | None
    next_masks: Array | None

    @property
    def masks_if_any(self) -> tuple[Array, ...]:
        """The masks as data for a loss, which takes only arrays."""
        return () if self.masks is None else (self.masks,)


class Log:
    """A log in the networks' units: standardised observations, and centred and scaled values."""

    def __init__(self, source: DatasetSource) -> None:
        self.spaces, self.device = source.spaces, source.device
        self.scale = ValueScale.of(source.data, source.discount)
        self._steps = steps = source.data.transitions[:]
        steps.rewards = self.scale.standard_rewards(steps)
        if self.spaces.actions.continuous:
            steps.actions = steps.actions.clip(-1, 1)
        self.inputs = Inputs(self.spaces.observations)
        pieces = min(1 + steps.observations.size // PIECE, len(steps))
        for rows in np.array_split(steps.observations, pieces):
            self.inputs.observe(rows)
        self.inputs.refresh()
        extremes = np.array([self.scale.floor, self.scale.ceiling])
        self.floor, self.ceiling = map(float, self.standardise(extremes))

    def sample(self, count: int, rng: Rng) -> Batch:
        """Uniformly, with replacement."""
        chosen = rng.integers(len(self._steps), size=count)
        drawn = Sample.of(self._steps, chosen, self.scale.discount)
        return Batch(
            drawn.observations,
            self.inputs(drawn.observations),
            drawn.actions,
            drawn.rewards,
            self.inputs(drawn.next_observations),
            drawn.discounts,
            drawn.masks,
            drawn.next_masks,
        )

    def targets(self, batch: Batch, next_values: Array) -> Array:
        """r + γ V(s'), with V held to what the log's rewards make possible."""
        possible = next_values.clip(self.floor, self.ceiling)
        targets: Array = batch.rewards + batch.discounts * possible
        return targets

    def standardise(self, values: Array) -> Array:
        """From the MDP's units to the networks'."""
        return (values - self.scale.centre) / self.scale.unit

    def in_own_units(self, network: Network) -> Function:
        """A frozen copy of a network of values, in the MDP's units."""
        return network.function(self.scale.unit, self.scale.centre)


SettingsT = TypeVar("SettingsT", bound=OfflineSettings)


class OfflineLearner(Learner[SettingsT, DatasetSource]):
    """Calls `update` on minibatches, and averages what it reports."""

    def __init__(self, settings: SettingsT, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.log = Log(source)
        if isinstance(settings, CriticSettings):
            self.remark = self.log.scale.remark
        self.require_room(settings.batch_size)
        one_pass = len(source.data) // settings.batch_size
        self.updates = settings.updates or min(max(one_pass, LEAST_UPDATES), MOST_UPDATES)

    def require_room(self, rows: int) -> None:
        """Refuse an update that passes more rows through the networks than memory can hold."""
        units = self.log.inputs.size + sum(self.settings.hidden)
        require_memory(16 * rows * units, f"An update on {rows:,} rows")

    @abstractmethod
    def update(self, batch: Batch, learning_rate: float) -> Metrics:
        """One step of each network."""

    @abstractmethod
    def imitate(self, batch: Batch, values: Array | None, learning_rate: float) -> None:
        """One step towards taking the batch's actions, and towards these values of them."""

    def step(self) -> Metrics:
        """Many updates."""
        rate = self.settings.learning_rate * (1 + math.cos(math.pi * self.source.progress)) / 2
        totals, counts = Counter[str](), Counter[str]()
        for _ in range(self.updates):
            metrics = self.update(self.log.sample(self.settings.batch_size, self.rng), rate)
            totals.update(metrics)
            counts.update(metrics.keys())
        means = {name: total / counts[name] for name, total in totals.items()}
        self.critic_error = self.log.scale.unit * abs(means.get("critic_loss", 0.0)) ** 0.5
        return means

    def start_from(self, policy: Policy) -> None:
        """Learn the policy's actions in the log's states, and its critic's values of them."""
        for done in range(IMITATION_UPDATES):
            batch = self.log.sample(self.settings.batch_size, self.rng)
            actions = policy.act(batch.rows, batch.masks, self.rng)
            values = policy.critic.q(batch.rows, actions) if policy.critic else None
            self.imitate(
                batch._replace(actions=actions),
                None if values is None else self.log.standardise(self.log.scale.clip(values)),
                self.settings.learning_rate * (1 - done / IMITATION_UPDATES),
            )

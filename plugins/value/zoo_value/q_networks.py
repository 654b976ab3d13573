"""Q for a learner that trains on its own rollouts: of the observation, or of a memory."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core import Critic, OnlineSource, Policy, Stateful, Transitions
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic
from zoo_core.memory import RecurrentCritic, RecurrentPolicy
from zoo_core.policies import GreedyPolicy
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.recurrent import Memory, MemorySettings, windows
from zoo_value.starting import saved_q


class QNetwork(Stateful):
    """Open the source first. The `head` gives the values, and `weights` are all that learn."""

    remembers: ClassVar[tuple[str, ...]] = ("inputs", "head")

    def __init__(
        self, settings: MemorySettings, source: OnlineSource, rng: Rng, dueling: bool
    ) -> None:
        self.settings, self.source = settings, source
        self.inputs = Inputs(source.spaces.observations)
        (shape, inputs), n_actions = self._below_head(rng), source.spaces.actions.n_actions
        self.head = Network(shape, inputs, n_actions, rng, source.device, dueling=dueling)

    def _below_head(self, rng: Rng) -> tuple[MemorySettings, Inputs]:
        return self.settings, self.inputs

    @property
    def weights(self) -> nn.Module:
        """For an optimiser."""
        return self.head

    def acting(self) -> Callable[[Array], Array]:
        """Q for the rows of the environments, for one rollout."""
        return self.head.acting(self.source.n_envs)

    def next_values(self, batch: Transitions) -> Array:
        """Q after each step of a rollout."""
        return self.head.act(batch.next_observations)

    def examples(
        self, batch: Transitions, targets: Array, batch_size: int
    ) -> tuple[int, Any, Array, Array]:
        """How many examples hold `batch_size` steps; and their states, actions and targets."""
        return batch_size, self.inputs(batch.observations), batch.actions, targets

    def __call__(self, states: Any) -> Tensor:
        """Within a traced function: a row of Q for each step of some examples."""
        return self.head.forward(states)

    def policy(self, unit: float) -> Policy:
        """Greedy, and frozen."""
        return GreedyPolicy(self.source.spaces, self.head.function(unit))

    def critic(self, unit: float) -> Critic:
        """Frozen."""
        return QCritic(self.head.function(unit))

    def adopt(self, policy: Policy) -> bool:
        """Take a policy's action values, if they have this shape."""
        return (saved := saved_q(policy)) is not None and self.head.adopt(saved)


class RecurrentQNetwork(QNetwork):
    """The head reads a GRU. An example is a sequence, which starts from the memory that acted."""

    remembers = ("memory",)

    def _below_head(self, rng: Rng) -> tuple[MemorySettings, Inputs]:
        self.memory = Memory(self.settings, self.inputs, rng, self.source.device)
        self.source.remember(self.memory.size)
        self._advance = self.memory.gates.traced(self._step)
        return self.settings.above_memory(), self.memory.outputs

    @property
    def weights(self) -> nn.Module:
        """The memory's too."""
        return nn.ModuleList([self.memory, self.head])

    def _step(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            memory = self.memory.advance(inputs, memory)
            return self.head(memory), memory

    def acting(self) -> Callable[[Array], Array]:
        """It moves the source's memory on."""

        def act(observations: Array) -> Array:
            assert self.source.memory is not None
            q, self.source.memory[:] = self._advance(self.inputs(observations), self.source.memory)
            return np.asarray(q)

        return act

    def next_values(self, batch: Transitions) -> Array:
        """With the memory of that episode, also where it was cut."""
        assert batch.memories is not None
        memories = self.memory.after(batch.observations, batch.memories)
        return self.head.act(self.memory.after(batch.next_observations, memories))

    def examples(
        self, batch: Transitions, targets: Array, batch_size: int
    ) -> tuple[int, Any, Array, Array]:
        """Each array has shape `(sequences, steps, ...)`."""
        assert batch.memories is not None
        n_envs = self.source.n_envs
        rows = windows(len(batch) // n_envs, n_envs, self.settings.sequence_steps)
        states = self.inputs(batch.observations), batch.memories, np.roll(batch.ended, n_envs)
        count = max(batch_size // rows.shape[1], 1)
        return count, tuple(each[rows] for each in states), batch.actions[rows], targets[rows]

    def __call__(self, states: Any) -> Tensor:
        """Through the memory as it would be now."""
        return self.head.forward(self.memory(*states).flatten(0, 1))

    def policy(self, unit: float) -> Policy:
        """Over a frozen GRU."""
        return RecurrentPolicy(self.source.spaces, self.memory.recurrence(), super().policy(unit))

    def critic(self, unit: float) -> Critic:
        """It reads the policy's memory."""
        return RecurrentCritic(super().critic(unit))

    def adopt(self, policy: Policy) -> bool:
        """With its memory."""
        return (
            isinstance(policy, RecurrentPolicy)
            and isinstance(policy.head, GreedyPolicy)
            and self.memory.adopt(policy.recurrence)
            and self.head.adopt(policy.head.scores)
        )

"""A GRU over the observations, and an agent whose actor and critic both read it."""

import math
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pydantic
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from zoo_core import Critic, InputError, OnlineSource, Policy, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_core.experience import Actor
from zoo_core.functions import Function
from zoo_core.memory import GRU, Recurrence, RecurrentCritic, RecurrentPolicy
from zoo_core.spaces import Encoder
from zoo_neural.adam import Adam
from zoo_neural.agent import Agent, Rollout, RolloutSettings, Steps
from zoo_neural.inputs import Inputs
from zoo_neural.losses import SquaredError
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings
from zoo_neural.tracing import traced
from zoo_neural.tracing.program import in_turns
from zoo_neural.weights import Weights

__all__ = ["Memory", "MemorySettings", "RecurrentAgent", "Sequences", "windows"]

IMITATION_EPOCHS, IMITATION_RATE = 20, 3e-3


class MemorySettings(NetworkSettings):
    """What a method that can give its policy a memory has."""

    with_memory: ClassVar[dict[str, Any]] = {}
    """The defaults of other settings that differ with a memory."""

    memory: Literal["gru"] | None = setting(
        None, "gru: act on the whole episode so far, where an observation is not the whole state"
    )
    memory_size: int = setting(64, "memory: how many numbers it holds", ge=1, le=4096)
    sequence_steps: int = setting(
        64, "memory: the most steps back that a gradient reaches", ge=1, le=1024
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suit_memory(cls, values: Any) -> Any:
        remembers = isinstance(values, dict) and values.get("memory") == "gru"
        return cls.with_memory | values if remembers else values

    def above_memory(self) -> Self:
        """For a network that reads the memory: the hidden layers after the first."""
        return self.model_copy(update={"hidden": self.hidden[1:], "network": "mlp"})


class Memory(Weights):
    """The first hidden layer, and then a GRU: `GRU` in torch. `size` numbers come out of it."""

    def __init__(self, settings: MemorySettings, inputs: Inputs, rng: Rng, device: str) -> None:
        super().__init__(device=device)
        size = self.size = settings.memory_size
        below = settings.model_copy(update={"hidden": settings.hidden[:1]})
        self.gates = Network(below, inputs, 3 * size, rng, device)
        # Update gates that forget over 1 to `sequence_steps` steps (Tallec and Ollivier 2018).
        spans = np.geomspace(1, settings.sequence_steps, size)
        self.gates.output_bias = np.hstack([np.zeros(size), np.log(spans), np.zeros(size)])
        weights = rng.uniform(-1, 1, (size, 3 * size)) / math.sqrt(size)
        self.weights = nn.Parameter(torch.tensor(weights, dtype=torch.float32, device=device))
        self.bias = nn.Parameter(torch.zeros(3 * size, device=device))
        self.outputs = Inputs(Encoder(Box(-1, 1, (size,))))
        """For the networks that read the memory."""

    def forward(self, inputs: Tensor, memories: Tensor, starts: Tensor) -> Tensor:
        """The memory after each step of some sequences. All have shape `(sequences, steps, ...)`.

        `memories` are those that acted, and are taken up wherever `starts`.
        """
        count, length = starts.shape
        seen = self.gates(inputs.reshape(count * length, -1)).reshape(count, length, -1)
        keeps, taken = (~starts[..., None]).float(), memories * starts[..., None]
        memory, after = memories[:, 0], []
        for step, gates in enumerate(seen.unbind(1)):
            if step:
                memory = taken[:, step] + keeps[:, step] * memory
            after.append(memory := self.cell(gates, memory))
        return torch.stack(after, dim=1)

    def cell(self, seen: Tensor, memory: Tensor) -> Tensor:
        """One step, from the observation's part of the gates."""
        reset, update, new = seen.chunk(3, 1)
        own_reset, own_update, own_new = torch.addmm(self.bias, memory, self.weights).chunk(3, 1)
        candidate = (new + (reset + own_reset).sigmoid() * own_new).tanh()
        return candidate + (update + own_update).sigmoid() * (memory - candidate)

    def advance(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """One step of acting, in evaluation mode."""
        with self.gates.evaluating():
            return self.cell(self.gates(inputs), memory)

    def after(self, observations: Array, memories: Array) -> Array:
        """From arrays: each memory, once it has taken in its row."""
        recurrence, pieces = self.recurrence(), 1 + len(memories) // 512
        pairs = zip(*(np.array_split(a, pieces) for a in (observations, memories)), strict=True)
        return np.concatenate([recurrence(*pair) for pair in pairs])

    def recurrence(self) -> GRU:
        """A frozen copy."""
        weights, bias = (each.numpy(force=True).copy() for each in (self.weights, self.bias))
        return GRU(self.gates.function(), weights, bias)

    def adopt(self, saved: Recurrence) -> bool:
        """The inverse of `recurrence`, if the saved one has this shape."""
        fits = isinstance(saved, GRU) and saved.size == self.size and self.gates.adopt(saved.gates)
        if fits and isinstance(saved, GRU):
            self.weights.detach().copy_(torch.tensor(saved.weights))
            self.bias.detach().copy_(torch.tensor(saved.bias))
        return fits


def windows(rounds: int, n_envs: int, longest: int) -> Array:
    """Rows of a batch from `collect`, as equally long sequences that cover it. Some may overlap."""
    count = math.ceil(rounds / longest)
    length = math.ceil(rounds / count)
    firsts = np.minimum(np.arange(count) * length, rounds - length)
    times = firsts[:, None, None] + np.arange(length)
    return np.asarray(times * n_envs + np.arange(n_envs)[:, None]).reshape(-1, length)


class Sequences(NamedTuple):
    """A rollout in pieces. Each array has shape `(sequences, steps, ...)`."""

    steps: Steps
    """Its `states` are the inputs of the memory."""
    memories: Any
    starts: Any


class RecurrentAgent(Agent):
    """The actor and the critic read one memory, so they learn together: see `sequences`.

    A rollout's `inputs` are the memories after each observation.
    """

    remembers = ("memory",)
    settings: Any

    def __init__(
        self,
        settings: RolloutSettings,
        source: OnlineSource,
        rng: Rng,
        features: Function | None = None,
    ) -> None:
        super().__init__(settings, source, rng, features)
        source.remember(self.memory.size)
        self.together: nn.Module = nn.ModuleList([self.memory, self.actor, self.value])

    def _head_inputs(self) -> tuple[NetworkSettings, Inputs]:
        self.memory = Memory(self.settings, self.inputs, self.rng, self.source.device)
        return self.settings.above_memory(), self.memory.outputs

    @traced
    def _advance(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            memory = self.memory.advance(inputs, memory)
            return self.actor(memory), memory

    def outputs(self, observations: Array) -> Array:
        """The actor's. It moves the source's memory on."""
        memory = self.source.memory
        assert memory is not None
        outputs, memory[:] = self._advance(self.inputs(observations), memory)
        return outputs  # type: ignore[no-any-return]

    def _acting(self, noise: Array) -> tuple[Actor, Array]:
        def choose(rows: Array, masks: Array | None, noise: Array) -> tuple[Array, Array]:
            return self.head.choose(own := self.outputs(rows), masks, noise), own

        outputs = np.empty((*noise.shape[:2], self.actor.layout.widths[-1]), np.float32)
        return in_turns(choose, noise, outputs), outputs

    def states(self, batch: Transitions) -> Array:
        """The memory after each observation."""
        assert batch.memories is not None
        return self.memory.after(batch.observations, batch.memories)

    def next_states(self, observations: Array, states: Array) -> Array:
        """One step further."""
        return self.memory.after(observations, states)

    def sequences(
        self, rollout: Rollout, steps: Steps, batch_size: int
    ) -> tuple[int, Sequences, Array]:
        """How many sequences make `batch_size` steps; the `steps` as sequences; their returns."""
        batch, n_envs = rollout.batch, self.source.n_envs
        assert batch.memories is not None
        rows = windows(len(batch) // n_envs, n_envs, self.settings.sequence_steps)
        steps = steps._replace(states=self.inputs(batch.observations))
        pieces = Steps(*(None if each is None else each[rows] for each in steps))
        sequences = Sequences(pieces, batch.memories[rows], np.roll(batch.ended, n_envs)[rows])
        return max(batch_size // rows.shape[1], 1), sequences, rollout.returns[rows]

    def through_shared(self, batch: Sequences) -> Steps:
        """A row for each step, whose state is the memory as it would be now."""
        states = self.memory(batch.steps.states, batch.memories, batch.starts)
        pieces = batch.steps._replace(states=states)
        return Steps(*(None if each is None else each.flatten(0, 1) for each in pieces))

    def diagnostics(self, rollout: Rollout) -> dict[str, float]:
        """As `Agent`'s, with the memories that the updated agent would have had."""
        batch, n_envs, recurrence = rollout.batch, self.source.n_envs, self.memory.recurrence()
        assert batch.memories is not None
        starts, memory = np.roll(batch.ended, n_envs)[:, None], batch.memories[:n_envs]
        for rows in (slice(at, at + n_envs) for at in range(0, len(batch), n_envs)):
            memory = np.where(starts[rows], batch.memories[rows], memory)
            rollout.inputs[rows] = memory = recurrence(batch.observations[rows], memory)
        return super().diagnostics(rollout)

    @property
    def policy(self) -> Policy:
        """The actor's mode, frozen."""
        if self.teacher is not None:
            return self.teacher
        return RecurrentPolicy(
            self.source.spaces, self.memory.recurrence(), self.head.policy(self.actor)
        )

    @property
    def critic(self) -> Critic | None:
        """It reads the policy's memory."""
        head = super().critic
        return None if head is None or self.teacher is not None else RecurrentCritic(head)

    def start_from(self, policy: Policy) -> None:
        """Take the weights of a policy with this memory. One with none is imitated."""
        if not policy.memory_size:
            self.teacher = policy
        elif not (
            isinstance(policy, RecurrentPolicy)
            and self.memory.adopt(policy.recurrence)
            and self.head.adopt(self.actor, policy.head)
        ):
            raise InputError(
                "A policy with memory can only be continued in the same spaces, and with its own "
                "memory_size, hidden, activation and network."
            )

    def _fit_to(self, rollout: Rollout, targets: Array) -> None:
        steps = rollout.steps(rollout.advantages)._replace(old=targets)
        adam = Adam(self.together)

        def update(sequences: Sequences, returns: Tensor) -> None:
            steps = self.through_shared(sequences)
            divergence = self.head.kl(steps.old, self.distribution(steps.states, steps.masks))
            error = SquaredError()(self.value(steps.states), returns.flatten())
            adam.minimise(divergence.mean() + error, IMITATION_RATE)

        self.actor.traced(update).epochs(IMITATION_EPOCHS, *self.sequences(rollout, steps, 256))

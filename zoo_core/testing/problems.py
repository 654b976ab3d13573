"""Tiny MDPs with known answers, in any sort of action space."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import Array, Rng
from zoo_core.experience.dataset import Dataset
from zoo_core.experience.online import OnlineSource
from zoo_core.mdp import MDP, GenerativeMDP, TabularMDP
from zoo_core.model import Model
from zoo_core.plugin import ActionKind, Budget
from zoo_core.policy import Policy

DISCOUNT = 0.9
ACTION_SPACES: dict[ActionKind, Space[Any]] = {
    "discrete": spaces.Discrete(2),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "continuous": spaces.Box(-1, 1, (1,)),
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
    "mixed": spaces.Dict(choice=spaces.Discrete(2), amount=spaces.Box(-1, 1, (1,))),
}


def fork(first: int) -> Model:
    """Action `first` and then the other one earn 1. Giving up at once earns 0.2."""
    p, r = np.zeros((3, 2, 3)), np.zeros((3, 2))
    p[:, :, 2] = 1
    p[0, first] = [0, 1, 0]
    r[0, 1 - first], r[1, 1 - first] = 0.2, 1.0
    return Model.from_arrays(p, r, initial=np.array([1.0, 0, 0]), terminal=np.array([0, 0, 1]))


def stay_or_quit() -> Model:
    """Action 0 pays 1 and terminates. Action 1 pays 0.8 and goes on, for a value of 8.

    Both lead to the one state, so a learner that mistakes one kind of end for the other quits.
    """
    ones, ends = np.ones(2), np.array([True, False])
    return Model(1, 2, np.arange(2), ones, np.zeros(2, int), np.array([1, 0.8]), ends, np.ones(1))


def random_model() -> Model:
    """Five states with random dynamics, so that every random draw matters."""
    rng = np.random.default_rng(0)
    p, r = rng.dirichlet([1, 1, 1, 1, 0.4], (5, 2)), rng.normal(size=(5, 2, 5))
    return Model.from_arrays(p, r, terminal=np.arange(5) == 4)


class Reencoded(GenerativeMDP):
    """A model with two actions, behind other spaces.

    A continuous action `a` takes the second action with probability `(1 + a) / 2`. A mixed one
    follows its choice or its amount, at random. With `vectors`, an observation is
    the state's number and a column of noise.
    """

    def __init__(self, model: Model, sort: ActionKind, vectors: bool) -> None:
        self.model, self.sort, self.vectors = model, sort, vectors
        self.action_space = ACTION_SPACES[sort]
        n_states = model.n_states
        self.observation_space = (
            spaces.Box(-1, n_states, (2,)) if vectors else spaces.Discrete(n_states)
        )

    def sample_starts(self, count: int, rng: Rng) -> Array:
        """From the model's initial distribution."""
        return self._observe(rng.choice(self.model.n_states, count, p=self.model.initial), rng)

    def sample_states(self, count: int, rng: Rng) -> Array:
        """Uniformly among the states that are not terminal."""
        return self._observe(rng.choice(np.flatnonzero(~self.model.terminal), count), rng)

    def transition(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Array, Array]:
        """Draw which of the two actions is meant, and then from the model."""
        numbers = states[:, 0].astype(int) if self.vectors else states
        second = rng.random(len(states)) < _second_probability(actions, self.sort)
        successors, rewards, terminated = self.model.sample(numbers, second.astype(int), rng)
        return self._observe(successors, rng), rewards, terminated

    def _observe(self, numbers: Array, rng: Rng) -> Array:
        if not self.vectors:
            return numbers
        return np.stack([numbers, rng.uniform(-1, 1, len(numbers))], axis=1).astype(np.float32)


def make_mdp(model: Model, sort: ActionKind, limit: int, vectors: bool = False) -> MDP:
    """The model with this sort of actions; tabular where it can be."""
    plain = sort == "discrete" and not vectors
    mdp = TabularMDP(model) if plain else Reencoded(model, sort, vectors)
    mdp.discount, mdp.max_episode_steps = DISCOUNT, limit
    return mdp


def make_log(mdp: MDP, count: int, expert: Array | None = None) -> Dataset:
    """Uniformly random steps; or mostly the `expert`'s, which has a choice for each state."""
    decoder, rng = mdp.spaces.actions, np.random.default_rng(0)

    def act(observations: Array, masks: Array | None) -> Array:
        actions = decoder.sample(1, rng, masks)
        if expert is not None and rng.random() < 0.8:
            choice = expert[observations[0, 0]]
            actions = decoder.join(np.array([[choice]]), np.array([[1.6 * choice - 0.8]]))
        return actions

    source = OnlineSource(mdp, rng, mdp.discount, Budget(count))
    steps = source.collect(act, count)
    source.close()
    return Dataset(steps, mdp.spaces)


def choices(policy: Policy, n_states: int) -> Array:
    """The probability of each of the model's two actions in each state, under a policy."""
    rows, decoder = policy.spaces.observations.rows().repeat(400, axis=0), policy.spaces.actions
    actions = decoder.decode_batch(policy.act(rows, rng=np.random.default_rng(0)))
    second = _second_probability(actions, decoder.sort).reshape(n_states, -1).mean(axis=1)
    return np.stack([1 - second, second], axis=1)


def _second_probability(actions: Any, sort: ActionKind) -> Array:
    if sort == "mixed":
        amount = _second_probability(actions["amount"], "continuous")
        return np.asarray((actions["choice"] + amount) / 2)
    first: Array = actions.reshape(len(actions), -1)[:, 0]
    return first if "discrete" in sort else (1 + first.clip(-1, 1)) / 2

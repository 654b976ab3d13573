"""A tabular model with a deadline, and its sums backward and forward over the steps."""

from functools import cached_property
from typing import Any

import numpy as np

from zoo_core.arrays import Array, Rng, masked, require_memory
from zoo_core.model import Model

BYTES_A_PAIR, BYTES_AN_OUTCOME = 64, 100


class FiniteHorizonModel(Model):
    """State `t * base.n_states + s` is the state s of `base` at step t, from 0 to the deadline.

    All steps share the outcomes of `base`. They are written out only for one who asks for them.
    """

    def __init__(self, base: Model, deadline: int) -> None:
        self.base, self.deadline = base, deadline
        self.n_states, self.n_actions = (deadline + 1) * base.n_states, base.n_actions
        what = f"Values for {base.n_states:,} states at each of {deadline:,} steps"
        require_memory(BYTES_A_PAIR * self.n_states * self.n_actions, what)
        self.initial = np.pad(base.initial, (0, deadline * base.n_states))
        self.masks = None if base.masks is None else np.tile(base.masks, (deadline + 1, 1))

    def __repr__(self) -> str:
        return f"FiniteHorizonModel({self.base!r}, {self.deadline})"

    def by_step(self, array: Array) -> Array:
        """A view with a first axis for the step, of an array with a row for each state."""
        return array.reshape(self.deadline + 1, self.base.n_states, *array.shape[1:])

    def induce(self, discount: float, policy: Array | None = None) -> Array:
        """Backward induction from V_H = 0: the values of a `policy`, or else the optimal ones.

        Q_t = R + γ P V_{t+1}, and V_t is its mean under π_t, or its maximum.
        """
        values = self.by_step(np.zeros(self.n_states))
        for step in reversed(range(self.deadline)):
            q = self.base.backup(values[step + 1], discount)
            if policy is None:
                values[step] = masked(q, self.base.masks).max(axis=1)
            else:
                values[step] = (self.by_step(policy)[step] * q).sum(axis=1)
        return values.ravel()

    def occupancy(self, policy: Array, discount: float) -> Array:
        """γ^t P(s_t = s), a step at a time."""
        visits, onward = self.by_step(self.initial.copy()), self.base.transitions.T
        for step in range(self.deadline - 1):
            pairs = visits[step, :, None] * self.by_step(policy)[step]
            visits[step + 1] = discount * (onward @ pairs.ravel())
        return visits.ravel()

    def backup(self, values: Array, discount: float) -> Array:
        """Each step's Q, from the values of the next."""
        q = self.rewards.copy()
        ahead = self.base.transitions @ (discount * self.by_step(values)[1:-1].T)
        q.reshape(self.deadline + 1, -1)[:-2] += ahead.T
        return q

    def sample(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Array, Array]:
        """Draw from `base`, and count a step."""
        steps, here = np.divmod(states, self.base.n_states)
        there, rewards, terminated = self.base.sample(here, actions, rng)
        after, running = np.minimum(steps + 1, self.deadline), steps < self.deadline
        ended = terminated | (after == self.deadline)
        return after * self.base.n_states + there, rewards * running, ended

    @cached_property
    def rewards(self) -> Array:
        """Those of `base`, and none at the deadline."""
        before = np.tile(self.base.rewards, (self.deadline, 1))
        return np.pad(before, ((0, self.base.n_states), (0, 0)))

    @cached_property
    def small_reward(self) -> float:
        """That of `base`."""
        return self.base.small_reward

    @cached_property
    def terminal(self) -> Array:
        """Those of `base`, and every state at the deadline."""
        before = np.tile(self.base.terminal, self.deadline)
        return np.pad(before, (0, self.base.n_states), constant_values=True)

    @property
    def episodic(self) -> bool:
        """Always."""
        return True

    @property
    def n_outcomes(self) -> int:
        """Of all steps."""
        return (self.deadline + 1) * self.base.n_outcomes

    def _reached(self, pairs: Array) -> Array:
        taken = self.by_step(pairs.reshape(self.n_states, self.n_actions))
        reached, onward = self.by_step(self.initial > 0), self.base.transitions.T
        for step in range(self.deadline - 1):
            reached[step + 1] = onward @ (reached[step, :, None] & taken[step]).ravel() > 0
        return reached.ravel()

    def __getattr__(self, name: str) -> Any:
        if name not in ("pair", "probability", "next_state", "reward", "terminated"):
            raise AttributeError(name)
        what = f"The model's outcomes at each of {self.deadline:,} steps"
        require_memory(BYTES_AN_OUTCOME * self.n_outcomes, what)
        base, steps = self.base, np.arange(self.deadline + 1)[:, None]
        after = np.minimum(steps + 1, self.deadline)
        self.pair = (steps * base.rewards.size + base.pair).ravel()
        self.probability = np.tile(base.probability, len(steps))
        self.next_state = (after * base.n_states + base.next_state).ravel()
        self.reward = (base.reward * (steps < self.deadline)).ravel()
        self.terminated = (base.terminated | (after == self.deadline)).ravel()
        return getattr(self, name)

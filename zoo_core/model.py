"""The model of a tabular MDP, kept sparse."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from zoo_core.arrays import Array, Rng, small_reward
from zoo_core.errors import InputError

__all__ = ["Model"]

TOLERANCE = 1e-5


@dataclass(eq=False)
class Model:
    """Every outcome of every state and action, as parallel arrays in any order.

    The pair of an outcome is `state * n_actions + action`.
    """

    n_states: int
    n_actions: int
    pair: Array
    probability: Array
    next_state: Array
    reward: Array
    terminated: Array
    initial: Array
    """The probability of starting in each state."""
    masks: Array | None = None
    """The allowed actions, `(n_states, n_actions)`, if some are not."""

    def __post_init__(self) -> None:
        self._check()
        order = np.flatnonzero(self.probability)
        order = order[np.argsort(self.pair[order], kind="stable")]
        self.pair = self.pair[order].astype(np.int64)
        self.next_state = self.next_state[order].astype(np.int64)
        self.reward = self.reward[order].astype(np.float64)
        self.terminated = self.terminated[order].astype(bool)
        self.probability = self.probability[order].astype(np.float64)
        self.probability /= self._total(self.probability).ravel()[self.pair]
        self.initial = self.initial / self.initial.sum(dtype=np.float64)
        if self.masks is not None:
            self.masks = self._checked_masks(np.asarray(self.masks))

    @classmethod
    def from_arrays(
        cls, p: Array, r: Array, initial: Array | None = None, terminal: Array | None = None
    ) -> "Model":
        """From `P[S, A, S]` and `R[S, A]` or `R[S, A, S]`. Entering a terminal state ends it."""
        if p.ndim != 3 or p.shape[0] != p.shape[2] or p.size == 0:
            raise InputError(f"P has shape {p.shape}, and should be [states, actions, states].")
        n_states, n_actions, _ = p.shape
        if r.shape not in (p.shape, p.shape[:2]):
            raise InputError(f"R has shape {r.shape}, and should be {p.shape[:2]} or {p.shape}.")
        terminal = np.zeros(n_states) if terminal is None else terminal
        if terminal.shape != (n_states,) or not np.isin(terminal, (0, 1)).all() or terminal.all():
            raise InputError(f"terminal should be {n_states} flags, 0 or 1, and not all 1.")
        ends = terminal.astype(bool)
        state, action, successor = np.nonzero((p != 0) & ~ends[:, None, None])
        reward = r[state, action, successor] if r.ndim == 3 else r[state, action]
        idle = np.flatnonzero(np.repeat(ends, n_actions))
        next_state = np.concatenate([successor, idle // n_actions])
        return cls(
            n_states,
            n_actions,
            pair=np.concatenate([state * n_actions + action, idle]),
            probability=np.concatenate([p[state, action, successor], np.ones(len(idle))]),
            next_state=next_state,
            reward=np.concatenate([reward, np.zeros(len(idle))]),
            terminated=ends[next_state],
            initial=~ends / np.sum(~ends) if initial is None else initial,
        )

    @cached_property
    def transitions(self) -> Any:
        """A CSR array `(n_states * n_actions, n_states)` of the probabilities to go on.

        A row sums to less than one by the probability of termination.
        """
        going = ~self.terminated
        places = (self.pair[going].astype(np.int32), self.next_state[going].astype(np.int32))
        shape = (self.n_states * self.n_actions, self.n_states)
        return sparse.csr_array((self.probability[going], places), shape=shape)

    @cached_property
    def rewards(self) -> Array:
        """Expected rewards, `(n_states, n_actions)`."""
        return self._total(self.probability * self.reward)

    @cached_property
    def small_reward(self) -> float:
        """The unit for tolerances on this model's values."""
        return small_reward(self.rewards)

    @cached_property
    def terminal(self) -> Array:
        """The states that an episode can end in and can never be in before its end."""
        entered = np.bincount(self.next_state[self.terminated], minlength=self.n_states) > 0
        return np.asarray(entered & ~self.live)

    @cached_property
    def live(self) -> Array:
        """The states that an episode can be in before its end, were every action allowed."""
        return self._reached(np.ones(self.n_states * self.n_actions, bool))

    @cached_property
    def reachable(self) -> Array:
        """The states that the allowed actions can lead to before an episode's end."""
        return self.live if self.masks is None else self._reached(self.masks.ravel())

    @property
    def episodic(self) -> bool:
        """Whether an episode can terminate."""
        return bool(self.terminated.any())

    @property
    def n_outcomes(self) -> int:
        """How many outcomes there are: the work of one backup."""
        return len(self.pair)

    def _reached(self, pairs: Array) -> Array:
        links = self.transitions.tocoo()
        taken = pairs[links.row]
        root = np.full(np.count_nonzero(self.initial), self.n_states)
        origins = np.concatenate([links.row[taken] // self.n_actions, root])
        targets = np.concatenate([links.col[taken], np.flatnonzero(self.initial)])
        graph = sparse.csr_array(
            (np.ones(len(origins)), (origins, targets)), shape=(self.n_states + 1,) * 2
        )
        found = sparse.csgraph.breadth_first_order(graph, self.n_states, return_predecessors=False)
        return np.bincount(found[1:], minlength=self.n_states) > 0

    def backup(self, values: Array, discount: float) -> Array:
        """Q(s, a) = R(s, a) + discount * E[V(s')]."""
        q: Array = (self.transitions @ (discount * values)).reshape(self.n_states, self.n_actions)
        q += self.rewards
        return q

    def sample(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Array, Array]:
        """Next states, rewards and terminations."""
        cumulative, last = self._cumulative
        pairs = states * self.n_actions + actions
        drawn = np.searchsorted(cumulative, pairs + rng.random(len(pairs)), side="right")
        drawn = np.minimum(drawn, last[pairs])
        return self.next_state[drawn], self.reward[drawn], self.terminated[drawn]

    @cached_property
    def _cumulative(self) -> tuple[Array, Array]:
        """Pair k owns the interval from k to k + 1, so one search serves a whole batch."""
        last = np.cumsum(np.bincount(self.pair)) - 1
        running = np.cumsum(self.probability)
        before = np.concatenate([[0.0], running[last[:-1]]])
        cumulative = self.pair + np.minimum(running - before[self.pair], 1.0)
        cumulative[last] = self.pair[last] + 1
        return cumulative, last

    def _total(self, weights: Array) -> Array:
        totals = np.bincount(self.pair, weights, minlength=self.n_states * self.n_actions)
        return totals.reshape(self.n_states, self.n_actions)

    def _checked_masks(self, masks: Array) -> Array:
        """A state in which no action is ever taken may allow none."""
        shape = (self.n_states, self.n_actions)
        if masks.shape != shape or not np.isin(masks, (0, 1)).all():
            raise InputError(f"masks should have shape {shape}, with 1 for allowed and else 0.")
        allowed = masks.astype(bool)
        if (empty := ~allowed.any(axis=1)).any():
            reached = self._reached(allowed.ravel())
            for state in np.flatnonzero(empty & reached)[:1]:
                raise InputError(f"masks allows no action in state {state}, which is not an end.")
        allowed[empty] = True
        return allowed

    def _check(self) -> None:
        faults = {
            "a probability that is negative or not a number": ~(self.probability >= 0),
            "a reward that is not finite": ~np.isfinite(self.reward),
            "an unknown next state": (self.next_state < 0) | (self.next_state >= self.n_states),
        }
        for fault, found in faults.items():
            if found.any():
                state, action = divmod(int(self.pair[found.argmax()]), self.n_actions)
                raise InputError(f"State {state}, action {action} has {fault}.")
        totals = self._total(self.probability)
        for state, action in np.argwhere(abs(totals - 1) > TOLERANCE)[:1]:
            raise InputError(
                f"The probabilities of state {state}, action {action} sum to "
                f"{totals[state, action]:.6g}, and every row of P must sum to 1."
            )
        initial = self.initial
        valid = initial.shape == (self.n_states,) and (initial >= 0).all()
        if not valid or abs(initial.sum() - 1) > TOLERANCE:
            raise InputError(f"initial should be {self.n_states} probabilities that sum to 1.")

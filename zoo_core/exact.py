"""Exact values, occupancies and optimal policies of a tabular model.

A policy here is a table of probabilities, `(n_states, n_actions)`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from zoo_core.arrays import Array, masked, one_hot
from zoo_core.finite_horizon import FiniteHorizonModel
from zoo_core.model import Model

__all__ = [
    "ALMOST_ONE",
    "DIRECT_LIMIT",
    "PolicyEvaluation",
    "backward_induction",
    "chain",
    "from_the_start",
    "improve",
    "occupancy",
    "optimal_policy",
    "state_values",
    "value",
]

ALMOST_ONE = 1 - 1e-8
"""Planning with this in place of a discount of 1 prefers finishing to circling for ever."""
DENSE_LIMIT = 150
"""Up to this many states, building sparse matrices takes longer than a dense solve."""
DIRECT_LIMIT = 1000
NARROW, NARROW_LIMIT = 6, 250_000
"""The widest band that is factorised, in sides of a square grid; and the most states in it."""


def chain(model: Model, policy: Array) -> tuple[Any, Array]:
    """The sparse state-to-state transitions and the expected rewards under a policy."""
    pairs = np.flatnonzero(policy)
    choose = sparse.csr_array(
        (policy.ravel()[pairs], (pairs // model.n_actions, pairs)),
        shape=(model.n_states, policy.size),
    )
    return choose @ model.transitions, (policy * model.rewards).sum(axis=1)


def state_values(model: Model, policy: Array, discount: float) -> Array:
    """V = (I - discount * P)^-1 R. With no discount, endless rewards give infinite values."""
    if isinstance(model, FiniteHorizonModel):
        return model.induce(discount, policy)
    if discount < 1:
        return _solve(_quick_chain(model, policy), (policy * model.rewards).sum(axis=1), discount)
    transitions, rewards = chain(model, policy)
    endless = _endless(transitions)
    values = _solve(sparse.diags_array(~endless * 1.0) @ transitions, rewards * ~endless, 1.0)
    with np.errstate(invalid="ignore"):
        for sign in (1, -1):
            values[_can_reach(transitions, endless & (sign * rewards > 0))] += sign * np.inf
    return values


def value(model: Model, policy: Array, discount: float) -> float:
    """The expected discounted return from the initial distribution."""
    return PolicyEvaluation(model, policy, discount).value


def from_the_start(model: Model, values: Array) -> float:
    """The mean of state values under the initial distribution."""
    starts = model.initial > 0
    with np.errstate(invalid="ignore"):
        return float(model.initial[starts] @ values[starts])


def occupancy(model: Model, policy: Array, discount: float) -> Array:
    """The discounted number of visits to each state: the sum of discount^t P(s_t = s)."""
    if isinstance(model, FiniteHorizonModel):
        return model.occupancy(policy, discount)
    transitions = _quick_chain(model, policy)
    return _solve(transitions.T, model.initial, min(discount, ALMOST_ONE)).clip(min=0)


@dataclass(frozen=True, eq=False)
class PolicyEvaluation:
    """A policy on a model. Each solve is made when it is first needed."""

    model: Model
    policy: Array
    discount: float

    @cached_property
    def values(self) -> Array:
        """V(s)."""
        return state_values(self.model, self.policy, self.discount)

    @cached_property
    def value(self) -> float:
        """J, from the initial distribution."""
        return from_the_start(self.model, self.values)

    @cached_property
    def q(self) -> Array:
        """Q(s, a)."""
        return self.model.backup(self.values, self.discount)

    @cached_property
    def advantages(self) -> Array:
        """A(s, a) = Q(s, a) - V(s)."""
        return self.q - self.values[:, None]

    @cached_property
    def occupancy(self) -> Array:
        """ρ(s) = Σ_t γ^t P(s_t = s)."""
        return occupancy(self.model, self.policy, self.discount)

    @property
    def state_distribution(self) -> Array:
        """d(s): the occupancy, scaled to sum to one."""
        return np.asarray(self.occupancy / self.occupancy.sum())

    @cached_property
    def pair_distribution(self) -> Array:
        """d(s, a) = d(s) π(a|s)."""
        return self.policy * self.state_distribution[:, None]

    @property
    def logit_gradient(self) -> Array:
        """The policy gradient of a table of logits: ρ(s) π(a|s) A(s, a)."""
        return np.asarray(self.occupancy[:, None] * self.policy * self.advantages)

    def gain(self, other: Array, occupancy: Array | None = None) -> float:
        """Σ_s ρ(s) Σ_a π'(a|s) A(s, a), for the policy `other`.

        Under its `occupancy` this is J(π') - J(π), the performance difference. Under this policy's
        own, the default, it is what the surrogate predicts for that.
        """
        visits = self.occupancy if occupancy is None else occupancy
        # With no discount, what is never visited or taken may have an infinite advantage.
        per_state = np.sum(other * self.advantages, axis=1, where=other > 0)
        return float(visits @ np.where(visits > 0, per_state, 0))


def improve(model: Model, actions: Array, q: Array) -> Array:
    """The greedy actions, keeping the old one unless another is better beyond rounding."""
    q = masked(q, model.masks)
    best = q.max(axis=1)
    slack = 1e-12 * abs(best) + 1e-13 * model.small_reward
    return np.where(q[np.arange(len(q)), actions] >= best - slack, actions, q.argmax(axis=1))


def backward_induction(model: Model, discount: float) -> Array:
    """The optimal Q of a model with a deadline, from one backup for each step."""
    if not isinstance(model, FiniteHorizonModel):
        raise TypeError("backward induction needs the model of an MDP with a deadline")
    return model.backup(model.induce(discount), discount)


def optimal_policy(model: Model, discount: float) -> Array:
    """A deterministic optimal policy, as a table of probabilities."""
    if isinstance(model, FiniteHorizonModel):
        best = masked(backward_induction(model, discount), model.masks).argmax(axis=1)
        return one_hot(best, model.n_actions)
    discount = min(discount, ALMOST_ONE)
    actions = masked(model.rewards, model.masks).argmax(axis=1)
    visited = set()
    while (key := hash(actions.tobytes())) not in visited:
        visited.add(key)
        values = state_values(model, one_hot(actions, model.n_actions), discount)
        # Sweeps are cheap beside a solve, and carry news further along a long chain.
        for _ in range(20):
            q = model.backup(values, discount)
            actions = improve(model, actions, q)
            values = q[np.arange(len(q)), actions]
    return one_hot(actions, model.n_actions)


def _quick_chain(model: Model, policy: Array) -> Any:
    size = model.n_states
    if size > DENSE_LIMIT:
        return chain(model, policy)[0]
    cells = model.pair // model.n_actions * size + model.next_state
    probabilities = policy.ravel()[model.pair] * model.probability * ~model.terminated
    return np.bincount(cells, probabilities, size * size).reshape(size, size)


def _solve(transitions: Any, rewards: Array, discount: float) -> Array:
    well_connected = len(rewards) <= DIRECT_LIMIT and transitions.size > 8 * len(rewards)
    if sparse.issparse(transitions) and well_connected:
        transitions = transitions.toarray()
    if isinstance(transitions, np.ndarray):
        dense = -discount * transitions
        np.fill_diagonal(dense, 1 + dense.diagonal())
        return np.linalg.solve(dense, rewards)
    system = sparse.eye_array(len(rewards)) - discount * transitions
    if len(rewards) > DIRECT_LIMIT and not _is_narrow(system):
        # A factorisation fills in on a well-connected graph, which is where Krylov is quick.
        with np.errstate(all="ignore"):
            solution, _ = linalg.gmres(system, rewards, rtol=1e-13, restart=40, maxiter=10)
        if abs(system @ solution - rewards).max() <= 1e-11 * abs(solution).max():
            return np.asarray(solution)
    return np.atleast_1d(linalg.spsolve(system.tocsc(), rewards))


def _is_narrow(system: Any) -> bool:
    """Whether states can be put in a row with neighbours close, as in a grid or a queue.

    Such a chain mixes slowly, which Krylov pays for, and its factors stay within the band.
    """
    if system.shape[0] > NARROW_LIMIT:
        return False
    rows, columns = system.nonzero()
    places = np.argsort(csgraph.reverse_cuthill_mckee(system.tocsr()))
    return bool(abs(places[rows] - places[columns]).max(initial=0) <= NARROW * len(places) ** 0.5)


def _endless(transitions: Any) -> Array:
    """The states of closed classes: once there, an episode neither leaves nor ends."""
    count, classes = csgraph.connected_components(transitions, connection="strong")
    origins, targets = transitions.nonzero()
    leaks = np.zeros(count, bool)
    leaks[classes[origins[classes[origins] != classes[targets]]]] = True
    leaks[classes[transitions.sum(axis=1) < 1 - 1e-12]] = True
    endless: Array = ~leaks[classes]
    return endless


def _can_reach(transitions: Any, targets: Array) -> Array:
    if not targets.any():
        return targets
    distances = csgraph.dijkstra(transitions.T, indices=np.flatnonzero(targets), min_only=True)
    return np.asarray(np.isfinite(distances))

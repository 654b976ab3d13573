"""TRPO's vine: from each of some chosen states, a rollout for each of several actions."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from zoo_conservative.exact_agent import Actor
from zoo_conservative.natural import NaturalSettings
from zoo_conservative.state_weights import discount_weights
from zoo_core import GenerativeSource, setting
from zoo_core.arrays import Array, Rng, log_softmax
from zoo_core.errors import BudgetSpent
from zoo_core.experience import steps_to_forget
from zoo_neural.agent import Steps
from zoo_neural.heads import Head

SCALING_STATES, LONGEST_ROLLOUT = 2000, 1000
TOO_FEW = "The budget ended before the rollouts of one update: raise --steps, or lower samples."


class VineSettings(NaturalSettings):
    """Where the rollouts start, and with which actions."""

    distribution: Literal["mixed", "visited", "uniform"] | None = setting(
        None,
        "Vine: start from states that the policy visits, from everywhere, or half of each; "
        "by default `visited` with `discount_states`, else `mixed`",
    )
    samples: int = setting(256, "Vine: the states of an iteration", ge=1)
    branches: int = setting(4, "Vine: the actions that are tried in each state", ge=2)
    behaviour: Any = setting(
        None, "Vine: q, which draws those actions: a name or a run; by default the policy itself"
    )
    horizon: int | None = setting(
        None, "Vine: steps of a rollout; by default until 5% of the discount is left", ge=1
    )


@dataclass(eq=False)
class Vine:
    """K actions in each of n states. All but the first three fields have a first axis of K."""

    states: Array
    """The actor's inputs."""
    masks: Array | None
    old: Array
    taken: Array
    log_q: Array
    """Of each action under q; infinite for a branch that does not count."""
    returns: Array

    def weights(self, head: Head, distribution: Array) -> Array:
        """π(a|s) / q(a|s), normalised to sum to one in each state."""
        log_pi = np.array([head.log_probability(distribution, each) for each in self.taken])
        return np.asarray(np.exp(log_softmax((log_pi - self.log_q).T)).T)

    def values(self, head: Head, distribution: Array) -> Array:
        """The surrogate in each state: Σ_k w_k Q(s, a_k). It needs no baseline."""
        return np.asarray((self.weights(head, distribution) * self.returns).sum(axis=0))

    def steps(self, head: Head) -> Steps:
        """A row for each branch, such that ∇ mean[A log π] is the mean surrogate's gradient."""
        count, old = len(self.taken), self.old
        advantages = count * self.weights(head, old) * (self.returns - self.values(head, old))
        states, masks, olds = (
            None if each is None else np.concatenate([each] * count)
            for each in (self.states, self.masks, old)
        )
        taken = np.concatenate(self.taken)
        return Steps(states, masks, olds, taken, advantages.ravel().astype(np.float32))


class VineAgent(Actor):
    """An actor on a generative MDP. Its Q comes from rollouts alone, so it has no critic."""

    def __init__(self, settings: VineSettings, source: GenerativeSource, rng: Rng) -> None:
        rows = source.sample_states(SCALING_STATES)
        super().__init__(settings, source, rng, rows, source.masks(rows))
        self.settings, self.simulator = settings, source
        named = settings.behaviour
        self.behaviour = None if named is None else source.policy(named).sampling()
        usual = steps_to_forget(source.discount, 0.05) or math.ceil(source.horizon)
        self.length = settings.horizon or min(usual, LONGEST_ROLLOUT)
        self.inputs.require_room(settings.samples * settings.branches)

    def grow(self) -> Vine:
        """The branches of a state share their random numbers, so much of the noise cancels."""
        source, head = self.simulator, self.head
        rows = self._choose_states()
        states, masks = self.inputs(rows), source.masks(rows)
        outputs = self.actor(states)
        old = head.distribution(outputs, masks)
        actions, log_q = zip(*self._branches(rows, masks, outputs, old), strict=True)
        seed, returns = int(self.rng.integers(2**63)), np.zeros((len(actions), len(rows)))
        for first, total in zip(actions, returns, strict=True):
            source.reseed(seed)
            steps = self._rollouts(rows, self.length, np.random.default_rng([seed, 1]), first)
            for time, (running, _, rewards) in enumerate(steps):
                total[running] += source.discount**time * rewards
        taken = np.array([head.encode(each) for each in actions])
        return Vine(states, masks, old, taken, np.array(log_q), returns)

    def _choose_states(self) -> Array:
        """Visited states alone give no gradient while the policy comes near no reward."""
        count = self.settings.samples
        usual = "visited" if self.settings.discount_states else "mixed"
        shares = {"visited": 0, "mixed": count // 2, "uniform": count}
        anywhere = shares[self.settings.distribution or usual]
        parts = ((self._visited, count - anywhere), (self.simulator.sample_states, anywhere))
        return np.concatenate([draw(size) for draw, size in parts if size])

    def _visited(self, count: int) -> Array:
        """From among the steps of a tenth as many episodes."""
        source = self.simulator
        starts = source.sample_starts(math.ceil(count / 10))
        length = source.longest_episode or self.length
        visits = [rows for _, rows, _ in self._rollouts(starts, length, self.rng)]
        times = np.repeat(np.arange(len(visits)), [len(each) for each in visits])
        weights = discount_weights(times, source.discount if self.settings.discount_states else 1)
        return self.rng.choice(np.concatenate(visits), count, p=weights / len(weights))

    def _branches(
        self, rows: Array, masks: Array | None, outputs: Array, old: Array
    ) -> list[tuple[Array, Array]]:
        """The first actions and their log q: draws from q, or every action if there are few."""
        head, q, count, rng = self.head, self.behaviour, self.settings.branches, self.rng
        if q is not None:
            drawn = [q.act(rows, masks, rng) for _ in range(count)]
            return [(each, q.log_likelihood(rows, each, masks)) for each in drawn]
        if head.decoder.sort == "discrete" and head.decoder.n_actions <= count:
            allowed = np.ones(outputs.shape, bool) if masks is None else masks
            return [
                (np.where(may, action, allowed.argmax(axis=1)), np.where(may, 0.0, np.inf))
                for action, may in enumerate(allowed.T)
            ]
        drawn = [head.sample(outputs, masks, rng) for _ in range(count)]
        return [(each, head.log_probability(old, head.encode(each))) for each in drawn]

    def _rollouts(
        self, rows: Array, length: int, rng: Rng, first: Array | None = None
    ) -> list[tuple[Array, Array, Array]]:
        """For each step: which rollouts run, their states and their rewards."""

        def act(observations: Array, masks: Array | None) -> Array:
            return self.head.sample(self.actor.act(observations), masks, rng)

        source, steps, over = self.simulator, [], False
        for running, batch in source.rollouts(act, rows, length, first):
            steps.append((running, batch.observations, batch.rewards))
            over = len(steps) == length or bool(batch.terminated.all())
        if not over:  # Returns that the budget cut short would not compare.
            source.notes += [] if source.iterations or TOO_FEW in source.notes else [TOO_FEW]
            raise BudgetSpent
        return steps

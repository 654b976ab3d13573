"""Policy iteration (Howard 1960) on a sparse model."""

import numpy as np

from zoo_core import Critic, Learner, ModelSource, Policy, Settings, exact
from zoo_core.arrays import Rng, masked, one_hot
from zoo_core.critic import QCritic
from zoo_core.functions import Table
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy


class PolicyIteration(Learner[Settings, ModelSource]):
    """Solve for the policy's values, then act greedily, until no action changes."""

    remembers = ("actions", "q")

    def __init__(self, settings: Settings, source: ModelSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.q = source.model.rewards
        self.actions = masked(self.q, source.model.masks).argmax(axis=1)

    def step(self) -> Metrics:
        """One evaluation and one improvement.

        With a deadline each step is improved before the earlier one is evaluated: that is optimal.
        """
        model, discount = self.source.model, min(self.source.discount, exact.ALMOST_ONE)
        if self.source.deadline:
            self.q = exact.backward_induction(model, self.source.discount)
        else:
            values = exact.state_values(model, one_hot(self.actions, model.n_actions), discount)
            self.q = model.backup(values, discount)
        improved = exact.improve(model, self.actions, self.q)
        changed = int(np.count_nonzero(improved != self.actions))
        self.actions, self.converged = improved, changed == 0 or bool(self.source.deadline)
        return {"changed_actions": changed}

    @property
    def policy(self) -> Policy:
        """The current actions, ahead of any that tie with them."""
        scores = self.q.copy()
        chosen = (np.arange(len(scores)), self.actions)
        scores[chosen] = np.nextafter(masked(scores, self.source.model.masks).max(axis=1), np.inf)
        return GreedyPolicy(self.source.spaces, Table(self.source.spaces.observations, scores))

    @property
    def critic(self) -> Critic:
        """Q of the policy that was last evaluated."""
        return QCritic(Table(self.source.spaces.observations, self.q))

    def start_from(self, policy: Policy) -> None:
        """Begin with the policy's likeliest actions."""
        rows, masks = self.source.spaces.observations.rows(), self.source.model.masks
        self.actions = policy.probabilities(rows, masks).argmax(axis=1)

"""LSPI with a model: LSTD's limit evaluates each policy (Koller and Parr 2000)."""

from typing import Any

import numpy as np

from zoo_approx import cycle_period, policy_fingerprint
from zoo_core import Critic, ModelSource, Policy, Stateful, exact
from zoo_core.arrays import Rng, masked
from zoo_core.critic import QCritic
from zoo_core.functions import Function, Table
from zoo_lspi.lstd import LSTD, LSTDSettings


class ModelIteration(Stateful):
    """The fit is weighted by where the policy itself goes, with `epsilon` of random actions."""

    remembers = ("critic", "history")

    def __init__(self, source: ModelSource, rng: Rng, **settings: Any) -> None:
        self.source, self.settings = source, settings
        self.seed = int(rng.integers(2**63))
        """Random features must be the same in every iteration."""
        self.critic: Critic | None = None
        self.history: list[str] = []

    def improve(self, policy: Policy) -> tuple[Function, float, int | None]:
        """The next Q, the share of the states in which it changes the action, and any period.

        V says nothing of actions, so its Q is one backup through the model: R + γ P V.
        """
        source, model, encoder = self.source, self.source.model, self.source.spaces.observations
        settings = LSTDSettings(policy=policy, **self.settings)
        lstd, rows = LSTD(settings, source, np.random.default_rng(self.seed)), encoder.rows()
        lstd.step()
        if isinstance(critic := lstd.critic, QCritic):
            self.critic, q = QCritic(critic.function), critic.function
        else:
            discount = min(source.discount, exact.ALMOST_ONE)
            self.critic, q = critic, Table(encoder, model.backup(critic.v(rows), discount))
        values, old = q(rows), policy.probabilities(rows, model.masks)
        # An action that ties with the best, up to rounding, is no change.
        kept = np.take_along_axis(old, exact.improve(model, old.argmax(axis=1), values)[:, None], 1)
        change = float(1 - kept[~model.terminal].mean())
        self.history.append(policy_fingerprint(masked(values, model.masks).argmax(axis=1)))
        return q, change, cycle_period(self.history) if change else 1

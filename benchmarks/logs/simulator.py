"""What the simulated logs share: many episodes stepped at once, as a table or for a true value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from zoo_core import Policy
from zoo_core.arrays import Array, Rng, sample_rows

Rule = Callable[[pd.DataFrame], Any]
"""From rows to their actions' labels."""


@dataclass
class Outcome:
    """Of one step of every episode."""

    mean: Array
    """The expected reward, which makes true values precise."""
    reward: Array
    ended: Array | bool = False


class Simulator(ABC):
    """A process with a logged policy. Its state is a namespace of arrays, with the step `t`."""

    actions: ClassVar[Sequence[str]]
    observed: ClassVar[Sequence[str]]
    gamma, episodes, rows = 0.95, 5000, 1
    """Each record has at most `rows` rows."""
    scored = 5000
    """The episodes behind a true value."""
    logs_propensities, truly_ends = True, False

    @abstractmethod
    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """The first state of each episode."""

    @abstractmethod
    def behaviour(self, state: Any, rng: Rng) -> Array:
        """The logged policy's probabilities. Fresh draws for this step go into the state here."""

    @abstractmethod
    def step(self, state: Any, actions: Array, rng: Rng) -> Outcome:
        """Move the state on, in place."""

    def observe(self, state: Any, rng: Rng) -> Mapping[str, Any]:
        """The columns of the log, but for the action and its outcome."""
        return {name: getattr(state, name) for name in self.observed}

    @property
    def columns(self) -> dict[str, Any]:
        """How to read the log."""
        return {"obs": list(self.observed)} | ({"ends": "terminated"} if self.truly_ends else {})

    def log(self, seed: int, episodes: int | None = None, rule: Rule | None = None) -> pd.DataFrame:
        """A row for each step, under a `rule` or else the logged policy."""
        steps = self._play(episodes or self.episodes, self.rows, np.random.default_rng(seed), rule)
        return pd.concat([rows for rows, _ in steps], ignore_index=True)

    def value(self, rule: Rule | None, steps: int) -> float:
        """The true discounted return over that many steps; with no rule, the logged policy's."""
        steps = min(steps, self.rows) if self.truly_ends else steps
        played = self._play(self.scored, steps, np.random.default_rng(2**40), rule)
        return float(sum(self.gamma**t * mean for t, (_, mean) in enumerate(played)))

    def rule(self, policy: Policy) -> Rule:
        """A policy that was learned from such a log."""
        masks = self.columns.get("mask")
        return lambda rows: policy.predict(
            rows[list(self.observed)], rows[masks].to_numpy() if masks else None
        )

    def draw(self, behaviour: Array, rng: Rng) -> tuple[Array, Array]:
        """Logged actions, and their propensities."""
        actions = sample_rows(behaviour, rng)
        return actions, behaviour[np.arange(len(actions)), actions]

    def _play(
        self, n: int, steps: int, rng: Rng, rule: Rule | None
    ) -> Iterator[tuple[pd.DataFrame, float]]:
        state, alive = SimpleNamespace(n=n, **self.start(n, rng)), np.ones(n, bool)
        labels = pd.Index(self.actions)
        for state.t in range(steps):
            actions, propensities = self.draw(self.behaviour(state, rng), rng)
            rows = pd.DataFrame({"episode": np.arange(n), **self.observe(state, rng)})
            if rule:
                chosen = np.broadcast_to(np.ravel(rule(rows)), n)
                actions = labels.get_indexer(chosen) if len(labels) else chosen.astype(float)
            outcome = self.step(state, actions, rng)
            rows["action"] = labels[actions] if len(labels) else actions
            rows["reward"] = outcome.reward
            if self.logs_propensities:
                rows["propensity"] = propensities
            if outcome.ended is not False:
                rows["terminated"] = outcome.ended * 1
            yield rows[alive], float(np.mean(outcome.mean * alive))
            alive = alive & ~np.asarray(outcome.ended)
            if not alive.any():
                return


def month(numbers: Array) -> Array:
    """As text, counted from January 2021."""
    return np.asarray((np.datetime64("2021-01") + numbers).astype(str))

"""The samples that LSPI learns from, whichever its access."""

from typing import TypeAlias

import numpy as np

from zoo_core import (
    DatasetSource,
    GenerativeSource,
    OnlineSource,
    Policy,
    Range,
    Stateful,
    Transitions,
    setting,
)
from zoo_core.arrays import Array, Rng
from zoo_core.errors import BudgetSpent
from zoo_core.experience import EpsilonMixture
from zoo_lspi.sampling import follow, generate
from zoo_lspi.settings import LeastSquaresSettings

Source: TypeAlias = DatasetSource | GenerativeSource | OnlineSource
ROUND_SAMPLES, UNBUDGETED_SAMPLES = 2500, 50_000


class RoundSettings(LeastSquaresSettings):
    """How samples are drawn where there is no log."""

    samples: int | None = setting(
        None, "Transitions in a round: by default 2,500 online, or a model's whole budget", ge=1
    )
    episodes: int | None = setting(None, "Online, end a round after this many episodes", ge=1)
    rounds: int | None = setting(None, "Online, stop drawing after this many rounds", ge=1)
    memory: int = setting(
        100_000, "Online, earlier transitions kept; 0 learns from fresh ones alone", ge=0
    )
    epsilon: float = setting(
        0.5, "Online, the chance of a random action", ge=0, le=1, search=Range(0.05, 0.8)
    )


class Rounds(Stateful):
    """A log and a generative model give one round of samples, and an environment many."""

    remembers = ("drawn", "count", "first_returns", "last_returns")

    def __init__(self, settings: RoundSettings, source: Source) -> None:
        self.settings, self.source = settings, source
        self.online = isinstance(source, OnlineSource)
        usual = source.budget.steps or UNBUDGETED_SAMPLES
        if self.online and not settings.episodes:
            usual = ROUND_SAMPLES
        self.size = settings.samples or usual
        settings.prepare(source, self.size, self.online * settings.memory)
        self.drawn: Transitions | None = None
        self.count = 0
        self.first_returns: Array = np.empty(0)
        self.last_returns: Array = np.empty(0)

    @property
    def samples(self) -> Transitions:
        """The log, or what was drawn."""
        if isinstance(self.source, DatasetSource):
            return self.source.data.transitions
        assert self.drawn is not None
        return self.drawn

    @property
    def final(self) -> bool:
        """Whether no budget would bring another round."""
        return self.count == (self.settings.rounds if self.online else 1)

    @property
    def exhausted(self) -> bool:
        """Whether this budget brings no other round."""
        source = self.source
        return self.final or (isinstance(source, OnlineSource) and source.remaining < source.n_envs)

    def draw(self, policy: Policy, rng: Rng) -> bool:
        """Take up the next round, and say whether the burn-in left anything of it."""
        source, settings = self.source, self.settings
        if self.final:
            raise BudgetSpent
        if isinstance(source, GenerativeSource):
            self.drawn = generate(source, EpsilonMixture(policy, 1.0).probabilities, self.size, rng)
        elif isinstance(source, OnlineSource):
            # Until a reward is seen, all actions tie and the greedy one means nothing.
            blind = self.drawn is not None and not self.drawn.rewards.any()
            chances = EpsilonMixture(policy, 1.0 if blind else settings.epsilon).probabilities
            fresh = follow(source, chances, self.size, settings.burn_in, rng, settings.episodes)
            if len(fresh) == 0:
                return False
            self.last_returns = np.array(source.finished_returns)
            if self.drawn is None:
                self.first_returns = self.last_returns
            elif settings.memory:
                fresh = Transitions.concatenate([self.drawn[-settings.memory :], fresh])
            self.drawn = fresh
        self.count += 1
        return True

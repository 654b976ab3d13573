"""Fitted Q-iteration (Ernst, Geurts and Wehenkel 2005; Munos and Szepesvári 2008)."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from zoo_approx import (
    FeatureSettings,
    GreedyLearner,
    RegressorSettings,
    add_round,
    balancing_weights,
    features_setting,
    regressor_setting,
    step_weights,
    suits_a_table,
    value_range,
)
from zoo_core import Critic, InputError, Policy, Settings, Transitions, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic
from zoo_core.errors import BudgetSpent
from zoo_core.experience import EpsilonGreedy, EpsilonMixture, SampleSource, round_up
from zoo_core.functions import Table
from zoo_core.learner import Metrics
from zoo_core.spaces import Spaces
from zoo_value.backups import Backup, fit_backward
from zoo_value.exploration import epsilon_setting, explorer
from zoo_value.truncated import Truncated
from zoo_value.values import count_samples, lookahead

ONLINE_ROUNDS = 10
MOST_COSTLY_FITS = 200
RUNAWAY_REMARK = (
    "{:.0%} of the fitted values lie far beyond what any policy can earn, and were truncated. "
    "Regressors that average cannot do that: try regressor=extra-trees or neighbours."
)


class FQISettings(Settings):
    """What is fitted, to which samples, and how often."""

    regressor: RegressorSettings = regressor_setting()
    features: FeatureSettings = features_setting()
    samples: int | None = setting(
        None, "Transitions in each draw; by default an equal share of the budget", ge=1
    )
    episodes: int | None = setting(None, "Draw this many whole episodes instead", ge=1)
    behaviour: Any = setting(
        "uniform", "Who acts in a generative model, and in the first draw online: a name or a run"
    )
    redraw: bool = setting(False, "Draw new samples for every fit, in place of the old ones")
    rounds: int | None = setting(
        None, "The number of draws; by default one, or online as the budget allows", ge=1
    )
    backups: int | None = setting(
        None, "The most fits after a draw; by default enough to forget the start", ge=1
    )
    tolerance: float = setting(
        1e-6, "Fitting stops once no value changes by this share of a small reward", ge=0
    )
    stationary: bool = setting(
        True, "With a deadline, every sample serves every step; false where the problem changes"
    )
    epsilon: float = epsilon_setting(0.2)
    n_envs: int = setting(4, "Environments side by side", ge=1)


class FQI(GreedyLearner[FQISettings, SampleSource]):
    """An iteration is one fit. When the fits of a draw are done, the next draw is made.

    With a deadline, an iteration is a draw and a fit for every step.
    """

    settings_class = FQISettings
    remembers = ("drawn", "values", "limits", "draws", "fits_left")

    def __init__(self, settings: FQISettings, source: SampleSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        regressor, features = settings.regressor.for_source(source, settings.features)
        if source.deadline and (settings.redraw or settings.backups):
            raise InputError(
                "With a deadline, fqi fits each step once after a draw, so it takes neither "
                "redraw nor backups. For more samples, raise --steps or rounds."
            )
        self.regressor = regressor.build_pairs(state_spaces(source), features, rng)
        self.behaviour = source.policy(settings.behaviour)
        linear = self.regressor.features is not None
        self.rounds, self.samples, self.backups = schedule(settings, source, linear)
        self.weights = step_weights(source)
        self.drawn: Transitions | None = None
        self.backup: Backup | None = None
        self.values: Array = np.zeros(0)
        self.limits = (0.0, 0.0)
        self.draws = self.fits_left = 0
        source.open(settings.n_envs)

    def step(self) -> Metrics:
        """Q ← regress r + γ clip(max Q(s', ·)) on (s, a), after a draw if one is due."""
        fresh = self.fits_left == 0
        if fresh:
            self._draw()
        samples = self.source.log or self.drawn
        assert samples is not None
        if self.backup is None:
            if self.source.interactive:
                self.weights = balancing_weights(samples, self.regressor.features)
            if self.source.deadline:
                return self._fit_every_step(samples)
            regressor = self.regressor.following(self.q, adapt=fresh)
            self.backup = Backup(samples, regressor, self.source, self.weights)
        backup = self.backup
        # A reward that an earlier draw found is still possible.
        low, high = min(self.limits[0], backup.limits[0]), max(self.limits[1], backup.limits[1])
        self.limits = low, high

        before = (self._first_values(backup) if fresh else self.values).clip(low, high)
        self.q = backup.fit(backup.rewards + backup.discounts * before[backup.places], self.rng)
        fitted = backup.successor_values(self.q)
        self.values = fitted.clip(low, high)

        residual = abs(self.values - before).max()
        settled = residual <= self.settings.tolerance * backup.small_reward
        self.fits_left = 0 if settled else self.fits_left - 1
        self.converged = bool(settled and self.draws == self.rounds)
        self.share_done = (self.draws - self.fits_left / self.backups) / (self.rounds or math.inf)
        runaway = np.mean(abs(fitted - self.values) > (high - low) / 10 + 1e-9 * abs(fitted))
        self.remark = RUNAWAY_REMARK.format(runaway) if runaway > 0.05 else None
        return {"residual": residual, "q_mean": self.values.mean(), "truncated_share": runaway}

    def _fit_every_step(self, samples: Transitions) -> Metrics:
        source, stationary = self.source, self.settings.stationary
        self.q = fit_backward(samples, self.regressor, source, self.weights, self.rng, stationary)
        self.limits = value_range(samples, source.discount, source.horizon)
        self.fits_left, self.converged = 0, self.draws == self.rounds
        return {}

    def _draw(self) -> None:
        """Online, the greedy policy explores once there is one, and the draws add up."""
        source, settings = self.source, self.settings
        if self.draws == self.rounds:
            raise BudgetSpent
        if not source.fixed:
            behaviour = EpsilonMixture(self.behaviour, 0.0)
            if source.interactive and (self.q or self.initial):
                behaviour = explorer(self.policy, settings.epsilon, self.drawn, self.rng)
            actor = EpsilonGreedy.of(behaviour.policy, behaviour.epsilon, self.rng)
            batch = source.draw(actor, self.samples, episodes=settings.episodes)
            if source.interactive:
                batch = add_round(None if settings.redraw else self.drawn, batch, behaviour)
            self.drawn = batch
        self.draws, self.fits_left, self.backup = self.draws + 1, self.backups, None

    def _first_values(self, backup: Backup) -> Array:
        if self.q is not None:
            return backup.successor_values(self.q)
        if self.initial is not None and self.initial.critic is not None:
            return self.initial.critic.v(backup.probe.rows, backup.masks)
        return np.zeros(len(backup.probe.rows))

    @property
    def critic(self) -> Critic | None:
        """Q, truncated. The policy's is not, since that would make actions tie.

        A table of means needs no truncation, and loads with the core alone.
        """
        if self.q is None:
            return None
        low, high = self.limits
        if self.source.min_episodes > 1:  # One logged reward sets each limit.
            low, high = -float(round_up(-low, low, 1)), float(round_up(high, high, 1))
        return QCritic(self.q if isinstance(self.q, Table) else Truncated(self.q, low, high))

    def start_from(self, policy: Policy) -> None:
        """Its values make the first targets, and online it explores first."""
        if self.source.deadline and not self.source.interactive:
            raise InputError("With a deadline, fqi starts from the last step, and needs no --init.")
        if policy.critic is None and not self.source.interactive:
            raise InputError("fqi starts from a policy's values, and this policy has none.")
        super().start_from(policy)


def state_spaces(source: SampleSource) -> Spaces:
    """Without the step that a deadline adds."""
    return replace(source.spaces, observations=source.spaces.observations.without_step)


def schedule(
    settings: FQISettings, source: SampleSource, linear: bool
) -> tuple[int | None, int, int]:
    """`rounds`, `samples` and `backups`: by default, the draws share budget and fits equally."""
    if linear:
        exact = suits_a_table(source.spaces.observations) or not source.interactive
        fits = lookahead(source, 1e-6 if exact else 0.01)
    else:
        # K fits look K steps ahead, so the cap yields where more of an episode still counts.
        counted = min(lookahead(source, 0.15), source.longest_episode)
        fits = min(lookahead(source, 0.05), max(MOST_COSTLY_FITS, counted))
    if source.log is not None:
        return 1, len(source.log), settings.backups or fits
    online = source.interactive
    draws = settings.rounds or (fits if settings.redraw else ONLINE_ROUNDS if online else 1)
    wanted, steps = settings.samples, source.budget.steps
    if wanted is None and steps is not None:  # Never more draws than each has samples.
        wanted = math.ceil(steps / min(draws, math.isqrt(steps)))
    if settings.episodes:
        wanted = min(settings.episodes * (source.episode_limit or 1), source.remaining)
    spaces = state_spaces(source) if settings.stationary else source.spaces
    samples = count_samples(wanted, spaces, 2000 if online else 20_000, 50)
    backups = settings.backups or (1 if settings.redraw else math.ceil(fits / draws))
    return settings.rounds if online else draws, samples, backups

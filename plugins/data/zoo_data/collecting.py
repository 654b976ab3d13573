"""Makes a log by running a behaviour policy, and records how likely each action was."""

import contextlib
import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import scipy

from zoo_core import (
    MDP,
    Dataset,
    GenerativeMDP,
    GenerativeSource,
    InputError,
    OnlineSource,
    Policy,
    Settings,
    Transitions,
    load_mdp,
    load_policy,
    setting,
)
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.envs import (
    FunctionPolicy,
    MDPLike,
    Wrappers,
    find_policy,
    is_function,
    population,
    wave_size,
)
from zoo_core.experience import Actor, EpsilonGreedy
from zoo_core.plugin import Budget
from zoo_core.policies import UniformPolicy
from zoo_core.runs import RunLike, locate, wrappers_of
from zoo_core.settings import validate

ENVIRONMENTS = 16
MORE_ENVIRONMENTS, MANY_EPISODES, MOST_WIDTH = 128, 5000, 64
"""Short episodes of a few numbers get more environments, which share each call of the policy."""
WAVE = 20_000
"""The most episodes that a generative model steps at once."""


class CollectSettings(Settings):
    """How much to collect, and how to explore."""

    steps: int | None = setting(None, "Transitions to collect", ge=1)
    episodes: int | None = setting(None, "Whole episodes to collect", ge=1)
    epsilon: float = setting(0.0, "The probability of a uniformly random action", ge=0, le=1)
    noise: float = setting(0.0, "Gaussian noise on real actions, in half ranges", ge=0, le=100)
    seed: int = setting(0, "The seed of all randomness", ge=0)


@dataclass
class Behaviour:
    """A policy with exploration added."""

    policy: Policy
    epsilon: float
    noise: float
    rng: Rng
    recurrent: Actor | None = None
    """Stands for `policy.act`, if the policy has memory."""

    def __call__(self, observations: Array, masks: Array | None) -> Array:
        """Draw actions."""
        decoder = self.policy.spaces.actions
        actions = EpsilonGreedy(self._noisy, decoder, self.epsilon, self.rng)(observations, masks)
        return decoder.clip(actions).astype(decoder.dtype)

    def _noisy(self, observations: Array, masks: Array | None) -> Array:
        """Noise is a Gaussian cut at the bounds, so that it has a density."""
        if self.recurrent is None:
            actions = self.policy.act(observations, masks, self.rng)
        else:
            actions = self.recurrent(observations, masks)
        if self.noise:
            actions = actions.clip(-1, 1)
            actions = actions + self.noise * scipy.special.ndtri(
                self.rng.uniform(*self._tails(actions))
            )
        return actions

    def propensities(self, steps: Transitions) -> Array | None:
        """The probability or density of each action; None if real actions have no density."""
        if self.policy.memory_size and steps.memories is not None:
            memory = self.policy.remember(steps.observations, steps.memories)
            return replace(self, policy=self.policy.given(memory)).propensities(steps)
        taken = (steps.observations, steps.actions, steps.masks)
        uniform = np.exp(UniformPolicy(self.policy.spaces).log_likelihood(*taken))
        if self.epsilon == 1:
            return uniform
        if self.noise:
            centres = self.policy.act(steps.observations).clip(-1, 1)
            low, high = self._tails(centres)
            bell = np.exp(-0.5 * ((steps.actions - centres) / self.noise) ** 2)
            own = (bell / (math.sqrt(2 * math.pi) * self.noise * (high - low))).prod(axis=1)
        elif self.has_density(steps):
            own = np.exp(self.policy.log_likelihood(*taken))
        else:
            return None
        mixed: Array = (1 - self.epsilon) * own + self.epsilon * uniform
        return mixed

    def has_density(self, steps: Transitions) -> bool:
        """A fixed real action has none, and neither has a draw that was clipped to a bound."""
        decoder = self.policy.spaces.actions
        if not len(decoder.amount_columns):
            return True
        clipped = (
            decoder.amounts.sort == "continuous"
            and (abs(decoder.split(steps.actions)[1]) == 1).any()
        )
        return not clipped and draws(self.policy, steps.observations)

    def _tails(self, centres: Array) -> tuple[Array, Array]:
        reach = 1.0 if self.policy.spaces.actions.sort == "continuous" else np.inf
        below = scipy.special.ndtr
        return below((-reach - centres) / self.noise), below((reach - centres) / self.noise)


def draws(policy: Policy, observations: Array) -> bool:
    """Whether a policy with real actions gives a density."""
    if policy.memory_size:
        policy = policy.given(policy.initial_memory(1))
    try:
        policy.log_likelihood(observations[:1], policy.act(observations[:1]))
    except InputError:
        return False
    return True


def collect(
    mdp: MDPLike,
    steps: int | None = None,
    *,
    episodes: int | None = None,
    policy: RunLike | Policy | Callable[..., Any] = "uniform",
    epsilon: float = 0.0,
    noise: float = 0.0,
    stochastic: bool = False,
    seed: int = 0,
    mdp_args: Mapping[str, Any] | None = None,
    wrap: Wrappers = None,
) -> Dataset:
    """A log of `steps` transitions or of `episodes` whole episodes, whichever comes first.

    `policy` is `uniform`, one of the MDP's own, a run, a `Policy` or a function of the observation.
    With `stochastic` it draws where it would take its mode. `wrap` is by default the policy's own.
    """
    given = {"steps": steps, "episodes": episodes, "epsilon": epsilon, "noise": noise, "seed": seed}
    settings = validate(CollectSettings, given, "option")
    if settings.steps is None and settings.episodes is None:
        raise InputError("Say how much to collect: give --steps or --episodes.")
    loaded = mdp_for(policy, mdp, mdp_args, wrap)
    if is_function(policy):
        acting: Policy = FunctionPolicy(loaded.spaces, policy)
    else:
        named = cast("RunLike | Policy", policy)
        acting = find_policy(named, loaded.policies(), loaded.spaces, load_policy)
    acting = acting.sampling() if stochastic else acting
    encoder, decoder = loaded.spaces.observations, loaded.spaces.actions
    if noise and (not decoder.continuous or draws(acting, encoder.some_row())):
        raise InputError("--noise is for a --policy that takes fixed real actions. Use --epsilon.")
    least = min(filter(None, (settings.steps, settings.episodes)))
    require_memory(3 * least * (2 * encoder.width * encoder.dtype.itemsize + 32), "This log")
    acting_rng, world_rng = np.random.default_rng(settings.seed).spawn(2)
    behaviour = Behaviour(acting, settings.epsilon, settings.noise, acting_rng)
    log = Transitions.concatenate(list(_waves(loaded, behaviour, settings, world_rng)))
    log = log[: settings.steps]
    pieces = [behaviour.propensities(log[at : at + WAVE]) for at in range(0, len(log), WAVE)]
    known = [piece for piece in pieces if piece is not None]
    log.propensities = np.concatenate(known) if len(known) == len(pieces) else None
    log.memories = None
    return Dataset(log, loaded.spaces)


def mdp_for(policy: Any, mdp: MDPLike, mdp_args: Mapping[str, Any] | None, wrap: Wrappers) -> MDP:
    """Inside the wrappers that the policy learned with, unless others are given."""
    if wrap is None and not isinstance(mdp, MDP) and not is_function(policy):
        if isinstance(policy, Policy):
            wrap = wrappers_of(None, policy)
        elif Path(policy).expanduser().exists() or re.fullmatch("[0-9a-f]{32}", str(policy)):
            wrap = wrappers_of(found := locate(policy), load_policy(found))
    return load_mdp(mdp, mdp_args, wrap)


def _waves(
    mdp: MDP, actor: Behaviour, settings: CollectSettings, rng: Rng
) -> Iterator[Transitions]:
    """Whole episodes, so that the short ones, which finish first, are not favoured."""
    steps = episodes = 0
    wanted_steps, wanted_episodes = settings.steps or math.inf, settings.episodes or math.inf
    notes: list[str] = []
    separate, narrow = ENVIRONMENTS, mdp.spaces.observations.width <= MOST_WIDTH
    with contextlib.closing(OnlineSource(mdp, rng, 1.0, Budget())) as online:
        if actor.policy.memory_size:
            actor = replace(actor, recurrent=online.actor(actor.policy, actor.rng))
        while steps < wanted_steps and episodes < wanted_episodes:
            likely = (wanted_steps - steps) * max(episodes, 1) / (steps or mdp.episode_limit)
            count = math.ceil(min(likely, wanted_episodes - episodes, WAVE, 16 * (episodes + 1)))
            if isinstance(mdp, GenerativeMDP) and actor.recurrent is None:
                source = GenerativeSource(mdp, rng, 1.0, Budget())
                wave = _generated(source, actor, count, mdp.episode_limit)
                notes = notes or source.notes
            else:
                if (
                    narrow
                    and episodes >= ENVIRONMENTS
                    and min(likely, wanted_episodes) > MANY_EPISODES
                ):
                    separate = MORE_ENVIRONMENTS
                if (size := wave_size(mdp, count, separate)) != online.n_envs:
                    online.open(size)
                wave, count = online.collect_episodes(actor), min(count, size)
                if population(mdp):
                    count = int(min(size, wanted_episodes - episodes))
                    wave = _some_episodes(wave, count, rng)
            steps, episodes = steps + len(wave), episodes + count
            yield wave
    for note in notes or online.notes:
        logging.getLogger("zoo").warning(note)


def _some_episodes(wave: Transitions, count: int, rng: Rng) -> Transitions:
    """In a random order, since a log that is cut short would favour the first environments."""
    ranks = rng.permutation(int(wave.ended.sum()))[np.cumsum(wave.ended) - wave.ended]
    return wave[ranks < count].by_trajectory(ranks[ranks < count])


def _generated(source: GenerativeSource, actor: Behaviour, count: int, limit: int) -> Transitions:
    owners, rounds = zip(*source.rollouts(actor, source.sample_starts(count), limit), strict=True)
    return Transitions.concatenate(rounds).by_trajectory(np.concatenate(owners))

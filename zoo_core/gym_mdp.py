"""Any Gymnasium environment as an MDP; a tabular one if its `P` table can be trusted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from zoo_core.errors import InputError
from zoo_core.mdp import MDP, TabularMDP

if TYPE_CHECKING:
    from zoo_core.model import Model

Env = gymnasium.Env[Any, Any]
Factory = Callable[..., Env]
HARMLESS_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)
PROBE_STEPS = 2000
PROBE_RESETS = 10_000


class GymMDP(MDP):
    """An MDP known only through its environments."""

    def __init__(self, factory: Factory, env: Env) -> None:
        self.factory = factory
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        # Box2D's bodies do leave the bounds that Gymnasium declares for them.
        self.keeps_bounds = not type(env.unwrapped).__module__.startswith("gymnasium.envs.box2d")
        timers = [layer for layer in _layers(env) if isinstance(layer, wrappers.TimeLimit)]
        limits = [timer._max_episode_steps for timer in timers]  # noqa: SLF001 - no public name.
        self.max_episode_steps = min(limits, default=None)

    def make_env(self, render_mode: str | None = None) -> Env:
        """Call the factory."""
        return self.factory(render_mode=render_mode) if render_mode else self.factory()


class TabularGymMDP(GymMDP, TabularMDP):
    """A Gymnasium environment beside the model read from it."""

    def __init__(self, factory: Factory, env: Env, model: Model) -> None:
        TabularMDP.__init__(self, model)
        GymMDP.__init__(self, factory, env)


def from_environment(factory: Factory, env: Env) -> MDP:
    """The MDP of a factory, given one environment that it made, which is then closed."""
    with contextlib.closing(env):
        model = _read_model(env)
        return GymMDP(factory, env) if model is None else TabularGymMDP(factory, env, model)


def _layers(env: Env) -> list[Env]:
    return [env, *_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def _read_model(env: Env) -> Model | None:
    inner: Any = env.unwrapped
    states, actions = env.observation_space, env.action_space
    if not (
        isinstance(getattr(inner, "P", None), dict | list)
        and isinstance(states, gymnasium.spaces.Discrete)
        and isinstance(actions, gymnasium.spaces.Discrete)
        and all(type(layer) in HARMLESS_WRAPPERS for layer in _layers(env))
        and not getattr(inner, "fickle_passenger", False)  # Taxi then acts outside its table.
    ):
        return None
    from zoo_core.model import Model

    state_names = range(int(states.start), int(states.start + states.n))
    action_names = range(int(actions.start), int(actions.start + actions.n))
    try:
        table = np.array(
            [
                (row * len(action_names) + column, *outcome)
                for row, state in enumerate(state_names)
                for column, action in enumerate(action_names)
                for outcome in inner.P[state][action]
            ],
            dtype=np.float64,
        )
        pair, probability, successor, reward, terminated = table.T
    except (LookupError, TypeError, ValueError):
        return None  # Some other thing that is called P.
    masks = None
    if "action_mask" in env.reset(seed=0)[1]:
        if not callable(getattr(inner, "action_mask", None)):
            return None  # The table does not say which actions are allowed.
        masks = np.array([inner.action_mask(state) for state in state_names], dtype=bool)
        masks[~masks.any(axis=1)] = True
    initial = getattr(inner, "initial_state_distrib", None)
    if initial is None:
        starts = [env.reset()[0] - state_names[0] for _ in range(PROBE_RESETS)]
        initial = np.bincount(starts, minlength=len(state_names)) / PROBE_RESETS
    try:
        model = Model(
            len(state_names),
            len(action_names),
            pair.astype(np.int64),
            probability,
            successor.astype(np.int64) - state_names[0],
            reward,
            terminated != 0,
            np.asarray(initial, dtype=np.float64),
            masks,
        )
    except InputError as error:
        raise InputError(f"The environment's P table is invalid. {error}") from error
    return model if _follows(env, model, state_names[0], action_names[0]) else None


def _follows(env: Env, model: Model, first_state: int, first_action: int) -> bool:
    """Whether a random walk sees only outcomes in the model, about as often as it says."""
    rng = np.random.default_rng(0)
    edges = np.searchsorted(model.pair, np.arange(model.n_states * model.n_actions + 1))
    state = env.reset(seed=0)[0] - first_state
    excess = variance = 0.0
    for _ in range(PROBE_STEPS):
        allowed = model.n_actions if model.masks is None else np.flatnonzero(model.masks[state])
        action = int(rng.choice(allowed))
        observation, reward, terminated, truncated, _ = env.step(action + first_action)
        pair = state * model.n_actions + action
        block = slice(edges[pair], edges[pair + 1])
        matches = (
            (model.next_state[block] == observation - first_state)
            & (abs(model.reward[block] - float(reward)) <= 1e-6 * (1 + abs(float(reward))))
            & (model.terminated[block] == terminated)
        )
        if not matches.any():
            return False
        same = model.next_state[block] == model.next_state[block][0]
        chance = model.probability[block][same].sum()
        excess += same[matches][0] - chance
        variance += chance * (1 - chance)
        state = (env.reset()[0] if terminated or truncated else observation) - first_state
    return bool(excess**2 <= 36 * abs(variance) + 1)

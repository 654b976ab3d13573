"""The layers of a Gymnasium environment, and the refusal of those that keep running statistics."""

import collections
import contextlib
import copy
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from zoo_core.envs.global_generators import seeded
from zoo_core.errors import InputError
from zoo_core.spaces.encoder import Encoder

Env = gymnasium.Env[Any, Any]
HARMLESS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)
NORMALISERS = (wrappers.NormalizeObservation, wrappers.NormalizeReward)
PAST_EPISODES = 8
EPISODE_STEPS = 32


def layers(env: Any) -> list[Any]:
    """The wrappers, outermost first, and then the environment inside them."""
    wraps = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return [env, *layers(env.env)] if wraps else [env]


def stepping_layer(env: Env, limit: int) -> Env:
    """The layer to step, for a caller that resets first and ends episodes at `limit` itself.

    Each wrapper that is passed over saves a twentieth of a simple environment's step.
    """
    if type(env) is wrappers.OrderEnforcing:
        return stepping_layer(env.env, limit)
    if type(env) is wrappers.TimeLimit and env._max_episode_steps >= limit:  # noqa: SLF001
        return stepping_layer(env.env, limit)
    return env


def altering_wrappers(env: Env) -> list[Env]:
    """Those that may change what the environment gives or takes."""
    return [layer for layer in layers(env)[:-1] if type(layer) not in HARMLESS]


def refuse_running_statistics(factory: Callable[[], Env], env: Env) -> None:
    """Each environment would have statistics of its own, and the saved policy none of them."""
    held = [each for each in vars(env.unwrapped).values() if isinstance(each, gymnasium.Wrapper)]
    every = [layer for each in (env, *held) for layer in layers(each)]
    found: list[Any] = [e for e in every if isinstance(e, NORMALISERS) and e.update_running_mean]
    joint = " and "
    if not found and (suspects := altering_wrappers(env)) and _has_memory(factory):
        own = [each for each in suspects if not type(each).__module__.startswith("gymnasium.")]
        found, joint = own or suspects, " or "
    if found:
        raise running_statistics(found, joint)


def running_statistics(found: list[Any], joint: str = " and ") -> InputError:
    """The refusal of these wrappers."""
    names = joint.join(dict.fromkeys(type(layer).__name__ for layer in found))
    return InputError(
        f"The environment has running statistics, in {names}: what it gives depends on "
        "earlier episodes. Returns would not be the true ones, and the saved policy would not "
        "work in a new environment. Remove the wrapper, since zoo's learners scale "
        "observations and rewards themselves, or give it fixed statistics."
    )


def _has_memory(factory: Callable[[], Env]) -> bool:
    """Whether one episode comes out differently after other ones. Mere noise does not count."""
    try:
        with warnings.catch_warnings(action="ignore"):
            with seeded(0), contextlib.closing(factory()) as env:
                start = env.unwrapped.reset(seed=0)  # One for all, as it may ignore the seed.
            first, second = _last_step(factory, start, 1), _last_step(factory, start, 2)
            if first[0] != second[0] or np.allclose(first[1], second[1], rtol=1e-3, atol=1e-6):
                return False
            return _last_step(factory, start, 1) == first
    except Exception:
        return False  # Its wrappers need more of a step than one that is made up.


def _last_step(factory: Callable[[], Env], start: Any, past: int) -> tuple[int, list[float]]:
    """How many steps the wrappers took, and how the same episode ends after those of seed `past`.

    The steps beneath them are made up, so the simulator takes none that no budget counts.
    """
    with seeded(0), contextlib.closing(factory()) as env:
        inner: Any = env.unwrapped
        encoder, real_reset = Encoder(inner.observation_space), inner.reset
        row, info = encoder.encode(start[0])[0].astype(np.float64), start[1]
        steps = itertools.count()

        def observe() -> Any:
            near = row + rng.integers(-2, 3 + seed, len(row)) * np.ceil(abs(row) / 4 + 0.5)
            return encoder.decode(near.clip(encoder.low, encoder.high))

        def step(action: Any) -> tuple[Any, ...]:
            if next(steps) > 100 * PAST_EPISODES * EPISODE_STEPS:
                raise TimeoutError("a wrapper waits for what only a real step would bring")
            reward = rng.uniform(0.1, 1 + seed)
            return observe(), reward, False, False, collections.defaultdict(int, info)

        def reset(*, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
            real_reset(seed=seed)
            return observe(), dict(info)

        inner.step, inner.reset = step, reset
        actions = copy.deepcopy(env.action_space)
        actions.seed(0)
        for episode, seed in enumerate([past] * PAST_EPISODES + [0]):
            rng = np.random.default_rng([seed, episode])
            env.reset(seed=episode)
            for _ in range(EPISODE_STEPS):
                observation, reward, *ends, _ = env.step(actions.sample())
                if any(ends):
                    break
        last = np.append(Encoder(env.observation_space).encode(observation), float(reward))
        return next(steps), last.tolist()

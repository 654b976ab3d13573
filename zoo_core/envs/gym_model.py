"""Reads the model of a Gymnasium environment from its `P` table, and checks that it is true."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from zoo_core.arrays import Array
from zoo_core.envs.adapter import Adapter
from zoo_core.envs.masks import MaskReader, mask_source
from zoo_core.envs.wrappers import Env, altering_wrappers
from zoo_core.errors import InputError
from zoo_core.spaces.masks import MASK_KEY
from zoo_core.spaces.pair import Spaces

if TYPE_CHECKING:
    from zoo_core.model import Model

PROBE_STEPS = 2000
PROBE_RESETS = 10_000
STOCK_RESETS = 200
"""Enough for a `reset` of Gymnasium's own, which draws from `initial_state_distrib`."""


def read_model(env: Env, other: Env) -> tuple[Model, int] | None:
    """The model, and the number of resets that its start rests on if that was not declared.

    `other` must follow it, since a constructor may draw a table of its own each time.
    """
    inner: Any = env.unwrapped
    states, actions = env.observation_space, env.action_space
    if not (
        isinstance(getattr(inner, "P", None), dict | list)
        and isinstance(states, gymnasium.spaces.Discrete)
        and isinstance(actions, gymnasium.spaces.Discrete)
        and not altering_wrappers(env)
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
    spaces = Spaces.of(states, actions)
    masks = _masks(env, state_names, spaces)
    initial, resets = _start(env, state_names)
    try:
        model = Model(
            len(state_names),
            len(action_names),
            pair.astype(np.int64),
            probability,
            successor.astype(np.int64) - state_names[0],
            reward,
            terminated != 0,
            initial,
            masks,
        )
    except InputError as error:
        raise InputError(f"The environment's P table is invalid. {error}") from error
    # A start that came up once suggests others that never did.
    every_start = not (resets and (initial == 1 / resets).any())
    if not _follows(Adapter(other), model, spaces, every_start):
        return None
    return model, resets if np.count_nonzero(initial) > 1 else 0


def _masks(env: Env, state_names: range, spaces: Spaces) -> Array | None:
    """The masks by state, so far as the environment tells them. `_follows` finds what is wrong."""
    inner: Any = env.unwrapped
    here, info = env.reset(seed=0)
    read, tables = spaces.actions.read_mask, []
    if MASK_KEY in info and callable(getattr(inner, MASK_KEY, None)):
        tables.append([read(inner.action_mask(state)) for state in state_names])
    holders = [name for name in ("s", "state") if np.array_equal(getattr(inner, name, ()), here)]
    if holders and (method := mask_source(env, attributes=MASK_KEY not in info)):
        before, rows = getattr(inner, holders[0]), []
        try:
            for state in state_names:
                setattr(inner, holders[0], state)
                rows.append(read(method()))
            setattr(inner, holders[0], before)
            tables.append(rows)
        except Exception:
            return None  # It answers only for states that it came to by itself.
    if not tables:
        return None
    masks: Array = np.all(tables, axis=0)
    masks[~masks.any(axis=1)] = True
    return masks


def _start(env: Env, state_names: range) -> tuple[Array, int]:
    """`initial_state_distrib` if resets agree with it; or else their frequencies and number."""
    inner: Any = env.unwrapped

    def counts(resets: int) -> Array:
        starts = [env.reset()[0] for _ in range(resets)]
        for start in set(starts).difference(state_names):
            raise InputError(f"The environment starts in {start}, which is not one of its states.")
        return np.bincount(np.array(starts, np.int64) - state_names[0], minlength=len(state_names))

    declared = np.asarray(getattr(inner, "initial_state_distrib", ()))
    stock = getattr(inner.reset, "__module__", "").startswith("gymnasium.envs.")
    for resets in [STOCK_RESETS] * stock + [PROBE_RESETS]:
        if _agrees(observed := counts(resets), declared):
            return declared.astype(np.float64), 0
    return observed / PROBE_RESETS, PROBE_RESETS


def _agrees(counts: Array, declared: Array) -> bool:
    """Pearson's test, with the exact variance of its statistic, which small counts need."""
    if declared.shape != counts.shape or declared.dtype.kind not in "biuf":
        return False
    possible, total = declared > 0, counts.sum()
    if counts[~possible].any() or (declared < 0).any() or not abs(declared.sum() - 1) <= 1e-5:
        return False
    expected, k = total * declared[possible].astype(np.float64), int(possible.sum())
    statistic = ((counts[possible] - expected) ** 2 / expected).sum()
    variance = 2 * (k - 1) + (1 / expected).sum() - (k * k + 2 * k - 2) / total
    # One very rare start would swell the variance, so each state is also held to its own count.
    each = (counts[possible] - expected) ** 2 <= 25 * expected * (1 - expected / total) + 25
    return bool(each.all() and statistic <= k + 10 + 5 * math.sqrt(max(variance, 0)))


def _follows(env: Adapter, model: Model, spaces: Spaces, every_start: bool) -> bool:
    """Whether a random walk sees only the model's starts, masks and outcomes, about as often."""
    [first_state], [first_action] = spaces.observations.leaves[0].start, spaces.actions.leaf.start
    rng, reader = np.random.default_rng(0), MaskReader(spaces)
    edges = np.searchsorted(model.pair, np.arange(model.n_states * model.n_actions + 1))
    excess = variance = 0.0
    ended = True
    for step in range(PROBE_STEPS):
        if ended:
            observation, info = env.reset(seed=step)
            state = observation - first_state
            if not 0 <= state < model.n_states or (every_start and not model.initial[state]):
                return False
            mask = reader.at_reset(info, np.array([state]))
        allowed = None if model.masks is None else model.masks[state]
        if np.asarray(mask).tolist() != np.asarray(allowed).tolist():
            return False
        choices = np.arange(model.n_actions) if allowed is None else np.flatnonzero(allowed)
        action = int(choices[rng.integers(len(choices))])
        observation, reward, terminated, truncated, info = env.step(int(action + first_action))
        pair, state = state * model.n_actions + action, observation - first_state
        block = slice(edges[pair], edges[pair + 1])
        matches = (
            (model.next_state[block] == state)
            & (abs(model.reward[block] - float(reward)) <= 1e-6 * (1 + abs(float(reward))))
            & (model.terminated[block] == terminated)
        )
        if not matches.any():
            return False
        same = model.next_state[block] == model.next_state[block][0]
        probability = model.probability[block][same].sum()
        excess += same[matches][0] - probability
        variance += probability * (1 - probability)
        ended = terminated or truncated
        mask = reader.after_step(info, np.array([state]), terminated, truncated)
    return bool(excess**2 <= 36 * abs(variance) + 1)

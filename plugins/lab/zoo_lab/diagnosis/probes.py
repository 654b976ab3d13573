"""Two questions to the environment itself, asked only of a run that went badly."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from zoo_core import Dataset, Transitions
from zoo_core.arrays import Array, Rng
from zoo_core.envs import seeded
from zoo_core.errors import EnvironmentFault
from zoo_core.policies import UniformPolicy
from zoo_core.runs import Plan, Testbed
from zoo_lab.diagnosis.experience import EvaluationRecorder, affordable

PROBE_SHARE, LEAST_PROBE, MOST_PROBE = 0.05, 500, 3000
"""Random play gets this share of the run's steps, within these limits, or else none."""
LAGS = (1, 2, 3, 4, 8, 0)
"""How far back an observation is tried. 0 stands for the first of its episode."""
QUERIES, NEIGHBOURS, MOST_INPUTS = 400, 4, 128
LEAST_GAIN, LEAST_SHARE, LEAST_Z = 0.15, 0.3, 4.0
INSTANCES, PROBE_STEPS = 4, 20


def random_episodes(plan: Plan, steps: int) -> Dataset | None:
    """Of uniform actions, which show more of the dynamics than a policy's own do."""
    assert plan.mdp is not None
    testbed, recorder = Testbed.of(plan.mdp, plan), EvaluationRecorder(plan)
    allowance: float = affordable(MOST_PROBE, plan.spaces)
    if not testbed.quick and (allowance := min(allowance, PROBE_SHARE * steps)) < LEAST_PROBE:
        return None
    testbed = replace(testbed, cut=min(testbed.cut, int(allowance) // 4))
    policy, rng = UniformPolicy(plan.spaces), plan.rng("diagnosis", 0, 1)
    try:
        testbed.play_within(policy, rng, allowance, (1, 1000), [recorder])
    except EnvironmentFault:  # The summary says so of the baseline.
        return None
    played = recorder.take()
    return played.episodes if played else None


@dataclass(frozen=True)
class Recall:
    """What one earlier observation adds to the present one, in predicting the next step."""

    target: str
    lag: int
    gain: float
    """The fall in the squared error, as a share of the target's variance."""
    share: float
    """The same, as a share of the error without it."""
    z: float


def best_recall(episodes: Dataset, rng: Rng) -> Recall | None:
    """The earlier observation that tells most, if any tells much."""
    telling = (
        each
        for each in recalls(episodes, rng)
        if each.gain > LEAST_GAIN and each.share > LEAST_SHARE and each.z > LEAST_Z
    )
    return max(telling, key=lambda each: each.gain, default=None)


def recalls(episodes: Dataset, rng: Rng) -> Iterator[Recall]:
    """Predict each step from its nearest neighbours in other episodes, with and without history.

    Where the observation is the whole state, history only makes the neighbours worse.
    """
    steps, times, owners = episodes.transitions, episodes.times(), episodes.episode_numbers()
    encoder = episodes.spaces.observations
    if episodes.n_episodes < 4 or len(steps) < 200 or encoder.size * len(steps) > 10**7:
        return
    now, after = (encoder.vectors(rows) for rows in (steps.observations, steps.next_observations))
    narrow = _projection(now, rng)
    seen, actions = narrow(now), _actions(episodes)
    change = np.where(steps.terminated[:, None], 0, after - now)
    change = change[:, np.ptp(change, axis=0) > 0]
    targets = _standard(
        np.column_stack([steps.rewards, change[:, rng.permutation(change.shape[1])[:MOST_INPUTS]]])
    )
    inputs = np.column_stack([seen, actions, np.ones(len(seen), np.float32)])
    # Neighbours follow a linear trend badly, and history would help them with that.
    gram = inputs.T.astype(float) @ inputs + np.eye(inputs.shape[1])
    rest = (targets - inputs @ np.linalg.solve(gram, inputs.T @ targets)).astype(np.float32)
    queries = _queries(steps, rng)
    near = _distances(seen, queries) + 4 * _distances(actions, queries)
    near += rng.random(len(seen), np.float32) * 1e-4 + 1e6 * (owners[queries, None] == owners)
    plain = _errors(near, rest, queries)
    spread = (targets[queries] ** 2).mean(axis=0)
    parts: dict[str, Any] = {"reward": [0], "next observation": slice(1, None)}
    for lag in LAGS:
        earlier = seen[np.arange(len(seen)) - (np.minimum(times, lag) if lag else times)]
        # A speed shows in the difference, which is too small to count beside the positions.
        past = _scaled(seen - earlier) if lag == 1 and not encoder.categorical.any() else earlier
        gains = plain - _errors(near + _distances(past, queries), rest, queries)
        for target, columns in parts.items():
            each, variance = gains[:, columns].sum(axis=1), spread[columns].sum()
            if variance > 0 and (deviation := each.std()) > 0:
                gain, error = float(each.mean()), plain[:, columns].sum(axis=1).mean()
                z = gain / deviation * len(each) ** 0.5
                yield Recall(
                    target, lag, float(gain / variance), float(gain / max(error, 1e-12)), float(z)
                )


def _standard(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    deviations = centred.std(axis=0)
    return np.asarray(centred / np.where(deviations > 1e-9, deviations, np.inf), np.float32)


def _scaled(columns: Array) -> Array:
    """Standard columns, with a total variance of 1."""
    columns = _standard(columns)
    return np.asarray(columns / max(columns.var(axis=0).sum(), 1) ** 0.5, np.float32)


def _projection(vectors: Array, rng: Rng) -> Any:
    """To a few columns that keep distances. Indicators keep their size, so rare ones stay small."""
    binary = ((vectors == 0) | (vectors == 1)).all(axis=0)
    deviations = vectors.std(axis=0)
    scale = np.where(binary, 2, 1 / np.where(deviations > 1e-9, deviations, np.inf))
    kept = deviations > 1e-9
    matrix = (
        np.eye(kept.sum())
        if kept.sum() <= MOST_INPUTS
        else rng.normal(size=(kept.sum(), MOST_INPUTS))
    )
    centre = vectors.mean(axis=0)

    def project(rows: Array) -> Array:
        narrow = ((rows - centre) * scale)[:, kept].astype(np.float32) @ matrix.astype(np.float32)
        return np.asarray(narrow / max(narrow.var(axis=0).sum(), 1e-12) ** 0.5, np.float32)

    return project


def _actions(episodes: Dataset) -> Array:
    """Choices one-hot, and amounts beside them."""
    decoder = episodes.spaces.actions
    actions = episodes.transitions.actions.reshape(len(episodes), -1)
    choices = actions[:, decoder.choice_columns].astype(int)
    hot = [each[:, None] == np.unique(each)[:MOST_INPUTS] for each in choices.T]
    amounts = _scaled(actions[:, decoder.amount_columns].clip(-1, 1)) / 2
    return np.hstack([*hot, amounts], dtype=np.float32)


def _queries(steps: Transitions, rng: Rng) -> Array:
    """A sample of the steps, of which up to half are those with a rare reward."""
    order = rng.permutation(len(steps))
    rare = steps.rewards[order] != np.median(steps.rewards)
    first = order[rare][: QUERIES // 2]
    return np.concatenate([first, order[~np.isin(order, first)][: QUERIES - len(first)]])


def _distances(points: Array, queries: Array) -> Array:
    """Squared, less a constant for each query."""
    return np.asarray((points**2).sum(axis=1) - 2 * points[queries] @ points.T)


def _errors(distances: Array, targets: Array, queries: Array) -> Array:
    nearest = np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    return np.asarray((targets[queries] - targets[nearest].mean(axis=1)) ** 2)


def instances_differ(plan: Plan) -> bool:
    """Whether instances answer the same seed and actions differently, each time alike."""
    mdp, rng = plan.mdp, plan.rng("diagnosis", 0, 2)
    assert mdp is not None
    seeds = rng.integers(2**31, size=1 + INSTANCES).tolist()

    def answers(env: Any) -> list[Any]:
        draws, encode = np.random.default_rng(seeds[0]), mdp.spaces.observations.encode
        actions = mdp.spaces.actions.decode(mdp.spaces.actions.sample(PROBE_STEPS, draws))
        seen, over = list[Any](), True
        with seeded(seeds[0]):
            for time, action in enumerate(actions):
                if over:
                    seen.append(encode(env.reset(seed=seeds[0] + time)[0]).tolist())
                observation, reward, terminated, truncated, _ = env.step(action)
                seen += [encode(observation).tolist(), float(reward)]
                over = terminated or truncated
        return seen

    # These actions ignore masks. If that is refused, a finished run must not fail.
    with contextlib.suppress(Exception):
        first = None
        for seed in seeds[1:]:
            with seeded(seed), contextlib.closing(mdp.make_env()) as env:
                seen = answers(env)
                if seen != (first := first or seen):
                    return seen == answers(env)
    return False


def seed_argument(plan: Plan) -> str | None:
    """The name of an argument of the MDP that seems to seed its constructor."""
    assert plan.mdp is not None
    makers = [getattr(plan.mdp, "factory", None)]
    if (spec := gymnasium.registry.get(plan.mdp.name.rpartition(":")[2])) and spec.entry_point:
        makers.append(
            load_env_creator(spec.entry_point)
            if isinstance(spec.entry_point, str)
            else spec.entry_point
        )
    for maker in makers:  # A wrapped factory is the first argument of a partial function.
        makers += getattr(maker, "args", ())[:1]
        with contextlib.suppress(TypeError, ValueError):
            for name in inspect.signature(maker).parameters:  # type: ignore[arg-type]
                if "seed" in name or name == "random_state":
                    return name
    return None

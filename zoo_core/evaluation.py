"""Measures a policy, in environments and with randomness that learning never touches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.catalogue import install_command
from zoo_core.dataset import MIN_EPISODES_TO_SPLIT, Dataset
from zoo_core.episode import Episode, masks_of
from zoo_core.errors import EnvironmentFault, InputError
from zoo_core.global_generators import Streams, seed_beside, seeded
from zoo_core.mdp import MDP, TabularMDP
from zoo_core.policy import Policy
from zoo_core.registry import load_target, registry
from zoo_core.seen import unseen

if TYPE_CHECKING:
    from zoo_core.plan import Plan

WAVE = 10
GLANCE_EPISODES = 5
MOST_EPISODES = 100
ENOUGH_STEPS = 30_000
"""Unless a number of episodes is asked for, no wave of them starts after this many steps."""
WAVE_STEPS = 500_000
"""The episodes of a wave share these, and each is cut at its share whatever the step limit."""

Spectator: TypeAlias = Callable[
    [list[Episode], Array, Array | None, Array, list[tuple[float, bool, bool]]], None
]
"""Sees each round: the episodes that stepped, their rows, masks, actions and what `step` gave."""


@dataclass(frozen=True)
class Returns:
    """The undiscounted return and the length of each episode played."""

    returns: Array
    lengths: Array
    cut: int = 0
    """How many episodes were stopped at `cut_at` steps, before the MDP's own end or limit."""
    cut_at: int = 0
    notes: Sequence[str] = ()


def play(
    policy: Policy,
    mdp: MDP,
    rng: Rng,
    episodes: int | None = None,
    spectators: Sequence[Spectator] = (),
    wave_steps: int | None = None,
) -> Returns:
    """Run episodes, a wave of them side by side so that the policy acts in batches."""
    encoder = mdp.spaces.observations
    wanted = episodes or MOST_EPISODES
    observations = np.zeros((min(wanted, WAVE), encoder.width), encoder.dtype)
    pool: list[Episode] = []
    returns: list[float] = []
    lengths: list[int] = []
    notes: list[str] = []
    streams = Streams(seed_beside(rng))
    limit = min(mdp.episode_limit, (wave_steps or WAVE_STEPS) // len(observations))
    cut = 0
    try:
        for slot in range(len(observations)):
            pool.append(
                Episode(mdp, observations, slot, streams=streams, notes=notes, replayable=False)
            )
            pool[-1].limit = limit
        with streams.scope():
            while len(returns) < wanted and (episodes or sum(lengths) < ENOUGH_STEPS):
                wave = pool[: wanted - len(returns)]
                truncated = _play_wave(policy, mdp, wave, rng, spectators)
                cut += sum(e.length == limit != mdp.max_episode_steps for e in truncated)
                returns.extend(episode.total for episode in wave)
                lengths.extend(episode.length for episode in wave)
    except EnvironmentFault as fault:
        raise EnvironmentFault(f"{fault} (during evaluation)") from fault.__cause__
    finally:
        for episode in pool:
            episode.env.close()
    return Returns(np.array(returns), np.array(lengths), cut, limit, notes)


def _play_wave(
    policy: Policy, mdp: MDP, running: list[Episode], rng: Rng, spectators: Sequence[Spectator]
) -> list[Episode]:
    """Play one episode in each, and give those that were truncated in the last round."""
    observations, decode = running[0].observations, mdp.spaces.actions.decode
    for episode in running:
        episode.reset(int(rng.integers(2**31)))
    while True:
        rows, masks = observations[[episode.slot for episode in running]], masks_of(running)
        actions = policy.act(rows, masks, rng)
        outcomes = list(map(Episode.step, running, decode(actions)))
        for spectator in spectators:
            spectator(running, rows, masks, actions, outcomes)
        going = [e for e, end in zip(running, outcomes, strict=True) if not any(end[1:])]
        if not going:
            return [e for e, end in zip(running, outcomes, strict=True) if end[2]]
        running = going


def measure(
    policy: Policy,
    mdp: MDP,
    discount: float,
    rng: Rng,
    episodes: int | None = None,
    spectators: Sequence[Spectator] = (),
) -> dict[str, Any]:
    """The return with its uncertainty, and on a tabular MDP the exact value and the optimum."""
    played = play(policy, mdp, rng, episodes, spectators)
    count, mean = len(played.returns), float(played.returns.mean())
    result: dict[str, Any] = {"return_mean": mean, "episodes": count}
    if count > 1:
        from scipy.special import stdtrit

        spread = float(played.returns.std(ddof=1))
        margin = float(stdtrit(count - 1, 0.975)) * spread / math.sqrt(count)
        result |= {"return_std": spread, "return_interval": [mean - margin, mean + margin]}
    if played.cut or mdp.max_episode_steps is None:
        result |= {"capped_episodes": played.cut, "capped_at": played.cut_at}
    if played.notes:
        result["outside_bounds"] = played.notes[0]
    if isinstance(mdp, TabularMDP):
        result["value"] = mdp.value(policy, discount)
        result["optimal_value"] = mdp.optimal_value(discount)
        if mdp.sampled_starts:
            result["sampled_starts"] = mdp.sampled_starts
    with seeded(seed_beside(rng)):
        return result | {"scores": dict(mdp.scores(policy))}


def glance(
    policy: Policy, mdp: MDP, discount: float, rng: Rng, spectators: Sequence[Spectator] = ()
) -> dict[str, float]:
    """A cheap point on the learning curve: the exact value, or the return of a few episodes."""
    if isinstance(mdp, TabularMDP):
        return {"eval_value": mdp.value(policy, discount)}
    played = play(
        policy, mdp, rng, GLANCE_EPISODES, spectators, WAVE_STEPS * GLANCE_EPISODES // WAVE
    )
    return {"eval_return": float(played.returns.mean())}


def prediction_error(policy: Policy, mdp: TabularMDP, discount: float) -> float:
    """The root mean square error of the policy's critic, over the states that are not terminal."""
    from zoo_core import exact

    assert policy.critic is not None
    believed = policy.critic.v(mdp.spaces.observations.rows(), mdp.model.masks)
    errors = believed - exact.state_values(mdp.model, mdp.table(policy), discount)
    return float(np.sqrt(np.mean(errors[~mdp.model.terminal] ** 2)))


def judge(policy: Policy, dataset: Dataset, discount: float, rng: Rng) -> dict[str, Any]:
    """What each installed evaluator makes of a policy, from episodes that it did not learn on."""
    evaluators = registry().evaluators.all()
    if not evaluators:
        raise InputError(f"Judging a policy from a log needs the lab: {install_command('lab')}")
    return {e.name: load_target(e.target)(policy, dataset, discount, rng) for e in evaluators}


def judge_unseen(
    policy: Policy, log: Dataset, discount: float, rng: Rng, among: Array | bool = True
) -> dict[str, Any]:
    """`judge`, on episodes that neither the policy nor one that it started from learned on."""
    fresh = unseen(log, policy.origin.get("seen", [])) & among
    if not fresh.any():
        raise InputError(
            "The policy learned on every episode of this log, so estimates from it would flatter. "
            "Give other episodes, or train with a --holdout."
        )
    estimates = judge(policy, log.select(fresh), discount, rng)
    return {"dataset": _describe(log, int(fresh.sum())), "estimates": estimates}


def conclude(
    policy: Policy, plan: "Plan", spectators: Sequence[Spectator] = ()
) -> tuple[dict[str, Any], list[str]]:
    """The result of a run, and sentences on what it could not measure."""
    mdp, split, rng = plan.mdp, plan.split, plan.rng("evaluation")
    episodes = plan.config.eval_episodes
    result = measure(policy, mdp, plan.discount, rng, episodes, spectators) if mdp else {}
    predicts = plan.algorithm.goal == "prediction"
    if predicts and policy.critic and isinstance(mdp, TabularMDP):
        result["scores"]["value_error"] = prediction_error(policy, mdp, plan.discount)
    if split is None:
        return result, []
    result["dataset"] = _describe(split.whole, split.held_out.n_episodes if split.held_out else 0)
    if split.held_out is None:
        why = "--holdout is 0"
        if plan.config.holdout:
            why = f"the log has fewer than {MIN_EPISODES_TO_SPLIT} episodes"
        return result, [f"There is no verdict, since no episode was held out: {why}."]
    try:
        held = split.whole.held_out(plan.config.holdout)
        result |= judge_unseen(policy, split.whole, plan.discount, rng, held)
    except InputError as error:
        return result, [f"There is no verdict. {error}"]
    return result, []


def _describe(log: Dataset, held_out: int) -> dict[str, int]:
    return {"episodes": log.n_episodes, "transitions": len(log), "held_out_episodes": held_out}

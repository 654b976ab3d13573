"""Measures a policy, in environments and with randomness that learning never touches."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.columns import Columns
from zoo_core.envs.function_policy import FunctionPolicy, is_function
from zoo_core.envs.global_generators import seed_beside, seeded
from zoo_core.envs.loading import MDPLike, load_mdp
from zoo_core.envs.rollouts import ENOUGH_STEPS, MOST_EPISODES, WAVE, WAVE_STEPS, Spectator, play
from zoo_core.envs.translation import TranslatedPolicy, translate
from zoo_core.envs.wrapping import Wrappers
from zoo_core.errors import InputError
from zoo_core.experience.dataset import MIN_EPISODES_TO_SPLIT, Dataset
from zoo_core.experience.episode_fingerprints import unseen
from zoo_core.experience.loading import load_dataset
from zoo_core.mdp import MDP, TabularMDP, is_solvable
from zoo_core.memory import require_no_memory
from zoo_core.policy import Policy
from zoo_core.registry import install_command, load_target, registry
from zoo_core.runs.config import Config
from zoo_core.runs.folder import RESULT_KEYS, Run, finite_json, link_values
from zoo_core.runs.loading import RunLike, columns_for, load_policy, locate, mdp_of
from zoo_core.runs.plan import Plan
from zoo_core.runs.testbed import Testbed
from zoo_core.settings import overlay, validate
from zoo_core.storage.code import load_code

CURVE_EPISODES = 5
Subject: TypeAlias = tuple[Policy, Run | Path | None, MDP | None, Dataset | None]
"""A policy, where it was found, and what it is evaluated on."""


def measure(
    policy: Policy,
    mdp: MDP,
    discount: float,
    rng: Rng,
    episodes: int | None = None,
    spectators: Sequence[Spectator] = (),
    within: tuple[Testbed, float] | None = None,
) -> dict[str, Any]:
    """The return with its uncertainty, and on a tabular MDP the exact value and the optimum.

    Unless `episodes` are asked for, it keeps `within` so many steps of a testbed.
    """
    before = policy.random_actions if isinstance(policy, TranslatedPolicy) else 0
    if within and not episodes:
        played = within[0].play_last(policy, rng, within[1], spectators)
    else:
        played = play(policy, mdp, rng, episodes, spectators)
    count, mean = len(played.returns), float(played.returns.mean())
    result: dict[str, Any] = {"return_mean": mean, "episodes": count}
    result |= {"length_mean": float(played.lengths.mean()), "info": played.info_means}
    # A few equal returns do not show that there is no spread.
    if count > 1 and (episodes or count >= WAVE or np.ptp(played.returns) > 0):
        from scipy.special import stdtrit

        spread = float(played.returns.std(ddof=1))
        margin = float(stdtrit(count - 1, 0.975)) * spread / math.sqrt(count)
        result |= {"return_std": spread, "return_interval": [mean - margin, mean + margin]}
    if not episodes and count < MOST_EPISODES and played.lengths.sum() < ENOUGH_STEPS:
        result["brief"] = True
    if played.cut or mdp.max_episode_steps is None:
        result |= {"capped_episodes": played.cut, "capped_at": played.cut_at}
    if played.notes:
        result["outside_bounds"] = played.notes[0]
    if isinstance(policy, TranslatedPolicy) and policy.random_actions > before:
        result["random_share"] = (policy.random_actions - before) / int(played.lengths.sum())
    if is_solvable(mdp, policy):
        result["value"] = mdp.value(policy, discount)
        result["optimal_value"] = mdp.optimal_value(discount)
        if mdp.sampled_starts:
            result["sampled_starts"] = mdp.sampled_starts
    with seeded(seed_beside(rng)):
        return result | {"scores": dict(mdp.scores(policy))}


def curve_point(
    policy: Policy, mdp: MDP, discount: float, rng: Rng, spectators: Sequence[Spectator] = ()
) -> dict[str, float]:
    """A cheap point on the learning curve: the exact value, or the return of a few episodes."""
    if is_solvable(mdp, policy):
        return {"eval_value": mdp.value(policy, discount)}
    played = play(policy, mdp, rng, CURVE_EPISODES, spectators, WAVE_STEPS * CURVE_EPISODES // WAVE)
    return {"eval_return": float(played.returns.mean())}


def prediction_error(policy: Policy, mdp: TabularMDP, discount: float) -> float:
    """The root mean square error of the policy's critic, over the states that are not terminal."""
    from zoo_core import exact

    assert policy.critic is not None
    believed = policy.critic.v(mdp.spaces.observations.rows(), mdp.model.masks)
    errors = believed - exact.state_values(mdp.model, mdp.table(policy), discount)
    return float(np.sqrt(np.mean(errors[~mdp.model.terminal] ** 2)))


def evaluate_off_policy(
    policy: Policy, log: Dataset, discount: float, rng: Rng, among: Array | bool = True
) -> dict[str, Any]:
    """Each evaluator's estimates, from episodes that the policy and its ancestors never saw."""
    if log.spaces.actions.sort == "mixed":
        raise InputError(
            f"Estimates from a log take choices or amounts, and {log.spaces.actions} has both. "
            "Evaluate the policy in its MDP, without --dataset."
        )
    require_no_memory(policy, "evaluation on a log")
    fresh = unseen(log, policy.origin.get("episode_fingerprints", [])) & among
    if not fresh.any():
        raise InputError(
            "The policy learned on every episode of this log, so estimates would be biased. "
            "Give other episodes, or train with a --holdout."
        )
    if not (evaluators := registry().evaluators.all()):
        raise InputError(f"Off-policy evaluation needs the lab: {install_command('lab')}")
    held_out, estimates = log.select(fresh), {}
    for each in evaluators:
        given, marks = (log, {"unseen": fresh}) if each.whole_log else (held_out, {})
        estimates[each.name] = load_target(each.target)(policy, given, discount, rng, **marks)
    return {"dataset": _describe(log, held_out), "estimates": estimates}


def conclude(
    policy: Policy,
    plan: Plan,
    spectators: Sequence[Spectator],
    cross_fitted: Mapping[str, Any],
    steps: float,
) -> tuple[dict[str, Any], list[str]]:
    """The result of a run, and sentences on what it could not measure. `steps` is its allowance."""
    mdp, split, rng = plan.mdp, plan.split, plan.rng("evaluation")
    episodes, result = plan.config.eval_episodes, {}
    steps /= 2 if plan.eval_mdp else 1
    if mdp:
        within = Testbed.of(mdp, plan), steps
        result = measure(policy, mdp, plan.discount, rng, episodes, spectators, within)
    if other := plan.eval_mdp:
        there = Testbed.of(other, plan)
        acting, own = there.fitted(policy), plan.rng("evaluation", 1)
        found = measure(acting, other, plan.discount, own, episodes, (), (there, steps))
        result["eval_mdp"] = {"mdp": other.name, "mdp_args": plan.plain()["eval_mdp_args"], **found}
    predicts = plan.algorithm.goal == "prediction"
    if predicts and policy.critic and isinstance(mdp, TabularMDP):
        result["scores"]["value_error"] = prediction_error(policy, mdp, plan.discount)
    if split is None:
        return result, []
    result["dataset"] = _describe(split.whole, split.held_out)
    if split.held_out is None and cross_fitted:
        result["dataset"]["cross_fitted_groups"] = split.training.n_groups
        return result | {"estimates": dict(cross_fitted)}, []
    if split.held_out is None:
        why = "--holdout is 0"
        if plan.config.holdout:
            why = f"the log has fewer than {MIN_EPISODES_TO_SPLIT} episodes"
        return result, [f"There is no verdict, since no episode was held out: {why}."]
    try:
        held = split.whole.held_out(plan.config.holdout)
        result |= evaluate_off_policy(policy, split.whole, plan.discount, rng, held)
    except InputError as error:
        return result, [f"There is no verdict. {error}"]
    return result | {"estimates": {**cross_fitted, **result["estimates"]}}, []


def _describe(log: Dataset, held_out: Dataset | None) -> dict[str, int]:
    episodes, groups = (held_out.n_episodes, held_out.n_groups) if held_out else (0, 0)
    sizes = {"episodes": log.n_episodes, "transitions": len(log), "held_out_episodes": episodes}
    return sizes if groups == episodes else sizes | {"held_out_groups": groups}


def evaluate(
    run: RunLike | Policy | Callable[..., Any],
    mdp: MDPLike | None = None,
    *,
    dataset: object = None,
    columns: Columns | Mapping[str, Any] | None = None,
    mdp_args: Mapping[str, Any] | None = None,
    wrap: Wrappers = None,
    episodes: int | None = None,
    seed: int = 0,
    gamma: float | None = None,
    stochastic: bool = False,
) -> dict[str, Any]:
    """Measure a policy in an MDP, or evaluate it on the episodes of a log that it did not learn on.

    By default, on what it was trained on. `run` may be a function from an observation to an action,
    or `path.py:name`. `stochastic` draws actions where it would take the mode.
    """
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes is {episodes}: it should be at least 1.")
    validate(Config, {"seed": seed, "gamma": gamma}, "option")
    if is_function(run):
        subject = _function_subject(run, mdp, (mdp_args, wrap), dataset, columns)
    else:
        subject = _saved_subject(
            cast(RunLike | Policy, run), mdp, (mdp_args, wrap), dataset, columns
        )
    policy, found, loaded, log = subject
    policy = policy.sampling() if stochastic else policy
    result: dict[str, Any] = {"run": found and os.fspath(found)}
    result |= link_values(found.path if isinstance(found, Run) else None)
    result |= dict.fromkeys(RESULT_KEYS)
    result |= {"algorithm": policy.origin.get("algorithm"), "mdp": None}
    if isinstance(found, Run):
        kept = ("steps", "iterations", "learn_seconds", "converged")
        result |= {key: value for key, value in found.result.items() if key in kept}
    discount = policy.origin.get("discount", MDP.discount) if gamma is None else gamma
    rng = np.random.default_rng([seed, 1])
    if loaded is not None:
        acting = translate(policy, loaded.spaces)
        result |= measure(acting, loaded, discount, rng, episodes) | {"mdp": loaded.name}
    if log is not None:
        known = None if stochastic else _cross_fitted(found, policy, log, discount)
        result |= known or evaluate_off_policy(policy, log, discount, rng)
    return dict(finite_json(result | {"gamma": discount}))


def _cross_fitted(
    found: Run | Path | None, policy: Policy, log: Dataset, discount: float
) -> dict[str, Any] | None:
    """A run's own estimates, if it cross-fitted on this very log. New ones would be in-sample."""
    result = found.record["result"] if isinstance(found, Run) else {}
    if "cross_fitted_groups" not in (result.get("dataset") or {}) or discount != result["gamma"]:
        return None
    own = policy.origin["episode_fingerprints"][0]
    return {key: result[key] for key in ("dataset", "estimates")} if own.are_of(log) else None


def _saved_subject(
    run: RunLike | Policy, mdp: MDPLike | None, changes: Any, dataset: object, columns: Any
) -> Subject:
    found = None if isinstance(run, Policy) else locate(run)
    policy = run if isinstance(run, Policy) else load_policy(found or run)
    if isinstance(found, Run) and mdp is None and dataset is None and found.config["mdp"] is None:
        dataset = found.config["dataset"]
    loaded = mdp_of(found, policy, mdp, *changes) if mdp is not None or dataset is None else None
    if dataset is None:
        return policy, found, loaded, None
    log = load_dataset(dataset, columns_for(found, policy, dataset, columns), policy.spaces)
    return policy, found, loaded, log


def _function_subject(
    function: Any, mdp: MDPLike | None, changes: Any, dataset: object, columns: Any
) -> Subject:
    """A function has no spaces of its own, so it takes the MDP's, or else the log's."""
    load_code(function)  # A slip in its name should not wait for a large log.
    loaded, log = None if mdp is None else load_mdp(mdp, *changes), None
    if dataset is not None:
        roles = validate(Columns, overlay({}, columns or {}), "column")
        log = load_dataset(dataset, roles, loaded.spaces if loaded else None)
    if (world := loaded or log) is None:
        raise InputError("Say where to evaluate the function: name an MDP, or give --dataset.")
    policy = FunctionPolicy(world.spaces, function)
    policy.origin = {"algorithm": policy.name, "discount": (loaded or MDP).discount}
    return policy, None, loaded, log

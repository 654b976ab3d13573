"""What samples can tell of a policy and its critic, in any problem."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from zoo_core import Critic, Dataset, InputError, Policy, Transitions
from zoo_core.arrays import Array
from zoo_core.policies import UniformPolicy
from zoo_core.spaces import Spaces
from zoo_lab.diagnosis.experience import Played


def acting(policy: Policy, steps: Transitions | None) -> Policy:
    """The policy for the steps' observations, given what was remembered."""
    if steps is None or steps.memories is None:
        return policy
    return policy.given(policy.remember(steps.observations, steps.memories))


def before_and_after(policy: Policy, critic: Critic, steps: Transitions) -> tuple[Critic, Critic]:
    """The critic for the steps' observations and for their successors, given what is remembered."""
    if steps.memories is None:
        return critic, critic
    memory = policy.remember(steps.observations, steps.memories)
    return critic.given(memory), critic.given(policy.remember(steps.next_observations, memory))


def bellman_residual(policy: Policy, critic: Critic, steps: Transitions, discount: float) -> float:
    """The root mean square of r + γ V(s') - Q(s, a), with V(s) for a critic that has no Q."""
    critic, following = before_and_after(policy, critic, steps)
    now = critic.q(steps.observations, steps.actions)
    now = critic.v(steps.observations, steps.masks) if now is None else now
    later = np.where(steps.terminated, 0.0, following.v(steps.next_observations, steps.next_masks))
    return float(np.sqrt(np.mean((steps.rewards + discount * later - now) ** 2)))


def start_values(critic: Critic, episodes: Dataset, most: int | None = None) -> Array:
    """What the critic expects of each episode, or of the first few."""
    starts = episodes.transitions[episodes.starts[:most]]
    return critic.v(starts.observations, starts.masks).astype(float)


def values(policy: Policy, critic: Critic, steps: Transitions) -> Array:
    """V(s) before each step."""
    now = before_and_after(policy, critic, steps)[0]
    return now.v(steps.observations, steps.masks).astype(float)


def estimated_and_actual_value(
    policy: Policy, critic: Critic | None, played: Played
) -> dict[str, float]:
    """V(s0) beside the discounted return, which is made of rewards alone."""
    result = {"earned": float(played.earned.mean()), "beyond_limit": float(played.beyond.mean())}
    if critic:
        believed = values(policy, critic, played.starts)
        result["believed"] = float(believed.mean())
        if (count := len(believed)) > 1:
            result["gap_error"] = float(np.std(believed - played.earned, ddof=1) / math.sqrt(count))
    return result


def explained_variance(
    policy: Policy, critic: Critic, episodes: Dataset, discount: float, most: int
) -> dict[str, float]:
    """1 - Var(G - V) / Var(G), over steps whose discounted return G the record all but holds."""
    steps, returns, total = episodes.transitions, [], 0.0
    for reward, ended in zip(steps.rewards[::-1].tolist(), steps.ended[::-1].tolist(), strict=True):
        returns.append(total := reward + (0.0 if ended else discount * total))
    lasts = (episodes.starts + episodes.lengths - 1)[episodes.episode_numbers()]
    whole = steps.terminated[lasts] | (discount ** (lasts + 1 - np.arange(len(steps))) < 0.05)
    at = np.flatnonzero(whole)[:: 1 + int(whole.sum()) // most]
    real = np.array(returns[::-1])[at]
    if len(real) < 10 or real.std() <= 0.02 * abs(real.mean()):  # There is nothing to explain.
        return {}
    return {
        "explained_variance": 1
        - float(np.var(real - values(policy, critic, steps[at])) / real.var())
    }


def entropy(policy: Policy, rows: Array, masks: Array | None) -> dict[str, float]:
    """Of a policy that draws its actions, in nats; and as `randomness`, where uniform play has 1.

    For amounts, randomness is the standard deviation beside that of uniform ones.
    """
    sampler, decoder, rng = policy.sampling(), policy.spaces.actions, np.random.default_rng(0)
    with contextlib.suppress(InputError):
        if not len(amounts := decoder.amount_columns):
            both = (
                each.probabilities(rows, masks) for each in (sampler, UniformPolicy(policy.spaces))
            )
            own, most = (float(entr(each).sum() / len(rows)) for each in both)
            if most and (own or sampler is not policy):
                return {"entropy": own, "randomness": own / most}
            return {}
        first, second = (sampler.act(rows, masks, rng) for _ in range(2))
        own = -float(sampler.log_likelihood(rows, first, masks).mean())
        apart = (first.clip(-1, 1) - second.clip(-1, 1))[:, amounts]
        return {"entropy": own, "randomness": float(np.sqrt(1.5 * np.mean(apart**2)))}
    return {}


@dataclass(frozen=True)
class Move:
    """How far an update took the policy."""

    metrics: dict[str, float]
    before: Array | None = None
    after: Array | None = None
    """The probabilities of discrete actions, in each of the states."""


def move(old: Policy, new: Policy, rows: Array, masks: Array | None) -> Move:
    """Mean KL(old ‖ new) and total variation between the learned distributions."""
    decoder = new.spaces.actions
    if not len(decoder.amount_columns):
        with contextlib.suppress(InputError):
            p, q = (policy.sampling().probabilities(rows, masks) for policy in (old, new))
            metrics = {"total_variation": total_variation(p, q, new.spaces)}
            if (q % 1).any():  # To a deterministic policy it is either zero or infinite.
                metrics["kl"] = float(np.sum(p * np.log(p / q), where=p > 0) / len(rows))
            return Move(metrics, p, q)
    first, second = (policy.act(rows, masks, np.random.default_rng(0)) for policy in (old, new))
    if not len(decoder.amount_columns):
        return Move({"total_variation": float(np.mean(first != second))})
    metrics = {"action_shift": float(abs(first - second)[:, decoder.amount_columns].mean())}
    with contextlib.suppress(InputError):  # A deterministic policy has no density.
        old, new = old.sampling(), new.sampling()
        drawn = old.act(rows, masks, np.random.default_rng(0))
        log_ratio = new.log_likelihood(rows, drawn, masks) - old.log_likelihood(rows, drawn, masks)
        metrics["kl"] = float(np.mean(np.expm1(log_ratio) - log_ratio))
        metrics["total_variation"] = float(np.mean(-np.expm1(np.minimum(log_ratio, 0))))
    return Move(metrics)


def total_variation(p: Array, q: Array, spaces: Spaces) -> float:
    """The mean over states, and over the choices of a multi-discrete action."""
    return float(abs(p - q).sum() / (2 * len(p) * spaces.actions.width))

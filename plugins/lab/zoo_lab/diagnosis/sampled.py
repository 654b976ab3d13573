"""What samples can tell of a policy and its critic, in any problem."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from zoo_core import Critic, Dataset, InputError, Policy, Transitions
from zoo_core.arrays import Array
from zoo_core.spaces import Spaces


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


def estimated_and_actual_value(
    policy: Policy, critic: Critic, played: Dataset, discount: float
) -> dict[str, float]:
    """V(s0) beside the discounted return. The critic is trusted beyond a time limit."""
    ends = played.transitions[played.starts + played.lengths - 1]
    following = before_and_after(policy, critic, ends)[1]
    beyond = np.where(ends.terminated, 0.0, following.v(ends.next_observations, ends.next_masks))
    starts = played.transitions[played.starts]
    believed = start_values(before_and_after(policy, critic, starts)[0], played)
    earned = played.returns(discount) + discount**played.lengths * beyond
    result = {"believed": float(believed.mean()), "earned": float(earned.mean())}
    if len(earned) > 1:
        result["gap_error"] = float(np.std(believed - earned, ddof=1) / math.sqrt(len(earned)))
    return result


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

"""Sentences for the summary, where a solution should not be trusted."""

import numpy as np

from zoo_core.arrays import Array

MIN_EPISODES = 5
BURNT = "The last episodes all ended within burn_in steps: lower it."


def beyond_rewards(values: Array, largest_reward: float, discount: float) -> str | None:
    """The solve always gives numbers, also where the iterative method would diverge."""
    horizon = 1 / (1 - discount) if discount < 1 else 1e6
    if abs(values).mean() <= 2 * largest_reward * horizon:
        return None
    if discount == 1:
        return "The values are enormous: in these samples the policy never ends. Lower --gamma."
    return (
        "The values are far beyond what the rewards allow, so the features are unstable on these "
        "samples. Try other features, or a larger ridge."
    )


def unsettled(change: float, period: int | None) -> str:
    """For policy iteration that stops short of a fixed point."""
    share = f"{100 * change:.3g}% of the samples"
    if period:
        return f"The policies cycle with period {period}; the last two differ on {share}."
    return f"The policy had not settled: the last iteration changed its action on {share}."


def got_worse(first: Array, last: Array) -> str | None:
    """Compares the episodes of the first and the last round, by three standard errors."""
    if min(len(first), len(last)) < MIN_EPISODES:
        return None
    error = np.sqrt(first.var(ddof=1) / len(first) + last.var(ddof=1) / len(last))
    if last.mean() >= first.mean() - 3 * error - 1e-9 * abs(first.mean()):
        return None
    return (
        f"Learning made things worse: exploring returned {first.mean():.4g} in the first round and "
        f"{last.mean():.4g} in the last. Try other features, or a neural method such as ppo."
    )

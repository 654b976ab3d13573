"""Sentences for the summary, where a solution should not be trusted."""

import numpy as np

from zoo_core.arrays import Array

MIN_EPISODES = 5
UNSTABLE = "The features are unstable on these samples. Try others, or a larger ridge."
BURNT = "The last episodes all ended within burn_in steps: lower it."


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

"""Returns and advantages of a batch whose row `i + stride` follows row `i` in time.

`stride` is `n_envs` for a batch from `collect`, and 1 for one from `collect_episodes`.
"""

import math

import numpy as np

from zoo_core import Stateful, Transitions
from zoo_core.arrays import Array
from zoo_core.experience import steps_to_forget
from zoo_neural.kernels import kernel

__all__ = ["RewardScale", "check_rollout", "discounted_sums", "gae", "horizon", "standardised"]

NEGLIGIBLE = 1e-6
"""An episode is cut where the discount has shrunk its rewards to this share."""


def horizon(discount: float) -> int | None:
    """The steps after which nothing more can matter to the return."""
    return steps_to_forget(discount, NEGLIGIBLE)


@kernel
def _accumulate(sums: Array, decays: Array, stride: int) -> None:
    for at in range(len(sums) - stride - 1, -1, -1):
        sums[at] += decays[at] * sums[at + stride]


def discounted_sums(terms: Array, decays: Array, stride: int = 1) -> Array:
    """S_t = terms_t + decays_t · S_{t+1}, with nothing after the end of the batch."""
    sums = np.array(terms, np.float64)
    _accumulate(sums, np.array(decays, np.float64).reshape(sums.shape), stride)
    return sums


def gae(
    batch: Transitions,
    values: Array,
    next_values: Array,
    discount: float,
    gae_lambda: float | Array,
    stride: int = 1,
) -> Array:
    """A_t = δ_t + γλ A_{t+1} within an episode (Schulman et al. 2016).

    δ_t = r_t + γ V(s_{t+1}) - V(s_t), where V is zero after a termination but not a time limit.
    """
    errors = batch.rewards + discount * np.where(batch.terminated, 0.0, next_values) - values
    return discounted_sums(errors, discount * gae_lambda * ~batch.ended, stride)


def standardised(advantages: Array) -> Array:
    """With mean 0 and deviation 1. Equal advantages, or a single one, give zeros."""
    centred = advantages - advantages.mean(dtype=np.float64)
    deviation = math.sqrt(centred @ centred / len(centred))
    varies = deviation > 1e-9 * abs(advantages).max()
    return np.asarray(centred / deviation if varies else 0 * centred, np.float32)


def check_rollout(n_envs: int, rollout_steps: int) -> None:
    """For a validator of settings whose learner standardises each rollout."""
    if n_envs * rollout_steps == 1:
        raise ValueError(
            "a rollout of one step has no other to compare it with, so nothing would be learned. "
            "Raise n_envs or rollout_steps"
        )


class RewardScale(Stateful):
    """The unit in which a critic learns, so that the scale of the rewards does not matter.

    It is the root mean square of the discounted reward gathered so far in an episode. Unlike the
    standard deviation, that does not vanish when rewards are constant.
    """

    remembers = ("unit", "count", "mean_square", "gathered")

    def __init__(self, discount: float) -> None:
        self.discount = discount
        self.unit = 1.0
        self.count = 0
        self.mean_square = 0.0
        self.gathered: Array = np.zeros(0)

    def observe(self, batch: Transitions, stride: int = 1) -> None:
        """Take in the next batch of the same environments."""
        if len(self.gathered) != stride:
            self.gathered = np.zeros(stride)
        decays = self.discount * ~batch.ended
        terms = batch.rewards.copy()
        terms[:stride] += self.gathered
        # Backwards in time, a step continues the one before it unless that one ended.
        sums = discounted_sums(terms[::-1], np.roll(decays, stride)[::-1], stride)[::-1]
        self.gathered = (decays * sums)[-stride:]
        self.count += len(sums)
        self.mean_square += float(np.square(sums).sum() - len(sums) * self.mean_square) / self.count
        self.unit = math.sqrt(self.mean_square) or 1.0

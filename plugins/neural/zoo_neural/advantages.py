"""Returns, advantages and their scale.

Row `i + stride` of a batch follows row `i` in time. `stride` is `n_envs` for a batch from
`collect`, and 1 for one from `collect_episodes`.
"""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from zoo_core import Stateful, Transitions
from zoo_core.arrays import Array
from zoo_core.experience import steps_to_forget

if TYPE_CHECKING:
    from zoo_neural.network import Network

__all__ = ["RewardScale", "discounted_sums", "gae", "horizon", "standardised"]

NEGLIGIBLE = 1e-6
"""An episode is cut where the discount has shrunk its rewards to this share."""


def horizon(discount: float) -> int | None:
    """The steps after which nothing more can matter to the return."""
    return steps_to_forget(discount, NEGLIGIBLE)


def discounted_sums(terms: Array, decays: Array, stride: int = 1) -> Array:
    """S_t = terms_t + decays_t · S_{t+1}, with nothing after the end of the batch."""
    sums = np.array(terms, np.float64)
    decays = np.array(decays, np.float64).reshape(sums.shape)
    # Each pass doubles the number of steps that a sum covers.
    while stride < len(sums) and decays.any():
        sums[:-stride] += decays[:-stride] * sums[stride:]
        decays[:-stride] *= decays[stride:]
        decays[-stride:] = 0
        stride *= 2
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


def _one_class(old: dict[str, Any]) -> dict[str, Any]:
    """The state of any of the three classes that kept a scale: on-policy, centred, and DQN's."""
    count = max(old["count"], 1)
    return {
        "unit": old.get("size") or old["unit"],
        "calibrated": old.get("meant", True),
        "count": old["count"],
        "mean_square": old["squares"] / count if "squares" in old else old["mean_square"],
        "partial_returns": old.get("gathered", np.zeros(0)),
        "mean_reward": old.get("total", 0.0) / count,
        "mean_discount": 1 - old.get("ending", 0.0) / count,
        "shift": old.get("bias", 0.0),
    }


class RewardScale(Stateful):
    """The `unit` and the `centre` of a critic's values, so that the rewards' own do not matter.

    The unit is the root mean square of the discounted reward so far in an episode, which unlike a
    standard deviation does not vanish for constant rewards. With `nonzero`, zeros do not count.
    It moves once it is off by more than `slack` times. `longest` is the limit of an episode.
    """

    remembers = (
        *("unit", "calibrated", "count", "mean_square", "partial_returns"),
        *("mean_reward", "mean_discount", "shift"),
    )
    migrations: ClassVar = {"one-class": _one_class}

    def __init__(
        self, discount: float, *, longest: int = 1, nonzero: bool = False, slack: float = 1.0
    ) -> None:
        self.discount, self.longest, self.nonzero, self.slack = discount, longest, nonzero, slack
        self.unit, self.calibrated = 1.0, False
        """`calibrated` is false while the unit is arbitrary."""
        self.count, self.mean_square, self.partial_returns = 0, 0.0, np.zeros(0)
        self.mean_reward = self.mean_discount = self.shift = 0.0
        self.rescaled: list[Network] = []
        """Critics whose values stay as they are when the unit moves (van Hasselt et al. 2016)."""
        self.centred: list[tuple[Network, Array | float]] = []
        """Critics that follow the centre, each with the change of bias that adds one to a value."""

    @classmethod
    def of_log(cls, log: Transitions, discount: float) -> Self:
        """A fixed scale, whose unit is the deviation of the centre's TD errors, if they vary."""
        scale, size = cls(discount), float(abs(log.rewards).max())
        scale._move_means(log, share=1.0)
        deviation = float(np.std(scale.standard_rewards(log)))
        scale.calibrated = deviation > 1e-12 * size
        scale.unit = deviation if scale.calibrated else size or 1.0
        return scale

    @property
    def centre(self) -> float:
        """The constant value whose TD errors average zero. With no discount or end, `longest`'s."""
        return self.mean_reward / (1 - self.mean_discount or 1 / self.longest)

    def standard_rewards(self, batch: Transitions) -> Array:
        """The rewards whose values are (value - centre) / unit, so that the same policy is best."""
        ending = 1 - self.discount * ~batch.terminated
        return np.asarray((batch.rewards - ending * self.centre) / self.unit)

    def observe(self, batch: Transitions, stride: int = 1) -> None:
        """Take in the next batch of the same environments."""
        sums = self._returns_so_far(batch, stride) if self.discount else batch.rewards
        more = int(np.count_nonzero(sums)) if self.nonzero else len(sums)
        self.count += more
        excess = float(np.square(sums, dtype=np.float64).sum() - more * self.mean_square)
        self.mean_square += excess / max(self.count, 1)
        unit = math.sqrt(self.mean_square)
        if unit and not (self.calibrated and 1 / self.slack < unit / self.unit < self.slack):
            for network in self.rescaled if self.calibrated else ():
                network.scale_outputs(self.unit / unit)
            self.unit, self.calibrated = unit, True
        if self.centred:
            self._move_means(batch, more / self.count)
            before, self.shift = self.shift, self.centre / self.unit
            for network, direction in self.centred:
                network.output_bias = network.output_bias + direction * (self.shift - before)

    def _returns_so_far(self, batch: Transitions, stride: int) -> Array:
        decays, terms = self.discount * ~batch.ended, batch.rewards.copy()
        if len(self.partial_returns) == stride:
            terms[:stride] += self.partial_returns
        # Backwards in time, a step continues the one before it unless that one ended.
        sums = discounted_sums(terms[::-1], np.roll(decays, stride)[::-1], stride)[::-1]
        self.partial_returns = (decays * sums)[-stride:]
        return sums

    def _move_means(self, batch: Transitions, share: float) -> None:
        discounts = self.discount * ~batch.terminated
        self.mean_reward += share * (float(batch.rewards.mean()) - self.mean_reward)
        self.mean_discount += share * (float(discounts.mean()) - self.mean_discount)

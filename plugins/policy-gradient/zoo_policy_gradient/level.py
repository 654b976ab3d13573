"""Keeps critics at the level of the values, so that they need to learn only the differences."""

from zoo_core import OnlineSource, Transitions
from zoo_core.arrays import Array
from zoo_neural.advantages import RewardScale
from zoo_neural.network import Network


class ValueLevel(RewardScale):
    """Also moves each critic's bias with the constant value whose TD errors average zero.

    Short returns take long to carry a critic there. On the way it errs more in some states than
    in others, and an actor that follows those errors stops exploring before it has seen a reward.
    """

    remembers = ("total", "ending", "bias")  # type: ignore[assignment]

    def __init__(self, source: OnlineSource) -> None:
        super().__init__(source.discount)
        self.longest = source.episode_limit or 1
        self.total = self.ending = self.bias = 0.0
        self.critics: list[tuple[Network, Array | float]] = []
        """Each with the change of its last bias that raises every value by one."""

    def observe(self, batch: Transitions, stride: int = 1) -> None:
        """The level is Σ r / Σ (1 - γ), where γ is zero at a termination."""
        super().observe(batch, stride)
        self.total += float(batch.rewards.sum())
        self.ending += float((1 - self.discount * ~batch.terminated).sum())
        # With no discount and no termination there is no such constant.
        bias = self.total / (self.ending or self.count / self.longest) / self.unit
        for network, rise in self.critics:
            network.output_bias = network.output_bias + rise * (bias - self.bias)
        self.bias = bias

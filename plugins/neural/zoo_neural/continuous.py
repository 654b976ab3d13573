"""What the off-policy methods for continuous actions share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

import numpy as np

from zoo_core.arrays import Rng
from zoo_core.critic import ContinuousCritic
from zoo_core.functions import MLP
from zoo_core.policies import LOG_STD_RANGE
from zoo_core.policy import Policy
from zoo_neural.heads import HALF_LOG_TAU
from zoo_neural.network import Network

if TYPE_CHECKING:
    from torch import Tensor


def squashed_sample(outputs: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
    """tanh(μ + σ ε) and its log density, with gradients, from means and then log deviations.

    `GaussianPolicy(spaces, actor.function(), squash=True)` is the same distribution.
    """
    import torch

    mean, log_std = outputs.chunk(2, dim=-1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    noise = torch.from_numpy(rng.standard_normal(tuple(mean.shape), np.float32)).to(mean.device)
    unbounded = torch.addcmul(mean, log_std.exp(), noise)
    # log(1 - tanh²), in a form that does not round to minus infinity.
    log_stretch = 2 * (math.log(2) - unbounded - torch.nn.functional.softplus(-2 * unbounded))
    log_density = -(noise.square() / 2 + HALF_LOG_TAU + log_std + log_stretch).sum(-1)
    return unbounded.tanh(), log_density


def least_critic(critics: Network, policy: Policy, scale: float = 1.0) -> ContinuousCritic:
    """The least of stacked Q networks, frozen. `scale` turns their outputs into reward."""
    members = [critics.function(scale, member=member) for member in range(critics.members)]
    # `LayersOver` has the two methods of an MLP that this critic calls.
    return ContinuousCritic(cast(list[MLP], members), policy)
